"""`tune`: the selected settings, reuse of neighbour searches, and isolation from the test set."""

import numpy as np
import pandas as pd
import pytest

import recdb
from recdb.evaluation import tuning
from tests.conftest import SEEDS


def create_drifting_events():
    """Return events of two user groups whose preferred items drift over a year."""
    rng = np.random.default_rng(0)
    users, days = rng.integers(200, size=6000), rng.uniform(0, 360, 6000)
    items = (days / 12 + rng.normal(0, 6, 6000)).astype(int) * 2 + users % 2
    return pd.DataFrame({"user_id": users, "item_id": items, "timestamp": (1.6e9 + days * 86400).astype(int)})


def test_half_life_is_selected_applied_and_persisted(db):
    rng = np.random.default_rng(0)
    users, days = rng.integers(200, size=12000), rng.uniform(0, 360, 12000)
    interests = rng.integers(12, size=(200, 5))[users, (days + users % 120).astype(int) // 120]  # Each lasts 120 days.
    items, times = interests * 40 + rng.integers(40, size=12000), (1.6e9 + days * 86400).astype(int)
    db.ingest(pd.DataFrame({"user_id": users, "item_id": items, "timestamp": times}), refresh=False)
    db.build(method="cosine")  # Ridge fits its own decay.
    result = db.tune(apply=True)
    assert result.applied
    assert result.settings["half_life"] > 0
    assert result.ndcg > 1.2 * result.current_ndcg
    assert db.evaluate()[0].ndcg == result.ndcg
    db.rate(1, 2)
    db.refresh()
    assert db.build().settings.items() >= result.settings.items()


def test_search_does_not_depend_on_the_test_set(db, tmp_path):
    events = create_drifting_events().drop_duplicates(["user_id", "item_id"]).sort_values("timestamp").assign(rating=5)
    db.ingest(events, refresh=False)
    events.iloc[-len(events) // 6 :, -1] = 1
    with recdb.connect(tmp_path / "modified_db.db") as modified_db:
        modified_db.ingest(events, refresh=False)
        original, modified = db.tune(), modified_db.tune()
    assert (original.settings, original.trials) == (modified.settings, modified.trials)
    assert original.ndcg != modified.ndcg


def test_trials_share_one_neighbour_search_and_leave_the_database_unchanged(films, store, monkeypatch):
    films.build(regularisation=100)  # Tuning cannot improve on the defaults for this data.
    searches, search, before = [], tuning.start_fit, store.read_relation("builds")
    monkeypatch.setattr(tuning, "start_fit", lambda *call: searches.append(call) or search(*call))
    result = films.tune(split="random")
    assert (len(searches), result.applied, store.read_relation("builds")) == (1, False, before)
    assert result.trials > 8
    assert result.ndcg > result.current_ndcg > result.popular_ndcg


@pytest.mark.parametrize("method", ["pearson", "svd"])
def test_other_methods_can_be_tuned(tmp_path, method):
    with recdb.connect(tmp_path / "films.db") as db:
        db.ingest(SEEDS / "ratings.csv")
        result = db.tune(method=method, split="random", apply=True)
        assert (db.status().method, db.evaluate(split="random")[0].ndcg) == (method, result.ndcg)


def test_budget_limits_the_trials_and_is_validated(films):
    result = films.tune(budget=1e-9)
    assert (result.trials, result.settings) == (1, {"method": "ridge"})
    for budget in (0, float("nan"), "long"):
        with pytest.raises(recdb.InputError, match="`budget`"):
            films.tune(budget=budget)
