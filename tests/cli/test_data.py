import pytest
from helpers import refusal

from bgnmt.cli import main
from bgnmt.cli.data import gather_inputs


def inputs(words):
    with main.commands["prepare"].make_context("prepare", words.split()) as context:
        return gather_inputs(context.params)


@pytest.mark.parametrize(
    ("words", "valid"),
    [
        ("--valid c d --valid e.tmx", ["c and d", "e.tmx"]),
        ("--valid=c d", ["c and d"]),
        ("--valid=c --overwrite", ["c"]),
    ],
)
def test_pairs_come_in_one_file_or_two(words, valid):
    assert list(map(str, inputs(f"--train a b {words}").valid)) == valid


def test_exclude_takes_all_the_files_that_follow():
    assert list(map(str, inputs("--exclude c d e --train a b").exclude)) == ["c", "d", "e"]


def test_an_option_that_names_a_file_applies_to_its_corpus():
    first, second = inputs("--train a b --corpus c.tsv --weight b 3 --languages c.tsv de en").train
    assert (first.weight, first.languages) == (3, None)
    assert (second.weight, second.languages) == (1, ("de", "en"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Give a corpus"),
        ("--train a a", "both sides"),
        ("--train a b --weight c 2", "not one of the training files"),
        ("--train a b --weight a 2 --weight b 3", "two weights"),
        ("--train a b --columns 1,2", "--columns has no effect"),
        ("--corpus a.tsv --columns 1,1", "two columns"),
    ],
)
def test_mistakes_are_named(words, message):
    assert message in refusal("prepare", *words.split())
