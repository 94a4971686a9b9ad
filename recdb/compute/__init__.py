"""Similarities, weights, rankings and predictions, computed from arrays. This package has no database access."""

from recdb.compute.vectors import cosine_similarity, pearson_correlation, preprocess

__all__ = ["cosine_similarity", "pearson_correlation", "preprocess"]
