"""The run folder, and the models that are made from it."""

import logging
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bgnmt import storage
from bgnmt.data.manifest import SEEN
from bgnmt.data.prepared import Prepared
from bgnmt.errors import UserError
from bgnmt.model.folder import (
    CONFIG,
    INPUTS_IN_RUN,
    MODEL_IN_RUN,
    RUN_RECORD,
    WEIGHTS_FILE,
    ModelConfig,
    ModelFolder,
    Origin,
    save_model,
)
from bgnmt.recipe import Recipe
from bgnmt.runs.checkpoints import AVERAGE, WEIGHTS, Checkpoints, State
from bgnmt.runs.inputs import RunInputs, ValidationText, save_inputs, validation_texts
from bgnmt.text.tokenizers import Tokenizer, load_tokenizer

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

DEFAULT_DATA = Path("data/prepared")
LOCK = "lock"
HAS_SAVED = ".has-saved"
DESCRIPTIONS = {WEIGHTS: "raw", AVERAGE: "moving average"}


class RunRecord(storage.Record):
    """The content of run.json."""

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
        """Whether nothing is left to do."""
        at_end = state.step >= self.steps or state.out_of_patience(self.recipe.train.patience)
        return at_end and not state.validation_due


def validated_kind(recipe: Recipe) -> str:
    """Return which of a checkpoint's weights are validated, and become the best model."""
    return AVERAGE if recipe.train.average_decay else WEIGHTS


def installed_versions() -> dict[str, str]:
    """Return the versions of the libraries that decide a run's results."""
    return {name: version(name) for name in ("torch", "deepspeed", "sentencepiece", "sacrebleu")}


def is_better(scores: dict[str, float], best: dict[str, float]) -> bool:
    """BLEU decides. Perplexity settles ties, as when both scores are 0 or 100."""

    def rank(of: dict[str, float]) -> tuple[float, float]:
        return of["bleu"], -of.get("perplexity", 0)

    return not best or rank(scores) > rank(best)


