"""Top-k selection under one total order: the higher float32 score wins, then the lower item index.

Item indices follow the UTF-8 order of the ids, so ties break identically in every database. A score and an index pack
into one int64 key that compares in that order. A heap is the min-heap keys[root:root + size], with a parallel array
of int32 payloads. It either starts as EMPTY keys and zero payloads, which `push_key` replaces, or is filled in any
order and passed to `build_heap`.
"""

import numpy as np

from recdb.compute.kernels.intrinsics import BLOCK_SIZE, compute_threshold_mask, count_set_bits
from recdb.compute.kernels.jit import inline

EMPTY = -(2**63)
NO_THRESHOLD = np.float32(-np.inf)
_INT32_MAX = 2**31 - 1
_SAMPLED_BLOCKS_PER_RESULT = 2
# The threshold is found by bisection over the bit patterns of the float32s from 2**-24 to 2**8, to within 2%.
_BISECTION_START, _BISECTION_SPAN, _BISECTION_TOLERANCE = (127 - 24) << 23, 32 << 23, 1 << 18


@inline
def pack_key(score: float, index: int) -> int:
    """Return the int64 key of a score, which is rounded to float32, and a non-negative int32 index."""
    bits = np.int64(np.float32(score).view(np.int32))
    # The bit patterns of negative floats are in descending order.
    return ((bits ^ _INT32_MAX if bits < 0 else bits) << 32) | (_INT32_MAX - index)  # type: ignore[return-value]


@inline
def pack_key_below(score: float) -> int:
    """Return the largest key that is less than every key with this score."""
    return pack_key(score, np.int64(_INT32_MAX)) - 1


@inline
def unpack_score(key: int) -> float:
    """Return the float32 score of a key."""
    bits = key >> 32
    return np.int32(bits ^ _INT32_MAX if bits < 0 else bits).view(np.float32)  # type: ignore[return-value]


@inline
def unpack_index(key: int) -> int:
    """Return the item index of a key."""
    return _INT32_MAX - (key & _INT32_MAX)


@inline
def estimate_threshold(scores: np.ndarray, score_count: int, k: int) -> float:
    """Return a positive lower bound on the k-th largest of scores[:score_count] (float32), or NO_THRESHOLD.

    Counting is vectorised, so it costs less than the heap pushes that the bound saves.
    """
    stride = BLOCK_SIZE * (1 + score_count // (BLOCK_SIZE * _SAMPLED_BLOCKS_PER_RESULT * k))
    threshold, low, span = NO_THRESHOLD, _BISECTION_START, _BISECTION_SPAN
    while span > _BISECTION_TOLERANCE:
        span //= 2
        midpoint, count, start = np.int32(low + span).view(np.float32), 0, 0
        while start < score_count:
            count += count_set_bits(compute_threshold_mask(scores, start, score_count, midpoint))
            start += stride
        threshold, low = (midpoint, low + span) if count >= k else (threshold, low)
    return threshold  # type: ignore[return-value]


@inline
def push_key(keys: np.ndarray, payloads: np.ndarray, root: int, size: int, key: int, payload: int) -> None:
    """Replace the heap's smallest key with `key`, which must be larger."""
    node = 0
    if keys[np.uint64(root)] == EMPTY:  # Filling from the leaves up moves few keys. The root's payload is the count.
        payloads[np.uint64(root)] += 1
        node = size - payloads[np.uint64(root)]
    sift_down(keys, payloads, root, size, key, payload, node)


@inline
def sift_down(keys: np.ndarray, payloads: np.ndarray, root: int, size: int, key: int, payload: int, node: int) -> None:
    """Overwrite `node`, an offset from `root`, with `key` and `payload`, and restore the heap order below it."""
    while 2 * node + 1 < size:
        child = 2 * node + 1
        if child + 1 < size:
            child += keys[np.uint64(root + child + 1)] < keys[np.uint64(root + child)]
        if keys[np.uint64(root + child)] >= key:
            break
        keys[np.uint64(root + node)] = keys[np.uint64(root + child)]
        payloads[np.uint64(root + node)] = payloads[np.uint64(root + child)]
        node = child
    keys[np.uint64(root + node)], payloads[np.uint64(root + node)] = key, payload


@inline
def build_heap(keys: np.ndarray, payloads: np.ndarray, root: int, size: int) -> None:
    """Reorder keys[root:root + size] and their payloads into a heap."""
    for node in range(size // 2 - 1, -1, -1):
        index = np.uint64(root + node)
        sift_down(keys, payloads, root, size, keys[index], np.int64(payloads[index]), node)


@inline
def sort_heap(keys: np.ndarray, payloads: np.ndarray, root: int, size: int) -> None:
    """Sort a heap in place in descending order, which puts EMPTY keys last."""
    for last in range(root + size - 1, root, -1):
        key, payload = keys[last], np.int64(payloads[last])
        keys[last], payloads[last] = keys[root], payloads[root]
        sift_down(keys, payloads, root, last - root, key, payload, np.int64(0))
