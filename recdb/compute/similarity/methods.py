"""One class for each value of the `method` option. docs/methods.md has the formulas and their rationale."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from recdb.common.executor import Executor
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.kernels.gram import MOMENT_LANES, create_tiles
from recdb.compute.outliers import find_crawlers
from recdb.compute.similarity import ridge
from recdb.compute.similarity.measures import VARIANCE_TOLERANCE, Measure
from recdb.compute.similarity.neighbours import TileIndex
from recdb.compute.vectors import cosine_similarity, pearson_correlation
from recdb.errors import InputError
from recdb.settings import MethodName, Settings
lazy from recdb.compute.similarity.svd import FactorIndex, compute_item_factors  # SciPy's solvers are slow to import.

DEFAULT_NEIGHBOURS = 50
MAX_PAIRS = 200_000_000


class Method:
    """The stages of a method, implemented for the plain cosine. A subclass overrides those in which it differs."""

    name: MethodName
    is_pairwise = True  # A similarity can be computed for one pair of items, without a build.
    needs_ratings = False  # Events without a rating are ignored. Otherwise each counts as a rating of 1.
    uses_regression = False  # Ranking weights come from `ridge.Regression`. Otherwise they are the similarities.
    uses_affinities = False  # Predictions weight neighbours by affinity instead of similarity.
    dislike_weight = 0.0  # See Liking.
    tuning_grid: tuple[str, tuple[float, ...]] = "shrinkage", (10.0, 50.0, 200.0, 0.0)  # an option, and values to try

    def resolve_settings(self, settings: Settings, likings: CsrMatrix) -> Settings:
        """Return `settings` with a default, which may depend on `likings`, for each option of the method left None."""
        defaults: dict[str, Any] = {"neighbours": DEFAULT_NEIGHBOURS, "min_support": 1, "shrinkage": 0.0}
        items = (defaults | self._get_defaults(settings, likings)).items()
        return replace(settings, **{name: value for name, value in items if getattr(settings, name) is None})

    def check_ratings(self, has_ratings: bool) -> None:
        """Raise InputError if the method needs ratings and `has_ratings` is false."""
        if self.needs_ratings and not has_ratings:
            raise InputError(
                f"{self.name} needs ratings, but the data has only purchases or views. Use `method='cosine'`, or "
                "ingest a column of ratings with `rating`."
            )

    def check_pairwise(self) -> None:
        """Raise InputError unless the method can compare one pair of items."""
        if not self.is_pairwise:
            names = ", ".join(name for name, method in _METHOD_BY_NAME.items() if method.is_pairwise)
            raise InputError(f"{self.name} compares all items at once. For one pair, `method` must be one of {names}.")

    def fill_unrated(self, ratings: np.ndarray) -> np.ndarray:
        """Return `ratings` with 1 for each NaN, unless the method needs ratings."""
        return ratings if self.needs_ratings or not np.isnan(ratings).any() else np.nan_to_num(ratings, nan=1)

    def create_vectors(self, ratings: CsrMatrix, likings: CsrMatrix) -> CsrMatrix:
        """Return the user-item matrix whose columns are compared. Raises InputError as `check_ratings` does."""
        if not self.needs_ratings:
            return ratings.replace_data(self.fill_unrated(ratings.data))
        is_rated = ~np.isnan(ratings.data)
        self.check_ratings(bool(is_rated.any()) or not len(is_rated))
        return ratings.filter_entries(is_rated)

    def create_measure(self, vectors: CsrMatrix, settings: Settings) -> Measure:
        """Return the similarity formula for the columns of `vectors`."""
        return Measure.create(np.sqrt(vectors.compute_sums().column_squares), settings)

    def create_index(self, vectors: CsrMatrix, settings: Settings, executor: Executor) -> TileIndex | FactorIndex:
        """Return the structure that finds the nearest neighbours among the columns of `vectors`."""
        return TileIndex(tiles := create_tiles(vectors), executor.broadcast(tiles))

    def compare_pair(self, vectors: np.ndarray, settings: Settings, get_user_means: Callable[[], np.ndarray]) -> float:
        """Return the similarity of two items by the method's definition, without shrinkage or thresholds.

        `vectors` is float64 of shape (2, users): ratings after `fill_unrated`, and NaN where there is none. It covers
        the users of either item or, with `unrated_as_zero`, every user who has a rating. `get_user_means` returns the
        mean rating of each of those users, and is called only if the method needs it.
        """
        return cosine_similarity(*vectors)

    def _get_defaults(self, settings: Settings, likings: CsrMatrix) -> dict[str, Any]:
        return {}


class Cosine(Method):
    """The cosine between rating columns, where a missing rating is 0."""

    name = "cosine"


class AdjustedCosine(Method):
    """The cosine between rating columns, after subtracting each user's mean rating."""

    name, needs_ratings = "adjusted-cosine", True

    def create_vectors(self, ratings: CsrMatrix, likings: CsrMatrix) -> CsrMatrix:
        rated = super().create_vectors(ratings, likings)
        user_means = rated.compute_sums().rows / np.maximum(rated.count_row_entries(), 1)
        return rated.replace_data(rated.data - rated.repeat_per_row(user_means))

    def compare_pair(self, vectors: np.ndarray, settings: Settings, get_user_means: Callable[[], np.ndarray]) -> float:
        centred = vectors - get_user_means()
        centred[np.abs(centred) < 1e-12] = 0  # Rounding in the mean of constant ratings must not give a nonzero norm.
        return cosine_similarity(*centred)


