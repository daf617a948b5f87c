import pytest

from bgnmt.errors import UserError
from bgnmt.recipe import Recipe, load_settings


def data_settings(changes):
    return Recipe.resolve(load_settings("default") | changes).data


def test_each_direction_is_listed_once_and_the_usual_one_first():
    others = {"data.other_pairs": "en:bg de:en"}
    forwards = [("bg", "en"), ("en", "bg"), ("de", "en")]
    assert data_settings(others).directions == forwards
    both = data_settings(others | {"data.both_directions": True})
    assert (both.language_pairs, both.directions) == (forwards, [*forwards, ("en", "de")])


@pytest.mark.parametrize("pairs", ["de", "de:en:fr", "de:en,fr:en"])
def test_other_pairs_must_be_pairs(pairs):
    with pytest.raises(UserError, match=r"data\.other_pairs cannot be"):
        data_settings({"data.other_pairs": pairs})
