"""Offline evaluation: fit on a training set, and measure accuracy on a held-out test set."""
