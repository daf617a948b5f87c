"""A model whose weights no longer change, and so can be laid out for speed on a CPU."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from bgnmt.data.batch import Batch
from bgnmt.decoding.int8 import Int8Linear
from bgnmt.decoding.traces import Traces
from bgnmt.model.layers import Function
from bgnmt.model.linear import Linear, suits_onednn
from bgnmt.model.transformer import Transformer

TYPICAL_ROWS = 256  # of a matrix product, for which oneDNN packs the weights
SCORED_TOKENS = {"cpu": 128, "cuda": 4096}  # the most whose logits are held at once


class FrozenModel:
    """A model with its decoder's layers laid out for search and scoring.

    Search chooses among the tokens of `vocabulary`, which are all of them by default. They must be
    in order, and begin with the special ones.
    """

    def __init__(
        self, model: Transformer, int8: bool = False, vocabulary: Sequence[int] | None = None
    ) -> None:
        self.model, self.int8 = model, int8
        self.is_pruned = vocabulary is not None
        tokens = vocabulary or range(len(model.embedding))
        self.vocabulary = torch.tensor(tokens, device=model.embedding.device)
        self.layers = [
            replace(layer, linear={name: freeze(f, int8) for name, f in layer.linear.items()})
            for layer in model.decoder.layers()
        ]
        # Torch cannot trace oneDNN's products.
        self.traces = Traces(model.embedding.is_cpu and (int8 or not suits_onednn(model.embedding)))

    def search_weights(self) -> list[object]:
        """Return the large weights that search reads."""
        linears = [linear for layer in self.layers for linear in layer.linear.values()]
        weights = [getattr(linear, "weight", None) for linear in [*linears, self.search_output]]
        return [*weights, *self.model.parameters(recurse=False), self.model.position_table]

    @cached_property
    def output(self) -> Function:
        """The output layer, with a logit for every token."""
        return freeze(Linear(self.model.output, self.model.output_bias), self.int8)

    @cached_property
    def search_output(self) -> Function:
        """The output layer, with a logit for each token of `vocabulary`."""
        if not self.is_pruned:
            return self.output
        bias = None if self.model.output_bias is None else self.model.output_bias[self.vocabulary]
        return freeze(Linear(self.model.output[self.vocabulary], bias), self.int8)

    def label_log_probabilities(self, batch: Batch) -> Tensor:
        """Return the log-probability of each label of a batch, at the precision of search."""
        batch = batch.to(self.model.embedding.device)
        labels = batch.labels[batch.weights > 0]
        states = self.model.states(batch, layers=self.layers)[0, : len(labels)]
        size = SCORED_TOKENS[states.device.type]
        return torch.cat(
            [
                self.output(part).float().log_softmax(-1).gather(-1, wanted[:, None])[:, 0]
                for part, wanted in zip(states.split(size), labels.split(size), strict=True)
            ]
        )


def freeze(linear: Function, int8: bool) -> Function:
    """Return a linear layer in its fastest form: quantised, packed for oneDNN, or as it is."""
    assert isinstance(linear, Linear)
    if int8:
        return Int8Linear(linear.weight, linear.bias)
    if suits_onednn(linear.weight):
        packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight, TYPICAL_ROWS)
        return Linear(packed, linear.bias)
    return linear
