"""Training and test splits, and ranking metrics."""
