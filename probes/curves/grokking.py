"""Whether a training curve groks: Carvalho et al.'s Definition 3.1, with our thresholds."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from interp.config import Config
from interp.errors import UsageError
from interp.probes.curves.choice import Curve, Curves, curves_of, read_curves
from interp.results import Record, Result
from interp.runs.layout import Folder
from interp.runs.locate import find
from interp.runs.run import Run
from interp.runs.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VERDICTS = ("full", "partial", "none", "too-short")


class Thresholds(Config):
    """On a scale from 0 to 1: accuracy, or exp(-loss)."""

    gap: float = Field(default=0.15, gt=0, lt=1)
    """How far test must lag while it waits."""
    close: float = Field(default=0.05, gt=0, lt=1)
    """How near its top counts as converged, or as joined."""
    rise: float = Field(default=0.1, gt=0, lt=1)
    """The smallest late rise that counts."""
    delay: float = Field(default=2.0, ge=1)
    """The least ratio of α₁ to α₀, both counted from the first step of the log."""
    hold: float = Field(default=0.1, ge=0)
    """How long the run must go on after α₁, as a share of α₁ - α₀."""
    patience: int = Field(default=10, ge=1)
    """Evaluations without a new best, after which early stopping would end the run."""


def judge(curves: Curves, limits: Thresholds) -> Record:
    """The verdict, with its `reason` in words."""
    row: Record = dict.fromkeys(
        ("verdict", "alpha0", "alpha1", "delay", "intensity", "held", "relapsed")
    )
    row |= _early_stopping(curves.test, limits.patience)

    def verdict(name: str, reason: str) -> Record:
        return row | {"verdict": name, "reason": reason}

    if min(len(curves.train.steps), len(curves.test.steps)) < 5:
        return verdict("too-short", "there are under five evaluations")
    steps, test, train = curves.test.steps, _smoothed(curves.test), _smoothed(curves.train)
    top, end = float(train.max()), steps[-1]
    if top < 1 - limits.close and _is_rising(curves.train.steps, train, 0.25):
        return verdict("too-short", "training has not converged")
    row["alpha0"] = alpha0 = curves.train.steps[np.argmax(train >= top - limits.close)].item()
    # Times count from the log's first step, and are known to no better than one evaluation.
    origin = curves.train.steps[0]
    fitting = max(alpha0, curves.train.steps[1]) - origin
    after = steps >= min(alpha0, end)
    start, peak = test[after][0], test[after].max()
    if top - start < limits.gap:
        return verdict("none", "test kept up with training")
    joined = peak >= top - limits.close
    level = top - limits.close if joined else start + 0.9 * (peak - start)
    alpha1 = steps[np.argmax(after & (test >= level))].item()
    plateau = np.median(test[after & (steps <= max((alpha0 + alpha1) / 2, steps[after][0]))])
    later, noise = test[steps >= alpha1], _noise(curves.test.values)
    # The peak of a noisy curve is partly luck, so the height is read from its upper quartile.
    intensity = float(np.quantile(later, 0.75) - plateau) if noise > 0.01 else float(peak - plateau)
    jumped = intensity >= limits.rise and top - plateau >= limits.gap
    grokked = jumped and alpha1 - origin >= limits.delay * fitting
    if joined and not grokked:
        return verdict("none", "test followed training with no long wait")
    if not joined and _is_rising(steps, test, 0.1, max(0.02, 0.15 * intensity, 2 * noise)):
        return verdict("too-short", "test is still rising at the end")
    if not grokked:
        if end - origin < 10 * fitting:
            return verdict("too-short", "the run lasts under ten times as long as converging took")
        return verdict("none", "test stayed below training, with no late rise")
    row |= {"alpha1": alpha1, "delay": alpha1 - alpha0, "intensity": intensity}
    fallen = later < peak - max(limits.gap, 3 * noise)
    row |= {"held": (end - alpha1) / max(alpha1 - alpha0, 1e-9), "relapsed": bool(fallen.any())}
    if row["held"] < limits.hold:
        return verdict("too-short", "the run ends too soon after the rise")
    if joined and fallen[-max(1, len(later) // 10) :].mean() <= 0.5:
        return verdict("full", "test joined training late, and stayed")
    return verdict(
        "partial", "test rose late, " + ("then fell back" if joined else "but not all the way")
    )


def _noise(values: np.ndarray) -> float:
    """A robust standard deviation of the jitter, which neither a trend nor a jump inflates."""
    return float(np.median(np.abs(np.diff(values, 2))) / 1.65)


def _smoothed(curve: Curve) -> np.ndarray:
    """A running median, which keeps a jump sharp; as wide as the noise needs."""
    from scipy.ndimage import median_filter

    values = curve.values
    half = int(np.clip((_noise(values) / 0.01) ** 2, len(values) >= 20, max(1, len(values) // 30)))
    padded = np.concatenate([values[:1].repeat(half), values, values[::-1][:half]])
    return np.asarray(median_filter(padded, 2 * half + 1)[half : half + len(values)])


def _is_rising(steps: np.ndarray, values: np.ndarray, share: float, by: float = 0.02) -> bool:
    """Whether the last `share` of the run beat all that came before it."""
    recent = steps > steps[-1] - share * (steps[-1] - steps[0])
    return bool(values[-1] - values[~recent].max() > by)


def _early_stopping(test: Curve, patience: int) -> Record:
    best = 0
    for index, value in enumerate(test.values):
        best = index if value > test.values[best] else best
        if index - best >= patience:
            lost = float(test.values.max() - test.values[best])
            return {"early_stop": test.steps[index].item(), "early_stop_lost": lost}
    return {"early_stop": None, "early_stop_lost": 0.0}


def grok(
    source: Any,
    *,
    train: str | None = None,
    test: str | None = None,
    root: Folder = None,
    **thresholds: Any,
) -> Result:
    """Judge a run, each run of a study, or a CSV file of curves.

    `train` and `test` name columns. For files with one curve each, `test` is the second file. The
    other options are those of `Thresholds`.
    """
    limits = Thresholds.parse(thresholds, "")
    if isinstance(source, str | os.PathLike) and not (
        Path(source).is_file() or Path(source).suffix.lower() == ".csv"
    ):
        source = find(source, root)[0]
    keys: tuple[str, ...] = ()
    notes: list[str] = []
    runs: list[tuple[Record, Curves]]
    if isinstance(source, Run):
        runs, name = [({}, curves_of(source, train, test))], source.name
    elif isinstance(source, Study):
        runs = [(m.labels, curves_of(Run(m.path), train, test)) for m in source.finished]
        name, keys = source.name, tuple(source.keys)
    elif isinstance(source, str | os.PathLike):
        runs, name = read_curves(Path(source), train, test, notes.append), Path(source).name
    else:
        raise UsageError("Give a run, a study, or the path of a CSV file.")
    rows = [labels | judge(curves, limits) for labels, curves in runs]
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
    return Result.of(
        method | vars(limits), rows, keys=keys, notes=notes, figure=draw, inputs=[source, test]
    )
