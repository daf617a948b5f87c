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
