"""Making a model's forward pass faster or leaner, without changing what it computes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from bgnmt.model.layers import Block
from bgnmt.model.transformer import Transformer, blocks_of

Run = Callable[..., Tensor]

MAX_SHAPES = 128  # compiled variants of one function


def accelerate(
    model: Transformer, compiled: bool, cuda_graphs: bool, recompute: bool, zero3: bool
) -> None:
    run: Run = Block.run_layers
    if compiled:
        torch.compiler.reset()
        torch._dynamo.config.recompile_limit = MAX_SHAPES
        if zero3 or recompute:  # these act between the blocks, so the parts are compiled singly
            run = torch.compile(run, dynamic=False)
            model.loss = torch.compile(model.loss, dynamic=False)
        else:
            mode = "reduce-overhead" if cuda_graphs else "default"
            model.forward = torch.compile(model.forward, mode=mode, dynamic=False)  # type: ignore[method-assign]
    if recompute:
        run = partial(checkpoint, run, use_reentrant=False)
    elif zero3:
        run = partial(_run_without_holding_weights, run)
    for block in blocks_of(model):
        block.run = run


def _run_without_holding_weights(
    run: Run, block: Block, weights: dict[str, Tensor], *inputs: Any
) -> Tensor:
    """Let ZeRO-3 free a block's weights between the forward and the backward pass.

    Autograd would keep the layers' slices of them, and a slice keeps the whole tensor alive. So it
    gets a note of where each slice lies, and the slice is cut anew from the regathered weights.
    """

    def note(saved: Tensor) -> Any:
        for weight in weights.values():
            offset = saved.data_ptr() - weight.data_ptr()
            if 0 <= offset < weight.nbytes:
                return weight, saved.shape, saved.stride(), offset // saved.element_size()
        return saved.detach()

    def fetch(noted: Any) -> Tensor:
        if isinstance(noted, Tensor):
            return noted
        weight, shape, stride, offset = noted
        return weight.data.as_strided(shape, stride, weight.storage_offset() + offset)

    with torch.autograd.graph.saved_tensors_hooks(note, fetch):
        return run(block, weights, *inputs)
