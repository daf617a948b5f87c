"""Fetching public corpora: Europarl v7 from statmt.org, and any corpus from OPUS."""

import gzip
import http.client
import io
import re
import shutil
import tarfile
import urllib.request
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from bgnmt import storage
from bgnmt.errors import UserError
from bgnmt.progress import Progress

EUROPARL = "https://www.statmt.org"
OPUS = "https://object.pouta.csc.fi"
TIMEOUT_SECONDS = 60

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


class Source(NamedTuple):
    name: str  # of the folder that it goes to
    url: str
    credit: str


def find_source(name: str, languages: tuple[str, str], mirror: str | None = None) -> Source:
    """Look up europarl, a name in KNOWN, or an OPUS corpus given as NAME:VERSION."""
    if name.lower() == "europarl":
        if "en" not in languages:
            raise UserError("Europarl v7 pairs each language with en. Try Europarl:v8, from OPUS.")
        other = languages[languages[0] == "en"]
        return Source(
            "europarl", f"{mirror or EUROPARL}/europarl/v7/{other}-en.tgz", EUROPARL_CREDIT
        )
    if name.lower() in KNOWN:
        folder, (corpus, version, whose) = name.lower(), KNOWN[name.lower()]
    elif match := re.fullmatch(r"(\w[\w.-]*):(\w[\w.-]*)", name, re.ASCII):
        corpus, version = match.groups()
        folder, whose = f"{corpus}-{version}", "see the README and LICENSE beside it for its terms"
    else:
        raise UserError(
            f"There is no corpus {name}. Name europarl, {', '.join(KNOWN)}, or any corpus of "
            "https://opus.nlpl.eu with its version, as in DGT:v2019."
        )
    url = f"{mirror or OPUS}/OPUS-{corpus}/{version}/moses/{'-'.join(sorted(languages))}.txt.zip"
    return Source(folder, url, f"{corpus} {version}: {whose}. {OPUS_CREDIT}")


def download(source: Source, languages: tuple[str, str], out: Path) -> list[Path]:
    """Put the two sides in `out/NAME/train.LANGUAGE`, unless they are there, and return them."""
    folder = out / source.name
    sides = [folder / f"train.{language}" for language in languages]
    if all(path.is_file() for path in [*sides, folder / CREDIT]):
        return sides
    storage.check_replaceable(folder)
    with storage.scratch_folder(folder) as scratch, storage.whole_folder(folder) as draft:
        _fetch(source, scratch / "archive")
        try:
            _unpack(scratch / "archive", languages, draft)
        except (
            tarfile.TarError,
            zipfile.BadZipFile,
            gzip.BadGzipFile,
            zlib.error,
            EOFError,
        ) as error:
            raise UserError(f"{source.url} is not a whole archive: {error}.") from None
        if missing := [path.suffix for path in sides if not (draft / path.name).exists()]:
            raise UserError(f"{source.url} holds no file that ends in {missing[0]}.")
        (draft / CREDIT).write_text(f"{source.credit}\n{source.url}\n", encoding="utf-8")
    return sides


def _fetch(source: Source, path: Path) -> None:
    try:
        with (
            urllib.request.urlopen(source.url, timeout=TIMEOUT_SECONDS) as reply,
            path.open("wb") as file,
        ):
            size = reply.length
            with Progress(f"Downloading {source.name}", "kB", size and size // 1000) as progress:
                while block := reply.read(256_000):
                    file.write(block)
                    progress.advance(len(block) // 1000)
            if size is not None and file.tell() != size:
                raise OSError(f"the connection closed after {file.tell()} of {size} bytes")
    except (OSError, ValueError, http.client.HTTPException) as error:
        hint = (
            "Check the name and the version." if getattr(error, "code", 0) == 404 else "Try again."
        )
        raise UserError(f"Cannot download {source.url}: {error}. {hint}") from None


def _unpack(archive: Path, languages: tuple[str, str], folder: Path) -> None:
    """Copy the wanted members to names of our choosing. No path in the archive is ever used."""
    for member, content in _members(archive):
        if member.suffix[1:] in languages and not member.name.startswith("."):
            name = f"train{member.suffix}"
        elif member.name in ("README", "LICENSE"):
            name = member.name
        else:
            continue
        with (folder / name).open("wb") as file:
            shutil.copyfileobj(content, file)


def _members(archive: Path) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for name in zipped.namelist():
                yield PurePosixPath(name), zipped.open(name)
        return
    # The whole stream is read, since gzip checks its CRC only at the end.
    with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        for entry in tar:
            if entry.isfile() and (content := tar.extractfile(entry)):
                yield PurePosixPath(entry.name), content
        stream.seek(0, io.SEEK_END)
