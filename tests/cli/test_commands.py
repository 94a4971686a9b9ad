"""The commands, run from their command lines."""

import csv
import io
import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pandas as pd
import pytest

import recdb
from recdb.cli import app
from recdb.cli.data import print_ingest_summary
from recdb.cli.output import Format
from tests.conftest import SEEDS, only_sqlite


def test_ingest_then_similar_and_recommend(run_command):
    output = run_command(f"ingest {SEEDS / 'ratings.csv'}")
    assert "user: user_id" in output.out
    assert "Ratings of 3 and up count as likes" in output.err
    run_command(f"ingest --items {SEEDS / 'films.csv'}")
    assert "The Empire Strikes Back" in run_command("similar 1").out
    assert len(run_command("recommend 42 -n 30").out.splitlines()) == 31
    assert "Only" in run_command("similar 1 -n 500").err


def test_json_output_has_the_python_fields(films, run_command):
    def run_json_command(line):
        return json.loads(run_command(f"{line} --format json").out)

    assert run_json_command("recommend 42 -n 3 --tag Comedy") == [
        row._asdict() for row in films.recommend(42, 3, tags=["Comedy"])
    ]
    assert run_json_command("similar 1") == [row._asdict() | {"source": row.source} for row in films.similar(1)]
    assert run_json_command("similarity 1 2 --method pearson")["similarity"] == films.similarity(1, 2, "pearson")
    assert run_json_command("predict 42 1")["prediction"] == films.predict(42, 1)
    [explained] = run_json_command("recommend --items 1,2 -n 1 --explain")
    assert explained["contributions"] == [
        part._asdict() for part in films.explain(None, explained["item_id"], items=[1, 2])
    ]
    assert list(run_json_command("build --method cosine --min-similarity -0.5")["seconds"]) == [
        "read",
        "neighbours",
        "rank",
        "write",
    ]
    assert run_json_command("forget --user 42")["ratings_removed"] == run_json_command("status")["pending_changes"] > 0
    assert (run_json_command("refresh")["action"], run_json_command("migrate")["migrated"]) == ("build", False)


def test_predict_targets_keeps_id_columns_and_row_order(films, run_command, tmp_path):
    (tmp_path / "targets.csv").write_text("UserId:ItemId\n42:1\nwho:1\n42:1\n")
    output = run_command("predict --targets targets.csv --format csv")
    known, unknown = films.predict(42, 1), films.predict("who", 1)
    assert output.out == f"UserId:ItemId,Prediction\n42:1,{known}\nwho:1,{unknown}\n42:1,{known}\n"
    assert "1 of 3 predictions (33.3%)" in output.err


def test_stored_text_is_escaped(db, run_command, tmp_path):
    titles = ["=HYPERLINK(1)", "\x1b[2J[bold]red[/]\x9b", "two\nlines"]
    db.ingest_items(pd.DataFrame({"id": ["@a", "b", "c"], "title": titles}))
    db.ingest(pd.DataFrame({"user": ["-u"] * 3, "item": ["@a", "b", "c"], "rating": -1}))
    table = run_command("recommend new").out
    assert r"\x1b[2J[bold]red[/]\x9b" in table
    assert len(table.splitlines()) == 4
    assert list(csv.reader(io.StringIO(run_command("recommend new --format csv").out)))[1][:2] == [
        "'@a",
        "'=HYPERLINK(1)",
    ]
    assert [row["title"] for row in json.loads(run_command("recommend new --format json").out)] == titles
    run_command("export ratings out.csv")
    assert list(csv.reader(io.StringIO((tmp_path / "out.csv").read_text())))[1][:3] == ["'-u", "'@a", "-1"]


def test_error_is_one_line_without_traceback(films, run_command):
    errors = {
        "similar nothing": "'nothing'",
        "ingest nowhere.csv": "nowhere.csv",
        "ingest": "exactly one source",
        "recommend": "basket",
        "ingest --items films.csv --restore-forgotten": "--restore-forgotten apply to events",
        "build --top 0": "--top must be",
        "build --method magic": "--method must be 'ridge'",
        "recommend 42 -n -1": " -n must be",
        "predict 42": "USER ITEM",
        "build --factors 3": "--method svd",
        "similarity 1 2 --method svd": "cosine",
        "export secrets": "neighbours",
        "export ratings no/such/directory.csv": "Cannot write",
    }
    for line, expected_text in errors.items():
        output = run_command(line, exit_code=1)
        assert (output.out, output.err.count("\n")) == ("", 1)
        assert expected_text in output.err


