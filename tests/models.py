"""Random pairs and models, for the tests of the model and of search."""

import numpy as np
import torch.nn.functional as F
from helpers import random_model
from hypothesis import strategies as st

from bgnmt.data.batch import make_batch
from bgnmt.data.packing import fill_rows, join_pair, pack

RNG = np.random.default_rng(0)
PAIRS = [
    np.array(join_pair(*(RNG.integers(6, 40, size).tolist() for size in sizes)))
    for sizes in [(5, 2), (3, 20), (9, 9), (1, 1), (20, 7), (12, 15), (4, 4)]
]
VOCAB = 12
SOURCES = st.lists(
    st.lists(st.integers(6, VOCAB - 1), min_size=1, max_size=5), min_size=1, max_size=4
)


def batch_of(pairs, recipe):
    rows = fill_rows(pairs, [*pack(list(map(len, pairs)), 64), []], 64)
    return make_batch(rows, recipe.model, recipe.train.source_loss)


def loss_and_gradients(model, batches):
    model.zero_grad()
    total = sum(model(batch)[0] for batch in batches)
    total.backward()
    return total.detach(), {name: weight.grad for name, weight in model.named_parameters()}


def frozen(shape, vocab_size=VOCAB, changes=None):
    return random_model(shape, vocab_size, changes)[0].eval().requires_grad_(False)


def next_log_p(model, source, prefix):
    """Run the training pass over everything so far, with no cache."""
    batch = make_batch(np.array([join_pair(source, prefix)]), model.settings)
    logits = F.linear(model.states(batch)[0, len(prefix)], model.output, model.output_bias)
    return logits.log_softmax(-1).tolist()
