"""A folder of checkpoints as a series, from the numbers in their names."""

from __future__ import annotations

import re
import warnings
from pathlib import Path

from interp.errors import InterpWarning, UsageError

_SUFFIXES = (".pt", ".pth", ".safetensors", ".bin", ".ckpt")
_NOT_WEIGHTS = re.compile(r"\.|optim|sched|rng|data\.", re.I)


def numbered_files(folder: Path) -> dict[int, Path]:
    """A folder's checkpoints by step. `init` comes before the numbered ones, and `final` after."""
    files = [path for path in sorted(folder.iterdir()) if path.suffix.lower() in _SUFFIXES]
    files = [path for path in files if not _NOT_WEIGHTS.match(path.name)]
    numbers = {p: own for p in files if (own := re.findall(r"\d+", p.stem.replace(",", "")))}
    if not numbers:
        if len(files) != 1:
            raise UsageError(f"{folder} holds no numbered checkpoints, such as step_100.pt.")
        return {0: files[0]}
    steps = _steps(folder, numbers)
    for path in (path for path in files if path not in numbers):
        if re.search("init", path.stem, re.I) and 0 not in steps:
            steps[0] = path
            continue
        fate = "it is left out"
        if re.search("final|last", path.stem, re.I):
            steps[max(steps) + 1] = path
            fate = f"it becomes step {max(steps)}"
        warnings.warn(f"{path.name} has no number, so {fate}.", InterpWarning, stacklevel=2)
    return dict(sorted(steps.items()))


def _steps(folder: Path, numbers: dict[Path, list[str]]) -> dict[int, Path]:
    """The number after `step`, `epoch` or `iter`; else the last that differs in every name."""
    stated = {p: re.search(r"(?:step|epoch|iter)\D?(\d+)", p.stem, re.I) for p in numbers}
    readings = [{int(found[1]): path for path, found in stated.items() if found}]
    for place in range(1, min(map(len, numbers.values())) + 1):
        readings.append({int(own[-place]): path for path, own in numbers.items()})
    for steps in readings:
        if len(steps) == len(numbers):
            return steps
    names = ", ".join(path.name for path in list(numbers)[:3])
    raise UsageError(
        f"No number tells the files in {folder} apart ({names}); keep one series to a folder."
    )
