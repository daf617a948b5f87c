"""Gathering the sentences of concurrent requests into batches, which a few threads translate.

Only the steps that need the model come here. So one request's second attempt at a sentence shares
a batch with the first attempts of others, and holds up no answer that is ready.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import islice
from typing import Any, NamedTuple

from bgnmt.decoding.cores import Cores

JOB_ITEMS = 128  # a long request is cut into jobs, so that short ones get their turn in between
BATCH_ITEMS = 512
WAIT_SHARE = 0.15  # of the last batch's time: how long its callers are given to ask again


class _Job(NamedTuple):
    call: tuple[Callable[..., Sequence[Any]], tuple[Any, ...]]  # jobs with equal calls can merge
    items: Sequence[Any]
    results: Future[Sequence[Any]]


class Batcher:
    """Runs functions of lists on threads of its own, and merges the calls that wait."""

    def __init__(self, cores: Cores) -> None:
        self._cores = cores
        self._waiting: list[_Job] = []
        self._running = 0  # jobs
        self._changed = threading.Condition()
        for _ in range(cores.workers):
            threading.Thread(target=self._work, daemon=True).start()

    def map(
        self, function: Callable[..., Sequence[Any]], items: Sequence[Any], *arguments: Any
    ) -> list[Any]:
        """Return `function(items, *arguments)`, which must give one result for each item."""
        # Sentences of like length make faster batches.
        order = sorted(range(len(items)), key=lambda index: len(str(items[index])))
        size = max(1, min(JOB_ITEMS, math.ceil(len(items) / self._cores.workers)))
        jobs = [
            _Job((function, arguments), [items[n] for n in order[start : start + size]], Future())
            for start in range(0, len(order), size)
        ]
        under_way: deque[_Job] = deque()
        for job in jobs:
            if len(under_way) == self._cores.workers:
                under_way.popleft().results.result()
            under_way.append(job)
            with self._changed:
                self._waiting.append(job)
                self._changed.notify_all()
        found = (result for job in jobs for result in job.results.result())
        results = dict(zip(order, found, strict=True))
        return [results[index] for index in range(len(items))]

    def _work(self) -> None:
        jobs: list[_Job] = []
        deadline = 0.0
        while True:
            # Busy callers come back at once. A lone caller is never kept waiting for others.
            jobs, is_alone = self._take(len(jobs), deadline)
            self._cores.take_share(1 if is_alone else self._cores.workers)
            started = time.monotonic()
            _run(jobs)
            ended = time.monotonic()
            deadline = ended + WAIT_SHARE * (ended - started)

    def _take(self, finished: int, deadline: float) -> tuple[list[_Job], bool]:
        """Return this worker's share of the jobs, and whether there is no other job than one.

        It waits for as many jobs as it has just `finished`, until the `deadline`.
        """
        with self._changed:
            self._running -= finished
            patience = deadline - time.monotonic()
            # With one worker, those that wait already have no other to go to.
            expected = finished + (len(self._waiting) if self._cores.workers == 1 else 0)
            self._changed.wait_for(lambda: len(self._waiting) >= expected, patience)
            self._changed.wait_for(lambda: self._waiting)
            all_jobs = len(self._waiting) + self._running
            taken: list[_Job] = []
            left, items = [], 0
            for job in self._waiting:
                has_room = items < BATCH_ITEMS and len(taken) < all_jobs / self._cores.workers
                if has_room and job.call == self._waiting[0].call:
                    taken.append(job)
                    items += len(job.items)
                else:
                    left.append(job)
            self._waiting = left
            self._running += len(taken)
        return taken, all_jobs == 1


def _run(jobs: list[_Job]) -> None:
    function, arguments = jobs[0].call
    try:
        results = iter(function([item for job in jobs for item in job.items], *arguments))
    except Exception as error:
        if len(jobs) == 1:
            jobs[0].results.set_exception(error)
        else:  # one request's fault must not fail the others
            for job in jobs:
                _run([job])
    else:
        for job in jobs:
            job.results.set_result(list(islice(results, len(job.items))))
