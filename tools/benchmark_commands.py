"""Whole commands beside the tools that they build on, and the data path on a very large corpus.

    python tools/benchmark_commands.py --train train.bg train.en [--pairs 5000000]

With --pairs, the corpus is grown to that many distinct pairs by splicing halves of its sentences.
"""

import os
import tempfile
import time
from pathlib import Path
from statistics import median

import click
import psutil
import sentencepiece
import torch
from timing import run, run_watching_memory, write_corpus

from bgnmt.cli.common import PATH, Command, print_table, read_columns
from bgnmt.data.prepared import Prepared
from bgnmt.data.stream import Split, Stream
from bgnmt.parallel import usable_cores
from bgnmt.runs.checkpoints import Checkpoints
from bgnmt.training.ds_config import read_config
from bgnmt.training.loader import load_updates
from bgnmt.training.plan import Plan
from bgnmt.training.ranks import Ranks


def bare_sentencepiece(model: Path, paths: list[Path]) -> float:
    processor, start = (
        sentencepiece.SentencePieceProcessor(model_file=str(model)),
        time.perf_counter(),
    )
    for path in paths:
        with path.open(encoding="utf-8") as file:
            while lines := file.readlines(2**22):
                processor.encode(lines, num_threads=usable_cores())
    return time.perf_counter() - start


def loader_rows(data: Prepared) -> list[tuple[str, str]]:
    def bytes_read(ranks: int) -> int:
        stream, before = Stream(data, 1), psutil.Process().io_counters().read_chars
        for update in range(20):
            stream.micro_batches(update, Split(1024, ranks, 1024), 0)
        return psutil.Process().io_counters().read_chars - before

    recipe = data.recipe.resolve(data.recipe.settings() | {"train.batch_tokens": 16384})
    plan = Plan.of(recipe, data.manifest, read_config("zero2"), 1, ["fp32"])
    batches = load_updates(data, plan, Ranks(0, 1, torch.device("cpu")), 0)
    next(batches)
    start = time.perf_counter()
    rate = sum(next(batches).tokens for _ in range(1000)) / (time.perf_counter() - start)
    return [
        ("one loader", f"{rate / 1e6:.1f}M tokens/s"),
        ("rank 0 of 64 reads", f"1/{bytes_read(1) / bytes_read(64):.1f} of the bytes"),
    ]


def start_and_resume_rows(data: Prepared, folder: Path) -> list[tuple[str, str]]:
    train = ["train", "--data", data.folder, "--run", folder, "--set", "train.steps=100000000"]
    starting = run("bgnmt", *train, "--stop-after", 1)
    # Training to late in an epoch would take days on a CPU, so the checkpoint is renumbered.
    checkpoints, late = (
        Checkpoints(folder / "checkpoints"),
        int(0.95 * data.manifest.rows / data.recipe.batch_rows),
    )
    kinds = [path.stem for path in checkpoints.path(1).glob("*.safetensors")]
    state = checkpoints.state(1).model_copy(update={"step": late, "updates": late})
    checkpoints.save(state, {kind: checkpoints.tensors(1, kind) for kind in kinds}, keep=2)
    resuming = run("bgnmt", *train, "--stop-after", late + 1)
    return [
        ("train: start, one update, save", f"{starting:.1f} s"),
        (f"the same from step {late:,}", f"{resuming:.1f} s"),
    ]


@click.command(cls=Command, help=__doc__)
@click.option("--train", nargs=2, type=PATH, required=True, metavar="SRC TGT")
@click.option("--pairs", type=int, help="[default: as many as the corpus has]")
def main(train: tuple[Path, Path], pairs: int | None) -> None:
    columns = read_columns(train, [])
    pairs = pairs or len(columns[0])
    with tempfile.TemporaryDirectory(dir=os.curdir) as scratch:
        folder = Path(scratch)
        corpus = write_corpus(columns, pairs, folder)
        prepare = [
            "prepare",
            "--train",
            *corpus,
            "--recipe",
            "small",
            "--set",
            "tokenizer.vocab_size=8192",
        ]
        seconds, memory = run_watching_memory(*prepare, "--out", folder / "data")
        data = Prepared(folder / "data")
        rows = [
            (f"prepare, {data.manifest.pairs:,} pairs kept", f"{seconds:.1f} s, {memory:.2f} GB")
        ]
        rows += loader_rows(data) + start_and_resume_rows(data, folder / "run")

        run("bgnmt", "consolidate", folder / "run", "--step", 1, "--out", folder / "model")
        ours = run(
            "bgnmt", *prepare[:4], "--tokenizer-from", folder / "model", "--out", folder / "again"
        )
        theirs = bare_sentencepiece(folder / "model" / data.tokenizer.file_name, corpus)
        rows.append(
            (
                "prepare, tokenizer given",
                f"{ours:.1f} s, {ours / theirs:.2f}× bare SentencePiece's time",
            )
        )

        hypotheses, reference = folder / "hypotheses", folder / "reference"
        hypotheses.write_text("".join(f"{line.lower()}\n" for line in columns[1][:3000]), "utf-8")
        reference.write_text("".join(f"{line}\n" for line in columns[1][:3000]), "utf-8")
        ours = median(
            run("bgnmt", "evaluate", "--hypotheses", hypotheses, "--reference", reference)
            for _ in range(3)
        )
        theirs = median(
            run("sacrebleu", reference, "-i", hypotheses, "-m", "bleu", "chrf") for _ in range(3)
        )
        rows.append(
            ("evaluate --hypotheses", f"{ours:.2f} s, {ours / theirs:.2f}× sacrebleu's time")
        )
    rows.append(("--help", f"{median(run('bgnmt', '--help') for _ in range(5)):.2f} s"))
    print_table(rows)


if __name__ == "__main__":
    main()
