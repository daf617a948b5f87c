from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import SHAPES, random_model
from hypothesis import given, settings
from hypothesis import strategies as st

from bgnmt.data.batch import make_batch
from bgnmt.data.packing import join_pair
from bgnmt.decoding.choosing import Sampling, likeliest
from bgnmt.decoding.constraints import Rule
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.decoding.scoring import score_pairs
from bgnmt.decoding.search import length_limit, search
from bgnmt.text.tokenizers import BOS, EOS, PAD, SEP, TAG

VOCAB = 12
SOURCES = st.lists(
    st.lists(st.integers(6, VOCAB - 1), min_size=1, max_size=5), min_size=1, max_size=4
)


def frozen(shape):
    return random_model(shape, VOCAB)[0].eval().requires_grad_(False)


def next_log_p(model, source, prefix):
    """Run the training pass over everything so far, with no cache."""
    batch = make_batch(np.array([join_pair(source, prefix)]), model.settings)
    logits = F.linear(model.states(batch)[0, len(prefix)], model.output, model.output_bias)
    return logits.log_softmax(-1).tolist()


def plain_search(model, source, beam):
    alive, ended = [(0.0, [])], []
    for length in range(1, length_limit(len(source) + 1, model.context) + 1):
        candidates = [
            (total + log_p, [*prefix, token])
            for total, prefix in alive
            for token, log_p in enumerate(next_log_p(model, source, prefix))
            if token not in (PAD, BOS, SEP, TAG) and (prefix or token != EOS)
        ]
        candidates.sort(reverse=True)
        ended += [
            (total / length, text[:-1]) for total, text in candidates[:beam] if text[-1] == EOS
        ]
        alive = [candidate for candidate in candidates if candidate[1][-1] != EOS][:beam]
        if len(ended) >= beam and max(ended)[0] >= alive[0][0] / length:
            break
    return [text for _, text in sorted(ended, reverse=True)[:beam]] or [alive[0][1]]


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=6)
@given(SOURCES, st.sampled_from([1, 3]))
def test_cached_search_in_a_batch_equals_uncached_search_alone(shape, sources, beam):
    model = frozen(shape)
    found = search([FrozenModel(model)], [[BOS, *source] for source in sources], beam, 1.0)
    assert [[h.tokens for h in hypotheses] for hypotheses in found] == [
        plain_search(model, source, beam) for source in sources
    ]


@pytest.mark.parametrize("shapes", [["prefix"], ["causal"], ["causal", "encoder-decoder"]])
def test_search_and_scoring_agree_on_log_probabilities(shapes):
    models, sources = list(map(frozen, shapes)), [[6, 7, 8], [9], [10, 11]]
    found = search(list(map(FrozenModel, models)), [[BOS, *source] for source in sources], 6, 1.0)
    ended = [
        (s, h)
        for s, hypotheses in zip(sources, found, strict=True)
        for h in hypotheses
        if h.complete
    ]
    assert len(ended) > 3
    scores = score_pairs(models, [join_pair(source, h.tokens) for source, h in ended])
    assert [s.log_probability for s in scores] == pytest.approx(
        [h.log_probability for _, h in ended], abs=1e-3
    )
    assert [s.tokens for s in scores] == [h.length for _, h in ended]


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


@settings(max_examples=10)
@given(SOURCES, st.sampled_from([1, 3]), st.booleans())
def test_rules_hold_for_every_hypothesis_whatever_the_batch(sources, beam, sampled):
    networks, sources = [FrozenModel(frozen("prefix"))], [[BOS, *source] for source in sources]
    rules = [Rule((6, 7), (8,), True), Rule(), Rule((9,), (6, 7)), Rule(no_repeats=True)]
    rules = rules[: len(sources)]
    draws = torch.rand(len(sources), 64, generator=torch.Generator().manual_seed(0))

    def run(rows):
        sampling = Sampling(draws[rows], 2.0) if sampled else None
        found = search(networks, sources[rows], 1 if sampled else beam, 1.0, sampling, rules[rows])
        return [[hypothesis.tokens for hypothesis in each] for each in found]

    together = run(slice(None))
    assert together == [run(slice(n, n + 1))[0] for n in range(len(sources))]
    for rule, texts in zip(rules, together, strict=True):
        for text in texts:
            assert all(text.count(token) == 1 for token in rule.once)
            assert not set(text) & set(rule.never)
            triples = list(zip(text, text[1:], text[2:], strict=False))
            if rule.no_repeats:
                assert len(set(triples)) == len(triples)
                assert all(a != b for a, b in pairwise(text))


def test_the_search_for_top_tokens_by_groups_is_exact():
    log_p = torch.randn(3, 4, 4096, generator=torch.Generator().manual_seed(0))
    log_p[..., 100:103] += 5  # several of the best in one group
    assert all(map(torch.equal, likeliest(log_p, 5), log_p.topk(5)))
