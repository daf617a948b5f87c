"""Replaying a step of search on a CPU without Python, as `graphs` does on a GPU.

A step is hundreds of small operations, and for a few sentences Python's part in them is most of its
time. A trace runs the same operations from C++, so the results are the same to the last bit, and
other threads can run meanwhile. Recording one needs no compiler and takes as long as a few steps.
"""

import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

MAX_KINDS = 32  # for one model. Torch never frees a trace's code

_quiet = threading.RLock()


@contextmanager
def without_warnings() -> Iterator[None]:
    """Ignore warnings. Their filters belong to the whole process, so threads take turns."""
    with _quiet, warnings.catch_warnings(action="ignore"):
        yield


class Traces:
    """Runs functions that only change tensors in place, and records each kind at its first run."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled and bool(torch.jit._state._enabled)  # PYTORCH_JIT=0 turns it off
        self._by_kind: dict[Hashable, Callable[..., object]] = {}

    def run(
        self,
        kind: Hashable,
        function: Callable[[], None],
        tensors: Sequence[Tensor],
        weights: Callable[[], Iterable[object]],
    ) -> None:
        """Do what `function` does.

        `tensors` are all that it reads or changes, apart from the weights. Their sizes may vary
        from call to call, but any other value that it depends on must be part of `kind`.
        """
        with torch.jit.optimized_execution(False):  # fusing would change the rounding
            if self._is_to_record(kind):
                # Torch warns that tracing is deprecated, and wherever Python looks at a size.
                with without_warnings():
                    if self._is_to_record(kind):  # another thread may have done so meanwhile
                        self._by_kind[kind] = _record(function, tensors, weights())
                        return
            if replay := self._by_kind.get(kind):
                replay(*tensors)
            else:
                function()

    def _is_to_record(self, kind: Hashable) -> bool:
        return self.enabled and kind not in self._by_kind and len(self._by_kind) < MAX_KINDS


def _record(
    function: Callable[[], None], tensors: Sequence[Tensor], weights: Iterable[object]
) -> Callable[..., object]:
    """Run the function, and return its trace, which keeps nothing of this batch alive."""
    module = _WithWeights(function, weights)
    traced = torch.jit.trace(module, tuple(tensors), check_trace=False, _store_inputs=False)
    del module.function
    return traced.forward


class _WithWeights(nn.Module):
    """A trace reaches packed weights only through a module, and would never free any others."""

    def __init__(self, function: Callable[[], None], weights: Iterable[object]) -> None:
        super().__init__()
        self.function = function
        for number, weight in {id(weight): weight for weight in weights}.items():
            keep = self.register_buffer if isinstance(weight, Tensor) else self.__setattr__
            keep(f"weight_{number}", weight)  # type: ignore[arg-type]

    def forward(self, *tensors: Tensor) -> Tensor:
        self.function()
        return tensors[0]
