"""The manifest: what a prepared-data folder holds, and what it was made from."""

import hashlib

from pydantic import BaseModel

from bgnmt.data.shards import BLOCK_ROWS, Shard
from bgnmt.recipe import Settings, StoredSettings
from bgnmt.storage import Record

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
    settings: StoredSettings  # the whole recipe, with "auto" still in it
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