class Run:
    """A run folder, which need not exist yet.

    `folder` is for messages. `root` is absolute, since a run may outlive the working folder.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.root = folder, folder.resolve()
        self.checkpoints = Checkpoints(self.root / "checkpoints")
        self.inputs = self.root / INPUTS_IN_RUN
        self.model = self.root / MODEL_IN_RUN
        self.metrics = self.root / "metrics.jsonl"

    @property
    def exists(self) -> bool:
        """Whether a run has been started here."""
        return (self.root / RUN_RECORD).is_file()

    def record(self) -> RunRecord:
        """Read run.json."""
        if not self.exists:
            raise UserError(f"There is no run in {self.folder}.")
        return RunRecord.read(self.root / RUN_RECORD)

    def refuse_foreign_folder(self) -> None:
        """Stop before a new run is started among the user's other files."""
        if not self.exists:
            storage.refuse_foreign_files(self.folder, [LOCK, INPUTS_IN_RUN, RUN_RECORD])

    def state(self) -> State:
        """Return the state to go on from. The first save leaves a mark, so a loss is noticed."""
        state = self.checkpoints.newest_whole()
        if not state and (self.root / HAS_SAVED).exists():
            raise UserError(
                f"{self.folder} has lost its checkpoints, so it cannot resume. To train on from "
                f"its best model, start another --run with --init-from {self.folder}."
            )
        return state or State()

    def seconds(self) -> float:
        """Return for how long the run has trained, without reading its weights."""
        return self.checkpoints.read(self.checkpoints.steps()[-1]).state.seconds

    def save_checkpoint(
        self, state: State, tensors: dict[str, dict[str, "Tensor"]], keep: int
    ) -> None:
        """Write a checkpoint, and keep the newest `keep`."""
        self.checkpoints.save(state, tensors, keep)
        (self.root / HAS_SAVED).touch()

    def open(
        self, record: RunRecord, state: State, data: Prepared, parent: ModelFolder | None
    ) -> list[ValidationText]:
        """Create the run, or mend it after whatever ended its last job. Hold the lock first.

        Return the text to validate on. `parent` is the model that is fine-tuned.
        """
        for folder in (self.model, self.inputs):
            storage.recover(folder)
        storage.remove_drafts(self.root)
        storage.remove_drafts(self.checkpoints.folder)
        self.checkpoints.set_aside_after(state.step)
        model = self.best_model()

        inputs = RunInputs.find(self.inputs)
        if not (self.exists and inputs and inputs.is_intact(self.inputs)):
            if inputs and self.exists:
                log.warning(f"{self.inputs} is damaged, so it is made again from the data.")
                texts = inputs.validation
            else:
                texts = _validation_texts_of(parent) if parent else []
            hashes = [each.seen() for each in (parent, model) if each]
            inputs = save_inputs(self.inputs, data, texts, [h for h in hashes if h is not None])
        record.write(self.root / RUN_RECORD)

        if not model:
            self._mend_best_model(state)
        return inputs.validation

    def best_model(self) -> ModelFolder | None:
        """Return the best model so far, unless there is none or it is damaged."""
        with suppress(UserError):
            return ModelFolder(self.model)
        return None

    def offer_best_model(
        self, weights: dict[str, "Tensor"], step: int, scores: dict[str, float]
    ) -> None:
        """Keep these weights if they beat the best model so far."""
        if not self.best_model():
            self._mend_best_model(self.checkpoints.newest_whole() or State())
        model = self.best_model()
        if not model or is_better(scores, model.config.origin.validation):
            self.replace_best_model(weights, step, scores)

    def replace_best_model(
        self, weights: dict[str, "Tensor"], step: int, scores: dict[str, float]
    ) -> None:
        """Make these weights the folder's model."""
        self._clear_model_folder(step)
        kind = validated_kind(self.record().recipe)
        description = DESCRIPTIONS[kind] if step else "before fine-tuning"
        self._save_model(self.model, weights, step, description, scores)

    def consolidate(self, out: Path, step: int | None = None, average: int | None = None) -> None:
        """Write a model folder: the best model, one checkpoint's weights, or a mean of the last.

        If this folder is a model and no run, it is copied without format 1's sentence hashes.
        """
        if not (self.root / CONFIG).is_file() or step or average:
            self.record()  # which raises if there is no run
        storage.check_replaceable(out)
        if not step and not average:
            if self.exists and not self.best_model() and (state := self.state()).best:
                self._rebuild_best_model(out, state, self.model)
            else:
                best = ModelFolder(self.folder)
                weights = best.weights()
                if storage.checksum(best.path / WEIGHTS_FILE) != best.config.files[WEIGHTS_FILE]:
                    raise UserError("Training has just replaced the best model. Try again.")
                save_model(out, weights, best.tokenizer, best.recipe, best.config.origin)
            return

        saved = self.checkpoints.steps()
        steps = saved[-average:] if average else [each for each in saved if each == step]
        if len(steps) < (average or 1):
            raise UserError(f"{self.folder} has checkpoints of these steps only: {saved}.")
        mean: dict[str, Tensor] = {}
        for each in steps:
            self.checkpoints.state(each)  # which raises if it is damaged
            for name, weight in self.checkpoints.tensors(each, WEIGHTS).items():
                mean[name] = mean.get(name, 0) + weight / len(steps)
        description = f"mean of steps {steps}" if average else DESCRIPTIONS[WEIGHTS]
        self._save_model(out, mean, steps[-1], description, {})

    def _mend_best_model(self, state: State) -> None:
        """Set a damaged model aside, and make a new one if the run has had one."""
        aside = self.root / f"{MODEL_IN_RUN}-damaged-{time.strftime('%Y%m%d-%H%M%S')}"
        if self.model.exists():
            self.model.rename(aside)
            log.warning(f"{self.folder / MODEL_IN_RUN} is damaged. It is now {aside.name}.")
        if state.best:
            self._rebuild_best_model(self.model, state, aside)

    def _rebuild_best_model(self, out: Path, state: State, damaged: Path) -> None:
        """Take its weights if they are sound, else its checkpoint's, else the newest one's."""
        from safetensors.torch import load_file

        step, scores, kind = state.best_step, state.best, validated_kind(self.record().recipe)
        if _has_sound_weights(damaged, step):
            weights, source = load_file(damaged / WEIGHTS_FILE), "its own weights, which are sound"
        else:
            source = f"the checkpoint of step {step}"
            try:
                self.checkpoints.state(step)
            except UserError:
                source = f"step {state.step}. The best was step {step}, which has no checkpoint"
                step, scores = state.step, {}
            weights = self.checkpoints.tensors(step, kind)
        log.warning(f"Rebuilding the missing or damaged best model from {source}.")
        self._save_model(out, weights, step, DESCRIPTIONS[kind], scores)

    def _clear_model_folder(self, step: int) -> None:
        """Move the user's own files out of the model's folder, which is about to be replaced."""
        ours = {CONFIG, WEIGHTS_FILE, *(path.name for path in self.inputs.iterdir())}
        for path in self.model.glob("*"):
            if path.name not in ours:
                rescued = path.rename(self.root / f"model-before-{step}-{path.name}")
                log.warning(f"{self.model} is being replaced, so {path.name} is now {rescued}.")

    def _save_model(
        self,
        folder: Path,
        weights: dict[str, "Tensor"],
        step: int,
        description: str,
        validation: dict[str, float],
    ) -> None:
        record, inputs = self.record(), RunInputs.find(self.inputs)
        origin = Origin(
            recipe_name=record.recipe_name,
            step=step,
            weights=description,
            data_checksum=record.data_checksum,
            synthetic=record.synthetic,
            validation=validation,
            seen_checksum=inputs.files[SEEN] if inputs else None,
        )
        save_model(folder, weights, self._tokenizer(record, inputs), record.recipe, origin)

    def _tokenizer(self, record: RunRecord, inputs: RunInputs | None) -> Tokenizer:
        """Return whichever of the run's two copies is intact."""
        files = inputs.files if inputs else {}
        if not inputs:  # format 1 notes its checksum only in the best model
            with suppress(FileNotFoundError, UserError):
                files = ModelConfig.read(self.model / CONFIG).files
        expected = {name: sha for name, sha in files.items() if name not in (SEEN, WEIGHTS_FILE)}
        for folder in (self.inputs, self.model):
            with suppress(UserError, OSError, RuntimeError, ValueError):
                storage.verify(folder, expected)
                return load_tokenizer(folder, record.recipe.tokenizer)
        raise UserError(
            f"The tokenizer in {self.inputs} is damaged. `bgnmt train --run {self.folder}` copies "
            "it from the data again."
        )


def _has_sound_weights(model: Path, step: int) -> bool:
    """Whether what is left of a damaged model's config names this step and its weights' SHA-256."""
    with suppress(OSError):
        config = (model / CONFIG).read_text(errors="replace")
        return f'"step": {step},' in config and storage.checksum(model / WEIGHTS_FILE) in config
    return False


def _validation_texts_of(parent: ModelFolder) -> list[ValidationText]:
    """Find the text on which a model was validated: in its run, or else in its prepared data."""
    run = Run(parent.run) if parent.run else None
    inputs = RunInputs.find(run.inputs) if run else None
    texts = inputs.validation if inputs else []
    if not texts:
        with suppress(UserError):
            data_path = run.record().data_path if run else None
            data = Prepared(data_path or DEFAULT_DATA)
            if data.manifest.checksum == parent.config.origin.data_checksum:
                texts = validation_texts(data)
    if not texts:
        log.info(
            f"{parent.path} does not come with its validation text. To see what it forgets, give "
            "`prepare` that text as a second --valid."
        )
    return [text.model_copy(update={"name": f"parent-{text.name}"}) for text in texts]
