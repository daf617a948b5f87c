import pytest
import torch
from helpers import random_model
from models import PAIRS, batch_of


@pytest.mark.parametrize("shape", ["aligned", "encoder-decoder"])
def test_flex_attention_sees_what_the_dense_mask_does(shape):
    """A CPU has only its forward pass."""
    model, recipe = random_model(shape)
    batch = batch_of(PAIRS, recipe)
    with torch.no_grad():
        expected = model.states(batch)
        model.flex_attention = True
        flexible = torch.compile(model.states, backend="eager", fullgraph=True, dynamic=False)
        torch.testing.assert_close(flexible(batch), expected, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(model.states(batch), expected)


@pytest.mark.parametrize("shape", ["aligned", "encoder-decoder"])
@pytest.mark.parametrize("block_tokens", [1, 8, 1000])
def test_diagonal_blocks_give_the_dense_masks_loss_and_gradient(shape, block_tokens, monkeypatch):
    monkeypatch.setattr("bgnmt.model.attention.BLOCK_TOKENS", block_tokens)
    model, recipe = random_model(shape)
    batch, results = batch_of(PAIRS * 5, recipe), []
    assert len(batch.text.ids) > 1
    for training in (True, False):  # only training takes the blocks
        loss, _ = model.train(training)(batch)
        results.append([loss, *torch.autograd.grad(loss, list(model.parameters()))])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)
