"""Picks the training curve and the held-out curve out of a stored run or a CSV file."""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from interp.errors import NotApplicable, UsageError, one_of
from interp.probes.curves.scale import FEWEST_EVALUATIONS, Curve, Curves, Points, check_kind, scaled
from interp.results import Record
from interp.runs import events
from interp.runs.series import Series
from interp.tables.logs import CurvesByRun, LoggedCurve, RunLabels, read_log
from interp.tables.metric_names import HELD_OUT, MetricName, parse_metric_name
from interp.text.delimited import column_key

__all__ = ["Curve", "Curves", "curves_of", "read_curves"]

T = TypeVar("T")
MetricsByRun = dict[RunLabels, dict[MetricName, LoggedCurve]]
"""For each run in a file, which is known by its labels, the curve of each metric."""


def curves_of(run: Series, train: str | None = None, test: str | None = None) -> Curves:
    """Return a stored run's accuracy curves, or its losses if those were logged much more often."""
    if not run.history:
        raise NotApplicable(f"{run.title} has no training curves; give a CSV file of them.")
    counts = Counter(column for row in run.history for column in row)
    for name in filter(None, (train, test)):
        one_of("column", name, counts)
    stated = [kind for name in (train, test) if name and (kind := parse_metric_name(name).kind)]
    kinds = stated[:1] or (["accuracy", "loss"] if run.shape.outputs > 1 else ["loss"])
    pairs = [
        (train or f"{origin}train_{kind}", test or f"{origin}{split}_{kind}")
        for kind in kinds
        for origin in ("", "checkpoint_")
        for split in (run.goal, "test")
    ]
    if not any(counts[first] for first, _ in pairs):
        raise NotApplicable(
            f"{run.name} has no training curve, since its training split is unknown."
        )
    if not (complete := [pair for pair in pairs if counts[pair[0]] and counts[pair[1]]]):
        raise NotApplicable(f"{run.name} has no held-out curve; name one with --test.")
    names = _first_dense(complete, lambda pair: min(counts[name] for name in pair))
    points = [dict(zip(*events.curve(run.history, name), strict=True)) for name in names]
    return scaled([parse_metric_name(name) for name in names], points)


def _first_dense(choices: Sequence[T], evaluations: Callable[[T], int]) -> T:
    """Return the first choice that has over half as many evaluations as the densest one."""
    most = max(map(evaluations, choices))
    return next(choice for choice in choices if 2 * evaluations(choice) > most)


def read_curves(
    path: Path, train: str | None, test: str | None, note: Callable[[str], None] = warnings.warn
) -> list[tuple[Record, Curves]]:
    """Read a CSV file, and return each run's labels with its training and held-out curves.

    A run that has no such pair of curves is left out, with a `note`.
    """
    log = read_log(path, [column_key(name) for name in (train, test) if name])
    if test and Path(test).is_file():
        runs = _of_two_files(log, path, train, Path(test))
    elif train and test:
        runs = _asked_for(log, {"train": train, "test": test})
    else:
        runs = {} if train or test else _by_qualifier(log)
    pairs = {labels: pair for labels, metrics in runs.items() if (pair := _pair(metrics))}
    if not pairs:
        raise UsageError(
            f"Can't tell which columns of {path} are the training and the test curve. Name both, "
            f"with --train and --test, from: {', '.join(_names(log)) or 'none'}. --test may be a "
            "second file."
        )
    keys = dict.fromkeys(key for labels in runs for key, _ in labels)
    varying = [key for key in keys if len({dict(labels).get(key) for labels in runs}) > 1]
    judged = []
    for labels, metrics in runs.items():
        shown: Record = {key: dict(labels).get(key, "") for key in varying}
        if labels in pairs:
            points = [metrics[metric].points() for metric in pairs[labels]]
            check_kind(pairs[labels][0], points[0])
            _check_same_steps(*points)
            judged.append((shown, scaled(pairs[labels], points)))
        else:
            run = ", ".join(f"{key} {value!r}" for key, value in shown.items())
            logged = ", ".join(metric.name for metric in metrics) or "none"
            note(
                f"There is no verdict for {run}, which needs one training and one held-out curve "
                f"of the same kind. Its curves are: {logged}."
            )
    return judged


def _check_same_steps(train: Points, test: Points) -> None:
    """Refuse two curves of which one seems to count steps, and the other epochs."""
    start = min(*train, *test)
    shorter, longer = sorted(max(points) - start for points in (train, test))
    # A curve of a few points is too short to judge, whatever it counts.
    if shorter < longer / 2 and min(len(train), len(test)) >= FEWEST_EVALUATIONS:
        raise UsageError(
            f"The training curve ends at step {max(train):.12g}, and the held-out one at "
            f"{max(test):.12g}, so they may not count the same steps. Give both in one "
            "unit, over the same stretch of training."
        )


def _names(log: CurvesByRun) -> list[str]:
    return list(dict.fromkeys(name for named in log.values() for name in named))


