"""What the commands share: errors, logging, options, and where their output goes."""

import logging
import os
import sys
from collections import Counter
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
BROKEN_PIPE = 141  # the status of a program that SIGPIPE ends
BEAM_SIZE = click.IntRange(1, 1000)
_OUTPUTS = ("out", "report")  # the parameters whose paths are not inputs

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Command(click.Command):
    """A command that ignores nothing that was typed, and shows a mistake as one message."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        """Refuse what click lets pass: a value that a later one replaces, or an absurd number."""
        _, _, occurrences = self.make_parser(context).parse_args(list(args))
        for option, count in Counter(occurrences).items():
            is_switch = getattr(option, "is_flag", False) and not option.secondary_opts
            if count > 1 and not (option.multiple or is_switch):
                context.fail(f"{_flag(option)} is given {count} times, but takes one value.")
        rest = super().parse_args(context, args)
        for option in self.params:
            for value in _flatten(context.params.get(option.name or "")):
                if isinstance(value, int | float) and not abs(value) < 2**63:  # nan too
                    context.fail(f"{_flag(option)} cannot be {value}.")
        return rest

    def invoke(self, context: click.Context) -> Any:
        """Run the command, with its log on standard error."""
        logger = logging.getLogger("bgnmt")
        logger.handlers, logger.propagate = [_LogLines()], False
        logger.setLevel(logging.INFO)
        try:
            _check_assignments(context.params.get("assignments", ()))
            _check_encodings(context.params)
            return super().invoke(context)
        except UserError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:  # the reader has had enough, as `head` does
            silence(sys.stdout)
            sys.exit(BROKEN_PIPE)
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{where}{error.strerror or error}.") from None


def refuse_options(use: str, *names: str) -> None:
    """Stop if the user typed one of these parameters, which have no effect in this `use`."""
    context = click.get_current_context()
    options = {option.name: option for option in context.command.params}
    for name in names:
        if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            context.fail(f"{_flag(options[name])} has no effect {use}.")


def silence(stream: IO[str]) -> None:
    """Send the rest of a stream nowhere, once its reader has gone."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def _flag(option: click.Parameter) -> str:
    return max(option.opts, key=len)


def _flatten(value: object) -> list[Any]:
    if isinstance(value, tuple | list):
        return [leaf for part in value for leaf in _flatten(part)]
    return [value]


def _check_assignments(assignments: Sequence[str]) -> None:
    values: dict[str, str] = {}
    for assignment in assignments:
        key, _, value = (part.strip() for part in assignment.partition("="))
        if values.setdefault(key, value) != value:
            raise UserError(f"--set gives {key} twice, as {values[key]} and as {value}.")


def _check_encodings(parameters: dict[str, Any]) -> None:
    values = _flatten([value for name, value in parameters.items() if name not in _OUTPUTS])
    inputs = [value.resolve() for value in values if isinstance(value, Path)]
    for file in _parse_encodings(parameters.get("encodings", ())):
        if file and file not in inputs:
            raise UserError(f"--encoding names {file}, which is not one of the input files.")


def _parse_encodings(encodings: Sequence[str]) -> dict[Path | None, str]:
    """Return the encoding of each named file, and under None that of all others."""
    chosen: dict[Path | None, str] = {}
    for option in encodings:
        file, _, name = option.rpartition("=")
        try:
            "".encode(name)
        except (LookupError, ValueError):
            raise UserError(f"There is no encoding {name}. Try windows-1251 or utf-16.") from None
        if chosen.setdefault(Path(file).resolve() if file else None, name) != name:
            raise UserError(f"--encoding gives two encodings for {file or 'all files'}.")
    return chosen


class _LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm  # it keeps a progress bar below the line

        prefix = f"{record.levelname.title()}: " if record.levelno >= logging.WARNING else ""
        try:
            if sys.stderr:  # without one, tqdm would write among the results
                tqdm.write(prefix + record.getMessage(), file=sys.stderr)
        except OSError:  # a log that nobody reads any more must not cost the work
            silence(sys.stderr)


def options(*decorators: Decorator) -> Decorator:
    """Make one decorator of several options."""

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
device_option = click.option(
    "--device", envvar="BGNMT_DEVICE", help="cpu or cuda. The default is a GPU if there is one."
)
to_option = click.option(
    "--to", metavar="LANG", help="The target language, such as en. The default is the model's."
)
model_options = options(
    device_option,
    click.option(
        "--precision",
        type=click.Choice(["auto", "fp32", "bf16", "int8"]),
        default="auto",
        show_default=True,
        help="auto searches in int8 on most CPUs, and else in fp32. bf16 is faster on a GPU.",
    ),
)
search_options = options(
    click.option("--beam", type=BEAM_SIZE, help="1 is greedy search. The default is the model's."),
    click.option(
        "--length-penalty", type=click.FloatRange(0, 10), help="Higher favours longer text."
    ),
    click.option(
        "--raw",
        is_flag=True,
        default=None,
        help="The model's own words: no protection of names and numbers, and no second attempt.",
    ),
)


def text_file(path: Path | None, encodings: Sequence[str]) -> "TextFile":
    """Pair a file with its encoding. No path, or "-", is standard input."""
    from bgnmt.text.reading import TextFile

    path = None if path == Path("-") else path
    if path is None and sys.stdin is None:
        raise UserError("Standard input is closed. Give the text in a file or through a pipe.")
    chosen = _parse_encodings(encodings)
    default = chosen.get(None, "utf-8")
    return TextFile(path, chosen.get(path.resolve(), default) if path else default)


def _same_file(path: Path, other: Path | None) -> bool:
    return other is not None and path.is_file() and other.exists() and path.samefile(other)


def refuse_overwriting(path: Path | None, inputs: Sequence[Path | None]) -> None:
    """Stop if an output would replace one of the inputs."""
    if path and any(_same_file(path, other) for other in inputs):
        raise UserError(f"{path} is also an input. Choose another name for the output.")


@contextmanager
def output(path: Path | None, inputs: Sequence[Path | None]) -> Iterator[IO[bytes]]:
    """Open standard output, or a file that is replaced only when all of it is written."""
    from bgnmt.storage import whole_file
    from bgnmt.text.reading import opener_for

    path = STDOUT if path is None or path == Path("-") else path
    refuse_overwriting(path, inputs)
    if path == STDOUT and sys.stdout is None:
        raise UserError("Standard output is closed. Name a file with -o.")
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
    """Print rows with their columns aligned."""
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
