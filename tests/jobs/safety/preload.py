"""Imported once by the fork server, so that each child process starts with the numba kernels loaded."""

import recdb.cli
from tests.conftest import SEEDS

with recdb.connect(":memory:") as db:
    db.ingest(SEEDS / "ratings.csv")
    db.rate("1", "a new item", 5)
    db.refresh()
    db.recommend(items=["1"])
