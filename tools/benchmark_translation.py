"""Translation speed with the model loaded, beside CTranslate2 and transformers on the same weights.

    python tools/benchmark_translation.py MODEL --source test.bg [--reference test.en]

A peer runs if it is installed and the model can be exported. Every system gets the same single
sentences, and its time includes tokenizing. A peer's time is that of its best batch size.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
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


def peers(
    exported: Path, precision: str, with_generate: bool
) -> Iterator[tuple[str, list[System]]]:
    import transformers

    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(exported)

    def batched(generate: Callable[..., Any]) -> list[System]:
        def system(size: int, lines: list[str], beam: int) -> list[str]:
            return in_batches(lines, tokenizer, size, partial(generate, beam))

        return [partial(system, size) for size in PEER_BATCHES]

    if find_spec("ctranslate2"):
        import ctranslate2

        converted = ctranslate2.converters.TransformersConverter(str(exported)).convert(
            str(exported / "ct2"), force=True
        )
        kind = {"fp32": "float32", "bf16": "bfloat16", "int8": "int8"}[precision]
        generator = ctranslate2.Generator(
            converted, DEVICE, compute_type=kind, intra_threads=torch.get_num_threads()
        )

        def ctranslate(beam: int, ids: list[list[int]], limit: int) -> list[list[int]]:
            prompts = list(map(tokenizer.convert_ids_to_tokens, ids))
            results = generator.generate_batch(
                prompts, beam_size=beam, max_length=limit, include_prompt_in_result=False
            )
            return [result.sequences_ids[0] for result in results]

        yield "CTranslate2", batched(ctranslate)

    if with_generate and precision != "int8":
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        model = transformers.AutoModelForCausalLM.from_pretrained(exported, dtype=dtype).to(DEVICE)

        def generate(beam: int, ids: list[list[int]], limit: int) -> Any:
            prompts = tokenizer.pad({"input_ids": ids}, return_tensors="pt").to(DEVICE)
            tokens = model.generate(
                **prompts, num_beams=beam, max_new_tokens=limit, max_length=None
            )
            return tokens[:, prompts.input_ids.shape[1] :]

        yield "transformers", batched(generate)


def timed(system: System, lines: list[str], beam: int) -> tuple[float, list[str]]:
    system(lines[:8], beam)
    start = time.perf_counter()
    translations = system(lines, beam)
    return time.perf_counter() - start, translations


def ours(translator: Translator) -> System:
    return lambda lines, beam: translator.translate(lines, beam=beam)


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
    rows = [["Precision", "Beam", "System", "Sentences/s", "bgnmt is", "Same text", "BLEU"]]
    latencies = []

    with tempfile.TemporaryDirectory() as scratch:
        exported = Path(scratch, "hf")
        try:
            export(translator.folders[0], exported)
        except UserError as error:
            click.echo(f"No peers: {error}", err=True)
        for precision in ("fp32", "bf16" if DEVICE == "cuda" else "int8"):
            system = ours(load_translator([model], DEVICE, precision))
            systems = {"bgnmt": [system]}
            if exported.exists() and find_spec("transformers"):
                systems.update(peers(exported, precision, generate))
            for beam in (1, 4):
                results = {
                    name: min(timed(s, lines, beam) for s in each) for name, each in systems.items()
                }
                our_seconds, our_texts = results["bgnmt"]
                for name, (seconds, texts) in results.items():
                    same = sum(map(str.__eq__, texts, our_texts)) / len(lines)
                    bleu = f"{corpus_scores(texts, [references])['bleu']:.2f}" if reference else ""
                    speed = [f"{len(lines) / seconds:,.0f}", f"{seconds / our_seconds:.2f}×"]
                    rows.append([precision, str(beam), name, *speed, f"{same:.1%}", bleu])
            one = median(timed(system, [line], 1)[0] for line in lines[:40])
            latencies.append(f"{1000 * one:.0f} ms in {precision}")

    device = (
        torch.cuda.get_device_name() if DEVICE == "cuda" else f"{torch.get_num_threads()} CPU cores"
    )
    click.echo(f"{len(lines):,} sentences, {parameters:,} parameters, {device}")
    print_table(rows)
    click.echo(f"One sentence, greedy, median: {', '.join(latencies)}.")


if __name__ == "__main__":
    main()
