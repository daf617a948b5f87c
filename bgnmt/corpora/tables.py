"""Reading pairs from a tab-separated file, whether a script or a spreadsheet wrote it."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from bgnmt.errors import UserError
from bgnmt.text.reading import TextFile

SAMPLE_ROWS = 1000  # these decide how the file is quoted
HEADER_ROWS = 5  # a title may stand above the header

_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')
_HEADER_CELL = re.compile(
    r"(source|target|src|tgt|trg|original|translation|bulgarian|english|български|английски"
    r"|оригинал|превод|bul|eng|[a-z]{2})([ _-](text|sentence|[a-z]{2}))?",
    re.IGNORECASE,
)


def table_pairs(file: TextFile, columns: tuple[str, str]) -> Iterator[tuple[str, ...]]:
    """Yield two columns, each given by its number or by its header."""
    lines = enumerate(file.lines(refuse_huge=False), start=1)
    rows = ((number, line.split("\t")) for number, line in lines if line.strip())
    head = list(islice(rows, SAMPLE_ROWS))
    quoted = _is_quoted([cell for _, row in head for cell in row if cell])
    top = [
        [_unquote(cell, quoted).strip().casefold() for cell in row] for _, row in head[:HEADER_ROWS]
    ]
    skipped, indices = _find_header(file, top, columns)
    for number, row in chain(head[skipped:], rows):
        width = len(top[max(0, skipped - 1)])
        if len(row) < width and row[-1].startswith('"') and row[-1].count('"') % 2:
            raise UserError(
                f"{file}, line {number}: a quoted cell goes on to the next line. Remove the line "
                "breaks inside cells."
            )
        if len(row) <= max(indices):
            raise UserError(
                f"{file}, line {number}: expected {max(indices) + 1} tab-separated columns and "
                f"found {len(row)}. Each line must hold one pair, with tabs between the columns."
            )
        if any(row[width:]):
            raise UserError(
                f"{file}, line {number}: {len(row)} columns, where the first row has {width}. Is "
                "there a tab inside a sentence?"
            )
        yield tuple(_unquote(row[index], quoted) for index in indices)


def _find_header(
    file: TextFile, top: list[list[str]], columns: tuple[str, str]
) -> tuple[int, list[int]]:
    """Return how many rows stand above the pairs, and the indices of the two columns."""
    if all(column.isdecimal() and int(column) for column in columns):
        indices = [int(column) - 1 for column in columns]
        for count, row in enumerate(top, start=1):
            if len(row) > max(indices) and all(row[index] for index in indices):
                is_header = all(_HEADER_CELL.fullmatch(row[index]) for index in indices)
                return count if is_header else 0, indices
        return 0, indices
    names = [column.casefold() for column in columns]
    for count, row in enumerate(top, start=1):
        if set(names) <= set(row):
            return count, list(map(row.index, names))
    raise UserError(
        f"{file} has no header with {' and '.join(columns)}. Give two headers, or two numbers "
        "counted from 1."
    )


def _is_quoted(cells: list[str]) -> bool:
    """Excel quotes each cell that has a comma or a quote, and some programs quote every cell."""
    marked = [cell for cell in cells if '"' in cell or "," in cell]
    if not all(map(_QUOTED_CELL.fullmatch, marked)):
        return False
    return len(marked) == len(cells) or any("," in cell for cell in marked)


def _unquote(cell: str, quoted: bool) -> str:
    """Undo a spreadsheet's quoting, and leave alone a sentence that is itself a quotation."""
    if (quoted or '""' in cell) and (match := _QUOTED_CELL.fullmatch(cell)):
        return match[1].replace('""', '"')
    return cell
