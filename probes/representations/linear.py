"""Linear probes: which of a task's features can be read off each layer."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from interp.charts.views import View
from interp.errors import NotApplicable, one_of
from interp.models.backends import hook_name
from interp.models.network import pick
from interp.probes.base import Probe
from interp.probes.subject import Subject
from interp.results import Record
from interp.statistics.intervals import FEWEST_EXAMPLES
from interp.tasks.data import Batch

_FOLDS = 4


@dataclass(frozen=True)
class Reading:
    score: float
    """Cross-validated accuracy for classes, R² for numbers."""
    error: float
    """Its standard error; undefined on few examples."""
    shuffled: float
    """The same score with the labels shuffled."""


def cross_validated(x: Float[np.ndarray, "example width"], y: np.ndarray, seed: int) -> Reading:
    """Ridge regression on standardised activations; for classes, on one indicator each."""
    from sklearn.linear_model import Ridge, RidgeClassifier
    from sklearn.metrics import accuracy_score, r2_score
    from sklearn.model_selection import KFold, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if len(y) < 2 * _FOLDS or len(np.unique(y)) < 2:
        return Reading(np.nan, np.nan, np.nan)
    model = make_pipeline(StandardScaler(), Ridge() if y.dtype.kind == "f" else RidgeClassifier())
    folds = KFold(_FOLDS, shuffle=True, random_state=seed % 2**32)
    metric = r2_score if y.dtype.kind == "f" else accuracy_score

    def scored(labels: np.ndarray) -> tuple[float, np.ndarray]:
        guesses = cross_val_predict(model, x.astype(float), labels, cv=folds)
        return float(metric(labels, guesses)), guesses

    with warnings.catch_warnings():
        # A rare class may be missing from a fold. It then scores as wrong, which is right.
        warnings.simplefilter("ignore")
        (score, guesses), (shuffled, _) = map(
            scored, (y, np.random.default_rng(seed).permutation(y))
        )
    return Reading(score, _standard_error(y, guesses), shuffled)


def _standard_error(y: np.ndarray, guesses: np.ndarray) -> float:
    """From each example's part in the score. The spread of four folds would be far too noisy."""
    if len(y) < FEWEST_EXAMPLES:
        return np.nan
    if y.dtype.kind == "f":
        missed, spread = (y - guesses) ** 2, (y - y.mean()) ** 2
        parts = (missed - spread * missed.mean() / spread.mean()) / spread.mean()
    else:
        # One more of each outcome, so that a perfect score is not a certain one.
        parts = np.append(y == guesses, [False, True])
    # The folds share training examples; this is Nadeau and Bengio's correction for that.
    return float(parts.std(ddof=1) * np.sqrt((1 + _FOLDS / (_FOLDS - 1)) / len(y)))


def readout_streams(subject: Subject, batch: Batch) -> dict[str, Float[Tensor, "example width"]]:
    """The stream at the read-out: `embed`, then after each layer. For an MLP, each hidden layer."""
    is_mlp = not subject.outline.heads
    sites = {} if is_mlp else {"embed": hook_name("resid_pre", 0)}
    sites |= {
        f"L{i}": hook_name("mlp_post" if is_mlp else "resid_post", i) for i in subject.layers()
    }
    parts: dict[str, list[Tensor]] = {name: [] for name in sites}
    for chunk in batch.chunks(subject.outline.chunk(batch.inputs.shape[1])):
        cache = subject.backend.run(chunk.inputs, chunk.readout, sites.values()).cache
        for name, site in sites.items():
            found = cache[site].float().cpu()
            parts[name].append(found if is_mlp else pick(found, chunk.readout[:, None])[:, 0])
    return {name: torch.cat(chunks) for name, chunks in parts.items()}


class Decoding(Probe):
    """Fit a linear probe for each feature at each layer, beside a shuffled-label control.

    On a shortcut task it uses the `iid` split, where the label and the shortcut are independent.
    """

    name = "decode"
    feature: str | None = None
    """Names with commas between; by default all."""
    data: Any = None
    split: str | None = None
    examples: int | None = Field(default=1024, ge=1)
    seed: int = Field(default=0, ge=0)

    def measure(self, subject: Subject) -> list[Record]:
        batch = subject.held_out(self.data, self.split, typical=True)
        if self.examples and len(batch) > self.examples:
            chosen = np.random.default_rng(self.seed).permutation(len(batch))[: self.examples]
            batch = batch[torch.from_numpy(chosen)]
        if len(batch) < 2 * _FOLDS:
            raise NotApplicable(
                f"A linear probe needs {2 * _FOLDS} examples or more, not {len(batch)}."
            )
        subject.note_if_few(len(batch))
        features = {"label": batch.answers} | batch.features
        names = self.feature.split(",") if self.feature else [k for k in features if k != "unseen"]
        rows = []
        for site, stream in readout_streams(subject, batch).items():
            for name in names:
                values = features[one_of("feature", name, features)]
                read = cross_validated(stream.numpy(), values.numpy(), self.seed)
                metric = "r2" if values.is_floating_point() else "accuracy"
                rows.append({"site": site, "feature": name, "metric": metric} | vars(read))
        return rows

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        label = "accuracy or R² of a linear probe"
        return (View("score", label, ("site",), ("feature",), reference="shuffled", limits=(0, 1)),)
