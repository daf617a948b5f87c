import pytest
from helpers import bgnmt, pairs_of, refusal, write_corpus
from preparing import QUICK

from bgnmt.corpora.chunks import CHUNK_CHARACTERS, read_checked
from bgnmt.corpora.inputs import Corpus
from bgnmt.recipe import Recipe, load_settings
from bgnmt.text.reading import TextFile


def test_sides_that_swap_later_are_refused():
    pairs = pairs_of("train")[:4000] + [pair[::-1] for pair in pairs_of("train")[4000:]]
    message = refusal("prepare", "--train", *write_corpus("a", pairs))
    assert "after pair 4,000 look swapped" in message


@pytest.mark.parametrize(
    ("change", "notice"),
    [(lambda t: t.replace(".", " ."), "tokenised"), (lambda t: f"&quot;{t}&quot;", "&quot;")],
)
def test_text_that_was_tokenised_or_escaped_is_noticed(change, notice):
    pairs = [(bg, change(en)) for bg, en in pairs_of("dev")]
    assert notice in bgnmt("prepare", "--train", *write_corpus("a", pairs), *QUICK).stderr


def test_huge_lines_are_read_a_few_at_a_time():
    files = write_corpus("a", [("Дума " + "я" * 100_000, "Word")] * 100)
    settings = Recipe.resolve(load_settings("default")).data
    parts = list(read_checked(Corpus(tuple(map(TextFile, files))), settings))
    assert max(map(len, parts)) == CHUNK_CHARACTERS // 100_000
