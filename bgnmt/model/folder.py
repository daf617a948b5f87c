"""The model folder: weights, tokenizer and settings, with no pickle and no need for DeepSpeed.

It holds no record of the text that the model learned from. That stays in the run folder.
"""

import logging
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from bgnmt import storage
from bgnmt.data.manifest import SEEN
from bgnmt.errors import UserError
from bgnmt.recipe import Recipe
from bgnmt.text.cleaning import normalize, sentence_key
from bgnmt.text.tokenizers import Tokenizer, load_tokenizer

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

CONFIG = "config.json"
WEIGHTS_FILE = "model.safetensors"

# The parts of a run folder that concern its best model.
RUN_RECORD = "run.json"
MODEL_IN_RUN = "model"
INPUTS_IN_RUN = "companions"


class Origin(BaseModel):
    """Where a model's weights came from."""

    recipe_name: str
    step: int
    weights: str  # which of the run's weights these are
    data_checksum: str
    synthetic: bool
    validation: dict[str, float] = {}
    seen_checksum: str | None = None  # of the run's `SEEN` file


class ModelConfig(storage.Record):
    """The content of config.json."""

    recipe: Recipe
    parameters: int
    origin: Origin
    files: dict[str, str]  # SHA-256 by name


class _RunRecipe(storage.Record):
    recipe: Recipe


class ModelFolder:
    """A model on disk, whose files have been checked. `run` is the run that holds it, if any."""

    def __init__(self, path: Path) -> None:
        """Open a model folder, or the best model of a run folder."""
        if not path.is_dir():
            raise UserError(
                f"{path} is not a folder, so it is no model. (Text to translate goes after -i, or "
                "on standard input.)"
            )
        folders = [f for f in (path / MODEL_IN_RUN, path) if (f / CONFIG).is_file()]
        if not folders:
            raise UserError(
                f"There is no model in {path}. Name a model folder, or a run folder that has "
                "reached its first validation (before that, try `bgnmt consolidate --step N`)."
            )
        self.path = folders[0]
        whole = self.path.resolve()
        in_run = whole.name == MODEL_IN_RUN and (whole.parent / RUN_RECORD).is_file()
        self.run = whole.parent if in_run else None
        try:
            self.config = ModelConfig.read(self.path / CONFIG)
            self.recipe = self.config.recipe
            storage.verify(self.path, {n: sha for n, sha in self.config.files.items() if n != SEEN})
        except storage.DamagedError as error:
            raise self._damaged(str(error)) from None
        # Format 1 has no checksum of the settings, but a run holds a second copy of them.
        if self.run and self.config.format_version == 1:
            ours, runs = self.recipe, _RunRecipe.read(self.run / RUN_RECORD).recipe
            if (ours.model, ours.data) != (runs.model, runs.data):
                raise self._damaged(f"The settings in its {CONFIG} are not those of its run.")
        self.tokenizer = load_tokenizer(self.path, self.recipe.tokenizer)

    def weights(self) -> dict[str, "Tensor"]:
        """Read the weights, by name."""
        from safetensors.torch import load_file

        from bgnmt.model.transformer import count_parameters

        if count_parameters(self.recipe, self.tokenizer.size) != self.config.parameters:
            raise self._damaged(f"The settings in its {CONFIG} do not fit its weights.")
        return load_file(self.path / WEIGHTS_FILE)

    def seen(self) -> np.ndarray | None:
        """Return the sorted hashes of the training sources, or None for a model without its run."""
        if SEEN in self.config.files:  # format 1 kept them in the model
            path, expected = self.path / SEEN, self.config.files.get(SEEN)
        elif self.run:
            path, expected = self.run / INPUTS_IN_RUN / SEEN, self.config.origin.seen_checksum
        else:
            return None
        if not path.is_file():
            return None
        if storage.checksum(path) != expected:
            log.warning(f"{path} is damaged, so it cannot tell which sentences were trained on.")
            return None
        return np.load(path, mmap_mode="r")

    def count_seen(self, sources: Sequence[str]) -> int | None:
        """Count the sentences that were in the training text. None means that it is not known."""
        seen = self.seen()
        return None if seen is None else int(are_seen(sources, seen).sum())

    def _damaged(self, reason: str) -> storage.DamagedError:
        remedy = "Copy it again."
        if self.run:
            run = shlex.quote(str(self.run))
            remedy = f"`bgnmt train --run {run}` rebuilds it from a checkpoint."
        return storage.DamagedError(f"The model in {self.path} is damaged. {reason} {remedy}")


def are_seen(sentences: Sequence[str], seen: np.ndarray) -> np.ndarray:
    """Say which sentences have their hash in the sorted `seen`, case and punctuation aside."""
    keys = np.array([sentence_key(normalize(text)) for text in sentences], dtype=np.uint64)
    return seen[np.searchsorted(seen, keys) % len(seen)] == keys


def save_model(
    folder: Path, weights: dict[str, "Tensor"], tokenizer: Tokenizer, recipe: Recipe, origin: Origin
) -> None:
    """Write a model folder, whole or not at all."""
    from safetensors.torch import save_file

    with storage.whole_folder(folder) as draft:
        save_file(weights, draft / WEIGHTS_FILE)
        tokenizer.save(draft)
        parameters = sum(weight.numel() for weight in weights.values())
        files = storage.checksums(draft)
        config = ModelConfig(recipe=recipe, parameters=parameters, origin=origin, files=files)
        config.write(draft / CONFIG)
