"""Training speed in real tokens a second, beside a plain PyTorch loop and any peers.

    python tools/benchmark_training.py --train train.bg train.en [--eole BIN] [--sockeye BIN]

The first fifth of each system's updates is warm-up, and is not counted. bgnmt runs as `bgnmt train`
does. Its rate is the median of the other four fifths, since a rare shape may compile in one.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import click
import torch
import torch.nn.functional as F
from peers import Workload, eole_pairs_per_second, sockeye_pairs_per_second
from torch import Tensor, nn

from bgnmt.cli.common import PATH, Command, print_table, set_option
from bgnmt.corpora.inputs import Corpus, Inputs
from bgnmt.data.packing import join_pair
from bgnmt.data.prepare import prepare
from bgnmt.data.prepared import Prepared
from bgnmt.recipe import Recipe, load_settings, overlay, parse_assignments
from bgnmt.runs.metrics import read_metrics
from bgnmt.text.cleaning import normalize
from bgnmt.text.reading import TextFile, aligned_lines
from bgnmt.text.tokenizers import PAD, WordTokenizer


class PlainModel(nn.Module):
    """The published baseline as a student would write it, from torch's own layers."""

    def __init__(self, recipe: Recipe, vocab_size: int) -> None:
        super().__init__()
        shape = recipe.model
        self.tokens = nn.Embedding(vocab_size, shape.width)
        self.positions = nn.Embedding(recipe.data.context, shape.width)
        nn.init.normal_(self.tokens.weight, std=0.02)
        layer = nn.TransformerEncoderLayer(
            shape.width, shape.heads, shape.feed_forward, shape.dropout, "gelu", batch_first=True
        )
        layer.self_attn.dropout = layer.dropout.p = 0.0  # the baseline has no dropout in these
        self.layers = nn.TransformerEncoder(layer, shape.layers, enable_nested_tensor=False)

    def forward(self, ids: Tensor) -> Tensor:
        length = ids.shape[1]
        mask = nn.Transformer.generate_square_subsequent_mask(length, ids.device)
        x = self.layers(self.tokens(ids) + self.positions.weight[:length], mask, is_causal=True)
        return F.linear(x, self.tokens.weight)


def plain_tokens_per_second(work: Workload) -> float:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = PlainModel(work.recipe, work.vocab_size).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    size = round(work.recipe.train.batch_tokens / work.tokens_per_pair)
    pairs = itertools.cycle(torch.tensor(join_pair(*pair)) for pair in work.pairs)
    for update in range(work.updates):
        if update in (0, work.warm_up):
            start, tokens = time.perf_counter(), 0
        batch = list(itertools.islice(pairs, size))
        ids = nn.utils.rnn.pad_sequence(batch, batch_first=True, padding_value=PAD).to(device)
        loss = F.cross_entropy(
            model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten(), ignore_index=PAD
        )
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 3.0)
        optimizer.step()
        loss.item()
        tokens += sum(map(len, batch))
    return tokens / (time.perf_counter() - start)


def run_bgnmt(work: Workload, config: str) -> tuple[float, float, float]:
    """Return tokens a second, MFU, and the seconds from the command's start to the first update."""
    run, start = work.folder / "run", time.time()
    command = [sys.executable, "-m", "bgnmt", "train", "--data", str(work.folder / "data")]
    command += ["--run", str(run), "--deepspeed_config", config, "--stop-after", str(work.updates)]
    subprocess.run(command, check=True)
    records = read_metrics(run / "metrics.jsonl")
    timed = [record for record in records if record["step"] > work.warm_up]
    rate, mfu = (median(r[name] for r in timed) for name in ("tokens_per_second", "mfu"))
    return rate, mfu, records[0]["time"] - start


def padded_vocabulary(pairs: list[tuple[str, ...]], min_count: int, size: int) -> WordTokenizer:
    """Add unused words, so that a small corpus gives the output layer its published size."""
    counts = Counter(" ".join(itertools.chain.from_iterable(pairs)).split())
    missing = size - WordTokenizer.learn(counts, min_count).size
    return WordTokenizer.learn(
        counts + Counter({f"unused{n}": min_count for n in range(missing)}), min_count
    )


@click.command(cls=Command, help=__doc__)
@click.option("--train", nargs=2, type=PATH, required=True, metavar="SRC TGT")
@click.option("--recipe", "name", default="reference", show_default=True)
@set_option
@click.option(
    "--words", default=45568, show_default=True, help="The least size of a word vocabulary."
)
@click.option("--batch-tokens", type=int, help="[default: 16384 on a GPU, 1024 on a CPU]")
@click.option("--updates", type=click.IntRange(min=10), help="[default: 500 on a GPU, 50 on a CPU]")
@click.option("--deepspeed_config", default="zero2", show_default=True)
@click.option("--eole", type=PATH, help="The `eole` program, in an environment of its own.")
@click.option("--sockeye", type=PATH, help="The `sockeye-train` program, likewise.")
def main(
    train: tuple[Path, Path],
    name: str,
    assignments: tuple[str, ...],
    words: int,
    batch_tokens: int | None,
    updates: int | None,
    deepspeed_config: str,
    eole: Path | None,
    sockeye: Path | None,
) -> None:
    on_gpu = torch.cuda.is_available()
    updates = updates or (500 if on_gpu else 50)
    changes = parse_assignments(assignments) | {
        "train.batch_tokens": batch_tokens or (16384 if on_gpu else 1024),
        "train.steps": 10**6,  # far enough for no validation to fall among the timed updates
        "train.log_every": updates // 5,
        "train.save_minutes": 10**6,
    }
    recipe = Recipe.resolve(overlay(load_settings(name), changes))
    files = tuple(map(TextFile, train))
    text = [tuple(map(normalize, pair)) for pair in itertools.islice(aligned_lines(files), 200_000)]
    is_word = recipe.tokenizer.kind == "word"
    tokenizer = padded_vocabulary(text, recipe.tokenizer.min_count, words) if is_word else None

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        prepare(
            Inputs([Corpus(files)]), folder / "data", name, load_settings(name), changes, tokenizer
        )
        known = Prepared(folder / "data").tokenizer
        pairs = [(known.encode(source), known.encode(target)) for source, target in text]
        pairs = [p for p in pairs if all(p) and len(join_pair(*p)) <= recipe.data.context]
        work = Workload(recipe, known.size, pairs, updates, folder, on_gpu)

        ours, mfu, first_update = run_bgnmt(work, deepspeed_config)
        rates = {"bgnmt": ours}
        if name == "reference":  # the others are set up in its shape
            rates["plain padded PyTorch, fp32"] = plain_tokens_per_second(work)
            torch.cuda.empty_cache()
            if eole:
                rates["Eole"] = eole_pairs_per_second(eole, work) * work.tokens_per_pair
            if sockeye:
                rates["Sockeye"] = sockeye_pairs_per_second(sockeye, work) * work.tokens_per_pair

    device = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU cores"
    click.echo(
        f"{name}, {known.size:,} outputs, {recipe.train.batch_tokens:,} tokens an update, {device}"
    )
    rows = [(system, f"{rate:,.0f}", f"{ours / rate:.2f}×") for system, rate in rates.items()]
    print_table([("System", "Tokens/s", "bgnmt is"), *rows])
    click.echo(
        f"MFU {mfu:.1%}. From the command's start to the first update: {first_update:.1f} s."
    )


if __name__ == "__main__":
    main()
