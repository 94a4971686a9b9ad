"""Public data sets, read with no options, and the seed data."""

import runpy
from pathlib import Path

import pytest

from recdb.ingest import ReadOptions, read_catalogue, read_targets
from tests.ingest.helpers import read_checked_events, read_rows

SEEDS = Path(__file__).parents[2] / "seeds"


@pytest.mark.parametrize(
    ("path", "pairs", "users", "items", "is_rated"),
    [
        ("ml-latest-small", 100_836, 610, 9_724, True),
        ("movietweetings/ratings.dat", 100_000, 16_554, 10_506, True),
        ("ufmg/ratings.csv", 336_672, 34_105, 19_498, True),
        ("filmtrust/ratings.txt", 35_494, 1_508, 2_071, True),
        ("lastfm/user_artists.dat", 92_834, 1_892, 17_632, False),
        ("online-retail/by-day.zip", 265_220, 4_326, 3_649, False),
        ("book-crossing/BX-Book-Ratings.csv", 99_978, 9_424, 63_773, True),
        ("svd-checker/data_2.csv", 64_060, 3_740, 500, True),
    ],
)
def test_reads_events(real_data, path, pairs, users, items, is_rated):
    events = read_checked_events(real_data / path)
    assert len(set(zip(events.users.tolist(), events.items.tolist(), strict=True))) == pairs
    assert (len(events.user_ids), len(events.item_ids), events.ratings is not None) == (users, items, is_rated)


@pytest.mark.parametrize(
    ("path", "count", "item", "title"),
    [
        ("ml-latest-small/movies.csv", 9_742, "11", "American President, The (1995)"),
        ("movietweetings/movies.dat", 10_506, "0004936", "The Bank (1915)"),
        ("lastfm/artists.dat", 17_632, "1686", '"Weird Al" Yankovic'),
    ],
)
def test_reads_titles(real_data, path, count, item, title):
    catalogue = read_catalogue(real_data / path, ReadOptions())
    assert len(catalogue.item_ids) == count
    assert catalogue.titles[catalogue.item_ids.index(item)] == title


def test_reads_targets(real_data):
    targets = read_targets(real_data / "ufmg/targets.csv", ReadOptions())
    assert (len(targets.user_ids), targets.id_columns.column_names) == (77_276, ["UserId:ItemId"])


def test_simulation_reproduces_seed_ratings(tmp_path):
    runpy.run_path(str(SEEDS / "simulate.py"))["main"](tmp_path / "ratings.csv")
    assert read_rows(tmp_path / "ratings.csv") == read_rows(SEEDS / "ratings.csv")


def test_seed_ratings_reference_seed_films():
    events, films = read_checked_events(SEEDS / "ratings.csv"), read_catalogue(SEEDS / "films.csv", ReadOptions())
    assert set(events.item_ids.to_pylist()) == set(films.item_ids)
    assert (len(events.user_ids), set(events.ratings)) == (400, {1, 2, 3, 4, 5})
