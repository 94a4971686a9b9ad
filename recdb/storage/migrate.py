"""Migration of a database to this release's format."""

import threading
from contextlib import suppress

lazy from alembic import command
lazy from alembic.config import Config

from recdb.common.resources import get_resource_directory
from recdb.errors import NotBuiltError
from recdb.storage.backend import Backend, OlderFormatError

_alembic_lock = threading.Lock()  # Alembic keeps the running migration in module globals.


def migrate_database(backend: Backend, create: bool = True) -> bool:
    """Create or upgrade the schema, and return whether it changed. Without `create`, an empty database is an error."""
    with suppress(OlderFormatError, *([NotBuiltError] if create else [])):
        backend.fetch_raw("SELECT 1")  # Opening a connection checks the format version.
        return False
    config = Config(attributes={"backend": backend})
    config.set_main_option("script_location", str(get_resource_directory("migrations")).replace("%", "%%"))
    with _alembic_lock:
        command.upgrade(config, "head")
    return True
