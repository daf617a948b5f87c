"""The update rules and the moving average of the weights, as one optimizer that ZeRO can shard.

DeepSpeed hands it this rank's partitions, with a gradient that is already averaged, checked and
clipped. DeepSpeed's own optimizers are not used: most need a CUDA compiler, and their state would
have no place for the average.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from bgnmt.model.transformer import Transformer, blocks_of
from bgnmt.recipe import TrainSettings
from bgnmt.training import muon
from bgnmt.training.partitions import Partition

# What each rule keeps beside a weight. `ShardedOptimizer` has a method of each name.
MOMENTS = {
    "muon": ["momentum"],
    "adamw": ["momentum", "variance"],
    "adam": ["momentum", "variance"],
    "lamb": ["momentum", "variance"],
    "lion": ["momentum"],
    "adagrad": ["variance"],
    "sgd": ["momentum"],
}

Group = dict[str, Any]
Moments = dict[str, Tensor]


class ShardedOptimizer(torch.optim.Optimizer):
    """Three groups of parameters: embeddings, the layers' matrices, and gains with biases."""

    def __init__(self, model: Transformer, settings: TrainSettings, details: Group) -> None:
        self.settings, self.details = settings, details
        self.updates = 0  # how many have been applied; the engine keeps it current
        self.overflow = False  # if set, `step` does nothing
        # If this is set, `step` only notes the gradients in it.
        self.trial: dict[Partition, Tensor] | None = None
        self.partitions: dict[Tensor, Partition] = {}

        matrices = [getattr(b, name) for b in blocks_of(model) for name in b.projections]
        embeddings = [table for table in model.parameters(recurse=False) if table.dim() == 2]
        decayed = set(matrices + embeddings)
        rest = [weight for weight in model.parameters() if weight not in decayed]
        groups: list[Group] = [{"params": embeddings}, {"params": rest, "weight_decay": 0.0}]
        if settings.optimizer == "muon":
            # In the order in which they are dealt, so that ranks own much of what they hold.
            matrices.sort(key=lambda matrix: matrix.shape[-2:])
            decay = settings.muon_weight_decay
            groups.append({"params": matrices, "rule": "muon", "weight_decay": decay})
        else:
            groups[0]["params"] += matrices
        defaults = {
            "rule": "adamw" if settings.optimizer == "muon" else settings.optimizer,
            "lr": settings.learning_rate,
            "betas": (settings.beta1, settings.beta2),
            "weight_decay": settings.weight_decay,
        }
        super().__init__(groups, defaults)

    def attach(self, partitions: list[Partition], device: torch.device, bf16: bool) -> None:
        """Set up the state, once DeepSpeed has cut the weights into partitions."""
        self.device = device
        self.partitions = {partition.weights: partition for partition in partitions}
        dtype = torch.bfloat16 if bf16 else torch.float
        self.orthogonalizers = {
            partition: muon.Orthogonalizer(partition, device, dtype)
            for partition in partitions
            if partition.group["rule"] == "muon"
        }
        for weights, partition in self.partitions.items():
            state = {kind: torch.zeros_like(weights) for kind in MOMENTS[partition.group["rule"]]}
            if self.settings.average_decay:
                state["average"] = weights.detach().clone()
            self.state[weights] = state

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the partitions that DeepSpeed has put into `param_groups` for this call."""
        if self.overflow or not self.partitions:  # at stage 0 it makes a call while it starts
            return
        for group in self.param_groups:
            for weights in group["params"]:
                state = self.state[weights]
                if self.trial is not None:
                    self.trial[self.partitions[weights]] = weights.grad.to("cpu", copy=True)
                    continue
                getattr(self, f"_{group['rule']}")(weights, weights.grad, state, group)
                if "average" in state:
                    # Early on, this averages over about the last twentieth of the run so far.
                    decay = min(self.settings.average_decay, self.updates / (self.updates + 20))
                    state["average"].lerp_(weights, 1 - decay)

    def _muon(self, weights: Tensor, gradient: Tensor, state: Moments, group: Group) -> None:
        orthogonalizer = self.orthogonalizers[self.partitions[weights]]
        momentum = state["momentum"].lerp_(gradient, 1 - self.details["momentum"])
        direction = orthogonalizer.direction.view_as(weights)
        direction.copy_(gradient.lerp(momentum, self.details["momentum"]))  # Nesterov's look ahead
        orthogonalizer()
        # The schedule moves one rate. Muon's keeps its ratio to that.
        rate = group["lr"] * self.settings.muon_learning_rate / self.settings.learning_rate
        weights.mul_(1 - rate * group["weight_decay"])
        weights.sub_(direction.to(weights.device), alpha=rate)

    def _adamw(self, weights: Tensor, gradient: Tensor, state: Moments, group: Group) -> None:
        adam(
            [weights],
            [gradient],
            [state["momentum"]],
            [state["variance"]],
            [],
            [torch.full((), float(self.updates), device=weights.device)],
            fused=True,
            decoupled_weight_decay=group["rule"] == "adamw",
            amsgrad=False,
            maximize=False,
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            eps=self.settings.epsilon,
            weight_decay=group["weight_decay"],
        )

    _adam = _adamw  # which adds the decay to the gradient

    def _lamb(self, weights: Tensor, gradient: Tensor, state: Moments, group: Group) -> None:
        beta1, beta2 = group["betas"]
        count, partition = self.updates + 1, self.partitions[weights]
        mean = state["momentum"].lerp_(gradient, 1 - beta1)
        square = state["variance"].lerp_(gradient.square(), 1 - beta2)
        if self.details["bias_correction"]:
            mean, square = mean / (1 - beta1**count), square / (1 - beta2**count)
        direction = mean / (square.sqrt() + self.settings.epsilon) + group["weight_decay"] * weights
        size, change = (partition.squared_norms(x, self.device) for x in (weights, direction))
        ratios = (size / change).sqrt().clamp(self.details["min_coeff"], self.details["max_coeff"])
        ratios = torch.where(size * change > 0, ratios, 1)
        trust = dict(zip(partition.shapes, ratios.tolist(), strict=True))
        for fragment in partition.fragments:
            rate = group["lr"] * trust[fragment.name]
            fragment.of_partition(weights).sub_(fragment.of_partition(direction), alpha=rate)

    def _lion(self, weights: Tensor, gradient: Tensor, state: Moments, group: Group) -> None:
        beta1, beta2 = group["betas"]
        weights.mul_(1 - group["lr"] * group["weight_decay"])
        weights.sub_(state["momentum"].lerp(gradient, 1 - beta1).sign_(), alpha=group["lr"])
        state["momentum"].lerp_(gradient, 1 - beta2)

    def _adagrad(self, weights: Tensor, gradient: Tensor, state: Moments, group: Group) -> None:
        gradient = gradient.add(weights, alpha=group["weight_decay"])
        squares = state["variance"].addcmul_(gradient, gradient)
        weights.addcdiv_(gradient, squares.sqrt() + self.settings.epsilon, value=-group["lr"])

    def _sgd(self, weights: Tensor, gradient: Tensor, state: Moments, group: Group) -> None:
        gradient = gradient.add(weights, alpha=group["weight_decay"])
        direction = state["momentum"].mul_(group["betas"][0]).add_(gradient)
        if self.details["nesterov"]:
            direction = gradient.add(direction, alpha=group["betas"][0])
        weights.sub_(direction, alpha=group["lr"])
