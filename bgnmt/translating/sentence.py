"""One sentence on its way to a model, and the model's words on their way back."""

import re
from dataclasses import dataclass

import regex

from bgnmt.text.casing import Casing, Style, apply_style
from bgnmt.text.cleaning import without_speaker_note
from bgnmt.text.english import english_article, english_ordinal_ending, english_plural
from bgnmt.text.languages import base_code
from bgnmt.text.numbers import find_numbers
from bgnmt.translating.copies import (
    HIDDEN,
    Copy,
    find_items,
    find_names,
    hide,
    with_numbers_respelled,
)
from bgnmt.translating.glossary import Glossary
from bgnmt.translating.passages import ANY_MARK, POINTS, without_marks

LONGEST_ENDING = 3  # letters. More after a slot are a word of their own
FRAGMENT_WORDS = 5  # lower-case text that is longer is a careless sentence, not a fragment

_POINT_BETWEEN_WORDS = re.compile(rf"(?<=[^ {POINTS}])([{POINTS}]+)(?=\w)")
_CASED_LETTER = regex.compile(r"\p{LC}")
_FINAL_STOP = regex.compile(r"(?<!\.|\b\w\.\w|\betc)[.。]$")
_ENDS_IN_STOP = regex.compile(r"""[\p{Sentence_Terminal}…]["'”“»)]*$""", regex.REVERSE)


@dataclass(frozen=True)
class Sentence:
    """A sentence with its usual capitals, and with what its translation must copy."""

    given: str  # with marks
    marked: str  # the same, with a space after each point that stood between two words
    plain: str  # that without marks
    cased: str  # letter for letter like `plain`, but a careless sentence gets a full stop
    style: Style
    copies: list[Copy]  # in order, and not overlapping
    target: str  # the language to translate into

    @property
    def has_marks(self) -> bool:
        """Whether there is markup to put back."""
        return self.marked != self.plain

    @classmethod
    def raw(cls, given: str, target: str) -> "Sentence":
        """Return a sentence that the model is to see as it is, but for a document's items."""
        marked = _POINT_BETWEEN_WORDS.sub(r"\1 ", given)
        plain = without_marks(marked)
        items = [Copy(*mark.span(), mark[0], "literal") for mark in ANY_MARK.finditer(plain)]
        return cls(given, marked, plain, plain, "plain", items, target)

    @classmethod
    def parse(
        cls, given: str, source: str, target: str, casing: Casing, glossary: Glossary | None
    ) -> "Sentence":
        """Find the copies and the style of a sentence in the language `source`."""
        marked = _POINT_BETWEEN_WORDS.sub(r"\1 ", given)
        plain = without_marks(marked)
        copies = find_items(plain, source, target, casing)
        style = casing.style(hide(plain, copies))
        if glossary:
            literals = [copy for copy in copies if copy.kind == "literal"]
            found = glossary.find(hide(plain, literals))
            terms = [Copy(t.start, t.end, t.translation, "term", t.ending) for t in found]
            copies = terms + find_items(hide(plain, terms), source, target, casing)
        words = casing.restore(hide(plain, copies), style)
        copies += find_names(words, source, target, casing)
        cased = re.sub(f"{HIDDEN}+", lambda gap: plain[gap.start() : gap.end()], words)
        if _is_careless(plain) and plain[-1].isalnum() and casing.has_capitals:
            cased += "."
        return cls(given, marked, plain, cased, style, sorted(copies), target)


def _is_careless(text: str) -> bool:
    return text.islower() and len(text.split()) > FRAGMENT_WORDS


