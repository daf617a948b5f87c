import os
import signal
import time
from pathlib import Path

import pytest
from forked import before
from helpers import (
    finish,
    start_ranks,
)


@pytest.mark.parametrize("frozen", [0, 2])
def test_a_frozen_rank_is_named(endless, frozen):
    marker = Path("stalled").resolve()
    ranks = endless(3, env={"BGNMT_STALL_SECONDS": "3", "BGNMT_STALLED_FILE": str(marker)})
    time.sleep(1)  # a rank's host is known only once its first heartbeat has been read
    ranks[frozen].send_signal(signal.SIGSTOP)
    logs = [finish(rank, status=1)[1] for rank in ranks if rank is not ranks[frozen]]
    assert f"Rank {frozen} on {os.uname().nodename} has not answered for 3 seconds" in "".join(logs)
    assert marker.exists()


@pytest.mark.parametrize(
    ("hang", "blamed"),
    [
        ("rank == 1", f"Rank 1 on {os.uname().nodename}"),
        ("not setattr(self.ranks.watchdog, 'in_gpu_update', True)", "A GPU or the network"),
    ],
    ids=["one rank", "all in an update"],
)
def test_ranks_that_hang_with_a_heartbeat_are_given_up_too(train, hang, blamed):
    quicken = "setattr(self.ranks.watchdog, 'interval', 0.04)"
    setup = before("_update", f"step == 3 and ({quicken}, {hang} and threading.Event().wait())")
    setup += "from bgnmt.training import watchdog; watchdog.SLOW_BEATS = 2 * watchdog.STALL_BEATS"
    env = {"BGNMT_STALL_SECONDS": "24", "BGNMT_STALLED_FILE": str(Path("stalled").resolve())}
    ranks = start_ranks(2, *train[1:], setup=setup, env=env)
    # With such short beats, either rank may be the first to give up.
    log = "".join(finish(rank, status=1)[1] for rank in ranks)
    assert f"Warning: {blamed} has kept the ranks waiting for 2 seconds." in log
    assert f"Error: {blamed} has kept the ranks waiting for 4 seconds, so the job ends" in log
    assert Path("stalled").exists()
