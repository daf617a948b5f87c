"""Choosing next tokens by their log-probabilities: the likeliest, or at random."""

from typing import NamedTuple

import torch
from torch import Tensor

TOP_GROUP = 16  # tokens


class Sampling(NamedTuple):
    """How to draw tokens at random, in place of taking the best."""

    draws: Tensor  # [B, steps] uniform numbers, one for each token to be chosen
    temperature: float
    top_k: int | None = None  # draw among this many likeliest tokens
    top_p: float | None = None  # and among the fewest of those that hold this much probability


def likeliest(log_p: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the `count` likeliest tokens' log-probabilities, and those tokens.

    On a CPU `topk` is far slower than `amax`, so it searches only the groups with the best maxima.
    """
    size = log_p.shape[-1]
    if not log_p.is_cpu or size % TOP_GROUP or size < 4 * count * TOP_GROUP:
        values, tokens = log_p.topk(min(count, size))
        return values, tokens
    groups = size // TOP_GROUP  # a group is the tokens that are this far apart
    best = log_p.unflatten(-1, (TOP_GROUP, -1)).amax(-2).topk(count).indices
    tokens = (best[..., None] + torch.arange(0, size, groups)).flatten(-2)
    values, places = log_p.gather(-1, tokens).topk(count)
    return values, tokens.gather(-1, places)


def sample(log_p: Tensor, draws: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor]:
    """Return a token for each sentence, and its log-probability under the model itself."""
    candidates = None
    if sampling.top_k or sampling.top_p:
        log_p, candidates = likeliest(log_p, sampling.top_k or log_p.shape[-1])
    probabilities = (log_p / sampling.temperature).softmax(-1)
    if sampling.top_p:
        held_by_likelier = probabilities.cumsum(-1) - probabilities
        probabilities.masked_fill_(held_by_likelier >= sampling.top_p, 0)
    cumulative = probabilities.cumsum(-1)
    chosen = torch.searchsorted(cumulative, (1 - draws)[:, None, None] * cumulative[..., -1:])
    return log_p.gather(-1, chosen), chosen if candidates is None else candidates.gather(-1, chosen)
