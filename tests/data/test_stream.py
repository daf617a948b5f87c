import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import REPO
from hypothesis import given
from hypothesis import strategies as st

from bgnmt.data.prepared import Prepared
from bgnmt.data.stream import Split, Stream


@given(st.integers(1, 2**32), st.integers(0, 10**6))
def test_epochs_take_the_copies_in_turn_in_orders_that_the_seed_decides(data, seed, cycle):
    prepared = Prepared(data)
    shards = iter(prepared.manifest.shards)
    copies = [[next(shards) for _ in range(count)] for count in prepared.manifest.copies]
    stored = [
        np.concatenate([prepared.read_blocks(s, range(s.blocks)) for s in copy]).reshape(-1, 64)
        for copy in copies
    ]
    assert len({rows.tobytes() for rows in stored}) == 4
    assert len({shard.blocks for shard in prepared.manifest.shards}) > 1
    size = sum(map(len, stored))
    start = cycle * size
    for rows in stored:
        epoch = Stream(prepared, seed).rows(start, start + len(rows))
        assert sorted(epoch.tolist()) == sorted(rows.tolist())
        start += len(rows)
    orders = [(seed, cycle), (0, cycle), (seed, cycle + 1)]
    streams = [Stream(prepared, s).rows(c * size, (c + 1) * size) for s, c in orders]
    assert len({rows.tobytes() for rows in streams}) == 3


@given(st.integers(1, 90), st.integers(1, 9), st.integers(1, 9), st.integers(0, 1000))
def test_an_update_does_not_depend_on_how_it_is_dealt(data, rows, ranks, micro_rows, update):
    stream, split = Stream(Prepared(data), 1), Split(rows, ranks, micro_rows)
    dealt = np.concatenate([stream.micro_batches(update, split, rank) for rank in range(ranks)])
    assert dealt.shape[1] <= micro_rows
    assert np.array_equal(
        dealt[dealt.any(axis=-1)], stream.rows(update * rows, (update + 1) * rows)
    )


def test_a_rank_reads_only_its_share(data):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    stream, split = Stream(Prepared(data), 1), Split(512, 64, 8)
    stream.micro_batches(0, split, 0)
    before = bytes_read()
    for update in range(50):
        stream.micro_batches(update, split, 0)
    whole = 50 * 64 * stream.data.manifest.shards[0].stride
    assert (bytes_read() - before) / whole == pytest.approx(1 / 64, rel=0.05)


@pytest.mark.parametrize(
    ("version", "copies", "checksum"), [(1, 1, 1045670558), (2, 4, 3179471055)]
)
def test_stored_data_streams_in_the_order_that_it_always_did(version, copies, checksum):
    """A run that is resumed by a later bgnmt must get the batches that it would have got."""
    data = Prepared(REPO / f"tests/fixtures/v{version}/data")
    data.check_all()
    assert (data.manifest.format_version, len(data.manifest.copies)) == (version, copies)
    assert zlib.crc32(Stream(data, 1).rows(0, 1000).tobytes()) == checksum
