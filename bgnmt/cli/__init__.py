"""The commands: each parses its options, calls the library and prints.

They import the library inside their bodies, so that `--help` does not wait for it.
"""

import click

from bgnmt.cli import (
    building,
    data,
    doctor,
    evaluating,
    filtering,
    models,
    serving,
    sweeping,
    training,
    translating,
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="bgnmt")
@click.option("--local_rank", type=int, hidden=True, expose_value=False)  # `deepspeed --module`'s
def main() -> None:
    """Train and run Bulgarian-English translation models.

    The usual order is download, prepare, train, translate, evaluate.
    """


for command in [
    *(data.download, data.sample, data.prepare, filtering.filter_corpus),
    *(doctor.doctor, training.train, building.build, sweeping.sweep),
    *(translating.translate, translating.score, serving.serve),
    *(evaluating.evaluate, evaluating.compare),
    *(models.consolidate, models.inspect, models.recipe, models.export, models.slurm_folder),
]:
    main.add_command(command)
