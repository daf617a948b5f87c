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

from bgnmt.data.batch import Targets
from bgnmt.model.attention import Mask, attend, rotate
from bgnmt.model.dropout import Dropout
from bgnmt.model.linear import Linear
from bgnmt.recipe import ModelSettings

NORM_EPSILON = 1e-5
SHIFT_SCALE = 4  # so that the shifts learn sooner than their rate would let them
SHARED_WITH_QUERIES = 0.7  # of the keys' variance at the start, in an aligned decoder
COPY_GAIN = 0.6

Function = Callable[[Tensor], Tensor]


class AttentionInputs(NamedTuple):
    """What attention needs beside the tokens' states. Every layer gets the same."""

    mask: Mask  # see `attend`
    rotation: tuple[Tensor, Tensor] | None  # for rotary positions
    source: Tensor | None = None  # [R, S, D], the encoder's output
    source_mask: Mask | None = None
    continues: Tensor | None = None  # [R, T, 1]: 0 where a source or a target starts, else 1
    # In an aligned decoder's upper layers: the rows as the lower ones left them, and the targets.
    rows: Tensor | None = None
    targets: Targets | None = None


class Cache(Protocol):
    """A layer's KV cache during search."""

    source: tuple[Tensor, ...]  # the keys and values of the encoder's output

    def previous(self, x: Tensor) -> Tensor:
        """Return, for each of the new tokens, the state of the token before it."""

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Remember new keys and values, and return them with all the earlier ones."""


@dataclass
class Layer:
    """Self-attention, cross-attention if there is an encoder, and a feed-forward network."""

    settings: ModelSettings
    linear: dict[str, Function]
    norms: list[Function]
    dropout: Callable[[Tensor, float], Tensor]
    shift: Tensor | None = None  # [D]: how much of the token before it each token takes in

    def __call__(self, x: Tensor, inputs: AttentionInputs, cache: Cache | None = None) -> Tensor:
        x = self.add(x, self.self_attention(x, inputs, cache), self.norms[0])
        if inputs.source_mask is not None:
            attended = self.cross_attention(self.pre_norm(x, self.norms[2]), inputs, cache)
            x = self.add(x, attended, self.norms[2])
        return self.add(x, self.feed_forward(self.pre_norm(x, self.norms[1])), self.norms[1])

    def pre_norm(self, x: Tensor, norm: Function) -> Tensor:
        """Return a sublayer's input, which only pre-norm layers normalise."""
        return norm(x) if self.settings.norm == "pre" else x

    def add(self, x: Tensor, change: Tensor, norm: Function) -> Tensor:
        """Add a sublayer's output to its input. Post-norm layers normalise the sum."""
        x = x + self.dropout(change, self.settings.dropout)
        return x if self.settings.norm == "pre" else norm(x)

    def self_attention(self, x: Tensor, inputs: AttentionInputs, cache: Cache | None) -> Tensor:
        """Let each token attend to the tokens that the mask allows."""
        if inputs.targets is None or inputs.rows is None:
            queries, keys, values = self.queries_keys_values(x, inputs, cache)
        else:  # x is the targets alone, which go back among the sources to be attended to
            rows = take(torch.cat([inputs.rows, x], dim=1), inputs.targets.merged)
            queries, keys, values = self.queries_keys_values(rows, inputs, cache)
            queries = take(queries.transpose(1, 2), inputs.targets.places).transpose(1, 2)
        return self.linear["out"](attend(queries, keys, values, inputs.mask))

    def queries_keys_values(
        self, x: Tensor, inputs: AttentionInputs, cache: Cache | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Project the tokens. With a KV cache, the keys and values include the earlier ones."""
        x = self.pre_norm(x, self.norms[0])
        if self.shift is not None and inputs.continues is not None:
            previous = shifted(x) if cache is None else cache.previous(x)
            x = torch.addcmul(x, previous * inputs.continues, self.shift)
        queries, keys, values = self.heads("qkv", x)
        if inputs.rotation is not None:
            queries, keys = rotate(queries, *inputs.rotation), rotate(keys, *inputs.rotation)
        if cache is not None:
            keys, values = cache.extend(keys, values)
        return queries, keys, values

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
        heads, width = self.settings.heads, self.settings.width
        projected = self.linear[projection](x).unflatten(-1, (-1, heads, width // heads))
        return tuple(part.transpose(1, 2) for part in projected.unbind(2))


class Block(nn.Module):
    """The weights of `depth` consecutive layers."""

    qkv: nn.Parameter
    out: nn.Parameter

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
        if settings.aligned:
            self.shifts = nn.Parameter(torch.zeros(depth, width))
        self.run: Callable[..., Tensor] = Block.run_layers  # training may compile or wrap it

    def forward(self, x: Tensor, inputs: AttentionInputs) -> Tensor:
        """Run the layers on [R, T, D]."""
        return self.run(self, self.weights(), x, inputs)

    @torch.no_grad()
    def start_as_copier(self) -> None:
        """Start attention as a search for like tokens, which passes on what it finds unchanged.

        That is mimetic initialisation (Trockman and Kolter, 2023). With `corpus_start`, under which
        a word is like its translation, it is already a rough translator.
        """
        for (queries, keys, values), (out,) in zip(self.qkv, self.out, strict=True):
            keys.mul_((1 - SHARED_WITH_QUERIES) ** 0.5).add_(
                queries, alpha=SHARED_WITH_QUERIES**0.5
            )
            out.copy_(nn.init.orthogonal_(values, gain=COPY_GAIN).T)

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
        if self.settings.aligned:
            names.append("shifts")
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
            shift = SHIFT_SCALE * slices["shifts"][n] if "shifts" in slices else None
            layers.append(Layer(self.settings, linear, norms, dropout, shift))
        return layers


def shifted(x: Tensor) -> Tensor:
    """Move each row's states, [R, T, D], one token to the right."""
    return F.pad(x, (0, 0, 1, -1))


def take(x: Tensor, places: Tensor) -> Tensor:
    """Pick tokens from each row of [R, T, ...] by their places, [R, U]."""
    first = torch.arange(x.shape[0], device=x.device)[:, None] * x.shape[1]
    return x.flatten(0, 1).index_select(0, (first + places).flatten()).unflatten(0, places.shape)


def normalize(x: Tensor, kind: str, gain: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply LayerNorm or RMSNorm."""
    if kind == "layer":
        return F.layer_norm(x, gain.shape, gain, bias, NORM_EPSILON)
    x = F.rms_norm(x, gain.shape, gain, NORM_EPSILON)
    return x if bias is None else x + bias
