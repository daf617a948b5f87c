"""Tables: splitting CSV and TSV into cells, and finding the two columns that hold the pairs."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from bgnmt.errors import UserError
from bgnmt.text.languages import base_code, names_of
from bgnmt.text.reading import TextFile

Pair = tuple[str, str]  # of sentences, languages or columns: the source's, then the target's
Row = tuple[int, list[str]]  # the line on which it starts, and its cells

SAMPLE_LINES = 1000  # these decide how a file is delimited and quoted
HEADER_ROWS = 5  # a title may stand above the header
DELIMITERS = "\t,;|"

_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')
_SIDE_WORDS = [
    {"source", "src", "original", "input", "оригинал", "източник"},
    {"target", "tgt", "trg", "translation", "reference", "output", "превод"},
]
_FILLER_WORDS = {"text", "sentence", "segment", "текст", "изречение", "на", "език"}


def table_rows(file: TextFile) -> Iterator[Row]:
    """Yield the rows of a file that is named .csv, or else has tabs between its columns."""
    delimiter = None if file.suffix == ".csv" else "\t"
    lines = file.lines(refuse_huge=False)
    refuse_markup(file, first := next(lines, ""))
    return parse_table(str(file), chain([first], lines), delimiter)


def refuse_markup(file: TextFile, first_line: str) -> None:
    """Stop if a file that is to be read as lines of text turns out to be JSON or XML."""
    if re.match(
        r'\s*(\[?\s*\{\s*"[^"]*"\s*:|<\?xml|<(tmx|srcset|refset|tstset|doc|seg)\b)', first_line
    ):
        raise UserError(
            f"{file} holds JSON or XML, not plain sentences. If it is JSON Lines or TMX, name it "
            ".jsonl or .tmx and give it alone, as with --corpus FILE. Convert anything else."
        )


def parse_table(name: str, lines: Iterator[str], delimiter: str | None = None) -> Iterator[Row]:
    """Yield the rows that are not empty. By default, the first lines show the delimiter."""
    head = list(islice(lines, SAMPLE_LINES))
    if declared := re.fullmatch(r'"?sep=([\t,;|])"?', "".join(head[:1])):  # Excel's hint
        head[0], delimiter = "", declared[1]
    delimiter = delimiter or find_delimiter(head)
    if delimiter == "\t" and not _is_quoted(head):
        rows = _split_at_tabs(chain(head, lines))
    else:
        rows = _parse_csv(name, chain(head, lines), delimiter)
    return (row for row in rows if any(map(str.strip, row[1])))


def find_delimiter(lines: Sequence[str]) -> str:
    """Return the delimiter that gives most lines the same number of cells; by default, a tab."""

    def regularity(delimiter: str) -> float:
        try:
            rows = [row for row in _csv_reader(lines, delimiter, strict=False) if row]
        except csv.Error:
            return 0
        widths = Counter(len(row) for row in rows if len(row) > 1)
        # With the wrong delimiter, quotes open in the middle of cells.
        strays = sum(any(re.search(r'[\t,;|]"\w', cell) for cell in row) for row in rows)
        return (max(widths.values(), default=0) - strays / 2) / max(1, len(rows))

    best = max(DELIMITERS, key=regularity)
    return best if regularity(best) >= 0.5 else "\t"


def table_pairs(
    name: str, rows: Iterator[Row], languages: Pair, columns: Pair | None
) -> Iterator[Pair]:
    """Yield the two columns that are asked for, or that a header names, or else the first two."""
    top = list(islice(rows, HEADER_ROWS))
    skipped, indices = _find_header(name, [cells for _, cells in top], languages, columns)
    width = len(top[max(0, skipped - 1)][1]) if top else 0  # of the header, or else the first row
    source, target = indices
    for number, cells in chain(top[skipped:], rows):
        if len(cells) < width and cells[-1].startswith('"') and cells[-1].count('"') % 2:
            raise UserError(
                f"{name}, line {number}: a quoted cell goes on to the next line. Remove the line "
                "breaks inside cells, or save the table as CSV."
            )
        if len(cells) <= max(indices):
            raise UserError(
                f"{name}, line {number}: expected {max(indices) + 1} columns and found "
                f"{len(cells)}. Each line must hold one pair, with tabs between the columns (or "
                "commas or semicolons, in a file named .csv)."
            )
        if any(cells[width:]):
            raise UserError(
                f"{name}, line {number}: {len(cells)} columns, where the first row has {width}. Is "
                "there a delimiter inside a sentence that is not in quotes?"
            )
        yield cells[source], cells[target]


def columns_named(header: Sequence[str], languages: Pair) -> list[int] | None:
    """Return the two columns whose headers name the languages, or else the source and target."""
    words = [set(re.findall(r"[^\W_]+", cell[:100].casefold())) - _FILLER_WORDS for cell in header]
    by_language = [
        [n for n, cell in enumerate(header) if _names_language(cell, words[n], code, languages)]
        for code in languages
    ]
    by_side = [
        [n for n, cell in enumerate(words) if cell and cell <= names] for names in _SIDE_WORDS
    ]
    for sources, targets in (by_language, by_side):
        if len(sources) > 1 or len(targets) > 1:  # such as pt-BR and pt-PT
            sources, targets = (
                [n for n in found if len(found) == 1 or same_code(header[n], code)]
                for found, code in zip((sources, targets), languages, strict=True)
            )
        if len(sources) == len(targets) == 1 and sources != targets:
            return [sources[0], targets[0]]
    return None


def same_code(one: str, other: str) -> bool:
    """Whether two language codes are spelt alike, as pt_BR and pt-br are."""
    return one.strip().lower().replace("_", "-") == other.lower().replace("_", "-")


def _names_language(cell: str, words: set[str], language: str, languages: Pair) -> bool:
    """Whether a header is "bg", "text_bg", "Bulgarian", "Source (bg-BG)" or the like."""
    if code := re.fullmatch(r"(?:\w+[ ._(]+)?([a-z]{2,3})[-_][A-Za-z]{2,4}\)?", cell.strip()):
        words = words - {cell.strip(" )").lower().replace("_", "-").rpartition("-")[2]} | {code[1]}
    words = words.difference(*_SIDE_WORDS)
    names = names_of(language, *languages)
    return bool(words) and all(w in names or base_code(w) == base_code(language) for w in words)


def _find_header(
    name: str, top: list[list[str]], languages: Pair, columns: Pair | None
) -> tuple[int, list[int]]:
    """Return how many rows stand above the pairs, and the indices of the two columns."""
    if columns and not all(column.isdecimal() and int(column) for column in columns):
        wanted = [column.casefold() for column in columns]
        for count, cells in enumerate(top, start=1):
            header = [cell.strip().casefold() for cell in cells]
            if set(wanted) <= set(header):
                return count, [header.index(column) for column in wanted]
        raise UserError(
            f"{name} has no header with {' and '.join(columns)}. Give --columns two headers, or "
            "two numbers counted from 1."
        )
    indices = [int(column) - 1 for column in columns or ("1", "2")]
    naming = [columns_named(cells, languages) for cells in top]
    for count, named in enumerate(naming, start=1):
        if named and not columns:
            return count, named
        # Some tables give the languages' codes on every row, beside the sentences.
        if named and (set(named) == set(indices) or naming.count(named) == 1):
            return count, indices
    return 0, indices


def _is_quoted(lines: Sequence[str]) -> bool:
    """Whether a spreadsheet wrote these tab-separated lines, so that quotes are not text.

    Excel quotes each cell that has a comma, a quote or a line break. Others quote every cell.
    """
    text = "\n".join(lines)
    cells = re.findall(r'"(?:[^"\t]|"")*"(?=[\t\n]|$)|[^\t\n]+', text)[: SAMPLE_LINES - 1]
    quoted = [cell for cell in cells if _QUOTED_CELL.fullmatch(cell)]
    plain = [cell for cell in cells if not _QUOTED_CELL.fullmatch(cell)]
    if not quoted or any('"' in cell for cell in plain):
        return False
    if not plain or any('""' in cell or "\n" in cell for cell in quoted):
        return True
    return any("," in cell for cell in quoted) and not any("," in cell for cell in plain)


def _split_at_tabs(lines: Iterable[str]) -> Iterator[Row]:
    """Leave alone a sentence that is itself a quotation, and undo only what cannot be one."""
    for number, line in enumerate(lines, start=1):
        cells = line.split("\t")
        if '""' in line:
            matches = [_QUOTED_CELL.fullmatch(cell) if '""' in cell else None for cell in cells]
            cells = [
                match[1].replace('""', '"') if match else cell
                for cell, match in zip(cells, matches, strict=True)
            ]
        yield number, cells


def _parse_csv(name: str, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    reader, number = _csv_reader(lines, delimiter, strict=True), 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{name}, line {number}: this is not valid CSV ({error}). A cell that opens with a "
            "quote must end with one, and each quote inside it must be doubled."
        ) from None


def _csv_reader(lines: Iterable[str], delimiter: str, strict: bool) -> Any:
    ended = (line.replace("\r", " ") + "\n" for line in lines)
    return csv.reader(ended, delimiter=delimiter, strict=strict, skipinitialspace=True)
