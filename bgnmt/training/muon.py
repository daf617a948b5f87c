"""Muon's orthogonalisation, shared among the ranks.

A rank's partition holds pieces of many matrices, but Newton–Schulz needs whole ones. So each matrix
is dealt to one rank, its owner. One exchange brings the pieces to the owners, and a second takes
the results back.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from bgnmt.training.partitions import Partition

log = logging.getLogger(__name__)

# Each iteration turns a singular value s into a * s + b * s**3 + c * s**5.
GENTLE_ITERATIONS = [(3.4445, -4.7750, 2.0315)] * 5  # from Keller Jordan's Muon
# Each of these comes as near 1 as it can for values that start above 0.015, as in the Polar Express
# (Amsel et al., 2025). They are too steep for bf16's rounding, and in bf16 products cost little.
STEEP_ITERATIONS = [(7.825, -22.199, 16.033), (3.387, -2.492, 0.495), (2.384, -1.717, 0.412)]


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring every singular value of each matrix near 1, by Newton–Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    iterations = STEEP_ITERATIONS if matrices.dtype == torch.float32 else GENTLE_ITERATIONS
    x = matrices / _norms(matrices)
    for number, (a, b, c) in enumerate(iterations):
        gram = x @ x.mT
        if number == 0:  # its norm is a closer bound on the largest singular value, squared
            bound = _norms(gram)
            x, gram = x / bound.sqrt(), gram / bound
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _norms(matrices: Tensor) -> Tensor:
    return matrices.norm(dim=(1, 2), keepdim=True) + 1e-7


class Piece(NamedTuple):
    """The numbers of one matrix that one rank holds."""

    shape: tuple[int, int]  # the matrix's
    owner: int
    holder: int
    offset: int  # in the holder's partition
    length: int


def deal_matrices(partition: Partition) -> Iterator[Piece]:
    """Yield every matrix's pieces in order. Equal shapes go together, and owners get equal work."""
    shapes = sorted(partition.shapes.items(), key=lambda item: item[1][-2:])
    total_work = sum(shape.numel() * min(shape[-2:]) for _, shape in shapes)
    ranks, work_so_far = len(partition.fragments_by_rank), 0
    for name, shape in shapes:
        held = [
            (holder, fragment)
            for holder, fragments in enumerate(partition.fragments_by_rank)
            for fragment in fragments
            if fragment.name == name
        ]
        outputs, inputs = shape[-2:]
        size, work = outputs * inputs, outputs * inputs * min(outputs, inputs)
        for first in range(0, shape.numel(), size):
            owner = (work_so_far + work // 2) * ranks // total_work
            work_so_far += work
            for holder, fragment in held:
                start = max(first, fragment.start)
                end = min(first + size, fragment.start + fragment.length)
                if start < end:
                    offset = fragment.offset + start - fragment.start
                    yield Piece((outputs, inputs), owner, holder, offset, end - start)


class Orthogonalizer:
    """Orthogonalises, in place, the matrices whose pieces the ranks have put in `direction`."""

    def __init__(self, partition: Partition, device: torch.device, dtype: torch.dtype) -> None:
        self.direction = torch.zeros(partition.weights.numel(), device=device, dtype=dtype)
        pieces = list(deal_matrices(partition))
        self.held = [piece for piece in pieces if piece.holder == partition.rank]
        self.owned = [piece for piece in pieces if piece.owner == partition.rank]
        self.in_direction = [self.direction.narrow(0, p.offset, p.length) for p in self.held]
        self.is_sharded = partition.is_sharded
        if self.is_sharded:
            # An exchange sends each rank one stretch of a buffer.
            ranks = range(len(partition.fragments_by_rank))
            to_each = [[p for p in self.held if p.owner == rank] for rank in ranks]
            from_each = [[p for p in self.owned if p.holder == rank] for rank in ranks]
            self.outbox, self.outbox_sizes, self.in_outbox = self._buffer(to_each, self.held)
            self.inbox, self.inbox_sizes, self.in_inbox = self._buffer(from_each, self.owned)
        else:
            self.in_inbox = self.in_direction
        self.work: Callable[[], None] = self._orthogonalize_owned

    def __call__(self) -> None:
        if not self.is_sharded:
            return self.work()
        _copy(self.in_direction, self.in_outbox)
        dist.all_to_all_single(self.inbox, self.outbox, self.inbox_sizes, self.outbox_sizes)
        self.work()
        dist.all_to_all_single(self.outbox, self.inbox, self.outbox_sizes, self.inbox_sizes)
        _copy(self.in_outbox, self.in_direction)

    def capture(self) -> None:
        """Record the iterations as a CUDA graph, and use it if it gives what they give."""
        if not self.owned:
            return
        buffer = self.inbox if self.is_sharded else self.direction
        sample = torch.randn_like(buffer)
        buffer.copy_(sample)
        self.work()
        expected, graph = buffer.clone(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            self.work()
        buffer.copy_(sample)
        graph.replay()
        if float((buffer - expected).float().norm()) <= 0.05 * float(expected.float().norm()):
            self.work = graph.replay
        else:
            log.warning("Muon's CUDA graph gave a wrong result here, so Muon runs without it.")

    def _orthogonalize_owned(self) -> None:
        owned = zip(self.owned, self.in_inbox, strict=True)
        for (outputs, inputs), same_shape in groupby(owned, key=lambda pair: pair[0].shape):
            views = [view for _, view in same_shape]
            matrices = orthogonalize(torch.cat(views).view(-1, outputs, inputs))
            if outputs > inputs:  # so that each output changes by as much as in a square matrix
                matrices *= (outputs / inputs) ** 0.5
            _copy(matrices.flatten().split([len(view) for view in views]), views)

    def _buffer(
        self, by_rank: list[list[Piece]], order: list[Piece]
    ) -> tuple[Tensor, list[int], list[Tensor]]:
        """Return a buffer, each rank's length of it, and the pieces' views of it in `order`."""
        pieces = [piece for part in by_rank for piece in part]
        buffer = self.direction.new_zeros(sum(piece.length for piece in pieces))
        views = buffer.split([piece.length for piece in pieces]) if pieces else ()
        view_of = dict(zip(pieces, views, strict=True))
        sizes = [sum(piece.length for piece in part) for part in by_rank]
        return buffer, sizes, [view_of[piece] for piece in order]


def _copy(sources: Sequence[Tensor], targets: list[Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, list(sources))  # one launch for them all
