"""Checking a `train` command, and describing its run, without starting it."""

import shutil
import sys
from contextlib import ExitStack, closing, redirect_stdout

import torch

from bgnmt.data.prepared import Prepared
from bgnmt.errors import UserError
from bgnmt.model.transformer import count_parameters
from bgnmt.recipe import Recipe
from bgnmt.runs.run import LOCK, Run
from bgnmt.training.devices import fast_precisions
from bgnmt.training.ds_config import without_monitors
from bgnmt.training.job import describe_data, describe_updates, find_data_and_run
from bgnmt.training.loader import load_updates
from bgnmt.training.memory_estimate import checkpoint_bytes, estimate_memory
from bgnmt.training.plan import Plan, make_plan
from bgnmt.training.ranks import Ranks, import_deepspeed, start_process_group
from bgnmt.training.request import Request

CPU = torch.device("cpu")
MINIATURE = {"model.layers": 2, "model.width": 8, "model.heads": 1, "model.feed_forward": 8}
REHEARSED_UPDATES = 3


def dry_run(request: Request, ranks: int = 1) -> list[str]:
    """Check all that can be checked without a GPU, write nothing, and describe the run."""
    has_gpu = torch.cuda.is_available()
    # Several ranks are a cluster job, which is planned on a login node.
    on_gpu = request.device == "cuda" or (request.device is None and (has_gpu or ranks > 1))
    fast = fast_precisions(torch.device("cuda")) if has_gpu else ("bf16", "fp16")
    import_deepspeed(CPU)
    with ExitStack() as stack:
        data, run = find_data_and_run(request, stack)
        run.refuse_foreign_folder()
        data.check_all()
        step, old = run.state().step, run.record() if run.exists else None
        plan, _ = make_plan(
            request, data, run, old, step, Ranks(0, ranks, CPU), fast if on_gpu else ()
        )
        _rehearse(plan, data)
    parameters, split = count_parameters(plan.recipe, plan.vocab_size), plan.split
    device_bytes, host_bytes = estimate_memory(plan, on_gpu, data.manifest.tokens)
    return [
        f"Data: {describe_data(data)}",
        f"Run: {run.folder}, {f'at step {step}' if step else 'new'}",
        f"Model: {parameters:,} parameters, under ZeRO-{plan.zero_stage} in {plan.precision}",
        f"Updates: {describe_updates(plan, data, step)}",
        f"Ranks: {ranks} on {'GPUs' if on_gpu else 'CPUs'}, each with {split.accumulation} "
        f"micro-batch(es) of {split.micro_rows * plan.recipe.data.context:,} tokens",
        f"Memory: about {device_bytes / 1e9:.1f} GB on each rank, and {host_bytes / 1e9:.1f} GB "
        "more on rank 0's host",
        _check_disk(plan, parameters, run, step),
    ]


def _rehearse(plan: Plan, data: Prepared) -> None:
    """Train a miniature of the model under this config, on one CPU rank."""
    from bgnmt.training.engine import Engine  # DeepSpeed had to be set up first

    context = plan.recipe.data.context
    small = {
        "train.batch_tokens": min(2, plan.split.accumulation) * context,
        "train.micro_batch_tokens": context,
        "train.steps": plan.steps,
        "train.compile": False,
    }
    recipe = Recipe.resolve(plan.recipe.settings() | MINIATURE | small)
    config = without_monitors(plan.deepspeed_config)
    miniature, alone = Plan.of(recipe, data.manifest, config, 1, ["fp32"]), Ranks(0, 1, CPU)
    start_process_group(alone)
    try:
        with (
            redirect_stdout(sys.stderr),
            closing(Engine(miniature, alone)) as engine,
            closing(load_updates(data, miniature, alone, 0)) as updates,
        ):
            for step in range(min(REHEARSED_UPDATES, plan.steps)):
                engine.update(step, next(updates))
            for kind in engine.kinds:
                engine.gather(kind, CPU)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"DeepSpeed cannot train with its config: {error!r}") from None


def _check_disk(plan: Plan, parameters: int, run: Run, step: int) -> str:
    checkpoints = (plan.recipe.train.keep_checkpoints + 1) * checkpoint_bytes(plan, parameters)
    needed = checkpoints + 2 * 4 * parameters  # the best model, and its replacement
    existing = next(folder for folder in (run.folder / LOCK).resolve().parents if folder.exists())
    free = shutil.disk_usage(existing).free
    if free < needed and not step:
        raise UserError(
            f"The run needs up to {needed / 1e9:.2f} GB, and {existing} has {free / 1e9:.2f} GB "
            "free. Choose another --run, or lower train.keep_checkpoints."
        )
    return f"Disk: up to {needed / 1e9:.2f} GB, of {free / 1e9:.0f} GB free"
