"""Commands that get text ready for training."""

import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bgnmt.cli.common import (
    PATH,
    Command,
    encoding_option,
    options,
    output,
    print_table,
    refuse_options,
    set_option,
    text_file,
)
from bgnmt.errors import UserError

if TYPE_CHECKING:
    from bgnmt.corpora.inputs import Corpus, Inputs


class PairsOption(click.Option):
    """An option that takes two files that align, or one that holds both languages."""

    def __init__(self, flags: Sequence[str], **more: Any) -> None:
        super().__init__(flags, nargs=2, type=PATH, metavar="SRC TGT | FILE", **more)


class TextCommand(Command):
    """A command whose --exclude takes all the files that follow it, and a `PairsOption` one or two.

    Options take a fixed number of values in click, so a single file reaches the command twice.
    """

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        """Repeat --exclude before each of its files, and double a `PairsOption`'s single file."""
        pair_flags = [flag for p in self.params if isinstance(p, PairsOption) for flag in p.opts]
        words = []
        for word in args:  # "--valid=a" becomes "--valid a"
            words += word.split("=", 1) if word.partition("=")[0] in pair_flags else [word]
        spread: list[str] = []
        for word, following in pairwise([*words, "--"]):
            if spread[-2:-1] == ["--exclude"] and not word.startswith("-"):
                spread.append("--exclude")
            if spread and spread[-1] in pair_flags and _stands_alone(word, following):
                spread.append(word)
            spread.append(word)
        return super().parse_args(context, spread)


def _stands_alone(file: str, following: str) -> bool:
    from bgnmt.corpora.formats import is_corpus_file

    if following.startswith("-") and following != "-":
        return True
    return is_corpus_file(Path(file)) and not is_corpus_file(Path(following))


def _parse_columns(_: click.Context, __: click.Parameter, value: str | None) -> Any:
    columns = None if value is None else tuple(part.strip() for part in value.split(","))
    if columns and (len(set(columns)) != 2 or len(columns) != 2 or not all(columns)):
        raise click.BadParameter("It takes two columns with a comma between them, as in 2,1.")
    return columns


columns_option = click.option(
    "--columns",
    callback=_parse_columns,
    metavar="SRC,TGT",
    help="A table's two columns, by number or header. By default, those that name the languages.",
)
corpus_options = options(
    click.option(
        "--train",
        nargs=2,
        multiple=True,
        type=PATH,
        metavar="SRC TGT",
        help="A corpus, as two files that align line by line. May be repeated.",
    ),
    click.option(
        "--corpus",
        "--tsv",
        multiple=True,
        type=PATH,
        metavar="FILE",
        help="A corpus in one file: TMX, JSON Lines, Parquet, CSV, TSV, xlsx or an OPUS zip.",
    ),
    click.option(
        "--languages",
        nargs=3,
        multiple=True,
        type=(PATH, str, str),
        metavar="FILE SRC TGT",
        help="The languages of the corpus that has this file, for a model of several pairs.",
    ),
    columns_option,
    encoding_option,
)
text_options = options(
    corpus_options,
    click.option(
        "--back-translated",
        cls=PairsOption,
        multiple=True,
        help="A corpus whose sources a model wrote. They get a tag that says so.",
    ),
    click.option(
        "--weight",
        nargs=2,
        multiple=True,
        type=(PATH, click.FloatRange(0, 10_000, min_open=True)),
        metavar="FILE N",
        help="Show the corpus that has this file N times in each epoch, as in 3 or 0.25.",
    ),
    click.option(
        "--valid",
        cls=PairsOption,
        multiple=True,
        help="Validation pairs, else some are held out. The first set chooses the best model.",
    ),
    click.option(
        "--exclude",
        multiple=True,
        type=PATH,
        metavar="FILE...",
        help="Sentences, in either language, to keep out of training.",
    ),
)
dropped_option = click.option(
    "--dropped", type=PATH, metavar="FILE", help="List each dropped pair and why, as JSON Lines."
)


def gather_corpus(
    paths: Sequence[Path], given: dict[str, Any], back_translated: bool = False
) -> "Corpus":
    """Return the corpus of one or two files, with all that other options say about it."""
    from bgnmt.corpora.inputs import Corpus

    files = tuple(text_file(path, given["encodings"]) for path in dict.fromkeys(paths))
    (weight,) = _said_about(paths, given.get("weight", ())) or (1,)
    columns = given["columns"] if len(files) == 1 else None
    return Corpus(files, columns, _said_about(paths, given["languages"]), weight, back_translated)


