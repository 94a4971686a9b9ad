"""Writes the format 0001 fixtures beside this file. Run it with release 0.2.0, on Python 3.14:

python generate.py postgresql://localhost/EMPTY_DATABASE
"""

import gzip
import json
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pandas as pd

import recdb

DIRECTORY = Path(__file__).parent


def fill_database(address):
    """Write every kind of row that the format has, and return the lists that it serves."""
    rows = [
        (f"u{user}", f"i{item}", 1 + user * item % 5, f"2024-01-{1 + (user + item) % 28:02}")
        for user in range(40)
        for item in range(16)
        if (user * user + item * (user % 5 + 1)) % 7 < 3
    ]
    rows += [("buyer", "i1", None, "2024-01-02"), ("buyer", "i1", None, "2024-01-20")]
    rows += [("buyer", "i2", 4, "2024-01-03"), ("buyer", "i2", None, "2024-01-21"), ("buyer", "i3", 2, None)]
    with recdb.connect(address) as db:
        db.ingest(pd.DataFrame(rows, columns=["user_id", "item_id", "rating", "rated_at"]), refresh=False)
        items = {"id": ["i1", "i2", "i5"], "title": ["One", "Two", "Five"], "tags": ["a|b", "b", ""]}
        db.ingest_items(pd.DataFrame(items | {"available": [True, True, False]}), refresh=False)
        db.build(top=6, half_life=20, neighbours=8)
        db.rate("u1", "new item", 5, at=datetime(2024, 2, 1))
        assert db.refresh().new_items == 1
        db.rate("u2", "i7", 5, at=datetime(2024, 2, 2))
        lists = {user: db.recommend(user, 8) for user in ("u1", "u2", "u3", "buyer", "nobody")}
        return lists | {"basket": db.recommend(items=["i1", "new item"], n=8)}


with tempfile.TemporaryDirectory() as directory:
    lists = fill_database(path := Path(directory, "recdb.db"))
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("VACUUM")
    (DIRECTORY / "sqlite.db.gz").write_bytes(gzip.compress(path.read_bytes()))
assert fill_database(sys.argv[1]) == lists
dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", "--schema=recdb", sys.argv[1]], text=True)
statements = "".join(line for line in dump.splitlines(keepends=True) if not line.startswith("\\"))
(DIRECTORY / "postgresql.sql.gz").write_bytes(gzip.compress(statements.encode()))
(DIRECTORY / "lists.json").write_text(json.dumps(lists) + "\n")
