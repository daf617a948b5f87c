"""A CUDA graph repeats the very operations that it recorded, on the same memory. So does this."""

import pytest
import torch
from models import frozen
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from bgnmt.decoding.choosing import Sampling
from bgnmt.decoding.constraints import Rule
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.decoding.search import BeamSearch, search
from bgnmt.text.tokenizers import BOS

READS_BACK = ("item", "_local_scalar_dense", "is_nonzero", "nonzero", "lift_fresh")


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function.overloadpacket.__name__ not in READS_BACK, function
        result = function(*args, **kwargs or {})
        self.calls.append((function, args, kwargs or {}, result))
        return result

    def replay(self):
        new = {}
        for function, *inputs, result in self.calls:
            args, kwargs = tree_map(lambda x: new.get(id(x), x), inputs)
            results = tree_leaves(function(*args, **kwargs))
            new.update(zip(map(id, tree_leaves(result)), results, strict=True))
            new.pop(id(None), None)


@pytest.mark.parametrize(
    ("shapes", "beam"), [(["aligned"], 3), (["causal", "encoder-decoder"], 2), (["prefix"], 1)]
)
@torch.no_grad()
def test_a_replayed_step_searches_as_plain_steps_do(shapes, beam, monkeypatch):
    ensemble = [FrozenModel(frozen(shape)) for shape in shapes]
    sources = [[BOS, 6, 7, 8], [BOS, 9], [BOS, 10, 11]]
    rules = [Rule((6, 7), (8,), True), Rule(), Rule(no_repeats=True)]
    sampling = Sampling(torch.rand(3, 64), 1.5, 5, 0.9) if beam == 1 else None
    expected = search(ensemble, sources, beam, 1.0, sampling, rules)

    monkeypatch.setattr(torch.Tensor, "is_cpu", False)  # for the paths that a GPU takes
    state = BeamSearch(ensemble, sources, beam, 1.0, sampling, rules, beam)
    steps = state.history.shape[-1] - 1
    for decoder in state.decoders:
        decoder.cache.reserve(steps)
    with Recording() as recording:
        state.step()
    for _ in range(steps - 1):
        recording.replay()
    state.retire(at_end=True)
    for found, wanted in zip(state.results, expected, strict=True):
        assert [h.tokens for h in found] == [h.tokens for h in wanted]
        assert found[0].log_probability == pytest.approx(wanted[0].log_probability, abs=1e-3)
