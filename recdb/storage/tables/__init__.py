"""Statements on each group of tables."""