class Pearson(Method):
    """Pearson's r over the users who rated both items or, with `unrated_as_zero`, over all users."""

    name, needs_ratings = "pearson", True

    def create_measure(self, vectors: CsrMatrix, settings: Settings) -> Measure:
        if not settings.unrated_as_zero:
            return Measure.create(np.ones(vectors.column_count), settings, lanes=MOMENT_LANES)
        _, _, totals, squares = vectors.compute_sums()
        offsets = totals / np.sqrt(np.maximum(np.count_nonzero(vectors.count_row_entries()), 1))
        centred_squares = squares - offsets**2
        norms = np.sqrt(np.where(centred_squares > VARIANCE_TOLERANCE * squares, centred_squares, 0))
        return Measure.create(norms, settings, offsets=offsets)

    def compare_pair(self, vectors: np.ndarray, settings: Settings, get_user_means: Callable[[], np.ndarray]) -> float:
        return pearson_correlation(*(vectors if settings.unrated_as_zero else vectors[:, ~np.isnan(vectors).any(0)]))

    def _get_defaults(self, settings: Settings, likings: CsrMatrix) -> dict[str, Any]:
        # Zero-filled vectors can correlate without a shared user.
        return {"min_support": 0} if settings.unrated_as_zero else {"min_support": 3, "shrinkage": 50.0}


class Svd(Method):
    """The cosine between the items' latent factors, from a truncated SVD of the ratings."""

    name, is_pairwise, tuning_grid = "svd", False, ("factors", (20, 50, 100, 10))

    def create_index(self, vectors: CsrMatrix, settings: Settings, executor: Executor) -> TileIndex | FactorIndex:
        if not vectors.column_count:
            return super().create_index(vectors, settings, executor)
        return FactorIndex(vectors, compute_item_factors(vectors, settings.factors or 1))

    def _get_defaults(self, settings: Settings, likings: CsrMatrix) -> dict[str, Any]:
        # With as many factors as items, the rows of V are orthogonal and every cosine is 0.
        item_count = int(np.count_nonzero(likings.count_column_entries()))
        return {
            "min_support": 0,
            "factors": min(50, max(item_count // 2, 2)),
        }  # Factors can relate items that share no user.


class Ridge(Method):
    """Neighbours by the damped cosine between liking columns, and weights by ridge regression on them."""

    name, is_pairwise, tuning_grid = "ridge", False, ("regularisation", (3.0, 0.3, 10.0, 1.0, 0.1, 30.0))
    uses_regression = True
    uses_affinities = True  # Its similarity measures who likes an item, not how they rate it.
    dislike_weight = 0.5

    def create_vectors(self, ratings: CsrMatrix, likings: CsrMatrix) -> CsrMatrix:
        is_crawler = likings.repeat_per_row(find_crawlers(likings.count_row_entries()))
        return ridge.scale_by_history_length(likings.filter_entries((likings.data > 0) & ~is_crawler))

    def create_measure(self, vectors: CsrMatrix, settings: Settings) -> Measure:
        # The regression has its own penalty, so `ridge.shrink_similarities` runs after it.
        return super().create_measure(vectors, settings)._replace(damping=ridge.DAMPING, shrinkage=0.0)

    def _get_defaults(self, settings: Settings, likings: CsrMatrix) -> dict[str, Any]:
        k = ridge.choose_neighbour_count(likings, DEFAULT_NEIGHBOURS)
        return {"neighbours": k, "regularisation": 1.0, "shrinkage": ridge.DEFAULT_SHRINKAGE}


_METHOD_BY_NAME: dict[str, Method] = {cls.name: cls() for cls in (Ridge, Cosine, AdjustedCosine, Pearson, Svd)}


def get_method(name: str) -> Method:
    """Return the method called `name`, or raise InputError."""
    if not isinstance(name, str) or name not in _METHOD_BY_NAME:
        raise InputError(f"`method` must be one of {', '.join(_METHOD_BY_NAME)}, got {name!r:.60}.")
    return _METHOD_BY_NAME[name]


def get_neighbour_count(settings: Settings, item_count: int) -> int:
    """Return `settings.neighbours`, capped by the number of other items. Raises InputError above MAX_PAIRS in total."""
    k = max(1, min(settings.neighbours or DEFAULT_NEIGHBOURS, item_count - 1))
    if k * item_count > MAX_PAIRS:
        raise InputError(f"{item_count:,} items with {k:,} neighbours exceed {MAX_PAIRS:,} pairs. Lower `neighbours`.")
    return k
