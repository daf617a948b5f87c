"""The run folder, and the models that are made from it."""

import logging
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bgnmt import storage
from bgnmt.data.manifest import SEEN
from bgnmt.data.prepared import Prepared
from bgnmt.errors import UserError
from bgnmt.model.folder import CONFIG, MODEL_IN_RUN, ModelConfig, ModelFolder, Origin, save_model
from bgnmt.model.folder import WEIGHTS as MODEL_WEIGHTS
from bgnmt.recipe import Recipe
from bgnmt.runs.checkpoints import WEIGHTS, Checkpoints, State

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

RECORD = "run.json"
LOCK = "lock"
HAS_SAVED = ".has-saved"
COMPANIONS = "companions"  # what each model of the run carries beside its weights


class RunRecord(storage.Record):
    recipe_name: str
    recipe: Recipe
    steps: int
    extended_at: int = 0  # the step at which `steps` last changed
    data_path: str | None  # a folder, or a URL without credentials; None for the built-in sample
    data_checksum: str
    synthetic: bool
    initial_weights_checksum: str | None  # of the model given to --init-from
    deepspeed_file: dict[str, Any]  # as given, with "auto"
    deepspeed_config: dict[str, Any]  # as the latest job resolved it
    versions: dict[str, str]

    def finished(self, state: State) -> bool:
        return state.step >= self.steps or state.out_of_patience(self.recipe.train.patience)


def installed_versions() -> dict[str, str]:
    return {name: version(name) for name in ("torch", "deepspeed", "sentencepiece", "sacrebleu")}


def is_better(scores: dict[str, float], best: dict[str, float]) -> bool:
    """BLEU decides. Perplexity settles ties, as when both scores are 0 or 100."""

    def rank(of: dict[str, float]) -> tuple[float, float]:
        return of["bleu"], -of.get("perplexity", 0)

    return not best or rank(scores) > rank(best)


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.checkpoints = Checkpoints(folder / "checkpoints")
        self.model = folder / MODEL_IN_RUN
        self.metrics = folder / "metrics.jsonl"

    @property
    def exists(self) -> bool:
        return (self.folder / RECORD).is_file()

    def record(self) -> RunRecord:
        if not self.exists:
            raise UserError(f"There is no run in {self.folder}.")
        return RunRecord.read(self.folder / RECORD)

    def refuse_foreign_folder(self) -> None:
        if not self.exists:
            storage.refuse_foreign_files(self.folder, [LOCK, COMPANIONS, RECORD])

    def state(self) -> State:
        """Return the state to go on from. The first save leaves a mark, so a loss is noticed."""
        state = self.checkpoints.newest_whole()
        if not state and (self.folder / HAS_SAVED).exists():
            raise UserError(
                f"{self.folder} has lost its checkpoints, so it cannot resume. To train on from "
                f"its best model, start another --run with --init-from {self.folder}."
            )
        return state or State()

    def save_checkpoint(
        self, state: State, tensors: dict[str, dict[str, "Tensor"]], keep: int
    ) -> None:
        self.checkpoints.save(state, tensors, keep)
        (self.folder / HAS_SAVED).touch()

    def open(
        self, record: RunRecord, step: int, data: Prepared, parent: ModelFolder | None
    ) -> None:
        """Create the run, or tidy it after whatever ended its last job. Hold the lock first."""
        storage.recover(self.model)
        storage.remove_drafts(self.folder)
        storage.remove_drafts(self.checkpoints.folder)
        self.checkpoints.set_aside_after(step)
        if not self.exists:
            with storage.whole_folder(self.folder / COMPANIONS) as draft:
                data.tokenizer.save(draft)
                (draft / SEEN).write_bytes(data.read_file(SEEN))
                if parent:
                    np.save(
                        draft / SEEN, np.union1d(np.load(draft / SEEN), np.load(parent.path / SEEN))
                    )
        record.write(self.folder / RECORD)

    def best_scores(self) -> dict[str, float]:
        config = self.model / CONFIG
        return ModelConfig.read(config).origin.validation if config.exists() else {}

    def offer_best_model(
        self, weights: dict[str, "Tensor"], step: int, description: str, scores: dict[str, float]
    ) -> None:
        """Keep these weights if they beat the folder's model, or if that has been taken away."""
        if not is_better(scores, self.best_scores()):
            return
        ours = {
            CONFIG,
            MODEL_WEIGHTS,
            *(path.name for path in (self.folder / COMPANIONS).iterdir()),
        }
        for path in self.model.glob("*"):
            if path.name not in ours:
                rescued = path.rename(self.folder / f"model-before-{step}-{path.name}")
                log.warning(f"{self.model} is being replaced, so {path.name} is now {rescued}.")
        self._save_model(self.model, weights, step, description, scores)

    def _save_model(
        self,
        folder: Path,
        weights: dict[str, "Tensor"],
        step: int,
        description: str,
        validation: dict[str, float],
    ) -> None:
        record = self.record()
        origin = Origin(
            recipe_name=record.recipe_name,
            step=step,
            weights=description,
            data_checksum=record.data_checksum,
            synthetic=record.synthetic,
            validation=validation,
        )
        save_model(
            folder, weights, record.recipe, origin, sorted((self.folder / COMPANIONS).iterdir())
        )

    def consolidate(self, out: Path, step: int | None = None, average: int | None = None) -> None:
        """Write a model folder: the best model, one checkpoint's weights, or a mean of the last."""
        self.record()
        storage.check_replaceable(out)
        if step is None and average is None:
            best = ModelFolder(self.folder)
            with storage.whole_folder(out) as draft:
                shutil.copytree(best.path, draft, dirs_exist_ok=True)
                ModelFolder(draft)  # checks the copy, in case training replaced the model meanwhile
            return

        saved = self.checkpoints.steps()
        steps = saved[-average:] if average else [each for each in saved if each == step]
        if len(steps) < (average or 1):
            raise UserError(f"{self.folder} has checkpoints of these steps only: {saved}.")
        mean: dict[str, Tensor] = {}
        for each in steps:
            self.checkpoints.state(each)
            for name, weight in self.checkpoints.tensors(each, WEIGHTS).items():
                mean[name] = mean.get(name, 0) + weight / len(steps)
        description = f"mean of steps {steps}" if average else "raw"
        self._save_model(out, mean, steps[-1], description, {})
