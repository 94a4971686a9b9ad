"""Loops unrolled by eight.

Many virtual machines disable speculative store bypass, so that each load waits for all earlier stores. Loading eight
entries before storing any is 2.5 times as fast there.
"""

from typing import Any

import numpy as np

from recdb.compute.kernels.intrinsics import add_pair, load_eight_scaled
from recdb.compute.kernels.jit import inline


@inline
def add_scaled(
    sums: np.ndarray, indices: np.ndarray, data: np.ndarray, start: int, stop: int, factor: float, with_counts: bool
) -> None:
    """Add factor * data[e] to sums[indices[e]] for each e in range(start, stop).

    `sums` is float64 and `data` float32. If `with_counts` is true, `sums` holds a (sum, count) pair for each index.
    """
    entry, end = np.uint64(start), np.uint64(stop)
    while entry + np.uint64(8) <= end:
        targets, terms = load_eight(indices, entry), load_eight_scaled(data, entry, factor)
        for lane in range(8):
            _add_term(sums, targets[lane], terms[lane], with_counts)
        entry += np.uint64(8)
    for remaining in range(entry, end):
        _add_term(sums, indices[remaining], factor * data[remaining], with_counts)


@inline
def load_eight(array: np.ndarray, start: int) -> tuple[Any, ...]:
    """Return array[start:start + 8] as a tuple. `start` is a uint64."""
    return _load_four(array, start) + _load_four(array, start + np.uint64(4))


@inline
def _load_four(array: np.ndarray, start: int) -> tuple[Any, ...]:
    return array[start], array[start + np.uint64(1)], array[start + np.uint64(2)], array[start + np.uint64(3)]


@inline
def _add_term(sums: np.ndarray, index: int, term: float, with_counts: bool) -> None:
    if with_counts:
        add_pair(sums, 2 * index, term, 1.0)
    else:
        sums[np.uint64(index)] += term
