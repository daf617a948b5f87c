"""Taking a passage apart into sentences, and the text around them that a model is not shown."""

import re
from collections.abc import Callable, Iterator, Sequence
from string import ascii_lowercase
from typing import NamedTuple

import regex

from bgnmt.text.cleaning import normalize
from bgnmt.text.scripts import script_of_language
from bgnmt.text.slots import EMOJI
from bgnmt.translating.passages import (
    ANY_MARK,
    POINTS,
    TAG,
    Item,
    MarkTable,
    Part,
    Point,
    cut,
    split_markup,
    without_marks,
)

_MARKER = r"""
    [-–—•·*+▪◦>]+ | \#{1,6}                # a bullet, a quotation or a heading
    | \(?(\w|\d\d)\) | \d\d?(\.\d\d?)*\.  # a), (12), 1.2.
    | \d\d?(\.\d\d?)+ (?=\ [A-ZА-Я])      # 1.2 before a capital
    | [IVX]{1,5}\.
"""
_MARKERS = re.compile(rf"\ *(?:(?:{_MARKER})(?:\ +|$))*+", re.VERBOSE)
_QUOTED = re.compile(r'([„“"«])([^„“”"«»]+)([“”"»]\.?)')
_EDGE = re.compile(f"[ {POINTS}]*")
_EMOJI = regex.compile(rf"{EMOJI}|(?<![^\s.!?])[:;]-?(?:[)(]+|[DP])(?![^\s.,!?])")  # and smileys
_CODE_OR_TAG = re.compile(rf"`[^`]{{1,200}}`|{TAG.pattern}")
_TABS = re.compile(r"(\t[ \t]*)")

# The third point of a list is "в)" in Bulgarian and "c)" in English.
_LIST_LETTERS = {"Cyrillic": "абвгдежзийклмнопрстуфхцчшщ", "Latin": ascii_lowercase}


class Segment(NamedTuple):
    """A stretch of a passage, with marks for its markup."""

    text: str
    is_sentence: bool  # if not, it is already as the translation has it


class Layout:
    """Lays out passages for one direction. `find_ends` returns where a text's sentences end."""

    def __init__(self, source: str, target: str, find_ends: Callable[[str], list[int]]) -> None:
        self.find_ends = find_ends
        source_script, target_script = (script_of_language(code) or "" for code in (source, target))
        self.space = "" if target_script in ("Han", "Japanese") else " "
        into_latin = target_script == "Latin" and source_script != "Latin"
        self.opening_quote, self.closing_quote = ("“", "”") if into_latin else ("„", "“")
        old, new = _LIST_LETTERS.get(source_script), _LIST_LETTERS.get(target_script)
        self.letters = str.maketrans(old + old.upper(), new + new.upper()) if old and new else {}

    def of_line(self, line: str, table: MarkTable) -> list[Segment]:
        """Lay out a line of plain text. Its indentation, tabs and tags stay."""
        if not normalize(line):
            return []
        indentation = line[: len(line) - len(line.lstrip(" \t\xa0\u3000"))]
        segments = [Segment(indentation, False)]
        for cell in _TABS.split(line[len(indentation) :]):
            if cell.startswith("\t"):
                segments.append(Segment(cell, False))
            else:
                segments += self.of_passage(split_markup(normalize(cell), _CODE_OR_TAG), table)
        return segments

    def of_passage(self, parts: Sequence[Part], table: MarkTable) -> list[Segment]:
        """Lay out a passage, and enter its markup in the table."""
        text = normalize("".join(_with_marks(part, table) for part in parts))
        markers = _MARKERS.match(without_marks(text))
        opening, text = cut(text, [markers.end() if markers else 0])
        opening = re.sub(r"\w\)", lambda letter: letter[0].translate(self.letters), opening)
        closing = ""
        if quoted := _QUOTED.fullmatch(text):
            opening += self.opening_quote if quoted[1] == "„" else quoted[1]
            text, closing = quoted[2].strip(), quoted[3].replace("“", self.closing_quote)
        sentences = self.join(cut(text, self.find_ends(without_marks(text))))
        return [Segment(opening, False), *sentences, Segment(closing, False)]

    def join(self, sentences: Sequence[str]) -> Iterator[Segment]:
        """Yield sentences without the spaces and points at their edges, and what goes between."""
        gap = ""
        for number, text in enumerate(sentences):
            start, end = _edge_length(text), len(text) - _edge_length(text[::-1])
            gap += text[:start]
            if start < end:
                yield Segment(self.space if number > 0 and not gap.strip() else gap, False)
                yield Segment(text[start:end], True)
                gap = text[end:]
        yield Segment(gap, False)


def _edge_length(text: str) -> int:
    edge = _EDGE.match(text)
    return edge.end() if edge else 0


def _with_marks(part: Part, table: MarkTable) -> str:
    """Return a part as text with marks. An emoji is no word of its sentence, so it is a point."""
    if not isinstance(part, str):
        return table.add(part)
    part = ANY_MARK.sub(lambda private: table.add(Item(private[0]), is_text=True), part)
    return _EMOJI.sub(lambda emoji: table.add(Point(emoji[0]), is_text=True), part)
