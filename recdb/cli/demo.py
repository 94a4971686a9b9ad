"""The demo: an ingest and the main lists on a small, simulated data set."""

import sys
from contextlib import suppress
from subprocess import DEVNULL, Popen
from typing import Annotated

from typer import Option

from recdb.cli.connection import open_database
from recdb.cli.lists import print_recommendations
from recdb.cli.messages import print_message
from recdb.cli.output import Format, print_rows
from recdb.cli.parameters import FormatOption, SchemaOption
from recdb.common import resources
from recdb.errors import InputError, NotBuiltError
from recdb.results import Neighbour, ScoredItem
lazy from recdb.database import Database

DEMO_PATH = "recdb-demo.db"
DEMO_USER, DEMO_ITEM, DEMO_CART = "42", "1", ("6", "8")


def run_demo(
    # Not RECDB_URL or recdb.db: simulated viewers must never mix with real ones.
    address: Annotated[
        str, Option("--db", metavar="PATH_OR_URL", help="A database that only the demo uses.")
    ] = DEMO_PATH,
    schema: SchemaOption = None,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Show recommendations and their SQL on a film data set.

    \b
    Example:
      recdb demo
    """
    seeds_directory = resources.get_resource_directory("seeds")
    print_message("Loading the demo: real film titles, rated by simulated viewers.")
    # On a first run, a second process compiles the later kernels while this one compiles the earlier ones.
    precompile_process = Popen([sys.executable, "-P", "-m", "recdb.cli.precompile"], stderr=DEVNULL)
    with precompile_process, open_database(address, schema, show_progress=True) as database:
        _check_no_other_data(database)
        database.ingest_items(seeds_directory / "films.csv")
        database.ingest(seeds_directory / "ratings.csv")
    with open_database(address, schema) as database:
        if output_format is not Format.TABLE:
            print_recommendations(database, database.recommend(DEMO_USER, 5), None, output_format)
            return
        print(f"\nFilms like {database.titles([DEMO_ITEM])[DEMO_ITEM]}: recdb similar {DEMO_ITEM}\n")
        print_rows(Neighbour._fields, database.similar(DEMO_ITEM, 5), output_format)
        cart_titles = " and ".join(map(str, database.titles(DEMO_CART).values()))
        print(f"\nWatched together with {cart_titles}: recdb bought-together {' '.join(DEMO_CART)}\n")
        print_rows(ScoredItem._fields, database.get_bought_together(DEMO_CART, 3), output_format)
        print("\nTrending in the data's last week: recdb trending\n")
        print_rows(ScoredItem._fields, database.get_trending_items(3), output_format)
        print(f"\nFor viewer {DEMO_USER}: recdb recommend {DEMO_USER}\n")
        print_recommendations(database, database.recommend(DEMO_USER, 5), None, output_format)
    print("\nAn app reads the same list with plain SQL (on Postgres, from recdb.recommendations):\n")
    print(f"  SELECT item_id, score FROM recommendations WHERE user_id = '{DEMO_USER}' ORDER BY rank LIMIT 5;")
    print(f"\nNext: recdb recommend --items 1,2 --explain --db {DEMO_PATH if address == DEMO_PATH else '...'}")


def _check_no_other_data(database: Database) -> None:
    with suppress(NotBuiltError):
        status, seeds_directory = database.status(), resources.get_resource_directory("seeds")
        films = database.ingest_items(seeds_directory / "films.csv", dry_run=True)
        if (status.items or status.ratings) and films.unchanged < films.rows / 2:
            raise InputError(f"{status.database} holds other data and was not modified. Pass a new --db.")