def _pair(metrics: dict[MetricName, LoggedCurve]) -> tuple[MetricName, MetricName] | None:
    """Choose a run's training and held-out metrics: accuracies, unless losses are much denser."""

    def only(kind: str | None, splits: tuple[str | None, ...]) -> MetricName | None:
        """Return the one metric of this kind for the first of `splits` that was logged throughout.

        The result is None if there is no such metric, or if there are several.
        """
        of_kind = [metric for metric in metrics if metric.kind in (kind, None)]
        groups = [group for split in splits if (group := [m for m in of_kind if m.split == split])]
        if not groups:
            return None
        chosen = _first_dense(groups, lambda group: max(len(metrics[m].rows) for m in group))
        return chosen[0] if len(chosen) == 1 else None

    if [(m.split, m.is_curve) for m in metrics] == [("train", False), ("test", False)]:
        # The user named these two columns, so there is nothing to choose.
        first, second = metrics
        return first, second
    pairs = [
        (train, test)
        for kind in ("accuracy", "loss")
        # Keras calls its training curve just `loss`.
        if (train := only(kind, ("train", None))) and (test := only(kind, HELD_OUT))
    ]
    if not pairs:
        return None
    return _first_dense(pairs, lambda pair: min(len(metrics[metric].rows) for metric in pair))


def _by_qualifier(log: CurvesByRun) -> MetricsByRun:
    """Split columns into runs by the rest of their names: `big_train_acc` is of the run `big`."""
    runs: MetricsByRun = {}
    for labels, named in log.items():
        groups: dict[str, dict[MetricName, LoggedCurve]] = defaultdict(dict)
        for name, series in named.items():
            if (metric := parse_metric_name(name)).is_curve:
                groups[metric.qualifier][metric] = series
        # A name with no split, such as `aux_loss`, does not make a run of its own.
        kept = {q: group for q, group in groups.items() if any(m.split for m in group)}
        key = "curves" if "run" in dict(labels) else "run"
        for qualifier, group in (kept or {"": groups[""]}).items():
            runs[(*labels, (key, qualifier))] = group
    return runs


def _asked_for(log: CurvesByRun, names: dict[str, str]) -> MetricsByRun:
    """Find the columns that the user named for each split.

    A name applies to every run in the file, unless it includes a run, as `base - train/acc` does.
    """
    wanted = {split: column_key(name) for split, name in names.items()}
    choices: dict[RunLabels, dict[str, tuple[str, LoggedCurve]]] = defaultdict(dict)
    is_in_every_run = set(wanted.values()) <= set(map(column_key, _names(log)))
    for labels, named in log.items():
        run = "" if is_in_every_run else dict(labels).get("run", "")
        rest = tuple(label for label in labels if is_in_every_run or label[0] != "run")
        choices[rest] |= {
            column_key(f"{run} - {name}" if run else name): (name, series)
            for name, series in named.items()
        }
    for key in wanted.values():
        one_of("column", key, dict.fromkeys(name for named in choices.values() for name in named))
    return {
        labels: {
            replace(parse_metric_name(named[key][0]), split=split, is_curve=False): named[key][1]
            for split, key in wanted.items()
            if key in named
        }
        for labels, named in choices.items()
    }


def _of_two_files(log: CurvesByRun, path: Path, train: str | None, other: Path) -> MetricsByRun:
    """Combine training curves from `log` with held-out curves from the file `other`."""
    first = _asked_for(log, {"train": train}) if train else _of_one_split(log, path, ("train",))
    second = _of_one_split(read_log(other), other, HELD_OUT)
    # A file's name never decides what it measures, but two names that disagree are an error.
    stems = {parse_metric_name(file.stem).kind for file in (path, other)}
    if stems == {"accuracy", "loss"} and not all(m.kind for run in first.values() for m in run):
        raise UsageError(f"{path} and {other} must both be accuracies, or both losses.")
    if len(first) == len(second) == 1 and () in (*first, *second):
        second = dict(zip(first, second.values(), strict=True))
    return {labels: first.get(labels, {}) | second.get(labels, {}) for labels in first | second}


def _of_one_split(log: CurvesByRun, path: Path, splits: tuple[str, ...]) -> MetricsByRun:
    """Find each run's curves for one of `splits`, in a file that holds only one side of the pair.

    If no curve names such a split, those that name no split are taken to be of the first.
    """
    runs: MetricsByRun = {}
    for labels, named in log.items():
        metrics = {parse_metric_name(name): series for name, series in named.items()}
        curves = {metric: series for metric, series in metrics.items() if metric.is_curve}
        if not curves and "value" in named:
            curves = {MetricName(path.stem.lower()): named["value"]}
        stated = {metric: series for metric, series in curves.items() if metric.split in splits}
        runs[labels] = stated or {
            replace(metric, split=splits[0]): series
            for metric, series in curves.items()
            if not metric.split
        }
    if not any(runs.values()):
        raise UsageError(
            f"{path} must have a column Value, or an accuracy or loss of the {splits[0]} split, to "
            "be one of two files."
        )
    return runs
