from pathlib import Path

import pytest
from helpers import refusal, write_lines


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-o c.tsv", "two files of plain text"),
        ("-o c.jsonl d.jsonl", "two files of plain text"),
        ("-o c d --dropped d", "a name of its own"),
        ("-o c d --keep 0", "--keep"),
    ],
)
def test_mistakes_are_named(words, message):
    assert message in refusal("filter", "model", "--train", "a", "b", *words.split())


def test_the_corpus_is_not_replaced():
    files = [write_lines(name, [name]) for name in ("a", "b")]
    assert "also an input" in refusal("filter", "model", "--train", *files, "-o", "c", "b")
    assert sorted(Path().iterdir()) == files and Path("b").read_text() == "b\n"
