"""The part of a shared vocabulary that a translation can need."""

import regex

from bgnmt.decoding.choosing import TOP_GROUP
from bgnmt.text.tokenizers import Tokenizer

_OTHER_ALPHABET = regex.compile(r"[\p{L}--\p{Latin}--\p{Common}]", regex.VERSION1)


def latin_tokens(tokenizer: Tokenizer) -> list[int]:
    """Return, in order, the tokens that have no letter of another alphabet than the Latin.

    Text in that alphabet hardly ever quotes another, whereas Bulgarian often has Latin words. A
    few of the others stay too, since search is fastest over a round number of tokens.
    """
    is_other = [bool(_OTHER_ALPHABET.search(piece)) for piece in tokenizer.pieces]
    tokens = [token for token in range(tokenizer.size) if not is_other[token]]
    others = [token for token in range(tokenizer.size) if is_other[token]]
    return sorted(tokens + others[: -len(tokens) % TOP_GROUP])
