"""Fetching public corpora: Europarl v7 from statmt.org, and any corpus from OPUS."""

import gzip
import http.client
import io
import logging
import re
import shutil
import tarfile
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.request import Request, urlopen
from zipfile import BadZipFile, ZipFile, is_zipfile

from bgnmt import storage
from bgnmt.corpora.formats import is_hidden
from bgnmt.errors import UserError
from bgnmt.progress import Progress

log = logging.getLogger(__name__)

EUROPARL = "https://www.statmt.org"
OPUS = "https://object.pouta.csc.fi"
TIMEOUT_SECONDS = 60
RETRY_PAUSES = (1, 2, 4, 8, 16)  # seconds

CREDIT = "CREDIT.txt"
EUROPARL_CREDIT = (
    "Europarl v7: the proceedings of the European Parliament. Philipp Koehn, Europarl: A Parallel "
    "Corpus for Statistical Machine Translation (MT Summit 2005)."
)
OPUS_CREDIT = "From OPUS: Jörg Tiedemann, Parallel Data, Tools and Interfaces in OPUS (LREC 2012)."
# Each corpus's name at OPUS, the version that we take, and whose it is.
KNOWN = {
    "setimes": (
        "SETIMES",
        "v2",
        "news from SETimes.com, compiled by Nikola Ljubešić, CC BY-SA 3.0",
    ),
    "tatoeba": ("Tatoeba", "v2023-04-12", "sentences by Tatoeba.org's contributors, CC BY 2.0 FR"),
}


class PublicCorpus(NamedTuple):
    """Where a corpus is, and whose."""

    name: str  # of the folder that it goes to
    url: str
    credit: str


def find_source(name: str, languages: tuple[str, str], mirror: str | None = None) -> PublicCorpus:
    """Look up europarl, a name in KNOWN, or an OPUS corpus given as NAME:VERSION."""
    if name.lower() == "europarl":
        if "en" not in languages:
            raise UserError("Europarl v7 pairs each language with en. Try Europarl:v8, from OPUS.")
        source, target = languages
        other = target if source == "en" else source
        url = f"{mirror or EUROPARL}/europarl/v7/{other}-en.tgz"
        return PublicCorpus("europarl", url, EUROPARL_CREDIT)
    if name.lower() in KNOWN:
        folder, (title, version, whose) = name.lower(), KNOWN[name.lower()]
    elif match := re.fullmatch(r"(\w[\w.-]*):(\w[\w.-]*)", name, re.ASCII):
        title, version = match.groups()
        folder, whose = f"{title}-{version}", "see the README and LICENSE beside it for its terms"
    else:
        raise UserError(
            f"There is no corpus {name}. Name europarl, {', '.join(KNOWN)}, or any corpus of "
            "https://opus.nlpl.eu with its version, as in DGT:v2019."
        )
    url = f"{mirror or OPUS}/OPUS-{title}/{version}/moses/{'-'.join(sorted(languages))}.txt.zip"
    return PublicCorpus(folder, url, f"{title} {version}: {whose}. {OPUS_CREDIT}")


def download(corpus: PublicCorpus, languages: tuple[str, str], out: Path) -> list[Path]:
    """Put the two sides in `out/NAME/train.LANGUAGE`, unless they are there, and return them.

    An unfinished archive stays beside that folder, and the next call goes on with it.
    """
    folder = out / corpus.name
    sides = [folder / f"train.{language}" for language in languages]
    if all(path.is_file() for path in [*sides, folder / CREDIT]):
        return sides
    storage.check_replaceable(folder)
    archive = out / f".{corpus.name}.{zlib.crc32(corpus.url.encode()):08x}.partial"
    with storage.whole_folder(folder) as draft:
        _fetch(corpus, archive)
        try:
            _unpack(archive, [path.name for path in sides], draft)
        # The archive's own checksums also show if it changed on the server between two tries.
        except (tarfile.TarError, BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
            archive.unlink()
            raise UserError(f"{corpus.url} is not a whole archive: {error}. Try again.") from None
        except (ValueError, RuntimeError) as error:  # the latter, as for Deflate64 or a password
            archive.unlink()
            raise UserError(f"Cannot use {corpus.url}: {error}.") from None
        (draft / CREDIT).write_text(f"{corpus.credit}\n{corpus.url}\n", encoding="utf-8")
    archive.unlink()
    return sides


def _fetch(corpus: PublicCorpus, path: Path) -> None:
    """Try again for as long as that brings more of the file, and a few times when it does not."""
    pauses, received = iter(RETRY_PAUSES), _size(path)
    while True:
        try:
            return _fetch_rest(corpus, path)
        except (OSError, ValueError, http.client.HTTPException) as error:
            status = getattr(error, "code", 0)
            if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and received:  # all of it
                return None
            if _size(path) > received:
                pauses, received = iter(RETRY_PAUSES), _size(path)
            is_final = 400 <= status < 500 and status not in (408, 429)
            if is_final or isinstance(error, ValueError) or (pause := next(pauses, None)) is None:
                hint = "Check the name and the version." if status == 404 else "Try again later."
                kept = f" The same command goes on from {path}." if _size(path) else ""
                raise UserError(f"Cannot download {corpus.url}: {error}. {hint}{kept}") from None
            log.warning(f"Downloading {corpus.name}: {error}. Trying again in {pause} s.")
            time.sleep(pause)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _fetch_rest(corpus: PublicCorpus, path: Path) -> None:
    headers = {"Range": f"bytes={_size(path)}-"} if _size(path) else {}
    with (
        urlopen(Request(corpus.url, headers=headers), timeout=TIMEOUT_SECONDS) as reply,
        path.open("ab" if reply.status == HTTPStatus.PARTIAL_CONTENT else "wb") as file,
    ):
        start = file.tell()
        size = None if reply.length is None else start + reply.length
        with Progress(f"Downloading {corpus.name}", "bytes", size, done=start) as progress:
            while block := reply.read1(256_000):
                progress.advance(file.write(block))
        if size is not None and file.tell() != size:
            raise OSError(f"the connection closed after {file.tell()} of {size} bytes")


def _unpack(archive: Path, sides: list[str], folder: Path) -> None:
    """Copy the wanted members to names of our choosing. No path in the archive is ever used."""
    for member, open_member in _members(archive):
        if is_hidden(str(member)):
            continue
        name = member.name if member.name in ("README", "LICENSE") else f"train{member.suffix}"
        if name in sides and (folder / name).exists():
            raise ValueError(f"it holds several files that end in {member.suffix}")
        if name in [*sides, "README", "LICENSE"]:
            with (folder / name).open("wb") as file:
                shutil.copyfileobj(open_member(), file)
    counts = []
    for name in sides:
        if not _size(folder / name):
            raise ValueError(f"it holds no text in a file that ends in {Path(name).suffix}")
        with (folder / name).open("rb") as lines:
            counts.append(sum(1 for _ in lines))
    if counts[0] != counts[1]:
        raise ValueError(f"its sides have {counts[0]} and {counts[1]} lines")


def _members(archive: Path) -> Iterator[tuple[PurePosixPath, Callable[[], Any]]]:
    """Yield each file's name, and a function that opens it."""
    if is_zipfile(archive):
        with ZipFile(archive) as zipped:
            for member in zipped.infolist():
                if not member.is_dir():
                    yield PurePosixPath(member.filename), partial(zipped.open, member)
        return
    # The whole stream is read, since gzip checks its CRC only at the end.
    with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        for entry in tar:
            if entry.isfile():
                yield PurePosixPath(entry.name), partial(tar.extractfile, entry)
        stream.seek(0, io.SEEK_END)
