from pathlib import Path

import pytest
from helpers import bgnmt

from bgnmt.recipe import (
    NamedSettings,
    Recipe,
    load_settings,
    overlay,
    read_recipe,
)
from bgnmt.recipe.layers import in_updates, layers_for_training


def test_epochs_given_later_replace_a_number_of_steps():
    assert "steps = 0 " in bgnmt("recipe", "tiny", "--set", "train.epochs=2").stdout


EPOCHS, STEPS, MINUTES = {"train.epochs": 2}, {"train.steps": 30}, {"train.minutes": 5}


def length(*layers):
    train = Recipe.resolve(overlay(load_settings("default"), *layers)).train
    return train.steps, train.minutes


@pytest.mark.parametrize(
    ("layers", "steps", "minutes"),
    [
        ([MINUTES, STEPS], 30, 0),
        ([MINUTES, EPOCHS], 0, 0),
        ([STEPS | MINUTES, EPOCHS], 0, 0),
        ([STEPS, MINUTES], 30, 5),
        ([EPOCHS, MINUTES], 0, 5),
        ([EPOCHS | STEPS | MINUTES], 30, 5),
        ([MINUTES, {"train.seed": 2}], 0, 5),
    ],
)
def test_minutes_hold_until_a_later_layer_gives_steps_or_epochs(layers, steps, minutes):
    assert length(*layers) == (steps, minutes)


def test_a_recipe_file_may_time_a_base_that_counts_steps():
    Path("timed.toml").write_text('base = "tiny"\n[train]\nminutes = 5\n')
    assert length(read_recipe("timed.toml").settings) == (400, 5)
    assert length(load_settings("timed.toml"), STEPS) == (30, 0)


def test_fine_tuning_keeps_only_minutes_that_were_set_for_its_data():
    timed = load_settings("default") | MINUTES
    for changes, minutes in [({}, 0), (MINUTES, 5)]:
        _, layers = layers_for_training(NamedSettings("a", timed, changes), 10**6, parent=timed)
        assert length(*layers) == (0, minutes)


def test_an_amount_below_one_is_a_share_of_the_run():
    assert [in_updates(amount, 200) for amount in (0, 0.25, 1, 30)] == [1, 50, 1, 30]
