"""Making a model's forward pass faster or leaner, without changing what it computes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from bgnmt.model.layers import AttentionInputs, Block, Layer
from bgnmt.model.transformer import Transformer, blocks_of

Run = Callable[..., Tensor]

MAX_SHAPES = 128  # compiled variants of one function


def accelerate(
    model: Transformer, compiled: bool, cuda_graphs: bool, recompute: bool, zero3: bool
) -> None:
    def maybe_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
        return torch.compile(function, dynamic=False) if compiled else function

    if compiled:
        torch.compiler.reset()
        torch._dynamo.config.recompile_limit = MAX_SHAPES
    if not (zero3 or recompute):
        if compiled:
            mode = "reduce-overhead" if cuda_graphs else "default"
            model.forward = torch.compile(model.forward, mode=mode, dynamic=False)  # type: ignore[method-assign]
        return

    # These act between the blocks or the layers, so the parts are compiled singly.
    model.loss = maybe_compiled(model.loss)
    if not zero3:
        run = partial(_recompute_each_layer, maybe_compiled(Layer.__call__))
    elif recompute:  # a whole block, since a layer's slices would keep the gathered weights alive
        run = partial(checkpoint, maybe_compiled(Block.run_layers), use_reentrant=False)
    else:
        run = partial(_run_without_holding_weights, maybe_compiled(Block.run_layers))
    for block in blocks_of(model):
        block.run = run


def _recompute_each_layer(
    run_layer: Run, block: Block, weights: dict[str, Tensor], x: Tensor, view: AttentionInputs
) -> Tensor:
    for layer in block.layers(weights):
        x = checkpoint(run_layer, layer, x, view, use_reentrant=False)
    return x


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
