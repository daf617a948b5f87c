"""Translation speed with the model loaded, beside CTranslate2 and transformers on the same weights.

    python tools/benchmark_translation.py MODEL --source test.bg [--reference test.en]

A peer runs if it is installed and the model can be exported. Every system gets the same single
sentences, and its time includes tokenizing. A peer's time is that of its best batch size.
"Alone" is the median time for one sentence. On a GPU, CTranslate2 needs CUDA 12's cuBLAS on
LD_LIBRARY_PATH, whichever CUDA torch has.
"""

import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import click
import torch

from bgnmt import Translator, UserError
from bgnmt.cli.common import PATH, Command, print_table, read_columns
from bgnmt.cli.translating import load_translator
from bgnmt.decoding.search import length_limit
from bgnmt.evaluation.metrics import corpus_scores
from bgnmt.model.export import export
from bgnmt.text.cleaning import normalize
from bgnmt.text.sentences import split_sentences

System = Callable[[list[str], int], list[str]]  # lines and a beam, to translations

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BEAMS = (1, 4)
PEER_BATCHES = {"cpu": [32, 128], "cuda": [256, 1024]}[DEVICE]


def in_batches(
    lines: list[str], tokenizer: Any, size: int, generate: Callable[..., Any]
) -> list[str]:
    """Sort by length, and give each batch the length limit that bgnmt would."""
    ids, translations = tokenizer(lines).input_ids, [""] * len(lines)
    order = sorted(range(len(lines)), key=lambda n: len(ids[n]))
    for start in range(0, len(order), size):
        batch = order[start : start + size]
        limit = length_limit(len(ids[batch[-1]]) - 1, tokenizer.model_max_length)
        texts = tokenizer.batch_decode(
            generate([ids[n] for n in batch], limit), skip_special_tokens=True
        )
        for n, text in zip(batch, texts, strict=True):
            translations[n] = text
    return translations


def bgnmt_systems(folder: Path, precision: str) -> list[System]:
    translator = load_translator([folder], DEVICE, precision)
    return [lambda lines, beam: translator.translate(lines, beam=beam, raw=True)]


def peer_systems(name: str, exported: Path, precision: str) -> list[System]:
    """Return a peer at each batch size."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(exported)
    if name == "CTranslate2":
        import ctranslate2

        kind = {"fp32": "float32", "bf16": "bfloat16", "int8": "int8"}[precision]
        generator = ctranslate2.Generator(
            str(exported / "ct2"), DEVICE, compute_type=kind, intra_threads=torch.get_num_threads()
        )

        def generate(beam: int, ids: list[list[int]], limit: int) -> Any:
            prompts = list(map(tokenizer.convert_ids_to_tokens, ids))
            results = generator.generate_batch(
                prompts, beam_size=beam, max_length=limit, include_prompt_in_result=False
            )
            return [result.sequences_ids[0] for result in results]

    else:
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        model = transformers.AutoModelForCausalLM.from_pretrained(exported, dtype=dtype).to(DEVICE)

        def generate(beam: int, ids: list[list[int]], limit: int) -> Any:
            prompts = tokenizer.pad({"input_ids": ids}, return_tensors="pt").to(DEVICE)
            tokens = model.generate(
                **prompts, num_beams=beam, max_new_tokens=limit, max_length=None
            )
            return tokens[:, prompts.input_ids.shape[1] :]

    def system(size: int, lines: list[str], beam: int) -> list[str]:
        return in_batches(lines, tokenizer, size, partial(generate, beam))

    return [partial(system, size) for size in PEER_BATCHES]


def timed(system: System, lines: list[str], beam: int) -> tuple[float, list[str]]:
    system(lines[:8], beam)
    start = time.perf_counter()
    translations = system(lines, beam)
    return time.perf_counter() - start, translations


def measure(
    name: str, folder: Path, precision: str, lines: list[str]
) -> tuple[dict[int, tuple[float, list[str]]], float]:
    """Return the seconds and translations for each beam, and the seconds for one sentence."""
    systems = (
        bgnmt_systems(folder, precision)
        if name == "bgnmt"
        else peer_systems(name, folder, precision)
    )
    by_beam = {beam: min(timed(system, lines, beam) for system in systems) for beam in BEAMS}
    return by_beam, median(timed(systems[0], [line], 1)[0] for line in lines[:21])


def available_peers(translator: Translator, exported: Path, with_generate: bool) -> list[str]:
    try:
        export(translator.folders[0], exported)
    except UserError as error:
        click.echo(f"No peers: {error}", err=True)
        return []
    if not find_spec("transformers"):
        return []
    names = ["transformers"] * with_generate
    if find_spec("ctranslate2"):
        from ctranslate2.converters import TransformersConverter

        TransformersConverter(str(exported)).convert(str(exported / "ct2"))
        names.append("CTranslate2")
    return names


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
    translator = load_translator([model], DEVICE, "fp32")
    chosen = [
        (text, row[-1])
        for row in zip(*read_columns([source, reference or source], []), strict=True)
        if len(split_sentences(text := normalize(row[0]))) == 1
        and 2 * len(translator.tokenizer.encode(text)) + 2 <= translator.context
    ][:count]
    parameters = translator.folders[0].config.parameters
    lines, references = map(list, zip(*chosen, strict=True))
    rows = [
        ["Precision", "Beam", "System", "Sentences/s", "bgnmt is", "Same text", "BLEU", "Alone"]
    ]
    # Each system gets a process of its own: two thread pools in one slow each other down.
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, max_tasks_per_child=1) as pool,
    ):
        exported = Path(scratch, "hf")
        folders = {"bgnmt": model} | dict.fromkeys(
            available_peers(translator, exported, generate), exported
        )
        for precision in ("fp32", "bf16" if DEVICE == "cuda" else "int8"):
            results = {}
            for name, folder in folders.items():
                if (name, precision) == ("transformers", "int8"):
                    continue
                try:
                    results[name] = pool.submit(measure, name, folder, precision, lines).result()
                except RuntimeError as error:
                    if name == "bgnmt":
                        raise
                    click.echo(f"{name} failed in {precision}: {error}", err=True)
            for beam, (name, (by_beam, alone)) in product(BEAMS, results.items()):
                (seconds, texts), (our_seconds, our_texts) = (
                    by_beam[beam],
                    results["bgnmt"][0][beam],
                )
                row = [precision, str(beam), name, f"{len(lines) / seconds:,.0f}"]
                row.append(f"{seconds / our_seconds:.2f}×")
                row.append(f"{sum(map(str.__eq__, texts, our_texts)) / len(lines):.1%}")
                row.append(f"{corpus_scores(texts, [references])['bleu']:.2f}" if reference else "")
                rows.append([*row, f"{1000 * alone:.0f} ms" if beam == 1 else ""])

    device = (
        torch.cuda.get_device_name() if DEVICE == "cuda" else f"{torch.get_num_threads()} CPU cores"
    )
    click.echo(f"{len(lines):,} sentences, {parameters:,} parameters, {device}")
    print_table(rows)


if __name__ == "__main__":
    main()
