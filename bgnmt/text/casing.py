"""Capitals: how a word is usually written, and text in ALL CAPS or In Title Case.

A vocabulary knows the usual spelling. The commoner a spelling was in the training text, the fewer
tokens it takes, and the lower their ids are.
"""

import math
import re
from functools import lru_cache
from typing import Literal

from bgnmt.text.tokenizers import UNK, Tokenizer

Style = Literal["plain", "capitals", "title"]

WORD = re.compile(r"[^\W\d_]+")
SHORT_WORD = 3  # letters. A title leaves such words in lower case, and in capitals it is an acronym
LONGEST_ACRONYM = 6


class Casing:
    """What a vocabulary says about the case of words."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    @property
    def has_capitals(self) -> bool:
        """False if the model was trained on text in lower case."""
        return _has_capitals(self.tokenizer)

    def token_count(self, word: str) -> float:
        """Return how many tokens the word takes, which is infinite if it is unknown."""
        return self._rarity(word)[0]

    def usual(self, word: str) -> str:
        """Return the word in lower case, capitalised or in capitals, whichever is commonest."""
        spellings = [word.lower(), word.capitalize(), word.upper()]
        return min((s for s in spellings if len(s) == len(word)), key=self._rarity, default=word)

    def style(self, sentence: str) -> Style:
        """Tell whether a sentence is in capitals, in title case, or neither."""
        if sentence.isupper():  # unless it is only acronyms and initials
            words = [word for word in WORD.findall(sentence) if len(word) > 1]
            return "plain" if all(self.usual(word).isupper() for word in words) else "capitals"
        long_words = [word for word in WORD.findall(sentence)[1:] if len(word) > SHORT_WORD]
        needed = 3 if sentence.endswith((".", "!", "?")) else 1
        if len(long_words) >= needed and sentence.lstrip()[0].isupper():
            # Names have capitals anyway, so at least half of the words must usually have none.
            known = [word for word in long_words if self.token_count(word.lower()) == 1]
            common = sum(self.usual(word).islower() for word in known)
            if all(map(str.istitle, long_words)) and 2 * common >= len(long_words):
                return "title"
        return "plain"

    def restore(self, sentence: str, style: Style) -> str:
        """Return a sentence of the same length with the capitals that a model has learned."""
        if style == "plain" and not sentence.islower():
            return WORD.sub(lambda word: self._without_emphasis(word[0]), sentence)
        usual = WORD.sub(lambda word: self.usual(word[0]), sentence)
        if not self.has_capitals:
            return usual
        return re.sub(r"^[^\w\0]*\w", lambda start: start[0].upper()[: len(start[0])], usual)

    def _without_emphasis(self, word: str) -> str:
        if word.isupper() and len(word) > SHORT_WORD:
            usual = self.usual(word)
            if len(word) > LONGEST_ACRONYM or self.token_count(usual) == 1:
                return usual
        return word

    def _rarity(self, word: str) -> tuple[float, int]:
        tokens = self.tokenizer.encode(word)
        return (math.inf if UNK in tokens else len(tokens)), max(tokens, default=0)


@lru_cache(maxsize=8)
def _has_capitals(tokenizer: Tokenizer) -> bool:
    letters = (piece.lstrip("▁") for piece in tokenizer.pieces)
    return any(piece.isalpha() and piece.istitle() and len(piece) > 1 for piece in letters)


def apply_style(text: str, style: Style) -> str:
    """Write a text in capitals or in title case."""
    if style == "title":
        long_word = rf"(?<![\w'’])\w(?=\w{{{SHORT_WORD}}}|\w*\W*$)"  # or the last
        return re.sub(long_word, lambda letter: letter[0].upper(), text)
    return text.upper() if style == "capitals" else text
