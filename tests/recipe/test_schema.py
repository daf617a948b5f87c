import pytest
from helpers import refusal

from bgnmt.model.transformer import count_parameters
from bgnmt.recipe import Recipe, load_settings
from bgnmt.recipe.schema import AUTO_UNIT_TOKENS


def resolved(name, *tokens):
    return Recipe.resolve(load_settings(name), *tokens)


@pytest.mark.parametrize(
    ("name", "vocab_size", "millions"),
    [("reference", 45568, 18.0), ("default", 8192, 17.3), ("large", 32768, 200.6)],
)
def test_sizes(name, vocab_size, millions):
    assert round(count_parameters(resolved(name), vocab_size) / 1e6, 1) == millions


def test_default_follows_the_size_of_the_corpus():
    few, many = resolved("default"), resolved("default", 100 * AUTO_UNIT_TOKENS)
    assert (few.model.dropout, few.train.epochs, few.train.batch_tokens) == (0.25, 24, 8192)
    assert (many.model.dropout, many.train.epochs, many.train.batch_tokens) == (0.05, 4, 65536)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("model.dropuot=0.1", "Did you mean model.dropout?"),
        ("train.lr=1", "Did you mean train.learning_rate?"),
        ("steps=5", "Did you mean train.steps?"),
        ("model.dropout=2", "model.dropout cannot be 2"),
        ("model.dropout=0,1", "model.dropout cannot be '0,1'"),
        ("model.heads=5", "even multiple"),
        ("train.source_loss=1", "model.attention=causal"),
        ("train.steps", "KEY=VALUE"),
    ],
)
def test_bad_settings(assignment, message):
    assert message in refusal("recipe", "--set", assignment)
