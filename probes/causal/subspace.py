"""Which subspace carries a variable, and whether the model uses it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from interp.analysis import passes
from interp.analysis.options import (
    AnyPlaces,
    Dimensions,
    MostExamples,
    OwnTask,
    PairsAsData,
    Seed,
    Split,
)
from interp.analysis.own_data import OwnData
from interp.analysis.probe import Probe
from interp.analysis.selection import entries_of, read_dimensions
from interp.analysis.subject import Subject
from interp.analysis.untrained import untrained_models
from interp.charts.views import View
from interp.errors import UsageError
from interp.models.model import Model
from interp.models.places import Place
from interp.models.sites import SCORED, Site
from interp.probes.causal.hypotheses import Hypothesis, hypotheses
from interp.probes.causal.interchange import Interchange, random_basis
from interp.probes.representations.linear import cross_validated
from interp.results import Record
from interp.runs.series import Series
from interp.statistics import intervals

ENOUGH = 0.8
"""The accuracy from which a variable counts as used, or as read."""
_RANDOM_SUBSPACES = 8
_UNTRAINED_MODELS = 8
_CONFOUNDED = (
    "The shortcut is the label in most of these examples, so a model that follows either would "
    "pass for both, and neither can be called used. Give a split in which they often differ."
)


@dataclass(frozen=True)
class FittedSubspace:
    at: str
    feature: str
    dims: int
    accuracy: float
    """The share of held-out pairs on which patching the subspace gives the swapped answer."""
    low: float
    high: float
    """`low` and `high` are the ends of the 95% interval of `accuracy`."""
    unpatched: float
    """The same share with no patch."""
    whole: float
    """With the whole site patched."""
    shifted: float
    """With the site moved by the difference of its means at the two values of the variable."""
    random: float
    """With random subspaces of this size."""
    shuffled: float
    """With a subspace that is fitted, and scored, on shuffled answers."""
    untrained: float
    """With one that is fitted in the same architecture, freshly initialised: the mean of eight."""
    untrained_best: float
    """The highest of those eight, which `used` must beat."""
    baseline: float
    """How often the model, with no patch, gives the answer that the hypothesis gives."""
    readable: float
    """The score of `decode`'s linear probe for the variable, at this place's best position."""
    read: bool | None
    """Whether that is at least 0.8, and halfway or more from chance to 1."""
    used: bool | None
    """Whether the accuracy is at least 0.8 and stands against every control. It is undefined
    without an interval or an untrained control, or if the examples can't tell the shortcut from the
    label."""
    dimension: int | None
    """The fewest `dims` that are `used`, and that reach 95% of this place's best accuracy."""
    basis: list[list[float]]
    """The subspace, as orthonormal rows, for `interp.Place`. The terminal leaves it out."""


