"""Brings what earlier releases stored in format 1 up to date, in memory, as it is opened.

Format 1 has gained fields since version 0.1.0. All other code may assume today's, and nothing is
rewritten on disk.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from interp.runs import layout
from interp.runs.paths import without_paths
from interp.storage import read_tensors
from interp.tasks.data import Dataset
from interp.tasks.seeds import STREAMS

_OPENED_FILE = "file "
"""Begins the checksum keys of files that a task was seen to open, which are no longer followed."""
_NOT_THE_SEEDS_FAULT = re.compile(
    r"The cluster lost|Can't (write|read)|Another process|has changed since|There is no file"
    r"|has no device|estore it from a copy|(Memory|OS|Permission|NotFound|Import)Error"
    r"|(can't|Cannot) allocate memory|[Oo]ut of memory|not enough memory"
)

OUTCOMES_REVISION = 4
"""The version of the definitions behind an `outcomes.json`. When a definition changes, raise this
number, and record any preset measure that it affects in `_REVISED`."""
_REVISED = {
    "early": (2, "early_accuracy"),
    "heads": (4, "first_robust_step|robust_share"),
    "sharpness": (2, "trace|trace_error|squared_norm"),
    "bound": (2, "generalisation_gap|paper_bound|certificate|kl|bounded_.*_loss"),
    "construction": (2, "(built|rough)_.*"),
}
"""For each preset, the revision in which it last changed, and a pattern for its columns."""


def run_record(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the content of a `run.json` with all of today's fields."""
    record = dict(stored)
    record["seeds"] = record.get("seeds") or dict.fromkeys(STREAMS, record.get("seed", 0))
    record.setdefault("data", True)
    checksums = record.get("checksums", {})
    record["checksums"] = {k: v for k, v in checksums.items() if not k.startswith(_OPENED_FILE)}
    if opened := [key for key in checksums if key.startswith(_OPENED_FILE)]:
        # Outputs still never replace these files.
        record.setdefault("opened", [key.removeprefix(_OPENED_FILE).rstrip("'") for key in opened])
    with suppress(KeyError, TypeError, AttributeError):
        config = record["config"]
        if "engine" in record and "fresh_draws" not in config["train"]:
            # The same task may have given other stored splits then, and fresh data was drawn one
            # example at a time.
            record["earlier_drawing"] = True
            if config["task"].get("examples") == "fresh":
                record["config"] = config | {"train": config["train"] | {"fresh_draws": "single"}}
    return record


def dataset(path: Path) -> Dataset:
    """Load a run's data. Version 0.1.0 stored no family, which the data's keys then show."""
    data = Dataset.load(path)
    shown = {"group": "table" in data.extras, "boolean": "terms" in data.facts}
    shown["subclasses"] = "thinned" in data.facts
    family = next(filter(shown.get, shown), None)
    if family and not data.family and "family" not in read_tensors(path)[1]:
        return replace(data, family=family)
    return data


def scored_only_last_answers(
    first_row: Mapping[str, float], goal: str, data: Callable[[], Dataset | None]
) -> bool:
    """Whether a run logged the accuracy of each example's last answer, as version 0.1.0 did.

    `data` is a function that loads the run's data, and is called only if the metrics leave doubt.
    """
    if f"{goal}_accuracy" not in first_row or f"{goal}_token_accuracy" in first_row:
        return False
    splits = loaded.splits if (loaded := data()) else {}
    return goal in splits and bool(splits[goal].has_several_answers)


def study_record(stored: Mapping[str, Any], study: Path) -> dict[str, Any]:
    """Return the content of a `study.json` with no absolute paths in its design or its errors."""
    members = [_member(entry, study) for entry in stored["members"]]
    return {**stored, "design": without_paths(stored["design"]), "members": members}


def _member(entry: Mapping[str, Any], study: Path) -> dict[str, Any]:
    """Version 0.1.0 had no `interruption`, and called whatever went wrong an error."""
    error = without_paths(entry.get("error"))
    if error and "interruption" not in entry:
        is_complete = _raw_record(study / entry["folder"]).get("status") == "complete"
        if is_complete or _NOT_THE_SEEDS_FAULT.search(error):
            return {**entry, "error": None, "interruption": error}
    return {"interruption": None, **entry, "error": error}


def outdated_measures(outcomes: Mapping[str, Any]) -> dict[str, str]:
    """Return the measures in an `outcomes.json` whose definitions have changed since it was saved.

    Each comes with a regular expression for the names of its columns.
    """
    revision = outcomes.get("revision", 1)
    revised = (name for name in outcomes.get("measured", ()) if name in _REVISED)
    return {name: _REVISED[name][1] for name in revised if _REVISED[name][0] > revision}


def has_single_draws(study: Path) -> bool:
    """Whether a study has a run with fresh data from a release that had no batch methods."""
    for path in study.glob("*/*-seed*"):
        with suppress(KeyError, TypeError, AttributeError):
            record = run_record(_raw_record(path))
            if record["earlier_drawing"] and record["config"]["task"]["examples"] == "fresh":
                return True
    return False


def former_identities(
    identities: Sequence[Mapping[str, Any]],
    have_clamps: Sequence[bool],
    start_names: Sequence[str | None],
    runs: Path,
    has_task_file: bool,
) -> Iterator[tuple[list[dict[str, Any]], bool]]:
    """Yield the identities under whose hash earlier releases may have filed a cell's runs.

    With each comes whether it knew the content of the run that the cell starts from.

    Args:
        identities: `Plan.identity` of the cell's runs, and then of their donors if they have any.
        have_clamps: For each of those, whether its training has a clamp.
        start_names: For each of those, the parent or donor outside the study, as `NAME@STEP`.
        runs: The study's folder `runs` or `donors`.
        has_task_file: Whether one of those tasks is the user's own, in a file.
    """
    # Earlier releases turned `auto` into the torch engine for every run with a clamp.
    identities = [
        {"train.engine": "torch", **identity} if has_clamp else identity
        for identity, has_clamp in zip(identities, have_clamps, strict=True)
    ]
    if any(have_clamps):
        yield [dict(identity) for identity in identities], True
    # Version 0.1.0 knew a start by its name, and knew nothing of the modules that a task imports.
    oldest = []
    for identity, name in zip(identities, start_names, strict=True):
        known = {key: value for key, value in identity.items() if not key.startswith("module ")}
        oldest.append(known | dict.fromkeys({"start.donor", "start.fork"} & set(known), name))
    yield oldest, False
    # Later releases added the files that a task opened. Its data now speaks for those.
    if has_task_file:
        choices = [_opened_files(runs), _opened_files(runs.with_name("donors"))]
        for opened in itertools.product(*choices[: len(identities)]):
            yield [{**one, **more} for one, more in zip(identities, opened, strict=True)], True


def _opened_files(runs: Path) -> list[dict[str, str]]:
    """Each distinct set of opened files, with checksums, that the cells in a folder recorded."""
    cells = {path.name.partition("-seed")[0]: path for path in sorted(runs.glob("*-seed*"))[::-1]}
    found: list[dict[str, str]] = [{}]
    for path in cells.values():
        checksums = _raw_record(path).get("checksums", {})
        opened = {key: value for key, value in checksums.items() if key.startswith(_OPENED_FILE)}
        found += [] if opened in found else [opened]
    return found


def _raw_record(run: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((run / layout.RECORD).read_text(encoding="utf-8-sig")))
    return {}
