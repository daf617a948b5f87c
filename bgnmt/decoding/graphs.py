"""Replaying a step of search as a CUDA graph: one launch in place of hundreds."""

import threading
from collections.abc import Callable, Hashable

import torch

_thread = threading.local()


class GraphedStep:
    """Runs a function that only changes tensors in place, and records it anew for each shape."""

    def __init__(self, step: Callable[[], None]) -> None:
        self.step = step
        self.graph: torch.cuda.CUDAGraph | None = None
        self.shape: Hashable = None

    def __call__(self, shape: Hashable) -> None:
        """Make a step. `shape` must change whenever the step's tensors are replaced."""
        if not hasattr(_thread, "stream"):  # cuBLAS sets itself up in a stream's first product
            _thread.stream = torch.cuda.Stream()
            _thread.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(_thread.stream):
                self.step()
            torch.cuda.current_stream().wait_stream(_thread.stream)
            return
        if self.graph is None or shape != self.shape:
            graph, pool = torch.cuda.CUDAGraph(), self.graph.pool() if self.graph else None
            with torch.cuda.graph(graph, pool, _thread.stream, capture_error_mode="thread_local"):
                self.step()
            self.graph, self.shape = graph, shape
        self.graph.replay()
