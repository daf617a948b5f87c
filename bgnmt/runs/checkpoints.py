"""Checkpoints: the whole state of a run after some update.

ZeRO's shards are joined as they are saved, so a checkpoint does not depend on the number of ranks
or the ZeRO stage. It holds only safetensors and JSON, so loading one runs no code.
"""

import logging
import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from bgnmt import storage
from bgnmt.errors import UserError
from bgnmt.text.cleaning import fingerprint

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

WEIGHTS, AVERAGE = "weights", "average"  # two of the kinds of tensor that a checkpoint holds
STATE = "state.json"


class State(BaseModel):
    """How far a run has come. The position in the data and all randomness follow from `step`."""

    step: int = 0
    updates: int = 0  # the steps that were not skipped
    seconds: float = 0.0
    best: dict[str, float] = {}  # the best validation's scores
    best_step: int = 0
    stale: int = 0  # validations since then
    validation_due: bool = False  # that of this step is still to be made
    unlogged_losses: list[float] = []
    smooth_loss: float | None = None
    lowest_loss: float | None = None
    high_loss_steps: int = 0
    skipped_in_a_row: int = 0

    @property
    def skipped(self) -> int:
        """The steps whose gradient was not finite."""
        return self.step - self.updates

    def out_of_patience(self, patience: int) -> bool:
        """Whether to stop early."""
        return 0 < patience <= self.stale


class Checkpoint(storage.Record):
    """The content of state.json."""

    state: State
    files: dict[str, str]  # SHA-256 by name

    @classmethod
    def upgrade(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        """Format 1 has a checksum of the state alone."""
        if fields.pop("state_checksum") != fingerprint(repr(sorted(fields["state"].items()))):
            raise ValueError("The state was altered.")
        return fields


class Checkpoints:
    """The folder that holds a run's checkpoints."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, step: int) -> Path:
        """Return the folder of one checkpoint."""
        return self.folder / f"step-{step:08d}"

    def steps(self) -> list[int]:
        """Return the steps that have a checkpoint, in order."""
        names = (re.fullmatch(r"step-(\d+)", path.name) for path in self.folder.glob("step-*"))
        return sorted(int(name[1]) for name in names if name)

    def save(self, state: State, tensors: dict[str, dict[str, "Tensor"]], keep: int) -> None:
        """Write one file for each kind of tensor, and only then delete the oldest checkpoints.

        If writing fails, as on a full disk, those go first, and it is tried once more.
        """
        from safetensors import SafetensorError

        try:
            self._write(state, tensors)
        except (OSError, SafetensorError):
            self._keep_newest(keep - 1)
            self._write(state, tensors)
        self._keep_newest(keep)

    def _write(self, state: State, tensors: dict[str, dict[str, "Tensor"]]) -> None:
        from safetensors.torch import save_file

        with storage.whole_folder(self.path(state.step)) as draft:
            for kind, whole in tensors.items():
                save_file(whole, draft / f"{kind}.safetensors")
            Checkpoint(state=state, files=storage.checksums(draft)).write(draft / STATE)

    def _keep_newest(self, count: int) -> None:
        for step in self.steps()[:-count]:
            storage.remove_folder(self.path(step))

    def read(self, step: int) -> Checkpoint:
        """Read a checkpoint's state.json, and none of its tensors."""
        path = self.path(step) / STATE
        if not path.is_file():
            raise UserError(f"{path} is missing.")
        return Checkpoint.read(path)

    def state(self, step: int) -> State:
        """Return a checkpoint's state, after checking all its files."""
        checkpoint = self.read(step)
        storage.verify(self.path(step), checkpoint.files)
        return checkpoint.state

    def tensors(self, step: int, kind: str) -> dict[str, "Tensor"]:
        """Read one kind of tensor, such as `WEIGHTS`, by name."""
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
