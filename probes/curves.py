"""A training curve and a held-out one, from a run or from anyone's CSV."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from interp.errors import NotApplicable, UsageError, one_of
from interp.results import Record
from interp.runs import events
from interp.runs.run import Run
from interp.text.tables import Row, column_key, number, read_rows, ungrouped

_STEPS = (
    "step", "steps", "global_step", "trainer/global_step", "train/global_step", "_step",
    "iteration", "iter", "epoch", "epochs",
)  # fmt: skip
_TRAIN, _HELD_OUT = ("train", "training"), ("test", "val", "valid", "validation", "eval")
_METRICS = {"acc": 0, "accs": 0, "accuracy": 0, "accuracies": 0, "loss": 1, "losses": 1}
_BLANK = ("", "nan", "null", "none", "na", "n/a", "-", "undefined")

Series = dict[str, dict[float, float]]
"""Each column's value at each step."""


@dataclass(frozen=True)
class Curve:
    name: str
    steps: np.ndarray
    values: np.ndarray
    """From 0 to 1, and higher is better: an accuracy, or exp(-loss)."""


@dataclass(frozen=True)
class Curves:
    train: Curve
    test: Curve


def curves_of(run: Run, train: str | None = None, test: str | None = None) -> Curves:
    columns = dict.fromkeys(column for row in run.history for column in row)
    metric = "accuracy" if "train_accuracy" in columns and run.spec.outputs > 1 else "loss"
    if not (train or f"train_{metric}" in columns):
        raise NotApplicable(
            f"{run.name} has no training curve, since its training split is unknown."
        )
    held_out = next(
        (c for c in (f"{run.goal}_{metric}", f"test_{metric}") if c in columns), "test_loss"
    )
    names = [one_of("column", c, columns) for c in (train or f"train_{metric}", test or held_out)]
    series = {name: dict(zip(*events.curve(run.history, name), strict=True)) for name in names}
    return _curves(series, *names)


def read_curves(path: Path, train: str | None, test: str | None) -> list[tuple[Record, Curves]]:
    """One pair of curves, or one per run where an export holds several."""
    series = _series(path)
    if test and Path(test).is_file():
        own, other = _only(series, path), _only(_series(Path(test)), Path(test))
        both = own | {f"test {name}": points for name, points in other.items()}
        return [({}, _curves(both, *both))]
    groups: dict[str, dict[tuple[int, int], list[str]]] = defaultdict(lambda: defaultdict(list))
    for column in series:
        words = re.findall(r"[^\W_]+", column)
        metrics = [_METRICS[word] for word in words if word in _METRICS]
        if metrics and words[-1] not in ("min", "max", "step"):
            role = next((1 + _HELD_OUT.index(w) for w in reversed(words) if w in _HELD_OUT), 0)
            rest = [word for word in words if word not in (*_TRAIN, *_HELD_OUT, *_METRICS, "epoch")]
            groups["-".join(rest)][metrics[-1], role].append(column)
    named = [name and one_of("column", column_key(name), series) for name in (train, test)]
    if named[0] and named[1]:
        return [({}, _curves(series, named[0], named[1]))]
    found = []
    for group, roles in groups.items():
        for metric in (0, 1):
            held_out = sorted(role for own, role in roles if own == metric and role)
            chosen = [*roles[metric, 0], *roles[metric, held_out[0]]] if held_out else []
            if len(chosen) == 2 and roles[metric, 0] and not any(named):
                found.append((group, _curves(series, *chosen)))
                break
    if not found:
        raise UsageError(
            f"Can't tell which columns of {path} are the training and the test curve. Name both, "
            f"with --train and --test, from: {', '.join(series) or 'none'}. --test may be a second "
            "file."
        )
    return [({"run": group} if len(found) > 1 else {}, curves) for group, curves in found]


def _only(series: Series, path: Path) -> Series:
    """The one curve in a TensorBoard export, named after its file, which says what it is."""
    if "value" not in series:
        raise UsageError(f"{path} must have the columns Step and Value, to be one of two files.")
    return {path.stem.lower(): series["value"]}


def _series(path: Path) -> Series:
    columns, rows = read_rows(
        path,
        lambda keys: len(keys) > 1 and any(key in _STEPS for key in keys),
        "a step or epoch column",
    )
    clock = next(key for key in _STEPS if key in columns)
    tag = [key for key in ("run", "tag", "metric", "split") if key in columns]
    series: Series = defaultdict(dict)
    for row in rows:
        prefix = [column_key(row.get(key)) for key in tag]
        for column in columns:
            is_curve = column == "value" or set(re.findall(r"[a-z]+", column)) & set(_METRICS)
            if column in (*_STEPS, *tag) or (value := _value(row, column, bool(is_curve))) is None:
                continue
            name = "_".join(prefix if column == "value" and prefix else [*prefix, column])
            step = _value(row, clock, True)
            if step is None:
                raise row.error(f"it has {column} but no {clock}")
            series[name][step] = value
    return series


def _value(row: Row, column: str, needed: bool) -> float | None:
    text = row.get(column)
    # Epochs may have fractions, so in their column 1.500 is one and a half.
    if column in _STEPS and not (column.startswith("epoch") and "." in text):
        text = ungrouped(text)
    value = number(text.removesuffix("%"))
    if value is None and needed and text.lower() not in _BLANK:
        raise row.error(f"{column} is {text[:40]!r}, not a number")
    return value / 100 if value is not None and text.endswith("%") else value


def _curves(series: Series, *names: str) -> Curves:
    points = [np.array(sorted(series[name].items())) for name in names]
    first, top = points[0][:, 1], max(own[:, 1].max() for own in points)
    says = [
        "loss" in name.rpartition("acc")[2] for name in names if "loss" in name or "acc" in name
    ]
    if len(set(says)) > 1:
        raise UsageError(f"{names[0]} and {names[1]} must both be accuracies, or both losses.")
    is_loss = says[0] if says else first[-1] < first[0]
    if min(own[:, 1].min() for own in points) < 0 or (top > 100 and not is_loss):
        raise UsageError(f"{names[0]} and {names[1]} are neither accuracies nor plain losses.")
    curves = []
    for name, (steps, values) in zip(names, (own.T for own in points), strict=True):
        whole = steps.astype(int) if (steps % 1 == 0).all() else steps
        scaled = np.exp(-values) if is_loss else values / (100 if top > 1.5 else 1)
        curves.append(Curve(f"exp(-{name})" if is_loss else name, whole, scaled))
    return Curves(*curves)
