"""The prepared-data folder, as training reads it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bgnmt.data.manifest import MANIFEST, SEEN, VALID, Manifest
from bgnmt.data.shards import Shard, damaged, read_blocks, token_dtype
from bgnmt.errors import UserError
from bgnmt.recipe import Recipe
from bgnmt.storage import verify
from bgnmt.text.reading import TextFile, aligned_lines
from bgnmt.text.tokenizers import load_tokenizer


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

    def read_blocks(self, shard: Shard, blocks: Sequence[int]) -> np.ndarray:
        """Return the tokens of some blocks of a shard, one after another."""
        return read_blocks(self.folder, shard, blocks, token_dtype(self.manifest.vocab_size))
