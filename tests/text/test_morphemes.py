import pytest

from bgnmt.text.morphemes import BOUNDARY, mark_ending


@pytest.mark.parametrize("marked", ["книг|ата", "стол|овете", "купув|ахме,", "дом", "два", "books"])
def test_the_longest_ending_that_leaves_three_letters_is_marked(marked):
    assert mark_ending(marked.replace("|", "")) == marked.replace("|", BOUNDARY)
