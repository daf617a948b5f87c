"""Commands that get text ready for training."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bgnmt.cli.common import (
    PATH,
    POSITIVE,
    Command,
    encoding_option,
    options,
    print_table,
    set_option,
    text_file,
)
from bgnmt.errors import UserError

if TYPE_CHECKING:
    from bgnmt.data.prepare import Texts


class TextCommand(Command):
    """A command with `text_options`, whose --exclude takes all the files that follow it."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for argument in args:
            if spread[-2:-1] == ["--exclude"] and not argument.startswith("-"):
                spread.append("--exclude")
            spread.append(argument)
        return super().parse_args(context, spread)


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
text_options = options(
    click.option(
        "--train",
        nargs=2,
        multiple=True,
        type=PATH,
        metavar="SRC TGT",
        help="A corpus, as two files that align line by line. May be repeated.",
    ),
    click.option(
        "--tsv",
        multiple=True,
        type=PATH,
        metavar="FILE",
        help="A corpus, as one tab-separated file. May be repeated.",
    ),
    click.option(
        "--columns",
        default="1,2",
        show_default=True,
        metavar="SRC,TGT",
        help="The columns of --tsv files, by number or by header.",
    ),
    click.option(
        "--back-translated",
        nargs=2,
        multiple=True,
        type=PATH,
        metavar="SRC TGT",
        help="A corpus whose sources a model wrote. They get a tag that says so.",
    ),
    click.option(
        "--weight",
        nargs=2,
        multiple=True,
        type=(PATH, POSITIVE),
        metavar="FILE N",
        help="Show the corpus that has this file N times in each epoch.",
    ),
    click.option(
        "--valid",
        nargs=2,
        type=PATH,
        metavar="SRC TGT",
        help="Validation pairs. Without them, some training pairs are held out.",
    ),
    click.option(
        "--exclude",
        multiple=True,
        type=PATH,
        metavar="FILE...",
        help="Sentences, in either language, to keep out of training.",
    ),
    encoding_option,
)


def gather_texts(**given: Any) -> "Texts":
    """Turn the values of `text_options` into what `prepare` takes."""
    from bgnmt.corpora.selection import Corpus
    from bgnmt.data.prepare import Texts

    first, comma, second = given["columns"].partition(",")
    if not comma:
        raise UserError("--columns takes two columns with a comma between them, as in 2,1.")
    weights = {path.resolve(): weight for path, weight in given["weight"]}

    def corpus(*paths: Path, back_translated: bool = False) -> Corpus:
        if len(paths) == 2 and paths[0] == paths[1]:
            raise UserError(f"{paths[0]} is given as both sides. If it has both, use --tsv.")
        weight = max(weights.get(path.resolve(), 1) for path in paths)
        files = tuple(text_file(path, given["encodings"]) for path in paths)
        return Corpus(files, (first.strip(), second.strip()), weight, back_translated)

    train = [corpus(*pair) for pair in given["train"]] + [corpus(path) for path in given["tsv"]]
    train += [corpus(*pair, back_translated=True) for pair in given["back_translated"]]
    if not train:
        raise UserError("Give a corpus, with --train SRC TGT or --tsv FILE.")
    named = {file.path.resolve() for each in train for file in each.files if file.path}
    if strays := weights.keys() - named:
        raise UserError(f"--weight names {strays.pop()}, which is not one of the training files.")

    arguments = ["--columns", given["columns"]] if given["tsv"] else []
    for name in ("train", "tsv", "back_translated", "weight", "valid", "exclude", "encodings"):
        values = [given[name]] if name == "valid" else given[name]
        for value in filter(None, values):
            option = "--" + name.replace("_", "-").removesuffix("s")
            arguments += [option, *map(str, value if isinstance(value, tuple) else [value])]
    valid = corpus(*given["valid"]) if given["valid"] else None
    exclude = [text_file(path, given["encodings"]) for path in given["exclude"]]
    return Texts(train, valid, exclude, arguments)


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
@click.option("--overwrite", is_flag=True, help="Replace other prepared data in --out.")
def prepare(
    out: Path,
    recipe: str | None,
    assignments: tuple[str, ...],
    tokenizer_from: Path | None,
    overwrite: bool,
    **given: Any,
) -> None:
    """Clean and tokenize parallel text, and pack it into shards."""
    from bgnmt.data.prepare import prepare
    from bgnmt.describe import describe_data
    from bgnmt.model.folder import ModelFolder
    from bgnmt.recipe import NamedSettings, parse_assignments, read_recipe
    from bgnmt.recipe.layers import layers_for_prepare

    texts = gather_texts(**given)
    tokenizer = inherited = None
    if tokenizer_from:
        model = ModelFolder(tokenizer_from)
        texts.arguments.extend(["--tokenizer-from", str(tokenizer_from)])
        tokenizer = model.tokenizer
        inherited = NamedSettings(model.config.origin.recipe_name, model.recipe.settings())
    name, settings, changes = layers_for_prepare(
        read_recipe(recipe) if recipe else None, inherited, parse_assignments(assignments)
    )
    manifest = prepare(texts, out, name, settings, changes, tokenizer, overwrite)
    print_table(describe_data(out, manifest))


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
