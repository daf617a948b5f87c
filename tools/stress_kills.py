"""Kill training with SIGKILL at random moments, resume it, and compare it with an unbroken run.

    python tools/stress_kills.py [--kills 30] [--ranks 2]

A checkpoint is saved after every update, so that many of the kills fall inside a save.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from bgnmt.model.folder import ModelFolder
from bgnmt.runs.metrics import read_metrics
from bgnmt.runs.run import Run
from bgnmt.storage import checksums

SETTINGS = [
    "model.dropout=0.1",
    "train.steps=100",
    "train.validate_every=20",
    "train.save_minutes=1e-9",
]


def start(run: Run, ranks: int) -> list[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "bgnmt", "train", "--sample", "--run", str(run.folder)]
    command += [f"--set={setting}" for setting in SETTINGS]
    shared = {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29517"}
    return [
        subprocess.Popen(
            command,
            env=os.environ | shared | {"RANK": str(n), "LOCAL_RANK": str(n)},
            stderr=subprocess.DEVNULL,
        )
        for n in range(ranks)
    ]


def outcome(run: Run) -> object:
    """Return the checksums of the last checkpoint and of the best model, and the logged losses."""
    last = run.checkpoints.path(run.checkpoints.steps()[-1])
    tensors = {name: sha for name, sha in checksums(last).items() if name.endswith("safetensors")}
    losses = [(record["step"], record["loss"]) for record in read_metrics(run.metrics)]
    return tensors, ModelFolder(run.folder).config.files, losses


@click.command(help=__doc__)
@click.option("--kills", default=30, show_default=True)
@click.option("--ranks", default=1, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(kills: int, ranks: int, seed: int) -> None:
    rng, killed, in_saves, runs = random.Random(seed), 0, 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        unbroken = Run(Path(scratch, "unbroken"))
        if any([process.wait() for process in start(unbroken, ranks)]):  # noqa: C419
            raise click.ClickException("The unbroken run failed.")
        while killed < kills:
            run, runs = Run(Path(scratch, str(runs))), runs + 1
            while True:
                before, processes = run.checkpoints.steps(), start(run, ranks)
                if rng.random() < 0.85:  # the other kills fall in the start-up
                    while run.checkpoints.steps() == before and processes[0].poll() is None:
                        time.sleep(0.01)
                try:
                    status = processes[0].wait(rng.uniform(0, 2) if killed < kills else None)
                    break
                except subprocess.TimeoutExpired:
                    for process in processes:
                        process.send_signal(signal.SIGKILL)
                finally:
                    for process in processes:
                        process.wait()
                killed += 1
                in_saves += any(run.folder.rglob("*.draft"))
            if status or outcome(run) != outcome(unbroken):
                raise click.ClickException(
                    f"Run {runs} differs from the unbroken one (exit {status})."
                )
    click.echo(
        f"{killed} kills, {in_saves} inside a save: {runs} runs, each bit for bit as if unbroken."
    )


if __name__ == "__main__":
    main()
