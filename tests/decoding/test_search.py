import pytest
from helpers import SHAPES
from hypothesis import given, settings
from hypothesis import strategies as st
from models import SOURCES, frozen, next_log_p

from bgnmt.decoding.frozen import FrozenModel
from bgnmt.decoding.search import length_limit, search
from bgnmt.text.tokenizers import BOS, EOS, PAD, SEP, TAG


def plain_search(model, source, beam, wanted=None):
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
        if len(ended) >= (wanted or beam) and max(ended)[0] >= alive[0][0] / length:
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


@pytest.mark.parametrize("shape", ["aligned", "prefix"])
def test_search_for_one_hypothesis_ends_once_no_beam_is_ahead_of_it(shape):
    model, sources = frozen(shape), [[6], [9, 7], [11]]
    model.decoder.final_gain *= 0.3
    found = search([FrozenModel(model)], [[BOS, *source] for source in sources], 3, 1.0, wanted=1)
    assert [[h.tokens for h in each] for each in found] == [
        plain_search(model, source, 3, wanted=1) for source in sources
    ]
