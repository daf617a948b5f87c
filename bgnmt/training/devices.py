"""Choosing a rank's device, and saying what is wrong when a GPU cannot be used."""

import logging
import os
from pathlib import Path

import torch

from bgnmt.errors import UserError

SLURM_GPU_VARIABLES = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "SLURM_GPUS_ON_NODE")


log = logging.getLogger(__name__)


def choose_device(name: str | None, local_rank: int) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        if local_rank >= torch.cuda.device_count():
            raise UserError(
                f"Local rank {local_rank} has no GPU: it sees {torch.cuda.device_count()}. Start "
                "one rank for each GPU, and under Slurm use --gres, not --gpus-per-task."
            )
        torch.cuda.set_device(local_rank)
        return torch.device("cuda", local_rank)
    advice = f"torch {torch.__version__} cannot use a GPU here. Check its build and the driver"
    if name == "cuda" or any(map(os.environ.get, SLURM_GPU_VARIABLES)):
        raise UserError(f"GPUs were asked for, but {advice}, or pass --device cpu.")
    if Path("/dev/nvidia0").exists():
        log.warning(f"Training on the CPU: {advice}.")
    return torch.device("cpu")
