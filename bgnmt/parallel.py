"""An ordered map over all cores that holds only a few items in memory."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from itertools import chain, islice
from typing import Any, TypeVar

from bgnmt.errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WORKERS = 32  # one reader cannot feed more

_work: Callable[[Any], Any]


def usable_cores() -> int:
    """Count the cores that this process may use, which under Slurm is not all of the node's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `work(item)` in order. Each worker receives `work` once, and so keeps its caches."""
    items = iter(items)
    first = list(islice(items, min(MAX_WORKERS, usable_cores())))
    if len(first) <= 1:
        yield from map(work, chain(first, items))
        return
    with ProcessPoolExecutor(len(first), initializer=_start_worker, initargs=(work,)) as pool:
        pending: deque[Future[Result]] = deque()
        try:
            for item in chain(first, items):
                pending.append(pool.submit(_do_work, item))
                if len(pending) > 2 * len(first):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except BrokenExecutor:
            raise UserError(
                "A worker process was killed, most likely for want of memory. Ask for more "
                "memory, or for fewer cores."
            ) from None


def _start_worker(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A worker whose parent was killed would wait for work for ever."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _do_work(item: Any) -> Any:
    return _work(item)
