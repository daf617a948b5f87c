import torch
from helpers import random_model

from bgnmt.decoding.cache import KVCache, Moves


def test_entries_that_no_beam_sees_are_used_again():
    model, recipe = random_model("aligned")
    cache = KVCache(recipe.model, [3, 5], beam=4, steps=20, like=model.embedding.detach())
    for _ in range(20):
        cache.reserve(1)
        cache.begin_step()
        cache.reorder(torch.zeros(2, 4, dtype=torch.int64))  # all go on from the first beam
    assert (cache.mask == 0).sum(-1).flatten().tolist() == [23] * 4 + [25] * 4
    assert cache.window == 32  # and not 5 + 4 * 20


def test_rows_from_the_end_fill_the_holes():
    moves = Moves(3, holes=torch.tensor([1]), movers=torch.tensor([4]))
    assert moves.apply(torch.arange(5)).tolist() == [0, 4, 2]
