"""The similarity of a pair of items, from the sums that `gram` accumulates. docs/methods.md has the formulas."""

from typing import Any, NamedTuple

import numpy as np

from recdb.compute.kernels.gram import COUNT, MOMENT_LANES, PRODUCT_LANES, XX, XY, YY, X, Y
from recdb.compute.kernels.jit import inline
from recdb.settings import Settings

NO_SIMILARITY = -np.inf
VARIANCE_TOLERANCE = 1e-12  # A smaller variance, relative to the sum of squares, is rounding error.
_SIMILARITY_TOLERANCE = 1e-7  # Likewise for a smaller absolute similarity.


class Measure(NamedTuple):
    """(XY - offset_i offset_j) / (norm_i norm_j + damping) or, with MOMENT_LANES, Pearson's r over shared users."""

    lanes: int
    norms: np.ndarray  # float64 per item; NaN instead of 0
    offsets: np.ndarray  # float64 per item, or empty
    damping: float
    shrinkage: float
    min_support: int
    min_similarity: float

    @classmethod
    def create(cls, norms: np.ndarray, settings: Settings, **fields: Any) -> Measure:
        """Return the cosine for these item norms with the thresholds of `settings`, overridden by `fields`."""
        thresholds = float(settings.shrinkage or 0), settings.min_support or 0, settings.min_similarity
        return cls(PRODUCT_LANES, np.where(norms > 0, norms, np.nan), np.empty(0), 0.0, *thresholds)._replace(**fields)

    def reorder_items(self, order: np.ndarray) -> Measure:
        """Return the measure in which index r stands for item order[r]."""
        return self._replace(norms=self.norms[order], offsets=self.offsets[order[: len(self.offsets)]])


def normalise_product[T: (float, np.ndarray)](product: T, norm_product: T, damping: float) -> T:
    """Return the damped cosine of two vectors, from their dot product and the product of their norms."""
    return product / (norm_product + damping)


_normalise_product = inline(normalise_product)


@inline
def compute_similarity(measure: Measure, sums: np.ndarray, pair: int, i: int, j: int) -> float:
    """Return the similarity of items `i` and `j` before shrinkage, or NaN. `pair` is their pair index in `sums`."""
    if measure.lanes == MOMENT_LANES:
        offset = MOMENT_LANES * pair
        product = sums[np.uint64(offset + XY)]
        n, x, y = sums[np.uint64(offset + COUNT)], sums[np.uint64(offset + X)], sums[np.uint64(offset + Y)]
        xx, yy = n * sums[np.uint64(offset + XX)], n * sums[np.uint64(offset + YY)]
        has_variance = (xx - x * x > VARIANCE_TOLERANCE * xx) & (yy - y * y > VARIANCE_TOLERANCE * yy)
        return (n * product - x * y) / np.sqrt((xx - x * x) * (yy - y * y)) if has_variance else np.nan
    product = sums[np.uint64(PRODUCT_LANES * pair + XY)]
    if len(measure.offsets):
        product -= measure.offsets[np.uint64(i)] * measure.offsets[np.uint64(j)]
    return _normalise_product(product, measure.norms[np.uint64(i)] * measure.norms[np.uint64(j)], measure.damping)


@inline
def compute_row_similarities(measure: Measure, sums: np.ndarray, i: int, result: np.ndarray) -> None:
    """Write to result[j] the similarity of items `i` and j before shrinkage, for each j < i. Its pair index is j."""
    if measure.lanes == PRODUCT_LANES and not len(measure.offsets):  # This loop has no branch, so it is vectorised.
        norm = measure.norms[i]
        for j in range(np.uint64(i)):
            result[j] = _normalise_product(sums[np.uint64(PRODUCT_LANES) * j], norm * measure.norms[j], measure.damping)
    else:
        for other in range(i):
            result[other] = compute_similarity(measure, sums, other, i, other)


@inline
def apply_thresholds(measure: Measure, similarity: float, support: float) -> float:
    """Return the float32 similarity after shrinkage, or NO_SIMILARITY if it fails `min_similarity` or `min_support`."""
    if abs(similarity) < _SIMILARITY_TOLERANCE:
        similarity = 0.0
    if measure.shrinkage > 0:
        similarity = similarity * support / (support + measure.shrinkage) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
    rounded = np.float32(similarity)
    # No similarity is below -1, so that threshold is inclusive.
    is_above = rounded > np.float32(measure.min_similarity) or (measure.min_similarity <= -1 and rounded >= -1)
    return rounded if is_above and support >= measure.min_support else np.float32(NO_SIMILARITY)  # type: ignore[return-value]
