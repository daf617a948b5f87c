"""Translation speed with the model loaded, beside CTranslate2 and transformers.

    python tools/benchmark_translation.py MODEL --source test.bg [--reference test.en]

A peer runs if it is installed and the model exports as a Llama. It has the same weights, but for
CTranslate2's encoder-decoder, which has as many. Every system gets the same single sentences, and
its time includes tokenizing. A peer's time is that of its best batch size. "bgnmt is" sets bgnmt's
best precision against each row, and "Alone" is the median time for one sentence. On a GPU,
CTranslate2 needs CUDA 12's cuBLAS on LD_LIBRARY_PATH, whichever CUDA torch has.
"""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click
import torch
from translation_peers import DEVICE, ENCODER_DECODER, SAME_WEIGHTS, System, convert, peer_systems

from bgnmt import Translator, UserError
from bgnmt.cli.common import PATH, Command, print_table, read_columns
from bgnmt.cli.translating import load_translator
from bgnmt.evaluation.metrics import corpus_scores
from bgnmt.model.export import CODE, export
from bgnmt.text.cleaning import normalize
from bgnmt.text.sentences import split_sentences

BEAMS = (1, 4)
PRECISIONS = {"cpu": ("fp32", "int8"), "cuda": ("fp32", "bf16")}[DEVICE]
TIMED_ALONE = 21


class Timing(NamedTuple):
    """One system's results, at one precision."""

    by_beam: dict[int, tuple[float, list[str]]]  # seconds, and the translations
    alone: float  # seconds


def timed(system: System, lines: list[str], beam: int) -> tuple[float, list[str]]:
    start = time.perf_counter()
    translations = system(lines, beam)
    return time.perf_counter() - start, translations


def measure(name: str, folder: Path, precision: str, lines: list[str], ratio: float) -> Timing:
    if name == "bgnmt":
        translator = load_translator([folder], DEVICE, precision)
        systems: list[System] = [lambda some, beam: translator.translate(some, beam=beam, raw=True)]
    else:
        systems = peer_systems(name, folder, precision, ratio)
    systems[0](lines[:4], max(BEAMS))
    by_beam = {beam: min(timed(system, lines, beam) for system in systems) for beam in BEAMS}
    return Timing(by_beam, median(timed(systems[0], [line], 1)[0] for line in lines[:TIMED_ALONE]))


def available_peers(translator: Translator, exported: Path, with_generate: bool) -> list[str]:
    try:
        export(translator.folders[0], exported)
    except UserError as error:
        click.echo(f"No peers: {error}", err=True)
        return []
    if not find_spec("transformers") or (exported / CODE.name).exists():
        return []
    names = ["transformers"] if with_generate else []
    if find_spec("ctranslate2"):
        convert(exported, translator.recipe.model, translator.tokenizer.pieces)
        names += [SAME_WEIGHTS, ENCODER_DECODER]
    return names


def table(timings: dict[tuple[str, str], Timing], references: list[str] | None) -> list[list[str]]:
    rows = [["Beam", "System", "Precision", "Sentences/s", "bgnmt is", "BLEU", "Alone"]]
    for beam, ((name, precision), timing) in product(BEAMS, timings.items()):
        seconds, texts = timing.by_beam[beam]
        ours = min(timings["bgnmt", each].by_beam[beam][0] for each in PRECISIONS)
        bleu = ""
        if references and name != ENCODER_DECODER:
            bleu = f"{corpus_scores(texts, [references])['bleu']:.2f}"
        speed = [f"{len(texts) / seconds:,.1f}", f"{seconds / ours:.2f}×"]
        alone = f"{1000 * timing.alone:.0f} ms" if beam == 1 else ""
        rows.append([str(beam), name, precision, *speed, bleu, alone])
    return rows


@click.command(cls=Command, help=__doc__)
@click.argument("model", type=PATH)
@click.option("--source", type=PATH, required=True)
@click.option("--reference", type=PATH, help="Also give each system's BLEU.")
@click.option("--lines", "count", default=3000, show_default=True)
@click.option(
    "--generate/--no-generate",
    default=DEVICE == "cuda",
    help="Time transformers too. It is slow on a CPU.",
)
def main(model: Path, source: Path, reference: Path | None, count: int, generate: bool) -> None:
    translator = load_translator([model], DEVICE, "auto")
    encode = translator.tokenizer.encode
    chosen = [
        (text, row[-1])
        for row in zip(*read_columns([source, reference or source], []), strict=True)
        if len(split_sentences(text := normalize(row[0]))) == 1
        and 2 * len(encode(text)) + 2 <= translator.context
    ][:count]
    lines, references = map(list, zip(*chosen, strict=True))
    written = sum(best.tokens for (best,) in translator.n_best(lines[:200], 1, beam=1, raw=True))
    ratio = written / sum(len(encode(line)) + 2 for line in lines[:200])

    timings = {}
    # Each system gets a process of its own: two thread pools in one slow each other down.
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, max_tasks_per_child=1) as pool,
    ):
        exported = Path(scratch, "hf")
        peers = dict.fromkeys(available_peers(translator, exported, generate), exported)
        for (name, folder), precision in product(({"bgnmt": model} | peers).items(), PRECISIONS):
            if (name, precision) == ("transformers", "int8"):
                continue
            try:
                job = pool.submit(measure, name, folder, precision, lines, ratio)
                timings[name, precision] = job.result()
            except RuntimeError as error:
                if name == "bgnmt":
                    raise
                click.echo(f"{name} failed in {precision}: {error}", err=True)

    cores = f"{torch.get_num_threads()} CPU cores"
    device = torch.cuda.get_device_name() if DEVICE == "cuda" else cores
    parameters = translator.folders[0].config.parameters
    click.echo(f"{len(lines):,} sentences, {parameters:,} parameters, {device}")
    print_table(table(timings, references if reference else None))


if __name__ == "__main__":
    main()
