"""Linear layers whose weights no longer change, and so can be laid out for speed on a CPU."""

import torch
from torch import Tensor

from bgnmt.model.layers import Function
from bgnmt.model.linear import Linear, suits_onednn

TYPICAL_ROWS = 256


def freeze(linear: Function, int8: bool) -> Function:
    assert isinstance(linear, Linear)
    if int8:
        return Int8Linear(linear.weight, linear.bias)
    if suits_onednn(linear.weight):
        packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight, TYPICAL_ROWS)
        return Linear(packed, linear.bias)
    return linear


class Int8Linear:
    """Multiplies in 8-bit integers, with one scale for each output and one for each token."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        integers, scales = _quantize(weight)
        self.weight, self.scales, self.bias = integers.T, scales.T, bias

    def __call__(self, x: Tensor) -> Tensor:
        integers, scales = _quantize(x.flatten(0, -2))
        y = torch._int_mm(integers, self.weight).float().mul_(self.scales).mul_(scales)
        return (y if self.bias is None else y.add_(self.bias)).unflatten(0, x.shape[:-1])


def _quantize(rows: Tensor) -> tuple[Tensor, Tensor]:
    scales = rows.abs().amax(-1, keepdim=True).clamp_(min=1e-8).div_(127)
    return (rows / scales).round_().to(torch.int8), scales
