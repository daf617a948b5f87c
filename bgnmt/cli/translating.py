"""Commands that run a model over text."""

import json
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from bgnmt.cli.common import (
    BEAM_SIZE,
    PATH,
    POSITIVE,
    STDIN,
    Command,
    device_option,
    encoding_option,
    model_options,
    output,
    refuse_options,
    search_options,
    text_file,
    to_option,
)
from bgnmt.cli.data import columns_option

if TYPE_CHECKING:
    from bgnmt.text.reading import TextFile
    from bgnmt.translating.translator import Translator

log = logging.getLogger(__name__)

FORMATS = ["text", "paragraphs", "markdown", "html", "srt", "po", "table"]
WRAPPED = (
    "This text seems to be wrapped in mid-sentence, and each line is translated alone. "
    "--format paragraphs joins the lines, and translates them much better."
)

models_argument = click.argument("models", nargs=-1, required=True, type=PATH, metavar="MODEL...")
output_option = click.option("-o", "--output", "out", type=PATH, help="[default: standard output]")
glossary_option = click.option(
    "--glossary", type=PATH, metavar="FILE", help="A table of terms, and the translations to use."
)
corpus_file_option = click.option(
    "--corpus",
    type=PATH,
    metavar="FILE",
    help="One file with both languages, in any format that `prepare` reads.",
)


def load_translator(models: Iterable[Path], device: str | None, precision: str) -> "Translator":
    """Load the models, in a process that is given over to running them."""
    from bgnmt.model.memory import reuse_freed_memory
    from bgnmt.translating.translator import Translator

    reuse_freed_memory()
    return Translator.load(*models, device=device, precision=precision)


@click.command(cls=Command)
@models_argument
@click.option("-i", "--input", "source", type=PATH, help="[default: standard input]")
@output_option
@to_option
@glossary_option
@click.option(
    "--format",
    type=click.Choice(FORMATS),
    help="By default the extension of -i decides, and other input is text, line for line.",
)
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="HEADER",
    help="A table's column to translate. May be repeated.",
)
@search_options
@click.option(
    "--n-best",
    type=BEAM_SIZE,
    metavar="N",
    help="Write N translations with their scores and doubts, as JSON Lines.",
)
@click.option(
    "--temperature",
    type=click.FloatRange(0.001, 100),
    help="Sample at this temperature; do not search.",
)
@click.option("--top-k", type=POSITIVE, metavar="K", help="Sample among the K likeliest tokens.")
@click.option(
    "--top-p",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="P",
    help="Sample among the likeliest tokens that together have this probability.",
)
@click.option("--seed", type=int, default=1, show_default=True, help="For sampling.")
@model_options
@encoding_option
def translate(
    models: tuple[Path, ...],
    source: Path | None,
    out: Path | None,
    glossary: Path | None,
    format: str | None,
    columns: tuple[str, ...],
    n_best: int | None,
    device: str | None,
    precision: str,
    encodings: tuple[str, ...],
    **search: Any,
) -> None:
    """Translate text line for line, or the prose of a document.

    MODEL is a model or run folder. Several that share a tokenizer work as an ensemble.
    """
    from bgnmt.translating.documents import format_of

    if not any(search[name] for name in ("temperature", "top_k", "top_p")):
        refuse_options("without --temperature, --top-k or --top-p", "seed")
    file = text_file(source, encodings)
    format = format or ("table" if columns else format_of(file))
    if format != "table":
        refuse_options(f"in the format {format}", "columns")
    if format != "text":
        refuse_options(f"in the format {format}. It needs --format text", "n_best")
    with output(out, [file.path or STDIN, glossary]) as sink:
        translator = load_translator(models, device, precision)
        translator.direction(search["to"])  # a wrong language is refused before any input is read
        if glossary:
            search["glossary"] = translator.glossary(text_file(glossary, encodings), search["to"])
        if format == "text":
            _translate_lines(translator, file, sink, n_best, search)
        else:
            _translate_document(translator, file, sink, format, columns, search)


def _translate_lines(
    translator: "Translator",
    file: "TextFile",
    sink: IO[bytes],
    n_best: int | None,
    search: dict[str, Any],
) -> None:
    from bgnmt.progress import Progress
    from bgnmt.text.windows import windows, with_pauses
    from bgnmt.translating.documents.paragraphs import looks_wrapped
    from bgnmt.translating.doubts import log_doubts

    interactive = file.path is None and sys.stdin.isatty()
    if interactive:
        groups = _prompts(translator.direction(search["to"])[0])
    elif file.path and file.path.is_file():
        groups = windows(file.lines())
    else:
        groups = windows(with_pauses(file.lines()))
    has_advised = False
    with Progress("Translating", "lines", shown=not sink.isatty() and not interactive) as progress:
        for lines in groups:
            if not has_advised and looks_wrapped(lines):
                log.warning(WRAPPED)
                has_advised = True
            lists = translator.n_best(lines, n_best or 1, **search)
            for line, best in zip(lines, lists, strict=True):
                record = {"source": line, "translations": [each._asdict() for each in best]}
                sink.write(f"{_json(record) if n_best else best[0].text}\n".encode())
            sink.flush()
            numbered = enumerate(lists, start=progress.done + 1)
            log_doubts([(number, doubt) for number, best in numbered for doubt in best[0].doubts])
            progress.advance(len(lines))


def _translate_document(
    translator: "Translator",
    file: "TextFile",
    sink: IO[bytes],
    format: str,
    columns: tuple[str, ...],
    search: dict[str, Any],
) -> None:
    from bgnmt.progress import Progress
    from bgnmt.translating.documents import read_document, translate_document
    from bgnmt.translating.doubts import log_doubts

    text = read_document(file)
    with Progress("Translating", "passages") as progress:
        document = translate_document(
            translator, text, format, columns=columns, progress=progress.advance, **search
        )
    sink.write(document.text.encode())
    sink.flush()
    log_doubts(document.doubts)


@click.command(cls=Command)
@models_argument
@click.option("--source", type=PATH, help="Sentences, one on each line.")
@click.option("--target", type=PATH, help="Their translations.")
@corpus_file_option
@columns_option
@to_option
@output_option
@device_option
@encoding_option
def score(
    models: tuple[Path, ...],
    source: Path | None,
    target: Path | None,
    corpus: Path | None,
    columns: tuple[str, str] | None,
    to: str | None,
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
        languages = translator.direction(to)
        if all(path.is_file() for path in paths):  # a faulty file is refused before any output
            for _ in read_pairs(files, languages, columns):
                pass
        pairs = read_pairs(files, languages, columns)
        for window in windows(pairs, lambda pair: sum(map(len, pair))):
            if not progress.done:
                translator.check_sides(window, " and ".join(map(str, files)), to)
            sources, targets = zip(*window, strict=True)
            for result in translator.score(sources, targets, to):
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
