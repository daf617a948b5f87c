"""Noticing that a rank has frozen, and naming it.

A rank that waits in a collective operation cannot tell whom it waits for. So each rank has a thread
that reports a heartbeat to the store through which the ranks found each other, and reads the rest.
"""

import logging
import os
import socket
import threading
import time
from contextlib import suppress
from datetime import timedelta
from itertools import count
from pathlib import Path
from typing import NamedTuple

import torch.distributed as dist

log = logging.getLogger(__name__)
log.setLevel(logging.WARNING)  # on every rank, since rank 0 may be the frozen one

# Time is counted in heartbeats, so that a job which is suspended as a whole blames nobody.
STALL_BEATS = 48  # they take BGNMT_STALL_SECONDS
SLOW_BEATS = 4 * STALL_BEATS  # a rank that is alive may be writing a checkpoint to a slow disk


def stall_seconds() -> float:
    """Return for how long a rank may give no sign of life."""
    return float(os.environ.get("BGNMT_STALL_SECONDS") or 240)


def longest_wait() -> timedelta:
    """Return the time limit for torch's own operations. The watchdog acts before it is up."""
    return timedelta(seconds=max(1200, 5 * stall_seconds()))


class Heartbeat(NamedTuple):
    """What a rank reports. The default stands for one that has not yet started."""

    number: int = 0
    arrivals: int = 0  # at points where the ranks wait for each other
    host: str = ""


class Watchdog:
    """Ends this process, with a message, once another rank has stopped answering."""

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.arrivals, self.in_gpu_update = rank, 1, False
        self.interval = stall_seconds() / STALL_BEATS
        self.heartbeats = [Heartbeat()] * size
        self.stopped = threading.Event()
        # Two threads, since the first blocks if the process that holds the store is frozen.
        self.exchanging = threading.Thread(target=self._exchange, daemon=True)
        self.exchanging.start()
        threading.Thread(target=self._judge, daemon=True).start()

    def stop(self) -> None:
        """Stop watching, before any rank leaves."""
        self.stopped.set()
        self.exchanging.join(self.interval)

    def _exchange(self) -> None:
        address = os.environ.get("MASTER_ADDR", ""), int(os.environ.get("MASTER_PORT", 0))
        restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # torchrun keeps its store
        keys = [f"bgnmt/{restart}/{rank}" for rank in range(len(self.heartbeats))]
        with suppress(RuntimeError):  # the store is gone, which `_judge` sees as silence
            store = dist.TCPStore(*address, timeout=longest_wait(), wait_for_workers=False)
            for key in keys:
                store.compare_set(key, "", "0 0 ")  # or reading it would wait for its rank
            for number in count(1):
                store.set(keys[self.rank], f"{number} {self.arrivals} {socket.gethostname()}")
                fields = (value.decode().split(" ") for value in store.multi_get(keys))
                self.heartbeats = [Heartbeat(int(n), int(a), host) for n, a, host in fields]
                if self.stopped.wait(self.interval):
                    return

    def _judge(self) -> None:
        before = self.heartbeats
        silent_for, waited = [0] * len(before), 0
        while not self.stopped.wait(self.interval):
            now = self.heartbeats
            for rank, (old, new) in enumerate(zip(before, now, strict=True)):
                silent_for[rank] = silent_for[rank] + 1 if old == new and new.number else 0
            arrivals = [heartbeat.arrivals for heartbeat in now]
            waited = waited + 1 if arrivals == [old.arrivals for old in before] else 0
            before = now

            silent = [rank for rank, beats in enumerate(silent_for) if beats >= STALL_BEATS]
            late = [rank for rank, number in enumerate(arrivals) if number < max(arrivals)]
            if not now[self.rank].number:  # there is no store yet, and rank 0 is to open it
                late = [0]
            if silent:  # if even our own heartbeat does not come back, rank 0's store is frozen
                culprits = [0] if silent_for[self.rank] >= STALL_BEATS // 2 else silent
                fault = f"{self._name(culprits)} has not answered for {self._time(STALL_BEATS)}"
                self._give_up(culprits, fault)
            elif waited and waited % STALL_BEATS == 0 and (late or self.in_gpu_update):
                subject = self._name(late) if late else "A GPU or the network"
                fault = f"{subject} has kept the ranks waiting for {self._time(waited)}"
                if waited >= SLOW_BEATS:
                    self._give_up(late, fault)
                if self._speaks(late):
                    log.warning(f"{fault}.")

    def _give_up(self, culprits: list[int], fault: str) -> None:
        if not self._speaks(culprits):  # a launcher ends all ranks once one has failed
            time.sleep(STALL_BEATS // 8 * self.interval)
        log.error(f"{fault}, so the job ends. The same command resumes from the last checkpoint.")
        if marker := os.environ.get("BGNMT_STALLED_FILE"):  # slurm/launch.sh then requeues
            with suppress(OSError):
                Path(marker).touch()
        os._exit(1)  # the main thread is stuck where no exception can reach it

    def _speaks(self, culprits: list[int]) -> bool:
        return self.rank not in culprits and all(rank in culprits for rank in range(self.rank))

    def _name(self, ranks: list[int]) -> str:
        hosts = sorted({self.heartbeats[rank].host for rank in ranks} - {""})
        name = f"Rank {', '.join(map(str, ranks))}"
        return f"{name} on {', '.join(hosts)}" if hosts else name

    def _time(self, beats: int) -> str:
        return f"{beats * self.interval:.0f} seconds"
