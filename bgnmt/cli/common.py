"""What the commands share: errors, logging, options, and where their output goes."""

import codecs
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from bgnmt.errors import UserError

if TYPE_CHECKING:
    from bgnmt.text.reading import TextFile

PATH = click.Path(path_type=Path, readable=False)
POSITIVE = click.IntRange(min=1)
STDIN, STDOUT, STDERR = (Path("/dev", name) for name in ("stdin", "stdout", "stderr"))

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Command(click.Command):
    """A command whose user sees a mistake as one message, not as a traceback."""

    def invoke(self, context: click.Context) -> Any:
        logger = logging.getLogger("bgnmt")
        logger.handlers, logger.propagate = [_LogLines()], False
        logger.setLevel(logging.INFO)
        try:
            return super().invoke(context)
        except UserError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:  # the reader has had enough, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return None
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{where}{error.strerror or error}.") from None


class _LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm  # it keeps a progress bar below the line

        prefix = f"{record.levelname.title()}: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def options(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change one setting, as in model.dropout=0.1. `bgnmt recipe` lists them.",
)
encoding_option = click.option(
    "--encoding",
    "encodings",
    multiple=True,
    metavar="[FILE=]NAME",
    help="The encoding of all input files, or of one. The default is utf-8.",
)
device_option = click.option("--device", help="cpu or cuda. The default is a GPU if there is one.")
model_options = options(
    device_option,
    click.option(
        "--precision",
        type=click.Choice(["fp32", "bf16", "int8"]),
        default="fp32",
        show_default=True,
        help="bf16 is faster on a GPU, and int8 on a CPU.",
    ),
)
search_options = options(
    click.option("--beam", type=POSITIVE, help="1 is greedy search. The default is the model's."),
    click.option(
        "--length-penalty", type=click.FloatRange(min=0), help="Higher favours longer text."
    ),
)


def text_file(path: Path | None, encodings: Sequence[str]) -> "TextFile":
    """Pair a file with its encoding. No path, or "-", is standard input."""
    from bgnmt.text.reading import TextFile

    path = None if path == Path("-") else path
    chosen = {"": "utf-8"}
    for option in encodings:
        file, _, name = option.rpartition("=")
        try:
            "".encode(codecs.lookup(name).name)
        except LookupError:
            raise UserError(f"There is no encoding {name}. Try windows-1251 or utf-16.") from None
        chosen[file and str(Path(file).resolve())] = name
    return TextFile(path, chosen.get(str(path.resolve()) if path else "", chosen[""]))


def _same_file(path: Path, other: Path | None) -> bool:
    return other is not None and path.is_file() and other.exists() and path.samefile(other)


def refuse_overwriting(path: Path | None, inputs: Sequence[Path | None]) -> None:
    if path and any(_same_file(path, other) for other in inputs):
        raise UserError(f"{path} is also an input. Choose another name for the output.")


@contextmanager
def output(path: Path | None, inputs: Sequence[Path | None]) -> Iterator[IO[bytes]]:
    """Open standard output, or a file that is replaced only when all of it is written."""
    from bgnmt.storage import whole_file
    from bgnmt.text.reading import opener_for

    path = STDOUT if path is None or path == Path("-") else path
    refuse_overwriting(path, inputs)
    if path == STDOUT or _same_file(path, STDOUT):  # replacing a log would lose what it holds
        yield sys.stdout.buffer
    elif _same_file(path, STDERR):
        yield sys.stderr.buffer
    elif path.exists() and not path.is_file():  # a pipe or a device
        with path.open("wb") as file:
            yield file
    else:
        with whole_file(path) as draft, opener_for(path)(draft, "wb") as file:
            yield file


def print_table(rows: Sequence[Sequence[object]]) -> None:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, map(str, row), widths)).rstrip())


def read_columns(paths: Sequence[Path], encodings: Sequence[str]) -> list[list[str]]:
    """Return the lines of files that align."""
    from bgnmt.text.reading import aligned_lines

    rows = list(aligned_lines([text_file(path, encodings) for path in paths]))
    if not rows:
        raise UserError(f"There is no text in {paths[0]}.")
    return [list(column) for column in zip(*rows, strict=True)]
