"""Dropout that can be switched off without compiling the model again."""

import torch
import torch.nn.functional as F
from torch import Tensor


class Dropout:
    """One model's dropout. Checking a compiled model against a plain one needs it off."""

    def __init__(self) -> None:
        self.on = True
        self.rate_factor = torch.ones(())  # for compiled code, which a changed `on` would recompile

    def switch(self, on: bool, device: torch.device) -> None:
        """Turn it on or off, for a model on this device."""
        self.on = on
        self.rate_factor = self.rate_factor.to(device).fill_(on)  # in place, for a CUDA graph

    def __call__(self, x: Tensor, rate: float, training: bool) -> Tensor:
        """Zero each number with probability `rate`, and scale the rest to keep the mean."""
        if not (training and rate):
            return x
        if torch.compiler.is_compiling():
            chance = rate * self.rate_factor
            keep = torch.rand(x.shape, device=x.device) >= chance
            return (x.float() * keep / (1 - chance)).to(x.dtype)
        if not self.on:
            return x
        if x.is_cpu and x.numel() % 4 == 0:
            # A CPU draws random numbers on one core, one by one. So cut each into four.
            draws = torch.empty(x.numel() // 4, dtype=torch.int64).random_(-(2**63), None)
            keep = draws.view(torch.int16).view(x.shape) >= int((rate - 0.5) * 2**16)
            return x * keep.to(x.dtype).div_(1 - rate)
        return F.dropout(x, rate)
