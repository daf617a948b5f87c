"""Reading pairs from any corpus file, each format through its library and a pair at a time."""

import io
import json
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

from bgnmt.corpora.tables import (
    HEADER_ROWS,
    Pair,
    Row,
    columns_named,
    refuse_markup,
    same_code,
    table_pairs,
    table_rows,
)
from bgnmt.errors import UserError
from bgnmt.text.languages import base_code
from bgnmt.text.reading import TextFile, aligned_lines

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_TMX_CODES = {"bpt", "ept", "it", "ph", "ut"}  # these hold a document's markup, not its text


def read_pairs(
    files: Sequence[TextFile], languages: Pair, columns: Pair | None = None
) -> Iterator[Pair]:
    """Yield the pairs of two files that align line by line, or of one that holds both languages.

    In one file, `columns` are two headers or two numbers. By default `languages` find the columns.
    """
    if len(files) == 2:
        for file in files:
            refuse_corpus_file(file)
        return _plain_pairs(files)
    reader = _READERS.get(files[0].suffix, _read_delimited)
    pairs = reader(files[0], languages, columns)
    return ((source.replace("\n", " "), target.replace("\n", " ")) for source, target in pairs)


def is_corpus_file(path: Path) -> bool:
    """Whether a file's extension says that it holds both languages."""
    return TextFile(path).suffix in _READERS


def holds_records(file: TextFile) -> bool:
    """Whether a file's extension says that it is not lines of text, not even a table's."""
    return _READERS.get(file.suffix, _read_delimited) is not _read_delimited


def refuse_corpus_file(file: TextFile) -> None:
    """Stop if a file that is to be read as plain lines is named as something else."""
    if file.suffix in _READERS:
        raise UserError(
            f"{file} is given as one sentence to a line, but a {file.suffix} file holds both "
            "languages. Give it alone, as with --corpus FILE. If it is plain text, rename it."
        )


def _plain_pairs(files: Sequence[TextFile]) -> Iterator[Pair]:
    for number, (source, target) in enumerate(aligned_lines(files, refuse_huge=False)):
        if number == 0:
            refuse_markup(files[0], source)
            refuse_markup(files[1], target)
        yield source, target


def _read_delimited(file: TextFile, languages: Pair, columns: Pair | None) -> Iterator[Pair]:
    return table_pairs(str(file), table_rows(file), languages, columns)


def _codes(languages: Pair, columns: Pair | None) -> Pair:
    """Return the language codes to look for. Columns that are numbers are meant for a table."""
    return columns if columns and not any(map(str.isdecimal, columns)) else languages


def _read_json_lines(file: TextFile, languages: Pair, columns: Pair | None) -> Iterator[Pair]:
    def records() -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(file.lines(refuse_huge=False), start=1):
            try:
                if line.strip():
                    yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                reason = getattr(error, "msg", error)
                raise UserError(
                    f"{file}, line {number}: not a whole JSON object ({reason}). JSON Lines has "
                    "one object on each line."
                ) from None

    return _record_pairs(file, records(), languages, columns)


def _read_parquet(file: TextFile, languages: Pair, columns: Pair | None) -> Iterator[Pair]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise UserError(f"Reading {file} needs pyarrow: pip install 'bgnmt[parquet]'.") from None
    with (
        file.open_bytes() as binary,
        _refusing(file, "Parquet", pyarrow.ArrowException, ValueError),
    ):
        table = pyarrow.parquet.ParquetFile(binary, buffer_size=2**20, pre_buffer=False)
        records = chain.from_iterable(batch.to_pylist() for batch in table.iter_batches(1000))
        yield from _record_pairs(file, enumerate(records, start=1), languages, columns)


