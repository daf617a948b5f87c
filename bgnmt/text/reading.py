"""Reading users' text files: as lines, and as files that align line by line."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, cast

from bgnmt.errors import UserError

MAX_LINE_BYTES = 1_000_000

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def opener_for(path: Path) -> Callable[..., Any]:
    """Return `open`, or its equal for the compression that the file's name shows."""
    return _OPENERS.get(path.suffix.lower(), open)


@dataclass(frozen=True)
class TextFile:
    """A file that a user named, compressed or not. A byte order mark outranks `encoding`."""

    path: Path | None  # None is standard input
    encoding: str = "utf-8"

    def __str__(self) -> str:
        return str(self.path or "standard input")

    @property
    def suffix(self) -> str:
        """The extension in lower case, apart from any compression: ".csv" for "a.CSV.gz"."""
        path = Path(self.path.name.lower() if self.path else "")
        return Path(path.stem).suffix if path.suffix in _OPENERS else path.suffix

    def lines(self, refuse_huge: bool = True) -> Iterator[str]:
        """Yield the lines without their endings. Only LF ends a line, as for `wc -l`."""
        for number, raw in enumerate(self._raw_lines(refuse_huge), start=1):
            line = raw.rstrip("\r\n")
            if number == 1:
                line = line.removeprefix("\ufeff")
                self._refuse_carriage_returns(line, ended=raw.endswith("\n"))
            yield line

    def read(self) -> str:
        """Return the whole text, with its own line endings and its byte order mark."""
        return "".join(self._raw_lines(refuse_huge=False))

    @contextmanager
    def open_bytes(self) -> Iterator[io.BufferedReader]:
        """Yield the decompressed bytes. A failure to read them becomes a `UserError`."""
        try:
            opener = opener_for(self.path) if self.path else partial(open, closefd=False)
            with opener(self.path or 0, "rb") as file:  # 0 is standard input's descriptor
                yield cast(io.BufferedReader, file)
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise UserError(f"Cannot read {self}: {reason}.") from None

    def _raw_lines(self, refuse_huge: bool) -> Iterator[str]:
        number = 0
        with self.open_bytes() as binary:
            encoding = next(
                (name for mark, name in _MARKS.items() if binary.peek(4).startswith(mark)),
                self.encoding,
            )
            file = io.TextIOWrapper(binary, encoding, errors="surrogateescape", newline="\n")
            read_line = partial(file.readline, MAX_LINE_BYTES + 3 if refuse_huge else -1)
            try:
                for number, line in enumerate(iter(read_line, ""), start=1):
                    # Undecodable bytes arrive as lone surrogates, which this refuses.
                    encoded = line.encode()
                    if "\0" in line:
                        raise UserError(
                            f"{self}, line {number}: a NUL character. Either the file is damaged "
                            "or is not text, or it is UTF-16 and needs --encoding utf-16-le."
                        )
                    if refuse_huge and len(encoded.rstrip(b"\r\n")) > MAX_LINE_BYTES:
                        raise UserError(
                            f"{self}, line {number}: longer than 1 MB. Put a sentence or a "
                            "paragraph on each line."
                        )
                    yield line
            except UnicodeError:
                raise UserError(
                    f"{self}, line {max(1, number)}: not {encoding} text. Name its encoding with "
                    "--encoding, such as windows-1251, or --encoding FILE=NAME for one file."
                ) from None

    def _refuse_carriage_returns(self, first_line: str, ended: bool) -> None:
        if first_line.count("\r") > (10 if ended else 0):
            raise UserError(
                f"The lines of {self} end in CR alone, as on a classic Mac. Save it with LF or "
                "CRLF line endings."
            )


def aligned_lines(files: Sequence[TextFile], refuse_huge: bool = True) -> Iterator[tuple[str, ...]]:
    """Yield the files' lines side by side. Blank lines at the end of a file do not count."""
    rows = zip_longest(*(file.lines(refuse_huge) for file in files))
    blank_rows = 0
    for number, row in enumerate(rows):
        if None in row:
            _refuse_extra_text(files, number, chain([row], rows))
        elif any(map(str.strip, row)):
            yield from [("",) * len(files)] * blank_rows
            yield row
            blank_rows = 0
        else:
            blank_rows += 1


def _refuse_extra_text(
    files: Sequence[TextFile], common: int, rest: Iterator[tuple[str | None, ...]]
) -> None:
    counts = [common] * len(files)
    for number, row in enumerate(rest, start=common + 1):
        for index, line in enumerate(row):
            if line and line.strip():
                counts[index] = number
    if max(counts) > common:
        sizes = ", ".join(f"{file} has {count}" for file, count in zip(files, counts, strict=True))
        raise UserError(f"The files must have the same number of lines, but {sizes}.")
