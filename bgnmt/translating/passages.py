"""A passage: prose with the inline markup that a document has in it.

While it is translated, a passage is one string, in which each piece of markup is a character from
Unicode's private planes, called a mark.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from bgnmt.errors import UserError

TAG = re.compile(r"<(/?)([A-Za-z][\w:.-]*)(?:\s[^<>]*|/)?>")


@dataclass(frozen=True)
class Markup:
    """Something in a passage that is not translated. `value` is how the document writes it."""

    value: str


class Item(Markup):
    """Markup that takes the place of a word, such as inline code or an image."""


class Point(Markup):
    """Markup between words that is no part of the sentence, such as a footnote's mark."""


class Open(Markup):
    """The start of marked words, as <b> is. Pairs of `Open` and `Close` nest properly."""


class Close(Markup):
    """The end of the words that the latest unclosed `Open` marks."""


Part = str | Item | Point | Open | Close


class TranslatedPassage(NamedTuple):
    """A passage's translation, which has each piece of the source's markup exactly once."""

    parts: list[Part]
    doubts: tuple[str, ...]


class Tag(NamedTuple):
    """An inline tag whose partner is still to be found."""

    name: str
    raw: str
    closing: bool


def split_markup(text: str, markup: re.Pattern[str] = TAG) -> list[Part]:
    """Make a passage of text with literal markup. What is not a tag becomes an item."""
    parts: list[Part | Tag] = []
    position = 0
    for match in markup.finditer(text):
        parts += [text[position : match.start()], as_tag(match[0]) or Item(match[0])]
        position = match.end()
    return pair_tags([*parts, text[position:]])


def as_tag(raw: str) -> Tag | None:
    """Return the tag that `raw` is, if it is one."""
    match = TAG.fullmatch(raw)
    return Tag(match[2].lower(), raw, closing=bool(match[1])) if match else None


def pair_tags(parts: Sequence[Part | Tag]) -> list[Part]:
    """Turn tags that nest properly into pairs, and all others into points."""
    paired: list[Part] = []
    unclosed: list[tuple[int, Tag]] = []
    counts: Counter[str] = Counter()
    for part in parts:
        if not isinstance(part, Tag):
            paired.append(part)
        elif not part.closing:
            unclosed.append((len(paired), part))
            counts[part.name] += 1
            paired.append(Point(part.raw))
        elif counts[part.name]:
            while True:
                position, opening = unclosed.pop()
                counts[opening.name] -= 1
                if opening.name == part.name:
                    break
            paired[position] = Open(opening.raw)
            paired.append(Close(part.raw))
        else:
            paired.append(Point(part.raw))
    return merge_text(paired)


def merge_text(parts: Iterable[Part]) -> list[Part]:
    """Join neighbouring strings, and drop empty ones."""
    merged: list[Part] = []
    for is_text, group in groupby(filter(None, parts), lambda part: isinstance(part, str)):
        neighbours = list(group)
        merged += ["".join(map(str, neighbours))] if is_text else neighbours
    return merged


# Each kind of markup has a quarter of the two private planes.
MARKS_OF_A_KIND = 0x7FF0
_FIRST_MARK = {Item: 0xF0000, Point: 0xF8000, Open: 0x100000, Close: 0x108000}
POINTS = "\U000f8000-\U000fffff"
ANY_MARK = re.compile("([\U000f0000-\U0010ffff])")
WORDLESS_MARK = re.compile("[\U000f8000-\U0010ffff]")  # any but an item's


def kind_of(mark: str) -> type[Markup]:
    """Return which kind of markup a mark stands for."""
    return [kind for kind, first in _FIRST_MARK.items() if first <= ord(mark)][-1]


class MarkTable:
    """The marks of one passage."""

    def __init__(self) -> None:
        self.marks: dict[Markup, str] = {}
        self.parts: dict[str, Part] = {}

    def add(self, markup: Item | Point | Open | Close, is_text: bool = False) -> str:
        """Return the mark of some markup. With `is_text`, it comes back as a string."""
        if markup not in self.marks:
            if len(self.marks) == MARKS_OF_A_KIND:
                raise UserError(
                    f"A paragraph has over {MARKS_OF_A_KIND:,} different tags. Split it."
                )
            mark = self.marks[markup] = chr(_FIRST_MARK[type(markup)] + len(self.marks))
            self.parts[mark] = markup.value if is_text else markup
        return self.marks[markup]

    def passage(self, text: str) -> list[Part]:
        """Turn text with marks back into a passage."""
        return merge_text(self.parts.get(chunk, chunk) for chunk in ANY_MARK.split(text))


def without_marks(text: str) -> str:
    """Return the words alone. Items stay, since they are words."""
    return WORDLESS_MARK.sub("", text)


def cut(text: str, offsets: Sequence[int]) -> list[str]:
    """Cut text with marks at rising offsets into `without_marks(text)`."""
    places, marks_before = [], 0
    marks = [match.start() for match in WORDLESS_MARK.finditer(text)]
    for offset in offsets:
        while marks_before < len(marks) and marks[marks_before] < offset + marks_before:
            marks_before += 1
        places.append(offset + marks_before)
    return [text[start:end] for start, end in pairwise([0, *places, len(text)])]
