import signal
from contextlib import suppress

import psutil
import pytest
from forked import Forked, before
from helpers import (
    ENDLESS,
    REPO,
    assert_same_run,
    finish,
    free_port,
    last_state,
    metrics,
    start,
    wait_until_training,
)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"])
def test_a_signal_to_one_rank_makes_all_save_and_leave(endless, name):
    ranks = endless(2)
    ranks[1].send_signal(getattr(signal, name))
    logs = [finish(rank, status=75)[1] for rank in ranks]
    assert f"Saved at step {last_state('run').step} " in logs[0]
    assert last_state("run").step == metrics("run")[-1]["step"]


def test_a_dead_log_costs_no_work(train, whole):
    """As after Ctrl-C on `train 2>&1 | tee log` during a validation. Libraries print, too."""
    dead_pipe = "import os; r, w = os.pipe(); os.dup2(w, 1); os.dup2(w, 2); os.close(r)"
    interrupt = "print('x' * 10**5); step == 10 and os.kill(os.getpid(), signal.SIGINT)"
    finish(Forked(*train, setup=dead_pipe + before("_validate", interrupt)), status=75)
    assert last_state("run").step == 11
    finish(Forked(*train, setup=dead_pipe), status=0)
    assert_same_run("run", whole)


def test_a_signal_to_a_compiler_too_is_a_stop_like_any_other(train):
    """Slurm signals every process of a job. The shell stands in for a compiler."""
    setup = """
import os, subprocess
from bgnmt.training.engine import Engine

command = f"kill -USR1 {os.getpid()} $$"
Engine.warm_up = lambda *_: subprocess.run(["bash", "-c", command], check=True)
"""
    _, log = finish(Forked(*train, *ENDLESS, setup=setup), status=75)
    assert f"Saved at step {last_state('run').step} " in log


def test_ranks_save_and_leave_when_their_launcher_is_ended(data):
    command = ["--master_port", free_port(), REPO / "bgnmt/train.py", "--data", data, *ENDLESS]
    launcher = start("deepspeed", *command, "--run", "run")
    children = []
    try:
        wait_until_training()
        children = psutil.Process(launcher.pid).children(recursive=True)
        launcher.terminate()
        _, log = finish(launcher, status=-signal.SIGTERM)  # its pipes close when the ranks leave
    finally:
        launcher.kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
    assert f"Saved at step {last_state('run').step} " in log
