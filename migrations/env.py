"""Runs the revisions and installs the current views, for recdb's own commands and for `alembic`."""

from typing import Any

from alembic import context
from alembic.util import CommandError

from recdb.errors import RecdbError
from recdb.storage.addresses import create_backend
from recdb.storage.backend import Backend
from recdb.storage.schema import VERSION_TABLE, exists_in_dialect, metadata
from recdb.storage.sql import install_views
from recdb.version import FORMAT_VERSION


def run_migrations(backend: Backend) -> None:
    with backend.open_migration_transaction() as connection:

        def include_object(element: Any, _name: Any, kind: str, is_reflected: bool, counterpart: Any) -> bool:
            if is_reflected:  # Tables that a user has added beside ours must not be dropped.
                return kind != "table" or counterpart is not None
            return exists_in_dialect(element, connection.dialect.name)

        def install_views_at_head(heads: Any, **_details: Any) -> None:
            if heads == {FORMAT_VERSION}:
                install_views(connection)

        context.configure(
            connection=connection,
            target_metadata=metadata,
            version_table=VERSION_TABLE,
            include_object=include_object,
            on_version_apply=install_views_at_head,
            transactional_ddl=True,
        )
        context.run_migrations()


if "backend" in context.config.attributes:
    run_migrations(context.config.attributes["backend"])
else:
    arguments = context.get_x_argument(as_dictionary=True)
    address = arguments.get("db") or context.config.get_main_option("sqlalchemy.url")
    try:
        run_migrations(create_backend(address, arguments.get("schema")))
    except RecdbError as error:
        raise CommandError(str(error)) from None
