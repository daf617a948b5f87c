from pathlib import Path

import pytest
from helpers import refusal, write_lines

from bgnmt.cli import main
from bgnmt.evaluation.models import CHANGES


def test_the_command_offers_every_change():
    (option,) = (each for each in main.commands["evaluate"].params if each.name == "changes")
    assert list(option.type.choices) == list(CHANGES)


def test_a_report_does_not_replace_an_input():
    write_lines("a", ["one two three four"])
    command = ["evaluate", "--hypotheses", "a", "--reference", "a", "--report", "a"]
    assert "also an input" in refusal(*command)
    assert Path("a").read_text() == "one two three four\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("evaluate --reference a", "or give --hypotheses"),
        ("evaluate model --reference a", "MODEL with --source"),
        ("evaluate model --source a -o b --report b", "name the same file"),
        ("compare a --reference a", "at least two systems"),
        ("compare . a --reference a", "needs --source or --corpus"),
    ],
)
def test_mistakes_are_named(words, message):
    assert message in refusal(*words.split())