def gather_inputs(given: dict[str, Any]) -> "Inputs":
    """Turn the values of `text_options`, or of `corpus_options`, into what `prepare` takes."""
    from bgnmt.corpora.formats import holds_records
    from bgnmt.corpora.inputs import Inputs

    for source, target in given["train"]:
        if source == target:
            raise UserError(f"{source} is given as both sides. If it has both, use --corpus.")
    real = [*given["train"], *([path] for path in given["corpus"])]
    train = [gather_corpus(paths, given) for paths in real]
    train += [gather_corpus(paths, given, True) for paths in given.get("back_translated", ())]
    if not train:
        raise UserError("Give a corpus, with --train SRC TGT or --corpus FILE.")
    valid = [gather_corpus(paths, given) for paths in given.get("valid", ())]
    exclude = [gather_corpus([path], given) for path in given.get("exclude", ())]
    inputs = Inputs(train, valid, exclude, given.get("tokenizer_from"))

    for option, named, files in [
        ("weight", [path for path, _ in given.get("weight", ())], Inputs(train).paths()),
        ("in-domain", given.get("in_domain", ()), Inputs(train).paths()),
        ("languages", [path for path, *_ in given["languages"]], inputs.paths()),
    ]:
        for path in named:
            if path.resolve() not in [file.resolve() for file in files if file]:
                raise UserError(f"--{option} names {path}, which is not one of the training files.")
    test_files = [given["test"]] if "test" in given else given.get("tests", ())
    test = [gather_corpus(paths, given) for paths in test_files]
    records = [corpus for corpus in exclude if holds_records(corpus.files[0])]
    if not any(corpus.columns for corpus in train + valid + test + records):
        refuse_options("without a corpus in one file", "columns")
    return inputs


def _said_about(paths: Sequence[Path], statements: Sequence[tuple[Any, ...]]) -> Any:
    """Return the values that an option of the form FILE VALUE... gives to one corpus."""
    files = [path.resolve() for path in paths]
    values = {statement[1:] for statement in statements if statement[0].resolve() in files}
    if len(values) > 1:
        raise UserError(f"The corpus of {paths[0]} is given two weights, or two language pairs.")
    return values.pop() if values else None


@click.command(cls=TextCommand)
@text_options
@click.option("--out", type=PATH, default="data/prepared", show_default=True)
@click.option("--recipe", help="A built-in recipe or a TOML file.  [default: default]")
@set_option
@click.option(
    "--tokenizer-from",
    type=PATH,
    metavar="MODEL",
    help="Use this model's tokenizer and recipe, to fine-tune it.",
)
@dropped_option
@click.option("--overwrite", is_flag=True, help="Replace other prepared data in --out.")
def prepare(
    out: Path,
    recipe: str | None,
    assignments: tuple[str, ...],
    dropped: Path | None,
    overwrite: bool,
    **given: Any,
) -> None:
    """Clean and tokenize parallel text, and pack it into shards."""
    from bgnmt import api
    from bgnmt.describe import describe
    from bgnmt.recipe import parse_assignments

    inputs = gather_inputs(given)
    with output(dropped, inputs.paths()) if dropped else nullcontext() as listing:
        api.prepare(
            *inputs.train,
            valid=list(inputs.valid),
            exclude=list(inputs.exclude),
            out=out,
            recipe=recipe,
            settings=parse_assignments(assignments),
            tokenizer_from=inputs.tokenizer_from,
            overwrite=overwrite,
            dropped=listing,
        )
    print_table(describe(out))


@click.command(cls=Command)
@click.option("--out", type=PATH, default="data/sample", show_default=True)
def sample(out: Path) -> None:
    """Write the built-in synthetic sample as text: train, dev and test."""
    from bgnmt.corpora.sample import write_sample

    write_sample(out)
    click.echo(f"Wrote the synthetic sample to {out}.", err=True)


@click.command(cls=Command)
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@click.option("--out", type=PATH, default="data/raw", show_default=True)
@click.option(
    "--languages", nargs=2, default=("bg", "en"), metavar="SRC TGT", help="[default: bg en]"
)
@click.option(
    "--mirror", envvar="BGNMT_MIRROR", metavar="URL", help="Fetch the same paths from this server."
)
def download(
    names: tuple[str, ...], out: Path, languages: tuple[str, str], mirror: str | None
) -> None:
    """Fetch public corpora, and print the paths of their two sides.

    NAME is europarl, setimes, tatoeba, or any OPUS corpus with its version, as in DGT:v2019.
    """
    from bgnmt.corpora.download import download, find_source

    for source in [find_source(name, languages, mirror and mirror.rstrip("/")) for name in names]:
        sides = download(source, languages, out)
        click.echo(source.credit, err=True)
        click.echo(shlex.join(map(str, sides)))
