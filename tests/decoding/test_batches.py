import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from models import frozen

from bgnmt.decoding.batches import SearchSettings, Source, search_in_batches
from bgnmt.decoding.constraints import Rule
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.decoding.int8 import int8_pays
from bgnmt.text.tokenizers import BOS


@pytest.mark.parametrize("shape", ["aligned", "causal"])
def test_the_default_search_gives_a_sentence_the_same_in_any_batch(shape, two_threads):
    model, rng = frozen(shape, 64, {"model.width": 128, "model.feed_forward": 64}), random.Random(0)
    ensemble = [FrozenModel(model, int8_pays(model))]
    sources = [Source([BOS, *rng.choices(range(6, 64), k=n % 12 + 1)], Rule()) for n in range(24)]
    settings = SearchSettings(n=1, beam=4, length_penalty=1)
    together = search_in_batches(sources, ensemble, settings)
    for number in (0, 5, 11):
        (alone,) = search_in_batches(sources[number : number + 1], ensemble, settings)
        assert alone[0].tokens == together[number][0].tokens
    with ThreadPoolExecutor(1) as pool:
        assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == 2
