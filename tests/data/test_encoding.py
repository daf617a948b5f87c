from collections import Counter

import numpy as np
import pytest
import webdataset
from helpers import (
    pairs_of,
    sample_corpus,
    write_corpus,
)
from preparing import PAIRS, pairs_by_copy, prepare, subwords, training_pairs

from bgnmt.text.slots import SLOTS, has_slots
from bgnmt.text.tokenizers import BOS, TAG


def test_weights_repeat_corpora_and_shards_mix_them():
    a, b = PAIRS[:40], pairs_of("train")[100:300]
    data = prepare(
        *["--train", *write_corpus("a", a), "--back-translated", *write_corpus("b", b)],
        *["--weight", "a.en", 3, "--valid", *sample_corpus("v", 2, "dev")],
        *["--set", "data.shard_pairs=80"],
    )
    assert training_pairs(data) == Counter(a * 3 + [(f"<bt> {s}", t) for s, t in b])
    assert len(data.manifest.shards) == 4
    for shard in data.manifest.shards:  # stock WebDataset reads them
        samples = webdataset.WebDataset(f"out/{shard.name}", shardshuffle=False).decode()
        rows = np.concatenate([sample["npy"] for sample in samples])
        assert 0.3 < (rows == TAG).sum() / (rows == BOS).sum() < 0.9


@pytest.mark.parametrize(("weight", "copies"), [(0.25, 4), (1.5, 2), (0.75, 4), (0.4, 5)])
def test_a_fractional_weight_is_fair_to_every_pair(weight, copies):
    a, b = PAIRS[:40], pairs_of("train")[100:120]
    epochs = pairs_by_copy(
        prepare(
            *["--train", *write_corpus("a", a), "--train", *write_corpus("b", b)],
            *["--weight", "a.bg", weight, "--valid", *sample_corpus("v", 2, "dev")],
        )
    )
    assert [epoch.total() for epoch in epochs] == [40 * weight + 20] * copies
    assert sum(epochs, Counter()) == Counter(a * round(weight * copies) + b * copies)


def test_each_copy_has_every_pair_with_slots_and_noise_of_its_own():
    pairs = [(f"{bg} {1000 + n}", f"{en} {1000 + n}") for n, (bg, en) in enumerate(PAIRS[:60])]
    data = subwords(pairs)
    epochs = pairs_by_copy(data)
    assert has_slots(data.tokenizer) and [epoch.total() for epoch in epochs] == [60] * 4
    assert len({frozenset(epoch) for epoch in epochs}) == 4
    varied = sum(epochs, Counter()).keys() - set(pairs)
    assert any(source.islower() for source, _ in varied)
    slots = [[set(side) & set(SLOTS) for side in pair] for pair in varied]
    assert all(source == target for source, target in slots)
    assert sum(bool(source) for source, _ in slots) > 60
    assert data.valid_pairs() == pairs_of("dev")[:2]
