"""The `recdb` command."""

import gc
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from recdb.cli import data, demo, evaluation, jobs, lists, pairs
from recdb.cli.messages import print_message, use_command_flags
from recdb.cli.parameters import CommandFunction
from recdb.errors import RecdbError
from recdb.version import VERSION

_COMMANDS: dict[str, CommandFunction] = {
    "demo": demo.run_demo,
    "ingest": data.ingest_data,
    "build": jobs.build_model,
    "refresh": jobs.refresh_lists,
    "recommend": lists.recommend_items,
    "similar": lists.list_neighbours,
    "trending": lists.list_trending_items,
    "bought-together": lists.list_bought_together,
    "buy-again": lists.list_repeat_items,
    "search": lists.search_items,
    "similarity": pairs.compute_similarity,
    "predict": pairs.predict_ratings,
    "evaluate": evaluation.evaluate_methods,
    "tune": evaluation.tune_settings,
    "report": evaluation.write_report,
    "status": data.print_status,
    "export": data.export_relation,
    "forget": data.forget_id,
    "migrate": data.migrate_database,
}


class _Command(TyperCommand):
    """A command whose messages name its own flags, and whose errors are one line with exit code 1."""

    def invoke(self, ctx: Any) -> Any:
        flags = {
            str(parameter.name): parameter.opts[0] if parameter.opts[0][0] == "-" else str(parameter.name).upper()
            for parameter in self.params
        }
        with use_command_flags({"format": "--format", **flags}):
            try:
                return super().invoke(ctx)
            except BrokenPipeError:  # Typer exits silently, as a reader such as `head` expects.
                raise
            except (RecdbError, OSError) as error:  # OSError: standard output is on a full disk, for example.
                print_message(f"Error: {error}")
            except MemoryError:
                print_message(
                    "Error: Out of memory. The failed step was rolled back. Lower `neighbours` or add memory."
                )
        raise typer.Exit(1)


app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # They would print local variables, including passwords.
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for _name, _function in _COMMANDS.items():
    app.command(_name, cls=_Command)(_function)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"recdb {VERSION}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Recommendations in the database you already have.

    \b
    Examples:
      recdb demo
      recdb ingest ratings.csv
      recdb recommend 42
    """


def main() -> None:
    """Run the command in sys.argv and exit."""
    gc.set_threshold(100_000)  # Imports and compilation allocate millions of objects, and few become garbage.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="recdb")
