"""Every use of DeepSpeed's private parts, each with its reason.

`tests/training/test_deepspeed_internals.py` fails if DeepSpeed moves one of them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed import DeepSpeedEngine
from torch import Tensor, nn

from bgnmt.training.partitions import Fragment, Partition


def adjust_for_cpus() -> None:
    """Change two things that DeepSpeed does on a CPU."""
    # It would spend minutes building an op, which leaves files in /dev/shm.
    deepspeed.ops.__compatible_ops__ = {}
    # It refuses fp16 without AVX512-FP16. Torch emulates that, which a dry run and the tests need.
    accelerator = deepspeed.get_accelerator()
    if accelerator.device_name() == "cpu":
        accelerator.is_fp16_supported = lambda: True


def find_partitions(engine: DeepSpeedEngine, weights: dict[str, nn.Parameter]) -> list[Partition]:
    """Say where each number lies, on every rank.

    DeepSpeed's public API gives this rank's fragments alone, which is too little for Muon. It also
    fails at stage 0, and at stage 3 unless the number of ranks divides each parameter's size.
    """
    zero, stage, ranks = engine.optimizer, engine.zero_optimization_stage(), dist.get_world_size()
    names = {weight: name for name, weight in weights.items()}
    groups = engine.basic_optimizer.param_groups

    def partition(master: Tensor, group: int, parameters: Sequence[Any], place: Any) -> Partition:
        shapes = {names[p]: getattr(p, "ds_shape", p.shape) for p in parameters}
        by_rank = [list(place(shapes, rank)) for rank in range(ranks if stage else 1)]
        return Partition(master, groups[group], shapes, by_rank)

    if stage == 0:  # every rank has every parameter, and in half precision an fp32 copy of it
        originals = getattr(zero, "fp16_groups", [group["params"] for group in groups])
        return [
            partition(master, n, [parameter], _placed_end_to_end([0], master.numel()))
            for n, group in enumerate(groups)
            for master, parameter in zip(group["params"], originals[n], strict=True)
        ]
    if stage == 3:
        return [
            partition(master, zero.sub_group_to_group_id[n], parameters, _cut_singly(parameters))
            for n, (master, parameters) in enumerate(
                zip(zero.fp32_partitioned_groups_flat, zero.fp16_groups, strict=True)
            )
        ]
    offsets = zero.round_robin_bit16_offsets
    return [
        partition(master, n, parameters, _placed_end_to_end(offsets[n], master.numel()))
        for n, (master, parameters) in enumerate(
            zip(zero.single_partition_of_fp32_groups, zero.round_robin_bit16_groups, strict=True)
        )
    ]


Placement = Callable[[dict[str, torch.Size], int], Iterator[Fragment]]


def _placed_end_to_end(offsets: Sequence[int], size: int) -> Placement:
    """ZeRO-1 and 2 join the parameters at these offsets, and cut that into parts of `size`."""

    def fragments(shapes: dict[str, torch.Size], rank: int) -> Iterator[Fragment]:
        for (name, shape), offset in zip(shapes.items(), offsets, strict=True):
            start, end = max(offset, rank * size), min(offset + shape.numel(), (rank + 1) * size)
            if start < end:
                yield Fragment(name, start - offset, end - start, start - rank * size)

    return fragments


def _cut_singly(parameters: Sequence[Any]) -> Placement:
    """ZeRO-3 cuts each parameter into equal parts, and joins one rank's parts."""

    def fragments(shapes: dict[str, torch.Size], rank: int) -> Iterator[Fragment]:
        offset = 0
        for (name, shape), parameter in zip(shapes.items(), parameters, strict=True):
            size = parameter.partition_numel()
            if (length := min(size, shape.numel() - rank * size)) > 0:
                yield Fragment(name, rank * size, length, offset)
            offset += size

    return fragments


