"""The names of the files in a run or a study. docs/format.md says what each holds."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from interp.errors import UsageError

FORMAT = 1
"""The version of the stored format that this release writes."""
RECORD = "run.json"
METRICS = "metrics.csv"
DATA = "data.safetensors"
STATE = "state.safetensors"
OUTCOMES = "outcomes.json"
STUDY = "study.json"
BRANCHES = "branches.json"
EXAMPLE = "run42"
"""The name of the example run that comes with the package, in `interp/examples`."""

Folder = str | os.PathLike[str] | None


def run_folder(root: Folder = None) -> Path:
    """Return the folder that holds runs and studies: `root`, INTERP_ROOT, or ./checkpoints."""
    return Path(root or os.environ.get("INTERP_ROOT") or "checkpoints").expanduser()


def checkpoint(step: int) -> str:
    """Return the name of the file that holds the weights at `step`."""
    return f"step-{step:06d}.safetensors"


def optimiser(step: int) -> str:
    """Return the name of the file that holds the optimiser's state at `step`."""
    return f"optimiser-{step:06d}.safetensors"


def steps_in(path: Path) -> list[int]:
    """Return the sorted steps of the checkpoint files in the folder of a run."""
    return steps_among(os.listdir(path))


def steps_among(names: Iterable[str]) -> list[int]:
    """Return the sorted steps of those file `names` that are checkpoints."""
    matches = (re.fullmatch(r"step-(\d+)\.safetensors", name) for name in names)
    return sorted(int(match[1]) for match in matches if match)


def path_for_name(name: str, root: Folder = None) -> Path:
    """Return the path for a run or study called `name`. Raise `UsageError` for a bad name."""
    if not re.fullmatch(r"[^./\\@\x00-\x1f][^/\\@\x00-\x1f]{0,99}", name) or not name.strip():
        raise UsageError(
            f"{name!r} can't be a name: use 1 to 100 characters, with no slash, no @ and no "
            "leading dot. --root chooses the folder."
        )
    return run_folder(root) / name


def holds_study(path: Path) -> bool:
    """Whether `path` is a study's folder, even one whose `study.json` is lost."""
    if not os.path.isdir(path):
        return False
    runs = (run for folder in ("runs", "donors") for run in path.glob(f"{folder}/*-seed*"))
    named = (run for run in runs if re.fullmatch(r"[0-9a-f]{10}-seed\d+", run.name))
    return os.path.isfile(path / STUDY) or any(named)
