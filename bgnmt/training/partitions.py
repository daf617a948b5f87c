"""The part of the weights that each rank updates, and how the parts make up whole tensors.

ZeRO flattens parameters into long fp32 vectors, and gives each rank one partition of each. The
optimizer's state is laid out in the same way, so one map serves the weights and all their moments.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor


class Fragment(NamedTuple):
    """A run of one parameter's numbers that lies in one rank's partition."""

    name: str  # the parameter's
    start: int  # in the flattened parameter
    length: int
    offset: int  # in the partition

    def of_partition(self, partition: Tensor) -> Tensor:
        """Return a view of these numbers, in a tensor that is laid out like the partition."""
        return partition.view(-1).narrow(0, self.offset, self.length)

    def of_whole(self, whole: Tensor) -> Tensor:
        """Return these numbers, from a tensor of the parameter's shape."""
        return whole.flatten().narrow(0, self.start, self.length)


@dataclass(frozen=True, eq=False)
class Partition:
    """This rank's fp32 weights for some of the parameters of one optimizer group."""

    weights: Tensor
    group: dict[str, Any]
    shapes: dict[str, torch.Size]  # of those parameters, by name
    fragments_by_rank: list[list[Fragment]]  # only one list if every rank holds everything

    @property
    def is_sharded(self) -> bool:
        """Whether other ranks hold the rest of these parameters."""
        return len(self.fragments_by_rank) > 1

    @property
    def rank(self) -> int:
        """This rank's place in `fragments_by_rank`."""
        return dist.get_rank() if self.is_sharded else 0

    @property
    def fragments(self) -> list[Fragment]:
        """What this rank holds. The rest of the partition is padding."""
        return self.fragments_by_rank[self.rank]

    def squared_norms(self, values: Tensor, device: torch.device) -> Tensor:
        """Return the squared norm of `values` for each parameter, over all the ranks."""
        norms = {name: values.new_zeros(()) for name in self.shapes}
        for fragment in self.fragments:
            norms[fragment.name] = fragment.of_partition(values).square().sum()
        stacked = torch.stack(list(norms.values())).to(device)
        if self.is_sharded:
            dist.all_reduce(stacked)
        return stacked


@torch.no_grad()
def gather(
    partitions: Sequence[Partition],
    values_of: Callable[[Partition], Tensor],
    device: torch.device,
    keep_on: torch.device | None,
) -> dict[str, Tensor]:
    """Join the ranks' values on `device`, one parameter at a time. Every rank must call this."""
    tensors = {}
    for partition in partitions:
        for name, shape in partition.shapes.items():
            whole = torch.zeros(shape, device=device)
            for fragment in partition.fragments:
                if fragment.name == name:
                    fragment.of_whole(whole).copy_(fragment.of_partition(values_of(partition)))
            if partition.is_sharded:
                dist.all_reduce(whole)
            if keep_on is not None:
                tensors[name] = whole.to(keep_on)
    return tensors


@torch.no_grad()
def scatter(
    partitions: Sequence[Partition],
    values_of: Callable[[Partition], Tensor],
    tensors: dict[str, Tensor],
) -> None:
    """Take this rank's values from what `gather` returned, on any number of ranks."""
    for partition in partitions:
        for fragment in partition.fragments:
            mine = fragment.of_whole(tensors[fragment.name])
            fragment.of_partition(values_of(partition)).copy_(mine)