def test_demo_does_not_modify_other_data(db, store, run_command, tmp_path):
    db.rate("real", "thing")
    for _ in range(2):
        assert "SELECT item_id, score FROM recommendations" in run_command("demo").out
    assert (tmp_path / "recdb-demo.db").exists()
    assert "holds other data" in run_command(f"demo --db {store.address}", exit_code=1).err
    assert db.status().ratings == 1


def test_every_command_has_an_example():
    for command in app.registered_commands:
        assert f"recdb {command.name}" in command.callback.__doc__


def test_ingest_shows_progress_on_a_terminal(tmp_path):
    controller, terminal = pty.openpty()
    command = [sys.executable, "-m", "recdb", "ingest", SEEDS / "ratings.csv", "--db", tmp_path / "recdb.db"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        terminal_output = b""
        with suppress(OSError):  # Linux raises EIO once the terminal is closed.
            while text := os.read(controller, 4096):
                terminal_output += text
        assert b"\x1b" not in process.stdout.read()
    os.close(controller)
    assert re.search(rb"\d:\d\d:\d\d\S* (?!Starting)[A-Z]", terminal_output)  # the elapsed time and a stage


def test_missing_extra_error_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(recdb.RecdbError, match=r"pip install .*\[postgres\]"):
        recdb.connect("postgres://localhost/shop")


@only_sqlite
def test_generated_flags_reach_the_library(db, store, run_command, tmp_path):
    (tmp_path / "log.csv").write_text("a,b,c\nx,u,5\ny,u,9\nx,v,bad\n")
    run_command("ingest log.csv --user 2 --item a --rating c --missing 9 --skip-invalid --no-refresh")
    assert [row[:3] for row in store.read_relation("ratings")] == [("u", "x", 5), ("u", "y", None)]
    assert db.status().build_id is None
    run_command("build --method cosine --top 3 --shrinkage 0.5 --include-seen")
    run_command("build --neighbours 4")
    assert db.status().settings.items() >= {"top": 3, "shrinkage": 0.5, "include_seen": True, "neighbours": 4}.items()
    run_command("build --no-include-seen")
    assert "include_seen" not in db.status().settings


def test_ingest_summary_lists_event_types(capsys):
    event_types = {"view": {"count": 1200, "role": "interest"}, "not_interested": {"count": 3, "role": "negative"}}
    summary = recdb.IngestSummary(rows=1203, event_types=event_types)
    print_ingest_summary(summary, Format.TABLE)
    assert capsys.readouterr().out.splitlines()[-3:] == [
        "event type      count  role",
        "view            1,200  interest",
        "not_interested      3  negative",
    ]
    print_ingest_summary(summary, Format.JSON)
    assert json.loads(capsys.readouterr().out)["event_types"] == event_types


def get_imported_packages(statement, *arguments):
    """Run `statement` in a new process with `arguments` in sys.argv, and return the packages that it imported."""
    script = f"import atexit, sys, recdb.cli; atexit.register(lambda: print(*sys.modules)); {statement}"
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    return {module.partition(".")[0] for module in output.splitlines()[-1].split()}


def test_help_does_not_import_slow_packages():
    packages = get_imported_packages("recdb.cli.main()", "--help")
    assert packages & {"typer", "numpy", "sqlalchemy", "pydantic", "pyarrow"} == {"typer"}


def test_stored_list_read_does_not_import_slow_packages(films, store):
    slow_packages = {"numba", "pandas", "alembic", "pyarrow", "scipy"}
    statement = "db = recdb.connect(sys.argv[1]); assert db.recommend(42) and db.similar(1)"
    assert get_imported_packages(statement, store.address) & {*slow_packages, "pydantic"} == set()
    # Typer itself imports pydantic to convert the arguments of a command.
    assert get_imported_packages("recdb.cli.main()", "recommend", "42", "--db", store.address) & slow_packages == set()


def test_bought_together_takes_a_cart(db, run_command):
    db.ingest(pd.DataFrame({"user_id": 1, "item_id": list("abcad"), "order_id": list("xxxyy")}))
    output = run_command("bought-together a b nothing --exclude d --format json")
    assert json.loads(output.out) == [db.get_bought_together(["a", "b"])[0]._asdict() | {"item_id": "c"}]
    assert "Ignored unknown items: nothing" in output.err
