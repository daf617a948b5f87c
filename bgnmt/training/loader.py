"""Each update's batches, made ahead so that the device never waits for the disk or the network."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import NamedTuple

import numpy as np

from bgnmt.data.batch import Batch, make_batch
from bgnmt.data.prepared import Prepared
from bgnmt.data.stream import Stream
from bgnmt.training.plan import Plan
from bgnmt.training.ranks import Ranks

UPDATES_AHEAD = 8  # each is read by a thread of its own, which hides a server's latency


class MicroBatches(NamedTuple):
    """One rank's part of an update."""

    batches: list[Batch]
    weight: float  # the sum of the loss weights
    tokens: int  # without padding


def load_updates(data: Prepared, plan: Plan, ranks: Ranks, first: int) -> Iterator[MicroBatches]:
    """Yield this rank's part of each update, from the `first` on (counted from 0)."""
    recipe, stream = plan.recipe, Stream(data, plan.recipe.train.seed)

    def load(update: int) -> MicroBatches:
        rows = stream.micro_batches(update, plan.split, ranks.rank)
        batches = [make_batch(part, recipe.model, recipe.train.source_loss) for part in rows]
        weight = sum(float(batch.weights.numpy().sum()) for batch in batches)
        return MicroBatches(batches, weight, int(np.count_nonzero(rows)))

    threads = ThreadPoolExecutor(UPDATES_AHEAD)
    try:
        coming = deque(threads.submit(load, first + n) for n in range(UPDATES_AHEAD))
        for update in count(first + UPDATES_AHEAD):
            yield coming.popleft().result()
            coming.append(threads.submit(load, update))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
