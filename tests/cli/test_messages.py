"""Rewriting of Python keywords as flags."""

import logging

import pytest

import recdb
from recdb.cli.messages import rewrite_keywords
from tests.conftest import only_sqlite


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Lower `top` or `min_user_ratings`.", "Lower --top or --min-user-ratings."),
        ("`layout='wide'`", "--layout wide"),
        ("`missing=0`", "--missing 0"),
        ("`user='Customer ID'`", "--user 'Customer ID'"),
        ("`user=COL`", "--user COL"),
        ("`skip_invalid=True`, `include_seen=False`", "--skip-invalid, --no-include-seen"),
        ("Run `recdb build`, then `top`.", "Run `recdb build`, then --top."),
    ],
)
def test_option_keyword_becomes_its_flag(message, expected):
    assert rewrite_keywords(message) == expected


@pytest.mark.parametrize("message", ["top", "`colour='red'`", "the `items` view", "`a`top`b`", "`recdb build --top 1`"])
def test_other_text_is_unchanged(message):
    assert rewrite_keywords(message) == message


@only_sqlite
@pytest.mark.parametrize(
    ("line", "message", "expected"),
    [
        (
            "ingest a.csv",
            "`sync=True` `refresh=False` `from_` `address` `top`",
            "--sync --no-refresh --from --db --top",
        ),
        ("recommend 1", "`user` `items` `tags` `n`", "USER --items --tag -n"),
        ("similar 1", "`items` `n=5`", "`items` -n 5"),
    ],
)
def test_errors_and_log_lines_use_the_flags_of_the_running_command(run_command, monkeypatch, line, message, expected):
    def log_and_raise(*_arguments, **_keywords):
        logging.getLogger("recdb").info(message)
        raise recdb.InputError(message)

    monkeypatch.setattr(recdb.Database, line.split()[0], log_and_raise)
    assert run_command(line, exit_code=1).err == f"{expected}\nError: {expected}\n"
