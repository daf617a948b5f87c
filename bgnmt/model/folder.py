"""The model folder: weights, tokenizer and settings, with no pickle and no need for DeepSpeed."""

import shutil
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
from bgnmt.text.tokenizers import load_tokenizer

if TYPE_CHECKING:
    from torch import Tensor

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
MODEL_IN_RUN = "model"


class Origin(BaseModel):
    recipe_name: str
    step: int
    weights: str  # which of the run's weights these are
    data_checksum: str
    synthetic: bool
    validation: dict[str, float] = {}


class ModelConfig(storage.Record):
    recipe: Recipe
    parameters: int
    origin: Origin
    files: dict[str, str]  # SHA-256 by name


class ModelFolder:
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
        self.config = ModelConfig.read(self.path / CONFIG)
        self.recipe = self.config.recipe
        storage.verify(self.path, self.config.files)
        self.tokenizer = load_tokenizer(self.path, self.recipe.tokenizer)

    def weights(self) -> dict[str, "Tensor"]:
        from safetensors.torch import load_file

        return load_file(self.path / WEIGHTS)

    def count_seen(self, sources: Sequence[str]) -> int:
        """Count the sentences that were in the training text, case and punctuation aside."""
        seen = np.load(self.path / SEEN, mmap_mode="r")
        keys = np.array([sentence_key(normalize(text)) for text in sources], dtype=np.uint64)
        return int((seen[np.searchsorted(seen, keys) % len(seen)] == keys).sum())


def save_model(
    folder: Path,
    weights: dict[str, "Tensor"],
    recipe: Recipe,
    origin: Origin,
    companions: Sequence[Path],
) -> None:
    """Write a model folder. The companions are its tokenizer's file and its `SEEN` file."""
    from safetensors.torch import save_file

    with storage.whole_folder(folder) as draft:
        save_file(weights, draft / WEIGHTS)
        for path in companions:
            shutil.copyfile(path, draft / path.name)
        parameters = sum(weight.numel() for weight in weights.values())
        files = storage.checksums(draft)
        config = ModelConfig(recipe=recipe, parameters=parameters, origin=origin, files=files)
        config.write(draft / CONFIG)
