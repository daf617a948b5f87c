"""BLEU against minutes of training, for bgnmt, Sockeye and Eole on one core and the same text.

    python tools/benchmark_learning.py --train train.bg train.en --valid dev.bg dev.en \\
        --sockeye BIN --eole BIN --out runs/learning

BIN is the folder of a peer's programs. The clock is a training command's CPU time on one thread,
with its start, validations and saves. BLEU is of greedy search on the validation text, which for
the peers is done off the clock. Each peer is an encoder-decoder of the width and depth of `small`,
and first gets a short trial of several rates and warm-ups. Finished runs are kept in --out.
"""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
import psutil
from learning_peers import Eole, Peer, Schedule, Sockeye
from matplotlib.figure import Figure
from timing import BIN

import bgnmt
from bgnmt.cli.common import PATH, Command, print_table, read_columns
from bgnmt.data.prepared import Prepared
from bgnmt.evaluation.metrics import corpus_scores
from bgnmt.runs.metrics import read_metrics
from bgnmt.text.cleaning import normalize
from bgnmt.text.tokenizers import Tokenizer

Curve = list[tuple[float, float]]  # minutes and BLEU

SCHEDULES = [Schedule(0.002, 150), Schedule(0.005, 150), Schedule(0.005, 400)]
PEER_PIECES = 16384  # for both languages; a peer's output layer has only the target's
POINTS = 6


def watch(
    command: Sequence[object], results: Callable[[], list], minutes: float, log: Path
) -> list[float]:
    """Run a command for some CPU minutes at most. Return the minute at which each result came."""
    times: list[float] = []
    with (
        log.open("w") as file,
        psutil.Popen(list(map(str, command)), stdout=file, stderr=subprocess.STDOUT) as process,
    ):
        used = 0.0
        while used < minutes and process.poll() is None:
            time.sleep(0.5)
            with suppress(psutil.Error):
                used = sum(process.cpu_times()[:2]) / 60
            times += [used] * (len(results()) - len(times))
        if process.poll() is None:
            process.kill()
        elif process.returncode:
            raise click.ClickException(f"{command[0]} failed: see {log}.")
    return times


def bgnmt_curve(data: Path, run: Path) -> Curve:
    def scores() -> list[float]:
        path = run / "metrics.jsonl"
        entries = read_metrics(path) if path.exists() else []
        return [entry["valid_bleu"] for entry in entries if "valid_bleu" in entry]

    shutil.rmtree(run, ignore_errors=True)
    command = [BIN / "bgnmt", "train", "--data", data, "--run", run]
    command += ["--set", f"train.validate_every={1 / POINTS}"]
    return list(zip(watch(command, scores, 1e6, run.with_suffix(".log")), scores(), strict=False))


def peer_curve(
    peer: Peer, tokenizer: Tokenizer, references: list[str], minutes: float, trial_updates: int
) -> Curve:
    def train(schedule: Schedule, updates: int, save_every: int, limit: float) -> list[float]:
        shutil.rmtree(peer.run, ignore_errors=True)
        command = peer.train_command(schedule, updates, save_every)
        return watch(command, peer.checkpoints, limit, peer.log)

    perplexities = {}
    for schedule in SCHEDULES:
        trial_minutes = train(schedule, trial_updates, trial_updates, 1e6)[-1]
        perplexities[schedule] = peer.perplexity()
        click.echo(f"{peer.name}, {schedule}: perplexity {perplexities[schedule]:.1f}", err=True)
    best = min(perplexities, key=perplexities.__getitem__)
    times = train(best, 10**6, round(trial_updates * minutes / trial_minutes / POINTS), minutes)
    curve = []
    for minute, checkpoint in zip(times, peer.checkpoints(), strict=False):
        lines = [
            [int(t) for t in line.split() if t.isdigit()] for line in peer.translate(checkpoint)
        ]
        texts = list(map(tokenizer.decode, lines))
        curve.append((minute, float(corpus_scores(texts, [references])["bleu"])))
    return curve


def write_pieces(tokenizer: Tokenizer, paths: Sequence[Path], stem: Path) -> None:
    """Write both sides of a corpus as token numbers, which the peers take for words."""
    for side, lines in zip(("source", "target"), read_columns(paths, []), strict=True):
        encoded = (" ".join(map(str, tokenizer.encode(normalize(line)))) for line in lines)
        stem.with_suffix(f".{side}").write_text("".join(f"{line}\n" for line in encoded))


def plot(curves: dict[str, Curve], path: Path) -> None:
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot(*zip(*curve, strict=True), marker="o", label=name)
    axes.set(xlabel="Minutes of one CPU core", ylabel="Validation BLEU, greedy")
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=130)


@click.command(cls=Command, help=__doc__)
@click.option("--train", nargs=2, type=PATH, required=True, metavar="SRC TGT")
@click.option("--valid", nargs=2, type=PATH, required=True, metavar="SRC TGT")
@click.option("--sockeye", type=PATH, metavar="BIN")
@click.option("--eole", type=PATH, metavar="BIN")
@click.option("--minutes", default=15.0, show_default=True, help="For each peer's run.")
@click.option("--trial-updates", default=600, show_default=True)
@click.option("--out", type=PATH, default="runs/learning", show_default=True)
def main(
    train: tuple[Path, Path],
    valid: tuple[Path, Path],
    sockeye: Path | None,
    eole: Path | None,
    minutes: float,
    trial_updates: int,
    out: Path,
) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    plain = {"tokenizer.vocab_size": PEER_PIECES, "data.slots": False, "data.noise": 0}
    pieces = bgnmt.prepare(train, valid=valid, out=out / "pieces", settings=plain)
    tokenizer = Prepared(pieces).tokenizer
    write_pieces(tokenizer, train, out / "train")
    write_pieces(tokenizer, valid, out / "valid")
    references = read_columns(valid, [])[1]
    data = bgnmt.prepare(train, valid=valid, out=out / "data", recipe="small")
    jobs = {"bgnmt": partial(bgnmt_curve, data, out / "bgnmt")}
    for kind, programs in [(Sockeye, sockeye), (Eole, eole)]:
        if programs:
            peer = kind(programs, out)
            jobs[kind.name] = partial(
                peer_curve, peer, tokenizer, references, minutes, trial_updates
            )

    curves: dict[str, Curve] = {}
    for name, job in reversed(jobs.items()):
        stored = out / f"{name}.json"
        if not stored.exists():
            stored.write_text(json.dumps(job()))
        curves = {name: json.loads(stored.read_text())} | curves
    plot(curves, out / "learning.png")
    rows = [(name, f"{m:.1f}", f"{bleu:.1f}") for name in curves for m, bleu in curves[name]]
    print_table([("System", "Minutes", "BLEU"), *rows])


if __name__ == "__main__":
    main()