def _record_pairs(
    file: TextFile, records: Iterable[tuple[int, Any]], languages: Pair, columns: Pair | None
) -> Iterator[Pair]:
    """Read {"bg": ..., "en": ...}, or the same nested, as in {"translation": {"bg": ...}}."""
    keys: Sequence[str] = ()
    for number, record in records:
        if not isinstance(record, dict):
            raise UserError(f"{file}, line {number}: expected an object with a key for each side.")
        fields = _flatten(record)
        keys = keys or _find_keys(file, list(fields), languages, columns)
        if missing := [key for key in keys if key not in fields]:
            raise UserError(f"{file}, record {number}: there is no key {missing[0]}.")
        source, target = (_cell_text(fields[key]) for key in keys)
        is_list_or_bytes = any(isinstance(fields[key], list | bytes) for key in keys)
        if is_list_or_bytes or not _is_text(source + target):
            raise UserError(f"{file}, record {number}: {' and '.join(keys)} must each be text.")
        yield source, target


def _flatten(record: dict[str, Any]) -> dict[str, Any]:
    """Lift the fields of inner objects to the top, unless their names are taken."""
    fields = {key: value for key, value in record.items() if not isinstance(value, dict)}
    for outer, inner in record.items():
        if isinstance(inner, dict):
            for key, value in inner.items():
                fields[f"{outer}.{key}" if key in fields else key] = value
    return fields


def _find_keys(file: TextFile, keys: list[str], languages: Pair, columns: Pair | None) -> list[str]:
    if columns:
        by_number = {str(number): key for number, key in enumerate(keys, start=1)}
        names = [c if c in keys else by_number.get(c, c.rpartition(".")[2]) for c in columns]
    else:
        names = [keys[index] for index in columns_named(keys, languages) or []]
    if not names or not set(names) <= set(keys):
        raise UserError(
            f"{file} has no keys for {' and '.join(columns or languages)}: its keys are "
            f"{', '.join(keys[:20])}. Name two with --columns, as in --columns source,target."
        )
    return names


def _is_text(text: str) -> bool:
    """JSON can spell half of a surrogate pair, which no file can hold."""
    return text.isprintable() or not any("\ud800" <= character <= "\udfff" for character in text)


def _read_workbook(file: TextFile, languages: Pair, columns: Pair | None) -> Iterator[Pair]:
    """Read the only sheet that has text, or else every sheet whose header names the columns."""
    import openpyxl

    def rows(sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # some programs state too few rows
        width = 2
        for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
            cells = [_cell_text(value).replace("_x000D_", " ") for value in values]  # Excel's CR
            width = max(width, len(cells))
            if any(map(str.strip, cells)):
                yield number, cells + [""] * (width - len(cells))

    def has_header(sheet: Any) -> bool:
        return any(
            {c.casefold() for c in columns} <= {cell.strip().casefold() for cell in cells}
            if columns
            else columns_named(cells, languages)
            for _, cells in islice(rows(sheet), HEADER_ROWS)
        )

    faults = (LookupError, SyntaxError, TypeError, ValueError)
    with file.open_bytes() as binary, _refusing(file, "Excel", *faults):
        book = openpyxl.load_workbook(binary, read_only=True, data_only=True)
        sheets = [sheet for sheet in book.worksheets if next(rows(sheet), None)]
        if len(sheets) > 1:
            sheets = list(filter(has_header, sheets))
            if not sheets:
                raise UserError(
                    f"{file} has several sheets. Head the columns of those that hold pairs with "
                    f"{' and '.join(languages)}."
                )
        for sheet in sheets:
            yield from table_pairs(f"{file}, sheet {sheet.title}", rows(sheet), languages, columns)


def _cell_text(value: object) -> str:
    return "" if value is None else str(value)


def _read_tmx(file: TextFile, languages: Pair, columns: Pair | None) -> Iterator[Pair]:
    """Read a translation memory. A unit that lacks a language gives an empty side."""
    wanted, seen, any_pair = _codes(languages, columns), set[str](), False
    with file.open_bytes() as binary, _refusing(file, "TMX", SyntaxError, ValueError, LookupError):
        body = None
        for event, element in ElementTree.iterparse(binary, events=("start", "end")):
            if event == "start" and _tag(element) == "body":
                body = element
            elif event == "end" and _tag(element) == "tu" and body is not None:
                texts = {
                    variant.get(_XML_LANG) or variant.get("lang", ""): _segment_text(segment)
                    for variant in element
                    for segment in variant
                    if _tag(segment) == "seg"
                }
                source, target = (texts.get(code, "") for code in _best_codes(texts, wanted))
                seen.update(texts)
                any_pair = any_pair or bool(source and target)
                yield source, target
                body.clear()
    if not any_pair:
        raise UserError(
            f"No unit of {file} has both {' and '.join(wanted)}. Its languages are: "
            f"{', '.join(sorted(seen)) or 'none'}. (Other languages are named to `prepare`, with "
            "--set data.source=XX --set data.target=YY.)"
        )


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _segment_text(element: ElementTree.Element) -> str:
    parts = [element.text or ""]
    for child in element:
        if _tag(child) not in _TMX_CODES:
            parts.append(_segment_text(child))
        elif _tag(child) == "ph" and parts[-1][-1:].strip() and (child.tail or "")[:1].isalnum():
            parts.append(" ")  # a line break or a picture, which parts the words beside it
        parts.append(child.tail or "")
    return "".join(parts)


def _best_codes(codes: Collection[str], languages: Pair) -> Iterator[str]:
    """Yield the code that stands for each language: itself, or else one with another region."""
    for language, other in (languages, languages[::-1]):
        exact = [code for code in codes if same_code(code, language)]
        near = [code for code in codes if base_code(code) == base_code(language)]
        regions_matter = base_code(language) == base_code(other)
        yield next(iter(exact if regions_matter else exact + near), "")


@dataclass(frozen=True)
class _ZipMember(TextFile):
    """A text file inside the zip file at `path`."""

    member: str = ""

    def __str__(self) -> str:
        return f"{self.member} in {self.path}"

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.member).suffix.lower()

    @contextmanager
    def open_bytes(self) -> Iterator[io.BufferedReader]:
        with (
            super().open_bytes() as binary,
            _refusing(self, "zip"),
            zipfile.ZipFile(binary) as archive,
        ):
            yield io.BufferedReader(archive.open(self.member))  # type: ignore[arg-type]


