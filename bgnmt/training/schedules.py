"""Learning-rate schedules. DeepSpeed or torch has all of them but Noam's."""

import warnings
from typing import Any

import torch
from deepspeed.runtime.lr_schedules import WarmupCosineLR


class NoamLR(WarmupCosineLR):
    """The rate of "Attention Is All You Need", behind the interface of DeepSpeed's schedulers."""

    def __init__(self, optimizer: torch.optim.Optimizer, width: int, warmup: int) -> None:
        self.width = width
        super().__init__(optimizer, total_num_steps=warmup, warmup_num_steps=warmup)
        self.step(-1)

    def get_lr(self) -> list[float]:
        """Return each group's rate for the coming update."""
        update = self.last_batch_iteration + 2  # counted from 1
        ratio = self.width**-0.5 * min(update**-0.5, update * self.warmup_num_steps**-1.5)
        return [rate * ratio for rate in self.org_lrs]


def fast_forward(scheduler: Any, updates: int) -> None:
    """Bring a new scheduler to where it would be after this many updates."""
    if isinstance(scheduler, torch.optim.lr_scheduler.LRScheduler):
        with warnings.catch_warnings(action="ignore"):  # that the optimizer has not stepped
            for _ in range(updates):  # torch's work out each rate from the one before
                scheduler.step()
    elif updates:
        scheduler.step(updates - 1)
