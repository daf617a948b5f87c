import pytest
import torch

from bgnmt.training.partitions import Fragment, Partition
from bgnmt.training.self_check import Trial, compare

PARTITION = Partition(
    torch.zeros(4),
    {},
    {"large": torch.Size([2]), "small": torch.Size([2])},
    [[Fragment("large", 0, 2, 0), Fragment("small", 0, 2, 2)]],
)


def trial(loss=2.0, norm=5.0, small=0.01):
    return Trial(loss, norm, {PARTITION: torch.tensor([3, 4, small, 0])})


@pytest.mark.parametrize(
    ("compiled", "difference"),
    [
        (trial(loss=2.02), "loss is 2.02, the plain one's 2."),
        (trial(small=0.011), "gradient for small is 10% off."),
        (trial(norm=5.5), "gradient has the norm 5.5, the plain one's 5."),
    ],
)
def test_what_is_rounding_in_bf16_is_a_fault_in_fp32(compiled, difference):
    cpu = torch.device("cpu")
    assert compare(compiled, trial(), "fp32", cpu) == f"The compiled model's {difference}"
    assert compare(compiled, trial(), "bf16", cpu) is None


def test_a_gradient_that_is_not_finite_does_not_pass():
    assert "cannot be checked" in compare(Trial(2.0, 5.0, {}), trial(), "bf16", torch.device("cpu"))
