import pytest
from helpers import REPO

from bgnmt import Translator
from bgnmt.text.casing import Casing


@pytest.fixture(scope="session")
def format_1_translator():
    """A model that was trained without slots."""
    return Translator.load(REPO / "tests/fixtures/v1/model")


@pytest.fixture(scope="module", params=["translator", "format_1_translator"])
def any_translator(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def casing(translator):
    return Casing(translator.tokenizer)
