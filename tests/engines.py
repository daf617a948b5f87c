"""Engines for tests: one in this process, or many runs on one set of ranks."""

import json
import sys
from pathlib import Path

from helpers import on_ranks

from bgnmt.cli import main
from bgnmt.data.prepared import Prepared
from bgnmt.recipe import Recipe
from bgnmt.training.ds_config import read_config
from bgnmt.training.loader import load_updates
from bgnmt.training.plan import Plan
from bgnmt.training.ranks import join_ranks


def write_config(config, path="ds.json"):
    Path(path).write_text(json.dumps(config))
    return path


def start_engine(data, config=None, weights=None, **changes):
    """Return an engine on one CPU rank, and its first update's batches."""
    ranks, prepared = join_ranks("cpu"), Prepared(data)
    from bgnmt.training.engine import Engine

    recipe = Recipe.resolve(prepared.recipe.settings() | changes)
    plan = Plan.of(recipe, prepared.manifest, config or read_config("zero2"), 1, ["fp32"])
    return Engine(plan, ranks, weights), next(load_updates(prepared, plan, ranks, 0))


def run_on_ranks(count, commands, env=None):
    """Run the commands in turn on the same ranks, which saves their start. Return rank 0's log."""
    listed = json.dumps([list(map(str, command)) for command in commands])
    return on_ranks(count, listed, program=(sys.executable, __file__), env=env)


if __name__ == "__main__":
    for arguments in json.loads(sys.argv[1]):
        main(arguments, standalone_mode=False)
    from bgnmt.cli.program import run

    sys.argv[1:] = ["--version"]
    run()  # leaves as the program does
