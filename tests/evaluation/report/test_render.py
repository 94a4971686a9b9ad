"""The HTML report, and the three evaluation commands."""

import json
import re
import sys
from html import escape

import pandas as pd
import pytest
from typer.testing import CliRunner

import recdb
from recdb.cli import app
from tests.conftest import SEEDS


def test_report_is_self_contained_and_shows_the_served_lists(films, tmp_path):
    page = films.report(tmp_path / "report.html").read_text("utf-8")
    assert "What the model learned" in page
    assert f"<td>{films.evaluate()[0].ndcg:.3f}</td>" in page
    assert {link[:26] for link in re.findall(r'(?:src|href)="(.*?)"', page)} == {"data:image/svg+xml;base64,"}
    assert page.count("<img") == 8
    counts = pd.read_csv(SEEDS / "ratings.csv", dtype=str).groupby("user_id").size()
    median_user = counts.sort_values(ascending=False, kind="stable").index[len(counts) // 2]
    best = films.recommend(median_user)[0]
    reason = films.titles([best.because_item_id])[best.because_item_id]
    assert re.search(
        rf"{re.escape(best.title)}</bdi>\s*<small>because of <bdi>{re.escape(reason)}",
        page.split("User C")[1].split("</li>")[0],
    )
    assert "secret" not in page


def test_report_escapes_item_ids_and_titles(db, tmp_path):
    item, title = "<u>tea</u>", "<script>{{ 7 * 7 }}</script> & $x^$"
    db.ingest(pd.DataFrame({"user_id": ["ann", "bob"], "item_id": [item, "milk"]}))
    db.ingest_items(pd.DataFrame({"item_id": ["milk"], "title": [title]}))
    page = db.report(tmp_path / "report.html").read_text("utf-8")
    assert "Accuracy could not be measured" in page
    for text in (item, title):
        assert escape(text) in page
        assert text not in page


def test_report_labels_users_without_their_ids(db, tmp_path):
    ratings = pd.read_csv(SEEDS / "ratings.csv", dtype=str)
    db.ingest(ratings.assign(user_id=ratings.user_id + "@example.org"))
    page = db.report(tmp_path / "report.html").read_text("utf-8")
    assert re.findall(r"<h3>(User .*?)</h3>", page) == ["User A", "User B", "User C", "User D"]
    assert "example.org" not in page


def test_unwritable_path_or_missing_extra_raises(films, tmp_path, monkeypatch):
    with pytest.raises(recdb.InputError, match="Cannot write"):
        films.report(tmp_path / "missing directory" / "report.html")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(recdb.RecdbError, match="'report' extra"):
        films.report(tmp_path / "report.html")


def test_evaluate_tune_and_report_commands(films, store, tmp_path):
    def run_command(*arguments):
        return CliRunner().invoke(app, [*arguments, "--db", store.address], catch_exceptions=False)

    table = run_command("evaluate", "--method", "ridge", "--method", "cosine", "-n", "5")
    assert table.stdout.split("\n")[0].split() == ["at", "5", "ridge", "cosine", "popular", "recent-popular"]
    assert "cosine beats" in table.stderr
    rows = json.loads(run_command("evaluate", "--split", "random", "--format", "json").stdout)
    assert [list(row) for row in rows] == [list(recdb.Score._fields)] * 2

    films.build(method="cosine")  # Tuning cannot improve on the defaults for this data.
    tuned = run_command("tune", "--split", "random", "--format", "json")
    run_command(*tuned.stderr.split("To use them: recdb ")[1].split())
    assert films.status().settings.items() >= json.loads(tuned.stdout)["settings"].items()

    run_command("report", "-o", str(tmp_path / "page.html"))
    assert (tmp_path / "page.html").read_text("utf-8").lstrip().startswith("<!doctype html>")
