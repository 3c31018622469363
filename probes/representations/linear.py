"""`interp decode`: fits linear probes for a task's features at each layer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from interp.analysis.options import MostExamples, OwnTask, Seed, Split
from interp.analysis.own_data import OwnData
from interp.analysis.probe import Probe
from interp.analysis.rows import optional
from interp.analysis.subject import Subject
from interp.analysis.untrained import untrained_models
from interp.analysis.variables import named_variables
from interp.charts.views import View
from interp.errors import NotApplicable
from interp.models.model import Model
from interp.probes import definitions
from interp.probes.representations.ridge import FOLDS, LinearFit, cross_validated, predicted
from interp.probes.representations.streams import scored_streams
from interp.results import Record
from interp.runs.series import Series
from interp.tasks.data import Batch
from interp.text.column import Column

_MOST_POINTS = 3000


@dataclass(frozen=True, kw_only=True)
class DecodedFeature:
    """One linear probe, for one feature at one depth."""

    site: Annotated[str, Column(definitions.STREAM)]
    feature: str
    """The property of the input, such as its label, that the linear probe predicts."""
    position: int | None = optional()
    """The token position at which the linear probe was fitted."""
    metric: str
    """Whether `score` is an `accuracy`, for a feature with classes, or an R² (`r2`), for a number.
    """
    fit: LinearFit
    untrained: float
    """A control: the `score` of the same probe in an untrained model of the same architecture."""
    points: Annotated[list[list[float]] | None, Column(only_drawn=True)] = optional()
    """For a belief over three states, rows of the true probabilities and then the decoded ones.

    Only the last layer has them, for the plot to draw. They are in JSON, and not in CSV.
    """


@dataclass(frozen=True)
class _Reading:
    """One feature's values, and the answers at whose positions a probe is to read them."""

    feature: str
    position: int | None
    answers: Tensor
    """A mask, as (example, scored)."""
    values: np.ndarray
    """The feature's number or vector at each of those answers."""
    examples: np.ndarray | None
    """The example of each answer, counted from 0, or None if each example has one."""

    @property
    def is_belief(self) -> bool:
        """Whether each value is a distribution over three states, which a triangle can show."""
        values = self.values
        has_three = values.shape[1:] == (3,) and self.position is None
        return has_three and bool(values.min() >= 0 and np.allclose(values.sum(1), 1, atol=1e-3))


