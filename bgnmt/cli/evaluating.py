"""Commands that score translations."""

import json
import os
from pathlib import Path
from typing import Any

import click

from bgnmt.cli.common import (
    PATH,
    Command,
    encoding_option,
    model_options,
    output,
    search_options,
    text_file,
)
from bgnmt.cli.translating import load_translator
from bgnmt.errors import UserError

reference_option = click.option(
    "--reference", "references", type=PATH, multiple=True, required=True,
    help="A reference translation. May be repeated.",
)  # fmt: skip
json_option = click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")


@click.command(cls=Command)
@click.argument("models", nargs=-1, type=PATH, metavar="[MODEL]...")
@click.option("--source", type=PATH, help="The text for MODEL to translate.")
@click.option("--hypotheses", type=PATH, help="Translations to score, in place of a MODEL.")
@reference_option
@click.option("--confidence", is_flag=True, help="Add 95% confidence intervals.")
@click.option("--nltk", is_flag=True, help="Add NLTK's BLEU, as the published baseline used.")
@click.option("-o", "--output", "out", type=PATH, help="Keep MODEL's translations in this file.")
@json_option
@search_options
@model_options
@encoding_option
def evaluate(
    models: tuple[Path, ...],
    source: Path | None,
    hypotheses: Path | None,
    references: tuple[Path, ...],
    confidence: bool,
    nltk: bool,
    out: Path | None,
    as_json: bool,
    device: str | None,
    precision: str,
    encodings: tuple[str, ...],
    **search: Any,
) -> None:
    """Score a model, or a file of translations, by BLEU and chrF."""
    from bgnmt.evaluation.metrics import corpus_scores, nltk_bleu

    if bool(models) == bool(hypotheses) or (models and not source):
        raise click.UsageError("Give MODEL with --source, or give --hypotheses.")
    if out and not models:
        raise click.UsageError("--output keeps a MODEL's translations, and there is no MODEL.")
    inputs = [*filter(None, [source, hypotheses]), *references]
    texts = _read_columns(inputs, encodings)
    sources = texts.pop(0) if source else []
    results: dict[str, Any] = {}
    if models:
        from bgnmt.evaluation.models import assess

        with output(out or Path(os.devnull), inputs) as sink:
            translator = load_translator(models, device, precision)
            translations, results = assess(translator, sources, texts[0], **search)
            sink.write("".join(line + "\n" for line in translations).encode())
    else:
        translations = texts.pop(0)

    results = corpus_scores(translations, texts, confidence) | results
    results["sentences"] = len(translations)
    if nltk:
        results["nltk_bleu"] = nltk_bleu(translations, texts)
    click.echo(json.dumps(results, indent=2) if as_json else "\n".join(_as_text(results)))


def _read_columns(paths: list[Path], encodings: tuple[str, ...]) -> list[list[str]]:
    from bgnmt.text.reading import aligned_lines

    rows = list(aligned_lines([text_file(path, encodings) for path in paths]))
    if not rows:
        raise UserError(f"There is no text in {paths[0]}.")
    return [list(column) for column in zip(*rows, strict=True)]


def _as_text(results: dict[str, Any]) -> list[str]:
    lines = []
    for label, name, signature in [
        ("BLEU", "bleu", "signature"),
        ("chrF", "chrf", "chrf_signature"),
    ]:
        interval = (
            f" ± {results[f'{name}_confidence']:.2f}" if f"{name}_confidence" in results else ""
        )
        lines.append(f"{label} {results[name]:.2f}{interval}  {results[signature]}")
    others = {
        "nltk_bleu": "NLTK BLEU {:.2f}  (not comparable with sacreBLEU's)",
        "perplexity": "Perplexity {:.2f} over the target",
        "sequence_perplexity": "Perplexity {:.2f} over source and target",
        "bits_per_character": "Bits per character {:.3f}",
        "seen_in_training": "Seen in training: {} of these source sentences",
        "synthetic": "The model was trained on the built-in synthetic sample, not on real text.",
    }
    return lines + [
        text.format(results[name]) for name, text in others.items() if results.get(name)
    ]
