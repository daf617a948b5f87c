import math

import pytest

from bgnmt.errors import UserError
from bgnmt.recipe import Fixed, Recipe, keys_fixed, load_settings


def test_extending_a_run_may_change_only_its_length():
    lengths = ["train.epochs", "train.steps", "train.minutes", "train.patience"]
    assert keys_fixed(Fixed.UNTIL_EXTENDED) == lengths


@pytest.mark.parametrize("minutes", [-1, math.inf, math.nan, "auto"])
def test_minutes_are_a_finite_number(minutes):
    with pytest.raises(UserError, match=r"train\.minutes cannot be"):
        Recipe.resolve(load_settings("default") | {"train.minutes": minutes})
