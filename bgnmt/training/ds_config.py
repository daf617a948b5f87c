"""The DeepSpeed JSON file: reading it, and filling it in from the recipe."""

import copy
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from bgnmt.data.stream import Split
from bgnmt.errors import UserError
from bgnmt.recipe import Recipe, TrainSettings

Config = dict[str, Any]

_PACKAGE = Path(__file__).parents[1]
# A wheel has the files inside the package, and a checkout has them beside it.
SHIPPED = (
    _PACKAGE / "ds_configs"
    if (_PACKAGE / "ds_configs").is_dir()
    else _PACKAGE.parent / "ds_configs"
)

# DeepSpeed's schedulers that `train.schedule` has a name for.
SCHEDULERS = {"cosine": "WarmupCosineLR", "linear": "WarmupDecayLR", "constant": "WarmupLR"}

# The parameters of optimizers that only a DeepSpeed config can set, with their defaults.
OPTIMIZER_DETAILS: dict[str, Config] = {
    "muon": {"momentum": 0.95},
    "lamb": {"bias_correction": True, "min_coeff": 0.01, "max_coeff": 10.0},
    "sgd": {"nesterov": False},
}

# For "auto". DeepSpeed's own values would reserve gigabytes.
ZERO_SIZES = {
    "reduce_bucket_size": 50_000_000,
    "allgather_bucket_size": 50_000_000,
    "stage3_prefetch_bucket_size": 15_000_000,
    "stage3_param_persistence_threshold": 10_000,
}


def read_config(name: str) -> Config:
    """Read a JSON file, or one of the shipped ones by a name such as zero3."""
    import hjson  # as DeepSpeed does, so comments and trailing commas are allowed

    path = Path(name)
    if not path.exists() and path.parent.name in ("", "ds_configs"):
        path = SHIPPED / f"{path.name.removesuffix('.json')}.json"
    if not path.exists() or path.is_dir():
        raise UserError(f"There is no DeepSpeed config {name}. Shipped are zero1, zero2 and zero3.")
    try:
        raw = path.read_bytes()
        config = hjson.loads(raw.decode(json.detect_encoding(raw)), object_pairs_hook=_no_repeats)
    except (ValueError, IndexError, RecursionError) as error:
        raise UserError(f"{name} is not valid JSON: {error}.") from None
    if not isinstance(config, dict) or not raw.strip():
        raise UserError(f"{name} must hold a JSON object, as ds_configs/zero2.json does.")
    if "bfloat16" in config:  # its older name
        config.setdefault("bf16", config.pop("bfloat16"))
    return config


def _no_repeats(pairs: list[tuple[str, Any]]) -> Config:
    keys = [key for key, _ in pairs]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f'it sets "{repeated[0]}" twice')
    return dict(pairs)


def look_up(config: Config, key: str, default: Any = None) -> Any:
    """Return the entry that a key such as "fp16.enabled" names."""
    value: Any = config
    for name in key.split("."):
        if not isinstance(value, dict) or value.get(name) is None:
            return default
        value = value[name]
    return value


def without_auto(value: Any) -> Any:
    """Drop the entries that say "auto" or null, at any depth, so that defaults take their place."""
    if not isinstance(value, dict):
        return value
    return {key: without_auto(x) for key, x in value.items() if x not in ("auto", None)}


def without_monitors(config: Config) -> Config:
    """Return a copy of a config under which DeepSpeed reports to no one, for a trial."""
    monitors = ("tensorboard", "wandb", "csv_monitor", "comet", "flops_profiler")
    return {key: copy.deepcopy(value) for key, value in config.items() if key not in monitors}


def offloads(config: Config) -> bool:
    """Whether ZeRO keeps the optimizer's state in the host's memory."""
    zero = config["zero_optimization"]
    return look_up(zero, "offload_optimizer.device") == "cpu" or bool(zero.get("cpu_offload"))


