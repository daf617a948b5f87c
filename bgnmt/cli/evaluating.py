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
    options,
    output,
    print_table,
    refuse_options,
    refuse_overwriting,
    search_options,
    text_file,
    to_option,
)
from bgnmt.cli.data import columns_option
from bgnmt.cli.translating import corpus_file_option, load_translator

log = logging.getLogger(__name__)

test_set_options = options(
    click.option("--source", type=PATH, help="The text that is translated."),
    click.option(
        "--reference",
        "references",
        type=PATH,
        multiple=True,
        help="A reference translation. May be repeated.",
    ),
    corpus_file_option,
    columns_option,
    to_option,
    click.option("--ter", is_flag=True, help="Add TER, which is slow."),
    click.option("--json", "as_json", is_flag=True, help="Print the results as JSON."),
)


@click.command(cls=Command)
@click.argument("models", nargs=-1, type=PATH, metavar="[MODEL]...")
@click.option("--hypotheses", type=PATH, help="Translations to score, in place of a MODEL.")
@test_set_options
@click.option("--confidence", is_flag=True, help="Add 95% confidence intervals.")
@click.option("--nltk", is_flag=True, help="Add NLTK's BLEU, as the published baseline used.")
@click.option(
    "--change",
    "changes",
    type=click.Choice(["capitals", "unpunctuated", "typos"]),
    multiple=True,
    help="Also score MODEL on the source changed in this way. May be repeated.",
)
@click.option("-o", "--output", "out", type=PATH, help="Keep MODEL's translations in this file.")
@click.option("--report", type=PATH, metavar="FILE", help="Write an HTML report.")
@search_options
@model_options
@encoding_option
def evaluate(
    models: tuple[Path, ...],
    hypotheses: Path | None,
    source: Path | None,
    references: tuple[Path, ...],
    corpus: Path | None,
    confidence: bool,
    out: Path | None,
    report: Path | None,
    as_json: bool,
    device: str | None,
    precision: str,
    encodings: tuple[str, ...],
    **given: Any,
) -> None:
    """Score a model, or a file of translations, and count its faults."""
    from bgnmt.evaluation import systems

    if bool(models) == bool(hypotheses) or (models and not (source or corpus)):
        raise click.UsageError("Give MODEL with --source or --corpus, or give --hypotheses.")
    if not models:
        needs_model = ("out", "device", "precision", "changes", "beam", "length_penalty", "raw")
        refuse_options("without a MODEL", *needs_model)
    inputs = [source, hypotheses, corpus, *references]
    refuse_overwriting(report, inputs)
    if report and out and report.resolve() == out.resolve():
        raise click.UsageError("--report and --output name the same file.")
    with output(out or Path(os.devnull), inputs) as sink:
        evaluation = systems.evaluate(
            load_translator(models, device, precision) if models else None,
            hypotheses=hypotheses and text_file(hypotheses, encodings),
            source=source and text_file(source, encodings),
            references=[text_file(path, encodings) for path in references],
            corpus=corpus and text_file(corpus, encodings),
            confidence=confidence or bool(report),
            **{name: value for name, value in given.items() if value is not None},
        )
        sink.write("".join(line + "\n" for line in evaluation.translations).encode())
    click.echo(json.dumps(evaluation.results, indent=2) if as_json else evaluation)
    if report:
        from bgnmt.evaluation.report import html_report

        with output(report, inputs) as sink:
            name = str(hypotheses or ", ".join(map(str, models)))
            sink.write(html_report(name, evaluation).encode(errors="backslashreplace"))
        log.info(f"Wrote {report}.")


@click.command(cls=Command)
@click.argument("systems", nargs=-1, required=True, type=PATH, metavar="BASELINE SYSTEM...")
@test_set_options
@search_options
@model_options
@encoding_option
def compare(
    systems: tuple[Path, ...],
    source: Path | None,
    references: tuple[Path, ...],
    corpus: Path | None,
    columns: tuple[str, str] | None,
    to: str | None,
    ter: bool,
    as_json: bool,
    device: str | None,
    precision: str,
    encodings: tuple[str, ...],
    **search: Any,
) -> None:
    """Test whether systems differ from a baseline, by the paired bootstrap.

    Each is a file of translations, or a model or run folder.
    """
    from bgnmt.evaluation.metrics import LABELS, bleu_tokenizer
    from bgnmt.evaluation.models import translate_test_set
    from bgnmt.evaluation.significance import compare_systems
    from bgnmt.evaluation.systems import metric_names, usual_languages
    from bgnmt.evaluation.texts import read_texts

    if len(systems) < 2:
        raise click.UsageError("Give at least two systems.")
    folders = [path for path in systems if path.is_dir()]
    files = [path for path in systems if not path.is_dir()]
    if folders and not (source or corpus):
        raise click.UsageError(f"{folders[0]} is a model, so it needs --source or --corpus.")
    if not folders:
        refuse_options("unless a system is a model", "device", "precision", *search)
    models = {path: load_translator([path], device, precision) for path in folders}
    languages = models[folders[0]].direction(to) if models else usual_languages(to)
    texts = read_texts(
        source and text_file(source, encodings),
        [text_file(path, encodings) for path in references],
        [text_file(path, encodings) for path in files],
        corpus and text_file(corpus, encodings),
        languages,
        columns,
    )
    translations = dict(zip(files, texts.systems, strict=True))
    for path, model in models.items():
        translations[path] = translate_test_set(
            model, texts.sources, texts.references[0], to=languages[1], **search
        )
    names = metric_names(ter)
    results = compare_systems(
        [(str(path), translations[path]) for path in systems],
        texts.references,
        names,
        bleu_tokenizer(languages[1], texts.references[0]),
    )
    if as_json:
        click.echo(json.dumps(results, indent=2))
        return
    rows = [["System", *(cell for name in names for cell in (LABELS[name], "p"))]]
    for system in results["systems"]:
        row = [system["name"]]
        for name in names:
            p_value = system[f"{name}_p_value"]
            row.append(f"{system[name]:.2f} ± {system[f'{name}_confidence']:.2f}")
            row.append("baseline" if p_value is None else f"{p_value:.3f}")
        rows.append(row)
    print_table(rows)
    click.echo(
        f"A p below 0.05 is a difference that chance hardly explains. {results['signature']}"
    )