class Subspace(OwnData, Probe):
    """Fit the subspace that carries a task's variable, by interchange interventions.

    It is fitted on half of the examples, and scored on the others. docs/causal.md defines the
    controls, and how a task of your own declares its variables.
    """

    name = "subspace"
    pairs: PairsAsData = None
    """In place of a variable: pairs, in which the clean input should come to give `wrong` once it
    takes the subspace from the corrupt one."""
    feature: str | None = None
    """The variables, with commas between; by default `shortcut` if there is one, else `label`."""
    at: AnyPlaces = None
    """A stream or a head, such as resid1@-1 or 1.0; by default each later stream, where scored."""
    dims: Dimensions = "1,2,4"
    """The sizes of subspace to fit."""
    task: OwnTask = None
    """The code of a task of your own, which declares its variables."""
    split: Split = None
    examples: MostExamples = 2048
    iterations: int = Field(default=100, ge=1, le=100_000)
    """Of gradient descent, for each subspace."""
    seed: Seed = 0

    def depends_on(self, series: Series, asked: Any) -> Any:
        return dict(series.config.get("task", {}))

    def measure(self, subject: Subject) -> list[FittedSubspace]:
        sites = self._sites(subject)
        rows = []
        key = (type(self), *vars(self).values())
        of_each_site = [
            subject.once((*key, is_whole), partial(hypotheses, subject, self, is_whole))
            for is_whole in (site.positions is None for site in sites)
        ]
        for of_one_variable in zip(*of_each_site, strict=True):
            for site, hypothesis in zip(sites, of_one_variable, strict=True):
                subject.note_if_few(len(hypothesis.test))
                if hypothesis.confounded >= ENOUGH:
                    subject.note(_CONFOUNDED)
                fit_afresh = partial(self._untrained, subject, hypothesis, site)
                clamps = (clamp.digest for clamp in subject.checkpoint.model.clamps)
                untrained = subject.once((*key, hypothesis.name, site, *clamps), fit_afresh)
                rows += self._rows(subject.checkpoint.model, hypothesis, site, untrained)
        return rows

    def _sites(self, subject: Subject) -> list[Site]:
        shape = subject.shape
        usual = [
            Site("resid", layer + 1, positions=SCORED) if shape.heads else Site("neurons", layer)
            for layer in range(shape.layers)
        ]
        sites = [*map(_one_space, entries_of(self.at))] or usual
        for site in sites:
            site.check(shape)
            if max(self._sizes) > (width := len(site.units or ()) or site.width(shape)):
                raise UsageError(f"{site} has {width} dimensions, so --dims can't go over that.")
        return list(dict.fromkeys(sites))

    @property
    def _sizes(self) -> tuple[int, ...]:
        return read_dimensions(self.dims)

    def _rng(self, purpose: int, dims: int = 0) -> np.random.Generator:
        """A row is then the same whichever others are asked for."""
        return np.random.default_rng([self.seed, purpose, dims])

    def _untrained(
        self, subject: Subject, hypothesis: Hypothesis, site: Site
    ) -> dict[int, list[float]]:
        """For each size of subspace, the accuracy of a fit in each untrained model."""
        found: dict[int, list[float]] = {dims: [] for dims in self._sizes}
        for fresh in untrained_models(subject.checkpoint.model, _UNTRAINED_MODELS, self.seed):
            trial = _interchange(fresh, hypothesis, site)
            for dims, accuracies in found.items():
                accuracies.append(float(self._fit(trial, hypothesis, dims)[1].mean()))
        if not all(found.values()):
            subject.note(
                "Our own forward pass can't run this architecture, so `untrained` is undefined, "
                "and `used` is either no or undefined."
            )
        return {dims: accuracies or [math.nan] for dims, accuracies in found.items()}

    def _fit(self, trial: Interchange, of: Hypothesis, dims: int) -> tuple[Tensor, np.ndarray]:
        basis = trial.fitted(of.fit, dims, self.iterations, self._rng(1, dims))
        return basis, trial.right(of.test, trial.patch(basis))

    def _rows(
        self, model: Model, hypothesis: Hypothesis, site: Site, untrained: dict[int, list[float]]
    ) -> list[FittedSubspace]:
        trial = _interchange(model, hypothesis, site)
        test = hypothesis.test
        shift = None
        if (values := hypothesis.values) is not None and not values.is_floating_point():
            shift = trial.shift(values, hypothesis.fit.examples.unique())
        readable, read = _reading(trial.activations, values, self.seed)
        shared: dict[str, Any] = {
            "at": str(site), "feature": hypothesis.name, "readable": readable, "read": read,
            "unpatched": trial.right(test).mean(),
            "whole": trial.right(test, trial.patch(None)).mean(),
            "shifted": trial.right(test, shift).mean() if shift else math.nan,
            "baseline": trial.right(replace(test, base=test.before, before=test.base)).mean(),
        }  # fmt: skip
        rng = self._rng(2)
        rows = []
        control = replace(hypothesis, fit=hypothesis.fit.shuffled(rng), test=test.shuffled(rng))
        for dims in self._sizes:
            (basis, right) = self._fit(trial, hypothesis, dims)
            rng = self._rng(3, dims)
            bases = [random_basis(dims, basis.shape[1], rng) for _ in range(_RANDOM_SUBSPACES)]
            accuracy, low, high = intervals.share(right.astype(float))
            row = FittedSubspace(
                **shared, dims=dims, accuracy=accuracy, low=low, high=high,
                random=float(np.mean([trial.right(test, trial.patch(one)) for one in bases])),
                shuffled=self._fit(trial, control, dims)[1].mean(),
                untrained=float(np.mean(untrained[dims])), untrained_best=max(untrained[dims]),
                used=False, dimension=None, basis=basis.tolist(),
            )  # fmt: skip
            used = is_used(row)
            lacks_control = hypothesis.confounded >= ENOUGH or math.isnan(row.untrained)
            is_open = math.isnan(low) or (used and lacks_control)
            rows.append(replace(row, used=None if is_open else used))
        best = max(row.accuracy for row in rows)
        enough = [row.dims for row in rows if row.used and row.accuracy >= 0.95 * best]
        return [replace(row, dimension=min(enough, default=None)) for row in rows]

    def over_series(self, rows: list[Record]) -> list[Record]:
        def first(verdict: str, own: list[Record]) -> int | None:
            steps = [row["step"] for row in own if row[verdict] and row["step"] is not None]
            return min(map(int, steps), default=None)

        alike: dict[tuple[str, str], list[Record]] = {}
        for row in rows:
            alike.setdefault((row["at"], row["feature"]), []).append(row)
        firsts = {
            key: {"first_used_step": first("used", own), "first_read_step": first("read", own)}
            for key, own in alike.items()
        }
        return [row | firsts[row["at"], row["feature"]] for row in rows]

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        used = View(
            "accuracy", "accuracy (dashes: untrained)", ("dims",), ("feature", "at"),
            interval=("low", "high"), reference="untrained", limits=(0, 1),
        )  # fmt: skip
        if len({row["step"] for row in rows}) < 2 or all(row["read"] is None for row in rows):
            return (used,)
        once = {"dims": min(self._sizes)}
        return used, View("readable", "linear probe", ("at",), ("feature",), once, limits=(0, 1))


