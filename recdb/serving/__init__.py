"""Read paths: stored lists, live scoring and predictions."""
