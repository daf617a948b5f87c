"""Trying, in about a minute, each thing that a training job needs from this machine or cluster."""

import os
import shutil
import socket
import sysconfig
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Literal, NamedTuple

import torch

from bgnmt.data.prepare import prepare_sample
from bgnmt.data.prepared import Prepared
from bgnmt.errors import UserError
from bgnmt.model.transformer import count_parameters
from bgnmt.recipe import Recipe, load_settings
from bgnmt.training.devices import driver_cuda_version, fast_precisions
from bgnmt.training.ds_config import read_config
from bgnmt.training.ds_faults import find_faults
from bgnmt.training.loader import load_updates
from bgnmt.training.plan import Plan
from bgnmt.training.ranks import Ranks, join_ranks

JOIN_SECONDS, EXCHANGE_SECONDS = 120, 60
FOLDER_SECONDS = 10  # a network file system may take a moment to show a new file
TIMED_SECONDS = 3
NETWORK_REMEDY = (
    "Check that every rank started, and that the nodes reach MASTER_ADDR at MASTER_PORT. Name the "
    "cluster's network in NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME. NCCL_DEBUG=INFO shows more."
)


class Finding(NamedTuple):
    """The result of one check. A job works in spite of a warning."""

    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str = ""


class Doctor:
    """Runs the checks in turn. `give_up` gets the findings if one hangs, and must not return."""

    def __init__(
        self, tell: Callable[[Finding], None], give_up: Callable[[list[Finding]], None]
    ) -> None:
        self.tell, self.give_up = tell, give_up
        self.findings: list[Finding] = []  # on rank 0, or on a rank that has failed alone
        self.leads = True

    def examine(self, device: str | None, config: str, folder: Path) -> None:
        """Check this rank's machine together with the other ranks."""
        with suppress(_CheckFailed):
            with self._check("devices", JOIN_SECONDS):
                ranks = join_ranks(device)
            self.leads = ranks.leads
            with ranks.leaving_together():
                with self._check("all-reduce", EXCHANGE_SECONDS):
                    self._note(check_software(ranks), check_devices(ranks), check_all_reduce(ranks))
                self._note(check_compiler(ranks), check_folder(ranks, folder))
                with self._check("training"):
                    self._note(*check_training(ranks, config))

    def _note(self, *findings: Finding) -> None:
        if self.leads:
            for finding in findings:
                self.findings.append(finding)
                self.tell(finding)

    @contextmanager
    def _check(self, name: str, seconds: float | None = None) -> Iterator[None]:
        def fail(detail: str, remedy: str) -> None:
            self.leads = True  # the others may never learn of it
            self._note(Finding(name, "failed", f"On {socket.gethostname()}: {detail}", remedy))

        def hung() -> None:
            fail(f"no answer in {seconds} s.", NETWORK_REMEDY)
            self.give_up(self.findings)

        timer = threading.Timer(seconds or threading.TIMEOUT_MAX, hung)
        timer.start()
        try:
            yield
        except UserError as error:  # its message has the remedy
            fail(str(error), "")
            raise _CheckFailed from None
        except RuntimeError as error:
            in_use = "Check with nvidia-smi that no other job uses the GPUs, and try zero2."
            fail(str(error).partition("\n")[0], NETWORK_REMEDY if seconds else in_use)
            raise _CheckFailed from None
        finally:
            timer.cancel()


class _CheckFailed(Exception):
    """The checks that follow cannot run."""


def check_software(ranks: Ranks) -> Finding:
    """Every node must have the same libraries."""
    mine = ", ".join(f"{name} {version(name)}" for name in ("bgnmt", "torch", "deepspeed"))
    if len(found := set(ranks.gather(mine))) > 1:
        remedy = "Use one environment on all the nodes: see BGNMT_PYTHON in slurm/site.sh."
        return Finding("software", "failed", "; but ".join(sorted(found)), remedy)
    wheel = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU"
    driver = driver_cuda_version()
    runs = f"the driver runs CUDA {driver[0]}.{driver[1]}" if driver else "no NVIDIA GPU"
    return Finding("software", "ok", f"{mine}; torch is built for {wheel}; {runs}")


def check_devices(ranks: Ranks) -> Finding:
    """List each rank's device. They must all be able to use one precision."""
    if ranks.device.type == "cuda":
        gpu = torch.cuda.get_device_properties(ranks.device)
        name = f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB"
    else:
        name = f"CPU, {torch.get_num_threads()} thread(s)"
    found = ranks.gather((socket.gethostname(), name, fast_precisions(ranks.device)[0]))
    detail = "; ".join(
        f"{host}: {count} x {name}, {precision}"
        for (host, name, precision), count in Counter(found).items()
    )
    if len({precision for *_, precision in found}) > 1:
        remedy = "Ask for nodes of one kind, as with sbatch --constraint."
        return Finding("devices", "failed", detail, remedy)
    return Finding("devices", "ok", detail)


