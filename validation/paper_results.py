"""The field-level paper's figures and biases, redrawn. docs/paper.md sets them beside its statements.

    python validation/paper_results.py FOLDER DATA [STEP ...] [--pictures DIR] [--workers N]

FOLDER keeps the finished mocks, so a second call goes on where the first stopped. It shares them with
coverage.py. DATA holds the N-body files, in maps/ and nbody/.
"""

import argparse
from importlib import import_module
from pathlib import Path

from paper.study import Study

from lensfield.plots.page import figure_style

STEPS = {
    "fields": "statistics",
    "modes": "statistics",
    "pixels": "pixels",
    "switches": "biases",
    "footprints": "biases",
    "reduced": "biases",
    "own": "models",
    "catalogs": "models",
    "unresolved": "models",
    "nbody": "models",
    "haloes": "haloes",
    "overview": "models",
    "transfer": "patch",
    "contours": "patch",
    "maps": "patch",
}
"""Each step is a function in that module of paper/."""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("steps", nargs="*", default=list(STEPS), help=", ".join(STEPS))
    parser.add_argument("--pictures", type=Path, help="by default FOLDER/pictures")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    if unknown := set(options.steps) - set(STEPS):
        parser.error(f"no step {', '.join(unknown)}; choose from {', '.join(STEPS)}")
    folder = options.folder.resolve()
    study = Study(folder, options.data.resolve(), options.pictures or folder / "pictures", options.workers)
    for step in options.steps:
        print(f"== {step}", flush=True)
        with figure_style():
            getattr(import_module(f"paper.{STEPS[step]}"), step)(study)


if __name__ == "__main__":
    main()
