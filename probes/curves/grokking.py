"""`interp grok`: applies Carvalho et al.'s Definition 3.1 of grokking, with our own thresholds."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from interp.analysis.rows import as_record, columns_of
from interp.config import Config
from interp.digests import tensor_digest
from interp.probes.curves.choice import Curve, Curves, curves_of, read_curves
from interp.probes.curves.scale import FEWEST_EVALUATIONS, noise_of
from interp.results import Record, Result, plain
from interp.runs.inputs import task_inputs
from interp.runs.layout import Folder
from interp.runs.locate import Source, each_series, open_source
from interp.runs.study import Study
from interp.text.column import Column

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VERDICTS = ("full", "partial", "none", "too-short")


@dataclass(frozen=True)
class Grokking:
    """The verdict on one run's curves. All heights are on a scale from 0 to 1."""

    verdict: Annotated[str, Column(main=True, claim=True)] = "too-short"
    """Whether the run grokked, meaning that held-out performance rose long after training
    performance had converged. It is `full` if the held-out curve caught up and stayed, `partial` if
    it fell short or fell back, `none`, or `too-short` to tell."""
    alpha0: Annotated[float | None, Column(kept_if_blank=True)] = None
    """The step at which the training curve converged."""
    alpha1: Annotated[float | None, Column(kept_if_blank=True)] = None
    """The step at which the held-out curve completed its late rise."""
    delay: float | None = None
    """The number of steps from the training curve's convergence to the end of the held-out curve's
    rise."""
    intensity: Annotated[float | None, Column(kept_if_blank=True)] = None
    """The height of the held-out curve's late rise, on a scale from 0 to 1 such as accuracy."""
    held: float | None = None
    """How long training went on after the held-out curve's rise, as a multiple of `delay`."""
    relapsed: bool | None = None
    """Whether the held-out curve fell well below its peak again, after its late rise."""
    early_stop: float | None = None
    """The step at which early stopping would have ended the run, after --patience evaluations with
    no new best."""
    early_stop_lost: float = 0.0
    """What early stopping would have cost: the held-out curve's best value in the whole run, minus
    its best value before that stop."""
    reason: str = ""
    """Why the run got this verdict."""


class Thresholds(Config):
    """Say whether a run grokked, and when, from its training and held-out curves.

    The thresholds are on a scale from 0 to 1. Accuracy is used as it is. A loss is put on that
    scale as exp(-loss), after the lowest training loss is subtracted from both curves.
    """

    gap: float = Field(default=0.15, gt=0, lt=1)
    """Grokking needs the held-out curve to be at least this far below the training curve, at the
    step when the training curve converges."""
    close: float = Field(default=0.05, gt=0, lt=1)
    """A curve counts as having converged or caught up once it is within this distance of the
    training curve's highest value."""
    rise: float = Field(default=0.1, gt=0, lt=1)
    """Grokking needs the held-out curve to rise by at least this much after the training curve has
    converged."""
    delay: float = Field(default=2.0, ge=1)
    """Grokking needs the held-out curve to take at least this many times as many steps to rise as
    the training curve took to converge."""
    hold: float = Field(default=0.1, ge=0)
    """How long the run must go on after the held-out curve's rise, as a share of the delay before
    that rise. A shorter run gets the verdict too-short."""
    patience: int = Field(default=10, ge=1)
    """The number of evaluations without a new best after which early stopping would end the run."""


