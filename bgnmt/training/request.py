"""What a `train` command asks for."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from bgnmt.model.folder import ModelFolder
from bgnmt.recipe import Settings


@dataclass(frozen=True)
class Request:
    """The options of `bgnmt train`."""

    data: Path | None = None
    run: Path | None = None
    recipe: str | None = None
    changes: Settings = field(default_factory=dict)
    deepspeed_config: str | None = None
    init_from: Path | None = None
    sample: bool = False
    extend: bool = False
    stop_after: int | None = None
    device: str | None = None

    @cached_property
    def parent(self) -> ModelFolder | None:
        """The model to fine-tune. Opening it reads all its weights, so that is done once."""
        return ModelFolder(self.init_from) if self.init_from else None


def requeued() -> bool:
    """Whether Slurm has restarted this job. Files that its command names may since have changed."""
    return int(os.environ.get("SLURM_RESTART_COUNT", 0)) > 0
