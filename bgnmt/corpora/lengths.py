"""What the lengths of sentences show: pairs that are lopsided, and sides that have slipped.

Each function takes one corpus's lengths in characters, as an array of shape [pairs, 2].
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

LOPSIDED_SLACK = 10  # characters, since the lengths of short sentences vary most
MIN_DEVIATION = 0.05

WINDOW = 100  # pairs that are judged together
NEAR, MAX_SHIFT = 5, 1000  # lines
ALIGNED = 0.6  # the lengths of true pairs correlate at least this well
CLEAR_GAIN = 0.4  # in correlation, for a shift to count as better than none


class Slip(NamedTuple):
    """From pair `start` to pair `stop`, each source goes with the target `shift` lines later."""

    start: int
    stop: int
    shift: int


def lopsided(lengths: np.ndarray, max_ratio: float) -> np.ndarray:
    """Mark the pairs in which one side is far longer than is usual for this corpus."""
    source, target = lengths.astype(np.float32).T
    whole = (source > 0) & (target > 0)
    usual = float(np.median(target[whole] / source[whole])) if whole.any() else 1.0
    # Count both sides in the characters of the language that needs more of them.
    source, target = source * max(1, usual), target / min(1, usual)
    return np.maximum(source, target) > max_ratio * np.minimum(source, target) + LOPSIDED_SLACK


def unusualness(lengths: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Return by how many standard deviations each ratio of lengths differs from `typical` ones."""
    if not typical.any():
        return np.zeros(len(lengths))
    source, target = lengths.astype(np.float32).T
    usual = np.median(target[typical] / source[typical])
    distance = abs(np.log((target + LOPSIDED_SLACK) / (usual * source + LOPSIDED_SLACK)))
    # Half of a normal distribution lies within 0.67 standard deviations, whatever its outliers.
    return distance / max(MIN_DEVIATION, np.median(distance[typical]) / 0.67)


def find_slips(lengths: np.ndarray) -> list[Slip]:
    """Find the stretches whose lengths agree much better when one side is shifted."""
    source, target = np.log(lengths.astype(np.float32) + LOPSIDED_SLACK).T
    slips: list[Slip] = []
    for start in range(0, len(source) - WINDOW + 1, WINDOW):
        if shift := _better_shift(source, target, start):
            if slips and (slips[-1].stop, slips[-1].shift) == (start, shift):
                slips[-1] = slips[-1]._replace(stop=start + WINDOW)
            else:
                slips.append(Slip(start, start + WINDOW, shift))
    # Among so many shifts, a far one can suit a single window by chance, as in a list of names.
    sure = [slip for slip in slips if slip.stop - slip.start > WINDOW or abs(slip.shift) <= NEAR]
    return [_with_exact_ends(slip, source, target) for slip in sure]


def _better_shift(source: np.ndarray, target: np.ndarray, start: int) -> int:
    window = _standardized(source[start : start + WINDOW])
    unshifted = window @ _standardized(target[start : start + WINDOW]) / WINDOW
    if unshifted > ALIGNED:
        return 0
    first = max(0, start - MAX_SHIFT)
    candidates = sliding_window_view(target[first : start + WINDOW + MAX_SHIFT], WINDOW)
    correlations = _standardized(candidates) @ window / WINDOW
    best = int(correlations.argmax())
    return first + best - start if correlations[best] > max(ALIGNED, unshifted + CLEAR_GAIN) else 0


def _standardized(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(axis=-1, keepdims=True)
    return centred / (centred.std(axis=-1, keepdims=True) + 1e-3)


def _with_exact_ends(slip: Slip, source: np.ndarray, target: np.ndarray) -> Slip:
    """Move the ends from the windows' borders to where the shift starts and stops paying."""
    pairs = np.arange(max(0, slip.start - 2 * WINDOW), min(len(source), slip.stop + 2 * WINDOW))
    unshifted = target[pairs] - source[pairs]
    shifted = target.take(pairs + slip.shift, mode="clip") - source[pairs]
    usual = np.median(shifted)
    gain = np.cumsum([0, *(abs(unshifted - usual) - abs(shifted - usual))])
    stop = int((gain - np.minimum.accumulate(gain)).argmax())  # where the greatest rise ends
    return Slip(pairs[0] + int(gain[: stop + 1].argmin()), pairs[0] + stop, slip.shift)