@dataclass(frozen=True)
class SlottedSentence:
    """A sentence in which some copies have become slots."""

    sentence: Sentence
    slots: dict[str, Copy]  # by symbol, in the order of the sentence
    endings: bool  # whether the model has learned to read a word's ending after a slot

    def source(self, start: int = 0, end: int | None = None) -> str:
        """Return what the model reads for the sentence, or for a stretch of it."""
        text = self.sentence.cased[:end]
        chunks, position = [], start
        for symbol, copy in self.slots.items():
            if start <= copy.start < len(text):
                chunks += [text[position : copy.start], symbol, copy.ending if self.endings else ""]
            if copy.start < len(text):
                position = max(position, copy.end)
        return "".join(chunks) + text[position:]

    def with_each_slot_once(self, written: str) -> str:
        """Move a slot for which search found no place before the full stop, where it ends up.

        Byte pieces can spell a slot or a mark past search's rules, and a word-level model has none.
        """
        written = ANY_MARK.sub("", written)
        if not self.slots:
            return written
        for symbol in self.slots:
            before, _, after = written.partition(symbol)
            written = before + symbol + after.replace(symbol, "")
        symbols = "|".join(self.slots)
        if late := re.search(rf"([.!?]+)((?: ?(?:{symbols}))+)[.!?]*$", written):
            return " ".join([written[: late.start()], *re.findall(symbols, late[2])]) + late[1]
        return written

    def tidy(self, written: str) -> str:
        """Drop an invented speaker's note, and end as the source does, if that is with no stop."""
        source = self.sentence.plain.rstrip()
        without_note = without_speaker_note(source, written)
        if all(symbol in without_note for symbol in self.slots):
            written = without_note
        if source[-1:] in (",", ";", ":"):
            written = _FINAL_STOP.sub("", written)
            return written if written[-1:] in ",;:，；：" else written + source[-1]
        if not _is_careless(source) and not _ENDS_IN_STOP.search(source):
            return _FINAL_STOP.sub("", written)
        return written

    def restore(self, written: str) -> str:
        """Put the source's style and the copies into the model's text."""
        written = apply_style(written, self.sentence.style)
        for points in set(_POINT_BETWEEN_WORDS.findall(self.sentence.given)):
            written = written.replace(f"{points[-1]} ", points[-1])
        unslotted = [copy for copy in self.sentence.copies if copy not in self.slots.values()]
        written = with_numbers_respelled(written, unslotted)
        if not self.slots:
            return written
        symbol = "|".join(self.slots)
        written = re.sub(rf"({symbol})([.,]?)(?={symbol})", r"\1\2 ", written)
        written = re.sub(rf"({symbol}) (?=({symbol}))", self._keep_numbers_apart, written)
        ending = rf"(?:(?!{symbol})\p{{LC}})*"
        pattern = rf"(?:\b(?P<article>[Aa][nN]?) )?(?P<symbol>{symbol})(?P<ending>{ending})"
        return regex.sub(pattern, self._fill, written)

    def _keep_numbers_apart(self, match: re.Match[str]) -> str:
        """Put a comma between two slots whose numbers would read as one, as "114 116" does."""
        first, second = (self.slots[symbol].text for symbol in match.groups())
        merge = find_numbers(f"{first} {second}") != find_numbers(first) + find_numbers(second)
        return f"{match[1]}, " if merge else match[0]

    def _fill(self, match: regex.Match[str]) -> str:
        """Write a copy in its slot, and fit the article and the ending around it to it."""
        copy, article, ending = self.slots[match["symbol"]], match["article"], match["ending"]
        style, is_english = self.sentence.style, base_code(self.sentence.target) == "en"
        if copy.kind == "number":
            if is_english and ending.lower() in ("st", "nd", "rd", "th"):
                ending = english_ordinal_ending(copy.text)
        elif len(ending) > LONGEST_ENDING:
            ending = " " + ending if ending.isascii() else ending
        elif not self.sentence.plain[copy.end : copy.end + 1].isalnum():
            is_plural = copy.ending in ("и", "ите") and (ending.lower() == "s" or not self.endings)
            if is_english and is_plural:
                copy = copy._replace(text=english_plural(copy.text))
            ending = ""  # the model could not know which ending fits a word that it did not see
        before = match.string[: match.start("symbol")]
        text = copy.as_written(style, opens=not re.search(r"\w", before))
        if article and is_english and copy.kind in ("term", "name"):
            article = apply_style(article[0] + english_article(text)[1:], style)
        began_a_word = not self.sentence.plain[: copy.start][-1:].isalnum()
        if began_a_word and _CASED_LETTER.match(before[-1:]):
            text = " " + text  # search can force a slot in without its space
        return f"{article} {text}{ending}" if article else text + ending
