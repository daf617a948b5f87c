"""The processes that train together: finding each other, and acting as one."""

import atexit
import getpass
import logging
import os
import re
import socket
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from bgnmt.errors import UserError
from bgnmt.parallel import usable_cores
from bgnmt.training.devices import choose_device
from bgnmt.training.watchdog import Watchdog, longest_wait

log = logging.getLogger(__name__)

T = TypeVar("T")


class SharedError(UserError):
    """An error that every rank raises at the same point."""


@dataclass(frozen=True)
class Ranks:
    """This process's place among those that train together. All must call each method."""

    rank: int
    size: int
    device: torch.device
    watchdog: Watchdog | None = None

    @property
    def leads(self) -> bool:
        """Whether this is the rank that writes and speaks."""
        return self.rank == 0

    def arrive(self) -> None:
        """Call before waiting for the others, so that the watchdog knows which of them is late."""
        if self.watchdog:
            self.watchdog.arrivals += 1

    @contextmanager
    def updating(self) -> Iterator[None]:
        """Enclose an update. On GPUs none takes minutes, so the watchdog can tell that it hangs."""
        self.arrive()
        if self.watchdog:
            self.watchdog.in_gpu_update = self.device.type == "cuda"
        yield
        if self.watchdog:
            self.watchdog.in_gpu_update = False

    def explain(self, error: UserError | OSError) -> str:
        """Word an error, with the place where it arose if that is not rank 0."""
        text = str(error)
        if isinstance(error, OSError) and error.strerror:
            path = f"{error.filename}: " if error.filename else ""
            text = f"{path}{error.strerror}."
        if self.leads or isinstance(error, SharedError):
            return text
        return f"On {socket.gethostname()}: {text}"

    def on_leader(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0. Every rank gets its result, or its error."""
        if self.size == 1:
            return work()
        box: list[Any] = [None]
        if self.leads:
            try:
                box[0] = work()
            except (UserError, OSError) as error:
                box[0] = SharedError(self.explain(error))
        self.arrive()
        dist.broadcast_object_list(box)
        if isinstance(box[0], SharedError):
            raise box[0]
        return box[0]

    def on_each(self, work: Callable[[], T]) -> T:
        """Run `work` on every rank. If any meets an error, they all raise it."""
        problem = None
        try:
            result = work()
        except (UserError, OSError) as error:
            problem = self.explain(error)
        if first := self.first_problem(problem):
            raise SharedError(first)
        return result

    def first_problem(self, mine: str | None) -> str | None:
        """Return the problem of the lowest rank that has one, or None."""
        return next(filter(None, self.gather(mine)), None)

    def gather(self, value: T) -> list[T]:
        """Return every rank's value, in the ranks' order."""
        values = [value] * self.size
        if self.size > 1:
            self.arrive()
            dist.all_gather_object(values, value)
        return values

    def all_reduce(self, values: Tensor) -> Tensor:
        """Return the sums over the ranks, on the device and without waiting for it."""
        if values.device != self.device:
            values = values.pin_memory().to(self.device, non_blocking=True)
        if self.size > 1:
            dist.all_reduce(values)
        return values

    @contextmanager
    def leaving_together(self) -> Iterator[None]:
        """Wait for the others after the work, or after a shared error, which rank 0 tells.

        A launcher kills all ranks once one has failed, so one that left early could cost the
        message. After any other error, waiting would be for a rank that never comes.
        """
        try:
            yield
        except SharedError as error:
            if self.size == 1:
                raise
            if self.leads:
                log.error(error)
            self._leave()
            raise SystemExit(1) from None
        except RuntimeError as error:
            if not re.search("Connection (closed|reset) by peer|Broken pipe", str(error)):
                raise
            raise UserError(
                f"Rank {self.rank} has lost contact with another rank, which has died or failed. "
                "The same command resumes from the last checkpoint."
            ) from None
        self._leave()

    def _leave(self) -> None:
        self.gather(None)
        if self.watchdog:
            self.watchdog.stop()
            self.gather(None)  # rank 0 holds the store, which the others' watchdogs were using


def rank_count() -> int:
    """Return how many ranks `deepspeed`, `torchrun` or `srun` has started."""
    # The shell of a batch script has Slurm's variables too, but no step.
    tasks = os.environ.get("SLURM_STEP_NUM_TASKS", 1) if "SLURM_STEP_ID" in os.environ else 1
    if int(tasks) > 1 and "RANK" not in os.environ:
        return int(tasks)
    return int(os.environ.get("WORLD_SIZE", 1))


def join_ranks(device_name: str | None) -> Ranks:
    """Join the ranks that `deepspeed`, `torchrun` or `srun` started, or be the only one."""
    environ, size = os.environ, rank_count()
    if size > 1 and "SLURM_STEP_ID" in environ and "RANK" not in environ:
        if "MASTER_PORT" not in environ:
            raise UserError("Several tasks need MASTER_ADDR and MASTER_PORT. See slurm/launch.sh.")
        environ["RANK"], environ["LOCAL_RANK"] = environ["SLURM_PROCID"], environ["SLURM_LOCALID"]
        environ["WORLD_SIZE"] = str(size)
    rank = int(environ.get("RANK", 0))
    if rank:
        logging.getLogger("bgnmt").setLevel(logging.ERROR)
    device = choose_device(device_name, int(environ.get("LOCAL_RANK", 0)))

    ranks = Ranks(rank, size, device, Watchdog(rank, size) if size > 1 else None)
    start_process_group(ranks)
    if device.type == "cpu" and size > 1 and "OMP_NUM_THREADS" not in environ:
        hosts = ranks.gather(socket.gethostname())
        torch.set_num_threads(max(1, usable_cores() // hosts.count(hosts[rank])))
    import_deepspeed(device)
    return ranks


def start_process_group(ranks: Ranks) -> None:
    """Set up torch's collectives, unless this process has done so before."""
    os.environ.setdefault("LOCAL_RANK", "0")  # DeepSpeed reads it
    if dist.is_initialized():
        return
    backend = "nccl" if ranks.device.type == "cuda" else "gloo"
    store = dist.HashStore() if ranks.size == 1 else None  # a lone rank opens no port
    with redirect_stdout(sys.stderr):
        dist.init_process_group(
            backend, store=store, rank=ranks.rank, world_size=ranks.size, timeout=longest_wait()
        )
    if ranks.size == 1:
        atexit.register(dist.destroy_process_group)


def import_deepspeed(device: torch.device) -> None:
    """Import DeepSpeed for a device, quietly, and without building any of its ops."""
    os.environ["DS_ACCELERATOR"] = device.type
    os.environ.setdefault("DS_IGNORE_CUDA_DETECTION", "1")  # we build no ops, so need no nvcc
    # Triton's cache defaults to the home folder, where it hangs or races if that is on NFS.
    cache = Path(tempfile.gettempdir(), f"bgnmt-triton-{getpass.getuser()}")
    os.environ.setdefault("TRITON_CACHE_DIR", str(cache))
    try:
        with redirect_stdout(sys.stderr):  # its logger keeps the stream that it finds now
            import deepspeed
    except ModuleNotFoundError as error:
        raise UserError(f"Training needs DeepSpeed, which runs on Linux: {error}.") from None
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch.distributed")
    deepspeed.utils.logger.setLevel(logging.ERROR)
    from bgnmt.training.deepspeed_internals import adjust_for_cpus

    adjust_for_cpus()
