"""Data directories, which are beside the package in a checkout and inside it in a wheel."""

from pathlib import Path


def get_resource_directory(name: str) -> Path:
    """Return the path of "migrations" or "seeds"."""
    package = Path(__file__).parent.parent
    return package / name if (package / name).is_dir() else package.parent / name
