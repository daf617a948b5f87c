"""Files and folders that appear whole or not at all, and say which format they are in."""

import glob
import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from bgnmt.errors import UserError

FORMAT_VERSION = 2
OWN_CHECKSUM = "record_checksum"  # of all the other fields of a record; format 1 has none
ABANDONED_AFTER_SECONDS = 24 * 3600


class DamagedError(UserError):
    """A stored file is not as it was written."""


class Record(BaseModel):
    """The JSON file that describes a stored folder."""

    format_version: int = FORMAT_VERSION  # that of the file which was read

    @classmethod
    def upgrade(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        """Turn the fields of an older `version` into those of the next.

        A new setting needs nothing here: it declares its own value in older files.
        """
        return fields

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file of this or any older format version."""
        return cls.parse(path.read_bytes(), str(path))

    @classmethod
    def parse(cls, content: bytes, name: str) -> Self:
        """Like `read`, for a file that has been fetched. `name` is for messages."""
        try:
            fields = json.loads(content)
            if fields["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"{name} has format version {fields['format_version']}, and this bgnmt reads "
                    f"up to {FORMAT_VERSION}. Upgrade bgnmt."
                )
            stored = fields.pop(OWN_CHECKSUM, None)
            if stored is not None and stored != _checksum_of_fields(fields):
                raise DamagedError(f"{name} is damaged: it was altered after bgnmt wrote it.")
            for version in range(max(1, fields["format_version"]), FORMAT_VERSION):
                fields = cls.upgrade(fields, version)
            return cls.model_validate(fields)
        except (ValidationError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise DamagedError(f"{name} is damaged, or was not written by bgnmt.") from error

    def write(self, path: Path) -> None:
        """Write the file, whole or not at all, in the present format version."""
        fields = self.model_dump() | {"format_version": FORMAT_VERSION}
        fields = json.loads(json.dumps(fields, default=os.fspath))  # as a reader will see them
        fields[OWN_CHECKSUM] = _checksum_of_fields(fields)
        with whole_file(path) as draft:
            text = json.dumps(fields, indent=2, ensure_ascii=False)
            # A file name that is not UTF-8 holds lone surrogates, which become JSON's escapes.
            draft.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def _checksum_of_fields(fields: dict[str, Any]) -> str:
    """Hash the values and not the text, so that other line ends or indentation do no harm."""
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def checksum(path: Path) -> str:
    """Return a file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksums(folder: Path) -> dict[str, str]:
    """Return the SHA-256 of each file in a folder, by name."""
    return {path.name: checksum(path) for path in sorted(folder.iterdir())}


def verify(folder: Path, expected: dict[str, str]) -> None:
    """Stop unless these files of a folder have these checksums."""
    for name, digest in expected.items():
        if not (folder / name).is_file() or checksum(folder / name) != digest:
            raise DamagedError(f"{folder / name} is missing, cut short or altered.")


def check_replaceable(folder: Path, ours: Collection[str] = ()) -> None:
    """Stop before any work if `whole_folder` could not, or must not, replace this folder."""
    if folder.is_dir() and (folder.samefile(os.curdir) or os.path.ismount(folder.resolve())):
        raise UserError(
            f"{folder} is the current folder or a mount point, so a finished folder cannot take "
            "its place. Name a folder inside it."
        )
    refuse_foreign_files(folder, ours)


def refuse_foreign_files(folder: Path, ours: Collection[str] = ()) -> None:
    """Stop if a folder holds anything that we did not put there."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a new or empty folder.")
    names = (re.sub(r"^\.(.+)\.\w+\.draft$", r"\1", path.name) for path in folder.glob("*"))
    if foreign := sorted(name for name in names if name not in ours):
        raise UserError(
            f"{folder} already holds other files, such as {foreign[0]}. Name a new or empty folder."
        )


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which takes the place of `path` once it is complete."""
    path = path.resolve()
    draft = _draft_for(path)
    try:
        yield draft
        flush_to_disk(draft)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def whole_folder(folder: Path) -> Iterator[Path]:
    """Yield a draft folder to fill, which takes the place of `folder` once it is complete."""
    folder = folder.resolve()
    with scratch_folder(folder) as draft:
        yield draft
        for path in draft.iterdir():
            path.chmod(draft.stat().st_mode & 0o666)  # safetensors ignores the user's umask
            flush_to_disk(path)
        # A folder cannot be renamed over another, so the old one steps aside: see `recover`.
        previous = _previous(folder)
        if folder.exists():
            shutil.rmtree(previous, ignore_errors=True)
            folder.rename(previous)
        draft.rename(folder)
        flush_to_disk(folder.parent)
        shutil.rmtree(previous, ignore_errors=True)


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """Yield a temporary folder beside one that is to be replaced; /tmp is small on clusters."""
    scratch = _draft_for(beside.resolve())
    scratch.mkdir()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def recover(folder: Path) -> None:
    """Bring back a folder whose replacement was killed between its two renames."""
    folder = folder.resolve()
    if not folder.exists() and _previous(folder).exists():
        _previous(folder).rename(folder)


def remove_folder(folder: Path) -> None:
    """Delete a folder so that it vanishes at once. This needs no free space."""
    shutil.rmtree(folder.rename(_draft_for(folder)), ignore_errors=True)


def remove_drafts(folder: Path, of: str = "*", older_than: float = float("-inf")) -> None:
    """Delete what killed writers left in a folder."""
    for draft in folder.glob(f".{of}.*.draft"):
        with suppress(FileNotFoundError):  # its writer is alive, and has just finished it
            if time.time() - draft.stat().st_mtime > older_than:
                if draft.is_dir():
                    shutil.rmtree(draft)
                else:
                    draft.unlink()


def _draft_for(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_drafts(path.parent, glob.escape(path.name), ABANDONED_AFTER_SECONDS)
    return path.with_name(f".{path.name}.{os.urandom(4).hex()}.draft")


def _previous(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.previous")


def plain_name(text: str) -> str:
    """Make a user's text safe as a file's name, a tag, or a cell of a table."""
    return re.sub(r"[^\w-]+", "_", text)


def flush_to_disk(path: Path) -> None:
    """Wait until a file or a folder would survive a loss of power."""
    if os.name == "posix":  # Windows cannot open a folder, nor flush a file opened for reading
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
