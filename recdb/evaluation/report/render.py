"""One self-contained HTML page with data statistics, accuracy and sample lists."""

import os
from importlib.resources import files
from pathlib import Path
from typing import Any

from recdb.common.files import open_atomic_writer
from recdb.common.timestamps import convert_to_datetime, get_current_timestamp
from recdb.compute.description import describe_parameters
from recdb.compute.scoring.liking import Liking
from recdb.compute.validation.splits import InsufficientDataError
from recdb.errors import import_extra
from recdb.evaluation.context import open_context
from recdb.evaluation.evaluator import Evaluator
from recdb.evaluation.notes import describe_holdout, list_warnings
from recdb.evaluation.report.samples import sample_items, sample_users
from recdb.evaluation.report.statistics import DataStatistics
from recdb.results import BASELINE_LABELS, Progress
from recdb.serving.recommender import Recommender
from recdb.storage.backend import Backend
from recdb.storage.tables import builds
lazy from recdb.evaluation.report import charts  # needs the "report" extra


def write_report(
    backend: Backend, recommender: Recommender, progress: Progress, path: str | os.PathLike[str], **options: Any
) -> Path:
    """Write the report to `path`, and return that path. `options` are those of `open_context`.

    Raises NotBuiltError before the first build, RecdbError without the 'report' extra, and InputError for an invalid
    option or an unwritable path.
    """
    template, now = _load_template(), get_current_timestamp()
    with backend.open_snapshot() as session:
        build = builds.read_build(session)
    # The file is opened first, so that an invalid path fails before the slow work.
    with open_atomic_writer(path) as file, open_context(backend, progress, options) as context:
        dataset = context.read_dataset()
        variables: dict[str, Any] = {"statistics": DataStatistics.compute(dataset.interactions, now), "build": build}
        variables["learned"] = describe_parameters(build.parameters)
        variables["liking"] = liking = Liking.from_parameters(build.parameters)
        with backend.open_snapshot() as session:
            variables["items"] = sample_items(session, dataset, context.compute_availability(dataset), recommender)
            variables["users"] = sample_users(session, dataset, recommender, liking)
        progress("Evaluating", None)
        try:
            holdout = context.create_test_holdout(dataset)
        except InsufficientDataError as error:
            variables |= {"scores": [], "warnings": [str(error)]}
        else:
            del dataset
            evaluator = Evaluator(holdout)
            scores = [evaluator.score_method(context.settings), *evaluator.score_baselines()]
            variables |= {"scores": scores, "warnings": list_warnings(holdout), "protocol": describe_holdout(holdout)}
        progress("Drawing charts", None)
        file.write(
            template.render(
                variables, today=convert_to_datetime(now), built_at=convert_to_datetime(build.built_at)
            ).encode()
        )
    return Path(path)


def _load_template() -> Any:
    jinja2 = import_extra("jinja2", "report")
    import_extra("matplotlib", "report")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["as"] = format
    environment.globals.update(charts=charts, labels=BASELINE_LABELS)
    return environment.from_string(files("recdb.evaluation.report").joinpath("report.html").read_text("utf-8"))
