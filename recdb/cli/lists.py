"""Commands that print lists of items."""

from typing import Annotated, Any

from typer import Argument, Option

from recdb.cli.connection import open_database
from recdb.cli.messages import print_message
from recdb.cli.output import Format, print_rows
from recdb.cli.parameters import AddressOption, FormatOption, ListLengthOption, SchemaOption
from recdb.cli.rules import add_rule_flags, split_ids
from recdb.results import Contribution, FoundItem, Neighbour, Recommendation, ScoredItem
lazy from recdb.database import Database

_MAX_PRINTED_CONTRIBUTIONS = 3


@add_rule_flags
def recommend_items(
    user: Annotated[str | None, Argument(metavar="USER")] = None,
    items: Annotated[str | None, Option(metavar="A,B", help="A basket, instead of or in addition to a user.")] = None,
    n: ListLengthOption = 10,
    *,
    include_seen: Annotated[bool | None, Option(help="Allow items in the user's history. [default: as built]")] = None,
    explain: Annotated[bool, Option("--explain", help="Show the contributions to each score.")] = False,
    address: AddressOption = None,
    schema: SchemaOption = None,
    output_format: FormatOption = Format.TABLE,
    **rules: Any,
) -> None:
    """Recommend items for a user or a basket.

    \b
    Examples:
      recdb recommend 42
      recdb recommend 42 -n 5 --tag Comedy --explain
      recdb recommend 42 --skip 10 --boost Drama=1.5
      recdb recommend --items 318,858 --format json
    """
    basket = split_ids(items)
    with open_database(address, schema) as database:
        recommendations = database.recommend(user, n, items=basket, include_seen=include_seen, **rules)
        explanations = (
            [database.explain(user, row.item_id, items=basket) for row in recommendations] if explain else None
        )
        print_recommendations(database, recommendations, explanations, output_format, 1 + rules["skip"])
        print_unknown_items(database, basket or [])
    if recommendations and all(row.source == "popular" for row in recommendations):
        print_message("These are popular items: the id is unknown, or its history adds less than popularity does.")


@add_rule_flags
def list_neighbours(
    item: str,
    n: ListLengthOption = 10,
    *,
    address: AddressOption = None,
    schema: SchemaOption = None,
    output_format: FormatOption = Format.TABLE,
    **rules: Any,
) -> None:
    """List an item's nearest neighbours.

    \b
    Examples:
      recdb similar 260 -n 5
      recdb similar 260 --tag Comedy
    """
    with open_database(address, schema) as database:
        neighbours = database.similar(item, n, **rules)
    print_rows([*Neighbour._fields, "source"], [(*row, row.source) for row in neighbours], output_format)
    if len(neighbours) < n:
        print_message(f"Only {len(neighbours)} stored neighbours qualify. A build keeps up to --neighbours per item.")


@add_rule_flags
def list_trending_items(
    days: Annotated[int, Option(metavar="1|7|30", help="The window, which ends at the newest event.")] = 7,
    n: ListLengthOption = 10,
    *,
    address: AddressOption = None,
    schema: SchemaOption = None,
    output_format: FormatOption = Format.TABLE,
    **rules: Any,
) -> None:
    """List the items that the most users liked recently.

    \b
    Examples:
      recdb trending
      recdb trending --days 30 --tag Comedy
    """
    with open_database(address, schema) as database:
        rows = database.get_trending_items(n, days, **rules)
    print_scored_items(rows, output_format, "No item qualifies. Trending needs events with times.")


@add_rule_flags
def list_bought_together(
    items: Annotated[list[str], Argument(metavar="ITEM...")],
    n: ListLengthOption = 10,
    *,
    address: AddressOption = None,
    schema: SchemaOption = None,
    output_format: FormatOption = Format.TABLE,
    **rules: Any,
) -> None:
    """List the items that share orders with an item or a cart.

    \b
    Examples:
      recdb bought-together 318
      recdb bought-together 318 858 -n 5
    """
    with open_database(address, schema) as database:
        rows = database.get_bought_together(items, n, **rules)
        print_scored_items(rows, output_format, "No item qualifies. An order's items share an order id or a timestamp.")
        print_unknown_items(database, items)


@add_rule_flags
def list_repeat_items(
    user: str,
    n: ListLengthOption = 10,
    *,
    address: AddressOption = None,
    schema: SchemaOption = None,
    output_format: FormatOption = Format.TABLE,
    **rules: Any,
) -> None:
    """List a user's own items, by how likely a reorder is.

    \b
    Example:
      recdb buy-again 42
    """
    with open_database(address, schema) as database:
        rows = database.get_repeat_items(user, n, **rules)
    print_scored_items(rows, output_format, "The user is unknown, or has bought no item that qualifies.")


def search_items(
    words: Annotated[list[str], Argument(metavar="TEXT")],
    n: ListLengthOption = 10,
    address: AddressOption = None,
    schema: SchemaOption = None,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Find an item's id by words of its title.

    \b
    Example:
      recdb search star wars
    """
    with open_database(address, schema) as database:
        rows = database.search_items(" ".join(words), n)
    print_rows(FoundItem._fields, rows, output_format)
    if not rows:
        print_message("No title has all of these words. Titles come from `recdb ingest --items FILE`.")


def print_scored_items(rows: list[ScoredItem], output_format: Format, empty_message: str) -> None:
    print_rows(ScoredItem._fields, rows, output_format)
    if not rows:
        print_message(empty_message)


def print_unknown_items(database: Database, item_ids: list[str]) -> None:
    titles = database.titles(item_ids)
    if unknown_ids := [item for item in item_ids if item not in titles]:
        print_message(f"Ignored unknown items: {', '.join(unknown_ids)}.")


def print_recommendations(
    database: Database,
    recommendations: list[Recommendation],
    explanations: list[list[Contribution]] | None,
    output_format: Format,
    first_rank: int = 1,
) -> None:
    """Print a list with each item's largest contributor or, given `explanations`, with its contributions."""
    if output_format is not Format.TABLE:
        if explanations is None:
            print_rows(Recommendation._fields, recommendations, output_format)
        else:
            contributions = ([part._asdict() for part in parts] for parts in explanations)
            explained = [(*row, parts) for row, parts in zip(recommendations, contributions, strict=True)]
            print_rows([*Recommendation._fields, "contributions"], explained, output_format)
        return
    titles = database.titles(row.because_item_id for row in recommendations if row.because_item_id)
    because = [titles.get(row.because_item_id or "") or row.because_item_id for row in recommendations]
    if explanations:
        because = [_format_contributions(parts) for parts in explanations]
    rows = [
        (rank, *row[:4], reason)
        for rank, (row, reason) in enumerate(zip(recommendations, because, strict=True), first_rank)
    ]
    print_rows(["rank", *Recommendation._fields[:4], "because"], rows, output_format)


def _format_contributions(parts: list[Contribution]) -> str:
    terms = [
        f"{part.title or part.item_id or 'prior'} {part.contribution:+.3f}"
        for part in parts[:_MAX_PRINTED_CONTRIBUTIONS]
    ]
    if rest := parts[_MAX_PRINTED_CONTRIBUTIONS:]:
        terms.append(f"{len(rest)} more {sum(part.contribution for part in rest):+.3f}")
    return "; ".join(terms)
