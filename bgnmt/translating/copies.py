"""The parts of a sentence whose translation is known in advance, and the slots that carry them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from bgnmt.decoding.constraints import Rule
from bgnmt.text.casing import WORD, Casing
from bgnmt.text.languages import base_code
from bgnmt.text.numbers import find_numbers, number_value, respell_number
from bgnmt.text.scripts import romanize, script_of_language
from bgnmt.text.slots import SLOTS, item_pattern, slot_tokens
from bgnmt.text.tokenizers import Tokenizer, WordTokenizer

SHORT_NUMBER = re.compile(r"\d{1,4}")
_SURNAME = re.compile(r"(?:[ое]ва?|ск[иа]|[ое]вич)$")
_ADJECTIVE = re.compile(r"(?:ск|шк|н)(?:ия|ият|ата|ото|ите)$")


class Copy(NamedTuple):
    """A stretch of a sentence, and the text that its translation must have for it."""

    start: int
    end: int
    text: str
    kind: Literal["literal", "foreign", "number", "term", "name"]
    ending: str = ""  # shown to the model after the slot


def find_items(sentence: str, source: str, target: str) -> Iterator[Copy]:
    """Yield the addresses, placeholders, foreign words and numbers."""
    for match in item_pattern(source).finditer(sentence):
        if match["number"]:
            yield Copy(*match.span(), respell_number(match[0], source, target), "number")
        else:
            yield Copy(*match.span(), match[0], "literal" if match["literal"] else "foreign")


def find_names(sentence: str, source: str, target: str, casing: Casing) -> Iterator[Copy]:
    """Yield the capitalised words that are rare in the training text, as the target spells them."""
    keeps_script = script_of_language(source) == script_of_language(target)
    spell = str if keeps_script or base_code(source) != "bg" else romanize
    words = list(WORD.finditer(sentence))
    for number, match in enumerate(words):
        word = match[0]
        if not word.istitle() or casing.pieces(word) == 1 or _ADJECTIVE.search(word):
            continue
        opens = number == 0 or sentence[max(0, match.start() - 1)] in '"„“«'
        following = words[number + 1][0] if number + 1 < len(words) else ""
        if opens and not _SURNAME.search(word) and not _SURNAME.search(following.title()):
            continue
        if casing.pieces(word.lower()) > 1 and not (
            opens and following.islower() and not _SURNAME.search(word)
        ):
            yield Copy(*match.span(), spell(word), "name")


def missing_copies(copies: Sequence[Copy], translation: str) -> list[Copy]:
    """Return the copies that a translation does not have as often as it should."""
    numbers = Counter(value for copy in copies for value in find_numbers(copy.text))
    written = Counter(find_numbers(translation)) if numbers else numbers
    wanted = Counter(copy.text for copy in copies)

    def is_there(copy: Copy) -> bool:
        if copy.kind == "number":
            return written[number_value(copy.text)] == numbers[number_value(copy.text)]
        if copy.kind in ("term", "name"):
            forms = "|".join(map(re.escape, {copy.text, english_plural(copy.text)}))
            found = re.findall(rf"(?<![a-zа-я])(?:{forms})(?![a-z])", translation, re.IGNORECASE)
            return len(found) >= wanted[copy.text]
        return translation.count(copy.text) >= wanted[copy.text]

    return [copy for copy in copies if not is_there(copy)]


def english_plural(term: str) -> str:
    """Return the regular plural of a noun. One that looks plural already stays as it is."""
    if re.search(r"(?:[^aeiou]|[aeo])(?<!s)s$", term) and not term.endswith(("us", "is")):
        return term
    if re.search("[^aeiouA-Z]y$", term):
        return term[:-1] + "ies"
    return term + ("es" if re.search("(?:[sxz]|[cs]h)$", term) else "s")


class Slots:
    """The symbols that stand for copies in a model's source and in what it writes.

    A model that was trained with slots has ① to ⑧. An older one gets single digits, which it has
    learned to copy, and a word-level one gets unknown names, which its tokenizer carries over.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.trained = bool(slot_tokens(tokenizer))
        self.are_digits = not self.trained and not isinstance(tokenizer, WordTokenizer)
        self.symbols = list(SLOTS if self.trained else "78659432")
        self.tokens = {s: tokenizer.encode(s)[-1] for s in [*self.symbols, *"01" * self.are_digits]}
        if not self.trained and not self.are_digits:
            self.symbols, self.tokens = [f"X{slot}" for slot in SLOTS], {}
        self.never = tuple(tokenizer.tags.values())

    def choose(self, copies: Sequence[Copy], everything: bool) -> list[Copy]:
        """Return the copies that need a slot.

        At the first attempt, the model itself writes what it may well get right: it then sees the
        real words, and fits the sentence to them.
        """
        always = ("literal", "foreign") if self.trained else ("literal",)
        kinds = {copy.kind for copy in copies if everything or copy.kind in always}
        if any(c.kind == "number" and not SHORT_NUMBER.fullmatch(c.text) for c in copies):
            kinds.add("number")
        if kinds and self.are_digits:  # no other digits may then be about
            kinds |= {"number", "foreign"}
        return [copy for copy in copies if copy.kind in kinds]

    def rule(self, count: int, no_repeats: bool) -> Rule:
        """Return the rule by which search writes the first `count` symbols once, and no others."""
        once = tuple(self.tokens[symbol] for symbol in self.symbols[:count] if self.tokens)
        unused = [token for token in self.tokens.values() if token not in once]
        return Rule(once, self.never + tuple(unused if count or self.trained else ()), no_repeats)
