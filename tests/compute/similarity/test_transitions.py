"""The transition kernel, against the definition."""

from itertools import permutations

import numpy as np
import pytest

from recdb.common.executor import ThreadExecutor
from recdb.compute.similarity import transitions


@pytest.mark.parametrize("positions_per_task", [50, 10**6])
def test_transitions_equal_the_definition(monkeypatch, positions_per_task):
    monkeypatch.setattr(transitions, "_POSITIONS_PER_TASK", positions_per_task)
    rng, item_count = np.random.default_rng(0), 150
    users, items = (
        axis.astype(np.int32) for axis in np.nonzero(rng.random((60, item_count)) < 0.5 * rng.random((60, 1)))
    )
    times, sums = rng.integers(30, size=len(users)), np.zeros((item_count, item_count))
    for user in range(60):
        sequence = sorted(zip(times[users == user], items[users == user], strict=True))
        for (a, (time, item)), (b, (other_time, other)) in permutations(enumerate(sequence), 2):
            direction = 0.75 if time == other_time else 1 if b > a else 0.5
            sums[item, other] += direction * 0.8 ** (abs(a - b) - 1) * (abs(a - b) <= 20)
    expected = sums / (np.sqrt(np.outer(sums.sum(axis=1), sums.sum(axis=0))) + 5)

    actual = transitions.compute_transitions(users, items, times, item_count, ThreadExecutor(2)).to_scipy().toarray()
    assert np.count_nonzero(actual, axis=1).max() == 100 < np.count_nonzero(expected, axis=1).max()
    np.testing.assert_allclose(actual, expected * (actual > 0), rtol=1e-6)
    np.testing.assert_allclose(np.sort(actual)[:, -100:], np.sort(expected)[:, -100:], rtol=1e-6)
