"""Commands that run a model over text."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bgnmt.cli.common import (
    BEAM_SIZE,
    PATH,
    STDIN,
    Command,
    device_option,
    encoding_option,
    model_options,
    options,
    output,
    refuse_options,
    search_options,
    text_file,
)
from bgnmt.cli.data import columns_option

if TYPE_CHECKING:
    from bgnmt.translating.translator import Translator

models_argument = click.argument("models", nargs=-1, required=True, type=PATH, metavar="MODEL...")
output_option = click.option("-o", "--output", "out", type=PATH, help="[default: standard output]")
corpus_options = options(
    click.option(
        "--corpus",
        type=PATH,
        metavar="FILE",
        help="One file with both languages, in any format that `prepare` reads.",
    ),
    columns_option,
)


def load_translator(models: Iterable[Path], device: str | None, precision: str) -> "Translator":
    from bgnmt.model.memory import reuse_freed_memory
    from bgnmt.translating.translator import Translator

    reuse_freed_memory()
    return Translator.load(*models, device=device, precision=precision)


@click.command(cls=Command)
@models_argument
@click.option("-i", "--input", "source", type=PATH, help="[default: standard input]")
@output_option
@search_options
@click.option(
    "--n-best", type=BEAM_SIZE, metavar="N", help="Write N translations with scores, as JSON Lines."
)
@click.option(
    "--temperature",
    type=click.FloatRange(0.001, 100),
    help="Sample at this temperature; do not search.",
)
@click.option("--seed", type=int, default=1, show_default=True, help="For sampling.")
@model_options
@encoding_option
def translate(
    models: tuple[Path, ...],
    source: Path | None,
    out: Path | None,
    n_best: int | None,
    device: str | None,
    precision: str,
    encodings: tuple[str, ...],
    **search: Any,
) -> None:
    """Translate text, line for line.

    MODEL is a model or run folder. Several that share a tokenizer work as an ensemble.
    """
    from bgnmt.progress import Progress
    from bgnmt.text.windows import windows, with_pauses

    if not search["temperature"]:
        refuse_options("without --temperature", "seed")
    file = text_file(source, encodings)
    interactive = file.path is None and sys.stdin.isatty()
    with output(out, [file.path or STDIN]) as sink:
        translator = load_translator(models, device, precision)
        if interactive:
            groups = _prompts(translator.recipe.data.source)
        elif file.path and file.path.is_file():
            groups = windows(file.lines())
        else:
            groups = windows(with_pauses(file.lines()))
        with Progress(
            "Translating", "lines", shown=not sink.isatty() and not interactive
        ) as progress:
            for lines in groups:
                if n_best:
                    lists = translator.n_best(lines, n_best, **search)
                    results = [
                        _json({"source": line, "translations": [t._asdict() for t in best]})
                        for line, best in zip(lines, lists, strict=True)
                    ]
                else:
                    results = translator.translate(lines, **search)
                sink.write("".join(result + "\n" for result in results).encode())
                sink.flush()
                progress.advance(len(lines))


@click.command(cls=Command)
@models_argument
@click.option("--source", type=PATH, help="Sentences, one on each line.")
@click.option("--target", type=PATH, help="Their translations.")
@corpus_options
@output_option
@device_option
@encoding_option
def score(
    models: tuple[Path, ...],
    source: Path | None,
    target: Path | None,
    corpus: Path | None,
    columns: tuple[str, str] | None,
    out: Path | None,
    device: str | None,
    encodings: tuple[str, ...],
) -> None:
    """Write each pair's log-probability, as JSON Lines.

    A pair that is longer than the model's context gets null.
    """
    from bgnmt.corpora.formats import read_pairs
    from bgnmt.progress import Progress
    from bgnmt.text.windows import windows

    paths = [path for path in (source, target, corpus) if path]
    if paths not in ([source, target], [corpus]):
        raise click.UsageError("Give --source and --target, or give --corpus.")
    if not corpus:
        refuse_options("without --corpus", "columns")
    files = [text_file(path, encodings) for path in paths]
    with output(out, paths) as sink, Progress("Scoring", "pairs") as progress:
        translator = load_translator(models, device, "fp32")
        languages = translator.recipe.data.source, translator.recipe.data.target
        if all(path.is_file() for path in paths):  # a faulty file is refused before any output
            for _ in read_pairs(files, languages, columns):
                pass
        pairs = read_pairs(files, languages, columns)
        for window in windows(pairs, lambda pair: sum(map(len, pair))):
            if not progress.done:
                translator.check_sides(window, " and ".join(map(str, files)))
            for result in translator.score(*zip(*window, strict=True)):
                fields = dict.fromkeys(["log_probability", "tokens", "per_token"])
                if result:
                    log_p, tokens = result.log_probability, result.tokens
                    fields.update(log_probability=log_p, tokens=tokens, per_token=log_p / tokens)
                sink.write(f"{_json(fields)}\n".encode())
            progress.advance(len(window))
        sink.flush()


def _json(value: object) -> str:
    """Keep Cyrillic readable, but escape what some readers take for the end of a line."""
    breaks = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
    return json.dumps(value, ensure_ascii=False).translate(breaks)


def _prompts(language: str) -> Iterator[list[str]]:
    with suppress(ImportError):
        import readline  # noqa: F401  (it gives `input` editing and history)
    click.echo("Type a sentence and press Enter. Ctrl-D ends.", err=True)
    try:
        while True:
            yield [input(f"{language}> " if sys.stdout.isatty() else "")]
    except (EOFError, KeyboardInterrupt):
        click.echo(err=True)
