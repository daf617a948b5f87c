"""Transformer layers, and the blocks that hold their weights.

Shapes: R rows, T tokens, S tokens attended to, D width, H heads, d = D / H.

DeepSpeed spends Python time on each parameter tensor at each update, and for a small model that
outweighs the GPU's work. So a `Block` stacks each kind of weight over several layers into one
parameter, and a `Layer` is a plain object that computes with slices of them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from bgnmt.model.linear import Linear
from bgnmt.recipe import ModelSettings

NORM_EPSILON = 1e-5
POSITION_BASE = 10_000.0
FEW_QUERIES = 8

Function = Callable[[Tensor], Tensor]


class View(NamedTuple):
    """What a layer's tokens may look at."""

    mask: Tensor  # [R, 1, T, S], added to the attention scores
    rotation: tuple[Tensor, Tensor] | None  # for rotary positions
    source: Tensor | None = None  # [R, S, D], the encoder's output
    source_mask: Tensor | None = None


class Cache(Protocol):
    """A layer's memory during search."""

    source: tuple[Tensor, ...]  # the keys and values of the encoder's output

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Remember new keys and values, and return them with all the earlier ones."""


@dataclass
class Layer:
    settings: ModelSettings
    linear: dict[str, Function]
    norms: list[Function]
    training: bool

    def __call__(self, x: Tensor, view: View, cache: Cache | None = None) -> Tensor:
        x = self.residual(x, self.norms[0], lambda x: self.self_attention(x, view, cache))
        if view.source_mask is not None:
            x = self.residual(x, self.norms[2], lambda x: self.cross_attention(x, view, cache))
        return self.residual(x, self.norms[1], self.feed_forward)

    def residual(self, x: Tensor, norm: Function, sublayer: Function) -> Tensor:
        if self.settings.norm == "pre":
            return x + dropout(sublayer(norm(x)), self.settings.dropout, self.training)
        return norm(x + dropout(sublayer(x), self.settings.dropout, self.training))

    def self_attention(self, x: Tensor, view: View, cache: Cache | None) -> Tensor:
        return self.linear["out"](attend(*self.queries_keys_values(x, view, cache), view.mask))

    def queries_keys_values(
        self, x: Tensor, view: View, cache: Cache | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        queries, keys, values = self.heads("qkv", x)
        if view.rotation is not None:
            queries, keys = rotate(queries, *view.rotation), rotate(keys, *view.rotation)
        if cache is not None:
            keys, values = cache.extend(keys, values)
        return queries, keys, values

    def remember(self, x: Tensor, view: View, cache: Cache) -> None:
        """Only fill the cache. Nothing reads what the last layer makes of the source."""
        self.queries_keys_values(
            self.norms[0](x) if self.settings.norm == "pre" else x, view, cache
        )

    def cross_attention(self, x: Tensor, view: View, cache: Cache | None) -> Tensor:
        assert view.source_mask is not None
        (queries,) = self.heads("cross_q", x)
        keys, values = self.heads("cross_kv", view.source) if cache is None else cache.source
        return self.linear["cross_out"](attend(queries, keys, values, view.source_mask))

    def feed_forward(self, x: Tensor) -> Tensor:
        x = self.linear["up"](x)
        if self.settings.activation == "swiglu":
            gate, x = x.chunk(2, dim=-1)
            x = F.silu(gate) * x
        else:
            x = F.gelu(x) if self.settings.activation == "gelu" else F.relu(x)
        return self.linear["down"](dropout(x, self.settings.feed_forward_dropout, self.training))

    def heads(self, projection: str, x: Tensor | None) -> tuple[Tensor, ...]:
        """Project [R, T, D] to queries, keys or values, each [R, H, T, d]."""
        assert x is not None
        heads = self.settings.heads
        projected = self.linear[projection](x).unflatten(-1, (-1, heads, x.shape[-1] // heads))
        return tuple(part.transpose(1, 2) for part in projected.unbind(2))


class Block(nn.Module):
    """The weights of `depth` consecutive layers."""

    def __init__(self, settings: ModelSettings, depth: int, cross_attention: bool) -> None:
        super().__init__()
        self.settings, self.depth = settings, depth
        width, inner = settings.width, settings.feed_forward
        # Each projection is some matrices side by side: how many, their outputs, their inputs.
        self.projections = {
            "qkv": (3, width, width),
            "out": (1, width, width),
            "up": (2 if settings.activation == "swiglu" else 1, inner, width),
            "down": (1, width, inner),
        }
        if cross_attention:
            square = (width, width)
            self.projections |= {"cross_q": (1, *square), "cross_kv": (2, *square)}
            self.projections |= {"cross_out": (1, *square)}
        for name, (count, outputs, inputs) in self.projections.items():
            bound = inputs**-0.5
            weight = torch.empty(depth, count, outputs, inputs).uniform_(-bound, bound)
            self.register_parameter(name, nn.Parameter(weight))

        norms = 3 if cross_attention else 2
        self.gains = nn.Parameter(torch.ones(depth, norms, width))
        self.bias_sizes = [n * outputs for n, outputs, _ in self.projections.values()]
        self.bias_sizes += [width] * norms
        if settings.bias:
            self.biases = nn.Parameter(torch.zeros(depth, sum(self.bias_sizes)))
        self.run: Callable[..., Tensor] = Block.run_layers  # training may compile or wrap it

    def forward(self, x: Tensor, view: View) -> Tensor:
        return self.run(self, self.weights(), x, view)

    def run_layers(self, weights: dict[str, Tensor], x: Tensor, view: View) -> Tensor:
        for layer in self.layers(weights):
            x = layer(x, view)
        return x

    def weights(self) -> dict[str, Tensor]:
        names = [*self.projections, "gains"] + ["biases"] * self.settings.bias
        return {name: getattr(self, name) for name in names}

    def layers(self, weights: dict[str, Tensor]) -> list[Layer]:
        # `unbind`, because its backward pass is one copy. Indexing would make one for each layer.
        slices = {name: weight.unbind() for name, weight in weights.items()}
        layers = []
        for n in range(self.depth):
            biases = iter(slices["biases"][n].split(self.bias_sizes) if "biases" in slices else [])
            linear: dict[str, Function] = {
                name: Linear(slices[name][n].flatten(0, 1), next(biases, None))
                for name in self.projections
            }
            norms: list[Function] = [
                partial(normalize, kind=self.settings.norm_kind, gain=gain, bias=next(biases, None))
                for gain in slices["gains"][n].unbind()
            ]
            layers.append(Layer(self.settings, linear, norms, self.training))
        return layers


def normalize(x: Tensor, kind: str, gain: Tensor, bias: Tensor | None = None) -> Tensor:
    if kind == "layer":
        return F.layer_norm(x, gain.shape, gain, bias, NORM_EPSILON)
    x = F.rms_norm(x, gain.shape, gain, NORM_EPSILON)
    return x if bias is None else x + bias


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    if not (training and rate):
        return x
    if x.is_cpu and x.numel() % 4 == 0 and not torch.compiler.is_compiling():
        # A CPU draws random numbers on one core, one by one. So make four of each.
        draws = torch.empty(x.numel() // 4, dtype=torch.int64).random_(-(2**63), None)
        keep = draws.view(torch.int16).view(x.shape) >= int((rate - 0.5) * 2**16)
        return x * keep.to(x.dtype).div_(1 - rate)
    return F.dropout(x, rate)


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Keep to torch's own fused attention. cuDNN's, the default on an H100, plans anew for each
    shape, which search changes at every step, and has given NaN gradients for masked rows."""
    kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    with sdpa_kernel(kernels):
        yield


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    if queries.is_cpu and queries.dtype == torch.float32 and queries.shape[2] <= FEW_QUERIES:
        # A step of search. The CPU's fused kernel is tiled for many queries, and slower here.
        scores = (keys @ queries.mT).mT
        mixed = torch.add(mask, scores, alpha=keys.shape[-1] ** -0.5).softmax(-1) @ values
    else:
        mixed = F.scaled_dot_product_attention(queries, keys, values, mask)
    return mixed.transpose(1, 2).flatten(2)


def interval_mask(intervals: Tensor, length: int, dtype: torch.dtype) -> Tensor:
    """Turn [R, T, 2] intervals into a [R, 1, T, length] mask of 0 inside and -inf outside."""
    index = torch.arange(length, device=intervals.device)
    inside = (index >= intervals[..., :1]) & (index < intervals[..., 1:])
    return torch.where(inside, 0.0, -torch.inf).to(dtype).unsqueeze(1)


def angles(positions: Tensor, size: int) -> Tensor:
    """Return [..., size / 2] angles, which turn ever more slowly as the position grows."""
    exponents = torch.arange(0, size, 2, device=positions.device) / size
    return positions.unsqueeze(-1) * POSITION_BASE**-exponents


def sinusoids(positions: Tensor, width: int) -> Tensor:
    angle = angles(positions, width)
    return torch.stack([angle.sin(), angle.cos()], dim=-1).flatten(-2)


def rotation(positions: Tensor, size: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    angle = angles(positions, size).unsqueeze(1)
    cos, sin = angle.cos().to(dtype), angle.sin().to(dtype)
    return torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)


def rotate(x: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    """Turn each pair of coordinates (i, i + d/2) by its angle."""
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, dims=-1), signed_sin)
