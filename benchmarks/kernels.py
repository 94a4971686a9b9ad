"""Computation on a matrix in memory, compared with the fastest libraries."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.sparse
lazy import similaripy
lazy import surprise
lazy from implicit.nearest_neighbours import CosineRecommender

from benchmarks.harness import (
    BenchmarkContext,
    check_optional_peer,
    format_comparison,
    measure_latency_ms,
    print_row,
    time_call,
)
from recdb.common.executor import Executor, ThreadExecutor
from recdb.common.timestamps import NO_TIME
from recdb.compute.event_log import UNTYPED_ONLY, EventLog
from recdb.compute.model import Model, TrainingData
from recdb.compute.scoring.batches import rank_users
from recdb.compute.scoring.ranking import ELIGIBLE, RankingRules
from recdb.compute.training import fit_model
from recdb.settings import Settings

SIMILARIPY_OPTIONS = {"verbose": False, "format_output": "csr"}


def read_ratings(path: Path, has_ratings: bool = True) -> TrainingData:
    events = pd.read_csv(path, engine="pyarrow")
    users, items = (pd.factorize(events[name], sort=True)[0].astype(np.int32) for name in ("user", "item"))
    values = events.rating.to_numpy() if has_ratings and "rating" in events else np.full(len(events), np.nan)
    times, shape = np.full(len(events), NO_TIME), (int(users.max()) + 1, int(items.max()) + 1)
    return TrainingData.from_log(EventLog.from_columns(users, items, values, times, None, UNTYPED_ONLY, shape))


def time_compute_stages(ratings: TrainingData, executor: Executor) -> tuple[float, np.ndarray]:
    """Return the seconds to fit the default model and rank every user, and the scores of all lists."""
    return time_call(lambda: _compute_top_scores(ratings, fit_model(ratings, Settings(), executor, 0), executor))


def compare_cosine(context: BenchmarkContext, shape: str) -> None:
    ratings = read_ratings(context.get_ratings_file(shape))
    matrix = _convert_to_scipy(ratings.interactions.matrix, np.nan_to_num(ratings.interactions.matrix.data, nan=1))
    recdb_seconds, model = _time_fit(ratings, Settings("cosine", neighbours=50))
    peer_seconds, peer_neighbours = time_call(lambda: similaripy.cosine(matrix.T, k=51, **SIMILARIPY_OPTIONS))
    peer_times = [(peer_seconds, "similaripy")]
    if check_optional_peer("implicit"):
        peer_times.append((_measure_implicit(matrix, shape), "implicit"))
    similarity_sums = model.neighbours.similarity.compute_sums().rows + 1  # The peer includes the item itself.
    assert np.allclose(similarity_sums, np.ravel(peer_neighbours.sum(axis=1)), atol=1e-2)
    print_row(shape, "cosine neighbours", format_comparison(recdb_seconds, *min(peer_times)))

    # Both rank with the same weights and likings.
    likings, outgoing = ratings.interactions.compute_likings(model.liking), model.weights
    liked, weights = _convert_to_scipy(likings, likings.data), _convert_to_scipy(outgoing, outgoing.data)
    liked.eliminate_zeros()
    recdb_seconds, scores = time_call(lambda: _compute_top_scores(ratings, model, ThreadExecutor()))
    peer_seconds, peer_lists = time_call(
        lambda: similaripy.dot_product(liked, weights, k=10, filter_cols=matrix, **SIMILARIPY_OPTIONS)
    )
    assert np.isclose(scores.sum(dtype=float), peer_lists.data.sum(dtype=float), rtol=1e-4)
    print_row(shape, "ranking all users", format_comparison(recdb_seconds, peer_seconds, "similaripy"))


def compare_ridge(context: BenchmarkContext, shape: str) -> None:
    ratings = read_ratings(context.get_ratings_file(shape), has_ratings=False)
    recdb_seconds, _ = _time_fit(ratings, Settings())
    matrix = _convert_to_scipy(ratings.interactions.matrix, np.ones(len(ratings.interactions.matrix.data)))

    def fit_dense_ease() -> np.ndarray:
        products = (matrix.T @ matrix).toarray(order="F")
        products[np.diag_indices_from(products)] += 500
        factor = scipy.linalg.lapack.spotrf(products, overwrite_a=True)[0]
        inverse = scipy.linalg.lapack.spotri(factor, overwrite_c=True)[0]
        return (inverse + inverse.T) / -inverse.diagonal()

    peer_seconds, _ = time_call(fit_dense_ease)
    comparison = format_comparison(recdb_seconds, peer_seconds, "dense EASE in float32")
    print_row(shape, "ridge neighbours and weights", comparison)


def compare_pearson(context: BenchmarkContext, shape: str) -> None:
    if not check_optional_peer("surprise"):
        return
    events, ratings = pd.read_csv(context.get_ratings_file(shape)), read_ratings(context.get_ratings_file(shape))
    recdb_seconds, model = _time_fit(ratings, Settings("pearson", shrinkage=0, min_support=1))
    reader = surprise.Reader(rating_scale=(0.5, 5))
    training_set = surprise.Dataset.load_from_df(events.iloc[:, :3], reader).build_full_trainset()
    knn = surprise.KNNBasic(sim_options={"name": "pearson", "user_based": False}, verbose=False)
    peer_seconds, _ = time_call(lambda: knn.fit(training_set))
    inner_ids = np.array([training_set.to_inner_iid(item) for item in np.unique(events.item)])
    similarities = model.neighbours.similarity
    peer_similarities = knn.sim[inner_ids[similarities.compute_row_indices()], inner_ids[similarities.indices]]
    assert np.allclose(peer_similarities, similarities.data, atol=1e-5)
    print_row(shape, "pearson neighbours", format_comparison(recdb_seconds, peer_seconds, "Surprise"))

    pairs = pd.DataFrame({"user": events.user, "item": events.item.sample(frac=1, random_state=0).to_numpy()})
    peer_rate = 5000 / time_call(lambda: [knn.predict(*pair) for pair in pairs[:5000].itertuples(index=False)])[0]
    for database in context.list_databases():
        context.load_ratings(database, shape)
        with database.connect() as db:
            db.predict_many(pairs[:10])
            rate = len(pairs) / time_call(lambda db=db: db.predict_many(pairs))[0]
        print_row(
            shape,
            f"`predict_many`, {database}",
            f"{rate:,.0f} pairs per second against {peer_rate:,.0f}: **{rate / peer_rate:.0f}x**",
        )


def _measure_implicit(matrix: scipy.sparse.csr_matrix, shape: str) -> float:
    """Print the latency of implicit's `recommend`, and return the seconds of its fit."""
    with warnings.catch_warnings(action="ignore"):
        model = CosineRecommender(K=51)
        fit_seconds, _ = time_call(lambda: model.fit(matrix, show_progress=False))
    rows = {user: matrix[user].astype(float) for user in range(1000)}
    latency = measure_latency_ms(lambda user: model.recommend(user, rows[user]), rows)
    print_row(shape, "implicit's `recommend`, from memory", f"{latency:.3f} ms")
    return fit_seconds


