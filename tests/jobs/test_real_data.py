"""Public data sets with known answers."""

import json

import pandas as pd
import pytest

import recdb
from recdb.compute import preprocess


@pytest.mark.parametrize(
    ("path", "counts"),
    [
        ("ml-latest-small/ratings.csv", (100_836, 610, 9_724)),
        ("movietweetings/ratings.dat", (100_000, 16_554, 10_506)),
        ("ufmg/ratings.csv", (336_672, 34_105, 19_498)),
        ("filmtrust/ratings.txt", (35_494, 1_508, 2_071)),
        ("lastfm/user_artists.dat", (92_834, 1_892, 17_632)),
        ("online-retail/by-day.zip", (265_220, 4_326, 3_649)),
        ("book-crossing/BX-Book-Ratings.csv", (99_978, 9_424, 63_773)),
        ("svd-checker/data_2.csv", (64_060, 3_740, 500)),
    ],
)
def test_data_set_ingests_without_options(db, real_data, path, counts):
    summary, status = db.ingest(real_data / path, refresh=False), db.status()
    assert (status.ratings, status.users, status.items) == counts
    assert summary.rows == summary.new + summary.repeated + sum(summary.skipped.values())


def test_star_wars_neighbours_are_its_sequels(db, real_data):
    db.ingest(real_data / "ml-latest-small")
    assert [row.title[:21] for row in db.similar(260, 2)] == ["Star Wars: Episode V ", "Star Wars: Episode VI"]


def test_svd_and_cosine_match_known_results(db, store, real_data):
    directory = real_data / "svd-checker"
    cases = json.loads((directory / "cases.json").read_text())
    for name in ("data_1.csv", "data_2.csv"):
        db.ingest(directory / name, sync=True, force=True, refresh=False)
        for case in (case for case in cases["similar"] if case["file"] == name):
            db.build(
                method="svd", factors=case["factors"], min_user_ratings=case["min_user_ratings"], neighbours=case["n"]
            )
            assert [row.item_id for row in db.similar(case["item"], case["n"])] == case["expected"]
        for case in (case for case in cases["cosine"] if case["file"] == name):
            assert db.similarity(case["a"], case["b"]) == pytest.approx(case["expected"], abs=1e-6)


def test_recommendations_and_preprocess_match_known_results(real_data):
    directory = real_data / "svd-checker"
    cases = json.loads((directory / "cases.json").read_text())
    for case in cases["similar"]:
        arguments = (case[name] for name in ("item", "n", "min_user_ratings", "factors"))
        assert recdb.recommendations(directory / case["file"], *arguments) == case["expected"]
    for case in cases["users_kept"]:
        assert (
            len(preprocess(pd.read_csv(directory / case["file"], index_col=0), case["min_user_ratings"]))
            == case["expected"]
        )
