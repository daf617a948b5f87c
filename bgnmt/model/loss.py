"""The output layer and the loss in one step, a chunk of positions at a time.

Shapes: P passes (2 under R-Drop, else 1), N positions, D width, V tokens in the vocabulary.

The logits, [P, N, V], would be the largest tensor in training by far. Each chunk's gradient is
worked out while its logits are at hand, so they never all exist at once.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from bgnmt.model.linear import product, weight_gradient

CPU_CHUNK_LOGITS = 2**22
GPU_CHUNK_LOGITS = 2**28


class Objective(NamedTuple):
    label_smoothing: float = 0.0
    r_drop: float = 0.0
    passes: int = 1


def output_loss(
    hidden: Tensor, output: Tensor, labels: Tensor, weights: Tensor, objective: Objective
) -> tuple[Tensor, Tensor]:
    """Return two weighted sums over the positions: the training loss, and plain cross-entropy."""
    return _OutputLoss.apply(hidden, output, labels, weights, objective)


def label_log_probabilities(hidden: Tensor, output: Tensor, labels: Tensor) -> Tensor:
    """Return [N] log-probabilities for [N, D] states, without gradients."""
    size = _chunk_size(hidden, len(output))
    return torch.cat(
        [
            product(states, output).float().log_softmax(-1).gather(-1, wanted[:, None])[:, 0]
            for states, wanted in zip(hidden.split(size), labels.split(size), strict=True)
        ]
    )


class _OutputLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        output: Tensor,
        labels: Tensor,
        weights: Tensor,
        objective: Objective,
    ) -> tuple[Tensor, Tensor]:
        size = _chunk_size(hidden, objective.passes * len(output))
        loss = cross_entropy = weights.new_zeros(())
        hidden_gradients, output_gradient = [], None
        for start in range(0, len(labels), size):
            chunk = slice(start, start + size)
            states, weight = hidden[:, chunk], weights[chunk] / objective.passes
            losses, surprise, gradient = _chunk_loss(
                product(states, output), labels[chunk], objective
            )
            loss = loss + (losses * weight).sum()
            cross_entropy = cross_entropy + (surprise * weight).sum()
            # The weights go on the narrow side of each product, which saves a pass over the logits.
            weight = weight[:, None]
            hidden_gradients.append((product(gradient, output.T) * weight).to(hidden.dtype))
            weighted = (states * weight).to(hidden.dtype).flatten(0, 1)
            part = weight_gradient(gradient.flatten(0, 1), weighted).float()
            output_gradient = part if output_gradient is None else output_gradient.add_(part)
        ctx.save_for_backward(torch.cat(hidden_gradients, dim=1), output_gradient)
        return loss, cross_entropy

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        hidden_gradient, output_gradient = ctx.saved_tensors
        output_gradient = (output_gradient * scale).to(hidden_gradient.dtype).contiguous()
        return hidden_gradient * scale, output_gradient, None, None, None


def _chunk_loss(
    logits: Tensor, labels: Tensor, objective: Objective
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each position's loss and cross-entropy, and the loss's gradient for the logits."""
    smoothing, vocab_size = objective.label_smoothing, logits.shape[-1]
    labels = labels.expand(len(logits), -1).unsqueeze(-1)
    log_p = logits.log_softmax(-1, dtype=torch.float32)
    losses = surprise = -log_p.gather(-1, labels).squeeze(-1)
    if smoothing:
        losses = (1 - smoothing) * surprise - smoothing * log_p.mean(-1)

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
    return losses, surprise, gradient.to(logits.dtype)


def _chunk_size(hidden: Tensor, logits_per_position: int) -> int:
    positions = (CPU_CHUNK_LOGITS if hidden.is_cpu else GPU_CHUNK_LOGITS) // logits_per_position
    return max(256, positions // 256 * 256)
