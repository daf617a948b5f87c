"""Transformer layers, and the blocks that hold their weights.

Shapes: R rows, T tokens, S tokens attended to, D width, H heads, d = D / H.

DeepSpeed spends Python time on each parameter tensor at each update, and for a small model that
outweighs the GPU's work. So a `Block` stacks each kind of weight over several layers into one
parameter, and a `Layer` is a plain object that computes with slices of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bgnmt.model.attention import attend, rotate
from bgnmt.model.dropout import Dropout
from bgnmt.model.linear import Linear
from bgnmt.recipe import ModelSettings

NORM_EPSILON = 1e-5

Function = Callable[[Tensor], Tensor]


class AttentionInputs(NamedTuple):
    """What attention needs beside the tokens' states. Every layer gets the same."""

    mask: Tensor  # see `attend`
    rotation: tuple[Tensor, Tensor] | None  # for rotary positions
    source: Tensor | None = None  # [R, S, D], the encoder's output
    source_mask: Tensor | None = None


class Cache(Protocol):
    """A layer's KV cache during search."""

    source: tuple[Tensor, ...]  # the keys and values of the encoder's output

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Remember new keys and values, and return them with all the earlier ones."""


@dataclass
class Layer:
    """Self-attention, cross-attention if there is an encoder, and a feed-forward network."""

    settings: ModelSettings
    linear: dict[str, Function]
    norms: list[Function]
    dropout: Callable[[Tensor, float], Tensor]

    def __call__(self, x: Tensor, inputs: AttentionInputs, cache: Cache | None = None) -> Tensor:
        x = self.residual(x, self.norms[0], lambda x: self.self_attention(x, inputs, cache))
        if inputs.source_mask is not None:
            x = self.residual(x, self.norms[2], lambda x: self.cross_attention(x, inputs, cache))
        return self.residual(x, self.norms[1], self.feed_forward)

    def residual(self, x: Tensor, norm: Function, sublayer: Function) -> Tensor:
        """Add a sublayer's output to its input, with the norm before or after."""
        if self.settings.norm == "pre":
            return x + self.dropout(sublayer(norm(x)), self.settings.dropout)
        return norm(x + self.dropout(sublayer(x), self.settings.dropout))

    def self_attention(self, x: Tensor, inputs: AttentionInputs, cache: Cache | None) -> Tensor:
        """Let each token attend to the tokens that the mask allows."""
        return self.linear["out"](attend(*self.queries_keys_values(x, inputs, cache), inputs.mask))

    def queries_keys_values(
        self, x: Tensor, inputs: AttentionInputs, cache: Cache | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Project the tokens. With a KV cache, the keys and values include the earlier ones."""
        queries, keys, values = self.heads("qkv", x)
        if inputs.rotation is not None:
            queries, keys = rotate(queries, *inputs.rotation), rotate(keys, *inputs.rotation)
        if cache is not None:
            keys, values = cache.extend(keys, values)
        return queries, keys, values

    def remember(self, x: Tensor, inputs: AttentionInputs, cache: Cache) -> None:
        """Only fill the cache. Nothing reads what the last layer makes of the source."""
        self.queries_keys_values(
            self.norms[0](x) if self.settings.norm == "pre" else x, inputs, cache
        )

    def cross_attention(self, x: Tensor, inputs: AttentionInputs, cache: Cache | None) -> Tensor:
        """Let each token attend to the encoder's output."""
        assert inputs.source_mask is not None
        (queries,) = self.heads("cross_q", x)
        keys, values = self.heads("cross_kv", inputs.source) if cache is None else cache.source
        return self.linear["cross_out"](attend(queries, keys, values, inputs.source_mask))

    def feed_forward(self, x: Tensor) -> Tensor:
        """Widen each token, apply the activation, and narrow it again."""
        x = self.linear["up"](x)
        if self.settings.activation == "swiglu":
            gate, x = x.chunk(2, dim=-1)
            x = F.silu(gate) * x
        else:
            x = F.gelu(x) if self.settings.activation == "gelu" else F.relu(x)
        return self.linear["down"](self.dropout(x, self.settings.feed_forward_dropout))

    def heads(self, projection: str, x: Tensor | None) -> tuple[Tensor, ...]:
        """Project [R, T, D] to queries, keys or values, each [R, H, T, d]."""
        assert x is not None
        heads = self.settings.heads
        projected = self.linear[projection](x).unflatten(-1, (-1, heads, x.shape[-1] // heads))
        return tuple(part.transpose(1, 2) for part in projected.unbind(2))


class Block(nn.Module):
    """The weights of `depth` consecutive layers."""

    def __init__(
        self, settings: ModelSettings, depth: int, cross_attention: bool, dropout: Dropout
    ) -> None:
        super().__init__()
        self.settings, self.depth, self.dropout = settings, depth, dropout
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

    def forward(self, x: Tensor, inputs: AttentionInputs) -> Tensor:
        return self.run(self, self.weights(), x, inputs)

    def run_layers(self, weights: dict[str, Tensor], x: Tensor, inputs: AttentionInputs) -> Tensor:
        """Run the layers in turn. The weights are an argument so that all blocks compile as one."""
        for layer in self.layers(weights):
            x = layer(x, inputs)
        return x

    def weights(self) -> dict[str, Tensor]:
        """Return the stacked weights by name."""
        names = [*self.projections, "gains"]
        if self.settings.bias:
            names.append("biases")
        return {name: getattr(self, name) for name in names}

    def layers(self, weights: dict[str, Tensor]) -> list[Layer]:
        """Cut the stacked weights into layers."""
        dropout = partial(self.dropout, training=self.training)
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
            layers.append(Layer(self.settings, linear, norms, dropout))
        return layers


def normalize(x: Tensor, kind: str, gain: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply LayerNorm or RMSNorm."""
    if kind == "layer":
        return F.layer_norm(x, gain.shape, gain, bias, NORM_EPSILON)
    x = F.rms_norm(x, gain.shape, gain, NORM_EPSILON)
    return x if bias is None else x + bias
