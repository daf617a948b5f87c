"""The command that runs a sweep."""

import sys
from pathlib import Path
from typing import Any

import click

from bgnmt.cli.common import PATH, POSITIVE, set_option
from bgnmt.cli.data import PairsOption, TextCommand, gather_corpus, gather_inputs, text_options
from bgnmt.cli.training import hardware_options, status_when_stopped
from bgnmt.errors import UserError
from bgnmt.training.signals import catch_stop_signals


@click.command(cls=TextCommand)
@click.argument("file")
@text_options
@click.option(
    "--test",
    cls=PairsOption,
    required=True,
    help="The pairs to score on. They are kept out of training.",
)
@click.option("--out", type=PATH, help="[default: runs/sweep-FILE]")
@click.option("--only", type=POSITIVE, metavar="N", help="Run the Nth variant alone.")
@click.option(
    "--seeds",
    type=click.IntRange(1, 1000),
    default=1,
    metavar="N",
    help="Train each variant N times, and report the mean and the spread.",
)
@set_option
@hardware_options
def sweep(
    file: str,
    out: Path | None,
    only: int | None,
    seeds: int,
    assignments: tuple[str, ...],
    deepspeed_config: str | None,
    device: str | None,
    **given: Any,
) -> None:
    """Prepare, train and score variants of a recipe, and tabulate them.

    FILE is a TOML file of variants, or baseline, architectures, shapes, laptop or future-work.
    The same command resumes.
    """
    with catch_stop_signals() as stop:
        from bgnmt.model.memory import reuse_freed_memory
        from bgnmt.recipe import parse_assignments
        from bgnmt.sweep import Sweep, open_folder
        from bgnmt.training.ranks import rank_count

        if rank_count() > 1:
            raise UserError(
                "A sweep runs on one rank. For more GPUs, see slurm/sweep.sh or --only."
            )
        reuse_freed_memory()
        inputs, test = gather_inputs(given), gather_corpus(given["test"], given)
        out = out or Path(f"runs/sweep-{Path(file).stem}")
        variants = open_folder(out, file, parse_assignments(assignments))
        sweep = Sweep(out, variants, inputs, test, seeds, deepspeed_config, device)
        stopped, failed = sweep.run(only, stop)
        click.echo(sweep.write_summary())
        if stopped:
            sys.exit(status_when_stopped())
        if failed:
            raise UserError(f"These variants failed, for the reasons above: {', '.join(failed)}.")
