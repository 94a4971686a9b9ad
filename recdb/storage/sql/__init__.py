"""The current views, triggers and functions, as Mako templates that share recdb's Python constants.

Migrations change tables only. `install_views` runs after them, in the same transaction, so each definition exists once.
In a template, a semicolon and a blank line end a statement, unless the next line is indented.
"""

import re
from pathlib import Path

from mako.lookup import TemplateLookup
from mako.template import Template
from sqlalchemy import Connection

from recdb.common import event_roles, history_constants
from recdb.common.event_rows import UNTYPED, Origin
from recdb.common.identifiers import MAX_ID_BYTES
from recdb.common.ratings import CONTENT_SUPPORT, MAX_BOOST, MAX_HALVINGS, MAX_RATING
from recdb.common.timestamps import MICROSECONDS_PER_DAY, NO_TIME
from recdb.settings import Settings
from recdb.storage.dialects.sqlite_codec import FLOAT_WIDTH, INTEGER_WIDTH
from recdb.storage.schema import CHUNK_SIZE, MAX_TYPE_KEY, ChangeKind

_TEMPLATES = TemplateLookup([Path(__file__).parent], strict_undefined=True)
_CONSTANTS = {
    **{member.name: member.value for enumeration in (ChangeKind, Origin) for member in enumeration},
    **{name: value for name, value in vars(history_constants).items() if name.isupper()},
    "CHUNK_SIZE": CHUNK_SIZE,
    "CONTENT_SUPPORT": CONTENT_SUPPORT,
    "DEFAULT_TOP": Settings.top,
    "MAX_BOOST": MAX_BOOST,
    "FLOAT_WIDTH": FLOAT_WIDTH,
    "INTEGER_WIDTH": INTEGER_WIDTH,
    "MAX_HALVINGS": MAX_HALVINGS,
    "MAX_ID_BYTES": MAX_ID_BYTES,
    "MAX_RATING": MAX_RATING,
    "MAX_TYPE_KEY": MAX_TYPE_KEY,
    "MAX_TYPE_WEIGHT": 1000,
    "MICROSECONDS_PER_DAY": MICROSECONDS_PER_DAY,
    "NO_TIME": NO_TIME,
    "UNTYPED": UNTYPED,
    "event_roles": event_roles,
}


def render_template(text: str, dialect: str) -> str:
    """Return the SQL of the Mako template `text`, which may import or include the files of this directory."""
    return Template(text, lookup=_TEMPLATES, strict_undefined=True).render(
        is_postgres=dialect == "postgresql", **_CONSTANTS
    )


def install_views(connection: Connection) -> None:
    """Create or replace every view, trigger and function. Grants and the views that depend on ours are kept."""
    dialect = connection.dialect.name
    for name in ("views.sql", "lists.sql", "procedures.sql", f"{dialect}_triggers.sql"):
        script = render_template(f'<%include file="{name}"/>', dialect)
        for statement in filter(str.strip, re.split(r";\n\s*\n(?! )", script)):
            connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
