"""The manifest: what a prepared-data folder holds, and what it was made from."""

import hashlib
import math
from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from bgnmt.corpora.inputs import Corpus, Inputs
from bgnmt.data.shards import BLOCK_ROWS, Shard
from bgnmt.recipe import Settings, StoredSettings
from bgnmt.storage import Record
from bgnmt.text.reading import TextFile

MANIFEST = "manifest.json"
VALID = ("valid.source.txt", "valid.target.txt")  # the files of the first validation set
SEEN = "seen.npy"  # the sorted `sentence_key`s of the training sources


class CorpusCounts(BaseModel):
    """What became of one corpus."""

    name: str
    weight: float
    back_translated: bool
    read: int
    kept: int


class ValidSet(BaseModel):
    """Pairs to validate on, in one direction."""

    name: str
    languages: tuple[str, str]
    files: tuple[str, str]  # in the folder: the sources and the references
    pairs: int
    held_out: bool  # from the training text, for want of a set of its own


class Manifest(Record):
    """The description of a prepared-data folder."""

    recipe_name: str
    settings: StoredSettings  # the whole recipe, with "auto" still in it
    changes: Settings  # the part of it that came from --set
    inputs: Inputs
    input_checksum: str
    corpora: list[CorpusCounts]
    dropped: dict[str, int]
    valid: list[ValidSet]  # the first chooses the best model
    pairs: int  # in an average epoch, as are the tokens; weights and directions count
    tokens: int
    vocab_size: int
    shards: list[Shard]
    copies: list[int]  # how many of the shards, in order, make up each differently drawn copy
    files: dict[str, str]  # SHA-256 by name

    @property
    def rows(self) -> int:
        """Packed rows in an average epoch."""
        return math.ceil(BLOCK_ROWS * sum(shard.blocks for shard in self.shards) / len(self.copies))

    @property
    def synthetic(self) -> bool:
        """Whether this is the built-in sample."""
        return self.inputs.synthetic

    @property
    def checksum(self) -> str:
        """Changes with anything that training reads."""
        return hashlib.sha256("".join(sorted(self.files.values())).encode()).hexdigest()

    @classmethod
    def upgrade(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        """Version 1 had one copy and one validation set, and named its inputs in a command line."""
        languages = fields["settings"]["data.source"], fields["settings"]["data.target"]
        inputs = _inputs_of_version_1(fields)
        valid = ValidSet(
            name="valid",
            languages=languages,
            files=VALID,
            pairs=fields["valid_pairs"],
            held_out=not (inputs.valid or inputs.synthetic),
        )
        return fields | {"inputs": inputs, "valid": [valid], "copies": [len(fields["shards"])]}


def _inputs_of_version_1(fields: dict[str, Any]) -> Inputs:
    given = defaultdict[str, list[list[str]]](list)
    words = iter(fields["arguments"])
    for option in words:
        takes_two = option in ("--train", "--back-translated", "--weight", "--valid")
        given[option].append(list(islice(words, 2 if takes_two else 1)))
    named = (value.rpartition("=") for (value,) in given["--encoding"])
    encodings = {Path(file): encoding for file, _, encoding in named}  # Path("") is for all files
    source, _, target = (given["--columns"][0][0] if given["--tsv"] else "1,2").partition(",")

    def files(names: list[str]) -> tuple[TextFile, ...]:
        usual = encodings.get(Path(), "utf-8")
        return tuple(TextFile(Path(name), encodings.get(Path(name), usual)) for name in names)

    corpora = given["--train"] + given["--tsv"] + given["--back-translated"]
    train = [
        Corpus(
            files(names),
            columns=(source.strip(), target.strip()) if len(names) == 1 else None,
            weight=counts["weight"],
            back_translated=counts["back_translated"],
        )
        for names, counts in zip(corpora, fields["corpora"], strict=False)  # the sample has none
    ]
    valid, exclude = ([Corpus(files(n)) for n in given[o]] for o in ("--valid", "--exclude"))
    model = next((Path(name) for (name,) in given["--tokenizer-from"]), None)
    return Inputs(train, valid, exclude, model, fields["synthetic"])
