"""Each way to run a model over text, by the number of lines and their length.

    python tools/benchmark_models.py MODEL... --text test.bg test.en [--lines 1 --lines 100000]

"Short" lines are the shortest third of the text, and "long" ones the longest third. Where there
are too few, more are spliced from their halves. `Translator` is timed with its model loaded, and
each command from its start. The memory is that of `translate`.
"""

import tempfile
import time
from itertools import product
from pathlib import Path

import click
from timing import run, run_watching_memory, write_corpus

from bgnmt.cli.common import PATH, POSITIVE, Command, print_table, read_columns
from bgnmt.cli.translating import load_translator

WAYS = ["Translator", "translate", "score", "evaluate"]


def measure(way: str, model: Path, source: Path, target: Path) -> str:
    if way == "translate":
        return "{:.1f} s, {:.2f} GB".format(*run_watching_memory(way, model, "-i", source))
    if way == "Translator":
        translator, (lines,) = load_translator([model], None, "auto"), read_columns([source], [])
        translator.translate(lines[:1])
        start = time.perf_counter()
        translator.translate(lines)
        return f"{time.perf_counter() - start:.3g} s"
    other = "--target" if way == "score" else "--reference"
    return f"{run('bgnmt', way, model, '--source', source, other, target):.1f} s"


@click.command(cls=Command, help=__doc__)
@click.argument("models", nargs=-1, required=True, type=PATH)
@click.option("--text", nargs=2, type=PATH, required=True, metavar="SRC TGT")
@click.option("--lines", "counts", type=POSITIVE, multiple=True, default=[1, 1000])
@click.option("--way", "ways", type=click.Choice(WAYS), multiple=True, default=WAYS)
def main(
    models: tuple[Path, ...],
    text: tuple[Path, Path],
    counts: tuple[int, ...],
    ways: tuple[str, ...],
) -> None:
    pairs = sorted(zip(*read_columns(text, []), strict=True), key=lambda pair: len(pair[0]))
    thirds = {"short": pairs[: len(pairs) // 3], "long": pairs[-len(pairs) // 3 :]}
    rows = [["Model", "Lines", *ways]]
    with tempfile.TemporaryDirectory() as scratch:
        for model, count, length in product(models, counts, thirds):
            columns = list(map(list, zip(*thirds[length], strict=True)))
            files = write_corpus(columns, count, Path(scratch))
            rows.append([str(model), f"{count:,} {length}"])
            rows[-1] += [measure(way, model, *files) for way in ways]
    print_table(rows)


if __name__ == "__main__":
    main()
