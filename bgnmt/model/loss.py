"""The output layer and the loss in one step, a chunk of positions at a time.

Shapes: P passes (2 under R-Drop, else 1), N positions, D width, V tokens in the vocabulary.

The logits, [P, N, V], would be the largest tensor in training by far. Each chunk's gradient is
worked out while its logits are at hand, so they never all exist at once.
"""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from bgnmt.model.linear import product, weight_gradient

CPU_CHUNK_LOGITS = 2**22
GPU_CHUNK_LOGITS = 2**28
ALIGNMENT = 64  # a GPU multiplies faster when the vocabulary's size is a multiple of this
SAMPLING_POWER = 0.75  # below 1, so that rare tokens are drawn more often than they occur
FP16_HEADROOM = 32  # a sum over a chunk is divided by this, so that it stays within fp16's range


class Objective(NamedTuple):
    """What training adds to plain cross-entropy."""

    label_smoothing: float = 0.0
    r_drop: float = 0.0
    passes: int = 1


def output_loss(
    hidden: Tensor,
    output: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    weights: Tensor,
    objective: Objective,
) -> tuple[Tensor, Tensor]:
    """Return two weighted sums over the positions: the training loss, and plain cross-entropy."""
    return _OutputLoss.apply(hidden, output, bias, labels, weights, objective)


def sample_outputs(
    output: Tensor, bias: Tensor, labels: Tensor, text: Tensor, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Cut the output layer down to a batch's tokens and about `count` others: a sampled softmax.

    The sources' tokens must be among them, or nothing would teach the model not to copy those.
    Of the others, those with a high bias are likelier to be drawn. Each then counts as many times
    as it was unlikely to be drawn, so the softmax's denominator is right on average. This is
    priority sampling (Duffield et al., 2007).
    """
    importance = (SAMPLING_POWER * bias.detach().float()).exp()
    importance.index_fill_(0, torch.cat([labels, text.flatten()]), math.inf)
    size = math.ceil((int(importance.isinf().sum()) + count) / ALIGNMENT) * ALIGNMENT
    if size >= len(output):
        return output, bias, labels
    priorities, tokens = (importance / (1 - torch.rand_like(importance))).topk(size + 1)
    tokens = tokens[:size].sort().values
    chances = (importance[tokens] / priorities[size]).clamp(max=1)
    bias = (bias.index_select(0, tokens) - chances.log()).to(bias.dtype)
    return output.index_select(0, tokens), bias, torch.searchsorted(tokens, labels)


class _OutputLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        output: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        weights: Tensor,
        objective: Objective,
    ) -> tuple[Tensor, Tensor]:
        size = _chunk_size(hidden, objective.passes * len(output))
        vocab_size = len(output)
        padding = 0 if output.is_cpu and not torch.compiler.is_compiling() else _padding(vocab_size)
        if padding:
            output = F.pad(output, (0, 0, 0, padding))
        loss = cross_entropy = weights.new_zeros(())
        hidden_gradients, output_gradient = [], None
        bias_gradient = None if bias is None else weights.new_zeros(vocab_size)
        for start in range(0, len(labels), size):
            chunk = slice(start, start + size)
            states, weight = hidden[:, chunk], weights[chunk] / objective.passes
            logits = product(states, output)[..., :vocab_size]
            logits = logits if bias is None else logits.add_(bias)
            losses, nll, gradient = _chunk_loss(logits, labels[chunk], objective)
            if bias_gradient is not None:
                bias_gradient += (weight.to(gradient.dtype) @ gradient).sum(0)
            if padding:
                gradient = F.pad(gradient, (0, padding))
            loss = loss + (losses * weight).sum()
            cross_entropy = cross_entropy + (nll * weight).sum()
            # The weights go on the narrow side of each product, which saves a pass over the logits.
            weight = weight[:, None]
            hidden_gradients.append((product(gradient, output.T) * weight).to(hidden.dtype))
            weighted = (states * (weight / FP16_HEADROOM)).to(hidden.dtype).flatten(0, 1)
            part = weight_gradient(gradient.flatten(0, 1), weighted)[:vocab_size].float()
            output_gradient = part if output_gradient is None else output_gradient.add_(part)
        ctx.save_for_backward(torch.cat(hidden_gradients, dim=1), output_gradient, bias_gradient)
        return loss, cross_entropy

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        hidden_gradient, output_gradient, bias_gradient = ctx.saved_tensors
        output_gradient = output_gradient * (scale * FP16_HEADROOM)
        output_gradient = output_gradient.to(hidden_gradient.dtype).contiguous()
        if bias_gradient is not None:
            bias_gradient = (bias_gradient * scale).to(hidden_gradient.dtype)
        return hidden_gradient * scale, output_gradient, bias_gradient, None, None, None


def _chunk_loss(
    logits: Tensor, labels: Tensor, objective: Objective
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each position's loss and negative log-likelihood, and the gradient for the logits."""
    smoothing, vocab_size = objective.label_smoothing, logits.shape[-1]
    labels = labels.expand(len(logits), -1).unsqueeze(-1)
    log_p = logits.log_softmax(-1, dtype=torch.float32)
    losses = nll = -log_p.gather(-1, labels).squeeze(-1)
    if smoothing:
        losses = (1 - smoothing) * nll - smoothing * log_p.mean(-1)

    if objective.passes == 2:
        # R-Drop adds r * KL(p || q) to each pass p, where q is the other pass.
        p, gap = log_p.exp(), log_p - log_p.flip(0)
        divergence = (p * gap).sum(-1, keepdim=True)
        losses = losses + objective.r_drop * divergence.squeeze(-1)
        gradient = p + objective.r_drop * (p * (gap - divergence + 1) - p.flip(0))
    else:
        gradient = log_p.exp_()

    if smoothing:
        gradient -= smoothing / vocab_size
    if torch.compiler.is_compiling():  # a comparison fuses with all of the above; a scatter cannot
        is_label = torch.arange(vocab_size, device=labels.device) == labels
        gradient = gradient - (1 - smoothing) * is_label
    else:
        gradient.scatter_add_(-1, labels, gradient.new_full(labels.shape, smoothing - 1))
    return losses, nll, gradient.to(logits.dtype)


def _padding(vocab_size: int) -> int:
    return math.ceil(vocab_size / ALIGNMENT) * ALIGNMENT - vocab_size


def _chunk_size(hidden: Tensor, logits_per_position: int) -> int:
    positions = (CPU_CHUNK_LOGITS if hidden.is_cpu else GPU_CHUNK_LOGITS) // logits_per_position
    return max(256, positions // 256 * 256)
