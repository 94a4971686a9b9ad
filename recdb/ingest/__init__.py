"""Readers that turn files, frames and queries into validated arrays. They do not depend on the database schema.

`formats` opens a source as tables, `inference` assigns a role to each column, and `parsing` converts the values.
The imports are lazy, so that the command line can import `ReadOptions` without NumPy and pyarrow.
"""

from recdb.ingest.options import ReadOptions
lazy from recdb.ingest.catalogue import read_catalogue
lazy from recdb.ingest.events import read_events
lazy from recdb.ingest.formats.sources import Source
lazy from recdb.ingest.records import Catalogue, Events, Query, ReadStatistics, Targets
lazy from recdb.ingest.targets import read_targets

__all__ = [
    "Catalogue",
    "Events",
    "Query",
    "ReadOptions",
    "ReadStatistics",
    "Source",
    "Targets",
    "read_catalogue",
    "read_events",
    "read_targets",
]
