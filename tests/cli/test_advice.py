import shlex

import pytest
from helpers import REPO

from bgnmt.cli import main
from bgnmt.cli.advice import prepare_command
from bgnmt.cli.data import gather_inputs
from bgnmt.data.prepared import Prepared
from bgnmt.recipe import load_settings, overlay, parse_assignments

DATA = REPO / "tests/fixtures/v2/data"


def advised(changes):
    """Return a recipe with these changes, and the options and inputs of the command for it."""
    wanted = overlay(load_settings("tiny"), changes)
    _, name, *words = shlex.split(prepare_command(Prepared(DATA), None, wanted, False))
    with main.commands[name].make_context(name, words) as context:
        return wanted, context.params, gather_inputs(context.params)


def test_the_command_reads_the_same_text_into_a_new_folder():
    _, given, inputs = advised({})
    stored = Prepared(DATA).manifest.inputs
    assert (inputs.train, inputs.valid) == (list(stored.train), list(stored.valid))
    assert (given["out"].name, given["recipe"], given["assignments"]) == ("data-2", "tiny", ())


@pytest.mark.parametrize(
    "changes",
    [
        {"data.context": 32, "tokenizer.kind": "word", "data.slots": False},
        {"train.epochs": 2},
        {"train.epochs": 2, "train.steps": 400},
        {"train.minutes": 5},
    ],
)
def test_the_command_gives_the_settings_that_were_asked_for(changes):
    wanted, given, _ = advised(changes)
    assert overlay(load_settings("tiny"), parse_assignments(given["assignments"])) == wanted
