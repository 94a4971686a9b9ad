"""What ranking needs to know about each user."""

from typing import NamedTuple

import numpy as np

from recdb.common.ragged import select_row_entries
from recdb.compute.kernels.csr import CsrMatrix


class Histories(NamedTuple):
    """One row for each user, with ascending item indices."""

    likings: CsrMatrix  # x(user, item), which multiplies the item's outgoing weights
    is_hidden: np.ndarray  # bool per entry: whether the item must not be recommended to this user
    own_scores: np.ndarray  # float32 per entry: what the user's events on the item add to its own score

    @classmethod
    def from_likings(cls, likings: CsrMatrix, is_hidden: bool) -> Histories:
        """Return histories without own-item terms, in which every item or none is hidden."""
        return cls(likings, np.full(len(likings.data), is_hidden), np.zeros(len(likings.data), np.float32))

    def slice_rows(self, start: int, stop: int) -> Histories:
        """Return the rows in range(start, stop), as views."""
        entries = slice(self.likings.indptr[start], self.likings.indptr[stop])
        return Histories(self.likings.slice_rows(start, stop), self.is_hidden[entries], self.own_scores[entries])

    def take_rows(self, rows: np.ndarray) -> Histories:
        """Return a copy of the rows with the indices `rows`, in that order."""
        entries = select_row_entries(self.likings.indptr, rows)[1]
        return Histories(self.likings.take_rows(rows), self.is_hidden[entries], self.own_scores[entries])

    def overlay_basket(self, basket: Histories) -> Histories:
        """Return one user's history with the items of `basket`, whose likings replace the user's."""
        indices = np.append(basket.likings.indices, self.likings.indices)
        items, entries, positions = np.unique(indices, return_index=True, return_inverse=True)
        data = np.append(basket.likings.data, self.likings.data)[entries]
        is_hidden = np.bincount(positions, np.append(basket.is_hidden, self.is_hidden), len(items)) > 0
        own_scores = np.bincount(positions, np.append(basket.own_scores, self.own_scores), len(items))
        likings = CsrMatrix(np.array([0, len(items)]), items, data, self.likings.column_count)
        return Histories(likings, is_hidden, own_scores.astype(np.float32))
