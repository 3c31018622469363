"""Linear probes: which of a task's features can be read off each layer."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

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

_FOLDS = 4


@dataclass(frozen=True)
class Reading:
    score: float
    """Cross-validated accuracy for classes, R² for numbers."""
    error: float
    """Its standard error; undefined on few examples."""
    shuffled: float
    """The same score with the labels shuffled."""
    token_accuracy: float | None = optional()
    """Where examples have several answers. `score` then needs all of them to be read right."""


@dataclass(frozen=True)
class FeatureReading:
    site: str
    feature: str
    metric: str
    """`accuracy` or `r2`."""
    reading: Reading


def cross_validated(
    x: Float[np.ndarray, "answer width"],
    y: Shaped[np.ndarray, " answer"],
    seed: int,
    examples: Int[np.ndarray, " answer"] | None = None,
) -> Reading:
    """Ridge regression on standardised activations; for classes, on one indicator each.

    `examples` numbers the example of each answer, from 0. An example's answers share a fold.
    """
    owners = np.arange(len(y)) if examples is None else examples
    if len(np.unique(y)) < 2 or owners.max() + 1 < 2 * _FOLDS:
        return Reading(np.nan, np.nan, np.nan)
    permuted = np.random.default_rng(seed).permutation(y)
    guesses, control = (_guesses(x, labels, owners, seed) for labels in (y, permuted))
    score, parts = _score(y, guesses, owners)
    # The folds share training examples; this is Nadeau and Bengio's correction for that.
    count = owners.max() + 1
    error = parts.std(ddof=1) * np.sqrt((1 + _FOLDS / (_FOLDS - 1)) / count)
    return Reading(
        score,
        float(error) if count >= FEWEST_EXAMPLES else np.nan,
        _score(permuted, control, owners)[0],
        None if examples is None or y.dtype.kind == "f" else _means(y == guesses, owners).mean(),
    )


def _guesses(x: np.ndarray, y: np.ndarray, owners: np.ndarray, seed: int) -> np.ndarray:
    from sklearn.linear_model import Ridge, RidgeClassifier
    from sklearn.model_selection import KFold, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = make_pipeline(StandardScaler(), Ridge() if y.dtype.kind == "f" else RidgeClassifier())
    folds = KFold(_FOLDS, shuffle=True, random_state=seed % 2**32).split(range(owners.max() + 1))
    answers = [tuple(np.flatnonzero(np.isin(owners, part)) for part in fold) for fold in folds]
    with warnings.catch_warnings():
        # A rare class may be missing from a fold. It then scores as wrong, which is right.
        warnings.simplefilter("ignore")
        return np.asarray(cross_val_predict(model, x.astype(float), y, cv=answers))


def _score(y: np.ndarray, guesses: np.ndarray, owners: np.ndarray) -> tuple[float, np.ndarray]:
    """With each example's part in it, for its error: the spread of four folds is far too noisy."""
    if y.dtype.kind == "f":
        missed, spread = (_means((y - guess) ** 2, owners) for guess in (guesses, y.mean()))
        unexplained = missed.mean() / spread.mean()
        return float(1 - unexplained), (missed - spread * unexplained) / spread.mean()
    right = _means(y == guesses, owners) == 1
    # One more of each outcome, so that a perfect score is not a certain one.
    return float(right.mean()), np.append(right, [False, True])


def _means(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    return np.bincount(owners, values) / np.bincount(owners)


class Decoding(OwnData, Probe):
    """Fit linear probes for a task's features at each layer.

    On a shortcut task it uses the `iid` split, where the label and the shortcut are independent.
    The label is read at every scored position, and a fact about a whole example at its last.
    """

    name = "decode"
    feature: str | None = None
    """The task's features to read, with commas between; by default all."""
    split: Split = None
    examples: MostExamples = 1024
    seed: Seed = 0

    def measure(self, subject: Subject) -> list[FeatureReading]:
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
                rows.append(FeatureReading(site, name, metric, self._read(stream, values, batch)))
        return rows

    def _read(self, stream: Tensor, values: Tensor, batch: Batch) -> Reading:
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
