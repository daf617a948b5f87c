"""Checking a `train` command, and describing its run, without starting it."""

import shutil
from contextlib import ExitStack

import torch

from bgnmt.errors import UserError
from bgnmt.model.transformer import count_parameters
from bgnmt.runs.run import LOCK
from bgnmt.training.job import describe_data, describe_updates, find_data_and_run
from bgnmt.training.plan import make_plan
from bgnmt.training.ranks import Ranks, import_deepspeed
from bgnmt.training.request import Request


def dry_run(request: Request, ranks: int = 1) -> list[str]:
    """Check all that can be checked without a GPU, write nothing, and describe the run."""
    import_deepspeed(torch.device("cpu"))
    with ExitStack() as stack:
        data, run = find_data_and_run(request, stack)
        run.refuse_foreign_folder()
        data.check_all()
        state = run.state()
        plan, _ = make_plan(
            request,
            data,
            run,
            run.record() if run.exists else None,
            state.step,
            Ranks(0, ranks, torch.device("cpu")),
        )
    settings = plan.recipe.train
    parameters = count_parameters(plan.recipe, plan.vocab_size)
    tensors = 3 + bool(settings.average_decay)  # the weights, two moments at most, the average
    needed = 4 * parameters * (tensors * (settings.keep_checkpoints + 1) + 2)
    existing = next(folder for folder in (run.folder / LOCK).resolve().parents if folder.exists())
    free = shutil.disk_usage(existing).free
    if free < needed and not state.step:
        raise UserError(
            f"The run needs up to {needed / 1e9:.2f} GB, and {existing} has {free / 1e9:.2f} GB "
            "free. Choose another --run, or lower train.keep_checkpoints."
        )
    return [
        f"Data: {describe_data(data)}",
        f"Run: {run.folder}, {f'at step {state.step}' if state.step else 'new'}",
        f"Model: {parameters:,} parameters, under ZeRO-{plan.zero_stage}",
        f"Updates: {describe_updates(plan, data)}",
        f"Disk: up to {needed / 1e9:.2f} GB, of {free / 1e9:.0f} GB free",
    ]
