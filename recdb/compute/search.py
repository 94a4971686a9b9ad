"""The stages that every method has: finding each item's neighbours, and weighting them."""

from typing import NamedTuple

import numpy as np

from recdb.common.executor import Executor
from recdb.compute.interactions import Interactions
from recdb.compute.kernels.candidates import Neighbours
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.scoring.liking import Liking
from recdb.compute.similarity.methods import get_method, get_neighbour_count
from recdb.compute.similarity.neighbours import TileIndex
from recdb.compute.similarity.ridge import Regression, compute_multipliers
from recdb.errors import InputError
from recdb.settings import Settings


class NeighbourSearch(NamedTuple):
    """The first stage of a fit. It can be reused for any `regularisation`, any `trend` and any smaller `neighbours`."""

    settings: Settings  # resolved
    liking: Liking
    neighbours: Neighbours
    popularity: np.ndarray  # as in Model
    squared_norms: np.ndarray
    regression: Regression | None  # None if the similarities are the weights

    def derive_variant(self, settings: Settings) -> NeighbourSearch:
        """Return the search that the resolved `settings` would have produced."""
        return self._replace(settings=settings, neighbours=self.neighbours.truncate_lists(settings.neighbours or 1))

    def fit_weights(self, executor: Executor) -> CsrMatrix:
        """Return the nonzero weights, as a source-by-target matrix."""
        incoming = self.neighbours.similarity
        if self.regression is not None:
            incoming = incoming.replace_data(self.regression.fit_weights(incoming, self.settings, executor))
        return incoming.filter_entries(incoming.data != 0).transpose()


def search_neighbours(
    interactions: Interactions, settings: Settings, executor: Executor, now: int, is_withheld: np.ndarray | None = None
) -> NeighbourSearch:
    """Find each item's neighbours. The errors and other parameters are those of `fit_model`.

    The entries in the mask `is_withheld` count towards popularity, but not towards ridge's neighbours.
    """
    method, active = get_method(settings.method), interactions.filter_active_users(settings.min_user_ratings)
    liking = Liking.fit(interactions.matrix.data, interactions.times, settings.like_from, settings.half_life, now)
    liking = liking._replace(dislike_weight=method.dislike_weight)
    if len(interactions.matrix.data) and not len(active.matrix.data):
        raise InputError(f"No user has at least {settings.min_user_ratings} ratings. Lower `min_user_ratings`.")
    likings = active.compute_likings(liking)
    settings = method.resolve_settings(settings, likings)
    _, _, popularity, squared_norms = likings.compute_sums()
    if is_withheld is not None:
        likings.data[is_withheld[interactions.find_active_entries(settings.min_user_ratings)]] = 0
    vectors = method.create_vectors(active.drop_dismissed().matrix, likings)
    del likings  # Each of these matrices is as large as the input, so it is freed after its last use.
    measure, k = method.create_measure(vectors, settings), get_neighbour_count(settings, vectors.column_count)
    multipliers = compute_multipliers(vectors, active, liking, popularity) if method.uses_regression else None
    index = method.create_index(vectors, settings, executor)
    del vectors
    search = NeighbourSearch(
        settings, liking, index.find_neighbours(measure, k, executor), popularity, squared_norms, None
    )
    if multipliers is None:
        return search
    assert isinstance(index, TileIndex)
    return search._replace(regression=Regression(index, np.nan_to_num(measure.norms) ** 2, multipliers))
