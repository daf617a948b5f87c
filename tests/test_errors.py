import pytest

from bgnmt.errors import suggestion


@pytest.mark.parametrize(
    ("name", "meant"),
    [("model.seed", "train.seed"), ("lr", "train.learning_rate"), ("modle.widht", "model.width")],
)
def test_a_wrong_table_initials_and_a_typo_are_understood(name, meant):
    known = ["model.width", "train.learning_rate", "train.seed"]
    assert suggestion(name, known) == f"Did you mean {meant}?"
