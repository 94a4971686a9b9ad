"""`evaluate`: the split, the relevant items, and agreement with the lists that a build serves."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import recdb
from recdb.common import executor
from recdb.compute.validation import holdout
from recdb.settings import METHODS
from tests.conftest import SEEDS, only_sqlite

SEED_RATINGS = pd.read_csv(SEEDS / "ratings.csv", dtype={"user_id": str, "item_id": str})

# Milk co-occurs with tea, and the more popular beer with nothing. In the test set, Cat rates milk and Dan beer.
TRAINING_PAIRS = [("ann", "tea"), ("ann", "milk"), ("bob", "tea"), ("bob", "milk"), ("cat", "tea"), ("dan", "tea")]
TRAINING_PAIRS += [(user, "beer") for user in ("eve", "fay", "gus")]


def create_shop_ratings(cat_on_milk=5, dan_on_beer=1):
    test_rows = [("cat", "milk", cat_on_milk, "2024-06-01"), ("dan", "beer", dan_on_beer, "2024-06-01")]
    rows = [(*pair, 5, "2024-01-01") for pair in TRAINING_PAIRS] + test_rows
    return pd.DataFrame(rows, columns=["user_id", "item_id", "rating", "rated_at"])


def clear_timings(scores):
    return [score._replace(build_seconds=0) for score in scores]


def test_scores_match_values_calculated_for_a_tiny_dataset(db, caplog):
    db.ingest(create_shop_ratings())
    ridge, popular, recent = db.evaluate(n=2)
    assert [score.method for score in (ridge, popular, recent)] == ["ridge", "popular", "recent-popular"]
    assert (ridge.split, ridge.users) == ("time", 1)  # Dan's dislike is not a relevant item.
    assert (ridge.ndcg, ridge.precision, ridge.recall, ridge.hit_rate) == (1, 0.5, 1, 1)
    assert (ridge.coverage, ridge.fallback_share, popular.fallback_share) == (2 / 3, 0.5, 1)
    assert (popular.ndcg, ridge.gain) == pytest.approx((0.63093, 0.36907), abs=1e-5)
    assert (ridge.rmse, ridge.mae) == pytest.approx((8**0.5, 2))  # If Dan's 1 leaked, predictions would be below 5.
    assert "unreliable" in caplog.text
    assert "too little data" in ridge.describe_gain("ridge")


def test_include_seen_keeps_training_items_in_the_list(db):
    db.ingest(create_shop_ratings())
    assert db.evaluate(n=3, include_seen=True)[1].ndcg == 0.5  # tea, beer, milk


def test_include_seen_with_a_random_split_logs_a_warning(films, caplog):
    films.evaluate(split="random", include_seen=True)
    assert "tests no repeat events" in caplog.text


def test_unavailable_item_is_neither_ranked_nor_relevant(db, store):
    db.ingest(create_shop_ratings(dan_on_beer=5))
    assert db.evaluate()[0].users == 2
    store.execute("UPDATE recdb.items SET available = false WHERE item_id = 'beer'")
    popular = db.evaluate()[1]
    assert (popular.users, popular.ndcg) == (1, 1)


@pytest.mark.parametrize("options", [{"half_life": 60}, {"method": "pearson"}], ids=str)
def test_scores_equal_those_of_a_build_on_the_training_set_alone(db, tmp_path, options):
    cutoff = SEED_RATINGS.rated_at.sort_values().iloc[int(0.8 * len(SEED_RATINGS)) - 1]
    training, test = SEED_RATINGS[SEED_RATINGS.rated_at <= cutoff], SEED_RATINGS[SEED_RATINGS.rated_at > cutoff]
    test = test.assign(rating=test.rating * 2)  # A leak would move the like threshold and the biases.
    db.ingest(pd.concat([training, test]), refresh=False)
    score = db.evaluate(**options)[0]

    relevant = test[(test.rating >= 3) & test.user_id.isin(training.user_id)].groupby("user_id").item_id.agg(set)
    with recdb.connect(tmp_path / "training.db") as training_db:
        training_db.ingest(training, refresh=False)
        training_db.build(**options)
        hit_counts = [
            len(items & {row.item_id for row in training_db.recommend(user)}) for user, items in relevant.items()
        ]
        errors = training_db.predict_many(test[["user_id", "item_id"]]).prediction.to_numpy() - test.rating.to_numpy()
    assert (score.users, score.precision) == (len(relevant), pytest.approx(np.mean(hit_counts) / 10))
    assert score.rmse == pytest.approx(np.sqrt(np.mean(errors**2)), abs=1e-4)


def test_every_method_beats_popularity_and_leaves_the_database_unchanged(films, store):
    before = store.read_model(), store.read_relation("builds")
    scores = films.evaluate("all")
    assert [score.method for score in scores] == [*METHODS, "popular", "recent-popular"]
    assert all(0 < score.gain_low < score.gain < score.gain_high for score in scores[: len(METHODS)])
    assert (store.read_model(), store.read_relation("builds")) == before


def test_default_settings_are_those_of_the_current_build(films):
    overridden = films.evaluate("cosine", neighbours=3)
    films.build(method="cosine", neighbours=3)
    assert clear_timings(films.evaluate()) == clear_timings(overridden) != clear_timings(films.evaluate(neighbours=30))


def test_random_split_of_undated_events_depends_only_on_the_seed(db, tmp_path):
    purchases = SEED_RATINGS[["user_id", "item_id"]]
    db.ingest(purchases, refresh=False)
    scores = clear_timings(db.evaluate("all"))
    assert [(score.method, score.split, score.rmse) for score in scores] == [
        (method, "random", None) for method in ("ridge", "cosine", "svd", "popular")
    ]
    assert db.evaluate(seed=1)[0].ndcg != scores[0].ndcg
    with recdb.connect(tmp_path / "shuffled.db") as shuffled:
        shuffled.ingest(purchases.sample(frac=1, random_state=0), refresh=False)
        assert clear_timings(shuffled.evaluate())[0] == scores[0]
    with pytest.raises(recdb.InputError, match="`split='random'`"):
        db.evaluate(split="time")


@pytest.mark.parametrize(
    "times", ["2024-01-01", 1_700_000_000 + SEED_RATINGS.user_id.astype(int)], ids=["constant", "per-user"]
)
def test_time_split_without_test_users_falls_back_to_random(db, times):
    db.ingest(SEED_RATINGS.assign(rated_at=times), refresh=False)
    assert db.evaluate()[0].split == "random"


def test_test_users_are_sampled_above_max_users(films, monkeypatch):
    monkeypatch.setattr(holdout, "MAX_USERS", 100)
    assert {score.users for score in films.evaluate()} == {100}


def test_insufficient_data_raises_input_error(db):
    db.migrate()
    with pytest.raises(recdb.InputError, match="no ratings"):
        db.evaluate()
    db.rate("ann", "tea")
    with pytest.raises(recdb.InputError, match="0 users"):
        db.evaluate()


def test_invalid_option_raises_input_error_naming_it(db):
    db.ingest(create_shop_ratings(), refresh=False)
    for name, value in {"n": 0, "seed": -1, "split": "user", "method": "magic", "colour": 1, "threads": 0}.items():
        with pytest.raises(recdb.InputError, match=name):
            db.evaluate(**{name: value})


def test_method_specific_option_applies_only_to_that_method(films):
    low_rank, high_rank = (films.evaluate(["ridge", "svd"], factors=factors) for factors in (2, 20))
    assert low_rank[0].ndcg == high_rank[0].ndcg
    assert low_rank[1].ndcg != high_rank[1].ndcg


@only_sqlite
@pytest.mark.parametrize("command", ["evaluate", "tune"])
def test_threads_limits_every_thread_pool(films, command, monkeypatch):
    pool_sizes = set()

    def create_pool(max_workers, **options):
        pool_sizes.add(max_workers)
        return ThreadPoolExecutor(max_workers, **options)

    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    monkeypatch.setattr(executor, "ThreadPoolExecutor", create_pool)
    getattr(films, command)(threads=1)
    assert pool_sizes == {1}


def test_options_module_does_not_import_numpy():
    script = "import sys, recdb.evaluation.options; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
