"""The parts of a sentence whose translation is known in advance, and the slots that carry them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from string import digits
from typing import Literal, NamedTuple

import regex

from bgnmt.decoding.constraints import Rule
from bgnmt.text.casing import WORD, Casing, Style, apply_style
from bgnmt.text.english import english_plural
from bgnmt.text.languages import base_code
from bgnmt.text.numbers import NUMBER, find_numbers, number_value, respell_number
from bgnmt.text.scripts import romanize, script_of_language
from bgnmt.text.slots import SLOTS, consonants, has_slots, item_pattern
from bgnmt.text.tokenizers import Tokenizer, WordTokenizer

HIDDEN = "\0"  # covers each character of a copy. Normalised text never holds it

_SYMBOL = regex.compile(r"[\p{S}--\p{ASCII}]", regex.VERSION1)
_SHORT_NUMBER = re.compile(r"\d{1,4}")
_CAPITALISE_NOUNS = ("de", "lb")
_OPENS_SPEECH = re.compile(r"""(?:[:.!?–—-] |["„“«])$""")
# In English, "Python 3.11", "section 4.2" and "11.30 a.m." look like fractions, and are none.
_NO_FRACTION = regex.compile(
    r"(?<=(?:[A-Z][a-z]+|section|chapter|version) )\d+\.\d+|\d+\.\d+ ?[ap]\.?m\b"
)
_SURNAME = re.compile(r"[А-Я]\w+(?:[ое]ва?|ск[иа]|[ое]вич)")
_WITH_ARTICLE = re.compile(
    r"\w+(?:ия?та|ието|остта|ът|ият|[шсч]кия|ата|ото|ите)|Ваш[аеи]я?т?|\w{15,}"
)


class Copy(NamedTuple):
    """A stretch of a sentence, and the text that its translation must have for it."""

    start: int
    end: int
    text: str
    kind: Literal["literal", "foreign", "number", "term", "name"]
    ending: str = ""  # shown to the model after the slot

    def as_written(self, style: Style, opens: bool) -> str:
        """Return the text, and a term or a name with the capitals that its place calls for."""
        if self.kind not in ("term", "name"):
            return self.text
        text = apply_style(self.text, style)
        return text[0].upper() + text[1:] if opens and text.split()[0].islower() else text


def find_items(sentence: str, source: str, target: str, casing: Casing) -> list[Copy]:
    """Return the addresses, placeholders, foreign words, numbers and unknown symbols."""
    items = []
    for match in item_pattern(source).finditer(sentence):
        start, end = match.span()
        if not match["number"]:
            items.append(Copy(start, end, match[0], "foreign" if match["foreign"] else "literal"))
        elif _NO_FRACTION.match(sentence, start):
            items.append(Copy(start, end, match[0], "number"))
        else:
            items.append(Copy(start, end, respell_number(match[0], source, target), "number"))
    for symbol in _SYMBOL.finditer(hide(sentence, items)):
        if casing.token_count(symbol[0]) > 2:  # a space and one token, unless it is spelt in bytes
            items.append(Copy(symbol.start(), symbol.end(), symbol[0], "literal"))
    merged: list[Copy] = []
    for item in sorted(items):
        if merged and merged[-1].end == item.start:  # such as "€5"
            merged[-1] = Copy(merged[-1].start, item.end, merged[-1].text + item.text, "literal")
        else:
            merged.append(item)
    return merged


def hide(text: str, copies: Sequence[Copy]) -> str:
    """Return the text with each character of the copies covered."""
    chunks, position = [], 0
    for copy in sorted(copies):
        chunks += [text[position : copy.start], HIDDEN * (copy.end - copy.start)]
        position = copy.end
    return "".join(chunks) + text[position:]


def with_numbers_respelled(text: str, copies: Sequence[Copy]) -> str:
    """Write each number that has the value of a copy as that copy is spelt."""
    spellings: dict[str, set[str]] = {}
    for copy in copies:
        if copy.kind == "number":
            spellings.setdefault(number_value(copy.text), set()).add(copy.text)

    def respell(number: re.Match[str]) -> str:
        wanted = spellings.get(number_value(number[0]), set())
        return min(wanted) if len(wanted) == 1 else number[0]  # "1250" and "1.250" look alike

    return re.sub(NUMBER, respell, text)


def find_names(sentence: str, source: str, target: str, casing: Casing) -> Iterator[Copy]:
    """Yield the capitalised words that are rare in the training text, as the target spells them."""
    same_script = script_of_language(source) == script_of_language(target)
    romanizes = base_code(source) == "bg" and script_of_language(target) == "Latin"
    if base_code(source) in _CAPITALISE_NOUNS or not (romanizes or same_script):
        return
    words = list(WORD.finditer(sentence))
    for number, match in enumerate(words):
        word = match[0]
        if not word.istitle() or _WITH_ARTICLE.fullmatch(word):
            continue
        # Any first word has a capital, so only a surname, or the word before one, counts there.
        before = sentence[max(0, match.start() - 2) : match.start()]
        opens = number == 0 or _OPENS_SPEECH.search(before)
        if opens and not any(_SURNAME.fullmatch(each[0]) for each in words[number : number + 2]):
            continue
        stems = [] if _SURNAME.fullmatch(word) else [word[:-1], word[:-2]]
        spellings = [word, word.lower(), *(stem.lower() for stem in stems if len(stem) > 4)]
        if all(casing.token_count(spelling) > 1 for spelling in spellings):
            yield Copy(*match.span(), romanize(word) if romanizes else word, "name")


def missing_copies(copies: Sequence[Copy], translation: str, casing: Casing) -> list[Copy]:
    """Return the copies that a translation does not have as often as it should."""
    if not copies:
        return []
    numbers = Counter(value for copy in copies for value in find_numbers(copy.text))
    written = Counter(find_numbers(translation))
    wanted = Counter(copy.text for copy in copies)

    def is_there(copy: Copy) -> bool:
        if copy.kind == "number":
            return written[number_value(copy.text)] == numbers[number_value(copy.text)]
        if copy.kind in ("literal", "foreign"):
            return translation.count(copy.text) >= wanted[copy.text]
        if copy.kind == "name":  # the model may know how English spells it, as with "Afghanistan"
            known = [
                w for w in WORD.findall(translation) if w.istitle() and casing.token_count(w) == 1
            ]
            if consonants(copy.text) in map(consonants, known):
                return True
        forms = "|".join(map(re.escape, {copy.text, english_plural(copy.text)}))
        found = re.findall(rf"(?<![a-zа-я])(?:{forms})(?![a-z])", translation, re.IGNORECASE)
        return len(found) >= wanted[copy.text]

    return [copy for copy in copies if not is_there(copy)]


def has_new_number(copies: Sequence[Copy], translation: str) -> bool:
    """Whether the translation of a sentence with numbers has another one beside them."""
    numbers = {value for copy in copies for value in find_numbers(copy.text)}
    return bool(numbers) and not numbers.issuperset(find_numbers(translation))


class Slots:
    """The symbols that stand for copies in a model's source and in what it writes.

    A model that was trained with slots has ① to ⑧. An older one gets single digits, which it has
    learned to copy, and a word-level one gets unknown names, which its tokenizer carries over.
    """

    def __init__(self, tokenizer: Tokenizer, trained: bool) -> None:
        self.trained = trained and has_slots(tokenizer)
        has_pieces = not isinstance(tokenizer, WordTokenizer)
        self.are_digits = has_pieces and not self.trained
        if has_pieces:
            self.symbols = list(SLOTS if self.trained else "78659432")
            self._tokens = {s: tokenizer.encode(s)[-1] for s in [*self.symbols, *digits]}
        else:
            self.symbols = list(SLOTS) if self.trained else [f"X{slot}" for slot in SLOTS]
            self._tokens = {}
        self._tags = tuple(tokenizer.tags.values())

    def choose(self, copies: Sequence[Copy], everything: bool) -> list[Copy]:
        """Return the copies that need a slot.

        At the first attempt, the model itself writes what it may well get right: it then sees the
        real words, and fits the sentence to them.
        """
        if everything:
            return list(copies)
        kinds = {copy.kind for copy in copies} & {"literal"}
        if self.trained:
            kinds.add("foreign")
            if not all(_SHORT_NUMBER.fullmatch(c.text) for c in copies if c.kind == "number"):
                kinds.add("number")
        elif kinds and self.are_digits:  # no other digits may then be about
            kinds |= {"number", "foreign"}
        return [copy for copy in copies if copy.kind in kinds]

    def rule(self, copies: Sequence[Copy], no_repeats: bool) -> Rule:
        """Return the rule by which search writes a symbol once for each copy, and no others.

        Once the numbers are slots, any digit of the model's own would be an invention.
        """
        used = self.symbols[: len(copies)]
        banned = set(self.symbols) if self.trained else set()
        if any(self.are_digits or copy.kind == "number" for copy in copies):
            banned |= set(digits)
        once = tuple(token for symbol, token in self._tokens.items() if symbol in used)
        never = [t for symbol, t in self._tokens.items() if symbol in banned and symbol not in used]
        return Rule(once, (*self._tags, *never), no_repeats)
