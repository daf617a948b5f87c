"""How likely a model finds given pairs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from bgnmt.data.batch import make_batch
from bgnmt.data.packing import fill_rows, pack
from bgnmt.decoding.frozen import FrozenModel
from bgnmt.decoding.search import average_log_probabilities
from bgnmt.model.attention import without_cudnn_attention
from bgnmt.model.transformer import Transformer
from bgnmt.text.tokenizers import EOS, SEP

BATCH_TOKENS = {"cpu": 2048, "cuda": 32768}


class PairScore(NamedTuple):
    """Natural logarithms, summed over the tokens."""

    log_probability: float  # of the target and its EOS, given the source
    tokens: int
    source_log_probability: float | None  # of the source and its SEP; only causal models have one
    source_tokens: int


def score_pairs(
    models: Sequence[Transformer], pairs: Sequence[list[int]], int8: bool = False
) -> list[PairScore | None]:
    """Score joined pairs. One that is longer than the context gets None."""
    scores: list[PairScore | None] = [None] * len(pairs)
    ensemble = [FrozenModel(model, int8) for model in models]
    for number, source, target in token_log_probabilities(ensemble, pairs):
        source_sum = None if source is None else float(source.sum())
        source_tokens = pairs[number].index(SEP)
        scores[number] = PairScore(float(target.sum()), len(target), source_sum, source_tokens)
    return scores


@torch.inference_mode()
@without_cudnn_attention()
def token_log_probabilities(
    ensemble: Sequence[FrozenModel], pairs: Sequence[list[int]]
) -> list[tuple[int, np.ndarray | None, np.ndarray]]:
    """Return each fitting pair's index, and a value for each token of its source and target."""
    models = [frozen.model for frozen in ensemble]
    context = min(model.context for model in models)
    causal = all(model.settings.causal for model in models)
    device = models[0].embedding.device
    fitting = [n for n, pair in enumerate(pairs) if len(pair) <= context]
    arrays = [np.array(pairs[n]) for n in fitting]
    layout = pack(list(map(len, arrays)), context)
    batch_rows = max(1, BATCH_TOKENS[device.type] // context)

    scores = []
    for first in range(0, len(layout), batch_rows):
        part = layout[first : first + batch_rows]
        rows, each = fill_rows(arrays, part, context), []
        for frozen in ensemble:
            batch = make_batch(rows, frozen.model.settings, source_loss=causal)
            labels = batch.labels[batch.weights > 0]
            each.append(frozen.label_log_probabilities(batch))
        # The labels run through the pairs in order, and each side ends in SEP or EOS.
        ends = np.flatnonzero(np.isin(labels.numpy(), [SEP, EOS])) + 1
        log_p = average_log_probabilities(each).double().cpu().numpy()
        sides = iter(np.split(log_p, ends[:-1]))
        for n in (fitting[pair] for row in part for pair in row):
            source = next(sides) if causal else None
            scores.append((n, source, next(sides)))
    return scores
