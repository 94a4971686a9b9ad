"""Utilities that every layer uses: identifiers, timestamps, index arithmetic, files and executors."""
