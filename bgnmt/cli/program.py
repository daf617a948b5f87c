"""A command as the whole program."""

import atexit
import io
import os
import signal
import sys

import click

from bgnmt.cli import main


def run(command: click.Command = main, name: str | None = None) -> None:
    """Run a command, and end the process before Python tears its interpreter down.

    A thread of gloo's may still hold a tensor then. It needs the interpreter to let go of that,
    and aborts the process if there is none. Torch is also slow to unload.
    """
    status = 1

    @atexit.register  # before any library's, so it runs after them all
    def leave() -> None:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(status)

    # Slurm and `kill` send TERM. As an exception, it lets unfinished drafts be removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for file names that are not UTF-8
    try:
        command(prog_name=name)
    except SystemExit as ending:
        status = int(ending.code or 0)
        raise
