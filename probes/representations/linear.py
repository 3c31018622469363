"""`interp decode`: fits linear probes for a task's features at each layer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from interp.analysis.options import MostExamples, Seed, Split
from interp.analysis.own_data import OwnData
from interp.analysis.probe import Probe
from interp.analysis.rows import optional
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.errors import NotApplicable, one_of
from interp.probes.representations.streams import scored_streams
from interp.results import Record
from interp.statistics.intervals import FEWEST_EXAMPLES
from interp.tasks.data import Batch
from interp.tasks.scoring import at_readout
from interp.text.column import Column

_FOLDS = 4


@dataclass(frozen=True)
class LinearFit:
    """How well a linear probe predicts a feature, on examples that it was not fitted on."""

    score: Annotated[float, Column(main=True)]
    """How well a linear probe reads the feature: cross-validated accuracy, or R² for a number."""
    error: float
    """The standard error of `score`.

    It is undefined with fewer than 32 examples.
    """
    shuffled: float
    """The score with the labels shuffled, which is what chance gives."""
    token_accuracy: float | None = optional()
    """The share of single answers that are read right, where examples have several.

    `score` then counts an example only if all of its answers are right.
    """


@dataclass(frozen=True)
class DecodedFeature:
    """One linear probe, for one feature at one depth."""

    site: str
    """The residual stream after the embedding (`embed`) or after a block (`L0`, ...).

    In an MLP, `L0` is the first hidden layer.
    """
    feature: str
    """The feature of the task that the probe predicts."""
    metric: str
    """Whether `score` is an `accuracy` or an `r2`."""
    fit: LinearFit


def cross_validated(
    x: Float[np.ndarray, "answer width"],
    y: Shaped[np.ndarray, " answer"],
    seed: int,
    examples: Int[np.ndarray, " answer"] | None = None,
) -> LinearFit:
    """Score ridge regression from standardised activations `x` to `y`, by 4-fold cross-validation.

    Classes are regressed as one indicator each. If examples have several answers, `examples` gives
    each answer's example, from 0, and an example's answers then stay in one fold.
    """
    owners = np.arange(len(y)) if examples is None else examples
    if len(np.unique(y)) < 2 or owners.max() + 1 < 2 * _FOLDS:
        return LinearFit(np.nan, np.nan, np.nan)
    permuted = np.random.default_rng(seed).permutation(y)
    predictions, control = _predictions(x, [y, permuted], owners, seed)
    score, parts = _score(y, predictions, owners)
    # The folds share training examples; this is Nadeau and Bengio's correction for that.
    count = owners.max() + 1
    error = parts.std(ddof=1) * np.sqrt((1 + _FOLDS / (_FOLDS - 1)) / count)
    return LinearFit(
        score,
        float(error) if count >= FEWEST_EXAMPLES else np.nan,
        _score(permuted, control, owners)[0],
        None
        if examples is None or y.dtype.kind == "f"
        else _means(y == predictions, owners).mean(),
    )


def _predictions(
    x: np.ndarray, labellings: list[np.ndarray], owners: np.ndarray, seed: int
) -> list[np.ndarray]:
    """Predict each answer with a probe that was fitted on the other folds, for each labelling.

    The probes and folds are those of scikit-learn's `StandardScaler`, `Ridge` or `RidgeClassifier`,
    and `KFold`. Here the labellings share one factorisation, and nothing slow is imported.
    """
    x = x.astype(float)
    order = np.random.RandomState(seed % 2**32).permutation(owners.max() + 1)
    predictions = [np.empty(len(y), float if y.dtype.kind == "f" else y.dtype) for y in labellings]
    for fold in np.array_split(order, _FOLDS):
        is_held = np.isin(owners, fold)
        # A rare class may be missing from a training fold. Its examples rightly count as wrong.
        coded = [_coded(y[~is_held]) for y in labellings]
        fitted = _ridge(x[~is_held], np.hstack([columns for columns, _ in coded]), x[is_held])
        ends = np.cumsum([columns.shape[1] for columns, _ in coded])
        parts = zip(predictions, coded, np.hsplit(fitted, ends[:-1]), strict=True)
        for predicted, (_, classes), scores in parts:
            predicted[is_held] = scores[:, 0] if classes is None else classes[scores.argmax(1)]
    return predictions


def _coded(y: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the columns to regress, and their classes. Each class is a column of 1 and -1."""
    if y.dtype.kind == "f":
        return y[:, None].astype(float), None
    classes = np.unique(y)
    return np.where(y[:, None] == classes, 1.0, -1.0), classes


