"""Cross-validated ridge regression, by which linear probes are fitted and scored."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from jaxtyping import Float, Int

from interp.analysis.rows import optional
from interp.statistics.intervals import FEWEST_EXAMPLES
from interp.text.column import Column

FOLDS = 4


@dataclass(frozen=True)
class LinearFit:
    """How well a linear probe predicts a feature, on examples that it was not fitted on."""

    score: Annotated[float, Column(main=True)]
    """How well a linear probe predicts the feature from the residual stream, by cross-validation. 1
    is perfect."""
    error: float
    """The standard error of `score`.

    It is undefined with fewer than 32 examples.
    """
    shuffled: float
    """A control: the `score` with the feature's values shuffled among the examples, which is what
    chance gives."""
    token_accuracy: float | None = optional()
    """The share of answer tokens for which the probe is right.

    `score` counts an example only if the probe is right for all of its answer tokens.
    """


def cross_validated(
    x: Float[np.ndarray, "answer width"],
    y: np.ndarray,
    seed: int,
    examples: Int[np.ndarray, " answer"] | None = None,
) -> LinearFit:
    """Score ridge regression from standardised activations `x` to `y`, by 4-fold cross-validation.

    `y` has a class, a number or a vector for each answer. Classes are regressed as one indicator
    each, and the R² of vectors pools their units. If examples have several answers, `examples`
    gives each answer's example, from 0, and an example's answers then stay in one fold.
    """
    owners = np.arange(len(y)) if examples is None else examples
    if (y == y[0]).all() or owners.max() + 1 < 2 * FOLDS:
        return LinearFit(np.nan, np.nan, np.nan)
    permuted = np.random.default_rng(seed).permutation(y)
    predictions, control = predicted(x, [y, permuted], owners, seed)
    score, parts = _score(y, predictions, owners)
    # The folds share training examples; this is Nadeau and Bengio's correction for that.
    count = owners.max() + 1
    error = parts.std(ddof=1) * np.sqrt((1 + FOLDS / (FOLDS - 1)) / count)
    return LinearFit(
        score,
        float(error) if count >= FEWEST_EXAMPLES else np.nan,
        _score(permuted, control, owners)[0],
        None
        if examples is None or y.dtype.kind == "f"
        else _means(y == predictions, owners).mean(),
    )


def predicted(
    x: np.ndarray, labellings: list[np.ndarray], owners: np.ndarray, seed: int
) -> list[np.ndarray]:
    """Predict each answer with a probe that was fitted on the other folds, for each labelling.

    The probes and folds are those of scikit-learn's `StandardScaler`, `Ridge` or `RidgeClassifier`,
    and `KFold`. Here the labellings share one factorisation, and nothing slow is imported.
    """
    x = x.astype(float)
    order = np.random.RandomState(seed % 2**32).permutation(owners.max() + 1)
    predictions = [np.empty(y.shape, float if y.dtype.kind == "f" else y.dtype) for y in labellings]
    for fold in np.array_split(order, FOLDS):
        is_held = np.isin(owners, fold)
        # A rare class may be missing from a training fold. Its examples rightly count as wrong.
        coded = [_coded(y[~is_held]) for y in labellings]
        fitted = _ridge(x[~is_held], np.hstack([columns for columns, _ in coded]), x[is_held])
        ends = np.cumsum([columns.shape[1] for columns, _ in coded])
        parts = zip(predictions, coded, np.hsplit(fitted, ends[:-1]), strict=True)
        for own, (_, classes), scores in parts:
            values = scores if classes is None else classes[scores.argmax(1)]
            own[is_held] = values.reshape(-1, *own.shape[1:])
    return predictions


def _coded(y: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the columns to regress, and their classes. Each class is a column of 1 and -1."""
    if y.dtype.kind == "f":
        return y.reshape(len(y), -1).astype(float), None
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
        errors = ((y - guess).reshape(len(y), -1) for guess in (predictions, y.mean(0)))
        missed, spread = (_means((error**2).sum(1), owners) for error in errors)
        unexplained = missed.mean() / spread.mean()
        return float(1 - unexplained), (missed - spread * unexplained) / spread.mean()
    right = _means(y == predictions, owners) == 1
    # Add one success and one failure, so that a perfect score has a standard error above 0.
    return float(right.mean()), np.append(right, [False, True])


def _means(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Average the values of each example's answers. `owners` gives each answer's example."""
    return np.bincount(owners, values) / np.bincount(owners)
