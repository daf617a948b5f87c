"""The command that makes a model in stages."""

import sys
from pathlib import Path
from typing import Any

import click

from bgnmt.cli.common import PATH, set_option, text_file
from bgnmt.cli.data import PairsOption, TextCommand, gather_corpus, gather_inputs, text_options
from bgnmt.cli.training import hardware_options, status_when_stopped
from bgnmt.errors import UserError
from bgnmt.training.signals import catch_stop_signals


@click.command(cls=TextCommand)
@text_options
@click.option(
    "--monolingual",
    multiple=True,
    type=PATH,
    metavar="FILE",
    help="Sentences in the target language, to back-translate. May be repeated.",
)
@click.option(
    "--in-domain",
    multiple=True,
    type=PATH,
    metavar="FILE",
    help="End by fine-tuning on the training corpus that has this file. May be repeated.",
)
@click.option("--student", metavar="RECIPE", help="End by distilling a model of this recipe.")
@click.option("--from", "start", type=PATH, metavar="MODEL", help="Go on from this model.")
@click.option(
    "--test",
    "tests",
    cls=PairsOption,
    multiple=True,
    help="More pairs to score each stage on. They are kept out of training.",
)
@click.option("--recipe", help="A built-in recipe or a TOML file.  [default: default]")
@click.option("--out", type=PATH, default="runs/build", show_default=True)
@set_option
@hardware_options
def build(assignments: tuple[str, ...], **given: Any) -> None:
    """Make a model in stages, and tabulate what each stage gained.

    With --set train.minutes=N, the stages share that time. The same command resumes.
    """
    with catch_stop_signals() as stop:
        from bgnmt.building.plan import BuildRequest
        from bgnmt.building.results import write_table
        from bgnmt.building.stages import Build
        from bgnmt.model.memory import reuse_freed_memory
        from bgnmt.recipe import parse_assignments
        from bgnmt.training.ranks import rank_count

        if rank_count() > 1:
            raise UserError("A build runs on one rank. On a cluster, use slurm/build.sh.")
        reuse_freed_memory()
        inputs = gather_inputs(given)
        chosen = {path.resolve() for path in given["in_domain"]}
        passed_on = ("out", "start", "recipe", "student", "deepspeed_config", "device")
        request = BuildRequest(
            inputs,
            tests=[gather_corpus(paths, given) for paths in given["tests"]],
            monolingual=[text_file(path, given["encodings"]) for path in given["monolingual"]],
            in_domain=[
                corpus
                for corpus in inputs.train
                if any(file.path and file.path.resolve() in chosen for file in corpus.files)
            ],
            changes=parse_assignments(assignments),
            **{name: given[name] for name in passed_on},
        )
        plan = request.open()
        stopped = Build(request, plan, stop).run()
        click.echo(write_table(request.out, plan))
        if stopped:
            sys.exit(status_when_stopped())
        click.echo(f"The model is {Path(request.out, 'model')}.", err=True)
