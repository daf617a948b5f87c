import threading
from concurrent.futures import ThreadPoolExecutor

from helpers import wait_for

from bgnmt.translating.server.batching import JOB_ITEMS, Batcher


def test_waiting_calls_are_merged_and_a_fault_fails_only_its_own():
    batcher, calls, may_finish = Batcher(), [], threading.Event()

    def invert(numbers):
        calls.append(sorted(numbers))
        may_finish.wait(60)
        return [1 / number for number in numbers]

    with ThreadPoolExecutor(4) as threads:
        threads.submit(batcher.map, invert, [1] * JOB_ITEMS + [10])
        wait_for(lambda: calls)
        results = [threads.submit(batcher.map, invert, items) for items in ([2, 4], [0])]
        wait_for(lambda: len(batcher._waiting) == 2)
        may_finish.set()
    assert calls[0] == [1] * JOB_ITEMS and calls[1][:3] == [0, 2, 4]
    assert results[0].result() == [0.5, 0.25]
    assert isinstance(results[1].exception(), ZeroDivisionError)