def is_used(row: FittedSubspace) -> bool:
    """A fit can join a direction that is read by nothing to one that nothing writes (Makelov et
    al., arXiv:2311.17030). Patches that involve no fitting must therefore work too, in part.
    """
    controls = np.nanmax([row.unpatched, row.random, row.shuffled, row.untrained_best])
    halfway = (max(row.unpatched, row.shuffled) + row.accuracy) / 2
    is_natural = np.nanmax([row.whole, row.shifted]) >= halfway
    return bool(min(row.accuracy, row.baseline) >= ENOUGH and row.low > controls and is_natural)


def _one_space(places: tuple[Place, ...]) -> Site:
    site = places[0].site
    is_plain = places[0].basis is None and not places[0].has_own_value
    if len(places) > 1 or not (is_plain and site.is_one_space):
        given = ",".join(place.label for place in places)
        raise UsageError(
            "A subspace is fitted within one stream or one head, given by its name, such as "
            f"resid1@-1 or 1.0; {given} is not that. Repeat --at for more."
        )
    return site


def _interchange(model: Model, hypothesis: Hypothesis, site: Site) -> Interchange:
    return Interchange(model, site, passes.read(model, hypothesis.pool, [Place(site)])[0])


def _reading(activations: Tensor, values: Tensor | None, seed: int) -> tuple[float, bool | None]:
    if values is None or not activations.isfinite().all():
        return math.nan, None
    positions = torch.unbind(activations.flatten(2), 1)
    readings = [cross_validated(one.numpy(), values.numpy(), seed) for one in positions]
    best = max(readings, key=lambda reading: reading.score)
    return best.score, bool(best.score >= max(ENOUGH, (1 + best.shuffled) / 2))
