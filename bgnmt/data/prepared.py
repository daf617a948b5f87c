"""The prepared-data folder, as training reads it."""

import hashlib
from pathlib import Path

from pydantic import BaseModel

from bgnmt.data.shards import BLOCK_ROWS, Shard, damaged
from bgnmt.errors import UserError
from bgnmt.recipe import Recipe, Settings
from bgnmt.storage import Record, verify
from bgnmt.text.reading import TextFile, aligned_lines
from bgnmt.text.tokenizers import load_tokenizer

MANIFEST = "manifest.json"
VALID = ("valid.source.txt", "valid.target.txt")
SEEN = "seen.npy"  # the sorted `sentence_key`s of the training sources


class CorpusCounts(BaseModel):
    name: str
    weight: int
    back_translated: bool
    read: int = 0
    kept: int = 0


class Manifest(Record):
    recipe_name: str
    settings: Settings  # the whole recipe, with "auto" still in it
    changes: Settings  # the part of it that came from --set
    arguments: list[str]  # the options of `prepare` that named the text
    synthetic: bool  # whether this is the built-in sample
    input_checksum: str
    corpora: list[CorpusCounts]
    dropped: dict[str, int]
    valid_pairs: int
    pairs: int  # in an epoch, as are the tokens: a corpus counts as often as its weight
    tokens: int
    vocab_size: int
    shards: list[Shard]
    files: dict[str, str]  # SHA-256 by name

    @property
    def rows(self) -> int:
        return BLOCK_ROWS * sum(shard.blocks for shard in self.shards)

    @property
    def checksum(self) -> str:
        return hashlib.sha256("".join(sorted(self.files.values())).encode()).hexdigest()


class Prepared:
    def __init__(self, folder: Path) -> None:
        if not (folder / MANIFEST).is_file():
            raise UserError(f"There is no prepared data in {folder}. `bgnmt prepare` makes it.")
        self.folder = folder
        self.manifest = Manifest.read(folder / MANIFEST)
        self.recipe = Recipe.resolve(self.manifest.settings, self.manifest.tokens)
        # The large files are checked as they are read, so that opening takes no longer for more.
        large = {SEEN, *(shard.name for shard in self.manifest.shards)}
        verify(
            folder, {name: sha for name, sha in self.manifest.files.items() if name not in large}
        )
        for shard in self.manifest.shards:
            path = folder / shard.name
            if not path.is_file() or path.stat().st_size != shard.size:
                raise damaged(path)
        self.tokenizer = load_tokenizer(folder, self.recipe.tokenizer)

    def valid_pairs(self) -> list[tuple[str, ...]]:
        return list(aligned_lines([TextFile(self.folder / name) for name in VALID]))
