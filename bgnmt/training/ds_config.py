"""The DeepSpeed JSON file says how training is spread. The recipe fills in its "auto" entries."""

import json
from pathlib import Path
from typing import Any

from bgnmt.data.stream import Split
from bgnmt.errors import UserError, suggestion
from bgnmt.recipe import Recipe

Config = dict[str, Any]

_PACKAGE = Path(__file__).parents[1]
# A wheel has the files inside the package, and a checkout has them beside it.
SHIPPED = (
    _PACKAGE / "ds_configs"
    if (_PACKAGE / "ds_configs").is_dir()
    else _PACKAGE.parent / "ds_configs"
)

# DeepSpeed ignores keys that it does not know, so a misspelt one would pass in silence.
KEYS = """
    bf16 comms_logger communication_data_type csv_monitor data_types dump_state flops_profiler
    gradient_accumulation_steps gradient_clipping memory_breakdown scheduler steps_per_print
    tensorboard timers train_batch_size train_micro_batch_size_per_gpu wall_clock_breakdown wandb
    zero_allow_untested_optimizer zero_optimization
""".split()  # noqa: SIM905
TABLES = ["bf16", "data_types", "scheduler", "zero_optimization"]
REFUSED = {
    "optimizer": "the recipe chooses the optimizer, with train.optimizer",
    "fp16": "training is in bf16 or fp32",
    "activation_checkpointing": "use --set train.activation_checkpointing=true",
}


def read_config(name: str) -> Config:
    """Read a JSON file, or one of the shipped ones by a name such as zero3."""
    path = Path(name)
    if not path.is_file() and path.parent.name in ("", "ds_configs"):
        path = SHIPPED / f"{path.name.removesuffix('.json')}.json"
    if not path.is_file():
        raise UserError(f"There is no DeepSpeed config {name}. Shipped are zero1, zero2 and zero3.")
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{name} is not valid JSON: {error}.") from None
    if not isinstance(config, dict):
        raise UserError(f"{name} must hold a JSON object.")
    for key, value in list(config.items()):
        if value == {"enabled": False} and key == "fp16":
            del config[key]
        elif key in REFUSED:
            raise UserError(f'Remove "{key}" from {name}: {REFUSED[key]}.')
        elif key not in KEYS:
            raise UserError(f'{name} has the unknown key "{key}". {suggestion(key, KEYS)}')
        elif key in TABLES and not isinstance(value, dict):
            raise UserError(f'{name}: "{key}" must be an object, as in ds_configs/zero2.json.')
    zero = config.get("zero_optimization", {})
    if zero.get("stage") not in (1, 2, 3):
        raise UserError(f"{name}: zero_optimization.stage must be 1, 2 or 3.")
    if any(
        "offload" in key and value not in (False, None, {"device": "none"})
        for key, value in zero.items()
    ):
        raise UserError(f"{name}: offloading is not supported. Use zero3 to save memory.")
    if zero["stage"] == 1 and config.get("data_types", {}).get("grad_accum_dtype"):
        raise UserError(f"{name}: grad_accum_dtype needs stage 2 or 3.")
    return config


def resolve_config(
    config: Config, recipe: Recipe, steps: int, warmup: int, split: Split, native_bf16: bool
) -> Config:
    config = json.loads(json.dumps(config))
    ours = {
        "train_micro_batch_size_per_gpu": split.micro_rows,
        "gradient_accumulation_steps": split.accumulation,
        "train_batch_size": split.micro_rows * split.accumulation * split.ranks,
        "gradient_clipping": recipe.train.clip_norm,
        "zero_allow_untested_optimizer": True,
        "zero_optimization.compute_grad_norm": True,  # it shows a gradient that is not finite
        # ZeRO-3's own `linear`, which would replace torch's, breaks compiled graphs.
        "zero_optimization.memory_efficient_linear": False,
        "bf16.check_grad_overflow": True,
        "scheduler.type": "WarmupCosineLR",
        "scheduler.params.total_num_steps": steps,
        "scheduler.params.warmup_num_steps": warmup,
        "scheduler.params.warmup_type": "linear",
        "scheduler.params.warmup_min_ratio": 0.0,
        "scheduler.params.cos_min_ratio": recipe.train.final_rate_ratio,
    }
    for key, value in ours.items():
        *tables, name = key.split(".")
        table = config
        for table_name in tables:
            table = table.setdefault(table_name, {})
        if table.get(name, "auto") not in ("auto", value):
            raise UserError(
                f"The DeepSpeed config sets {key} to {table[name]}, but the recipe makes it "
                f'{value}. Write "auto" there, and change the recipe with --set.'
            )
        table[name] = value
    if config["bf16"].get("enabled", "auto") == "auto":
        config["bf16"]["enabled"] = native_bf16
    config.setdefault("timers", {"throughput": {"enabled": False}})  # it would wait for the GPU
    return config


def check_config(config: Config) -> None:
    """Have DeepSpeed read a resolved config now, before a job is queued or a run stores it."""
    from deepspeed.runtime.config import DeepSpeedConfig

    try:
        DeepSpeedConfig(config | {"train_batch_size": None})  # it does not know the ranks yet
    except (AssertionError, TypeError, ValueError) as error:
        raise UserError(f"DeepSpeed refuses its config: {error}") from None
