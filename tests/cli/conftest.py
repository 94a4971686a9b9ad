"""A fixture that runs commands in the test process."""

import shlex
import sys

import pytest

from recdb.cli import main


@pytest.fixture
def run_command(store, capsys, monkeypatch, tmp_path):
    """A function that runs a command line on `store`, checks its exit code, and returns the captured output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RECDB_URL", store.address)

    def run_command(line, exit_code=0):
        monkeypatch.setattr(sys, "argv", ["recdb", *shlex.split(line)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        output = capsys.readouterr()
        assert (exit_info.value.code or 0) == exit_code, output.err
        return output

    return run_command
