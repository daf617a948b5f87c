"""The Transformer: a decoder over `BOS source SEP target EOS`, or an encoder and a decoder.

A plain decoder is slow to learn which source token to translate next. The aligned decoder differs
from one with prefix attention in ways that help it there:

- The target counts its positions from 0, so a word and its translation stand close by position.
  An embedding for each side tells the two apart.
- Attention reads each token mixed with the one before it (a token shift). One head can then find
  the source token that follows the one just translated.
- The source passes through the lower half of the layers only. That saves a fifth of the work.
- The logits have a bias, and that and the embeddings start from the corpus: see `corpus_start`.

Shapes: R rows, T tokens, D width, V tokens in the vocabulary, P passes, N positions with a loss.
"""

from collections.abc import Callable, Sequence
from typing import Self, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bgnmt.data.batch import Batch, Targets, Tokens
from bgnmt.model.attention import Mask, diagonal_blocks, interval_mask, rotary_table, sinusoid_table
from bgnmt.model.dropout import Dropout
from bgnmt.model.layers import AttentionInputs, Block, Layer, normalize, take
from bgnmt.model.loss import Objective, output_loss, sample_outputs
from bgnmt.recipe import ModelSettings, Recipe

ALIGNED_FINAL_GAIN = 2.5  # so that a token's own embedding can outweigh the output bias

Part = TypeVar("Part", Tokens, Targets)


