import numpy as np
import pytest
import torch
from models import VOCAB, frozen, next_log_p

from bgnmt.decoding.choosing import Sampling, likeliest
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.decoding.search import search
from bgnmt.text.tokenizers import BOS, EOS, PAD, SEP, TAG


def test_samples_follow_the_models_distribution():
    model, count = frozen("prefix"), 2000
    draws = torch.rand(count, 64, generator=torch.Generator().manual_seed(0))
    found = search([FrozenModel(model)], [[BOS, 6]] * count, 1, 1.0, Sampling(draws, 2.0))
    expected = np.exp(np.array(next_log_p(model, [6], [])) / 2)
    expected[[PAD, BOS, SEP, TAG, EOS]] = 0
    firsts = np.bincount([best.tokens[0] for (best,) in found], minlength=VOCAB)
    assert firsts / count == pytest.approx(expected / expected.sum(), abs=0.035)


@pytest.mark.parametrize(("top_k", "top_p"), [(3, None), (None, 0.5), (4, 0.6)])
def test_top_k_and_top_p_keep_the_likeliest_tokens(top_k, top_p):
    model, count = frozen("prefix"), 300
    draws = torch.rand(count, 64, generator=torch.Generator().manual_seed(0))
    sampling = Sampling(draws, 1.0, top_k, top_p)
    found = search([FrozenModel(model)], [[BOS, 6]] * count, 1, 1.0, sampling)
    probabilities = np.exp(next_log_p(model, [6], []))
    probabilities[[PAD, BOS, SEP, TAG, EOS]] = 0
    best = np.argsort(-probabilities)[:top_k]
    held = probabilities[best].cumsum() / probabilities[best].sum()
    expected = best[: np.searchsorted(held, top_p) + 1] if top_p else best
    assert {each.tokens[0] for (each,) in found} == set(expected)


def test_the_search_for_top_tokens_by_groups_is_exact():
    log_p = torch.randn(3, 4, 4096, generator=torch.Generator().manual_seed(0))
    log_p[..., 100:103] += 5  # several of the best in one group
    assert all(map(torch.equal, likeliest(log_p, 5), log_p.topk(5)))
