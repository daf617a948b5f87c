import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bgnmt.data.packing import fill_rows, join_pair, pack, split_pairs
from bgnmt.text.tokenizers import BOS, EOS, PAD, SEP


@given(st.lists(st.integers(3, 32), min_size=1, max_size=200), st.sampled_from([1, 8]))
def test_packing_places_each_pair_once(lengths, multiple):
    rows = pack(lengths, 32, multiple)
    assert sorted(pair for row in rows for pair in row) == list(range(len(lengths)))
    assert max(sum(lengths[pair] for pair in row) for row in rows) <= 32
    assert len(rows) % multiple == 0
    assert all(rows) or len(lengths) < len(rows)


def test_packing_fills_the_rows():
    lengths = np.random.default_rng(0).gamma(4, 15, 5000).clip(5, 256).astype(int)
    assert lengths.sum() / (256 * len(pack(lengths.tolist(), 256))) > 0.99


def test_a_pair_goes_to_the_fullest_row_that_has_room():
    assert pack([3, 6, 7, 4, 9], 10) == [[4], [2, 0], [1, 3]]


def test_joined_pairs_are_laid_out_with_padding_at_the_end():
    pairs = split_pairs(np.array(join_pair([10], [11, 12]) + join_pair([], [13])))
    assert fill_rows(pairs, [[1], [0]], 6).tolist() == [
        [BOS, SEP, 13, EOS, PAD, PAD],
        [BOS, 10, SEP, 11, 12, EOS],
    ]
