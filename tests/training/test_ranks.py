from helpers import (
    REPO,
    finish,
    free_port,
    last_state,
    start,
    start_ranks,
)


def test_torchrun_as_documented(data):
    launcher = ["torchrun", "--nproc-per-node=1", f"--master-port={free_port()}", "--"]
    command = [REPO / "bgnmt/train.py", "--data", data, "--run", "run", "--stop-after", 2]
    finish(start(*launcher, *command, env={"GLOO_SOCKET_IFNAME": "lo"}))
    assert last_state("run").step == 2


def test_the_job_ends_when_a_rank_dies(endless):
    ranks = endless(2)
    ranks[1].kill()
    log = finish(ranks[0], status=1)[1]
    assert "lost contact with another rank" in log and "Traceback" not in log


def test_a_mistake_is_told_once_and_before_any_rank_leaves(train):
    """A launcher kills rank 0 as soon as another has left. Gloo is still busy at the exit."""
    setup = """
import atexit, pathlib, torch
from bgnmt.training.ranks import Ranks, log

def leave_with_gloo_busy(ranks, leave=Ranks._leave):
    pathlib.Path(f"leaving-{ranks.rank}").touch()
    leave(ranks)
    assert pathlib.Path("told").exists()
    atexit.register(lambda: [
        torch.distributed.all_reduce(torch.ones(9), async_op=True) for _ in range(300)
    ])

def tell_last(record):
    from helpers import wait_for
    wait_for(pathlib.Path("leaving-1").exists)
    pathlib.Path("told").touch()
    return True

Ranks._leave = leave_with_gloo_busy
log.addFilter(tell_last)
"""
    leader, other = start_ranks(2, *train[1:], "--set", "train.sede=1", setup=setup)
    assert finish(other, status=1) == ("", "")
    message = "Error: There is no setting train.sede. Did you mean train.seed?\n"
    assert finish(leader, status=1) == ("", message)
