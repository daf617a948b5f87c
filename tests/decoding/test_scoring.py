import pytest
from models import frozen

from bgnmt.data.packing import join_pair
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.decoding.scoring import score_pairs
from bgnmt.decoding.search import search
from bgnmt.text.tokenizers import BOS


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
