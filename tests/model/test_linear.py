import pytest
import torch
import torch.nn.functional as F

from bgnmt.model.linear import Linear


@pytest.mark.parametrize("outputs", [3, 17])
@pytest.mark.parametrize("onednn", [False, torch.backends.mkldnn.is_available()])
def test_linear_equals_torchs(outputs, onednn, monkeypatch):
    monkeypatch.setattr("bgnmt.model.linear.HAS_ONEDNN", onednn)
    x, weight, bias = inputs = [
        torch.randn(s, requires_grad=True) for s in [(2, 5, 8), (outputs, 8), outputs]
    ]
    results = [Linear(weight, bias)(x), F.linear(x, weight, bias)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sin().sum(), inputs) for y in results), atol=1e-4, rtol=1e-4
    )
