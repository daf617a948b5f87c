from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import bgnmt, sample_corpus

from bgnmt.data.packing import join_pair
from bgnmt.data.prepared import Prepared
from bgnmt.training.corpus_start import corpus_start, count_links


def test_links_follow_the_words_and_not_only_the_diagonal():
    rng = np.random.default_rng(0)
    sources = [rng.choice(np.arange(10, 30), 4, replace=False) for _ in range(300)]
    tokens = np.concatenate([join_pair(list(s), list(s[::-1] + 20)) for s in sources])
    sources, targets, links = count_links(tokens, 50)
    assert links.sum() == pytest.approx(1200, rel=1e-3)
    assert links[targets == sources + 20].sum() > 0.8 * 1200


def test_a_word_starts_near_its_translation():
    bgnmt("prepare", "--train", *sample_corpus("train", 2000), "--recipe", "small")
    data = Prepared(Path("data/prepared"))
    weights, ids = corpus_start(data, data.recipe), data.tokenizer.ids
    vectors = F.normalize(weights["embedding"], dim=1)
    english = [token for piece, token in ids.items() if piece.lstrip("▁").isascii()]
    for source, target in [("▁купува", "▁buys"), ("▁книга", "▁book")]:
        assert english[(vectors[english] @ vectors[ids[source]]).argmax()] == ids[target]
    bias = weights["output_bias"]
    assert bias[ids["▁the"]] > bias[ids["▁book"]] > bias[ids["<0x07>"]] > bias[ids["▁книга"]]
    assert torch.equal(corpus_start(data, data.recipe)["embedding"], weights["embedding"])
