from collections.abc import Callable
from pathlib import Path

import pytest

from recdb.ingest.formats import files


@pytest.fixture
def write_file(tmp_path: Path) -> Callable[..., Path]:
    """Return a function that writes text or bytes unchanged, and returns the path."""

    def write_file(content: str | bytes, name: str = "data.csv") -> Path:
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def small_batches(monkeypatch: pytest.MonkeyPatch) -> None:
    """Make a short file span many batches."""
    monkeypatch.setattr(files, "CHUNK_BYTES", 256)
