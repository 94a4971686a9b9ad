"""Scores, rankings and predicted ratings from a fitted model."""
