from itertools import pairwise

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from models import SOURCES, frozen

from bgnmt.decoding.choosing import Sampling
from bgnmt.decoding.constraints import Rule
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.decoding.search import search
from bgnmt.text.tokenizers import BOS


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
