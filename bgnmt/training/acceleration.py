"""Making a model's forward pass faster or leaner, without changing what it computes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from bgnmt.model.layers import AttentionInputs, Block, Layer
from bgnmt.model.transformer import Transformer, blocks_of
from bgnmt.training.plan import Plan

Forward = Callable[..., Tensor]

FLEX_HEAD_SIZES = (16, 32, 64, 128)


class Compiler:
    """Switches a model between its compiled functions and the plain ones."""

    def __init__(self) -> None:
        self.enabled = False
        self.failure: str | None = None  # why compiling failed on this rank
        self.is_first_use = False

    def wrap(self, function: Callable[..., Any], cuda_graphs: bool = False) -> Callable[..., Any]:
        """Return a function that runs `function`, compiled while this is enabled."""
        mode = "reduce-overhead" if cuda_graphs else "default"
        compiled: Callable[..., Any] = torch.compile(function, mode=mode, dynamic=False)

        def run(*arguments: Any) -> Any:
            nonlocal compiled
            if self.enabled:
                try:
                    return compiled(*arguments)
                except Exception as error:
                    if not self.is_first_use or isinstance(error, torch.OutOfMemoryError):
                        raise
                    # The other ranks may have succeeded, so this one must finish the pass too.
                    compiled = function
                    self.failure = (
                        "torch.compile failed. It needs a C compiler, Python's headers and a "
                        f"recent GPU. ({type(error).__name__}: {_first_line(error)})"
                    )
            return function(*arguments)

        return run

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Enable the compiled functions for their first calls. A failure is noted, not raised."""
        torch.compiler.reset()
        self.enabled = self.is_first_use = True
        # Or the backward pass would be compiled, and fail, in the middle of DeepSpeed's.
        with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
            yield
        self.enabled = self.is_first_use = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Use the plain functions for a while."""
        before, self.enabled = self.enabled, False
        yield
        self.enabled = before

    def begin_update(self) -> None:
        """Let CUDA graphs reuse the memory of the last update."""
        if self.enabled:
            torch.compiler.cudagraph_mark_step_begin()


def accelerate(model: Transformer, compiler: Compiler, plan: Plan, device: torch.device) -> None:
    """Set the model up to compile, to recompute its layers and to suit ZeRO-3, as planned."""
    compiles = plan.compiles(device)
    if compiles:
        model.attends_by_blocks, model.sampled_outputs = False, 0
    if compiles and device.type == "cuda" and plan.precision != "fp32":
        head_size = model.settings.width // model.settings.heads
        is_recent = torch.cuda.get_device_capability(device) >= (8, 0)
        model.flex_attention = is_recent and head_size in FLEX_HEAD_SIZES

    zero3, recompute = plan.zero_stage == 3, plan.recipe.train.activation_checkpointing
    if zero3 or recompute:
        run_in_parts(model, compiler.wrap if compiles else lambda plain: plain, zero3, recompute)
    elif compiles:
        model.forward = compiler.wrap(model.forward, plan.uses_cuda_graphs(device))  # type: ignore[method-assign]


def run_in_parts(
    model: Transformer, wrap: Callable[[Any], Any], zero3: bool, recompute: bool
) -> None:
    """ZeRO-3 and recomputing act between the blocks or layers, so `wrap` each part by itself."""
    model.loss = wrap(model.loss)
    if not zero3:
        run = partial(_recompute_each_layer, wrap(Layer.__call__))
    elif recompute:  # a whole block, since a layer's slices would keep the gathered weights alive
        run = partial(checkpoint, wrap(Block.run_layers), use_reentrant=False)
    else:
        run = partial(_run_without_holding_weights, wrap(Block.run_layers))
    for block in blocks_of(model):
        block.run = run


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _recompute_each_layer(
    run_layer: Forward, block: Block, weights: dict[str, Tensor], x: Tensor, inputs: AttentionInputs
) -> Tensor:
    for layer in block.layers(weights):
        x = checkpoint(run_layer, layer, x, inputs, use_reentrant=False)
    return x


def _run_without_holding_weights(
    run: Forward, block: Block, weights: dict[str, Tensor], *inputs: Any
) -> Tensor:
    """Let ZeRO-3 free a block's weights between the forward and the backward pass.

    Autograd would keep the layers' slices of them, and a slice keeps the whole tensor alive. So it
    gets a note of where each slice lies, and the slice is cut anew from the regathered weights.
    """

    def pack(saved: Tensor) -> Any:
        for weight in weights.values():
            offset = saved.data_ptr() - weight.data_ptr()
            if 0 <= offset < weight.nbytes:
                return weight, saved.shape, saved.stride(), offset // saved.element_size()
        return saved.detach()

    def unpack(packed: Any) -> Tensor:
        if isinstance(packed, Tensor):
            return packed
        weight, shape, stride, offset = packed
        return weight.data.as_strided(shape, stride, weight.storage_offset() + offset)

    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        return run(block, weights, *inputs)
