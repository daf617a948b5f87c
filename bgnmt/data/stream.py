"""The training data as one endless sequence of rows, any part of which can be read directly.

An epoch is a seeded order of the shards, and of the blocks within each. Update N takes the Nth run
of rows, so the step number is all the state there is, whatever the number of ranks.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bgnmt.data.prepared import Prepared
from bgnmt.data.shards import BLOCK_ROWS
from bgnmt.text.tokenizers import PAD


@dataclass(frozen=True)
class Split:
    """How the rows of one update are dealt to ranks and to their micro-batches."""

    rows: int
    ranks: int
    max_micro_rows: int

    @property
    def accumulation(self) -> int:
        return math.ceil(self.rows / (self.ranks * self.max_micro_rows))

    @property
    def micro_rows(self) -> int:
        return math.ceil(self.rows / (self.ranks * self.accumulation))


class Stream:
    def __init__(self, data: Prepared, seed: int) -> None:
        self.data, self.seed = data, seed
        self.context = data.recipe.data.context
        self.shard_blocks = np.array([shard.blocks for shard in data.manifest.shards])

    def micro_batches(self, update: int, split: Split, rank: int) -> np.ndarray:
        """Return a rank's share of an update (counted from 0), evened out with empty rows."""
        start, stop = (
            update * split.rows + r * split.rows // split.ranks for r in (rank, rank + 1)
        )
        rows = np.full((split.accumulation * split.micro_rows, self.context), PAD, np.int64)
        if start < stop:
            rows[: stop - start] = self.rows(start, stop)
        return rows.reshape(split.accumulation, split.micro_rows, self.context)

    def rows(self, start: int, stop: int) -> np.ndarray:
        block, end = start // BLOCK_ROWS, math.ceil(stop / BLOCK_ROWS)
        parts = []
        while block < end:
            shard, upcoming = self._locate(block)
            blocks = upcoming[: end - block].tolist()
            parts.append(self.data.read_blocks(self.data.manifest.shards[shard], blocks))
            block += len(blocks)
        return np.concatenate(parts).reshape(-1, self.context)[start % BLOCK_ROWS :][: stop - start]

    def _locate(self, block: int) -> tuple[int, np.ndarray]:
        """Return the shard of a block of the stream, and that shard's blocks from there on."""
        epoch, offset = divmod(block, int(self.shard_blocks.sum()))
        order = _permutation(len(self.shard_blocks), self.seed, epoch, 0)
        ends = np.cumsum(self.shard_blocks[order])
        place = np.searchsorted(ends, offset, side="right")
        shard = int(order[place])
        blocks = _permutation(int(self.shard_blocks[shard]), self.seed, epoch, 1 + shard)
        return shard, blocks[offset - ends[place] :]


@lru_cache(maxsize=8)
def _permutation(size: int, *seed: int) -> np.ndarray:
    # NumPy promises that the raw bits never change, and makes no such promise for `permutation`.
    return np.argsort(np.random.PCG64(list(seed)).random_raw(size), kind="stable")
