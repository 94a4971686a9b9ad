"""Readers that open each source format as a `Table`."""
