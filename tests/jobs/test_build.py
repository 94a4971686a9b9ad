"""Full builds: determinism, options and the like threshold."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import recdb
from tests import reference
from tests.conftest import SEEDS, Store
from tests.helpers import (
    create_two_group_ratings,
    get_ids,
)


@pytest.mark.parametrize("method", recdb.settings.METHODS)
def test_build_is_independent_of_database_and_ingest_order(db, store, tmp_path, method):
    frame = reference.convert_to_frame(reference.create_random_table(1, users=80, items=70)).replace(
        {"i007": "é", "i008": "Z", "i009": "😀", "i010": "\uff5a"}
    )
    with recdb.connect(tmp_path / "reference.db") as reference_db:
        reference_db.ingest(frame, refresh=False)
        reference_db.build(method=method, neighbours=8, threads=1)
    shuffled = frame.sample(frac=1, random_state=0)
    for part in np.array_split(np.arange(len(frame)), [5, 40]):  # The order of keys now differs from that of ids.
        db.ingest(shuffled.iloc[part], refresh=False)
    db.build(method=method, neighbours=8, threads=3)
    assert store.read_model() == Store(tmp_path / "reference.db").read_model()
    assert all(store.read_relation(relation) for relation in ("neighbours", "weights", "recommendations", "popular"))


@pytest.mark.parametrize("method", recdb.settings.METHODS)
@pytest.mark.parametrize("rating", [0, 4])
def test_build_succeeds_with_a_single_rating(db, method, rating):
    db.rate("u", "i", rating)
    db.build(method=method)
    assert (db.recommend("u"), db.similar("i"), get_ids(db.recommend("v")), db.predict("v", "i")) == (
        [],
        [],
        ["i"],
        rating,
    )


@pytest.mark.parametrize("method", ["ridge", "cosine"])
@pytest.mark.parametrize(
    ("high_rating", "low_rating"), [(5, 1), (4, 2), (10, 0), (8, 4), (10, -10), (2.5, -0.5), (1, 0), (1, -1)]
)
def test_disliked_item_does_not_contribute_to_scores(db, high_rating, low_rating, method):
    db.ingest(create_two_group_ratings(high_rating, low_rating), refresh=False)
    assert low_rating < db.build(method=method).like_from <= high_rating
    scored_items = {row.item_id for row in db.recommend("critic") if row.source == "neighbours"}
    assert scored_items - {"disliked"} == {"a1", "a2", "a3", "a4"}


@pytest.mark.parametrize("max_count", [8, 60, 300_000])
def test_like_threshold_is_one_for_play_counts(db, max_count):
    frame = pd.read_csv(SEEDS / "ratings.csv")
    frame["rating"] = np.minimum(np.random.default_rng(0).zipf(1.9, len(frame)), max_count)
    assert db.ingest(frame).refresh.build.like_from == 1


def test_like_threshold_ignores_an_outlier(films):
    films.rate("outlier", 1, 555)
    assert films.build().like_from == 3


def test_like_from_sets_the_like_threshold(db):
    db.ingest(create_two_group_ratings(5, 2))
    assert db.build(like_from=2).like_from == 2
    assert "b1" in {row.item_id for row in db.recommend("critic") if row.source == "neighbours"}


def test_options_persist_until_method_is_passed(films):
    films.build(method="svd", factors=5, top=3)
    assert (
        films.build(neighbours=4).settings.items() >= {"method": "svd", "factors": 5, "top": 3, "neighbours": 4}.items()
    )
    assert films.build(method="svd").settings.items() >= {"factors": 50, "neighbours": 50}.items()


def test_half_life_decays_old_events(db, store):
    start, end = datetime(2020, 1, 1), datetime(2020, 1, 1) + timedelta(days=20)
    rows = [(f"old{n}", item, start) for n in range(3) for item in ("vinyl", "tape")]
    rows += [("young", "stream", end), ("young", "podcast", end), ("me", "vinyl", start), ("me", "stream", end)]
    db.ingest(pd.DataFrame([*rows, ("clock error", "other", datetime(2200, 1, 1))], columns=["user", "item", "time"]))
    assert (db.recommend("me")[0].item_id, db.recommend("new")[0].item_id) == ("tape", "vinyl")
    db.build(half_life=10)
    assert db.recommend("me")[0].item_id == "podcast"
    assert dict(store.execute("SELECT item_id, score FROM recdb.popular")) == pytest.approx(
        {"stream": 2, "vinyl": 1, "podcast": 1, "other": 1, "tape": 0.75}
    )
    assert store.execute("SELECT liking FROM recdb.likings WHERE user_id = 'me' ORDER BY 1") == [(0.25,), (1,)]
