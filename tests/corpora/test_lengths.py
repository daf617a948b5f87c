import numpy as np
import pytest
from helpers import bgnmt, write_corpus
from preparing import QUICK, SENTENCES, lines_in

from bgnmt.corpora.lengths import find_slips


def test_lopsided_is_judged_by_the_corpus_own_ratio():
    pairs = [*zip(lines_in("zh"), lines_in("en"), strict=True)]
    pairs += [(SENTENCES["zh"], "The teacher."), ("老师。", SENTENCES["en"])]
    command = ["prepare", "--train", *write_corpus("a", pairs), "--set", "data.source=zh", *QUICK]
    assert "2 lopsided" in bgnmt(*command).stdout


@pytest.mark.parametrize("noise", [0, 0.3, 1])
def test_unrelated_pairs_are_no_slip(noise):
    rng = np.random.default_rng(0)
    source = rng.gamma(3, 40, 20_000)
    target = np.where(rng.random(20_000) < noise, rng.permutation(source), source)
    assert find_slips(np.stack([source, target], axis=1)) == []
