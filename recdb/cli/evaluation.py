"""Commands that measure and tune accuracy."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Option

from recdb.cli.connection import open_database
from recdb.cli.messages import format_flag, print_message
from recdb.cli.output import Format, print_rows, print_summary
from recdb.cli.parameters import (
    AddressOption,
    FormatOption,
    OutputOption,
    SchemaOption,
    ThreadsOption,
    add_option_flags,
    resolve_output_path,
)
from recdb.evaluation.options import EvaluationOptions
from recdb.results import POPULAR, RECENT_POPULAR, Score, Tuning
from recdb.settings import METHODS, Settings


@add_option_flags(Settings, exclude={"method", "top"})
@add_option_flags(EvaluationOptions)
def evaluate_methods(
    method: Annotated[
        list[str] | None,
        Option(metavar="NAME", help=f"{', '.join(METHODS)} or all. Can be repeated. [default: the current one]"),
    ] = None,
    *,
    threads: ThreadsOption = None,
    address: AddressOption = None,
    schema: SchemaOption = None,
    output_format: FormatOption = Format.TABLE,
    **options: Any,
) -> None:
    """Compare the current settings with popularity on a test set.

    The test set is 20% of the ratings. Build options override those of the current build. Nothing is stored.

    \b
    Examples:
      recdb evaluate
      recdb evaluate --method all --split random
      recdb evaluate --task next
      recdb evaluate --half-life 30 --format json
    """
    with open_database(address, schema, show_progress=True) as database:
        scores = database.evaluate(method, threads=threads, **options)
    if output_format is Format.TABLE:
        _print_score_table(scores)
    else:
        print_rows(Score._fields, scores, output_format)
    for score in scores:
        if score.method not in (POPULAR, RECENT_POPULAR):
            print_message(score.describe_gain(score.method))


# The other options are the search space.
@add_option_flags(Settings, include={"like_from", "half_life", "include_seen"})
@add_option_flags(EvaluationOptions)
def tune_settings(
    budget: Annotated[float, Option(metavar="SECONDS", help="The approximate time limit.")] = 60,
    apply: Annotated[bool, Option("--apply", help="Build with the best settings, which then persist.")] = False,
    method: Annotated[str | None, Option(metavar="NAME", help="Tune this method, from its defaults.")] = None,
    *,
    threads: ThreadsOption = None,
    address: AddressOption = None,
    schema: SchemaOption = None,
    output_format: FormatOption = Format.TABLE,
    **options: Any,
) -> None:
    """Search for better settings, and score the best on a test set.

    \b
    Examples:
      recdb tune
      recdb tune --budget 300 --apply
    """
    if method is not None:
        options["method"] = method
    with open_database(address, schema, show_progress=True) as database:
        tuning = database.tune(budget=budget, apply=apply, threads=threads, **options)
    print_summary(asdict(tuning), output_format)
    _print_tuning_advice(tuning)


@add_option_flags(EvaluationOptions)
def write_report(
    file: Annotated[str | None, Argument(metavar="FILE", help="[default: report.html]")] = None,
    output: OutputOption = None,
    *,
    address: AddressOption = None,
    schema: SchemaOption = None,
    **options: Any,
) -> None:
    """Write an HTML page on data quality, accuracy and sample lists.

    \b
    Examples:
      recdb report
      recdb report shop.html --split random
    """
    with open_database(address, schema, show_progress=True) as database:
        path = database.report(resolve_output_path(file, output, "report.html"), **options)
    print_message(f"Wrote {path}. Open it in a browser.")


def _print_score_table(scores: list[Score]) -> None:
    """Print one column per method, because a row of all the metrics is wider than a terminal."""
    header, *metrics = zip(Score._fields, *scores, strict=True)
    rows = [
        row
        for row in metrics
        if row[0] not in ("n", "split", "task", "best_baseline") and any(cell is not None for cell in row[1:])
    ]
    print_rows([f"at {scores[0].n}", *header[1:]], rows, Format.TABLE)


def _print_tuning_advice(tuning: Tuning) -> None:
    if tuning.ndcg < tuning.current_ndcg:
        print_message("On the test set, the tuned settings have a lower nDCG than the initial settings.")
    if tuning.ndcg < max(tuning.popular_ndcg, tuning.recent_popular_ndcg or 0):
        print_message("A popularity baseline has a higher nDCG than the tuned settings.")
    if tuning.applied:
        print_message("Built with these settings. Later builds and refreshes keep them.")
    elif tuning.ndcg > tuning.current_ndcg:
        print_message(
            f"To use them: recdb build {' '.join(format_flag(*option) for option in tuning.settings.items())}"
        )
    else:
        print_message("Keep the current settings.")
