"""Turning a signal, or the launcher's death, into a request that the training loop can honour."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from psutil import Process

# Ctrl-C, `kill`, a closed terminal, and the notices of Slurm and of other schedulers.
STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


@dataclass
class StopRequest:
    """Whether this rank has been asked to save and stop."""

    made: bool = False


@contextmanager
def catch_stop_signals(exiting: bool = True) -> Iterator[StopRequest]:
    """Enter this before importing torch: a signal during that wait would kill the process.

    Pass `exiting=False` if the process goes on after a stop, as a notebook does.
    """
    request, over = StopRequest(), threading.Event()

    def on_signal(number: int, _frame: object) -> None:
        request.made = True
        if number == signal.SIGINT:  # a second Ctrl-C does not wait for the save
            signal.signal(signal.SIGINT, signal.SIG_DFL)

    def watch(launchers: list["Process"]) -> None:
        while not over.wait(0.5):
            if not all(map(_is_alive, launchers)):
                request.made = True

    on_main_thread = threading.current_thread() is threading.main_thread()  # no other may catch
    previous = {n: signal.signal(n, on_signal) for n in _stop_signals() if on_main_thread}
    launchers = _find_launchers()
    request.made |= launchers is None
    # This thread is also the one that receives signals under `children_ignore_stop_signals`.
    threading.Thread(target=watch, args=[launchers or []], daemon=True).start()
    try:
        yield request
    finally:
        over.set()
        # Signals come in bursts, and the rest must not spoil an orderly exit.
        if not (request.made and exiting):
            for number, handler in previous.items():
                signal.signal(number, handler)


@contextmanager
def children_ignore_stop_signals() -> Iterator[None]:
    """Keep a compiler alive through a signal that Slurm or a terminal sends to every process.

    A child inherits the signals that its parent's thread blocks. Our handlers still run, since
    `catch_stop_signals` has a thread that blocks none.
    """
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, _stop_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _stop_signals() -> list[signal.Signals]:
    numbers = [getattr(signal, name) for name in STOP_SIGNALS if hasattr(signal, name)]
    # `nohup` has made us ignore HUP, so that the run goes on after the user logs out.
    return [n for n in numbers if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN]


def _find_launchers() -> list["Process"] | None:
    """Return the processes of `deepspeed` or `torchrun` above this rank, or None if one has died.

    The `deepspeed` command starts a second process, which starts the ranks. It passes no signal on.
    """
    import psutil

    with suppress(psutil.Error, OSError):
        if not (parent := psutil.Process().parent()):
            return []
        if "TORCHELASTIC_RUN_ID" in os.environ:
            return [parent]
        if "deepspeed.launcher.launch" in parent.cmdline() and (command := parent.parent()):
            # A process is in its starter's group, or leads its own. An orphan's new parent is not.
            is_orphan = os.getpgid(parent.pid) not in (parent.pid, os.getpgid(command.pid))
            return None if is_orphan else [parent, command]
    return []


def _is_alive(process: "Process") -> bool:
    import psutil

    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
