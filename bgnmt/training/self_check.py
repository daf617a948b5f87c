"""Judging whether the compiled model computes what the plain one does.

A compiler or a CUDA graph can be wrong on one kind of GPU alone, and a run would not show it.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from bgnmt.training.partitions import Partition

# The relative differences that rounding explains. A faulty kernel's are near 1.
LOSS_TOLERANCE = {"fp32": 1e-3, "fp16": 0.01, "bf16": 0.02}
GRADIENT_TOLERANCE = {"fp32": 0.02, "fp16": 0.1, "bf16": 0.2}


class Trial(NamedTuple):
    """What an update without dropout would have been based on."""

    loss: float
    gradient_norm: float
    gradients: dict[Partition, Tensor]  # after clipping; empty if they were not finite


def compare(compiled: Trial, plain: Trial, precision: str, device: torch.device) -> str | None:
    """Return how the two differ, or None if they agree. Every rank calls it, with one result."""
    tolerance = GRADIENT_TOLERANCE[precision]
    if not (compiled.gradients and plain.gradients):
        return "The compiled model cannot be checked, since a gradient was not finite."
    if not math.isclose(compiled.loss, plain.loss, rel_tol=LOSS_TOLERANCE[precision]):
        return (
            f"The compiled model's loss is {compiled.loss:.4g}, the plain one's {plain.loss:.4g}."
        )
    for partition, expected in plain.gradients.items():
        errors = partition.squared_norms(compiled.gradients[partition] - expected, device).sqrt()
        sizes = partition.squared_norms(expected, device).sqrt()
        for name, error, size in zip(partition.shapes, errors, sizes, strict=True):
            if error > tolerance * size:
                return f"The compiled model's gradient for {name} is {error / size:.0%} off."
    if not math.isclose(compiled.gradient_norm, plain.gradient_norm, rel_tol=tolerance):
        norms = f"{compiled.gradient_norm:.4g}, the plain one's {plain.gradient_norm:.4g}"
        return f"The compiled model's gradient has the norm {norms}."
    return None
