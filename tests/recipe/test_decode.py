import pytest

from bgnmt.errors import UserError
from bgnmt.recipe import Recipe, load_settings


@pytest.mark.parametrize(("name", "value"), [("beam", 0), ("beam", 1001), ("length_penalty", -1)])
def test_a_search_that_cannot_run_is_refused(name, value):
    with pytest.raises(UserError, match=f"decode.{name} cannot be {value}"):
        Recipe.resolve(load_settings("default") | {f"decode.{name}": value})
