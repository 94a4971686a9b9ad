"""Commands that compute a value for a pair: a similarity or a predicted rating."""

from typing import Annotated, Any

from typer import Argument, Option
lazy import pandas as pd

from recdb.cli.connection import open_database
from recdb.cli.messages import print_message
from recdb.cli.output import Format, print_rows, print_summary
from recdb.cli.parameters import (
    AddressOption,
    FormatOption,
    SchemaOption,
    add_option_flags,
)
from recdb.errors import InputError
from recdb.ingest.options import ReadOptions

_OPTIONS_UNUSED_BY_TARGETS = {
    *("rating", "missing", "time", "date_order", "event_type", "default_event_type", "order", "layout"),
    *("title", "tags", "available", "group"),
}


def compute_similarity(
    a: Annotated[str, Argument(metavar="ITEM")],
    b: Annotated[str, Argument(metavar="ITEM")],
    method: Annotated[str, Option(metavar="cosine|adjusted-cosine|pearson")] = "cosine",
    unrated_as_zero: Annotated[
        bool, Option("--unrated-as-zero", help="pearson: correlate zero-filled vectors.")
    ] = False,
    address: AddressOption = None,
    schema: SchemaOption = None,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Compute the similarity of any two items, without shrinkage.

    \b
    Example:
      recdb similarity 260 1196 --method pearson
    """
    with open_database(address, schema) as database:
        value = database.similarity(a, b, method, unrated_as_zero=unrated_as_zero)
    similarity = f"{value:.6f}" if output_format is Format.TABLE else value
    print_summary({"item_id": a, "other_item_id": b, "method": method, "similarity": similarity}, output_format)


@add_option_flags(ReadOptions, exclude=_OPTIONS_UNUSED_BY_TARGETS)
def predict_ratings(
    user_id: Annotated[str | None, Argument(metavar="USER")] = None,
    item_id: Annotated[str | None, Argument(metavar="ITEM")] = None,
    targets: Annotated[
        str | None, Option(metavar="FILE", help="Predict every user and item pair in this file.")
    ] = None,
    k: Annotated[
        int | None, Option("-k", metavar="N", help="Use the N most similar items that the user rated.")
    ] = None,
    aggregation: Annotated[str, Option(metavar="centred|mean", help="Average residuals, or raw ratings.")] = "centred",
    *,
    address: AddressOption = None,
    schema: SchemaOption = None,
    output_format: FormatOption = Format.TABLE,
    **options: Any,
) -> None:
    """Predict the rating of one pair, or of each pair in a file.

    \b
    Examples:
      recdb predict 42 318
      recdb predict --targets targets.csv --format csv
      recdb predict 42 318 -k 2 --aggregation mean
    """
    if (item_id is None) if targets is None else (user_id is not None):
        raise InputError("Pass either USER ITEM or --targets FILE.")
    with open_database(address, schema, show_progress=True) as database:
        source = targets or pd.DataFrame({"user_id": [user_id], "item_id": [item_id]})
        frame = database.predict_many(source, k=k, aggregation=aggregation, **options)
    fallback_count = int((frame["source"] == "biases").sum())
    if targets is not None and output_format is Format.CSV:  # The submission format of rating prediction contests.
        frame = frame.drop(columns="source").rename(columns={"prediction": "Prediction"})
    rows = zip(*(frame[name].tolist() for name in frame), strict=True)
    if targets is None:
        print_summary(dict(zip(frame, next(rows), strict=True)), output_format)
    else:
        print_rows(list(frame), rows, output_format)
    if targets is not None or fallback_count:
        fallback_text = f"{fallback_count:,} of {len(frame):,} predictions ({fallback_count / max(len(frame), 1):.1%})"
        print_message(f"{fallback_text} used only the biases, because of an unknown id or no rated neighbour.")
