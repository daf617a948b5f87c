"""Commands that score translations."""

import json
import logging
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
    print_table,
    read_columns,
    refuse_options,
    refuse_overwriting,
    search_options,
)
from bgnmt.cli.translating import load_translator

log = logging.getLogger(__name__)

reference_option = click.option(
    "--reference",
    "references",
    type=PATH,
    multiple=True,
    required=True,
    help="A reference translation. May be repeated.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")


@click.command(cls=Command)
@click.argument("models", nargs=-1, type=PATH, metavar="[MODEL]...")
@click.option("--source", type=PATH, help="The text for MODEL to translate.")
@click.option("--hypotheses", type=PATH, help="Translations to score, in place of a MODEL.")
@reference_option
@click.option("--confidence", is_flag=True, help="Add 95% confidence intervals.")
@click.option("--nltk", is_flag=True, help="Add NLTK's BLEU, as the published baseline used.")
@click.option("-o", "--output", "out", type=PATH, help="Keep MODEL's translations in this file.")
@click.option("--report", type=PATH, metavar="FILE", help="Write an HTML report.")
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
    report: Path | None,
    as_json: bool,
    device: str | None,
    precision: str,
    encodings: tuple[str, ...],
    **search: Any,
) -> None:
    """Score a model, or a file of translations, by BLEU and chrF."""
    from bgnmt.evaluation.metrics import corpus_scores, nltk_bleu
    from bgnmt.text.scripts import script_of_text

    if bool(models) == bool(hypotheses) or (models and not source):
        raise click.UsageError("Give MODEL with --source, or give --hypotheses.")
    if not models:
        refuse_options("without a MODEL", "out", "device", "precision", *search)
    inputs = [*filter(None, [source, hypotheses]), *references]
    refuse_overwriting(report, inputs)
    texts = read_columns(inputs, encodings)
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
        if (script := script_of_text(translations)) != script_of_text(texts[0]) and script:
            log.warning(f"{hypotheses} is in {script} letters, unlike the reference.")

    results = corpus_scores(translations, texts, confidence or bool(report)) | results
    results["sentences"] = len(translations)
    if nltk:
        results["nltk_bleu"] = nltk_bleu(translations, texts)
    click.echo(json.dumps(results, indent=2) if as_json else "\n".join(_as_text(results)))
    if report:
        from bgnmt.evaluation.report import html_report

        name = str(hypotheses or ", ".join(map(str, models)))
        with output(report, [*inputs, out]) as sink:
            sink.write(html_report(name, _as_text(results), sources, translations, texts).encode())
        log.info(f"Wrote {report}.")


@click.command(cls=Command)
@click.argument("systems", nargs=-1, required=True, type=PATH, metavar="BASELINE SYSTEM...")
@click.option("--source", type=PATH, help="The text to translate, for systems that are models.")
@reference_option
@json_option
@search_options
@model_options
@encoding_option
def compare(
    systems: tuple[Path, ...],
    source: Path | None,
    references: tuple[Path, ...],
    as_json: bool,
    device: str | None,
    precision: str,
    encodings: tuple[str, ...],
    **search: Any,
) -> None:
    """Test whether systems differ from a baseline, by the paired bootstrap.

    Each is a file of translations, or a model or run folder.
    """
    from bgnmt.evaluation.models import translate_test_set
    from bgnmt.evaluation.significance import compare_systems

    if len(systems) < 2:
        raise click.UsageError("Give at least two systems.")
    models = [path for path in systems if path.is_dir()]
    if models and not source:
        raise click.UsageError(f"{models[0]} is a model, so it needs --source.")
    if not models:
        refuse_options("unless a system is a model", "device", "precision", *search)
    files = list(
        dict.fromkeys(
            [*references, *filter(None, [source]), *(p for p in systems if p not in models)]
        )
    )
    texts = dict(zip(files, read_columns(files, encodings), strict=True))
    wanted = [texts[path] for path in references]
    for model in models:
        assert source is not None
        translator = load_translator([model], device, precision)
        texts[model] = translate_test_set(translator, texts[source], wanted[0], **search)
    results = compare_systems([(str(path), texts[path]) for path in systems], wanted)
    if as_json:
        click.echo(json.dumps(results, indent=2))
        return
    rows = [["System", "BLEU", "p", "chrF", "p"]]
    for system in results["systems"]:
        rows.append([system["name"]])
        for name in ("bleu", "chrf"):
            p_value = system[f"{name}_p_value"]
            rows[-1].append(f"{system[name]:.2f} ± {system[f'{name}_confidence']:.2f}")
            rows[-1].append("baseline" if p_value is None else f"{p_value:.3f}")
    print_table(rows)
    click.echo(
        f"A p below 0.05 is a difference that chance hardly explains. {results['signature']}"
    )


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
