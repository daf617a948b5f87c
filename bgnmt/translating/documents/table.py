"""CSV and TSV: the cells of the named columns. The header tells which delimiter is used."""

import csv
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from bgnmt.errors import UserError
from bgnmt.translating.documents.spans import Document, Span, join
from bgnmt.translating.passages import Part, split_markup

DELIMITERS = ",;\t|"
HEADER_ROWS = 10  # a title may stand above the header

_FORMULA = ("=", "+", "-", "@")  # a spreadsheet would run a cell that opens with one of these


def read(document: Document) -> Iterator[Span]:
    """Yield each line of each cell in the named columns, below the header."""
    text = document.text
    delimiter, header_row, header = _find_header(document)
    wanted = {_key(column) for column in document.columns}
    has_quoting = delimiter != "\t" or _is_quoted(text)
    quoting = csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE
    rows, position = _reader(text, delimiter=delimiter, quoting=quoting, strict=True), 0
    try:
        for number, row in enumerate(rows):
            if number > header_row and any(row[len(header) :]):
                raise csv.Error(f"{len(row)} cells, where the header has {len(header)}")
            # csv gives no places, but they follow from the lengths of the cells.
            for column, cell in enumerate(row or [""]):
                while text.startswith(" ", position):
                    position += 1
                quoted = has_quoting and text.startswith('"', position)
                raw = cell.replace('"', '""') if quoted else cell
                start = position + 1 if quoted else position
                if number > header_row and cell and header[column] in wanted and cell[0] != "=":
                    yield from _lines(raw, start, quoted, delimiter)
                position = start + len(raw) + (1 if quoted else 0)
                position += 2 if text.startswith("\r\n", position) else 1
    except csv.Error as error:
        raise UserError(
            f"Line {rows.line_num} does not fit the table: {error}. A cell that holds the "
            "delimiter or a quote must be in quotes, with each quote inside it doubled."
        ) from None


def _reader(text: str, **dialect: Any) -> Any:
    return csv.reader(io.StringIO(text, newline=""), skipinitialspace=True, **dialect)


def _key(header: str) -> str:
    return " ".join(header.casefold().split())


def _find_header(document: Document) -> tuple[str, int, list[str]]:
    """Return the delimiter that gives the widest header with the columns, its row and its cells."""
    top = document.text[: csv.field_size_limit()]
    rows = [
        (delimiter, number, list(map(_key, row)))
        for delimiter in DELIMITERS
        for number, row in enumerate(islice(_reader(top, delimiter=delimiter), HEADER_ROWS))
    ]
    wanted = set(map(_key, document.columns))
    if headers := [row for row in rows if wanted and wanted <= set(row[2])]:
        delimiter, number, header = max(headers, key=lambda row: (-row[1], len(row[2])))
        if len(header) == 1 and not _is_one_column(document.text, delimiter, number):
            delimiter = "\t"  # a lone header shows no delimiter, and these commas are prose
        return delimiter, number, header
    first = max((cells for _, number, cells in rows if number == 0), key=len, default=[])
    raise UserError(
        "Name the column to translate by its header (--column), or give --format text. The first "
        f"row has: {', '.join(first)[:300]}"
    )


def _is_one_column(text: str, delimiter: str, first_row: int) -> bool:
    try:
        rows = islice(_reader(text, delimiter=delimiter, strict=True), first_row, None)
        return all(len(row) <= 1 for row in rows)
    except csv.Error:
        return False


def _is_quoted(text: str) -> bool:
    """Whether quotes in this tab-separated text enclose cells. If not, they are part of them."""
    try:
        rows = _reader(text, delimiter="\t", strict=True)
        return not any("\t" in cell for row in rows for cell in row)
    except csv.Error:
        return False


def _lines(raw: str, start: int, quoted: bool, delimiter: str) -> Iterator[Span]:
    for line in re.finditer(r"[^\r\n]+", raw):
        prose = line[0].replace('""', '"') if quoted else line[0]
        guard = line.start() == 0 and not prose.startswith(_FORMULA)
        write = partial(_write, quoted=quoted, delimiter=delimiter, guard=guard)
        yield Span(start + line.start(), start + line.end(), split_markup(prose), write)


def _write(parts: list[Part], quoted: bool, delimiter: str, guard: bool) -> str:
    text = join(parts)
    if text.lstrip().startswith(_FORMULA if guard else "="):
        text = "'" + text
    if quoted:
        return text.replace('"', '""')
    if delimiter == "\t":  # many programs read it without quoting, so do not rely on that
        return re.sub(r'^ *"([^"]*)"?', r"“\1”", text)
    return '"' + text.replace('"', '""') + '"' if delimiter in text or '"' in text else text
