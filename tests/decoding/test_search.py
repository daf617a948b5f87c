import pytest
from helpers import SHAPES
from hypothesis import given, settings
from hypothesis import strategies as st
from models import SOURCES, frozen, next_log_p

from bgnmt.decoding.frozen import FrozenModel
from bgnmt.decoding.search import length_limit, search
from bgnmt.text.tokenizers import BOS, EOS, PAD, SEP, TAG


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


def test_one_wanted_hypothesis_ends_the_search_sooner():
    model, sources = frozen("aligned"), [[BOS, 6 + n] for n in range(6)]
    model.decoder.final_gain *= 0.1
    model.output_bias[EOS] += 3
    ensemble = [FrozenModel(model)]
    all_four, one = (search(ensemble, sources, 4, 1.0, wanted=n) for n in (4, 1))
    assert all(one) and sum(map(len, one)) < sum(map(len, all_four))