def _time_fit(ratings: TrainingData, settings: Settings) -> tuple[float, Model]:
    """Time a fit after a warm-up run that loads the numba kernels, because the peers are precompiled."""
    _compute_top_scores(
        sample := TrainingData.from_log(ratings.log.slice_rows(0, 50)),
        fit_model(sample, settings, ThreadExecutor(), 0),
        ThreadExecutor(),
    )
    return time_call(lambda: fit_model(ratings, settings, ThreadExecutor(), 0))


def _compute_top_scores(ratings: TrainingData, model: Model, executor: Executor) -> np.ndarray:
    rules = RankingRules(
        10, np.full(ratings.interactions.matrix.column_count, ELIGIBLE, np.uint8), model.rank_popular_items()
    )
    users = np.arange(ratings.interactions.matrix.row_count)
    lists = rank_users(ratings.log, users, model.create_encoder(), False, model.create_graph(), rules, executor)
    return np.concatenate([ranked.scores.data for _, ranked in lists])


def _convert_to_scipy(matrix: Any, values: np.ndarray) -> scipy.sparse.csr_matrix:
    arrays = values.astype(np.float32), matrix.indices.copy(), matrix.indptr.astype(np.int32)
    return scipy.sparse.csr_matrix(arrays, shape=(matrix.row_count, matrix.column_count))
