import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from helpers import wait_for

from bgnmt.decoding.cores import Cores
from bgnmt.translating.server.batching import JOB_ITEMS, Batcher


def test_waiting_calls_are_merged_and_a_fault_fails_only_its_own():
    batcher, calls, may_finish = Batcher(Cores(torch.device("cpu"), 1)), [], threading.Event()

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


def test_one_long_request_keeps_every_worker_busy_and_a_lone_sentence_gets_all_cores(two_threads):
    batcher, both_working = Batcher(Cores(torch.device("cpu"))), threading.Barrier(2, timeout=60)

    def double(numbers):
        both_working.wait()
        return [2 * number for number in numbers]

    assert batcher.map(lambda _: [torch.get_num_threads()], [0]) == [2]
    numbers = list(range(4 * JOB_ITEMS))[::-1]
    assert batcher.map(double, numbers) == [2 * number for number in numbers]