def _read_zip(file: TextFile, languages: Pair, columns: Pair | None) -> Iterator[Pair]:
    """Read two members that end in the languages' codes, as at OPUS, or a single corpus file."""
    with file.open_bytes() as binary, _refusing(file, "zip"), zipfile.ZipFile(binary) as archive:
        names = [name for name in archive.namelist() if not is_hidden(name)]
    sides = [[n for n in names if n.endswith(f".{code}")] for code in _codes(languages, columns)]
    corpora = [n for n in names if is_corpus_file(Path(n)) and not n.lower().endswith(".zip")]
    if all(len(found) == 1 for found in sides):
        members = [found[0] for found in sides]
    elif len(corpora) == 1 and not any(sides):
        members = corpora
    else:
        raise UserError(
            f"{file} must hold one file that ends in .{languages[0]} and one that ends in "
            f".{languages[1]}. It holds: {', '.join(names[:10]) or 'nothing'}."
        )
    files = [_ZipMember(file.path, file.encoding, member) for member in members]
    return read_pairs(files, languages, columns)


def is_hidden(member: str) -> bool:
    """Whether an archive's member is hidden, as is the twin that macOS adds to each file."""
    return PurePosixPath(member).name.startswith(".")


@contextmanager
def _refusing(file: TextFile, kind: str, *errors: type[Exception]) -> Iterator[None]:
    errors = (zipfile.BadZipFile, RuntimeError, *errors)  # as for a password, or Deflate64
    try:
        yield
    except errors as error:
        raise UserError(f"{file} is not a valid {kind} file: {error}.") from None


_READERS: dict[str, Callable[[TextFile, Pair, Pair | None], Iterator[Pair]]] = {
    **dict.fromkeys([".csv", ".tsv", ".tab"], _read_delimited),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], _read_json_lines),
    ".parquet": _read_parquet,
    ".tmx": _read_tmx,
    ".xlsx": _read_workbook,
    ".zip": _read_zip,
}
