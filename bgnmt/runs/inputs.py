"""What a run keeps of the text that it began with: tokenizer, validation text and sentence hashes.

With them it can make models when the prepared data is gone, and a model that is fine-tuned from it
can be validated on the same text.
"""

import io
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from bgnmt import storage
from bgnmt.data.manifest import SEEN
from bgnmt.data.prepared import Prepared
from bgnmt.errors import UserError
from bgnmt.model.folder import are_seen

log = logging.getLogger(__name__)

INDEX = "inputs.json"


class ValidationText(BaseModel):
    """One validation set, in one direction."""

    name: str
    languages: tuple[str, str]
    chooses_model: bool  # true of the first set, in each of its directions
    held_out: bool  # from the training text, as opposed to chosen by the user
    pairs: list[tuple[str, str]]


class RunInputs(storage.Record):
    """The index of the folder."""

    validation: list[ValidationText]
    files: dict[str, str]  # SHA-256 by name

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """Read the index, unless it is damaged or the run is of format 1, which has none."""
        with suppress(FileNotFoundError, storage.DamagedError):
            return cls.read(folder / INDEX)
        return None

    def is_intact(self, folder: Path) -> bool:
        """Whether the folder's files have their checksums."""
        with suppress(UserError):
            storage.verify(folder, self.files)
            return True
        return False


def validation_texts(data: Prepared) -> list[ValidationText]:
    """Return the validation sets of prepared data, once for each direction that it teaches."""
    first = set(data.manifest.valid[0].files)
    return [
        ValidationText(
            name=valid.name,
            languages=valid.languages,
            chooses_model=set(valid.files) == first,
            held_out=valid.held_out,
            pairs=data.valid_pairs(valid),
        )
        for valid in data.manifest.valid
    ]


def save_inputs(
    folder: Path,
    data: Prepared,
    older_texts: Sequence[ValidationText],
    older_seen: Sequence[np.ndarray],
) -> RunInputs:
    """Write the folder from the data, and from what the model was trained and validated on before.

    Older validation pairs that the data trains on are left out, or they would hide forgetting.
    """
    seen = np.load(io.BytesIO(data.read_file(SEEN)))
    own = validation_texts(data)
    texts, directions = list(own), data.recipe.data.directions
    for text in older_texts:
        if text.languages in directions and all(text.pairs != t.pairs for t in own):
            sources, targets = zip(*text.pairs, strict=True)
            trained_on = are_seen(sources, seen) | are_seen(targets, seen)
            pairs = [pair for pair, out in zip(text.pairs, trained_on, strict=True) if not out]
            if count := trained_on.sum():
                log.info(f"{text.name} leaves out {count:,} pairs that are now trained on.")
            if pairs:
                texts.append(text.model_copy(update={"pairs": pairs, "chooses_model": False}))
    with storage.whole_folder(folder) as draft:
        data.tokenizer.save(draft)
        np.save(draft / SEEN, np.unique(np.concatenate([seen, *older_seen])))
        inputs = RunInputs(validation=texts, files=storage.checksums(draft))
        inputs.write(draft / INDEX)
    return inputs
