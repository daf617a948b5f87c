"""Matrix products, by the fastest route that torch has on each device.

On an x86 CPU torch multiplies fp32 matrices with MKL, which leaves AVX-512 unused on AMD's chips.
Torch also carries oneDNN, which is twice as fast there, so products go to that where there is
AVX-512. Without it, MKL is the faster.
"""

import os
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


@dataclass
class Linear:
    """A linear layer over weights that it does not own."""

    weight: Tensor  # [outputs, inputs]
    bias: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        if suits_onednn(x) and torch.is_grad_enabled():
            return _OneDNNLinear.apply(x, self.weight, self.bias)
        return product(x, self.weight, self.bias)


def suits_onednn(x: Tensor) -> bool:
    """Whether oneDNN is the fastest way to multiply this tensor."""
    if not (HAS_ONEDNN and x.is_cpu and x.dtype == torch.float32) or torch.compiler.is_compiling():
        return False
    _limit_kernel_caches()
    return True


@cache
def _limit_kernel_caches() -> None:
    """oneDNN, and torch's wrapper for it, each keep a kernel for the last 1,024 shapes. Search has
    a new shape whenever a sentence ends, and would slowly fill a gigabyte with them."""
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "64")


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return x @ weight.T + bias, for use where autograd is not watching."""
    if suits_onednn(x):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def weight_gradient(output_gradient: Tensor, x: Tensor) -> Tensor:
    """Return output_gradient.T @ x. oneDNN copies its first factor, so the smaller goes first."""
    if suits_onednn(x) and x.shape[1] < output_gradient.shape[1]:
        return product(x.T, output_gradient.T).T
    return product(output_gradient.T, x.T)


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        x, weight = ctx.saved_tensors
        rows = gradient.flatten(0, -2)
        return (
            product(gradient, weight.T),
            weight_gradient(rows, x.flatten(0, -2)),
            rows.sum(0) if ctx.needs_input_grad[2] else None,
        )
