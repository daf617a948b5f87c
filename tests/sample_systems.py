"""A test set, and translations of it, for the tests of evaluation."""

import json

from helpers import bgnmt, pairs_of, write_lines

TARGETS = [target for _, target in pairs_of("test")[:80]]


def write_systems():
    """Write the references `ref` and `ref2`, and the translations `good` and `poor`."""
    write_lines("ref", [line.replace(" the ", "\xa0the ") + " " for line in TARGETS])
    write_lines("ref2", [line.replace("the", "that") for line in TARGETS])
    write_lines("good", [line.replace("the", "a") for line in TARGETS])
    write_lines("poor", ["", *(line.replace("e ", "a ") for line in TARGETS[1:])])


def evaluate(*arguments):
    """Return the results of `bgnmt evaluate`."""
    return json.loads(bgnmt("evaluate", *arguments, "--json").stdout)
