"""Break training at random moments, resume it, and compare it with an unbroken run.

    python tools/stress_kills.py [--faults 40] [--ranks 2]

The faults take turns: SIGKILL to all ranks, HUP to one, Ctrl-C after the log's reader has gone, and
SIGSTOP to one of several ranks. A checkpoint is saved after every update, so that many of them fall
inside a save.
"""

import atexit
import multiprocessing
import os
import random
import signal
import socket
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle
from multiprocessing.connection import Connection
from pathlib import Path

import click

from bgnmt.data.prepare import prepare_sample
from bgnmt.model.folder import ModelFolder
from bgnmt.recipe import load_settings
from bgnmt.runs.metrics import read_metrics
from bgnmt.runs.run import Run
from bgnmt.storage import checksums

SETTINGS = {
    "model.width": 48,
    "model.dropout": 0.1,
    "train.steps": 60,
    "train.batch_tokens": 256,
    "train.validate_every": 30,
    "train.log_every": 1,
    "train.save_minutes": 1e-9,
}
STALL_SECONDS = "10"

# Ranks are forked from a process that has imported these, so that they start at once.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["torch._inductor.compile_fx", "bgnmt.training.loop"])


def be_rank(arguments: list[str], environment: dict[str, str], log: Connection) -> None:
    """Run `bgnmt train`, with all its output going into a pipe."""
    from bgnmt.cli.program import run

    os.environ.update(environment)
    os.dup2(log.fileno(), 1)
    os.dup2(log.fileno(), 2)
    multiprocessing.set_start_method(None, force=True)
    sys.stdout, sys.argv = os.fdopen(1, "w"), ["bgnmt", "train", *arguments]
    with suppress(SystemExit):
        run()
    atexit._run_exitfuncs()  # the program exits from there, and a forked process would skip it


class Job:
    """The ranks of one `train` command, and the reader of their log."""

    def __init__(self, data: Path, run: Run, ranks: int) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        shared = {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        shared |= {"GLOO_SOCKET_IFNAME": "lo", "BGNMT_STALL_SECONDS": STALL_SECONDS}
        self.pipe, log = PROCESSES.Pipe(duplex=False)
        arguments = ["--data", str(data), "--run", str(run.folder)]
        self.ranks = [
            PROCESSES.Process(
                target=be_rank, args=(arguments, shared | {"RANK": n, "LOCAL_RANK": n}, log)
            )
            for n in map(str, range(ranks))
        ]
        for rank in self.ranks:
            rank.start()
        log.close()

    def signal(self, number: int, ranks: list[int]) -> None:
        """Send a signal to some ranks."""
        for rank in ranks:
            if (process := self.ranks[rank]).pid and process.is_alive():
                os.kill(process.pid, number)

    def wait(self, frozen: int | None = None) -> tuple[set[int | None], str]:
        """Return the exit statuses of the ranks that are not frozen, and the log."""
        running = [rank for number, rank in enumerate(self.ranks) if number != frozen]
        for rank in running:
            rank.join(300)
        statuses = {rank.exitcode for rank in running}
        for rank in self.ranks:
            rank.kill()
            rank.join()
        has_log = not self.pipe.closed and self.pipe.poll()
        return statuses, os.read(self.pipe.fileno(), 2**16).decode() if has_log else ""


def strike(job: Job, fault: str, victim: int, run: Run) -> bool:
    """Cause a fault. Return whether the job ended as it should."""
    everyone = list(range(len(job.ranks)))
    if fault == "kill":
        job.signal(signal.SIGKILL, everyone)
        return job.wait()[0] == {-signal.SIGKILL}
    if fault == "frozen rank":
        job.signal(signal.SIGSTOP, [victim])
        statuses, log = job.wait(frozen=victim)
        return statuses == {1} and f"Rank {victim} on " in log
    if fault == "closed log":
        job.pipe.close()
        job.signal(signal.SIGINT, everyone)
    else:
        job.signal(signal.SIGHUP, [victim])
    return job.wait()[0] == {75} and run.state().step == read_metrics(run.metrics)[-1]["step"]


def outcome(run: Run) -> object:
    """Return the checksums of the last checkpoint and of the best model, and the logged losses."""
    last = run.checkpoints.path(run.checkpoints.steps()[-1])
    tensors = {name: sha for name, sha in checksums(last).items() if name.endswith("safetensors")}
    losses = [(entry["step"], entry["loss"]) for entry in read_metrics(run.metrics)]
    return tensors, ModelFolder(run.folder).config.files, losses


@click.command(help=__doc__)
@click.option("--faults", default=40, show_default=True)
@click.option("--ranks", default=2, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(faults: int, ranks: int, seed: int) -> None:
    rng, caused, in_saves, runs = random.Random(seed), Counter[str](), 0, 0
    kinds = cycle(["kill", "HUP", "kill", "closed log", "frozen rank"][: 4 if ranks == 1 else 5])
    os.environ["DS_ACCELERATOR"] = "cpu"
    with tempfile.TemporaryDirectory() as scratch:
        data = prepare_sample(Path(scratch), "tiny", load_settings("tiny"), SETTINGS)

        def finish(run: Run) -> object:
            statuses, log = Job(data, run, ranks).wait()
            if statuses != {0}:
                raise click.ClickException(f"{run.folder.name} did not finish:\n{log}")
            return outcome(run)

        unbroken = finish(Run(Path(scratch, "unbroken")))
        while caused.total() < faults:
            runs += 1
            run, step = Run(Path(scratch, f"run-{runs}")), 0
            while caused.total() < faults and step < SETTINGS["train.steps"] - 15:
                job, fault, until = Job(data, run, ranks), next(kinds), step + rng.randint(1, 4)
                while max(run.checkpoints.steps(), default=0) < until and job.ranks[0].is_alive():
                    time.sleep(0.01)
                time.sleep(rng.uniform(0, 0.1))
                if not strike(job, fault, rng.randrange(ranks), run):
                    raise click.ClickException(f"Run {runs} ended wrongly after a {fault}.")
                caused[fault] += 1
                in_saves += any(run.folder.rglob("*.draft"))
                step = run.state().step
            if finish(run) != unbroken:
                raise click.ClickException(f"Run {runs} differs from the unbroken one.")
    listed = ", ".join(f"{count} × {fault}" for fault, count in caused.items())
    click.echo(f"{listed}; {in_saves} inside a save: {runs} runs, each bit for bit as if unbroken.")


if __name__ == "__main__":
    main()
