"""Conversion and validation of cell values."""
