"""Real processes that start at once: each is forked from one that has imported the libraries.

Importing torch and DeepSpeed takes several times as long as most of the tests' runs.
"""

import atexit
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from functools import cache
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch


@cache
def context():
    libraries = ["deepspeed", "networkx", "torch._inductor.compile_fx", "torch.onnx", "webdataset"]
    forkserver.set_forkserver_preload([*libraries, "bgnmt.training.job", "bgnmt.training.loop"])
    with patch.dict(os.environ, DS_ACCELERATOR="cpu"):
        forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def main(arguments, environment, setup, folder):
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, name in [(1, "out"), (2, "err")]:
        os.dup2(os.open(Path(folder, name), os.O_WRONLY), descriptor)
    multiprocessing.current_process()._config["daemon"] = False  # so that it may have children
    multiprocessing.set_start_method(None, force=True)
    sys.argv = ["bgnmt", *arguments]
    exec(setup, {})
    sys.stdout = os.fdopen(1, "w", closefd=False)  # as it is now, be it a file or a pipe
    try:
        runpy.run_module("bgnmt", run_name="__main__")
    except SystemExit:
        pass  # the program has kept the status, and exits with it below
    except BaseException:
        sys.excepthook(*sys.exc_info())
    threading._shutdown()  # what the interpreter does at its end
    atexit._run_exitfuncs()


class Forked:
    """`bgnmt ARGUMENTS` on the CPU, with the methods of `Popen`. `setup` is code to run first."""

    def __init__(self, *arguments, env=None, setup=""):
        self.folder = tempfile.TemporaryDirectory()
        self.out, self.err = Path(self.folder.name, "out"), Path(self.folder.name, "err")
        self.out.touch()
        self.err.touch()
        self.args = list(map(str, arguments))
        given = self.args, os.environ | (env or {}), setup, self.folder.name
        self.process = context().Process(target=main, args=given, daemon=True)
        self.process.start()
        self.pid, self.kill = self.process.pid, self.process.kill

    @property
    def returncode(self):
        return self.process.exitcode

    def poll(self):
        return self.process.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def communicate(self, timeout=None):
        self.process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout, stderr=self.err.read_text())
        return self.out.read_text(), self.err.read_text()


def before(method, action):
    """Return `setup` code that runs a statement before each call of a method of the trainer."""
    return f"""
import os, resource, shutil, signal, subprocess, threading
from bgnmt.training.loop import Trainer

def patched(self, *arguments, original=Trainer.{method}):
    step, rank = self.state.step, self.ranks.rank
    {action}
    return original(self, *arguments)

Trainer.{method} = patched
"""