def replace_gradient_norm(engine: DeepSpeedEngine, total_norm: Callable[[Tensor], Tensor]) -> None:
    """Have ZeRO get the gradient's norm from `total_norm`, which is given this rank's square of it.

    ZeRO's own way exchanges a norm for each parameter group and keeps it on the device, so it
    waits for a GPU several times for each group. Stage 0 and offloading keep their own ways.
    """
    zero, stage = engine.optimizer, engine.zero_optimization_stage()
    if stage == 0 or engine.zero_use_cpu_optimizer():
        return

    def norm() -> Tensor:
        parts = [part.flatten() for group in zero.averaged_gradients.values() for part in group]
        if parts[0].is_cpu:  # where a dot product is faster than a norm, and more exact
            return total_norm(torch.stack([part @ part for part in map(Tensor.float, parts)]).sum())
        norms = torch.stack(torch._foreach_norm(parts, 2, dtype=torch.float32))
        return total_norm(norms @ norms)

    if stage == 3:
        zero._get_norm_groups = lambda: [norm()]
    else:
        zero.scaled_global_norm = norm
        zero.has_overflow = lambda _: False  # the norm shows that, and ZeRO checks it next


def skip_bad_gradients_in_plain_fp32(engine: DeepSpeedEngine) -> None:
    """At stage 0 in fp32, DeepSpeed would apply a gradient that is not finite.

    It reads two attributes of the optimizer, which are set here. Ours does nothing on `overflow`.
    """
    optimizer, take_step = engine.optimizer, engine._take_model_step
    if optimizer is not engine.basic_optimizer:
        return

    def checked_step(*arguments: Any) -> None:
        norm = nn.utils.get_total_norm([weight.grad for weight in engine.module.parameters()])
        optimizer._global_grad_norm, optimizer.overflow = norm, not norm.isfinite()
        take_step(*arguments)

    engine._take_model_step = checked_step


class LossScaler:
    """DeepSpeed's factor on the loss, which keeps small gradients within fp16's range.

    DeepSpeed shows its state only in its own checkpoints. It raises the scale before it has divided
    the gradient by the old one. At stage 0 it never multiplies the loss by it, and reports the norm
    without dividing.
    """

    STATE = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")

    def __init__(self, engine: DeepSpeedEngine) -> None:
        self._at_stage_0 = engine.zero_optimization_stage() == 0
        self._scaler: Any = None
        self.is_dynamic = engine.fp16_enabled() and engine.dynamic_loss_scale()
        if engine.fp16_enabled():
            name = "loss_scale_config" if self._at_stage_0 else "loss_scaler"
            self._scaler = getattr(engine.optimizer, name)
            self._scaler.raise_error_at_min_scale = False  # the training loop judges that
            self._adapt = engine.optimizer._update_scale
            engine.optimizer._update_scale = lambda overflow: None
        self._lowest = engine.dynamic_loss_scale_args()["min_scale"] if self.is_dynamic else 0

    @property
    def can_fall(self) -> bool:
        """Whether an overflow would lead to a lower scale."""
        return self.is_dynamic and self._scaler.cur_scale > self._lowest

    @property
    def unapplied_scale(self) -> float:
        """What the caller must multiply the loss by, and divide the gradient's norm by."""
        return self._scaler.cur_scale if self._scaler and self._at_stage_0 else 1.0

    def adapt(self, overflow: bool) -> None:
        """After an update, lower the scale if it overflowed, or raise it if none has for long."""
        if self.is_dynamic:
            self._adapt(overflow)

    def state(self) -> dict[str, float]:
        """Return all that decides the coming scales. It is empty unless the scale changes."""
        return {name: getattr(self._scaler, name) for name in self.STATE if self.is_dynamic}

    def restore(self, state: dict[str, float]) -> None:
        """Go back to what `state` returned."""
        for name, value in state.items():
            setattr(self._scaler, name, value)


def keep_monitors_to_our_events(engine: DeepSpeedEngine) -> None:
    """Stop DeepSpeed's own events, but not `write_events`.

    It would wait for the device at each update, to log one rank's loss against samples. wandb
    would then drop our events, since their step numbers are lower.
    """
    engine.monitor.enabled = False


@contextmanager
def schedule_paused(engine: DeepSpeedEngine) -> Iterator[None]:
    """Let `engine.step` run without moving the learning rate, as a trial update must."""
    scheduler, engine.lr_scheduler = engine.lr_scheduler, None
    try:
        yield
    finally:
        engine.lr_scheduler = scheduler
