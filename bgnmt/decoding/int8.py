"""A linear layer that multiplies in 8-bit integers, on a CPU."""

import torch
from torch import Tensor

from bgnmt.decoding.traces import without_warnings
from bgnmt.model.transformer import Transformer

# FBGEMM, torch's library for x86, rounds the input, multiplies and scales the output in one call.
HAS_FBGEMM = torch.backends.quantized.engine in ("x86", "fbgemm")
LARGEST_INPUT = 127
# Without VNNI, an x86 CPU adds two products in 16 bits, which full 8-bit weights would overflow.
LARGEST_WEIGHT = 63 if HAS_FBGEMM and not torch.cpu.get_capabilities().get("avx512_vnni") else 127
MIN_WIDTH = 128  # narrower layers gain no speed, and lose more to rounding


def int8_pays(model: Transformer) -> bool:
    """Whether search in int8 is faster for this model, and no more dependent on the batch.

    An encoder works in fp32 on a whole batch, and int8 would magnify its rounding errors.
    """
    is_wide = model.settings.width >= MIN_WIDTH
    return HAS_FBGEMM and model.embedding.is_cpu and is_wide and model.encoder is None


class Int8Linear:
    """It has a scale for each output and one for each token, so no token affects another."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.bias, self.scales = bias, _largest(weight)[:, 0] / LARGEST_WEIGHT
        if HAS_FBGEMM:
            zeros = torch.zeros(len(weight), dtype=torch.int64)
            with without_warnings():  # that these tensors are deprecated
                rounded = torch.quantize_per_channel(weight, self.scales, zeros, 0, torch.qint8)
                self.weight = torch.ops.quantized.linear_prepack(rounded, None)
            self.op = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default
        else:
            self.weight = (weight / self.scales[:, None]).round_().to(torch.int8).T

    def __call__(self, x: Tensor) -> Tensor:
        largest = _largest(x)
        y = self._multiply(x / largest)
        return y.mul_(largest) if self.bias is None else torch.addcmul(self.bias, y, largest, out=y)

    def _multiply(self, x: Tensor) -> Tensor:
        """Multiply numbers between -1 and 1 by the weights."""
        if HAS_FBGEMM:
            return self.op(x, 1 / LARGEST_INPUT, LARGEST_INPUT + 1, self.weight)
        integers = (x * LARGEST_INPUT).round_().to(torch.int8).flatten(0, -2)
        y = torch._int_mm(integers, self.weight) * (self.scales / LARGEST_INPUT)
        return y.unflatten(0, x.shape[:-1])


def _largest(rows: Tensor) -> Tensor:
    return rows.abs().amax(-1, keepdim=True).clamp_min_(1e-8)
