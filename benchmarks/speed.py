"""Times recdb and its peers, checks that their results agree, and prints Markdown rows.

python -m benchmarks.speed [PART[:SHAPE]]... [--postgres URL]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks import formats, kernels, pipelines, serving
from benchmarks.harness import BenchmarkContext, run_process
from benchmarks.shapes import SHAPES

LARGE_SHAPES = ("films-20m", "shop-10m")
PARTS = {
    "end-to-end": (pipelines.compare_pipelines, LARGE_SHAPES),
    "cosine": (kernels.compare_cosine, LARGE_SHAPES),
    "ridge": (kernels.compare_ridge, ("films-5m",)),
    "surprise": (kernels.compare_pearson, ("films-1m",)),
    "serving": (serving.measure_serving, LARGE_SHAPES),
    "start": (serving.measure_startup, ("",)),
    "commands": (serving.measure_commands, ("films-5m",)),
    "formats": (formats.measure_formats, ("films-5m",)),
    "shapes": (pipelines.measure_pipeline, ("shop-1m", "crawler", "universal-item", "uuids", "million-items")),
    "cluster": (pipelines.measure_cluster, ("films-20m",)),
    "alone": (pipelines.measure_pipeline, ("films-100m",)),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"Parts: {', '.join(PARTS)}. Shapes: {', '.join(SHAPES)}."
    )
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART[:SHAPE]")
    parser.add_argument(
        "--postgres", metavar="URL", help="also run on this database, in schemas named recdb_benchmark*"
    )
    parser.add_argument("--directory", type=Path, help="keep the data here, and reuse any SHAPE.csv that is there")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_process("recdb", "demo", "--db", f"{temporary_directory}/demo.db")  # compiles the kernels
        context = BenchmarkContext(arguments.directory or Path(temporary_directory), arguments.postgres, arguments.seed)
        context.directory.mkdir(parents=True, exist_ok=True)
        for name, _, shape in (part.partition(":") for part in arguments.parts):
            run_part, shapes = PARTS[name]
            for shape_name in [shape] if shape else shapes:
                run_part(context, shape_name)
        for database in context.list_databases():
            database.clear()


if __name__ == "__main__":
    main()
