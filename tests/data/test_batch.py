import numpy as np
import pytest
import torch
from helpers import random_model
from models import PAIRS

from bgnmt.data.batch import Sizes, make_batch
from bgnmt.data.packing import fill_rows, join_pair, pack
from bgnmt.text.tokenizers import SEP


def test_only_prefix_attention_lets_the_source_see_ahead():
    rows = np.array([[*join_pair([7, 8], [9]), 0]])
    causal, prefix = (make_batch(rows, random_model(s)[1].model) for s in ("causal", "prefix"))
    assert causal.text.sees[0, :, 1].tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert prefix.text.sees[0, :, 1].tolist() == [3, 3, 3, 4, 5, 6, 7]
    assert prefix.picks.tolist() == [3, 4]  # no logits for positions without a loss
    weighted = make_batch(rows, random_model("causal")[1].model, source_loss=0.5)
    assert weighted.weights.tolist() == [0.5, 0.5, 0.5, 1, 1]
    assert weighted.labels[2] == SEP


@pytest.mark.parametrize("shape", ["aligned", "encoder-decoder"])
def test_padding_to_fixed_sizes_changes_no_loss(shape):
    model, recipe = random_model(shape)
    rows = fill_rows(PAIRS, pack(list(map(len, PAIRS)), 64), 64)
    loose, fixed, too_small = (
        make_batch(rows, recipe.model, sizes=sizes)
        for sizes in (None, Sizes(128, 60, 64, 62), Sizes(8, 8, 8, 8))
    )
    assert fixed.sizes == ((128, 60, 64, 0) if fixed.source else (128, 0, 64, 62))
    assert too_small.sizes == loose.sizes
    torch.testing.assert_close(model(fixed), model(loose))


def test_an_aligned_target_counts_its_positions_anew():
    rows = np.array([[*join_pair([7, 8], [9]), *join_pair([7], [9, 8]), 0]])
    batch = make_batch(rows, random_model("aligned")[1].model)
    assert batch.text.positions[0].tolist() == [0, 1, 2, 0, 1, 2, 0, 1, 0, 1, 2, 3, 0]
    assert batch.targets.places[0].tolist() == [3, 4, 8, 9, 10]
    assert batch.labels.tolist() == [9, 4, 9, 8, 4]
