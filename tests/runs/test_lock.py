import json
from pathlib import Path

from forked import Forked, before
from helpers import (
    ENDLESS,
    bgnmt,
    finish,
    metrics,
    refusal,
    wait_until_training,
)

from bgnmt.runs import lock
from bgnmt.runs.run import Run


def test_a_second_job_is_refused(train):
    first = Forked(*train, *ENDLESS)
    try:
        wait_until_training()
        assert f"in use by process {first.pid}" in refusal(*train)
    finally:
        first.terminate()
    finish(first, status=75)


def test_a_job_that_has_lost_its_lock_writes_no_more(train):
    theirs = '{"token": "theirs"}'
    take = f"open('lock', 'w').write({theirs!r}), os.replace('lock', 'run/lock')"
    _, log = finish(Forked(*train, setup=before("_measure", f"step == 8 and ({take})")), status=1)
    assert "Another job has taken over" in log and "the same command resumes it" not in log
    assert Run(Path("run")).checkpoints.steps() == [5] and metrics("run")[-1]["step"] == 6
    assert Path("run/lock").read_text() == theirs


def test_a_dead_jobs_lock_from_another_node_does_not_block(train, monkeypatch):
    bgnmt(*train, "--stop-after", 1)
    Path("run/lock").write_text(
        json.dumps({"host": "elsewhere", "pid": 1, "job": "7", "restart": None})
    )
    monkeypatch.setattr(lock, "DEAD_AFTER_SECONDS", 0.5)
    assert "from step 1" in bgnmt(*train, "--stop-after", 2).stderr
