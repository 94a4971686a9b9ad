"""Predicted ratings and pair similarities, compared with naive implementations."""

import numpy as np
import pandas as pd
import pytest

import recdb
from tests import reference

TABLE = reference.create_random_table(11, users=30, items=20, density=0.6)
PAIRS = pd.DataFrame([(f"u{u:03}", f"i{i:03}") for u in range(30) for i in range(20)], columns=["user_id", "item_id"])
NO_SHRINKAGE = {"min_support": 0, "shrinkage": 0}


def compute_baselines(table):
    rated, mean, items = ~np.isnan(table), np.nanmean(table), np.zeros(table.shape[1])
    for _ in range(200):
        users = np.nansum(table - mean - items, axis=1, keepdims=True) / (rated.sum(axis=1, keepdims=True) + 4)
        items = np.nansum(table - mean - users, axis=0) / (rated.sum(axis=0) + 4)
    return mean + users + items


def compute_predictions(similarity, k, aggregation):
    """Return a prediction for each cell of TABLE. With aggregation='mean', a cell without neighbours is NaN."""
    expected, baselines = np.empty(TABLE.shape), compute_baselines(TABLE)
    for (user, item), _ in np.ndenumerate(TABLE):
        neighbours = reference.argsort_scores(np.where(np.isnan(TABLE[user]), np.nan, similarity[item]))[:k]
        weights = similarity[item, neighbours]
        if aggregation == "mean":
            expected[user, item] = weights @ TABLE[user, neighbours] / np.abs(weights).sum() if neighbours else np.nan
        else:
            expected[user, item] = baselines[user, item] + weights @ (TABLE - baselines)[user, neighbours] / (
                0.3 + np.abs(weights).sum()
            )
    return np.clip(expected, 1, 5).ravel()


@pytest.mark.parametrize(
    "method",
    [{"method": "cosine"}, {"method": "adjusted-cosine"}, {"method": "pearson", "unrated_as_zero": True}],
    ids=str,
)
def test_k_selects_nearest_rated_items(db, method):
    db.ingest(reference.convert_to_frame(TABLE), refresh=False)
    db.build(**method, **NO_SHRINKAGE, neighbours=1)
    similarity = reference.apply_thresholds(*reference.compute_similarities(TABLE, **method))
    predicted, expected = db.predict_many(PAIRS, k=2, aggregation="mean"), compute_predictions(similarity, 2, "mean")
    has_neighbours = ~np.isnan(expected)
    assert predicted.prediction[has_neighbours].to_numpy() == pytest.approx(expected[has_neighbours], abs=1e-5)
    assert predicted.source.tolist() == np.where(has_neighbours, "neighbours", "biases").tolist()
    assert db.predict_many(PAIRS, k=5).prediction.to_numpy() == pytest.approx(
        compute_predictions(similarity, 5, "centred"), abs=0.02
    )


def test_prediction_without_k_uses_stored_neighbours(db):
    db.ingest(reference.convert_to_frame(TABLE), refresh=False)
    db.build(method="cosine", neighbours=4)
    similarity = reference.apply_thresholds(*reference.compute_similarities(TABLE, "cosine"))
    for row in similarity:
        row[reference.argsort_scores(row)[4:]] = np.nan
    assert db.predict_many(PAIRS).prediction.to_numpy() == pytest.approx(
        compute_predictions(similarity, None, "centred"), abs=0.02
    )


def test_ridge_weights_ratings_by_residual_correlation(db, store):
    db.ingest(reference.convert_to_frame(TABLE))
    db.build(shrinkage=0)
    residuals, affinity = TABLE - compute_baselines(TABLE), np.full((20, 20), np.nan)
    for item, neighbour, similarity in store.execute("SELECT item_id, neighbour_id, similarity FROM recdb.neighbours"):
        pair = residuals[:, [int(item[1:]), int(neighbour[1:])]]
        a, b = pair[~np.isnan(pair).any(axis=1)].T
        correlation = max(reference.compute_cosine(a, b), 0) * (len(a) - 1) / (len(a) + 99)
        affinity[int(item[1:]), int(neighbour[1:])] = correlation + 0.05 * similarity
    assert db.predict_many(PAIRS).prediction.to_numpy() == pytest.approx(
        compute_predictions(affinity, None, "centred"), abs=0.02
    )


def test_prediction_reflects_new_ratings(films):
    films.build(method="cosine")
    for k in (None, 3):
        for rating in (1, 5):
            films.rate("new", 2, rating)
            assert films.predict("new", 1, k=k, aggregation="mean") == pytest.approx(rating)


def test_predict_many_keeps_row_order_and_falls_back_for_unknown_ids(films):
    frame = pd.DataFrame({"user_id": [42, "who", 42, "who"], "item_id": [1, 1, "what", "what"], "note": list("abcd")})
    predicted = films.predict_many(frame.set_axis([9, 3, 3, 1]))
    assert (predicted.note.tolist(), predicted.index.tolist()) == (list("abcd"), [9, 3, 3, 1])
    assert predicted.source.tolist() == ["neighbours", "biases", "biases", "biases"]
    assert predicted.prediction.tolist() == [
        films.predict(*pair) for pair in zip(frame.user_id, frame.item_id, strict=True)
    ]
    assert films.predict_many(frame[:0]).empty


@pytest.mark.parametrize(
    "method",
    [
        {"method": "cosine"},
        {"method": "adjusted-cosine"},
        {"method": "pearson"},
        {"method": "pearson", "unrated_as_zero": True},
    ],
    ids=str,
)
def test_pair_similarity_needs_no_build(db, method):
    db.ingest(reference.convert_to_frame(TABLE), refresh=False)
    expected = np.nan_to_num(reference.compute_similarities(TABLE, **method)[0])
    for a, b in [(0, 1), (3, 4), (5, 5), (6, 17), (19, 8)]:
        assert db.similarity(f"i{a:03}", f"i{b:03}", **method) == pytest.approx(expected[a, b], abs=1e-9)


def test_user_excluded_from_training_gets_recommendations(films):
    films.build(method="cosine", min_user_ratings=3)
    before = films.similar(1)
    films.rate("light", 1, 5)
    films.rate("light", 100, 5)
    films.build()
    assert films.similar(1) == before
    assert films.recommend("light")[0].source == "neighbours"


def test_rating_methods_reject_implicit_feedback(db):
    db.ingest(reference.convert_to_frame(TABLE)[["user_id", "item_id"]])
    calls = [lambda: db.build(method="pearson"), lambda: db.build(method="adjusted-cosine"), lambda: db.predict(1, 1)]
    for call in [*calls, lambda: db.similarity("i000", "i001", "pearson")]:
        with pytest.raises(recdb.InputError, match="ratings"):
            call()
    assert db.status().method == "ridge"
