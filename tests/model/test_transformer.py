import copy

import pytest
import torch
from helpers import SHAPES, random_model
from models import PAIRS, batch_of, loss_and_gradients

from bgnmt.data.batch import make_batch
from bgnmt.model import loss


@pytest.mark.parametrize("shape", SHAPES)
def test_no_position_sees_the_token_that_it_predicts(shape):
    model, recipe = random_model(shape)
    pair, changed = PAIRS[2], PAIRS[2].copy()
    changed[-4] += 1
    batches = [
        make_batch(row[None], recipe.model, recipe.train.source_loss) for row in (pair, changed)
    ]
    before, after = (model.states(batch)[0] for batch in batches)
    predicting = int((batches[0].labels != batches[1].labels).nonzero())
    assert torch.equal(before[: predicting + 1], after[: predicting + 1])
    assert not torch.allclose(before[predicting + 1], after[predicting + 1])


@pytest.mark.parametrize("shape", ["aligned", "reference", "encoder-decoder"])
def test_the_whole_pass_compiles_as_one_graph(shape):
    """One graph is what a CUDA graph needs. Tracing it takes no GPU and no compiler."""
    model, recipe = random_model(shape)
    model.objective = loss.Objective(0.1, 2.0, 2 if shape == "aligned" else 1)
    compiled = copy.deepcopy(model)
    compiled.attends_by_blocks = False
    compiled.forward = torch.compile(
        compiled.forward, backend="aot_eager", fullgraph=True, dynamic=False
    )
    batches = [batch_of(PAIRS, recipe)]
    torch.testing.assert_close(
        loss_and_gradients(compiled, batches),
        loss_and_gradients(model, batches),
        atol=2e-4,
        rtol=1e-4,
    )


def test_an_aligned_decoders_source_skips_the_upper_layers():
    model, recipe = random_model("aligned")
    batch, widths = batch_of(PAIRS, recipe), []
    for block in model.decoder.blocks:
        block.register_forward_hook(lambda _, __, output: widths.append(output.shape[1]))
    model(batch)
    assert [block.depth for block in model.decoder.blocks] == [2, 2]
    assert widths == [64, batch.sizes.target] and batch.sizes.target < 64


def test_outputs_are_sampled_in_training_alone():
    model, recipe = random_model("aligned", 1000, {"train.sampled_outputs": 20})
    batch = batch_of(PAIRS, recipe)
    _, gradients = loss_and_gradients(model, [batch])
    assert gradients["output_bias"].count_nonzero() == 64
    _, gradients = loss_and_gradients(model.eval(), [batch])
    assert gradients["output_bias"].count_nonzero() == 1000
