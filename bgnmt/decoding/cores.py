"""Sharing a CPU's cores among batches, which beats sharing them within each small operation."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

MAX_WORKERS = 8  # threads that search at once. More would wait for Python's lock

Batch = TypeVar("Batch")


class Cores:
    """The cores that torch gives the present thread, and how many workers may share them."""

    def __init__(self, device: torch.device, most_workers: int = MAX_WORKERS) -> None:
        self.count = torch.get_num_threads()
        self.workers = 1
        if device.type == "cpu":
            self.workers = max(1, min(MAX_WORKERS, most_workers, self.count))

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
