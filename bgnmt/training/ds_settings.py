"""The recipe's settings that a DeepSpeed config sets, by giving a value in place of "auto".

DeepSpeed counts batches in samples. Here a sample is one packed row of `data.context` tokens.
"""

import math
from typing import Any

from bgnmt.recipe import Recipe, Settings
from bgnmt.training.ds_config import (
    OPTIMIZER_DETAILS,
    SCHEDULERS,
    Config,
    look_up,
    scheduler_type,
    without_auto,
)

ADAM = {"lr": 1e-3, "betas": [0.9, 0.999], "eps": 1e-8, "weight_decay": 0.0}
# Each optimizer's parameters, with the values that DeepSpeed gives to those that are left out.
OPTIMIZERS: dict[str, Config] = {
    "adamw": ADAM,
    "adam": ADAM,
    "lamb": ADAM,
    "lion": {"lr": 1e-3, "betas": [0.9, 0.999], "weight_decay": 0.0},
    "adagrad": {"lr": 1e-2, "eps": 1e-10, "weight_decay": 0.0},
    "sgd": {"lr": 1e-3, "momentum": 0.0, "weight_decay": 0.0},
    "muon": dict.fromkeys([*ADAM, "muon_lr", "adam_lr"], "auto"),
}
# Parameters that our optimizers have one value of.
FIXED_PARAMETERS = {"amsgrad": False, "bias_correction": True, "dampening": 0, "lr_decay": 0}
IMPLEMENTATION_PARAMETERS = {"torch_adam", "adam_w_mode", "foreach", "fused", "ns_method"}


def settings_in(config: Config, recipe: Recipe, ranks: int, faults: list[str]) -> Settings:
    """Return the layer that a config puts over `recipe`. What cannot be done joins `faults`."""
    settings = {"train.clip_norm": config.get("gradient_clipping")}
    settings |= _batch(config, recipe, ranks)
    if "optimizer" in config:
        settings |= _optimizer(config["optimizer"], faults)
    if sets_schedule(config):
        settings |= without_auto(_schedule(config, recipe))
    if any(
        look_up(config, f"activation_checkpointing.{key}") is True
        for key in ("partition_activations", "cpu_checkpointing")
    ):
        settings["train.activation_checkpointing"] = True

    settings = without_auto(settings)
    if recipe.train.schedule == "noam" and (
        ("train.schedule" in settings) != ("train.learning_rate" in settings)
    ):
        faults.append(
            "Give both a rate and a scheduler, or neither: the recipe's train.learning_rate is a "
            "factor on the noam schedule, and fits no other."
        )
    return settings


def muon_rate_in_step(layer: Settings, recipe: Recipe) -> Settings:
    """If a layer moves the peak rate, return Muon's rate moved by the same factor."""
    train, peak = recipe.train, layer.get("train.learning_rate")
    uses_muon = layer.get("train.optimizer", train.optimizer) == "muon"
    if not uses_muon or not isinstance(peak, int | float) or peak == train.learning_rate:
        return {}
    return {"train.muon_learning_rate": train.muon_learning_rate * peak / train.learning_rate}


def sets_schedule(config: Config) -> bool:
    """Whether the scheduler says more than those of the shipped configs, which is nothing."""
    params = without_auto(look_up(config, "scheduler.params", {}))
    return scheduler_type(config) != "WarmupCosineLR" or bool(params)


def _batch(config: Config, recipe: Recipe, ranks: int) -> Settings:
    numbers = without_auto(config)
    rows = numbers.get("train_batch_size")
    micro_rows = numbers.get("train_micro_batch_size_per_gpu")
    accumulation = numbers.get("gradient_accumulation_steps")
    if micro_rows and not rows and config.get("gradient_accumulation_steps") != "auto":
        rows = micro_rows * (accumulation or 1) * ranks
    if accumulation and not micro_rows:
        micro_rows = math.ceil((rows or recipe.batch_rows) / (accumulation * ranks))
    in_rows = {"train.batch_tokens": rows, "train.micro_batch_tokens": micro_rows}
    return {key: count * recipe.data.context for key, count in in_rows.items() if count}


def _optimizer(entry: Config, faults: list[str]) -> Settings:
    name, given = entry.get("type"), entry.get("params") or {}
    rule = str(name).lower()
    if rule not in OPTIMIZERS:
        faults.append(
            f"optimizer.type cannot be {name}. It can be AdamW, Adam, Lamb, Lion, Adagrad, SGD or "
            "Muon."
        )
        return {}
    for key, value in without_auto(given).items():
        if key in OPTIMIZERS[rule] or key in IMPLEMENTATION_PARAMETERS:
            continue
        if key in OPTIMIZER_DETAILS.get(rule, {}):
            if not (isinstance(value, int | float) and 0 <= value < (1 if rule == "muon" else 1e6)):
                faults.append(f"optimizer.params.{key} cannot be {value}.")
        elif key not in FIXED_PARAMETERS:
            faults.append(f"optimizer.params.{key} is not a parameter of {name} here.")
        elif value != FIXED_PARAMETERS[key]:
            faults.append(f"optimizer.params.{key} can only be {FIXED_PARAMETERS[key]}.")

    defaults = OPTIMIZERS[rule]
    if rule == "adam" and given.get("adam_w_mode", True):  # DeepSpeed's Adam is AdamW by default
        rule = "adamw"
    if rule == "adamw" and given.get("torch_adam"):
        defaults = defaults | {"weight_decay": 0.01}
    params = without_auto({key: given.get(key, default) for key, default in defaults.items()})
    betas: Any = params.get("betas", [params.get("momentum"), None])
    if not (isinstance(betas, list) and len(betas) == 2):
        faults.append("optimizer.params.betas must be two numbers.")
        betas = [None, None]
    settings = {
        "train.optimizer": rule,
        "train.learning_rate": params.get("adam_lr", params.get("lr")),
        "train.beta1": betas[0],
        "train.beta2": betas[1],
        "train.epsilon": params.get("eps"),
        "train.weight_decay": params.get("weight_decay"),
    }
    if rule == "muon":
        settings["train.muon_learning_rate"] = params.get("muon_lr", params.get("lr"))
        settings["train.muon_weight_decay"] = params.get("weight_decay")
    return settings


def _schedule(config: Config, recipe: Recipe) -> Settings:
    names = {kind: name for name, kind in SCHEDULERS.items()}
    schedule = names.get(scheduler_type(config), "custom")
    params = look_up(config, "scheduler.params", {})
    if schedule == "custom":
        return {"train.schedule": schedule, "train.steps": params.get("total_steps")}
    if schedule != "cosine":  # DeepSpeed's defaults; those of the cosine are the recipe's
        peak = 1e-3 if schedule == "linear" else None
        params = {"warmup_num_steps": 1000, "warmup_max_lr": peak} | params
    stays_noam = schedule == "cosine" and recipe.train.schedule == "noam"
    return {
        "train.schedule": None if stays_noam else schedule,
        "train.steps": params.get("total_num_steps"),
        "train.warmup": params.get("warmup_num_steps"),
        "train.learning_rate": params.get("warmup_max_lr"),
        "train.final_rate_ratio": params.get("cos_min_ratio"),
    }
