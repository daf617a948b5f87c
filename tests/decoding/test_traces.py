import gc
import random
import warnings

import pytest
import torch
from helpers import SHAPES
from models import frozen
from torch.multiprocessing.reductions import StorageWeakRef

from bgnmt.decoding.choosing import Sampling
from bgnmt.decoding.constraints import Rule
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.decoding.search import BeamSearch, search
from bgnmt.text.tokenizers import BOS

RULES = [Rule(), Rule((6, 7), (8,)), Rule((9,)), Rule(no_repeats=True)]


def searches(ensemble):
    """The first batch is of one sentence, so a size that the trace took as fixed would show."""
    rng, results = random.Random(0), []
    for size in (1, 1, 5, 3):
        sources = [[BOS, *rng.choices(range(6, 12), k=rng.randint(1, 9))] for _ in range(size)]
        draws = torch.rand(size, 64, generator=torch.Generator().manual_seed(size))
        results += search(ensemble, sources, 3, 1.0)
        results += search(ensemble, sources, 3, 0.5, rules=rng.choices(RULES, k=size), wanted=1)
        results += search(ensemble, sources, 1, 1.0, Sampling(draws, 1.5, 5, 0.9))
    return results


@pytest.mark.parametrize(
    ("shapes", "products"),
    [
        *(([shape], "plain") for shape in SHAPES),
        (["aligned"], "int8"),
        (["reference"], "int8"),
        (["aligned"], "int8 without FBGEMM"),
        (["aligned"], "bf16"),
        (["aligned"], "oneDNN"),
        (["aligned"], "int8 beside oneDNN"),
        (["causal", "encoder-decoder"], "plain"),
    ],
)
def test_traced_search_gives_every_bit_of_plain_search(shapes, products, monkeypatch):
    if "FBGEMM" in products:
        monkeypatch.setattr("bgnmt.decoding.int8.HAS_FBGEMM", False)
    if "oneDNN" in products:
        monkeypatch.setattr("bgnmt.model.linear.HAS_ONEDNN", torch.backends.mkldnn.is_available())
    dtype = torch.bfloat16 if products == "bf16" else torch.float32
    ensemble = [FrozenModel(frozen(shape, 400).to(dtype), "int8" in products) for shape in shapes]
    with warnings.catch_warnings(action="error"):
        traced = searches(ensemble)
    for each in ensemble:
        each.traces.enabled = False
    assert traced == searches(ensemble)


def test_a_trace_keeps_no_model_alive():
    model = frozen("aligned")
    weights = [StorageWeakRef(x.untyped_storage()) for x in model.parameters() if x.dim() == 4]
    weights.append(StorageWeakRef(model.embedding.untyped_storage()))
    search([FrozenModel(model)] * 2, [[BOS, 6]], 2, 1.0)
    del model
    gc.collect()
    assert all(weight.expired() for weight in weights)


@torch.inference_mode()
def test_a_trace_keeps_no_batch_alive():
    ensemble = [FrozenModel(frozen("aligned"))]
    state = BeamSearch(ensemble, [[BOS, 6]], 2, 1.0, None, None, 1)
    state.run()
    cache = StorageWeakRef(state.decoders[0].cache.entries.untyped_storage())
    del state
    gc.collect()
    assert cache.expired()
