"""Item statistics, against their definitions on a frame."""

import numpy as np
import pandas as pd
import pytest

from recdb.compute.blend import timeline as timeline_module
from recdb.compute.scoring.liking import Liking
from tests import reference


@pytest.mark.parametrize("end", [None, 7 * 10**9])
def test_statistics_use_only_earlier_likes_of_included_users(monkeypatch, end):
    monkeypatch.setattr(timeline_module, "_EVENTS_PER_BLOCK", 300)
    rng = np.random.default_rng(0)
    users, items = rng.integers(40, size=(2, 2000), dtype=np.int32)
    ratings, times = np.where((users + items) % 5, np.nan, 1), rng.integers(10**10, size=2000)
    log = reference.create_data(users, items, ratings, (40, 40), times).log
    timeline = timeline_module.create_timeline(log, Liking(3, 5, 0, None), np.arange(40) > 3, times.max(), end)

    events = pd.DataFrame({"user": users, "item": items, "rating": ratings, "time": times})[times < (end or 10**10)]
    origin, long_scale = events.time.max(), events.time.max() - np.sort(events.time)[int(0.75 * len(events))]
    first_times = events[events.rating.isna() & (events.user > 3)].groupby(["item", "user"]).time.min()
    decayed = (0.5 ** ((origin - first_times) / long_scale)).groupby("item").sum()
    assert (timeline.origin, timeline.scales.long) == (origin, long_scale)
    np.testing.assert_allclose(timeline.shares["long"], decayed / decayed.sum(), rtol=1e-5)
    np.testing.assert_array_equal(timeline.user_counts, first_times.groupby("item").size())
    assert {
        (item, user): time for user, item, time in zip(*timeline.recent_pairs, strict=True)
    } == first_times.to_dict()
