import pytest

from bgnmt.errors import UserError
from bgnmt.recipe import Recipe, load_settings


def test_a_stored_recipe_that_predates_a_setting_gets_its_older_value():
    stored = load_settings("small")
    assert stored.pop("data.slots") is True
    assert Recipe.resolve(stored).data.slots is False


def test_true_is_no_number():
    with pytest.raises(UserError, match=r"model\.layers cannot be True"):
        Recipe.resolve(load_settings("default") | {"model.layers": True})
