"""One sentence on its way to a model, and the model's words on their way back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import regex

from bgnmt.text.casing import Casing, Style, apply_style
from bgnmt.text.cleaning import without_speaker_note
from bgnmt.text.languages import base_code
from bgnmt.translating.copies import Copy, english_plural, find_items, find_names
from bgnmt.translating.glossary import Glossary
from bgnmt.translating.passages import POINTS, without_marks

HIDDEN = "\0"  # covers each character of a copy. Normalised text never holds it
FRAGMENT_WORDS = 5  # lower-case text that is longer is a careless sentence, not a fragment

_POINT_BETWEEN_WORDS = re.compile(rf"(?<=[^ {POINTS}])([{POINTS}]+)(?=\w)")
_FINAL_STOP = regex.compile(r"(?<!\.|\b\w\.\w|\betc)[.。]$")
_FINAL_MARKS = regex.compile(r"[\p{Sentence_Terminal},;:…]*$", regex.REVERSE)
_ORDINAL_ENDINGS = {"1": "st", "2": "nd", "3": "rd"}


@dataclass(frozen=True)
class Sentence:
    """A sentence with its usual capitals, and with what its translation must copy."""

    marked: str  # as it was given, with marks
    plain: str  # the same without marks
    cased: str  # as long as `plain`
    style: Style
    copies: list[Copy]  # in order, and not overlapping
    target: str  # the language to translate into

    @classmethod
    def raw(cls, marked: str, target: str) -> "Sentence":
        """Return a sentence that the model is to see as it is."""
        plain = without_marks(marked)
        return cls(marked, plain, plain, "plain", [], target)

    @classmethod
    def parse(
        cls, marked: str, source: str, target: str, casing: Casing, glossary: Glossary | None
    ) -> "Sentence":
        """Find the copies and the style of a sentence in the language `source`."""
        marked = _POINT_BETWEEN_WORDS.sub(r"\1 ", marked)
        plain = without_marks(marked)
        copies = list(find_items(plain, source, target))
        style = casing.style(hide(plain, copies))
        if glossary:
            literals = [copy for copy in copies if copy.kind == "literal"]
            terms = [Copy(*t[:3], "term", t.ending) for t in glossary.find(hide(plain, literals))]
            covered = hide(plain, terms)
            copies = terms + [c for c in copies if HIDDEN not in covered[c.start : c.end]]
        words = casing.restore(hide(plain, copies), style)
        copies += find_names(words, source, target, casing)
        cased = re.sub(f"{HIDDEN}+", lambda run: plain[run.start() : run.end()], words)
        return cls(marked, plain, cased, style, sorted(copies), target)


def hide(text: str, copies: Sequence[Copy]) -> str:
    """Return the text with each character of the copies covered."""
    pieces, position = [], 0
    for copy in sorted(copies):
        pieces += [text[position : copy.start], HIDDEN * (copy.end - copy.start)]
        position = copy.end
    return "".join(pieces) + text[position:]


@dataclass(frozen=True)
class Draft:
    """A sentence in which some copies have become slots."""

    sentence: Sentence
    slots: dict[str, Copy]  # by symbol, in the order of the sentence
    endings: bool  # whether the model has learned to read a word's ending after a slot

    def source(self, start: int = 0, end: int | None = None) -> str:
        """Return what the model reads for the sentence, or for a stretch of it."""
        text = self.sentence.cased[:end]
        pieces, position = [], start
        for symbol, copy in self.slots.items():
            if start <= copy.start < len(text):
                is_glued = pieces and position == copy.start
                pieces += [text[position : copy.start], " " if is_glued else "", symbol]
                pieces.append(copy.ending if self.endings else "")
            if copy.start < len(text):
                position = max(position, copy.end)
        return "".join(pieces) + text[position:]

    def tidy(self, written: str) -> str:
        """Give the model's text each slot once, before the end, and the source's kind of end."""
        source = self.sentence.plain.rstrip()
        written = without_speaker_note(source, written)
        if self.slots:
            written = self._with_every_slot(written)
        if source[-1:] in (",", ";", ":"):
            return _FINAL_STOP.sub(source[-1], written)
        is_fragment = not source.islower() or len(source.split()) <= FRAGMENT_WORDS
        if is_fragment and not _FINAL_MARKS.search(source.rstrip("\"'”“»)"))[0]:  # type: ignore[index]
            return _FINAL_STOP.sub("", written)
        return written

    def restore(self, written: str) -> str:
        """Put the source's style and the copies into the model's text."""
        written = apply_style(written, self.sentence.style)
        if not self.slots:
            return written
        symbol = "|".join(self.slots)
        written = re.sub(rf"({symbol})(?={symbol})", r"\1 ", written)
        pattern = rf"(?:\b(?P<article>[Aa][nN]?) )?(?P<symbol>{symbol})(?P<ending>[^\W\d_]*)"
        return re.sub(pattern, self._fill, written)

    def _with_every_slot(self, written: str) -> str:
        """Search puts a slot for which it found no place after the full stop. Move it before."""
        written += "".join(symbol for symbol in self.slots if symbol not in written)
        symbol = "|".join(self.slots)
        late = re.search(rf"([.!?]+)((?: ?(?:{symbol}))+)[.!?]*$", written)
        if not late:
            return written
        return " ".join([written[: late.start()], *re.findall(symbol, late[2])]) + late[1]

    def _fill(self, match: re.Match[str]) -> str:
        copy, article, ending = self.slots[match["symbol"]], match["article"], match["ending"]
        text, is_english = copy.text, base_code(self.sentence.target) == "en"
        if copy.kind == "number":
            if is_english and ending.lower() in ("st", "nd", "rd", "th"):
                ending = "th" if text[-2:-1] == "1" else _ORDINAL_ENDINGS.get(text[-1], "th")
        elif len(ending) <= 3 and not re.match(r"\w", self.sentence.plain[copy.end : copy.end + 1]):
            is_plural = copy.ending in ("и", "ите") and (ending.lower() == "s" or not self.endings)
            if is_english and is_plural:
                text = english_plural(text)
            ending = ""  # the model could not know which ending fits a word that it did not see
        elif ending.isascii() and len(ending) > 3:
            ending = " " + ending
        if copy.kind in ("term", "name"):
            text = apply_style(text, self.sentence.style)
            if not article and not re.search(r"\w", match.string[: match.start()]):
                text = text[0].upper() + text[1:] if text.split()[0].islower() else text
            if article and is_english:
                takes_an = re.match(r"(?i)(?!uni|us[eu]|eu|one\b)[aeiou]|hour", text)
                article = apply_style(article[0] + "n" * bool(takes_an), self.sentence.style)
        return f"{article} {text}{ending}" if article else text + ending
