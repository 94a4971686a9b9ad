"""Argument validation in the public API."""

import numpy as np
import pandas as pd
import pytest

import recdb
from tests.conftest import SEEDS
from tests.helpers import (
    create_two_group_ratings,
)


def test_read_before_first_build_raises_not_built_error(db):
    db.rate("u", "i")
    for read in (
        lambda: db.recommend("u"),
        lambda: db.similar("i"),
        lambda: db.recommend_many(["u"]),
        lambda: db.predict("u", "i"),
    ):
        with pytest.raises(recdb.NotBuiltError, match="recdb build"):
            read()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda db: db.similar("nothing"), "'nothing'"),
        (lambda db: db.explain(42, "nothing"), "'nothing'"),
        (lambda db: db.recommend(), "user"),
        (lambda db: db.recommend(42, -1), "`n`"),
        (lambda db: db.recommend(42, "10"), "`n`"),
        (lambda db: db.recommend("a\0b"), "user id"),
        (lambda db: db.rate(pd.NA, 1), "user id"),
        (lambda db: db.recommend(np.array([1, 2])), "user id"),
        (lambda db: db.recommend_many(create_two_group_ratings(5, 1)), "user id"),
        (lambda db: db.rate(1, 1, at=pd.NaT), "`at`"),
        (lambda db: db.build(top=20.0), "`top`"),
        (lambda db: db.export("ratings", None), "path"),
        (lambda db: db.evaluate("cosine", factors=3), "`factors`.*svd"),
        (lambda db: db.rate(1, "", 3), "item id"),
        (lambda db: db.rate(1, 1, float("nan")), "`rating`"),
        (lambda db: db.rate(1, 1, "good"), "`rating`"),
        (lambda db: db.build(colour="red"), "'colour'"),
        (lambda db: db.build(method="magic"), "`method`.*'magic'"),
        (lambda db: db.build(factors=3), "`factors`.*svd"),
        (lambda db: db.build(method="cosine", unrated_as_zero=True), "`unrated_as_zero`.*pearson"),
        (lambda db: db.build(top=0), "`top`"),
        (lambda db: db.build(threads=0), "`threads`"),
        (lambda db: db.build(half_life=float("inf")), "`half_life`"),
        (lambda db: db.build(min_user_ratings=999), "min.user.ratings"),
        (lambda db: db.forget(), "user.*item"),
        (lambda db: db.ingest(SEEDS / "ratings.csv", colour="red"), "'colour'"),
    ],
)
def test_invalid_argument_raises_error_that_names_it(tmp_path, call, message):
    with recdb.connect(tmp_path / "recdb.db") as db:
        db.ingest(create_two_group_ratings(5, 1))
        with pytest.raises(recdb.RecdbError, match=message):
            call(db)
