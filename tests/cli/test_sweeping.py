import pytest
from helpers import refusal


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--train a b", "Missing option '--test'"),
        ("--test a b", "Give a corpus"),
        ("--train a b --test c d --seeds 0", "--seeds"),
    ],
)
def test_mistakes_are_named(words, message):
    assert message in refusal("sweep", "laptop", *words.split())


def test_a_sweep_refuses_several_ranks(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    assert "one rank" in refusal("sweep", "laptop", "--train", "a", "b", "--test", "c", "d")
