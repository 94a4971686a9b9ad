"""The examples in the README and the docs run, and the documented queries agree with Python."""

import re
import shutil
import subprocess
from contextlib import ExitStack, closing

import pytest
import typer.main

import recdb
from recdb.cli import app
from tests.conftest import SEEDS
from tests.helpers import ROOT, get_ids, get_search_path

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DOCUMENTATION = "\n".join(page.read_text() for page in PAGES)


def extract_code_blocks(text):
    return re.findall(r"^```(sh|python|sql)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def get_documented_query(heading):
    return extract_code_blocks((ROOT / "docs/sql.md").read_text().split(f"## {heading}\n")[1])[0][1]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_code_blocks(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(films, store, page, tmp_path, monkeypatch):
    for name in ("ratings.csv", "films.csv"):
        shutil.copy(SEEDS / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RECDB_URL", store.address)
    monkeypatch.setenv("PATH", get_search_path())
    namespace = {}
    with closing(store.connect()) as connection, ExitStack() as stack:
        for language, code in extract_code_blocks(page.read_text()):
            if language == "python":
                exec(code, namespace)
                if "db" in namespace:  # An example may keep its connection open for the next one.
                    stack.callback(namespace["db"].close)
            elif language == "sh":
                subprocess.run(["bash", "-ec", code], check=True)
            elif store.is_postgres or not code.startswith("-- Postgres\n"):
                for statement in code.split(";\n")[:-1]:
                    cursor = connection.execute(statement)
                    assert not cursor.description or cursor.fetchall()


@pytest.mark.parametrize("options", [{}, {"method": "cosine", "half_life": 90}], ids=str)
def test_documented_queries_agree_with_python(films, store, options):
    films.build(**options)
    popular = store.execute(get_documented_query("An unknown user"))
    assert [row[0] for row in popular] == [row.item_id for row in films.recommend("nobody")]
    store.execute(
        "INSERT INTO recdb.events (user_id, item_id, event_type) VALUES ('nobody', ?, 'purchase')", popular[0][0]
    )
    assert get_ids(store.execute(get_documented_query("An unknown user"))) == get_ids(films.recommend("nobody"))
    items, scores = zip(*store.execute(get_documented_query("A basket")), strict=True)
    assert list(items) == get_ids(films.recommend(items=[1, 19]))
    assert list(scores) == pytest.approx([row.score for row in films.recommend(items=[1, 19])], rel=1e-5)


LOOKUP_QUERIES = [
    *map(get_documented_query, ["An item's neighbours", "A basket", "Bought together"]),
    "SELECT * FROM recdb.trending WHERE days = 7 ORDER BY rank LIMIT 10",
    "SELECT * FROM recdb.priors WHERE item_id = '1'",
    *(
        f"SELECT * FROM recdb.{name} WHERE user_id = '42'"
        for name in ("recommendations", "live_recommendations", "buy_again")
    ),
    *(
        f"SELECT * FROM recdb.{relation} WHERE {column} IN (SELECT tag FROM recdb.item_tags WHERE item_id = '1')"
        for relation, column in [("recommendations", "user_id"), ("neighbours", "item_id"), ("weights", "from_item_id")]
    ),
]
# A scan of these reads one user's intermediate rows, or the few dozen parameters of the build.
SMALL_INPUTS = (
    r"^SCAN (\(subquery|list VIRTUAL|pairs|ranked|summed|fitted|history|inputs|sources|extra|listed|parts|candidates"
    r"|scored|totals|variants|explained)|build_parameters"
)


def test_lookups_use_an_index(films, store):
    with closing(store.connect()) as connection:
        if store.is_postgres:  # The planner prefers sequential scans for tables this small.
            connection.execute("SET enable_seqscan = off")
        explain = "EXPLAIN " if store.is_postgres else "EXPLAIN QUERY PLAN "
        steps = [row[-1] for query in LOOKUP_QUERIES for row in connection.execute(explain + query)]
    scans = [step for step in steps if re.search(r"Seq Scan|^SCAN|AUTOMATIC|BLOOM|\(build_id=\?\)", step)]
    assert [step for step in scans if not re.search(SMALL_INPUTS, step)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked_path = page.parent / target if target else page
        assert linked_path.exists()
        if anchor:
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
                for heading in re.findall(r"^#+ (.*)", linked_path.read_text(), re.MULTILINE)
            ]


def contains_token(text, token):
    """Return whether `token` occurs whole: "--items" and "--item-id" do not contain "--item"."""
    return re.search(rf"(?<![\w-]){re.escape(token)}(?![\w-])", text) is not None


def test_contains_token_rejects_substrings():
    assert contains_token("Pass `--item COL`.", "--item")
    assert not contains_token("--items --item-id --no--item", "--item")
    assert not contains_token("--no-refresh", "-n")
    assert not contains_token("recdb similarity", "recdb similar")


def test_every_command_and_flag_is_documented():
    commands = typer.main.get_command(app).commands
    tokens = {f"recdb {name}" for name in commands}
    tokens |= {
        flag for command in commands.values() for option in command.params for flag in option.opts if flag[0] == "-"
    }
    assert {token for token in tokens if not contains_token(DOCUMENTATION, token)} == set()


def test_every_public_method_is_documented():
    documented = set(re.findall(r"(\w+)\(", (ROOT / "docs/python.md").read_text()))
    assert {name for name in vars(recdb.Database) if not name.startswith("_")} - documented == set()
