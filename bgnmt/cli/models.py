"""Commands that make model folders, and that show what is stored."""

from pathlib import Path

import click

from bgnmt.cli.common import PATH, POSITIVE, Command, print_table, set_option, to_option


@click.command(cls=Command)
@click.argument("run", type=PATH)
@click.option("--out", type=PATH, required=True, help="A new or empty folder.")
@click.option("--step", type=POSITIVE, help="Take this checkpoint's raw weights.")
@click.option("--average", type=POSITIVE, metavar="N", help="Average the last N checkpoints.")
def consolidate(run: Path, out: Path, step: int | None, average: int | None) -> None:
    """Write a run's best model, or its checkpoints' weights, as a model folder."""
    from bgnmt.runs.run import Run

    if step and average:
        raise click.UsageError("Give --step or --average, not both.")
    Run(run).consolidate(out, step, average)
    click.echo(f"Wrote {out}.", err=True)


@click.command(cls=Command)
@click.argument("folder")
def inspect(folder: str) -> None:
    """Show what a run, a model or prepared data holds. The data may be at a URL."""
    from bgnmt.describe import describe

    print_table(describe(folder))


@click.command(cls=Command)
@click.argument("name", default="default")
@set_option
def recipe(name: str, assignments: tuple[str, ...]) -> None:
    """Print a recipe as a file to edit, with each setting explained.

    NAME is a TOML file, a prepared, run or model folder, or one of tiny, small, medium, default,
    portable, large, reference and transformer2017.
    """
    from bgnmt.describe import stored_settings
    from bgnmt.recipe import (
        Recipe,
        as_toml,
        built_in_recipes,
        load_settings,
        overlay,
        parse_assignments,
    )

    is_folder = name not in built_in_recipes() and Path(name).is_dir()
    settings = stored_settings(Path(name)) if is_folder else load_settings(name)
    settings = overlay(settings, parse_assignments(assignments))
    automatic = {key: value for key, value in settings.items() if value == "auto"}
    click.echo(as_toml(Recipe.resolve(settings).settings() | automatic))


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.option("--out", type=PATH, required=True, help="A new or empty folder.")
@to_option
def export(model: Path, out: Path, to: str | None) -> None:
    """Write a model as a folder that Hugging Face's transformers loads, with a model card."""
    from bgnmt.model.export import export
    from bgnmt.model.folder import ModelFolder

    export(ModelFolder(model), out, to)
    click.echo(f"Wrote {out}.", err=True)


@click.command(cls=Command, hidden=True)
def slurm_folder() -> None:
    """Print the folder of the Slurm scripts. A copied job script finds launch.sh by it."""
    package = Path(__file__).resolve().parents[1]
    click.echo(package / "slurm" if (package / "slurm").is_dir() else package.parent / "slurm")
