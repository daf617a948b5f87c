"""One job at a time in a run folder, across nodes.

`flock` may be local to a node, so the holder proves that it is alive by rewriting the lock file
every few seconds. A lock that stays unchanged for long enough is a dead job's.
"""

import json
import logging
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

from bgnmt.errors import UserError

log = logging.getLogger(__name__)

BEAT_SECONDS = 2.0
DEAD_AFTER_SECONDS = 45.0


class RunLock:
    """Held by rank 0, as a context manager, for as long as the job runs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.me = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "job": os.environ.get("SLURM_JOB_ID"),
            "restart": os.environ.get("SLURM_RESTART_COUNT"),
            "token": os.urandom(8).hex(),
        }
        self.released = threading.Event()
        self.heart = threading.Thread(target=self._keep_beating, daemon=True)

    def __enter__(self) -> Self:
        while True:
            try:
                self._beat("x")
            except FileExistsError:
                self._remove_if_dead()
            else:
                self.heart.start()
                return self

    def __exit__(self, *exception: object) -> None:
        self.released.set()
        self.heart.join()
        if self.is_mine():
            self.path.unlink()

    def check(self) -> None:
        """Call before writing: a job that was suspended for long may have been taken for dead."""
        if not self.path.parent.is_dir():
            raise UserError(f"{self.path.parent} has been moved or deleted, so nothing is saved.")
        if not self.is_mine():  # with no lock at all, that job may have come and finished
            raise UserError(
                f"Another job has taken over {self.path.parent}, or its lock was deleted, so this "
                "one stops."
            )

    def _remove_if_dead(self) -> None:
        holder = self._holder()
        if not self._known_dead(holder):
            log.info(f"Checking whether the job that locked {self.path.parent} is still alive.")
            deadline = time.monotonic() + DEAD_AFTER_SECONDS
            while time.monotonic() < deadline and self.path.exists():
                time.sleep(BEAT_SECONDS / 10)
                if (now := self._holder()) and now != holder:
                    job = f", Slurm job {now['job']}" if now["job"] else ""
                    raise UserError(
                        f"{self.path.parent} is in use by process {now['pid']} on {now['host']}"
                        f"{job}. Wait for it, or choose another --run."
                    )
        if self._holder() == holder:
            self.path.unlink(missing_ok=True)

    def _known_dead(self, holder: dict[str, Any]) -> bool:
        is_my_job = self.me["job"] and holder.get("job") == self.me["job"]
        if is_my_job and holder["restart"] != self.me["restart"]:
            return True  # this very job, before it was requeued
        if holder.get("host") != self.me["host"]:
            return False
        try:
            return psutil.Process(holder["pid"]).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    def _holder(self) -> dict[str, Any]:
        try:
            return json.loads(self.path.read_bytes())  # opening it makes NFS fetch it afresh
        except (FileNotFoundError, ValueError):
            return {}

    def is_mine(self) -> bool:
        """Whether this process holds the lock."""
        return self._holder().get("token") == self.me["token"]

    def _beat(self, mode: str) -> None:
        # In place and at a fixed length, so that it works on a full disk.
        with self.path.open(mode) as file:
            file.write(json.dumps(self.me | {"beat": f"{time.time():.3f}"}))

    def _keep_beating(self) -> None:
        while not self.released.wait(BEAT_SECONDS):
            with suppress(OSError):
                if self.is_mine():
                    self._beat("r+")
