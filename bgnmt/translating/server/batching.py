"""Gathering the sentences of concurrent requests into batches, which one thread translates.

Only the steps that need the model come here. So one request's second attempt at a sentence shares
a batch with the first attempts of others, and holds up no answer that is ready.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import islice
from typing import Any, NamedTuple

JOB_ITEMS = 128  # a long request is cut into jobs, so that short ones get their turn in between
BATCH_ITEMS = 512
WAIT_SHARE = 0.15  # of the last batch's time: how long its callers are given to ask again


class _Job(NamedTuple):
    call: tuple[Callable[..., Sequence[Any]], tuple[Any, ...]]  # jobs with equal calls can merge
    items: Sequence[Any]
    results: Future[Sequence[Any]]


class Batcher:
    """Runs functions of lists on a thread of its own, and merges the calls that wait."""

    def __init__(self) -> None:
        self._waiting: list[_Job] = []
        self._changed = threading.Condition()
        threading.Thread(target=self._work, daemon=True).start()

    def map(
        self, function: Callable[..., Sequence[Any]], items: Sequence[Any], *arguments: Any
    ) -> list[Any]:
        """Return `function(items, *arguments)`, which must give one result for each item."""
        # Sentences of like length make faster batches.
        order = sorted(range(len(items)), key=lambda index: len(str(items[index])))
        results: dict[int, Any] = {}
        for start in range(0, len(order), JOB_ITEMS):
            indices = order[start : start + JOB_ITEMS]
            job = _Job((function, arguments), [items[index] for index in indices], Future())
            with self._changed:
                self._waiting.append(job)
                self._changed.notify()
            results.update(zip(indices, job.results.result(), strict=True))
        return [results[index] for index in range(len(items))]

    def _work(self) -> None:
        expected, deadline = 1, 0.0
        while True:
            jobs = self._take(expected, deadline)
            started = time.monotonic()
            _run(jobs)
            ended = time.monotonic()
            # Busy callers come back at once. A lone caller is never kept waiting for others.
            expected = len(jobs) + len(self._waiting)
            deadline = ended + WAIT_SHARE * (ended - started)

    def _take(self, expected: int, deadline: float) -> list[_Job]:
        """Return the oldest job and those that can join it, once `expected` wait or time is up."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            patience = deadline - time.monotonic()
            self._changed.wait_for(lambda: len(self._waiting) >= expected, patience)
            taken, left, items = [], [], 0
            for job in self._waiting:
                if job.call == self._waiting[0].call and items < BATCH_ITEMS:
                    taken.append(job)
                    items += len(job.items)
                else:
                    left.append(job)
            self._waiting = left
        return taken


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
