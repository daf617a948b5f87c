"""Prepared data as training reads it, from a folder or from a URL."""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bgnmt.data.manifest import MANIFEST, SEEN, Manifest, ValidSet
from bgnmt.data.remote import RemoteFolder, path_or_url
from bgnmt.data.shards import Shard, decode_blocks, token_dtype
from bgnmt.errors import UserError
from bgnmt.recipe import Recipe
from bgnmt.text.tokenizers import load_tokenizer


class Prepared:
    """Opening it takes no longer for more data, since each shard is checked as it is read.

    `folder` is for messages. `location` is for opening the same data later, from anywhere.
    Neither holds a URL's credentials.
    """

    def __init__(self, name: Path | str) -> None:
        name = path_or_url(name)
        self.folder = name if isinstance(name, Path) else RemoteFolder(name)
        if isinstance(self.folder, RemoteFolder):
            self.location = str(self.folder)
            self._open_remote(self.folder)
        else:
            self.location = str(self.folder.resolve())
            self._open_local(self.folder)

    def close(self) -> None:
        """Stop reading ahead."""
        if isinstance(self.folder, RemoteFolder):
            self.folder.close()

    def _open_local(self, folder: Path) -> None:
        if not (folder / MANIFEST).is_file():
            raise UserError(f"There is no prepared data in {folder}. `bgnmt prepare` makes it.")
        self._use(Manifest.read(folder / MANIFEST))
        for name in self._small_files():
            self.read_file(name)
        self.tokenizer = load_tokenizer(folder, self.recipe.tokenizer)

    def _open_remote(self, folder: RemoteFolder) -> None:
        self._use(Manifest.parse(folder.read_index(MANIFEST), f"{folder}/{MANIFEST}"))
        with tempfile.TemporaryDirectory() as scratch:
            for name in self._small_files():  # the server must not choose where we write
                Path(scratch, Path(name).name).write_bytes(self.read_file(name))
            self.tokenizer = load_tokenizer(Path(scratch), self.recipe.tokenizer)

    def _use(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.recipe = Recipe.resolve(manifest.settings, manifest.tokens)

    def _small_files(self) -> list[str]:
        large = {SEEN, *(shard.name for shard in self.manifest.shards)}
        return [name for name in self.manifest.files if name not in large]

    def read_file(self, name: str) -> bytes:
        """Return one of the manifest's files, checked against its checksum."""

        def is_intact(content: bytes) -> bool:
            return hashlib.sha256(content).hexdigest() == self.manifest.files.get(name)

        if isinstance(self.folder, RemoteFolder):
            return self.folder.read(name, is_intact)
        path = Path(self.location, name)
        if not path.is_file() or not is_intact(content := path.read_bytes()):
            raise self._damaged(name)
        return content

    def read_blocks(self, shard: Shard, blocks: Sequence[int]) -> np.ndarray:
        """Return the tokens of some blocks of a shard, one after another. It is thread-safe."""
        samples = self._read_pieces(shard, [block * shard.stride for block in blocks], shard.stride)
        tokens = decode_blocks(shard, blocks, samples, token_dtype(self.manifest.vocab_size))
        if tokens is None:
            raise self._damaged(shard.name)
        return tokens

    def valid_pairs(self, valid: ValidSet | None = None) -> list[tuple[str, str]]:
        """Return the text of one validation set, by default the first."""
        files = (valid or self.manifest.valid[0]).files
        sources, references = (self.read_file(name).decode().split("\n")[:-1] for name in files)
        return list(zip(sources, references, strict=True))

    def check_shard_sizes(self) -> None:
        """Make sure that no shard is missing or cut short, by reading the last byte of each."""
        if isinstance(self.folder, Path) or self.folder.serves_ranges:
            for shard in self.manifest.shards:
                if not self._read_pieces(shard, [shard.size - 1], 1)[0]:
                    raise self._damaged(shard.name)

    def check_all(self) -> None:
        """Read every file, and compare it with its checksum."""
        for name in self.manifest.files:
            self.read_file(name)

    def _read_pieces(self, shard: Shard, starts: Sequence[int], length: int) -> list[bytes]:
        if isinstance(self.folder, RemoteFolder):
            return self.folder.read_pieces(shard.name, shard.size, starts, length)
        try:
            with Path(self.location, shard.name).open("rb", buffering=0) as file:
                return [os.pread(file.fileno(), length, start) for start in starts]
        except FileNotFoundError:
            raise self._damaged(shard.name) from None

    def _damaged(self, name: str) -> UserError:
        if isinstance(self.folder, Path):
            manifest = Path(self.location, MANIFEST)
            if not manifest.exists():
                return UserError(
                    f"The data in {self.folder} has been moved or deleted. Give its new place to "
                    "--data."
                )
            if Manifest.read(manifest).checksum != self.manifest.checksum:
                return UserError(
                    f"{self.folder} has been replaced by other data. Prepare the first data "
                    "again, and give its place to --data."
                )
        return UserError(
            f"{self.folder}/{name} is missing, cut short or altered. Copy it again, or run the "
            "same `bgnmt prepare` command to rebuild it."
        )
