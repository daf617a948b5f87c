import pytest
from helpers import bgnmt

from bgnmt import UserError
from bgnmt.evaluation import systems


def test_an_evaluation_prints_as_the_command_does():
    evaluation = systems.evaluate(hypotheses="good", references=["ref"])
    assert (
        f"{evaluation}\n" == bgnmt("evaluate", "--hypotheses", "good", "--reference", "ref").stdout
    )
    assert evaluation.results["sentences"] == len(evaluation.translations) == 80


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "or give hypotheses"),
        ({"model": "model", "references": ["ref"]}, "with a source or a corpus"),
        ({"hypotheses": "good", "references": "ref"}, "references is a list"),
        ({"hypotheses": "good", "references": ["ref"], "beam": 2}, "beam has no effect"),
        ({"model": "model", "source": "ref", "changes": ["slang"]}, "not slang"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(UserError, match=message):
        systems.evaluate(**arguments)
