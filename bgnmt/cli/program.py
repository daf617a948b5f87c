"""A command as the whole program."""

import atexit
import io
import os
import signal
import sys
from typing import Any

import click

from bgnmt.cli import main
from bgnmt.cli.common import BROKEN_PIPE


def run(command: click.Command = main, name: str | None = None) -> None:
    """Run a command, and end the process before Python tears its interpreter down.

    A thread of gloo's may still hold a tensor then. It needs the interpreter to let go of that,
    and aborts the process if there is none. Torch is also slow to unload.
    """
    status = 1

    @atexit.register  # before any library's, so it runs after them all
    def leave() -> None:
        flush_status = _flush_output()
        os._exit(status or flush_status)

    # Slurm and `kill` send TERM. As an exception, it lets unfinished drafts be removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for file names that are not UTF-8
    log = _Log(os.devnull, "w") if sys.stderr is None else _Log(2, "w", closefd=False)
    sys.stderr = io.TextIOWrapper(
        log, getattr(sys.stderr, "encoding", None), "backslashreplace", write_through=True
    )
    try:
        command(prog_name=name)
    except SystemExit as ending:
        status = int(ending.code or 0)
        raise


class _Log(io.FileIO):
    """Standard error, where a closed pipe, a lost terminal or a full disk costs only the text."""

    def write(self, text: Any) -> int:
        try:
            return super().write(text) or len(text)
        except OSError:
            return len(text)


def _flush_output() -> int:
    """Write what standard output still holds, and return an exit status that says if it could."""
    try:
        if sys.stdout and not sys.stdout.closed:
            sys.stdout.flush()
    except BrokenPipeError:
        return BROKEN_PIPE
    except OSError as error:
        click.echo(f"Error: Cannot write the output: {error.strerror}.", err=True)
        return 1
    return 0
