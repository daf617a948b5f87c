"""The command that checks a machine or a cluster job."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bgnmt.cli.common import PATH, Command
from bgnmt.cli.training import hardware_options

if TYPE_CHECKING:
    from bgnmt.training.doctor import Finding


@click.command(cls=Command)
@click.option("--folder", type=PATH, default=".", help="Where runs will be.  [default: here]")
@hardware_options
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option("--local_rank", type=int, hidden=True, expose_value=False)  # the launcher adds it
def doctor(folder: Path, deepspeed_config: str | None, device: str | None, as_json: bool) -> None:
    """Check, in about a minute, that a training job will work here.

    Run it alone, as `deepspeed --module bgnmt doctor`, or with `sbatch slurm/doctor.sh`. The exit
    status is 1 if a check fails.
    """
    from bgnmt.model.memory import reuse_freed_memory
    from bgnmt.training.doctor import Doctor

    out = sys.stdout  # a check may hang while libraries have it redirected

    def tell(finding: "Finding") -> None:
        if not as_json:
            remedy = f"\n{'':20}{finding.remedy}" if finding.remedy else ""
            click.echo(f"{finding.status:<8}{finding.check:<12}{finding.detail}{remedy}", out)

    def conclude(findings: list["Finding"]) -> int:
        works = all(finding.status != "failed" for finding in findings)
        if findings and as_json:
            click.echo(json.dumps({"works": works, "checks": [f._asdict() for f in findings]}), out)
        elif findings:
            click.echo("A job will work here." if works else "A job will not work here yet.", out)
        return 0 if works else 1

    reuse_freed_memory()
    checks = Doctor(tell, give_up=lambda findings: os._exit(conclude(findings)))
    checks.examine(device, deepspeed_config or "zero2", folder)
    if status := conclude(checks.findings):
        raise SystemExit(status)
