import zlib
from pathlib import Path

import pytest
from helpers import pairs_of

from bgnmt.corpora.sample import write_sample
from bgnmt.errors import UserError


def test_the_sample_is_distinct_and_grammatical():
    pairs = dict(pair for split in ("train", "dev", "test") for pair in pairs_of(split))
    assert len(pairs) == len(set(pairs.values())) == 6500
    for bg, en in pairs.items():
        assert (" ли " in bg) == en.endswith("?")
        assert (" не " in bg or " няма да " in bg) == (" not " in en)
        assert (" ще " in bg or " няма да " in bg) == ("will " in en.lower())
        assert ("големия " in bg or "голямата" in bg or "голямото" in bg or "големите" in bg) == (
            "the big" in en
        )


def test_the_sample_never_changes():
    """A run on the sample resumes only if a later bgnmt writes the same text."""
    assert zlib.crc32(repr(pairs_of("train")).encode()) == 3743194051


def test_writing_the_sample_spares_an_edited_file():
    Path("text").mkdir()
    Path("text/dev.en").write_text("Mine.\n")
    with pytest.raises(UserError, match=r"dev\.en"):
        write_sample(Path("text"))
    assert Path("text/dev.en").read_text() == "Mine.\n"
