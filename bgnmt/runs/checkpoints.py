"""Checkpoints: the whole state of a run after some update.

ZeRO's shards are joined as they are saved, so a checkpoint does not depend on the number of ranks
or the ZeRO stage. It holds only safetensors and JSON, so loading one runs no code.
"""

import logging
import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from bgnmt import storage
from bgnmt.errors import UserError
from bgnmt.text.cleaning import fingerprint

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

WEIGHTS = "weights"
STATE = "state.json"


class State(BaseModel):
    """How far a run has come. The position in the data and all randomness follow from `step`."""

    step: int = 0
    updates: int = 0  # the steps that were not skipped
    seconds: float = 0.0
    best: dict[str, float] = {}  # the best validation's scores
    best_step: int = 0
    stale: int = 0  # validations since then
    unlogged_losses: list[float] = []
    smooth_loss: float | None = None
    lowest_loss: float | None = None
    high_loss_steps: int = 0

    def out_of_patience(self, patience: int) -> bool:
        return 0 < patience <= self.stale


class Checkpoint(storage.Record):
    state: State
    files: dict[str, str]  # SHA-256 by name
    state_checksum: int


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}"

    def steps(self) -> list[int]:
        names = (re.fullmatch(r"step-(\d+)", path.name) for path in self.folder.glob("step-*"))
        return sorted(int(name[1]) for name in names if name)

    def save(self, state: State, tensors: dict[str, dict[str, "Tensor"]], keep: int) -> None:
        """Write one file for each kind of tensor, and only then delete the oldest checkpoints."""
        from safetensors.torch import save_file

        with storage.whole_folder(self.path(state.step)) as draft:
            for kind, whole in tensors.items():
                save_file(whole, draft / f"{kind}.safetensors")
            files = storage.checksums(draft)
            Checkpoint(state=state, files=files, state_checksum=_sum(state.model_dump())).write(
                draft / STATE
            )
        for step in self.steps()[:-keep]:
            with storage.scratch_folder(self.path(step)) as bin_:  # so that it vanishes at once
                self.path(step).rename(bin_ / "old")

    def state(self, step: int) -> State:
        path = self.path(step)
        if not (path / STATE).is_file():
            raise UserError(f"{path / STATE} is missing.")
        checkpoint = Checkpoint.read(path / STATE)
        if checkpoint.state_checksum != _sum(checkpoint.state.model_dump(exclude_unset=True)):
            raise UserError(f"{path / STATE} was altered.")
        storage.verify(path, checkpoint.files)
        return checkpoint.state

    def tensors(self, step: int, kind: str) -> dict[str, "Tensor"]:
        from safetensors.torch import load_file

        return load_file(self.path(step) / f"{kind}.safetensors")

    def newest_whole(self) -> State | None:
        """Return the newest checkpoint that passes its checks, or None if there never was one."""
        for step in reversed(self.steps()):
            try:
                return self.state(step)
            except UserError as error:
                log.warning(f"The checkpoint of step {step} is damaged: {error}")
        if self.steps():
            raise UserError(
                f"Every checkpoint in {self.folder} is damaged. Restore one, or start a new run "
                "(--init-from can take this run's best model)."
            )
        return None

    def set_aside_after(self, step: int) -> None:
        """Rename the damaged checkpoints that a run resuming from `step` has passed over."""
        for later in self.steps():
            if later > step:
                aside = self.path(later).with_suffix(".damaged")
                shutil.rmtree(aside, ignore_errors=True)
                self.path(later).rename(aside)


def _sum(state: dict[str, object]) -> int:
    return fingerprint(repr(sorted(state.items())))
