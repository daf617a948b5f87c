"""A model whose weights no longer change, and so can be laid out for speed on a CPU."""

from dataclasses import replace

import torch
from torch import Tensor

from bgnmt.data.batch import Batch
from bgnmt.model.layers import Function
from bgnmt.model.linear import Linear, suits_onednn
from bgnmt.model.transformer import Transformer

TYPICAL_ROWS = 256  # of a matrix product, for which oneDNN packs the weights
SCORED_TOKENS = {"cpu": 128, "cuda": 4096}  # the most whose logits are held at once


class FrozenModel:
    """A model with its decoder's layers laid out for search and scoring."""

    def __init__(self, model: Transformer, int8: bool = False) -> None:
        self.model = model
        self.output = freeze(Linear(model.output, model.output_bias), int8)
        self.layers = [
            replace(layer, linear={name: freeze(f, int8) for name, f in layer.linear.items()})
            for layer in model.decoder.layers()
        ]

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
