"""Puts a training curve and a held-out curve on one scale, from 0 to 1."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from interp.errors import UsageError
from interp.tables.metric_names import MetricKind, MetricName

Points = dict[float, float]
"""A logged metric, as a dictionary from steps to values."""
FEWEST_EVALUATIONS = 5
_RISE = 0.1
"""The least rise of a held-out accuracy that would matter, if its values are fractions."""


@dataclass(frozen=True)
class Curve:
    """One metric over training, rescaled."""

    name: str
    steps: np.ndarray
    values: np.ndarray
    """Values from 0 to 1, where higher is better: an accuracy, or exp(-loss) once the lowest
    training loss is subtracted."""


@dataclass(frozen=True)
class Curves:
    """One run's training curve and held-out curve, on the same scale."""

    train: Curve
    test: Curve
    notes: tuple[str, ...] = ()
    """Sentences on what was assumed in reading the curves."""
    are_losses: bool = False
    """Whether the curves are losses. If so, 1 stands for the lowest training loss."""


def scaled(metrics: Sequence[MetricName], logged: Sequence[Points]) -> Curves:
    """Rescale the training metric and the held-out metric, which are given in that order."""
    both = " and ".join(metric.name for metric in metrics)
    series = [np.array(sorted(points.items())).T for points in logged]
    train, test = (values for _, values in series)
    kinds = {metric.kind for metric in metrics if metric.kind}
    notes = []
    if len(kinds) > 1:
        raise UsageError(f"{both} must both be accuracies, or both losses.")
    if not kinds:
        kinds = {_kind_by_trend(train, both)}
        reading = (
            "losses, since training falls" if "loss" in kinds else "accuracies, since it rises"
        )
        notes.append(f"No name says what {both} measure. They are read as {reading}.")
    is_loss = "loss" in kinds
    top = max(train.max(), test.max())
    if min(train.min(), test.min()) < 0 or (top > 100 and not is_loss):
        raise UsageError(f"{both} are neither accuracies nor plain losses.")
    if not is_loss and train.max() <= 1 and top > 1.5:
        raise UsageError(f"{both} are not on one scale: only the second goes above 1.")
    if not is_loss and top > 1.5 and 0 < test.max() <= 1:
        # In percent, held-out accuracy may truly stay under 1, but it then hardly rises.
        doubt = f"{both} may not be on one scale: only the first, in percent, goes above 1."
        if test.max() - test[0] > _RISE:
            raise UsageError(f"{doubt} Give both as fractions, or write % after each percentage.")
        notes.append(f"{doubt} Both are read as percentages.")
    floor = _floor(train)
    curves = []
    for metric, (steps, values) in zip(metrics, series, strict=True):
        whole = steps.astype(int) if (steps % 1 == 0).all() else steps
        heights = (
            np.exp(-(values - floor).clip(0)) if is_loss else values / (100 if top > 1.5 else 1)
        )
        curves.append(Curve(f"exp(-{metric.name})" if is_loss else metric.name, whole, heights))
    return Curves(curves[0], curves[1], tuple(notes), is_loss)


def noise_of(values: np.ndarray) -> float:
    """Estimate the standard deviation of a curve's noise, unaffected by a trend or a jump."""
    return float(np.median(np.abs(np.diff(values, 2))) / 1.65) if len(values) > 2 else 0.0


def _floor(train: np.ndarray) -> float:
    """Estimate the lowest level of a training loss, which is subtracted from both curves.

    Where part of each example can't be predicted, no model's loss goes near zero. The log is cut
    into twenty stretches, and the level is the median of those that noise can't tell from the
    lowest.
    """
    stretches = np.array_split(train, min(20, len(train)))
    levels = np.array([np.median(stretch) for stretch in stretches])
    reach = 5 * noise_of(train) / np.sqrt(len(stretches[0]))
    return float(np.median(levels[levels <= levels.min() + reach]))


def check_kind(metric: MetricName, points: Points) -> None:
    """Refuse a training curve whose name says loss while its values say accuracy, or the reverse.

    Only names with further words are checked: in `low_loss_train`, `loss` may be part of a run's
    name.
    """
    values = np.array([value for _, value in sorted(points.items())])
    is_full_marks = np.median(values) == values.max() and values.max() in (1, 100)
    seen = "accuracy" if is_full_marks else _trend(values)
    if metric.kind and metric.qualifier and seen not in (None, metric.kind):
        raise UsageError(
            f"The name {metric.name} says {metric.kind}, but its values go as those of a training "
            f"{seen} do. Head the columns train_acc and test_acc, or train_loss and test_loss."
        )


def _trend(train: np.ndarray) -> MetricKind | None:
    """Guess a training curve's kind: a loss falls, and an accuracy rises. A flat one gives None."""
    change = np.median(train[len(train) // 2 :]) - train[0]
    if abs(change) <= 0.1 * train[0]:
        return None
    return "loss" if change < 0 else "accuracy"


def _kind_by_trend(train: np.ndarray, both: str) -> MetricKind:
    if kind := _trend(train):
        return kind
    raise UsageError(
        f"Can't tell whether {both} are accuracies or losses, since training neither rises nor "
        "falls. Put acc or loss in their columns' headings."
    )