def judge(curves: Curves, limits: Thresholds) -> Grokking:
    """Decide whether one run's curves show grokking."""
    stop, lost = _early_stopping(curves.test, limits.patience)
    row = Grokking(early_stop=stop, early_stop_lost=lost)

    def verdict(name: str, reason: str) -> Grokking:
        return replace(row, verdict=name, reason=reason)

    if min(len(curves.train.steps), len(curves.test.steps)) < FEWEST_EVALUATIONS:
        return verdict("too-short", "there are under five evaluations")
    steps = curves.test.steps
    test = _smoothed(curves.test)
    train = _smoothed(curves.train)
    top = float(train.max())
    end = steps[-1]
    may_rise = curves.are_losses or top < 1 - limits.close
    if may_rise and _is_rising(curves.train.steps, train, 0.25):
        return verdict("too-short", "training has not converged")
    alpha0 = curves.train.steps[np.argmax(train >= top - limits.close)].item()
    row = replace(row, alpha0=alpha0)
    # Times count from the log's first step, and are known to no better than one evaluation.
    origin = curves.train.steps[0]
    fitting = max(alpha0, curves.train.steps[1]) - origin
    after = steps >= min(alpha0, end)
    start = test[after][0]
    peak = test[after].max()
    if top - start < limits.gap:
        return verdict("none", "test kept up with training")
    joined = peak >= top - limits.close
    level = top - limits.close if joined else start + 0.9 * (peak - start)
    alpha1 = steps[np.argmax(after & (test >= level))].item()
    plateau = np.median(test[after & (steps <= max((alpha0 + alpha1) / 2, steps[after][0]))])
    later = test[steps >= alpha1]
    noise = noise_of(curves.test.values)
    # The peak of a noisy curve is partly luck, so the height is read from its upper quartile.
    intensity = float(np.quantile(later, 0.75) - plateau) if noise > 0.01 else float(peak - plateau)
    jumped = intensity >= limits.rise and top - plateau >= limits.gap
    grokked = jumped and alpha1 - origin >= limits.delay * fitting
    if joined and not grokked:
        return verdict("none", "the held-out curve never lagged training for long")
    if not joined and _is_rising(steps, test, 0.1, max(0.02, 0.15 * intensity, 2 * noise)):
        return verdict("too-short", "test is still rising at the end")
    if not grokked:
        if end - origin < 10 * fitting:
            return verdict("too-short", "the run lasts under ten times as long as converging took")
        return verdict("none", "test stayed below training, with no late rise")
    row = replace(row, alpha1=alpha1, delay=alpha1 - alpha0, intensity=intensity)
    fallen = later < peak - max(limits.gap, 3 * noise)
    held = (end - alpha1) / max(alpha1 - alpha0, 1e-9)
    row = replace(row, held=held, relapsed=bool(fallen.any()))
    if held < limits.hold:
        return verdict("too-short", "the run ends too soon after the rise")
    if joined and fallen[-max(1, len(later) // 10) :].mean() <= 0.5:
        return verdict("full", "test joined training late, and stayed")
    return verdict(
        "partial", "test rose late, " + ("then fell back" if joined else "but not all the way")
    )


def _smoothed(curve: Curve) -> np.ndarray:
    """Smooth a curve with a running median, which keeps a jump sharp. Noisier curves get a wider
    one.
    """
    from scipy.ndimage import median_filter

    values = curve.values
    half = int(
        np.clip((noise_of(values) / 0.01) ** 2, len(values) >= 20, max(1, len(values) // 30))
    )
    padded = np.concatenate([values[:1].repeat(half), values, values[::-1][:half]])
    return np.asarray(median_filter(padded, 2 * half + 1)[half : half + len(values)])


def _is_rising(steps: np.ndarray, values: np.ndarray, share: float, by: float = 0.02) -> bool:
    """Whether a curve ends more than `by` above its best before the last `share` of the run."""
    recent = steps > steps[-1] - share * (steps[-1] - steps[0])
    return bool(values[-1] - values[~recent].max() > by)


def _early_stopping(test: Curve, patience: int) -> tuple[float | None, float]:
    """Return the step at which early stopping would end the run, if any, and the cost of that."""
    best = 0
    for index, value in enumerate(test.values):
        best = index if value > test.values[best] else best
        if index - best >= patience:
            lost = float(test.values.max() - test.values[best])
            return test.steps[index].item(), lost
    return None, 0.0


def judge_curves(
    source: Source,
    options: Thresholds,
    *,
    train: str | None = None,
    test: str | None = None,
    root: Folder = None,
) -> Result:
    """Judge every run in `source`. This implements `interp.grok`.

    Args:
        source: A run or a study, or its name; or a CSV file of curves.
        train: The column with the training curve. By default it is recognised by its name.
        test: The column with the held-out curve, or a second file that holds that curve.
    """
    notes: list[str] = []
    runs: list[tuple[Record, Curves]]
    file = Path(source) if isinstance(source, str | os.PathLike) else None
    if file and (file.is_file() or file.suffix.lower() == ".csv"):
        runs = read_curves(file, train, test, notes.append)
        name = file.name
        keys = []
        inputs: list[object] = [file, test]
    else:
        opened = open_source(source, None, root)[0]
        runs = [(labels, curves_of(series, train, test)) for labels, series in each_series(opened)]
        name = opened.title
        keys = opened.keys if isinstance(opened, Study) else []
        inputs = [*task_inputs(opened)]
    rows = [labels | as_record(judge(curves, options)) for labels, curves in runs]
    notes += dict.fromkeys(note for _, curves in runs for note in curves.notes)
    titles = [", ".join(f"{k} {v}" for k, v in labels.items()) for labels, _ in runs]
    names = [(curves.train.name, curves.test.name) for _, curves in runs]
    notes += [
        f"For {title}, the curves are {' and '.join(pair)}."
        for title, pair in zip(titles, names, strict=True)
        if pair != names[0]
    ]

    def draw() -> Figure:
        from interp.charts.curves import grokking_figure

        lines = [{c.name: (c.steps, c.values) for c in (pair.train, pair.test)} for _, pair in runs]
        return grokking_figure(titles, lines, rows)

    method = {"probe": "grok", "source": name}
    method |= {"train": names[0][0], "test": names[0][1]} if runs else {}
    values = [[curve.steps, curve.values] for _, pair in runs for curve in (pair.train, pair.test)]
    method["curves_digest"] = tensor_digest({}, plain(values))
    return Result.of(
        method | vars(options),
        rows,
        keys=tuple(keys),
        notes=notes,
        figure=draw,
        inputs=inputs,
        columns=columns_of(Grokking, rows),
    )
