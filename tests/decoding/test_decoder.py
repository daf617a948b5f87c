import pytest
import torch
from helpers import SHAPES
from models import frozen, next_log_p

from bgnmt.decoding.decoder import Decoder
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.text.tokenizers import BOS, SEP


@pytest.mark.parametrize("shape", SHAPES)
def test_each_step_gives_the_probabilities_of_the_training_pass(shape):
    model, sources, target = frozen(shape), [[6] * 9, [7, 8], [9, 10, 11]], [7, 9, 9]
    decoder = Decoder(FrozenModel(model), [[BOS, *source] for source in sources], 1, 4)
    decoder.cache.reserve(4)
    for length, token in enumerate([SEP, *target]):
        log_p = decoder.step(torch.full((3, 1), token))[:, 0].log_softmax(-1)
        expected = [next_log_p(model, source, target[:length]) for source in sources]
        torch.testing.assert_close(log_p, torch.tensor(expected), atol=1e-4, rtol=1e-4)