def check_all_reduce(ranks: Ranks) -> Finding:
    """Add up a large tensor over the ranks, as each update does with the gradient."""
    if ranks.size == 1:
        return Finding("all-reduce", "ok", "one rank, so nothing is exchanged")
    values = torch.empty(2**21 if ranks.device.type == "cpu" else 2**25, device=ranks.device)
    seconds, is_right = [], True
    for _ in range(4):
        start = time.perf_counter()
        total = ranks.all_reduce(values.fill_(ranks.rank + 1))
        is_right &= bool((total == sum(range(1, ranks.size + 1))).all())
        seconds.append(time.perf_counter() - start)
    if not all(ranks.gather(is_right)):
        remedy = "Try NCCL_P2P_DISABLE=1, and tell the cluster's administrators."
        return Finding("all-reduce", "failed", "The sum is wrong.", remedy)
    # In a ring, each rank sends and receives this much.
    moved = 2 * (ranks.size - 1) / ranks.size * values.nbytes
    speed = moved / min(seconds) / 1e9
    detail = f"right on {ranks.size} ranks, at {speed:.2f} GB/s"
    if ranks.device.type == "cuda" and speed < 2:
        remedy = (
            "That is slow for GPUs. Name the fast network in NCCL_SOCKET_IFNAME, or use one node."
        )
        return Finding("all-reduce", "warning", detail, remedy)
    return Finding("all-reduce", "ok", detail)


def check_compiler(ranks: Ranks) -> Finding:
    """`torch.compile` builds small C modules on each node."""
    names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    compiler = next(filter(None, map(shutil.which, names)), None)
    has_headers = Path(sysconfig.get_path("include"), "Python.h").is_file()
    lack = "Python's headers" if compiler else "a C compiler"
    if lacks := _where(ranks, not (compiler and has_headers), f"{socket.gethostname()}: {lack}"):
        remedy = (
            "Install or load gcc and python3-dev. Until then, GPUs train uncompiled and slower."
        )
        return Finding("compiler", "warning", f"missing on {'; '.join(lacks)}", remedy)
    return Finding("compiler", "ok", f"{compiler}, with Python's headers")


def check_folder(ranks: Ranks, folder: Path) -> Finding:
    """Every rank must read what rank 0 writes, as when a run resumes."""
    folder = ranks.gather(folder.absolute())[0]

    def write() -> Path | str:
        try:
            with tempfile.NamedTemporaryFile(prefix=".doctor-", dir=folder, delete=False) as file:
                file.write(b"bgnmt")
            return Path(file.name)
        except OSError as error:
            return f"Cannot write to {folder}: {error.strerror}."

    probe = ranks.on_leader(write)
    remedy = (
        "Run from a folder that all the nodes share and can write to, or name it with --folder."
    )
    if isinstance(probe, str):
        return Finding("folder", "failed", probe, remedy)
    deadline = time.monotonic() + FOLDER_SECONDS
    while not (is_seen := os.access(probe, os.R_OK)) and time.monotonic() < deadline:
        time.sleep(0.2)
    hosts = _where(ranks, not is_seen, socket.gethostname())
    ranks.on_leader(probe.unlink)
    if hosts:
        return Finding(
            "folder", "failed", f"{folder} is not shared with {', '.join(hosts)}.", remedy
        )
    free = shutil.disk_usage(folder).free / 1e9
    return Finding("folder", "ok", f"{folder} is seen by every rank, and has {free:,.0f} GB free")


def _where(ranks: Ranks, has_fault: bool, place: str) -> list[str]:
    """Return the places, each once, of the ranks that have a fault."""
    return sorted({place for has_fault, place in ranks.gather((has_fault, place)) if has_fault})


def check_training(ranks: Ranks, config_name: str) -> list[Finding]:
    """Train on the built-in sample for a few seconds, with the self-check that a run makes."""
    from bgnmt.training.engine import Engine  # DeepSpeed had to be set up first

    config, faults = find_faults(read_config(config_name))
    if faults:
        return [Finding("training", "failed", " ".join(faults), f"Correct {config_name}.")]
    name = "default" if ranks.device.type == "cuda" else "small"
    settings = load_settings(name)
    real = Recipe.resolve(settings)
    batch = {"train.batch_tokens": real.train.batch_tokens * ranks.size, "train.steps": 10**6}
    with tempfile.TemporaryDirectory() as scratch:
        data = Prepared(
            prepare_sample(Path(scratch), name, settings, {"tokenizer.vocab_size": 768})
        )
        recipe = Recipe.resolve(real.settings() | batch)
        fast = ranks.on_leader(lambda: fast_precisions(ranks.device))  # as a run chooses
        plan = Plan.of(recipe, data.manifest, config, ranks.size, fast)
        plan = replace(plan, vocab_size=real.tokenizer.vocab_size)  # for a true cost
        engine = Engine(plan, ranks)
        problem = engine.warm_up(data)
        with closing(load_updates(data, plan, ranks, 0)) as parts:
            updates = [engine.update(0, next(parts))]
            start = time.monotonic()
            while len(updates) == 1 or not updates[-1].flags[0]:
                time_is_up = time.monotonic() - start > TIMED_SECONDS
                updates.append(engine.update(len(updates), next(parts), [time_is_up]))
            speed = sum(update.tokens for update in updates[1:]) / (time.monotonic() - start)

    if problem:
        remedy = "Runs will train uncompiled here. Mend the compiler, or try another torch."
        checked = Finding("self-check", "warning", problem, remedy)
    elif plan.compiles(ranks.device):
        checked = Finding("self-check", "ok", "the compiled model agrees with the plain one")
    else:
        checked = Finding("self-check", "ok", "not needed: runs on a CPU are not compiled")
    if not all(update.applied for update in updates):
        remedy = 'Try fp32: set "enabled" to false under "bf16" and "fp16" in the DeepSpeed config.'
        return [checked, Finding("training", "failed", "A gradient was not finite.", remedy)]
    millions = count_parameters(recipe, plan.vocab_size) / 1e6
    detail = (
        f"{speed:,.0f} tokens/s for `{name}` ({millions:.1f}M parameters), under "
        f"ZeRO-{plan.zero_stage} in {plan.precision}"
    )
    return [checked, Finding("training", "ok", detail)]
