"""Dislikes, and the abnormal data that must not determine a model."""

import time

import numpy as np
import pandas as pd
import pytest

from tests import reference
from tests.conftest import only_sqlite
from tests.helpers import create_two_group_ratings, get_ids

pytestmark = only_sqlite


@pytest.fixture
def ratings():
    return reference.convert_to_frame(reference.create_random_table(0, users=100, items=40, density=0.2))


def test_dislikes_push_a_series_below_unrelated_items(db, store):
    db.ingest(create_two_group_ratings(5, 1))
    for item in ("a0", "a1"):
        db.rate("hater", item, 0.5)
    rows = db.recommend("hater", 20)
    assert set(get_ids(rows[-3:])) == {"a2", "a3", "a4"}
    assert sum(part.contribution for part in db.explain("hater", rows[-1].item_id)) == pytest.approx(rows[-1].score)
    assert store.execute("SELECT DISTINCT liking FROM recdb.likings WHERE user_id = 'hater'") == [(-0.5,)]


def test_well_supported_neighbour_beats_a_coincidence(db):
    rows = [(f"fan{user}", item) for user in range(4) for item in ("film", "hit")] + [("fan0", "obscure")]
    rows += [(f"other{user}", "hit") for user in range(200)]
    db.ingest(pd.DataFrame(rows, columns=["user", "item"]))
    assert get_ids(db.similar("film")) == ["hit", "obscure"]
    db.build(shrinkage=0)
    assert get_ids(db.similar("film")) == ["obscure", "hit"]


@pytest.mark.parametrize("outlier", [-1, 50, 999])
def test_one_mistyped_rating_changes_neither_threshold_nor_predictions(db, ratings, outlier):
    db.ingest(ratings.head(150))
    expected = db.predict("u002", "i005")
    db.rate("u001", "i005", outlier)
    assert db.build().like_from == 3
    assert db.predict("u002", "i005") == pytest.approx(expected, abs=0.7)


def test_zero_is_not_a_like_when_the_build_saw_no_rating(db, store, ratings):
    db.ingest(ratings[["user_id", "item_id"]])
    db.rate("critic", "i005", 0)
    assert {row.score for row in db.recommend("critic")} == {0}
    assert store.execute("SELECT liking FROM recdb.likings WHERE user_id = 'critic'") == [(0,)]


def test_one_new_event_does_not_decay_an_old_history(db, ratings):
    db.ingest(ratings.assign(timestamp=int(time.time()) - 700 * 86400 - 3600 * np.arange(len(ratings))), refresh=False)
    db.build(half_life=30)
    expected = get_ids(db.similar("i005", 3))
    db.rate("new", "i006", 5)
    db.build()
    assert get_ids(db.similar("i005", 3)) == expected != []


def test_crawler_relates_no_items(db, ratings):
    crawler = pd.DataFrame({"user_id": "crawler", "item_id": ["rare", *(f"page{index}" for index in range(3000))]})
    db.ingest(pd.concat([ratings, crawler, pd.DataFrame({"user_id": "real", "item_id": ["rare", "i005"]})]))
    assert get_ids(db.similar("rare")) == ["i005"]


def test_svd_has_fewer_factors_than_items(db, ratings):
    db.ingest(ratings, refresh=False)
    assert db.build(method="svd").neighbours > 100


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"like_from": 6}, "`like_from`"),
        ({"method": "svd", "factors": 40, "min_similarity": 0.99, "min_support": 500}, "`factors=40`"),
        ({"min_support": 500}, "`min_support=500`"),
    ],
)
def test_build_without_neighbours_says_why(db, ratings, caplog, options, expected):
    assert db.ingest(ratings).refresh.build.warnings == []
    [warning] = db.build(**options).warnings
    assert expected in warning
    assert warning in caplog.messages


def test_build_on_one_item_per_user_says_why(db):
    [warning] = db.ingest(pd.DataFrame({"user": range(20), "item": [1, 2] * 10})).refresh.build.warnings
    assert "no user has two items" in warning
