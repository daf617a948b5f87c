"""The DeepSpeed engine: one update at a time, and its sharded state as whole tensors."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import deepspeed
import torch
from torch import Tensor

from bgnmt.data.batch import Batch
from bgnmt.data.prepared import Prepared
from bgnmt.model.attention import without_cudnn_attention
from bgnmt.model.transformer import Transformer, blocks_of
from bgnmt.runs.checkpoints import WEIGHTS
from bgnmt.text.cleaning import fingerprint
from bgnmt.training import deepspeed_internals as internals
from bgnmt.training import partitions
from bgnmt.training.acceleration import Compiler, accelerate
from bgnmt.training.loader import MicroBatches, sample_updates
from bgnmt.training.optimizer import ShardedOptimizer
from bgnmt.training.partitions import Partition
from bgnmt.training.plan import Plan
from bgnmt.training.ranks import Ranks, SharedError
from bgnmt.training.schedules import NoamLR, fast_forward
from bgnmt.training.self_check import Trial, compare

log = logging.getLogger(__name__)

LOSS_SCALE = "loss_scale"  # the kind of state that only fp16 has
GRAPH_TRIALS = 3  # torch runs a CUDA graph's code once, records it next, and only then replays it


class Update(NamedTuple):
    """What an update did. It is the same on every rank."""

    loss: float  # mean cross-entropy per token
    tokens: int
    gradient_norm: float
    rate: float
    applied: bool  # False if the gradient was not finite
    flags: list[bool]  # whether any rank raised each


class Engine:
    """A model, its optimizer and its schedule, spread over the ranks as the plan says."""

    def __init__(self, plan: Plan, ranks: Ranks, weights: dict[str, Tensor] | None = None) -> None:
        """Start from `weights`. Those that are not given are random, by the recipe's seed."""
        self.plan, self.ranks, settings = plan, ranks, plan.recipe.train
        torch.manual_seed(settings.seed)
        self.model = Transformer(plan.recipe, plan.vocab_size)
        has_all_weights = weights is not None and weights.keys() == self.model.state_dict().keys()
        if plan.recipe.model.aligned and not has_all_weights:
            for block in blocks_of(self.model):
                block.start_as_copier()
        if weights is not None:
            weights = self.model.state_dict() | weights
            self.model.load_state_dict(weights)
        self.compiler = Compiler()
        accelerate(self.model, self.compiler, plan, ranks.device)

        self.optimizer = ShardedOptimizer(self.model, settings, plan.optimizer_details)
        noam = partial(NoamLR, width=plan.recipe.model.width, warmup=plan.warmup)
        try:
            self.deepspeed, *_ = deepspeed.initialize(
                model=self.model,
                optimizer=self.optimizer,
                lr_scheduler=noam if settings.schedule == "noam" else None,
                config=plan.deepspeed_config,
            )
        except (AssertionError, NotImplementedError, TypeError, ValueError) as error:
            raise SharedError(f"DeepSpeed cannot start with its config: {error}") from None
        self.scaler = internals.LossScaler(self.deepspeed)
        internals.replace_gradient_norm(self.deepspeed, self._read_totals)
        internals.skip_bad_gradients_in_plain_fp32(self.deepspeed)
        internals.keep_monitors_to_our_events(self.deepspeed)

        parameters = dict(self.model.named_parameters())
        self.partitions = internals.find_partitions(self.deepspeed, parameters)
        if weights is not None:  # DeepSpeed made its fp32 copy from the rounded weights
            self._scatter(WEIGHTS, weights)
        self.optimizer.attach(self.partitions, ranks.device, plan.precision == "bf16")

    def restore(self, read: Callable[[str], dict[str, Tensor]], updates: int) -> None:
        """Go on from a checkpoint. `read` returns what `gather` did, and the weights are in."""
        for kind in self.kinds:
            if kind == LOSS_SCALE:
                with suppress(FileNotFoundError):  # the run has so far been in another precision
                    self.scaler.restore({name: x.item() for name, x in read(kind).items()})
            elif kind != WEIGHTS:
                self._scatter(kind, read(kind))
        self.optimizer.updates = updates
        fast_forward(self.deepspeed.lr_scheduler, updates)

    def warm_up(self, data: Prepared) -> str | None:
        """Compile, if this run does, and check the result against the plain model.

        If that fails, the plain model trains, and this returns the reason.
        """
        if not self.plan.compiles(self.ranks.device):
            return None
        log.info("Compiling, which can take a few minutes. The result is then checked.")
        trials = GRAPH_TRIALS if self.plan.uses_cuda_graphs(self.ranks.device) else 1
        *others, checked = sample_updates(data, self.plan, self.ranks, trials)
        self.model.dropout.switch(False, self.ranks.device)
        plain = self._try_update(checked)
        torch.cuda.empty_cache()
        with self.compiler.compiling():
            *_, compiled = [self._try_update(part) for part in [*others, checked]]
        self.model.dropout.switch(True, self.ranks.device)

        failure = self.ranks.first_problem(self.compiler.failure)
        if failure and self.plan.recipe.train.compile is True:
            raise SharedError(f"{failure} To do without it, add --set train.compile=false.")
        problem = failure or compare(compiled, plain, self.plan.precision, self.ranks.device)
        if problem:
            log.warning(f"{problem} Training goes on uncompiled, which is slower.")
        else:
            log.info("The compiled model gives the plain model's loss and gradient.")
            self.compiler.enabled = True
            self._spoiler = checked._replace(weight=math.nan)
        if self.ranks.device.type == "cuda":
            for orthogonalizer in self.optimizer.orthogonalizers.values():
                orthogonalizer.capture()
        return problem

    def update(self, step: int, part: MicroBatches, flags: Sequence[bool] = ()) -> Update:
        """Train on this rank's `part` of an update, and find out if any rank raises each flag."""
        if self.model.dropout.on != (has_dropout := step >= self.plan.first_dropout):
            self.model.dropout.switch(has_dropout, self.ranks.device)
        if self.compiler.enabled:
            # All ranks must take the same path: the two finish their gradients in different
            # orders, and ZeRO adds them up by order. Asking first would cost a wait. So a rank
            # whose part is too large spoils the update, and then all repeat it uncompiled.
            mine = part if part.fits else self._spoiler
            update = self._update(step, mine, [*flags, not part.fits])
            if not update.flags.pop():
                return update
        with self.compiler.paused():
            return self._update(step, part, flags)

    def _update(self, step: int, part: MicroBatches, flags: Sequence[bool]) -> Update:
        scaler_before = self.scaler.state()
        while True:  # an overflow in fp16 costs no batch: it is tried again at a lower loss scale
            can_retry = self.scaler.can_fall
            update = self._attempt(step, part, flags)
            self.scaler.adapt(overflow=not update.applied)
            if update.applied or not (can_retry and math.isfinite(update.loss)):
                break
        if not update.applied:  # so the scale was not the cause
            self.scaler.restore(scaler_before)
        elif self.optimizer.trial is None:
            self.optimizer.updates += 1
        return update

    @without_cudnn_attention()
    def _attempt(self, step: int, part: MicroBatches, flags: Sequence[bool]) -> Update:
        rate, loss_scale = self.optimizer.param_groups[0]["lr"], self.scaler.unapplied_scale
        # Dividing by the loss weights of the whole update, and undoing DeepSpeed's mean over the
        # ranks, makes each token count alike however the rows are dealt.
        my_divisor = max(part.weight, 1e-6) / (self.ranks.size * loss_scale)
        counts = torch.tensor([my_divisor, part.weight, part.tokens, *flags])
        self._counts = self.ranks.all_reduce(counts)
        divisor = self._counts[0]
        self._cross_entropies: list[Tensor] = []
        self._totals: list[float] = []
        self.compiler.begin_update()
        for number, batch in enumerate(part.batches):
            self._seed_dropout(f"{self.plan.recipe.train.seed} {step} {self.ranks.rank} {number}")
            loss, cross_entropy = self._forward(batch.to(self.ranks.device))
            self._cross_entropies.append(cross_entropy)
            self.deepspeed.backward(loss / divisor, scale_wrt_gas=False)
            self.deepspeed.step()
        if not self._totals:  # DeepSpeed found the gradient's norm by itself
            self._read_totals(torch.zeros_like(divisor))
        if self.plan.zero_stage == 3 and self.ranks.device.type == "cuda":
            torch.cuda.synchronize()  # its next gather is on a stream that waits for no other

        total_loss, _, weight, tokens, *raised = self._totals
        return Update(
            loss=total_loss / max(weight, 1e-6),
            tokens=int(tokens),
            gradient_norm=float(self.deepspeed.get_global_grad_norm()) / loss_scale,
            rate=rate,
            applied=self.deepspeed.was_step_applied(),
            flags=[count > 0 for count in raised],
        )

    def _forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        losses, compiler = self.deepspeed(batch), self.compiler
        if compiler.is_first_use and compiler.enabled and any(self.ranks.gather(compiler.failure)):
            compiler.enabled = False  # on every rank, if even one has no compiler
            return self.deepspeed(batch)
        return losses

    def _read_totals(self, squared_norm: Tensor) -> Tensor:
        """Return the gradient's norm, and note the other totals. This is an update's one wait."""
        sums = self.ranks.all_reduce(torch.stack([squared_norm, *self._cross_entropies]))
        totals = torch.cat([sums, self._counts]).cpu()
        cross_entropies, counts = totals[1 : len(sums)], totals[len(sums) :]
        self._totals = [float(cross_entropies.sum()), *counts.tolist()]
        return totals[0].sqrt()

    def _try_update(self, part: MicroBatches) -> Trial:
        """Take a gradient all the way to the optimizer, and change nothing."""
        scaler_before, self.optimizer.trial = self.scaler.state(), {}
        with internals.schedule_paused(self.deepspeed):
            update = self._update(0, part, [])
        gradients, self.optimizer.trial = self.optimizer.trial, None
        self.scaler.restore(scaler_before)
        return Trial(update.loss, update.gradient_norm, gradients)

    def _seed_dropout(self, place_in_run: str) -> None:
        if self.ranks.device.type == "cuda":
            torch.cuda.manual_seed(fingerprint(place_in_run))
        else:
            torch.default_generator.manual_seed(fingerprint(place_in_run))

    @property
    def kinds(self) -> list[str]:
        """The kinds of tensor that make up the state: the weights, and what is kept beside them."""
        kept = {kind for p in self.partitions for kind in self.optimizer.state[p.weights]}
        return [WEIGHTS, *sorted(kept), *([LOSS_SCALE] if self.scaler.is_dynamic else [])]

    def gather(self, kind: str, device: torch.device | None) -> dict[str, Tensor]:
        """Join the ranks' shards into fp32 tensors. All call it; without a device none is kept."""
        if kind == LOSS_SCALE:
            return {name: torch.tensor(value) for name, value in self.scaler.state().items()}
        values_of = partial(self._values, kind)
        return partitions.gather(self._having(kind), values_of, self.ranks.device, device)

    def _scatter(self, kind: str, tensors: dict[str, Tensor]) -> None:
        partitions.scatter(self._having(kind), partial(self._values, kind), tensors)

    def _having(self, kind: str) -> list[Partition]:
        state = self.optimizer.state
        return [p for p in self.partitions if kind == WEIGHTS or kind in state[p.weights]]

    def _values(self, kind: str, partition: Partition) -> Tensor:
        weights = partition.weights
        return weights if kind == WEIGHTS else self.optimizer.state[weights][kind]

    def monitor(self, events: list[tuple[str, float, int]]) -> None:
        """Pass (tag, value, step) to the monitors that the DeepSpeed config has turned on."""
        self.deepspeed.monitor.write_events(events)

    def close(self) -> None:
        """Free what DeepSpeed holds, so that this process can build another engine."""
        self.deepspeed.destroy()
