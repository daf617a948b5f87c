import shutil
from pathlib import Path

import pytest
import torch
from helpers import pairs_of

from bgnmt import UserError
from bgnmt.model.folder import WEIGHTS_FILE, ModelFolder, save_model


def test_a_saved_model_opens_with_the_same_weights(trained):
    first = ModelFolder(trained)
    save_model(Path("copy"), first.weights(), first.tokenizer, first.recipe, first.config.origin)
    copy = ModelFolder(Path("copy"))
    torch.testing.assert_close(copy.weights(), first.weights(), atol=0, rtol=0)
    sources = [pairs_of("train")[0][0], "Това не е в корпуса."]
    assert first.count_seen(sources) == 1 and copy.count_seen(sources) is None


def test_altered_weights_are_refused(trained):
    shutil.copytree(trained / "model", "model")
    with Path("model", WEIGHTS_FILE).open("ab") as file:
        file.write(b"\0")
    with pytest.raises(UserError, match="damaged"):
        ModelFolder(Path("model"))
