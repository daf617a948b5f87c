"""What the readers of all formats share: spans of prose, and the passages in them."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from bgnmt.translating.passages import Close, Open, Part, Point, merge_text

# The points that are line breaks: in HTML, in Markdown, and in a PO message.
_BREAK = re.compile(r"(?i)<br\b[^>]*>|(?:\\|  )\n|\\[nrt]")


class Document(NamedTuple):
    """What a reader is given."""

    text: str
    source: str  # the languages' codes
    target: str
    columns: Sequence[str]  # of a table


class Span(NamedTuple):
    """A stretch of a document that holds one passage. Its markup's values are the raw text.

    `write` turns the translated passage into the text that replaces the stretch. It returns None
    if the format cannot hold that translation.
    """

    start: int
    end: int
    parts: list[Part]
    write: Callable[[list[Part]], str | None]


def replacement(start: int, end: int, text: str) -> Span:
    """Return a span without prose that becomes `text`, such as the name of the language."""
    return Span(start, end, [], lambda _: text)


def join(parts: Iterable[Part], escape: Callable[[str], str] = str) -> str:
    """Write a passage: its text escaped, and its markup as it was."""
    return "".join(escape(p) if isinstance(p, str) else p.value for p in merge_text(parts))


def split_at_breaks(parts: list[Part]) -> list[list[Part]]:
    """Split after each line break that is outside all pairs, unless a small letter follows."""
    passages: list[list[Part]] = [[]]
    depth = 0
    for part, following in zip_longest(parts, parts[1:]):
        passages[-1].append(part)
        if isinstance(part, Open | Close):
            depth += 1 if isinstance(part, Open) else -1
        goes_on = isinstance(following, str) and following.lstrip()[:1].islower()
        if isinstance(part, Point) and _BREAK.fullmatch(part.value) and depth == 0 and not goes_on:
            passages.append([])
    return passages


def trim(parts: list[Part]) -> tuple[list[Part], list[Part], list[Part]]:
    """Split a passage into what comes before its prose, the prose, and what follows.

    White space and points at its ends, and pairs around all of it, then stay exactly in place.
    """
    # Each string becomes its leading space, its words and its trailing space.
    chunks: list[Part] = []
    for part in parts:
        if isinstance(part, str) and part:
            chunks += part.partition(part.strip() or part)
        else:
            chunks.append(part)
    partners, opened = {}, []
    for position, part in enumerate(chunks):
        if isinstance(part, Open):
            opened.append(position)
        elif isinstance(part, Close):
            partners[opened.pop()] = position

    def is_blank(part: Part) -> bool:
        return isinstance(part, Point) or (isinstance(part, str) and not part.strip())

    first, last = 0, len(chunks) - 1
    while first <= last:
        if is_blank(chunks[first]):
            first += 1
        elif is_blank(chunks[last]):
            last -= 1
        elif partners.get(first) == last:
            first, last = first + 1, last - 1
        else:
            break
    return chunks[:first], merge_text(chunks[first : last + 1]), chunks[last + 1 :]
