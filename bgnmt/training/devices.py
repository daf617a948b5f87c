"""Choosing a rank's device, and saying what is wrong when a GPU cannot be used."""

import ctypes
import logging
import os

import torch

from bgnmt.errors import UserError

log = logging.getLogger(__name__)

SLURM_GPU_VARIABLES = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "SLURM_GPUS_ON_NODE")
# The last wheels that run on a CUDA 12 driver, and on GPUs before the T4.
OLDER_WHEEL = (
    "pip install --force-reinstall 'torch<2.15' --index-url https://download.pytorch.org/whl/cu126"
)
DEFAULT_WHEEL = "pip install --force-reinstall torch"
FIRST_DRIVER = {12: 525, 13: 580}  # for each major version of CUDA


def choose_device(name: str | None, local_rank: int) -> torch.device:
    """Return the device that was asked for, or a GPU if there is one."""
    if name == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        if local_rank >= torch.cuda.device_count():
            raise UserError(
                f"Local rank {local_rank} has no GPU: it sees {torch.cuda.device_count()}. Start "
                "one rank for each GPU, and under Slurm use --gres, not --gpus-per-task."
            )
        torch.cuda.set_device(local_rank)
        _refuse_too_old_gpu(local_rank)
        return torch.device("cuda", local_rank)

    driver = driver_cuda_version()
    problem = why_no_gpu(driver, torch.version.cuda)
    was_asked_for = name == "cuda" or any(map(os.environ.get, SLURM_GPU_VARIABLES))
    if was_asked_for or (driver and torch.version.cuda):
        raise UserError(f"{problem}\nTo train on the CPU, pass --device cpu.")
    if driver:  # whoever installs torch for the CPU means it
        log.warning(f"Training on the CPU. {problem}")
    return torch.device("cpu")


def driver_cuda_version() -> tuple[int, int] | None:
    """Return the newest CUDA that NVIDIA's driver runs, or None if it shows us no GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    gpus, version = ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(gpus)) or not gpus.value:
        return None
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000, version.value % 1000 // 10


def why_no_gpu(driver: tuple[int, int] | None, torch_cuda: str | None) -> str:
    """Say why torch, built for this CUDA, cannot use a GPU under this driver, and what to do."""
    if driver is None:
        return (
            "NVIDIA's driver shows no GPU here. Check nvidia-smi and CUDA_VISIBLE_DEVICES, and "
            "that a container is given the GPUs."
        )
    supported = f"The driver here runs CUDA {driver[0]}.{driver[1]} at most"
    if driver[0] < min(FIRST_DRIVER):
        return f"{supported}. Have it updated to {max(FIRST_DRIVER.values())} or later."
    wheel = OLDER_WHEEL if driver[0] == 12 else DEFAULT_WHEEL
    if torch_cuda is None:
        return f"There is a GPU, but this torch is built for the CPU alone. Run:\n  {wheel}"
    needed = int(torch_cuda.partition(".")[0])
    if needed > driver[0]:
        return (
            f"{supported}, but torch is built for CUDA {torch_cuda}, which needs driver "
            f"{FIRST_DRIVER.get(needed, 'updates')}. Update the driver, or run:\n  {wheel}"
        )
    return "The driver shows a GPU, but torch cannot start it. Check nvidia-smi for errors."


def _refuse_too_old_gpu(index: int) -> None:
    """Torch only warns of this, and the first kernel then fails."""
    major, minor = torch.cuda.get_device_capability(index)
    built_for = [int(arch[3:].rstrip("af")) for arch in torch.cuda.get_arch_list() if "sm_" in arch]
    if built_for and 10 * major + minor < min(built_for):
        raise UserError(
            f"torch {torch.__version__} has no code for a GPU as old as the "
            f"{torch.cuda.get_device_name(index)}. Run:\n  {OLDER_WHEEL}"
        )


def fast_precisions(device: torch.device) -> tuple[str, ...]:
    """Return the precisions that a device computes in natively, the one to prefer first."""
    if device.type == "cpu":
        uses_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
        has_bf16 = uses_avx512 and torch.cpu.get_capabilities().get("avx512_bf16")
        return ("bf16", "fp32") if has_bf16 else ("fp32",)
    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return ("bf16", "fp16", "fp32") if has_bf16 else ("fp16", "fp32")
