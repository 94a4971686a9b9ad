"""Inference of a table's header, layout and column roles."""
