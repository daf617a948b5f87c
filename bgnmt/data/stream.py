"""The training data as one endless sequence of rows, any part of which can be read directly.

An epoch is one copy of the data, in a seeded order of its shards and of the blocks within each.
Update N takes the Nth run of rows, so the step number is all the state there is, whatever the
number of ranks.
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
        """Micro-batches that each rank runs in an update."""
        return math.ceil(self.rows / (self.ranks * self.max_micro_rows))

    @property
    def micro_rows(self) -> int:
        """Rows in a micro-batch, as few as cover the update."""
        return math.ceil(self.rows / (self.ranks * self.accumulation))


class Stream:
    """The rows of prepared data, in the order that a seed gives them."""

    def __init__(self, data: Prepared, seed: int) -> None:
        self.data, self.seed = data, seed
        self.context = data.recipe.data.context
        self.shard_blocks = np.array([shard.blocks for shard in data.manifest.shards])
        self.copy_shards = np.split(
            np.arange(len(self.shard_blocks)), np.cumsum(data.manifest.copies)[:-1]
        )
        self.copy_starts = np.cumsum([0, *(self.shard_blocks[s].sum() for s in self.copy_shards)])

    def micro_batches(self, update: int, split: Split, rank: int) -> np.ndarray:
        """Return a rank's rows of an update (counted from 0), evened out with empty rows."""
        start = update * split.rows + rank * split.rows // split.ranks
        stop = update * split.rows + (rank + 1) * split.rows // split.ranks
        rows = np.full((split.accumulation * split.micro_rows, self.context), PAD, np.int64)
        if start < stop:
            rows[: stop - start] = self.rows(start, stop)
        return rows.reshape(split.accumulation, split.micro_rows, self.context)

    def rows(self, start: int, stop: int) -> np.ndarray:
        """Return a run of the stream's rows."""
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
        cycle, offset = divmod(block, int(self.copy_starts[-1]))
        copy = int(np.searchsorted(self.copy_starts, offset, side="right")) - 1
        epoch, offset = cycle * len(self.copy_shards) + copy, offset - self.copy_starts[copy]
        shards = self.copy_shards[copy]
        order = shards[_permutation(len(shards), self.seed, epoch, 0)]
        ends = np.cumsum(self.shard_blocks[order])
        place = np.searchsorted(ends, offset, side="right")
        shard = int(order[place])
        blocks = _permutation(int(self.shard_blocks[shard]), self.seed, epoch, 1 + shard)
        start = ends[place] - len(blocks)
        return shard, blocks[offset - start :]


@lru_cache(maxsize=8)
def _permutation(size: int, *seed: int) -> np.ndarray:
    # NumPy promises that the raw bits never change, and makes no such promise for `permutation`.
    return np.argsort(np.random.PCG64(list(seed)).random_raw(size), kind="stable")
