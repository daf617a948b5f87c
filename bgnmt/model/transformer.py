"""The Transformer: a decoder over `BOS source SEP target EOS`, or an encoder and a decoder.

Shapes: R rows, T tokens, D width, V tokens in the vocabulary, P passes, N positions with a loss.
"""

from collections.abc import Callable
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bgnmt.data.batch import Batch, Tokens
from bgnmt.model.attention import interval_mask, rotary_table, sinusoid_table
from bgnmt.model.dropout import Dropout
from bgnmt.model.layers import AttentionInputs, Block, Layer, normalize
from bgnmt.model.loss import Objective, output_loss
from bgnmt.recipe import ModelSettings, Recipe


class Stack(nn.Module):
    """All the layers of an encoder or a decoder."""

    def __init__(self, settings: ModelSettings, cross_attention: bool, dropout: Dropout) -> None:
        super().__init__()
        self.settings = settings
        depth = settings.layers_per_block or settings.layers
        self.blocks = nn.ModuleList(
            Block(settings, min(depth, settings.layers - first), cross_attention, dropout)
            for first in range(0, settings.layers, depth)
        )
        if settings.norm == "pre":
            self.final_gain = nn.Parameter(torch.ones(settings.width))

    def forward(self, x: Tensor, inputs: AttentionInputs) -> Tensor:
        for block in self.blocks:
            x = block(x, inputs)
        return self.finish(x)

    def finish(self, x: Tensor) -> Tensor:
        """Apply the final norm, which only pre-norm layers need."""
        if self.settings.norm == "pre":
            return normalize(x, self.settings.norm_kind, self.final_gain)
        return x

    def layers(self) -> list[Layer]:
        """Return the layers of all the blocks, for search to run one by one."""
        return [layer for block in blocks_of(self) for layer in block.layers(block.weights())]


