"""The built wheel, and the project's pytest configuration."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.helpers import ROOT


def test_wheel_runs_the_demo_without_a_writable_cache_directory(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    assert (site / "recdb/py.typed").exists()
    # Permissions do not restrict root, so a regular file blocks the creation of each cache directory.
    for package in [path for path in site.rglob("*") if path.is_dir()]:
        (package / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(site), "HOME": str(home)}
    script = f"import recdb.cli; assert recdb.__file__.startswith({str(site)!r}); recdb.cli.main()"
    output = subprocess.check_output([sys.executable, "-c", script, "demo"], cwd=tmp_path, env=environment, text=True)
    assert "The Empire Strikes Back" in output


@pytest.mark.parametrize(
    ("module", "statement", "expected_warning"),
    [
        ("recdb.example", "warnings.warn('example', DeprecationWarning)", "DeprecationWarning"),
        ("tests.example", "datetime.datetime.utcnow()", "DeprecationWarning"),
        ("recdb.example", "sqlite3.connect(':memory:')", "ResourceWarning"),
        ("recdb.example", "open(os.devnull)", "ResourceWarning"),
        ("third_party", "warnings.warn('example', DeprecationWarning)", None),
    ],
)
def test_warning_from_project_code_fails_a_test(tmp_path, module, statement, expected_warning):
    code = f"import datetime, gc, os, sqlite3, warnings; {statement}; gc.collect()"
    (path := tmp_path / "test_example.py").write_text(f"def test_example(): exec({code!r}, {{'__name__': {module!r}}})")
    command = [sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", "-p", "no:cacheprovider", path]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert process.returncode == (1 if expected_warning else 0), process.stdout
    assert (expected_warning or "1 passed") in process.stdout