class Stack(nn.Module):
    """All the layers of an encoder or a decoder."""

    def __init__(self, settings: ModelSettings, cross_attention: bool, dropout: Dropout) -> None:
        super().__init__()
        self.settings = settings
        depth = settings.layers_per_block or settings.layers
        halves = [(0, settings.source_layers), (settings.source_layers, settings.layers)]
        lower, upper = (
            [
                Block(settings, min(depth, end - first), cross_attention, dropout)
                for first in range(start, end, depth)
            ]
            for start, end in halves
        )
        self.blocks, self.source_blocks = nn.ModuleList(lower + upper), len(lower)
        if settings.norm == "pre":
            gain = ALIGNED_FINAL_GAIN if settings.aligned else 1.0
            self.final_gain = nn.Parameter(torch.full((settings.width,), gain))

    def forward(
        self,
        x: Tensor,
        inputs: AttentionInputs,
        upper_inputs: AttentionInputs | None = None,
        layers: Sequence[Layer] = (),
    ) -> Tensor:
        """Run the layers. With `upper_inputs`, the upper ones work on the targets alone.

        `layers` stand in for the stack's own, as quantised copies of them do.
        """
        parts: Sequence[Callable[..., Tensor]] = layers or list(self.blocks)
        lower = self.settings.source_layers if layers else self.source_blocks
        for number, part in enumerate(parts):
            if number == lower and upper_inputs is not None and upper_inputs.targets is not None:
                x, inputs = take(x, upper_inputs.targets.places), upper_inputs._replace(rows=x)
            x = part(x, inputs)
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
        # Compiled training turns these two off, since their shapes vary from batch to batch.
        self.attends_by_blocks = True
        self.sampled_outputs = recipe.train.sampled_outputs if settings.aligned else 0

        def table(entries: int) -> nn.Parameter:
            deviation = embedding_deviation(settings)
            return nn.Parameter(torch.empty(entries, settings.width).normal_(std=deviation))

        has_encoder = settings.architecture == "encoder-decoder"
        self.embedding = table(vocab_size)
        self.source_embedding = table(vocab_size) if has_encoder and not settings.tied else None
        self.position_embedding = table(self.context) if settings.positions == "learned" else None
        self.encoder = Stack(settings, False, self.dropout) if has_encoder else None
        self.decoder = Stack(settings, has_encoder, self.dropout)
        self.untied_output = None if settings.tied else table(vocab_size)
        self.side_embedding = table(2) if settings.aligned else None
        self.output_bias = nn.Parameter(torch.zeros(vocab_size)) if settings.aligned else None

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
        bias: Tensor | None
        output, bias, labels = self.output, self.output_bias, batch.labels
        if self.sampled_outputs and bias is not None and self.training:
            output, bias, labels = sample_outputs(
                output, bias, labels, batch.text.ids, self.sampled_outputs
            )
        loss, cross_entropy = self.loss(states, output, bias, labels, batch.weights, self.objective)
        return loss, cross_entropy.detach()

    def states(self, batch: Batch, passes: int = 1, layers: Sequence[Layer] = ()) -> Tensor:
        """Return the final states, [P, N, D], at the positions that have a loss.

        `layers` stand in for the decoder's own.
        """
        x, inputs = self.read(_repeat(batch.text, passes))
        if batch.source is not None and batch.sees_source is not None:
            source = self.encode(_repeat(batch.source, passes))
            mask = self.attention_mask(batch.sees_source.repeat(passes, 1, 1), source.shape[1])
            inputs = inputs._replace(source=source, source_mask=mask)
        upper_inputs = None
        if batch.targets is not None:
            targets = _repeat(batch.targets, passes)
            mask = self.attention_mask(targets.sees, x.shape[1])
            upper_inputs = inputs._replace(mask=mask, targets=targets)
        x = self.decoder(x, inputs, upper_inputs, layers)
        return x.reshape(passes, -1, x.shape[-1]).index_select(1, batch.picks)

    def encode(self, source: Tokens) -> Tensor:
        """Return the encoder's output, [R, T, D]."""
        assert self.encoder is not None
        return self.encoder(*self.read(source, self.source_embedding))

    def read(
        self, tokens: Tokens, embedding: Tensor | None = None
    ) -> tuple[Tensor, AttentionInputs]:
        """Return the first layer's input, and what attention needs."""
        x = self.embed(tokens.ids, tokens.positions, tokens.in_target, embedding)
        return x, self.attention_inputs(
            self.attention_mask(tokens.sees, x.shape[1]), tokens.positions
        )

    def attention_inputs(self, mask: Mask, positions: Tensor) -> AttentionInputs:
        """Return what attention needs for tokens at these positions."""
        continues = (positions > 0)[..., None].to(self.embedding.dtype)
        return AttentionInputs(mask, self.rotation(positions), continues=continues)

    def attention_mask(self, intervals: Tensor, length: int) -> Mask:
        """Turn the interval that each token sees into a mask for `attend`."""
        if self.flex_attention:
            return intervals.int()
        if self.attends_by_blocks and self.training and intervals.is_cpu:
            return diagonal_blocks(intervals, length, self.embedding.dtype)
        return interval_mask(intervals, length, self.embedding.dtype)

    def embed(
        self, ids: Tensor, positions: Tensor, in_target: Tensor, embedding: Tensor | None = None
    ) -> Tensor:
        """Look up the tokens, and add their positions unless those are rotary."""
        x = F.embedding(ids, self.embedding if embedding is None else embedding)
        if self.position_embedding is not None:
            x = x + F.embedding(positions, self.position_embedding)
        if self.side_embedding is not None:
            x = x + F.embedding(in_target.long(), self.side_embedding)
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


def embedding_deviation(settings: ModelSettings) -> float:
    """Return the standard deviation with which the numbers of an embedding start."""
    return 0.5 * settings.width**-0.5 if settings.scale_embeddings else 0.02


def blocks_of(module: nn.Module) -> list[Block]:
    """Return the blocks within a model or a stack, in order."""
    return [block for block in module.modules() if isinstance(block, Block)]


def count_parameters(recipe: Recipe, vocab_size: int) -> int:
    """Return the size of the model that a recipe describes."""
    with _Uninitialized():
        return sum(weight.numel() for weight in Transformer(recipe, vocab_size).parameters())


def _repeat(rows: Part, passes: int) -> Part:
    return rows if passes == 1 else type(rows)(*[torch.cat([part] * passes) for part in rows])


class _Uninitialized(torch.overrides.TorchFunctionMode):
    """Skips random initialisation. So would the meta device, which takes a second to import."""

    def __torch_function__(self, func, types, args=(), kwargs=None):  # type: ignore[no-untyped-def]
        skipped = func in (Tensor.uniform_, Tensor.normal_)
        return args[0] if skipped else func(*args, **(kwargs or {}))