class Transformer(nn.Module):
    """Embeddings, the layers, and the output layer with its loss."""

    position_table: Tensor

    def __init__(self, recipe: Recipe, vocab_size: int) -> None:
        super().__init__()
        self.settings = settings = recipe.model
        self.context = recipe.data.context
        self.objective = Objective(recipe.train.label_smoothing, recipe.train.r_drop, recipe.passes)
        self.loss: Callable[..., tuple[Tensor, Tensor]] = output_loss  # training may compile it
        self.flex_attention = False  # training turns it on where it pays
        self.dropout = Dropout()

        def table(entries: int) -> nn.Parameter:
            deviation = 0.5 * settings.width**-0.5 if settings.scale_embeddings else 0.02
            return nn.Parameter(torch.empty(entries, settings.width).normal_(std=deviation))

        has_encoder = settings.architecture == "encoder-decoder"
        self.embedding = table(vocab_size)
        self.source_embedding = table(vocab_size) if has_encoder and not settings.tied else None
        self.position_embedding = table(self.context) if settings.positions == "learned" else None
        self.encoder = Stack(settings, False, self.dropout) if has_encoder else None
        self.decoder = Stack(settings, has_encoder, self.dropout)
        self.untied_output = None if settings.tied else table(vocab_size)

        # Made once. Compiled code would otherwise work out the sines again in every layer.
        if settings.positions == "rotary":
            fixed = rotary_table(self.context, settings.width // settings.heads)
        else:
            fixed = sinusoid_table(self.context, settings.width)
        self.register_buffer("position_table", fixed, persistent=False)

    @classmethod
    def from_weights(cls, recipe: Recipe, weights: dict[str, Tensor]) -> Self:
        """Wrap trained weights, without copying them, for translating and scoring."""
        with _Uninitialized():
            model = cls(recipe, len(weights["embedding"]))
        model.load_state_dict(weights, assign=True)
        return model.to(model.embedding.device).eval().requires_grad_(False)

    @property
    def output(self) -> Tensor:
        """The [V, D] matrix that turns a state into logits."""
        return self.embedding if self.untied_output is None else self.untied_output

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the weighted sums of the training loss and of plain cross-entropy."""
        states = self.states(batch, self.objective.passes)
        loss, cross_entropy = self.loss(
            states, self.output, batch.labels, batch.weights, self.objective
        )
        return loss, cross_entropy.detach()

    def states(self, batch: Batch, passes: int = 1, decoder: Callable | None = None) -> Tensor:
        """Return the final states, [P, N, D], at the positions that have a loss.

        `decoder` stands in for the model's own, as a quantised copy of it does.
        """
        x, inputs = self.read(_repeat(batch.text, passes))
        if batch.source is not None and batch.sees_source is not None:
            source = self.encode(_repeat(batch.source, passes))
            mask = self.attention_mask(batch.sees_source.repeat(passes, 1, 1), source.shape[1])
            inputs = AttentionInputs(inputs.mask, inputs.rotation, source, mask)
        x = (decoder or self.decoder)(x, inputs)
        return x.reshape(passes, -1, x.shape[-1]).index_select(1, batch.picks)

    def encode(self, source: Tokens) -> Tensor:
        """Return the encoder's output, [R, T, D]."""
        assert self.encoder is not None
        return self.encoder(*self.read(source, self.source_embedding))

    def read(
        self, tokens: Tokens, embedding: Tensor | None = None
    ) -> tuple[Tensor, AttentionInputs]:
        """Return the first layer's input, and what attention needs."""
        x = self.embed(tokens.ids, tokens.positions, embedding)
        mask = self.attention_mask(tokens.sees, x.shape[1])
        return x, AttentionInputs(mask, self.rotation(tokens.positions))

    def attention_mask(self, intervals: Tensor, length: int) -> Tensor:
        """Turn the interval that each token sees into a mask for `attend`."""
        if self.flex_attention:
            return intervals.int()
        return interval_mask(intervals, length, self.embedding.dtype)

    def embed(self, ids: Tensor, positions: Tensor, embedding: Tensor | None = None) -> Tensor:
        """Look up the tokens, and add their positions unless those are rotary."""
        x = F.embedding(ids, self.embedding if embedding is None else embedding)
        if self.position_embedding is not None:
            x = x + F.embedding(positions, self.position_embedding)
        if self.settings.scale_embeddings:
            x = x * self.settings.width**0.5
        if self.settings.positions == "sinusoidal":
            x = x + F.embedding(positions, self.position_table).to(x.dtype)
        return self.dropout(x, self.settings.dropout, self.training)

    def rotation(self, positions: Tensor) -> tuple[Tensor, Tensor] | None:
        """Return the factors that `rotate` takes, or None if positions are not rotary."""
        if self.settings.positions != "rotary":
            return None
        factors = F.embedding(positions, self.position_table).to(self.embedding.dtype)
        cos, signed_sin = factors.unsqueeze(1).chunk(2, dim=-1)
        return cos, signed_sin


def blocks_of(module: nn.Module) -> list[Block]:
    """Return the blocks within a model or a stack, in order."""
    return [block for block in module.modules() if isinstance(block, Block)]


def count_parameters(recipe: Recipe, vocab_size: int) -> int:
    """Return the size of the model that a recipe describes."""
    with _Uninitialized():
        return sum(weight.numel() for weight in Transformer(recipe, vocab_size).parameters())


def _repeat(tokens: Tokens, passes: int) -> Tokens:
    return tokens if passes == 1 else Tokens(*[torch.cat([part] * passes) for part in tokens])


class _Uninitialized(torch.overrides.TorchFunctionMode):
    """Skips random initialisation. So would the meta device, which takes a second to import."""

    def __torch_function__(self, func, types, args=(), kwargs=None):  # type: ignore[no-untyped-def]
        skipped = func in (Tensor.uniform_, Tensor.normal_)
        return args[0] if skipped else func(*args, **(kwargs or {}))