def _ridge(x: np.ndarray, y: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """Regress `y` on the standardised `x`, with a penalty of 1, and predict it for `unseen`."""
    mean = x.mean(0)
    spread = np.where(np.ptp(x, axis=0) > 0, x.std(0), np.inf)
    x = (x - mean) / spread
    centred = y - y.mean(0)
    if x.shape[1] <= len(x):
        weights = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ centred)
    else:
        weights = x.T @ np.linalg.solve(x @ x.T + np.eye(len(x)), centred)
    return np.asarray((unseen - mean) / spread @ weights + y.mean(0))


def _score(y: np.ndarray, predictions: np.ndarray, owners: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the score, and each example's contribution to it.

    The standard error is taken from those contributions, since the spread of four folds is too
    noisy.
    """
    if y.dtype.kind == "f":
        missed, spread = (_means((y - guess) ** 2, owners) for guess in (predictions, y.mean()))
        unexplained = missed.mean() / spread.mean()
        return float(1 - unexplained), (missed - spread * unexplained) / spread.mean()
    right = _means(y == predictions, owners) == 1
    # Add one success and one failure, so that a perfect score has a standard error above 0.
    return float(right.mean()), np.append(right, [False, True])


def _means(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Average the values of each example's answers. `owners` gives each answer's example."""
    return np.bincount(owners, values) / np.bincount(owners)


class Decoding(OwnData, Probe):
    """Fit linear probes for a task's features at each layer.

    On a shortcut task the default split is `iid`, where the label and the shortcut are independent.
    The label is read at every scored position. A feature of a whole example is read at the last
    one.
    """

    name = "decode"
    feature: str | None = None
    """The task's features to read, separated by commas. The default is all of them."""
    split: Split = None
    examples: MostExamples = 1024
    seed: Seed = 0

    def measure(self, subject: Subject) -> list[DecodedFeature]:
        batch = subject.held_out(self, self.split, typical=True)
        if self.examples and len(batch) > self.examples:
            chosen = np.random.default_rng(self.seed).permutation(len(batch))[: self.examples]
            batch = batch[torch.from_numpy(chosen)]
        if len(batch) < 2 * _FOLDS:
            raise NotApplicable(
                f"A linear probe needs {2 * _FOLDS} examples or more, not {len(batch)}."
            )
        subject.note_if_few(len(batch))
        features = {"label": batch.targets} | batch.features
        names = self.feature.split(",") if self.feature else [k for k in features if k != "unseen"]
        if "label" in names and batch.answer_set is not None:
            raise NotApplicable("A linear probe reads one label an example, and these have sets.")
        rows = []
        for site, stream in scored_streams(subject.checkpoint.model, batch).items():
            for name in names:
                values = features[one_of("feature", name, features)]
                metric = "r2" if values.is_floating_point() else "accuracy"
                rows.append(DecodedFeature(site, name, metric, self._read(stream, values, batch)))
        return rows

    def _read(self, stream: Tensor, values: Tensor, batch: Batch) -> LinearFit:
        if values.numel() == len(batch):
            last = at_readout(stream, batch).numpy()
            return cross_validated(last, values.flatten().numpy(), self.seed)
        if values.shape != batch.positions.shape:
            raise NotApplicable("A feature has one value for each example, or for each answer.")
        x, y = stream[batch.counted].numpy(), values[batch.counted].numpy()
        return cross_validated(x, y, self.seed, batch.counted.nonzero()[:, 0].numpy())

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        label = "accuracy or R² of a linear probe"
        return (View("score", label, ("site",), ("feature",), reference="shuffled", limits=(0, 1)),)
