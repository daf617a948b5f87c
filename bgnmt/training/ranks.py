"""The processes that train together: finding each other, and acting as one."""

import atexit
import getpass
import logging
import os
import socket
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from bgnmt.errors import UserError
from bgnmt.parallel import usable_cores
from bgnmt.training.devices import choose_device

log = logging.getLogger(__name__)

T = TypeVar("T")

TIMEOUT = timedelta(minutes=20)  # long enough for rank 0 to check or to write a checkpoint


class SharedError(UserError):
    """An error that every rank raises at the same point."""


@dataclass(frozen=True)
class Ranks:
    rank: int
    size: int
    device: torch.device

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def on_leader(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0. Every rank gets its result, or its `UserError`."""
        if self.size == 1:
            return work()
        box: list[Any] = [None]
        if self.leads:
            try:
                box[0] = work()
            except UserError as error:
                box[0] = error
        dist.broadcast_object_list(box)
        if isinstance(box[0], UserError):
            raise SharedError(box[0])
        return box[0]

    def on_each(self, work: Callable[[], T]) -> T:
        """Run `work` on every rank. If any meets a `UserError`, they all stop."""
        problem = None
        try:
            result = work()
        except UserError as error:
            problem = str(error) if self.leads else f"On {socket.gethostname()}: {error}"
        if first := next(filter(None, self.gather(problem)), None):
            raise SharedError(first)
        return result

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def add_up(self, values: Tensor) -> Tensor:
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
            self.gather(None)
            raise SystemExit(1) from None
        self.gather(None)


def join_ranks(device_name: str | None) -> Ranks:
    """Join the ranks that `deepspeed`, `torchrun` or `srun` started, or be the only one."""
    environ = os.environ
    # The shell of a batch script has Slurm's variables too, but no step.
    in_step = "SLURM_STEP_ID" in environ and int(environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1
    if in_step and "RANK" not in environ:
        if "MASTER_PORT" not in environ:
            raise UserError("Several tasks need MASTER_ADDR and MASTER_PORT. See slurm/launch.sh.")
        environ["RANK"], environ["LOCAL_RANK"] = environ["SLURM_PROCID"], environ["SLURM_LOCALID"]
        environ["WORLD_SIZE"] = environ["SLURM_STEP_NUM_TASKS"]
    rank, size = int(environ.get("RANK", 0)), int(environ.get("WORLD_SIZE", 1))
    if rank:
        logging.getLogger("bgnmt").setLevel(logging.ERROR)
    device = choose_device(device_name, int(environ.setdefault("LOCAL_RANK", "0")))

    if not dist.is_initialized():
        backend = "nccl" if device.type == "cuda" else "gloo"
        store = dist.HashStore() if size == 1 else None  # a lone rank opens no port
        with redirect_stdout(sys.stderr):
            dist.init_process_group(
                backend, store=store, rank=rank, world_size=size, timeout=TIMEOUT
            )
        if size == 1:
            atexit.register(dist.destroy_process_group)
    ranks = Ranks(rank, size, device)
    if device.type == "cpu" and size > 1 and "OMP_NUM_THREADS" not in environ:
        hosts = ranks.gather(socket.gethostname())
        torch.set_num_threads(max(1, usable_cores() // hosts.count(hosts[rank])))
    import_deepspeed(device)
    return ranks


def import_deepspeed(device: torch.device) -> None:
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
