"""The sorting kernels, against NumPy."""

import numpy as np
import pytest

from recdb.common.executor import limit_threads
from recdb.compute.kernels.sorting import argsort_by_key, argsort_within_rows


@pytest.mark.parametrize("threads", [1, 3])
def test_argsort_by_key_is_stable(threads):
    keys = np.random.default_rng(0).integers(0, 100, 300_001)
    with limit_threads(threads):
        indptr, order = argsort_by_key(keys, 101)
    assert np.array_equal(order, np.argsort(keys, kind="stable"))
    assert np.array_equal(np.diff(indptr), np.bincount(keys, minlength=101))


@pytest.mark.parametrize("column_count", [5, 2**31 - 1])
def test_argsort_within_rows_is_stable(column_count):
    rng = np.random.default_rng(0)
    lengths = np.concatenate([np.zeros(60_000, int), [300_000], rng.integers(0, 9, 30_000)])
    columns = rng.integers(0, column_count, lengths.sum()).astype(np.int32)
    expected = np.lexsort((columns, np.repeat(np.arange(len(lengths)), lengths)))
    assert np.array_equal(argsort_within_rows(np.cumsum([0, *lengths]), columns), expected)
