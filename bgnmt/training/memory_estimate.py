"""How much memory a rank will need, by counting its largest tensors."""

from bgnmt.model.loss import CPU_CHUNK_LOGITS, GPU_CHUNK_LOGITS
from bgnmt.model.transformer import count_parameters
from bgnmt.training.corpus_start import SAMPLE_TOKENS
from bgnmt.training.ds_config import offloads
from bgnmt.training.plan import Plan

LIBRARIES = 700_000_000  # torch itself, or CUDA's context
STATES_KEPT = 12  # tensors of the model's width that a layer keeps for the backward pass
INNER_STATES_KEPT = 4  # likewise, of the feed-forward's width
CORPUS_START_BYTES = 350  # for each token that `corpus_start` counts


def checkpoint_bytes(plan: Plan, parameters: int) -> int:
    """Return the size in fp32 of the weights, two moments at most, and any moving average."""
    return 4 * parameters * (4 if plan.recipe.train.average_decay else 3)


def estimate_memory(plan: Plan, on_gpu: bool, corpus_tokens: int) -> tuple[int, int]:
    """Return a rank's bytes, and what rank 0 needs beside them in host memory."""
    recipe, stage, ranks = plan.recipe, plan.zero_stage, plan.split.ranks
    parameters = count_parameters(recipe, plan.vocab_size)
    itemsize = 4 if plan.precision == "fp32" else 2  # bytes in a number

    weights = itemsize * parameters / (ranks if stage == 3 else 1)
    gradients = (itemsize + 4) * parameters / (ranks if stage >= 2 else 1)
    checkpoint = checkpoint_bytes(plan, parameters)
    optimizer = checkpoint / (ranks if stage >= 1 else 1)
    offloaded = optimizer if on_gpu and stage and offloads(plan.deepspeed_config) else 0
    validation = 4 * parameters  # a plain copy of the model

    device = weights + gradients + optimizer - offloaded + validation + LIBRARIES
    host = checkpoint + offloaded
    if recipe.model.aligned:  # the counts are freed before training starts
        host = max(host, CORPUS_START_BYTES * min(corpus_tokens, SAMPLE_TOKENS))
    return round(device + _activations(plan, itemsize, on_gpu)), round(host)


def _activations(plan: Plan, itemsize: int, on_gpu: bool) -> float:
    model, passes = plan.recipe.model, plan.recipe.passes
    tokens = plan.split.micro_rows * plan.recipe.data.context * passes
    layer = tokens * itemsize * (STATES_KEPT * model.width + INNER_STATES_KEPT * model.feed_forward)
    if plan.recipe.train.activation_checkpointing:
        layers: float = layer + model.layers * tokens * itemsize * model.width
    else:
        layers = model.layers * layer * (1.5 if model.architecture == "encoder-decoder" else 1)
    with_loss = tokens if plan.recipe.train.source_loss else tokens / 2
    logits = min(with_loss * plan.vocab_size, GPU_CHUNK_LOGITS if on_gpu else CPU_CHUNK_LOGITS)
    # The self-check runs the loss uncompiled, which holds these many fp32 copies of a chunk.
    return layers + logits * 4 * (7 if passes == 2 else 2)
