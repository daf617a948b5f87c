"""Sharing a CPU's cores among batches, which beats sharing them within each small operation."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

MAX_WORKERS = 8  # each holds a batch in memory, and needs Python's lock between steps

Batch = TypeVar("Batch")


class Cores:
    """The cores that torch gives the present thread, and how many workers may share them."""

    def __init__(self, device: torch.device, most_workers: int = MAX_WORKERS) -> None:
        self.count = torch.get_num_threads()
        self.workers = 1
        if device.type == "cpu":
            cores_each = math.ceil(self.count / max(1, min(MAX_WORKERS, most_workers)))
            self.workers = self.count // cores_each

    def take_share(self, workers: int) -> None:
        """Give the present thread as many cores as each of so many workers can have."""
        # Asking comes first in any case, or a new thread's first operation would undo the setting.
        if torch.get_num_threads() != self.count // workers:
            torch.set_num_threads(self.count // workers)

    def for_each(self, run: Callable[[Batch], None], batches: Sequence[Batch]) -> None:
        """Have the workers run the batches."""
        if self.workers == 1:
            for batch in batches:
                run(batch)
            return
        pool = ThreadPoolExecutor(self.workers, initializer=lambda: self.take_share(self.workers))
        try:
            list(pool.map(run, batches))
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(self.count)  # torch also keeps it as the default of new threads
