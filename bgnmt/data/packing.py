"""Packing pairs into rows of the context length, so that almost nothing is padding."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from bgnmt.text.tokenizers import BOS, EOS, PAD, SEP


def join_pair(source: list[int], target: list[int]) -> list[int]:
    """Return the sequence that a model reads."""
    return [BOS, *source, SEP, *target, EOS]


def split_pairs(tokens: np.ndarray) -> list[np.ndarray]:
    """Cut joined pairs that follow one another apart again."""
    starts = np.flatnonzero(tokens == BOS).tolist()
    return [tokens[start:stop] for start, stop in pairwise([*starts, len(tokens)])]


def pack(lengths: Sequence[int], context: int, multiple: int = 1) -> list[list[int]]:
    """Return each row's pairs, by index, in a number of rows that `multiple` divides.

    The longest pair goes first, and each goes to the fullest row that has room for it.
    """
    rows: list[list[int]] = []
    rows_with_room: list[list[list[int]]] = [[] for _ in range(context + 1)]
    rooms: list[int] = []  # each number of free tokens that some row has, in order
    for pair in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        length = lengths[pair]
        place = bisect_left(rooms, length)
        if place < len(rooms):
            room = rooms[place]
            row = rows_with_room[room].pop()
            if not rows_with_room[room]:
                del rooms[place]
        else:
            room, row = context, []
            rows.append(row)
        row.append(pair)
        if not rows_with_room[room - length]:
            insort(rooms, room - length)
        rows_with_room[room - length].append(row)
    while len(rows) % multiple:
        fullest = max(rows, key=len)
        rows.append([fullest.pop() for _ in range(len(fullest) // 2)])
    return rows


def fill_rows(pairs: Sequence[np.ndarray], rows: list[list[int]], context: int) -> np.ndarray:
    """Lay out the tokens of `pairs` as `pack` decided, with padding at the end of each row."""
    used = np.array([sum(len(pairs[pair]) for pair in row) for row in rows])
    tokens = np.full((len(rows), context), PAD, dtype=pairs[0].dtype)
    tokens[np.arange(context) < used[:, None]] = np.concatenate(
        [pairs[pair] for row in rows for pair in row]
    )
    return tokens
