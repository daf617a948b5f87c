"""Commands that train."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from bgnmt.cli.common import PATH, POSITIVE, Command, options, refuse_options, set_option
from bgnmt.training.signals import catch_stop_signals

INTERRUPTED = 75  # EX_TEMPFAIL: try again

hardware_options = options(
    click.option(
        "--deepspeed_config",
        "--deepspeed-config",
        metavar="FILE",
        help="A DeepSpeed JSON file, or zero1, zero2 or zero3.  [default: zero2]",
    ),
    click.option(
        "--device",
        type=click.Choice(["cpu", "cuda"]),
        envvar="DS_ACCELERATOR",
        help="The default is a GPU if there is one.",
    ),
)


@click.command(cls=Command)
@click.option(
    "--data", metavar="PATH|URL", help="A prepared folder, or its URL.  [default: data/prepared]"
)
@click.option("--run", type=PATH, help="The run folder.  [default: runs/RECIPE]")
@click.option("--recipe", help="A built-in recipe or a TOML file. The default is the data's.")
@set_option
@hardware_options
@click.option("--init-from", type=PATH, metavar="MODEL", help="Fine-tune this model.")
@click.option("--extend", is_flag=True, help="Let --set lengthen or shorten an existing run.")
@click.option("--stop-after", type=POSITIVE, metavar="STEP", help="Save and exit at this step.")
@click.option("--sample", is_flag=True, help="Train on the built-in synthetic sample.")
@click.option("--dry-run", is_flag=True, help="Check everything and describe the run.")
@click.option("--ranks", type=POSITIVE, metavar="N", help="With --dry-run: plan for N ranks.")
@click.option("--local_rank", type=int, hidden=True, expose_value=False)  # the launcher adds it
@click.option("--deepspeed", is_flag=True, hidden=True, expose_value=False)  # a habit of its users
def train(assignments: tuple[str, ...], dry_run: bool, ranks: int | None, **given: Any) -> None:
    """Train a model, or resume a run.

    With no prepared data, this trains the recipe `tiny` on the built-in synthetic sample.
    """
    if given["sample"] and given["data"]:
        raise click.UsageError("Give --data or --sample, not both.")
    if not dry_run:
        refuse_options("without --dry-run: `deepspeed` or Slurm starts the ranks", "ranks")
    given["started"] = time.monotonic()
    with catch_stop_signals() as stop:
        from bgnmt.cli.advice import prepare_command
        from bgnmt.model.memory import reuse_freed_memory
        from bgnmt.recipe import parse_assignments
        from bgnmt.training import job
        from bgnmt.training.dry_run import dry_run as check_and_describe
        from bgnmt.training.request import Request

        request = Request(
            changes=parse_assignments(assignments), prepare_command=prepare_command, **given
        )
        if dry_run:
            click.echo("\n".join(check_and_describe(request, ranks or 1)))
            return
        reuse_freed_memory()
        if job.train(request, stop):
            sys.exit(status_when_stopped())


def status_when_stopped() -> int:
    """Tell the caller that a signal came. `srun` would hide an exit code, so it gets a file."""
    if marker := os.environ.get("BGNMT_STOPPED_FILE"):
        with suppress(OSError):
            Path(marker).touch()
            return 0
    return INTERRUPTED
