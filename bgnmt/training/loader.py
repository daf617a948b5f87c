"""Each update's batches, made ahead so that the device never waits for the disk or the network."""

import math
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from bgnmt.data.batch import Batch, Sizes, make_batch
from bgnmt.data.prepared import Prepared
from bgnmt.data.stream import Stream
from bgnmt.training.plan import Plan
from bgnmt.training.ranks import Ranks

UPDATES_AHEAD = 8  # each is read by a thread of its own, which hides a server's latency

# Compiled code takes batches of one size, which is chosen from the first updates of the run.
SAMPLED_UPDATES = 16
SPARE_DEVIATIONS = 5  # so that a batch is very rarely larger, and its update runs uncompiled
SIZE_MULTIPLES = Sizes(picks=64, source=16, text=16, target=16)


class MicroBatches(NamedTuple):
    """One rank's part of an update."""

    batches: list[Batch]
    fits: bool  # whether they all have the size that was compiled for
    weight: float  # the sum of the loss weights
    tokens: int  # without padding


def load_updates(
    data: Prepared, plan: Plan, ranks: Ranks, first: int
) -> Generator[MicroBatches, None, None]:
    """Yield this rank's part of each update, from the `first` on (counted from 0)."""
    load = partial(_load, Stream(data, plan.recipe.train.seed), plan, ranks)
    sizes = _fixed_sizes(load, plan) if plan.compiles(ranks.device) else None
    threads = ThreadPoolExecutor(UPDATES_AHEAD)
    try:
        coming = deque(threads.submit(load, sizes, first + n) for n in range(UPDATES_AHEAD))
        for update in count(first + UPDATES_AHEAD):
            yield coming.popleft().result()
            coming.append(threads.submit(load, sizes, update))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def sample_updates(data: Prepared, plan: Plan, ranks: Ranks, number: int) -> list[MicroBatches]:
    """Return this rank's part of a few updates that are sure to fit the compiled size."""
    with closing(load_updates(data, plan, ranks, 0)) as updates:
        return list(islice(updates, min(number, SAMPLED_UPDATES)))


def _load(
    stream: Stream, plan: Plan, ranks: Ranks, sizes: Sizes | None, update: int
) -> MicroBatches:
    recipe, rows = plan.recipe, stream.micro_batches(update, plan.split, ranks.rank)
    batches = [make_batch(part, recipe.model, recipe.train.source_loss, sizes) for part in rows]
    weight = sum(float(batch.weights.numpy().sum()) for batch in batches)
    fits = all(batch.sizes == sizes for batch in batches)
    return MicroBatches(batches, fits, weight, int(np.count_nonzero(rows)))


def _fixed_sizes(load: Callable[[None, int], MicroBatches], plan: Plan) -> Sizes:
    with ThreadPoolExecutor(UPDATES_AHEAD) as threads:
        updates = list(threads.map(partial(load, None), range(SAMPLED_UPDATES)))
    # Only an update's first micro-batch is sure to be full.
    full = np.array([update.batches[0].sizes for update in updates])
    largest = np.max([batch.sizes for update in updates for batch in update.batches], axis=0)
    bounds = np.maximum(largest, full.mean(axis=0) + SPARE_DEVIATIONS * full.std(axis=0))
    context = plan.recipe.data.context
    limits = Sizes(plan.split.micro_rows * context, context, context, context)
    return Sizes(
        *(
            min(limit, math.ceil(bound / multiple) * multiple)
            for bound, multiple, limit in zip(bounds, SIZE_MULTIPLES, limits, strict=True)
        )
    )
