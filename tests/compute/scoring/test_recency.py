"""The recency kernel, against the definition."""

import numpy as np
import pytest

from recdb.common.ragged import compute_indptr
from recdb.common.timestamps import NO_TIME
from recdb.compute.scoring.recency import compute_recency


@pytest.mark.parametrize("seed", range(4))
def test_decays_equal_the_definition(seed):
    rng, origin, time_scale = np.random.default_rng(seed), 80.0, 1.5
    indptr = compute_indptr(np.array([0, 1, 2, 7, 0, 200, 45]))
    times = np.where(rng.random(indptr[-1]) < 0.1, NO_TIME, rng.integers(100, size=indptr[-1]))
    is_counted = rng.random(len(times)) < 0.9
    recency = compute_recency(indptr, times, is_counted, origin, time_scale)
    assert not recency.decays[:, ~is_counted].any()
    for user in range(len(indptr) - 1):
        entries = np.arange(*indptr[user : user + 2])
        if not len(entries := entries[is_counted[entries]]):
            continue
        own_times = times[entries].astype(float)
        ranks = np.minimum([len(set(own_times[own_times > time])) for time in own_times], 32)
        ages = np.minimum((max(origin, own_times.max()) - own_times) / time_scale, 1000)
        decays = np.array([np.ones(len(ages)), 0.7**ranks, 0.2**ranks, 0.5 ** np.minimum(ages, 40)])
        expected = decays / np.sqrt(np.maximum(decays.sum(axis=1, keepdims=True), 1))
        np.testing.assert_allclose(recency.decays[:, entries], expected, rtol=1e-9)
        np.testing.assert_allclose(recency.ages[entries], ages)
        assert (recency.lengths[user], recency.idle_ages[user]) == (len(entries), pytest.approx(ages.min()))
