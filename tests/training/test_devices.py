"""What a machine with an old driver is told. A few lines of C stand for the driver."""

from pathlib import Path

import pytest
import torch
from helpers import shell

from bgnmt.training.devices import fast_precisions, why_no_gpu

DRIVER = """
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
"""
PROGRAM = """
import torch
from bgnmt.errors import UserError
from bgnmt.training.devices import choose_device
torch.version.cuda, torch.cuda.is_available = "13.0", lambda: False
print(choose_device("cpu", 0))
try:
    choose_device(None, 0)
except UserError as error:
    print(error)
"""


def test_a_driver_older_than_torchs_cuda_is_an_error_that_names_the_wheel():
    Path("driver.c").write_text(DRIVER)
    shell("cc", "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1")
    out, _ = shell("python", "-c", PROGRAM, env={"LD_LIBRARY_PATH": str(Path.cwd())})
    assert out.startswith("cpu\nThe driver here runs CUDA 12.4 at most")
    assert "driver 580" in out and "whl/cu126" in out and "--device cpu" in out


@pytest.mark.parametrize(
    ("driver", "torch_cuda", "remedy"),
    [(None, "13.0", "nvidia-smi"), ((11, 8), "13.0", "580"), ((13, 0), None, "reinstall torch")],
)
def test_each_cause_has_its_remedy(driver, torch_cuda, remedy):
    assert remedy in why_no_gpu(driver, torch_cuda)


@pytest.mark.parametrize(
    ("kernels", "has_bf16", "expected"),
    [("AVX512", True, "bf16"), ("AVX512", False, "fp32"), ("AVX2", True, "fp32")],
)
def test_a_cpu_trains_in_bf16_only_if_torch_uses_its_instructions(
    kernels, has_bf16, expected, monkeypatch
):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: kernels)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
    assert fast_precisions(torch.device("cpu"))[0] == expected
