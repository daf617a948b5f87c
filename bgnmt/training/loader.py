"""Each update's batches, made one update ahead so that the device never waits for the disk."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import NamedTuple

import numpy as np

from bgnmt.data.batch import CPU_SIZES, GPU_SIZES, Batch, make_batch
from bgnmt.data.prepared import Prepared
from bgnmt.data.stream import Stream
from bgnmt.training.plan import Plan
from bgnmt.training.ranks import Ranks


class Share(NamedTuple):
    """One rank's part of an update."""

    batches: list[Batch]
    weight: float  # the sum of the loss weights
    tokens: int  # without padding


def shares(data: Prepared, plan: Plan, ranks: Ranks, first_update: int) -> Iterator[Share]:
    recipe, stream = plan.recipe, Stream(data, plan.recipe.train.seed)
    sizes = GPU_SIZES if ranks.device.type == "cuda" or recipe.train.compile is True else CPU_SIZES

    def load(update: int) -> Share:
        rows = stream.micro_batches(update, plan.split, ranks.rank)
        batches = [make_batch(part, recipe.model, recipe.train.source_loss, sizes) for part in rows]
        weight = sum(float(batch.weights.numpy().sum()) for batch in batches)
        return Share(batches, weight, int(np.count_nonzero(rows)))

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(load, first_update)
        for update in count(first_update + 1):
            share, coming = coming.result(), thread.submit(load, update)
            yield share
