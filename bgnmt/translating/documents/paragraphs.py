"""Plain text that is wrapped in mid-sentence. Each paragraph comes out as one line."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from bgnmt.translating.documents.spans import Document, Span, join
from bgnmt.translating.passages import split_markup

FULL = 0.7  # of the longest line: a line that was wrapped is at least this long with the next word

_BLOCK = re.compile(r"(?:^[^\S\n]*\S.*\n?)+", re.MULTILINE)
_LINE = re.compile(r"([> \t]*)(\S(?:.*\S)?)")  # after its indentation, or an e-mail's quotation
_LIST_ITEM = re.compile(r"(?:[-–—•*]|\(?\w{1,2}\)|\d{1,2}(?:\.\d+)*\.)\s")


def read(document: Document) -> Iterator[Span]:
    """Yield each paragraph, list item or heading."""
    for block in _BLOCK.finditer(document.text):
        lines = list(_LINE.finditer(document.text, *block.span()))
        width = max(40, *(len(line[0]) for line in lines))
        groups = [lines[:1]]
        for line, following in pairwise(lines):
            if not _is_wrapped(line, following, width):
                groups.append([])
            groups[-1].append(following)
        for group in groups:
            prose = re.sub(r"(?<=\w-)\n", "", "\n".join(line[2] for line in group))
            yield Span(group[0].start(2), group[-1].end(), split_markup(prose), join)


def looks_wrapped(lines: Sequence[str]) -> bool:
    """Whether many lines end in mid-sentence, all near one column."""
    lines = [line.rstrip() for line in lines if line.strip()]
    widths = [
        len(line)
        for line, following in pairwise(lines)
        if (line[-1].isalnum() or line[-1] == ",") and following.lstrip()[0].islower()
    ]
    widest = max(widths, default=0)
    near = len([width for width in widths if width > FULL * widest])
    return 35 <= widest <= 135 and near >= max(2, len(lines) / 4, 0.8 * len(widths))


def _is_wrapped(line: re.Match[str], following: re.Match[str], width: int) -> bool:
    if not all(any(map(str.isalnum, each[2])) for each in (line, following)):
        return False  # a rule, or a heading's underline
    if line[1].count(">") != following[1].count(">"):
        return False
    is_full = len(line[0]) + 1 + len(following[2].split()[0]) > FULL * width
    if _LIST_ITEM.match(following[2]):  # or a dash or a number that chance put first
        return is_full and line[2][-1].isalpha() and not _LIST_ITEM.match(line[2])
    return is_full or following[2][0].islower()
