"""What a `train` command asks for."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from bgnmt.data.prepared import Prepared
from bgnmt.model.folder import ModelFolder
from bgnmt.recipe import NamedSettings, Settings, read_recipe


@dataclass(frozen=True)
class Request:
    """The options of `bgnmt train`."""

    data: Path | str | None = None  # a URL is a str
    run: Path | None = None
    recipe: str | None = None
    changes: Settings = field(default_factory=dict)
    deepspeed_config: str | None = None
    init_from: Path | None = None
    gentle: bool = True  # whether training from that model is short, and at a low rate
    sample: bool = False
    extend: bool = False
    stop_after: int | None = None
    device: str | None = None
    started: float = field(default_factory=time.monotonic)  # `train.minutes` count from here
    # Words the command that would prepare the data with other settings: see `cli.advice`.
    prepare_command: Callable[[Prepared, str | None, Settings, bool], str] | None = None

    @cached_property
    def parent(self) -> ModelFolder | None:
        """The model to fine-tune. Opening it reads all its weights, so that is done once."""
        return ModelFolder(self.init_from) if self.init_from else None

    @property
    def surviving_parent(self) -> ModelFolder | None:
        """The same if it still exists, which a run that has a checkpoint does not need."""
        return self.parent if self.init_from and self.init_from.exists() else None

    @cached_property
    def recipe_file(self) -> NamedSettings | None:
        """The recipe that was asked for. It is read once, since it may come from a pipe."""
        return read_recipe(self.recipe) if self.recipe else None


def requeued() -> bool:
    """Whether Slurm has restarted this job. Files that its command names may since have changed."""
    return int(os.environ.get("SLURM_RESTART_COUNT", 0)) > 0
