"""Replaying a step of search as a CUDA graph: one launch in place of hundreds."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

import torch

_recording = threading.Lock()  # torch records one graph at a time in a process
_streams: dict[tuple[int, int], torch.cuda.Stream] = {}  # by thread and GPU


@contextmanager
def using(device: torch.device) -> Iterator[None]:
    """Enclose a search. On a GPU, make that the current one, and keep other threads waiting."""
    if device.type != "cuda":
        yield
        return
    with _recording, torch.cuda.device(device):
        yield


class GraphedStep:
    """Runs a function that only changes tensors in place, and records it anew for each shape."""

    def __init__(self, step: Callable[[], None]) -> None:
        self.step = step
        self.graph: torch.cuda.CUDAGraph | None = None
        self.shape: Hashable = None

    def __call__(self, shape: Hashable) -> None:
        """Make a step. `shape` must change whenever the step's tensors are replaced."""
        user = threading.get_ident(), torch.cuda.current_device()
        if user not in _streams:  # cuBLAS sets itself up in a stream's first product
            stream = _streams[user] = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                self.step()
            torch.cuda.current_stream().wait_stream(stream)
            return
        if self.graph is None or shape != self.shape:
            graph, pool = torch.cuda.CUDAGraph(), self.graph.pool() if self.graph else None
            with torch.cuda.graph(graph, pool, _streams[user], capture_error_mode="thread_local"):
                self.step()
            self.graph, self.shape = graph, shape
        self.graph.replay()
