"""The DeepSpeed engine: one update at a time, and its sharded state as whole tensors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import deepspeed
import torch
import torch.nn.functional as F
from deepspeed import utils as zero
from torch import Tensor

from bgnmt.data.batch import Batch
from bgnmt.data.prepared import Prepared
from bgnmt.model.attention import without_cudnn_attention
from bgnmt.model.transformer import Transformer
from bgnmt.runs.checkpoints import WEIGHTS
from bgnmt.text.cleaning import fingerprint
from bgnmt.training.acceleration import accelerate
from bgnmt.training.loader import MicroBatches
from bgnmt.training.optimizer import NoamLR, ShardedOptimizer
from bgnmt.training.plan import Plan
from bgnmt.training.ranks import Ranks, SharedError


class Update(NamedTuple):
    """What an update did. It is the same on every rank."""

    loss: float  # mean cross-entropy per token
    tokens: int
    gradient_norm: float
    rate: float
    applied: bool  # False if the gradient was not finite
    flags: list[bool]  # whether any rank raised each


class Engine:
    def __init__(self, plan: Plan, ranks: Ranks, weights: dict[str, Tensor] | None = None) -> None:
        """Start from `weights`, or from random ones that the recipe's seed decides."""
        self.ranks, self.seed = ranks, plan.recipe.train.seed
        settings, on_gpu = plan.recipe.train, ranks.device.type == "cuda"
        self.zero3 = plan.zero_stage == 3

        torch.manual_seed(self.seed)
        model = Transformer(plan.recipe, plan.vocab_size)
        self.weights = dict(model.named_parameters())
        self.optimizer = ShardedOptimizer(model, settings, plan.bf16)
        # A CUDA graph writes its gradients to the same memory at each replay, which would undo
        # their accumulation.
        self.cuda_graphs = on_gpu and plan.split.accumulation == 1
        compiled = on_gpu if settings.compile == "auto" else settings.compile
        accelerate(model, compiled, self.cuda_graphs, settings.activation_checkpointing, self.zero3)

        noam = partial(NoamLR, width=plan.recipe.model.width, warmup=plan.warmup)
        try:
            self.deepspeed, *_ = deepspeed.initialize(
                model=model,
                optimizer=self.optimizer,
                lr_scheduler=noam if settings.schedule == "noam" else None,
                config=plan.deepspeed_config,
            )
        except ValueError as error:
            raise SharedError(f"DeepSpeed refuses its config: {error}") from None
        sharded = self.deepspeed.optimizer
        if self.zero3:
            self.optimizer.create_state(sharded.fp32_partitioned_groups_flat)
            sharded._get_norm_groups = lambda: [self._measure_gradient()]
        else:
            self.optimizer.create_state(sharded.single_partition_of_fp32_groups)
            sharded._lazy_init_hp_params_optimizer_state()  # or it waits for the first update
            sharded.scaled_global_norm = self._measure_gradient
            sharded.has_overflow = lambda _: False  # the norm shows that, and ZeRO checks it next
        if weights is not None:
            self.scatter(WEIGHTS, weights)
            self.scatter("average", weights)

    def restore(self, read: Callable[[str], dict[str, Tensor]], updates: int) -> None:
        for kind in self.kinds:
            if kind != WEIGHTS:
                self.scatter(kind, read(kind))
        self.set_updates(updates)

    def warm_up(self, data: Prepared, step: int) -> None:
        """Compile, if this run does."""

    def monitor(self, events: list[tuple[str, float, int]]) -> None:
        """Pass (tag, value, step) to the monitors that the DeepSpeed config has turned on."""
        self.deepspeed.monitor.write_events(events)

    def close(self) -> None:
        self.deepspeed.destroy()

    @without_cudnn_attention()
    def update(self, step: int, part: MicroBatches, flags: Sequence[bool] = ()) -> Update:
        totals = self.ranks.add_up(torch.tensor([part.weight, part.tokens, *flags]))
        loss = float(self.ranks.add_up(self._update(step, part.batches, totals[0])))
        _, tokens, *raised = totals.tolist()
        flags = [count > 0 for count in raised]
        return Update(loss, int(tokens), self.gradient_norm, self.last_rate, self.applied, flags)

    def _update(self, step: int, batches: Sequence[Batch], total_weight: Tensor) -> Tensor:
        """Make one update, and return this rank's share of its mean cross-entropy.

        `total_weight` sums the loss weights of all ranks and micro-batches. Dividing by it, and
        undoing DeepSpeed's mean over those, makes each token count alike however rows are dealt.
        """
        total_weight = total_weight.clamp(min=1e-6)
        scale = self.ranks.size * len(batches) / total_weight
        cross_entropy = torch.zeros_like(total_weight)
        self.last_rate = self.rate
        if self.cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        for number, batch in enumerate(batches):
            self._seed_dropout(fingerprint(f"{self.seed} {step} {self.ranks.rank} {number}"))
            loss, part = self.deepspeed(batch.to(self.ranks.device))
            cross_entropy += part
            self.deepspeed.backward(loss * scale)
            self.deepspeed.step()
        self.optimizer.updates += self.applied
        if self.zero3 and self.ranks.device.type == "cuda":
            torch.cuda.synchronize()  # its next gather is on a stream that waits for no other
        return cross_entropy / total_weight

    def _measure_gradient(self) -> Tensor:
        """Return the whole gradient's norm, on the host, for ZeRO to check and to clip by.

        ZeRO's own way exchanges a norm for each parameter group and keeps it on the device, so it
        waits for a GPU several times for each group. This is the one wait of an update.
        """
        groups = self.deepspeed.optimizer.averaged_gradients.values()
        parts = (part.flatten().float() for group in groups for part in group)
        return self.ranks.add_up(torch.stack([part @ part for part in parts]).sum()).sqrt().cpu()

    def _seed_dropout(self, seed: int) -> None:
        if self.ranks.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)

    @property
    def applied(self) -> bool:
        """Whether the last update took place. One with a gradient that is not finite does not."""
        return self.deepspeed.was_step_applied()

    @property
    def rate(self) -> float:
        """AdamW's learning rate for the coming update."""
        return self.optimizer.param_groups[0]["lr"]

    @property
    def gradient_norm(self) -> float:
        return float(self.deepspeed.get_global_grad_norm() or 0)

    @property
    def kinds(self) -> list[str]:
        """The kinds of tensor that make up the state: the weights, and what the optimizer keeps."""
        return [WEIGHTS, *sorted({kind for kept in self.optimizer.kinds.values() for kind in kept})]

    def gather(self, kind: str, device: torch.device | None) -> dict[str, Tensor]:
        """Join the ranks' shards into fp32 tensors. All call it; without a device none is kept."""
        whole = {}
        for name, weight in self._having(kind).items():
            if kind == WEIGHTS:
                value = zero.safe_get_full_fp32_param(weight)
            else:
                value = zero.safe_get_full_optimizer_state(weight, kind)
            if device is not None:
                whole[name] = value.detach().to(device, copy=True)
        return whole

    def scatter(self, kind: str, whole: dict[str, Tensor]) -> None:
        """Give each rank its shard of what `gather` returned, on any number of ranks."""
        set_weight, set_state = (
            (zero.safe_set_local_fp32_param, zero.safe_set_local_optimizer_state)
            if self.zero3
            else (zero.safe_set_full_fp32_param, zero.safe_set_full_optimizer_state)
        )
        for name, weight in self._having(kind).items():
            value, computed_with = whole[name], weight
            if self.zero3:
                # DeepSpeed's setters for whole tensors fail unless the ranks divide them.
                computed_with = weight.ds_tensor  # type: ignore[attr-defined]
                size = computed_with.numel()
                value = value.flatten()[self.ranks.rank * size :][:size]
                value = F.pad(value, (0, size - len(value)))
            if kind == WEIGHTS:
                set_weight(weight, value)
                computed_with.data.copy_(value)
            else:
                set_state(weight, value, kind)

    def set_updates(self, updates: int) -> None:
        self.optimizer.updates = updates
        self.deepspeed.lr_scheduler.step(updates - 1)

    def _having(self, kind: str) -> dict[str, Tensor]:
        kinds = self.optimizer.kinds
        return {n: w for n, w in self.weights.items() if kind == WEIGHTS or kind in kinds[w]}