def choose_precision(config: Config, fast: Collection[str]) -> str:
    """Return bf16, fp16 or fp32. `fast` are those of them that the device has natively."""
    from pydantic import TypeAdapter

    def switch(key: str, default: Any) -> Any:
        value = look_up(config, key, default)
        return value if value == "auto" else TypeAdapter(bool).validate_python(value)

    bf16, fp16 = switch("bf16.enabled", "auto"), switch("fp16.enabled", False)
    if fp16 is True:
        return "fp16"
    if bf16 is True or (bf16 == "auto" and "bf16" in fast):
        return "bf16"
    return "fp16" if fp16 == "auto" and "fp16" in fast else "fp32"


def resolve_config(
    given: Config, recipe: Recipe, steps: int, warmup: int, split: Split, precision: str
) -> Config:
    """Return what DeepSpeed gets. The recipe must already hold the values that `given` sets."""
    config = without_auto(copy.deepcopy(given))
    params = look_up(config, "optimizer.params", {})
    details = OPTIMIZER_DETAILS.get(recipe.train.optimizer, {})
    # Without a type, DeepSpeed ignores this entry. Our optimizer reads it.
    config["optimizer"] = {"params": {key: params[key] for key in details if key in params}}
    config |= {
        "train_micro_batch_size_per_gpu": split.micro_rows,
        "gradient_accumulation_steps": split.accumulation,
        "train_batch_size": split.micro_rows * split.accumulation * split.ranks,
        "gradient_clipping": recipe.train.clip_norm,
        "scheduler": resolve_scheduler(given, recipe.train, steps, warmup),
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
    }
    config.setdefault("timers", {"throughput": {"enabled": False}})  # it would wait for the GPU
    config.setdefault("bf16", {}).update(enabled=precision == "bf16", check_grad_overflow=True)
    # `auto_cast` would round the loss weights, the only input that is not an integer.
    config.setdefault("fp16", {}).update(enabled=precision == "fp16", auto_cast=False)

    zero = config.setdefault("zero_optimization", {})
    zero["stage"] = int(zero.get("stage", 0))
    zero["compute_grad_norm"] = True  # it shows a gradient that is not finite
    zero["memory_efficient_linear"] = False  # ZeRO-3's own `linear` breaks compiled graphs
    for key, size in ZERO_SIZES.items():
        if look_up(given, f"zero_optimization.{key}") == "auto":
            zero[key] = size

    accumulates_in = look_up(config, "data_types.grad_accum_dtype")
    if accumulates_in and (split.accumulation == 1 or precision == "fp32" or zero["stage"] == 0):
        # Nothing is accumulated, or DeepSpeed can do it only in the weights' own type.
        del config["data_types"]["grad_accum_dtype"]
    elif accumulates_in and zero["stage"] == 1:
        zero["stage"] = 2  # the same sums, without the optimizer of its own that stage 1 would use
    return config


def scheduler_type(config: Config) -> str:
    """Return the name of the config's scheduler, or the default one."""
    return look_up(without_auto(config), "scheduler.type", "WarmupCosineLR")


def resolve_scheduler(given: Config, train: TrainSettings, steps: int, warmup: int) -> Config:
    """Return the "scheduler" entry, with the recipe's values in it."""
    given_type = scheduler_type(given)
    params = look_up(given, "scheduler.params", {})
    if train.schedule == "custom":
        lengths = {name: steps for name in ("T_max", "total_steps") if params.get(name) == "auto"}
        return {"type": given_type, "params": without_auto(params) | lengths}

    kind = SCHEDULERS.get(train.schedule, "WarmupCosineLR")  # under noam it goes unused
    params = params if kind == given_type else {"warmup_type": "auto"}
    ours: Config = {"warmup_num_steps": warmup}
    if kind != "WarmupLR":
        ours["total_num_steps"] = steps
    if kind == "WarmupCosineLR":
        defaults = {"warmup_type": "linear", "warmup_min_ratio": 0.0}
        ours["cos_min_ratio"] = train.final_rate_ratio
    else:
        warmup_type = "linear" if "warmup_type" in params else "log"  # DeepSpeed's default
        defaults = {"warmup_type": warmup_type, "warmup_min_lr": 0.0}
        ours["warmup_max_lr"] = train.learning_rate
    return {"type": kind, "params": defaults | without_auto(params) | ours}
