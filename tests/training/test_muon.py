import math

import pytest
import torch

from bgnmt.training.muon import deal_matrices, orthogonalize
from bgnmt.training.partitions import Fragment, Partition


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(48, 48), (48, 128), (128, 48)])
def test_singular_values_come_near_one_and_their_directions_stay(shape, dtype):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(3, *shape), full_matrices=False)
    matrices = 1e-3 * left * torch.logspace(0, -1.5, 48) @ right
    found = left.mT @ orthogonalize(matrices.to(dtype)).float() @ right.mT
    torch.testing.assert_close(found, torch.eye(48).expand_as(found), atol=0.36, rtol=0)
    assert not orthogonalize(torch.zeros(1, *shape, dtype=dtype)).any()


@pytest.mark.parametrize("ranks", [1, 3, 8, 100])
def test_every_number_is_dealt_once_and_each_ranks_work_falls(ranks):
    shapes = {"qkv": (8, 3, 12, 12), "up": (8, 2, 32, 12), "down": (8, 1, 12, 32)}
    shapes = {name: torch.Size(shape) for name, shape in shapes.items()}
    fragments, offset = [[] for _ in range(ranks)], 0
    for name, shape in shapes.items():
        size = math.ceil(shape.numel() / ranks)
        for rank, start in enumerate(range(0, shape.numel(), size)):
            fragments[rank].append(Fragment(name, start, min(size, shape.numel() - start), offset))
        offset += size
    pieces = list(deal_matrices(Partition(torch.zeros(offset), {}, shapes, fragments)))

    total = sum(shape.numel() for shape in shapes.values())
    numbers = [(p.holder, p.offset + n) for p in pieces for n in range(p.length)]
    assert len(numbers) == len(set(numbers)) == total
    owned = [sum(p.length for p in pieces if p.owner == rank) for rank in range(ranks)]
    assert sum(owned) == total and max(owned) <= total / ranks + 32 * 12
