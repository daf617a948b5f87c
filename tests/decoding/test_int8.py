import pytest
import torch
import torch.nn.functional as F

from bgnmt.decoding import int8


@pytest.mark.parametrize("fbgemm", {False, int8.HAS_FBGEMM})
def test_int8_is_close_and_no_row_affects_another(fbgemm, monkeypatch):
    monkeypatch.setattr(int8, "HAS_FBGEMM", fbgemm)
    torch.manual_seed(0)
    weight, bias = torch.randn(40, 64), torch.randn(40)
    x = torch.randn(3, 5, 64) * torch.logspace(-2, 2, 5)[:, None]
    weight[0], x[0, 0], x[1, 0] = 1, 1, 0  # the largest sum, and nothing to scale by
    linear = int8.Int8Linear(weight, bias)
    exact = F.linear(x, weight, bias)
    assert ((linear(x) - exact).norm(dim=-1) <= 0.03 * exact.norm(dim=-1)).all()
    assert torch.equal(linear(x)[2, 3], linear(x[2:, 3:4])[0, 0])
