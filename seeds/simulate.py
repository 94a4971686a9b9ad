"""Simulate the demo's viewers. `python seeds/simulate.py [OUT.csv]` writes the same ratings every time."""

import csv
import random
import sys
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

SEEDS_DIRECTORY = Path(__file__).parent
SEED = 1
VIEWER_COUNT = 400
GENRES = ("Sci-Fi", "Fantasy", "Adventure", "Action", "Animation", "Crime", "Horror", "Romance", "Comedy", "Drama")
GENRES += ("Classic", "Family", "Thriller")
PREFERRED_GENRES = (*GENRES[:11], "Sci-Fi", "Action")  # Two genres have twice the probability.
END_DATE, DAY_COUNT = datetime(2025, 1, 1), 366
MIN_SESSION_LENGTH = 2
# Half of the ratings of these films are from the last days of the year: Dune, Die Hard, Frozen and Love Actually.
PEAK_DAYS_BY_FILM = {20: 10, 45: 14, 57: 30, 92: 14}


class Film(NamedTuple):
    id: int
    genres: list[str]  # the main one first
    series: str  # the title, for a film that is in no series


class Rating(NamedTuple):
    film: Film
    stars: int
    age_fraction: float  # of DAY_COUNT, before END_DATE


class Preferences(NamedTuple):
    favourite: str
    second: str
    disliked: str


DEMO_VIEWER, DEMO_PREFERENCES = 42, Preferences("Sci-Fi", "Sci-Fi", "Romance")


def read_films() -> list[Film]:
    """Return the rows of films.csv. A tag that is not a genre names a series."""
    films = []
    with (SEEDS_DIRECTORY / "films.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            tags = row["tags"].split("|")
            series = next((tag for tag in tags if tag not in GENRES), row["title"])
            films.append(Film(int(row["item_id"]), [tag for tag in tags if tag in GENRES], series))
    return films


def compute_affinity(film: Film, preferences: Preferences) -> float:
    """Return the viewer's affinity for the film's genres, between -1 and 1."""
    affinities = {preferences.disliked: -1.0, preferences.second: 0.6, preferences.favourite: 1.0}
    main, *others = (affinities.get(genre, 0.0) for genre in film.genres)
    return main or sum(others) / 2


def simulate_viewer(films: list[Film], preferences: Preferences, rng: random.Random) -> Iterator[tuple[Film, int]]:
    """Yield one viewer's (film, rating) pairs. The films of a series share one viewing decision and one bias."""
    activity, user_bias = rng.uniform(0.6, 1.25), rng.uniform(-0.4, 0.4)
    series_biases: dict[str, float | None] = {}
    for film in films:
        affinity = compute_affinity(film, preferences)
        is_sequel = film.series in series_biases
        if not is_sequel:
            is_seen = rng.random() < activity * (0.135 + 0.6 * max(affinity, 0))
            series_biases[film.series] = rng.uniform(-0.7, 0.7) if is_seen else None
        series_bias = series_biases[film.series]
        if series_bias is not None and (not is_sequel or rng.random() < 0.85):
            rating = 3.1 + 1.6 * affinity + user_bias + series_bias + rng.uniform(-0.5, 0.5)
            yield film, min(5, max(1, round(rating)))


def split_sessions(ratings: list[Rating]) -> Iterator[list[Rating]]:
    """Yield the ratings that share a timestamp: whole series of one main genre, or a peaking film alone."""
    for _, genre_ratings in groupby(ratings, lambda rating: rating.film.genres[0]):
        session: list[Rating] = []
        for rating in genre_ratings:
            if rating.film.id in PEAK_DAYS_BY_FILM and rating.age_fraction < 0.5:
                peak_fraction = PEAK_DAYS_BY_FILM[rating.film.id] / DAY_COUNT
                yield [rating._replace(age_fraction=2 * rating.age_fraction * peak_fraction)]
                continue
            if len(session) >= MIN_SESSION_LENGTH and rating.film.series != session[-1].film.series:
                yield session
                session = []
            session.append(rating)
        if session:
            yield session


def simulate_ratings(films: list[Film]) -> Iterator[tuple[int, int, int, str]]:
    """Yield the rows of ratings.csv. Only `random()` is used, because only its sequence is stable across versions."""
    rng = random.Random(SEED)
    for viewer in range(1, VIEWER_COUNT + 1):
        sampled = Preferences(
            *(PREFERRED_GENRES[int(rng.random() * len(PREFERRED_GENRES))] for _ in Preferences._fields)
        )
        preferences = DEMO_PREFERENCES if viewer == DEMO_VIEWER else sampled
        ratings = [Rating(film, stars, 1 - rng.random()) for film, stars in simulate_viewer(films, preferences, rng)]
        timestamps = {}
        for session in split_sessions(ratings):
            age = timedelta(minutes=1 + int(session[0].age_fraction * DAY_COUNT * 24 * 60))
            timestamps |= {rating.film.id: END_DATE - age for rating in session}
        for film, stars, _ in ratings:
            yield viewer, film.id, stars, timestamps[film.id].isoformat(" ")


def main(path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["user_id", "item_id", "rating", "rated_at"])
        writer.writerows(simulate_ratings(read_films()))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else SEEDS_DIRECTORY / "ratings.csv")
