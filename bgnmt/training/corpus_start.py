"""First embeddings for an aligned decoder, from what counting the corpus shows in seconds.

Gradient descent needs hundreds of updates to learn three things that counts give directly:

- how common each token is in a translation, which becomes the output bias;
- which tokens have the same neighbours, which then start near each other;
- which target tokens translate a source token, which then starts near them. Attending to a source
  token so already raises the logits of its translations.
"""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bgnmt.data.prepared import Prepared
from bgnmt.data.stream import Stream
from bgnmt.model.transformer import embedding_deviation
from bgnmt.recipe import Recipe
from bgnmt.text.tokenizers import BOS, EOS, PAD, SEP

SAMPLE_TOKENS = 3_000_000
UNSEEN_COUNT = 0.1  # for a token that no translation has; less, the more sources have it
NEIGHBOURS_SHARE, TRANSLATIONS_SHARE = 0.5, 0.8  # of an embedding's variance; the rest is random
MAX_TARGET_SHARE = 0.2  # of a token's occurrences, for it to be a source token
WINDOW = 5  # a token's translation is sought within this many places of the diagonal
EM_ROUNDS = 3


def corpus_start(data: Prepared, recipe: Recipe) -> dict[str, Tensor]:
    """Return the weights, by name, that start from the corpus and not at random."""
    size, shape = data.tokenizer.size, recipe.model
    rows = min(data.manifest.rows, SAMPLE_TOKENS // recipe.data.context + 1)
    tokens = Stream(data, recipe.train.seed).rows(0, rows).astype(np.int64)
    tokens = tokens[tokens != PAD]
    generator = torch.Generator().manual_seed(recipe.train.seed)
    noise = torch.randn(size, shape.width, generator=generator)

    sources, targets, links = count_links(tokens, size)
    counts = torch.bincount(torch.from_numpy(tokens), minlength=size)
    target_counts = torch.bincount(targets, links, size) + UNSEEN_COUNT / (1 + counts) ** 2
    target_counts[EOS] = counts[EOS]

    vectors = _mix(neighbour_vectors(tokens, size, shape.width, generator), noise, NEIGHBOURS_SHARE)
    # Squaring favours the main translation, and dividing discounts words such as "the".
    lexicon = _sparse(sources, targets, links**2 / (target_counts[targets] + 1).sqrt(), size, size)
    is_source = target_counts < MAX_TARGET_SHARE * counts
    vectors[is_source] = _mix(lexicon @ vectors, vectors, TRANSLATIONS_SHARE)[is_source]

    embedding = vectors * embedding_deviation(shape)
    weights = {"embedding": embedding, "output_bias": (target_counts / target_counts.sum()).log()}
    return weights if shape.tied else weights | {"untied_output": embedding.clone()}


def count_links(tokens: np.ndarray, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return source tokens, target tokens, and how often the one is translated by the other.

    This is IBM Model 1 with a preference for the diagonal, as in fast_align (Dyer et al., 2013).
    """
    starts, middles, ends = (np.flatnonzero(tokens == mark) for mark in (BOS, SEP, EOS))
    lengths = ends - middles - 1
    pair = np.repeat(np.arange(len(starts)), lengths)  # of each target token
    place = np.arange(len(pair)) - (lengths.cumsum() - lengths)[pair]
    start, middle = starts[pair, None], middles[pair, None]
    diagonal = start + 1 + ((place + 0.5) / lengths[pair])[:, None] * (middle - start - 1)
    offsets = np.arange(-WINDOW, WINDOW + 1)
    near = diagonal.astype(np.int64) + offsets  # [target tokens, window]
    prior = ((near > start) & (near < middle)) * np.exp(-abs(offsets) / WINDOW, dtype=np.float32)
    keys = tokens[near.clip(start, middle)] * size + tokens[middle + 1 + place[:, None]]

    distinct, which = map(torch.from_numpy, np.unique(keys, return_inverse=True))
    sources, targets, which = distinct // size, distinct % size, which.view(keys.shape)
    probabilities = torch.ones(len(distinct))
    for _ in range(EM_ROUNDS):
        shares = F.normalize(probabilities[which] * torch.from_numpy(prior), p=1, dim=1)
        links = torch.bincount(which.flatten(), shares.flatten(), len(distinct))
        probabilities = links / (torch.bincount(sources, links, size)[sources] + 1)
    return sources, targets, links


def neighbour_vectors(
    tokens: np.ndarray, size: int, width: int, generator: torch.Generator
) -> Tensor:
    """Return a vector for each token, such that tokens with like neighbours have like vectors.

    They span the main directions of the pointwise mutual information between a token and the one
    before or after it (Levy and Goldberg, 2014), found by a round of power iteration.
    """
    left, right = tokens[:-1], tokens[1:]
    keys = np.concatenate([left * 2 * size + right, right * 2 * size + size + left])
    distinct, together = map(torch.from_numpy, np.unique(keys, return_counts=True))
    rows, columns, together = distinct // (2 * size), distinct % (2 * size), together.float()
    chance = F.normalize(torch.bincount(columns, together) ** 0.75, p=1, dim=0)
    pmi = (together / torch.bincount(rows, together)[rows] / chance[columns]).log().clamp(min=0)
    matrix = _sparse(rows, columns, pmi, size, 2 * size)
    transposed = _sparse(columns, rows, pmi, 2 * size, size)
    vectors = matrix @ torch.randn(2 * size, width, generator=generator)
    vectors = torch.linalg.qr(matrix @ (transposed @ vectors)).Q
    vectors = F.pad(vectors, (0, width - vectors.shape[1]))  # for fewer tokens than the width
    return vectors * (torch.bincount(rows, minlength=size) > 0)[:, None]


def _mix(signal: Tensor, noise: Tensor, share: float) -> Tensor:
    """Blend the directions of `signal` into `noise`, whose numbers have a variance of 1."""
    scaled = F.normalize(signal, dim=1) * signal.shape[1] ** 0.5
    return share**0.5 * scaled + (1 - share) ** 0.5 * noise


def _sparse(rows: Tensor, columns: Tensor, values: Tensor, *shape: int) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # that torch's CSR tensors are in beta
        places = torch.stack([rows, columns])
        return torch.sparse_coo_tensor(places, values, shape, check_invariants=True).to_sparse_csr()
