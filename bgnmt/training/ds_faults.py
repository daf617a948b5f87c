"""Finding all that is wrong with a DeepSpeed config, or that bgnmt cannot honour, at once."""

import logging
from collections.abc import Iterator
from difflib import get_close_matches
from importlib.util import find_spec
from typing import Any

import torch
from pydantic import ValidationError

from bgnmt.training.ds_config import Config, look_up, without_auto

log = logging.getLogger(__name__)

BATCH_KEYS = ["train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"]
TABLES = """
    activation_checkpointing aio autotuning bf16 checkpoint comet comms_logger compile csv_monitor
    data_efficiency data_types expert_parallel flops_profiler fp16 hybrid_engine optimizer pipeline
    scheduler tensor_parallel tensorboard timers torch_autocast wandb zero_optimization
""".split()  # noqa: SIM905
OTHER_KEYS = """
    communication_data_type dataloader_drop_last deterministic_mode disable_allgather
    disable_python_gc dump_state gradient_allreduce_op gradient_clipping gradient_predivide_factor
    log_level managed_gradient_accumulation memory_breakdown prescale_gradients
    sequence_parallel_size steps_per_print wall_clock_breakdown zero_allow_untested_optimizer
    zero_force_ds_cpu_optimizer
""".split()  # noqa: SIM905
KEYS = BATCH_KEYS + TABLES + OTHER_KEYS

OFF = (False, 0)
WHOLE_MODEL = "each rank runs the whole model"
FP32_STATE = "the weights and the optimizer's state stay in fp32"
ON_CPU = "offload to the cpu"
# The entries that bgnmt cannot honour: the values that ask for nothing, and the reason.
UNSUPPORTED: dict[str, tuple[tuple[Any, ...], str]] = {
    "autotuning.enabled": (OFF, "it would start jobs of its own"),
    "compile.deepcompile": (OFF, "train.compile compiles the model"),
    "data_efficiency.enabled": (OFF, "the order of the data follows from the seed alone"),
    "hybrid_engine.enabled": (OFF, "it is for Hugging Face models"),
    "torch_autocast.enabled": (OFF, 'use "bf16" or "fp16"'),
    "managed_gradient_accumulation": ((True,), "DeepSpeed must count the micro-batches"),
    "gradient_allreduce_op": (("mean",), "the loss is a mean per token"),
    "sequence_parallel_size": ((1,), WHOLE_MODEL),
    "tensor_parallel.autotp_size": ((0, 1), WHOLE_MODEL),
    "expert_parallel.enabled": (OFF, "the model has no experts"),
    "fp16.fp16_master_weights_and_grads": (OFF, FP32_STATE),
    "bf16.bf16_master_weights_and_grads": (OFF, FP32_STATE),
    "bf16.bf16_optimizer_states": (OFF, FP32_STATE),
    "zero_optimization.offload_optimizer.device": (("none", "cpu"), ON_CPU),
    "zero_optimization.offload_param.device": (("none", "cpu"), ON_CPU),
    "zero_optimization.offload_optimizer.ratio": ((1,), "offload all of it or none"),
    "zero_optimization.offload_optimizer.super_offload": (OFF, "it needs DeepSpeed's own Adam"),
    "zero_optimization.zenflow": ((), "it needs DeepSpeed's own Adam"),
    "zero_optimization.reflow": ((), "it needs DeepSpeed's own Adam"),
    "zero_optimization.zero_quantized_weights": (OFF, "it needs DeepSpeed's compiled kernels"),
    "zero_optimization.zero_quantized_gradients": (OFF, "it needs DeepSpeed's compiled kernels"),
}
MONITOR_PACKAGES = {"wandb": "wandb", "comet": "comet_ml"}


def find_faults(config: Config) -> tuple[Config, list[str]]:
    """Return the entries that can be read further, and a sentence for each fault."""
    sound, faults = {}, []
    for key, value in config.items():
        found = list(_entry_faults(key, value)) if value not in ("auto", None) else []
        faults += found
        if not found and key in KEYS and (key not in TABLES or isinstance(value, dict)):
            sound[key] = value
    for key, (harmless, reason) in UNSUPPORTED.items():
        if (value := look_up(config, key, "auto")) not in ("auto", *harmless):
            faults.append(f"{key} cannot be {value}: {reason}.")
    for name, package in MONITOR_PACKAGES.items():
        if look_up(config, f"{name}.enabled") is True and not find_spec(package):
            faults.append(f"{name} is enabled, but not installed. Run: pip install {package}")
    if look_up(config, "fp16.enabled") is True and look_up(config, "bf16.enabled") is True:
        faults.append('fp16 and bf16 are both enabled. Make one of them false or "auto".')
    return sound, faults


def _entry_faults(key: str, value: Any) -> Iterator[str]:
    from deepspeed.runtime.config import DeepSpeedConfig

    if key in BATCH_KEYS:
        if isinstance(value, bool) or not isinstance(value, int) or value < 1:
            yield f'{key} must be a whole number above 0, or "auto".'
    elif key in TABLES and not isinstance(value, dict):
        yield f'"{key}" must be an object.'
    elif key in ("optimizer", "scheduler"):
        if not isinstance(value.get("type", ""), str):
            yield f"{key}.type must be a name."
        if not isinstance(value.get("params", {}), dict):
            yield f"{key}.params must be an object."
        for stray in value.keys() - {"type", "params", "legacy_fusion"}:
            yield f'{key}.{stray} would be ignored. It may belong in "params".'
    else:
        try:
            DeepSpeedConfig({key: without_auto(value), "train_micro_batch_size_per_gpu": 1})
        except ValidationError as error:
            for problem in error.errors():
                yield f"{'.'.join(map(str, [key, *problem['loc']]))}: {problem['msg']}."
        except Exception as error:  # it raises all kinds
            yield f"{key}: {error}"
        else:
            # DeepSpeed ignores keys that it does not know, so a misspelt one would pass in silence.
            if key not in KEYS and (meant := get_close_matches(key.lower(), KEYS, 1, cutoff=0.75)):
                yield f'The key "{key}" is unknown. Did you mean {meant[0]}?'
            elif key not in KEYS:
                log.warning(f'The key "{key}" of the DeepSpeed config has no effect.')


def scheduler_faults(scheduler: Config, steps: int) -> Iterator[str]:
    """Build the scheduler of a resolved config, as DeepSpeed will."""
    from deepspeed.runtime import lr_schedules

    name, params = str(scheduler["type"]), scheduler["params"]
    kind: Any = getattr(lr_schedules, name, getattr(torch.optim.lr_scheduler, name, None))
    if not hasattr(kind, "step") or name == "ReduceLROnPlateau":
        yield f"scheduler.type cannot be {name}. Use one of DeepSpeed's or torch's step schedules."
        return
    if params.get("warmup_type", "log") not in ("log", "linear"):
        yield "scheduler.params.warmup_type must be log or linear."
    try:
        optimizer = torch.optim.AdamW([torch.zeros(1)])
        built = kind(optimizer, **params)
        optimizer.step()
        built.step()
        if getattr(built, "total_steps", steps) < steps:  # OneCycleLR would then raise
            yield f"The scheduler ends after {built.total_steps} of the run's {steps} updates."
    except Exception as error:  # it raises all kinds
        yield f"scheduler.params: {error}."
