import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from helpers import (
    bgnmt,
    finish,
    shell,
    start,
    wait_for,
)

from bgnmt.corpora.chunks import CHUNK_PAIRS
from bgnmt.parallel import MAX_WORKERS, parallel_map, usable_cores


def test_the_result_does_not_depend_on_the_number_of_cores(corpus):
    command = ["prepare", *corpus, "--recipe", "tiny", "--set", "data.shard_pairs=2000", "--out"]
    bgnmt(*command, "all")
    shell("taskset", "-c", "0", "bgnmt", *command, "one")
    assert Path("all/manifest.json").read_text() == Path("one/manifest.json").read_text()


@pytest.mark.skipif(usable_cores() < 2, reason="one core needs no workers")
@pytest.mark.parametrize("event", ["TERM", "KILL", "a worker dies"])
def test_an_ended_prepare_leaves_no_workers(event):
    os.mkfifo("a.tsv")
    process = start("bgnmt", "prepare", "--tsv", "a.tsv", "--out", "out")
    chunk = "Да.\tYes.\n" * CHUNK_PAIRS
    with suppress(BrokenPipeError), Path("a.tsv").open("w", encoding="utf-8") as pipe:
        print(chunk * MAX_WORKERS, file=pipe, flush=True)  # and then it waits for more
        workers = wait_for(psutil.Process(process.pid).children)
        if event == "a worker dies":
            workers[0].kill()
            print(chunk * MAX_WORKERS, file=pipe)
        else:
            process.send_signal(signal.Signals[f"SIG{event}"])
    # The workers share its standard error, so this returns only when they have all gone.
    _, log = finish(process, {"TERM": 143, "KILL": -9}.get(event, 1), timeout=60)
    assert "Traceback" not in log and ("want of memory" in log) == (event == "a worker dies")
    assert event == "KILL" or not list(Path().glob(".*.draft"))


@pytest.mark.parametrize("count", [0, 1, 100])
def test_results_come_in_order(count):
    assert list(parallel_map(abs, range(0, -count, -1))) == list(range(count))