class Decoding(OwnData, Probe):
    """Fit linear probes that read a task's features from each layer, with controls.

    For a task with a shortcut, the default split is `iid`, which is drawn without regard to the
    shortcut. A feature that has a value for each answer token is read wherever an answer is
    predicted. A feature of the whole example is read at the last such position.
    """

    name = "decode"
    feature: str | None = None
    """The task's features or variables to predict, separated by commas. The default is all of the
    task's features."""
    by_position: bool = False
    """Fit a separate probe at each token position where an answer is predicted."""
    task: OwnTask = None
    """The Python class of your own task. Give it if --feature names one of the variables that the
    class declares."""
    split: Split = None
    examples: MostExamples = 1024
    seed: Seed = 0

    def depends_on(self, series: Series, asked: Any) -> Any:
        return dict(series.config.get("task", {}))

    def measure(self, subject: Subject) -> list[DecodedFeature]:
        key = (type(self), *vars(self).values())
        batch, readings = subject.once(key, partial(self._readings, subject))
        subject.note_if_few(len(batch))
        model = subject.checkpoint.model
        untrained = subject.once(
            (*key, astuple(model.shape), *model.clamps),
            partial(self._untrained, model, batch, readings),
        )
        rows = []
        streams = scored_streams(model, batch)
        for site, stream in streams.items():
            for reading in readings:
                x = stream[reading.answers].numpy()
                metric = "r2" if reading.values.dtype.kind == "f" else "accuracy"
                fit = cross_validated(x, reading.values, self.seed, reading.examples)
                control = untrained.get((site, reading.feature, reading.position), np.nan)
                row = DecodedFeature(
                    site=site,
                    feature=reading.feature,
                    position=reading.position,
                    metric=metric,
                    fit=fit,
                    untrained=control,
                )
                if reading.is_belief and site == list(streams)[-1] and np.isfinite(fit.score):
                    row = replace(row, points=self._points(x, reading))
                rows.append(row)
        return rows

    def _readings(self, subject: Subject) -> tuple[Batch, list[_Reading]]:
        """Choose the examples, and say for each probe what it is to read where."""
        batch = subject.held_out(self, self.split, typical=True)
        if self.examples and len(batch) > self.examples:
            chosen = np.random.default_rng(self.seed).permutation(len(batch))[: self.examples]
            batch = batch[torch.from_numpy(chosen)]
        if len(batch) < 2 * FOLDS:
            raise NotApplicable(
                f"A linear probe needs {2 * FOLDS} examples or more, not {len(batch)}."
            )
        features = {"label": batch.targets} | batch.features
        if batch.has_several_answers:
            # A sequence task's stored feature `label` holds only each example's last answer.
            features["label"] = batch.targets
        names = [name for name in features if name != "unseen"]
        if self.feature:
            names = [name.strip() for name in self.feature.split(",")]
        if "label" in names and batch.answer_set is not None:
            raise NotApplicable("A linear probe reads one label an example, and these have sets.")
        others = [name for name in names if name not in features]
        variables = named_variables(subject, others, batch, self.task, features)
        features |= {name: variable.values for name, variable in variables.items()}
        return batch, [one for name in names for one in self._of(name, features[name], batch)]

    def _of(self, name: str, values: Tensor, batch: Batch) -> Iterator[_Reading]:
        """Yield the readings of one feature: a single one, or one for each position."""
        shape = batch.positions.shape
        if values.ndim == 1 or (values.ndim == 2 and values.shape[1] not in (1, shape[1])):
            values = values[:, None]
        if values.ndim > 3 or values.shape[1] not in (1, shape[1]):
            raise NotApplicable(
                f"The feature {name} has the shape {tuple(values.shape)}. A feature is a number or "
                "a vector, for each example or for each of its answers."
            )
        masks: dict[int | None, Tensor] = {None: batch.counted}
        if self.by_position:
            scored = batch.positions[batch.counted].unique().tolist()
            masks = {at: batch.counted & (batch.positions == at) for at in scored}
        elif values.shape[1] == 1:
            masks = {None: torch.arange(shape[1]) == batch.last_slot[:, None]}
        values = (values.double() if values.ndim == 3 else values).expand(*shape, *values.shape[2:])
        for position, mask in masks.items():
            owners = mask.nonzero()[:, 0].unique(return_inverse=True)[1].numpy()
            examples = owners if mask.sum(1).max() > 1 else None
            yield _Reading(name, position, mask, values[mask].numpy(), examples)

    def _untrained(
        self, model: Model, batch: Batch, readings: list[_Reading]
    ) -> dict[tuple[str, str, int | None], float]:
        """Return each probe's score in an untrained model, by its site, feature and position."""
        return {
            (site, one.feature, one.position): cross_validated(
                stream[one.answers].numpy(), one.values, self.seed, one.examples
            ).score
            for untrained in untrained_models(model, 1, self.seed)
            for site, stream in scored_streams(untrained, batch).items()
            for one in readings
        }

    def _points(self, x: np.ndarray, reading: _Reading) -> list[list[float]]:
        """Return some true beliefs, each with what a probe that never saw its example decodes."""
        owners = np.arange(len(x)) if reading.examples is None else reading.examples
        (decoded,) = predicted(x, [reading.values], owners, self.seed)
        shown = np.random.default_rng(self.seed).permutation(len(x))[:_MOST_POINTS]
        return list(np.hstack([reading.values, decoded])[shown].round(3).tolist())

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        label = "accuracy or R² of a linear probe"
        panels = ("feature", "position")
        return (View("score", label, ("site",), panels, reference="untrained", limits=(0, 1)),)

    def figure(self, rows: list[Record]) -> Callable[[], Any] | None:
        """Draw the triangles, if the rows are about one belief in one series."""
        with_points = [row for row in rows if row.get("points")]
        if not with_points or "seed" in rows[0] or len({row["feature"] for row in rows}) > 1:
            return None

        def draw() -> Any:
            from interp.charts.simplex import belief_triangles

            return belief_triangles(with_points)

        return draw
