"""The items that the most users liked in the last days."""

import numpy as np

from recdb.common.timestamps import MICROSECONDS_PER_DAY
from recdb.compute.interactions import Interactions
from recdb.compute.outliers import find_crawlers
from recdb.compute.scoring.liking import Liking


def count_recent_users(pairs: Interactions, liking: Liking, windows: tuple[int, ...], now: int) -> list[np.ndarray]:
    """For each window, in days, return each item's number of users whose latest event on it is a like in the window.

    Windows end at the newest event, so that they never empty. Crawlers and times over a day after `now` do not count.
    """
    if pairs.times is None or liking.origin is None:
        return [np.zeros(pairs.matrix.column_count, np.int64) for _ in windows]
    is_recent = (pairs.times > liking.origin - max(windows) * MICROSECONDS_PER_DAY) & (
        pairs.times <= now + MICROSECONDS_PER_DAY
    )
    recent = pairs.filter_entries(is_recent)
    is_counted = recent.compute_likings(liking._replace(half_life=0)).data > 0
    is_counted &= ~recent.matrix.repeat_per_row(find_crawlers(pairs.matrix.count_row_entries()))
    ages, items = (liking.origin - pairs.times[is_recent])[is_counted], recent.matrix.indices[is_counted]
    return [
        np.bincount(items[ages < days * MICROSECONDS_PER_DAY], minlength=pairs.matrix.column_count) for days in windows
    ]
