"""For tests of training: DeepSpeed configs, an engine, or many runs on one set of ranks."""

import json
import sys
from pathlib import Path

from helpers import NO_DROPOUT, on_ranks, options

from bgnmt.cli import main
from bgnmt.data.prepared import Prepared
from bgnmt.recipe import Recipe
from bgnmt.training.ds_config import read_config
from bgnmt.training.loader import load_updates
from bgnmt.training.plan import Plan
from bgnmt.training.ranks import join_ranks

SHORT = [*NO_DROPOUT, "--set", "train.steps=6", "--set", "train.clip_norm=0.5"]
BRIEF = options({"train.validate_every": 8, "train.log_every": 1, "train.steps": 8})


PEAK = 0.002

# Model-written, in the manner of public configs.
AUTO = {"lr": "auto", "betas": "auto", "eps": "auto", "weight_decay": "auto"}
WARMUP = {"warmup_min_lr": "auto", "warmup_max_lr": "auto", "warmup_num_steps": "auto"}
HUGGING_FACE = {
    "fp16": {"enabled": "auto", "loss_scale": 0, "loss_scale_window": 1000, "hysteresis": 2},
    "bf16": {"enabled": "auto"},
    "optimizer": {"type": "AdamW", "params": AUTO},
    "scheduler": {"type": "WarmupDecayLR", "params": WARMUP | {"total_num_steps": "auto"}},
    "zero_optimization": {
        "stage": 3,
        "offload_optimizer": {"device": "none", "pin_memory": True},
        "offload_param": {"device": "none", "pin_memory": True},
        "overlap_comm": True,
        "sub_group_size": 1e9,
        "reduce_bucket_size": "auto",
        "stage3_prefetch_bucket_size": "auto",
        "stage3_param_persistence_threshold": "auto",
        "stage3_gather_16bit_weights_on_model_save": True,
    },
    "gradient_accumulation_steps": "auto",
    "gradient_clipping": "auto",
    "steps_per_print": 2000,
    "train_batch_size": "auto",
    "train_micro_batch_size_per_gpu": "auto",
    "wall_clock_breakdown": False,
}
TUTORIAL = {
    "train_batch_size": 8,
    "gradient_accumulation_steps": 2,
    "gradient_clipping": 0.5,
    "prescale_gradients": False,
    "optimizer": {"type": "Adam", "params": {"lr": 0.003, "betas": [0.8, 0.999], "eps": 1e-7}},
    "scheduler": {"type": "WarmupLR", "params": {"warmup_min_lr": 0.001, "warmup_num_steps": 4}},
    "activation_checkpointing": {"partition_activations": True},
}


def write_config(config, path="ds.json"):
    Path(path).write_text(json.dumps(config))
    return path


def command_for(data, config, run="run"):
    return ["train", "--data", data, "--run", run, "--deepspeed_config", write_config(config)]


def scheduled(kind, **params):
    return {"zero_optimization": {"stage": 2}, "scheduler": {"type": kind, "params": params}}


def plan_for(prepared, config=None, ranks=1, **changes):
    """Return the plan of the data's own recipe, in fp32 unless the config says otherwise."""
    recipe = Recipe.resolve(prepared.recipe.settings() | changes)
    return Plan.of(recipe, prepared.manifest, config or read_config("zero2"), ranks, ["fp32"])


def start_engine(data, config=None, weights=None, **changes):
    """Return an engine on one CPU rank, and its first update's batches."""
    ranks, prepared = join_ranks("cpu"), Prepared(data)
    from bgnmt.training.engine import Engine

    plan = plan_for(prepared, config, **changes)
    return Engine(plan, ranks, weights), next(load_updates(prepared, plan, ranks, 0))


def run_on_ranks(count, commands, env=None):
    """Run the commands in turn on the same ranks, which saves their start. Return rank 0's log."""
    listed = json.dumps([list(map(str, command)) for command in commands])
    return on_ranks(count, listed, program=(sys.executable, __file__), env=env)


if __name__ == "__main__":
    for arguments in json.loads(sys.argv[1]):
        main(arguments, standalone_mode=False)
    from bgnmt.cli.program import run

    sys.argv[1:] = ["--version"]
    run()  # leaves as the program does
