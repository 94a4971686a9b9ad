"""The training data: one entry for each user and item that have interacted."""

from typing import NamedTuple

import numpy as np

from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.kernels.sorting import compute_in_blocks
from recdb.compute.scoring.liking import Liking

CONVERTED, INTERESTED, DISMISSED = range(3)


class Interactions(NamedTuple):
    """A user-item matrix of ratings, where NaN is an event without a rating. Both axes are in UTF-8 order of id."""

    matrix: CsrMatrix
    times: np.ndarray | None  # int64 timestamp of the pair's latest positive event, or NO_TIME
    first_times: np.ndarray | None = None  # likewise, of the pair's first dated event; None if no pair has several
    states: np.ndarray | None = None  # uint8 per entry: CONVERTED, INTERESTED or DISMISSED; None if all are CONVERTED

    def filter_entries(self, mask: np.ndarray) -> Interactions:
        """Return the entries for which the boolean `mask` is true, with the same shape."""
        return Interactions(self.matrix.filter_entries(mask), *(t if t is None else t[mask] for t in self[1:]))

    def filter_active_users(self, min_count: int) -> Interactions:
        """Return a copy in which the rows with fewer than `min_count` entries are empty."""
        if min_count <= 1:
            return self
        return self.filter_entries(self.find_active_entries(min_count))

    def find_active_entries(self, min_count: int) -> np.ndarray:
        """Return whether each entry's row has at least `min_count` entries."""
        return self.matrix.repeat_per_row(self.matrix.count_row_entries() >= min_count)

    def drop_dismissed(self) -> Interactions:
        """Return the entries that have a positive event and no later negative one."""
        return self if self.states is None else self.filter_entries(self.states != DISMISSED)

    def has_conversions(self) -> bool:
        """Return whether any pair is a conversion. If none is, interest counts as having seen the item."""
        return self.states is None or bool((self.states == CONVERTED).any())

    def find_hidden(self, include_seen: bool, interest_is_seen: bool) -> np.ndarray:
        """Return whether each entry's item must not be recommended to its user. The SQL macro is_hidden is its twin."""
        if self.states is None:
            return np.full(len(self.matrix.data), not include_seen)
        is_hidden = {CONVERTED: not include_seen, INTERESTED: interest_is_seen and not include_seen, DISMISSED: True}
        return np.array([*is_hidden.values()])[self.states]

    def select_ratings(self) -> CsrMatrix:
        """Return the matrix of the entries that have a rating."""
        return self.matrix.filter_entries(~np.isnan(self.matrix.data))

    def compute_likings(self, liking: Liking) -> CsrMatrix:
        """Return the matrix of each entry's liking, which is 0 for a dislike."""

        def compute_block(span: slice) -> np.ndarray:
            return liking.transform(self.matrix.data[span], None if self.times is None else self.times[span])

        likings = compute_in_blocks(len(self.matrix.data), np.float32, compute_block)
        return self.matrix.replace_data(likings if self.states is None else likings * (self.states != DISMISSED))
