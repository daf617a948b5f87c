"""Spoil 30% of a clean corpus, and count what `bgnmt filter` removes of each kind of noise.

    python tools/benchmark_filter.py --train clean.bg clean.en --foreign text.de --out DIR [MODEL]

DIR gets the noisy corpus and, with a MODEL, the filtered one, so that both can be trained on.
"""

import json
import random
from collections import Counter
from pathlib import Path

import click
from timing import run

from bgnmt.cli.common import PATH, Command, print_table, read_columns

KINDS = ["misaligned", "half-cut", "wrong language", "copied"]
NOISE = 0.3


def spoil(pairs: list[tuple[str, str]], foreign: list[str]) -> list[tuple[str, str, str]]:
    """Return each pair's kind of noise, or "clean", with its source and its target."""
    rng = random.Random(0)

    def of_like_length(lines: list[str], line: str) -> str:
        """Choose another line whose length does not give it away."""
        others = [other for other in rng.sample(lines, 20) if other != line]
        return min(others, key=lambda other: abs(len(other) - len(line)))

    targets, rows = [target for _, target in pairs], []
    for source, target in pairs:
        kind = rng.choice(KINDS) if rng.random() < NOISE else "clean"
        if kind == "misaligned":
            target = of_like_length(targets, target)
        elif kind == "half-cut":
            words = target.split()
            target = " ".join(words[: max(1, len(words) // 2)])
        elif kind == "wrong language":
            target = of_like_length(foreign, target)
        elif kind == "copied":
            source = target = rng.choice([source, target])
        rows.append((kind, source, target))
    return rows


@click.command(cls=Command, help=__doc__)
@click.argument("model", type=PATH, required=False)
@click.option("--train", nargs=2, type=PATH, required=True, metavar="SRC TGT")
@click.option("--foreign", type=PATH, required=True, help="Lines in a third language.")
@click.option("--out", type=PATH, required=True)
def main(model: Path | None, train: tuple[Path, Path], foreign: Path, out: Path) -> None:
    pairs = list(dict.fromkeys(zip(*read_columns(train, []), strict=True)))
    kinds, *sides = zip(*spoil(pairs, read_columns([foreign], [])[0]), strict=True)
    out.mkdir(parents=True, exist_ok=True)
    noisy = [out / "noisy.source", out / "noisy.target"]
    for path, lines in zip(noisy, sides, strict=True):
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    if not model:
        return
    kept, dropped = [out / "kept.source", out / "kept.target"], out / "dropped.jsonl"
    run("bgnmt", "filter", model, "--train", *noisy, "-o", *kept, "--dropped", dropped)
    with dropped.open(encoding="utf-8", newline="\n") as file:
        removed = Counter(kinds[json.loads(line)["pair"] - 1] for line in file)
    rows = [
        (kind, f"{total:,}", f"{removed[kind] / total:.1%}")
        for kind, total in sorted(Counter(kinds).items())
    ]
    print_table([("Kind", "Pairs", "Removed"), *rows])


if __name__ == "__main__":
    main()
