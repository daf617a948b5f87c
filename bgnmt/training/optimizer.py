"""AdamW, Muon and the moving average of the weights, as one optimizer that ZeRO can shard.

ZeRO flattens each parameter group and hands the optimizer this rank's slice, with a gradient that
is already averaged, checked and clipped. AdamW and the average work number by number, so a slice
is all that they need. Muon needs whole matrices: each of its tensors is a group of its own, so
that the ranks' slices, end to end, are that tensor under every ZeRO stage.
"""

import math
from typing import Any

import torch
import torch.distributed as dist
from deepspeed.runtime.lr_schedules import WarmupCosineLR
from torch import Tensor
from torch.optim.adamw import adamw

from bgnmt.model.transformer import Transformer, blocks_of
from bgnmt.recipe import TrainSettings

MUON_MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # from Keller Jordan's Muon
NEWTON_SCHULZ_STEPS = 5

Group = dict[str, Any]


class ShardedOptimizer(torch.optim.Optimizer):
    def __init__(self, model: Transformer, settings: TrainSettings, bf16: bool) -> None:
        self.settings, self.bf16 = settings, bf16
        self.updates = 0  # how many have been applied; the engine keeps it current
        matrices = [
            getattr(block, name) for block in blocks_of(model) for name in block.projections
        ]
        tables = list(model.parameters(recurse=False))
        large = set(matrices + tables)
        uses_muon = settings.optimizer == "muon"
        groups: list[Group] = [
            {"params": tables + ([] if uses_muon else matrices), "decay": settings.weight_decay},
            {
                "params": [weight for weight in model.parameters() if weight not in large],
                "decay": 0,
            },
        ]
        if uses_muon:
            muon = {"lr": settings.muon_learning_rate, "decay": settings.muon_weight_decay}
            groups += [{"params": [m], "muon_shape": tuple(m.shape), **muon} for m in matrices]
        super().__init__(groups, {"lr": settings.learning_rate, "muon_shape": None})

        # What is kept beside each weight, by kind.
        self.kinds = {weight: self._kinds(group) for group in groups for weight in group["params"]}

    def _kinds(self, group: Group) -> list[str]:
        moments = ["momentum"] if group["muon_shape"] else ["momentum", "variance"]
        return moments + ["average"] * bool(self.settings.average_decay)

    def create_state(self, slices: list[Tensor]) -> None:
        """Set up the state for each group's slice, so that a checkpoint can be loaded into it."""
        for group, weights in zip(self.param_groups, slices, strict=True):
            self.state[weights] = {
                kind: weights.detach().clone() if kind == "average" else torch.zeros_like(weights)
                for kind in self._kinds(group)
            }

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weights in group["params"]:
                state = self.state[weights]
                (self._muon if group["muon_shape"] else self._adamw)(weights, state, group)
                if "average" in state:
                    # Early on, this averages over about the last twentieth of the run so far.
                    decay = min(self.settings.average_decay, self.updates / (self.updates + 20))
                    state["average"].lerp_(weights, 1 - decay)

    def _adamw(self, weights: Tensor, state: dict[str, Tensor], group: Group) -> None:
        assert weights.grad is not None
        adamw(
            [weights],
            [weights.grad],
            [state["momentum"]],
            [state["variance"]],
            [],
            [torch.full((), float(self.updates), device=weights.device)],
            fused=True,
            amsgrad=False,
            maximize=False,
            lr=group["lr"],
            beta1=self.settings.beta1,
            beta2=self.settings.beta2,
            eps=self.settings.epsilon,
            weight_decay=group["decay"],
        )

    def _muon(self, weights: Tensor, state: dict[str, Tensor], group: Group) -> None:
        assert weights.grad is not None
        momentum = state["momentum"].lerp_(weights.grad, 1 - MUON_MOMENTUM)
        direction = weights.grad.lerp(momentum, MUON_MOMENTUM)  # Nesterov's look ahead
        direction = direction.bfloat16() if self.bf16 else direction
        if dist.get_world_size() > 1:
            mine, direction = direction, direction.new_empty(dist.get_world_size() * len(direction))
            dist.all_gather(list(direction.split(len(mine))), mine)

        *_, outputs, inputs = shape = group["muon_shape"]
        matrices = direction[: math.prod(shape)].view(-1, outputs, inputs)  # ZeRO pads the end
        matrices.copy_(orthogonalize(matrices))
        rate = group["lr"] * max(1, outputs / inputs) ** 0.5
        weights.mul_(1 - group["lr"] * group["decay"])
        weights.sub_(direction.split(len(weights))[dist.get_rank()], alpha=rate)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring every singular value of each matrix near 1, by Newton–Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class NoamLR(WarmupCosineLR):
    """The rate of "Attention Is All You Need", behind the interface of DeepSpeed's schedulers."""

    def __init__(self, optimizer: torch.optim.Optimizer, width: int, warmup: int) -> None:
        self.width = width
        super().__init__(optimizer, total_num_steps=warmup, warmup_num_steps=warmup)
        self.step(-1)

    def get_lr(self) -> list[float]:
        update = self.last_batch_iteration + 2  # the coming one, counted from 1
        ratio = self.width**-0.5 * min(update**-0.5, update * self.warmup_num_steps**-1.5)
        return [rate * ratio for rate in self.org_lrs]
