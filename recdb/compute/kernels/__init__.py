"""Compiled building blocks: sparse matrices, heaps and Gram matrix tiles."""
