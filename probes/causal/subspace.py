"""`interp subspace`: finds the subspace that carries a variable, and tests if the model uses it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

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
from interp.analysis.rows import optional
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
from interp.probes.representations.ridge import cross_validated
from interp.results import Record
from interp.runs.series import Series
from interp.statistics import intervals
from interp.text.column import Column

ENOUGH = 0.8
"""The least accuracy at which a variable counts as `used`, or as `read`."""
_RANDOM_SUBSPACES = 8
_UNTRAINED_MODELS = 8
_CONFOUNDED = (
    "The shortcut is the label in most of these examples, so a model that follows either would "
    "pass for both, and neither can be called used. Give a split in which they often differ."
)


@dataclass(frozen=True)
class FittedSubspace:
    """One subspace that was fitted for a variable at a place, with its controls."""

    at: str
    """The place in which the subspace was fitted."""
    feature: str
    """The variable that is swapped."""
    dims: int
    """The number of dimensions of the subspace."""
    accuracy: Annotated[float, Column(main=True)]
    """How often patching the subspace gives the swapped answer, on held-out pairs."""
    low: float
    """The lower end of the 95% interval of `accuracy`."""
    high: float
    """The upper end of the 95% interval of `accuracy`."""
    unpatched: float
    """The accuracy with no patch."""
    whole: float
    """The accuracy with the whole place patched."""
    shifted: float
    """The accuracy with the place moved by the difference of its means at the two values."""
    random: float
    """The accuracy with random subspaces of this size."""
    shuffled: float
    """The accuracy of a subspace that is fitted and scored on shuffled answers."""
    untrained: float
    """The mean accuracy of subspaces fitted in eight untrained models."""
    untrained_best: float
    """The highest accuracy among the eight untrained models."""
    baseline: Annotated[float, Column(spare=True)]
    """How often the unpatched model gives the answer that the task expects."""
    readable: Annotated[float, Column(spare=True)]
    """The score of a linear probe for the variable, at this place's best position."""
    read: bool | None
    """Whether a linear probe finds the variable at this place.

    That needs `readable` to be at least 0.8, and at least halfway from chance to 1.
    """
    used: Annotated[bool | None, Column(claim=True)]
    """Whether the accuracy is at least 0.8 and passes every control.

    It is undefined without an interval or an untrained control, or if the examples can't tell the
    shortcut from the label.
    """
    dimension: int | None
    """The fewest `dims` that are `used` and reach 95% of this place's best accuracy."""
    basis: list[list[float]]
    """The subspace as orthonormal rows, for `interp.Place`. A printed table leaves it out."""
    first_used_step: Annotated[int | None, Column(spare=True)] = optional()
    """The first of the steps asked for at which the variable is `used` here."""
    first_read_step: Annotated[int | None, Column(spare=True)] = optional()
    """The first of the steps asked for at which the variable is `read` here."""


class Subspace(OwnData, Probe):
    """Fit the subspace that carries a task's variable, by interchange interventions.

    The subspace is fitted on half of the examples, and scored on the others. docs/causal.md defines
    the controls, and says how a task of your own declares its variables.
    """

    name = "subspace"
    pairs: PairsAsData = None
    """Pairs to use instead of a variable. Once a clean input takes the subspace from its corrupt
    one, it should give the answer `wrong`."""
    feature: str | None = None
    """The variables to swap, separated by commas. The default is `shortcut` if the data has one,
    and otherwise `label`."""
    at: AnyPlaces = None
    """A residual stream or a head, such as resid1@-1 or 1.0. The default is the stream after each
    layer, at the scored positions."""
    dims: Dimensions = "1,2,4"
    """The sizes of subspace to fit."""
    task: OwnTask = None
    """The code of your own task, which declares its variables."""
    split: Split = None
    examples: MostExamples = 2048
    iterations: int = Field(default=100, ge=1, le=100_000)
    """The number of gradient steps with which each subspace is fitted."""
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
        sites = [*map(_one_space, entries_of(self.at, shape))] or usual
        for site in sites:
            site.check(shape)
            if max(self._sizes) > (width := len(site.units or ()) or site.width(shape)):
                raise UsageError(f"{site} has {width} dimensions, so --dims can't go over that.")
        return list(dict.fromkeys(sites))

    @property
    def _sizes(self) -> tuple[int, ...]:
        return read_dimensions(self.dims)

    def _rng(self, purpose: int, dims: int = 0) -> np.random.Generator:
        """Return a generator for each purpose and size, so that no row depends on another."""
        return np.random.default_rng([self.seed, purpose, dims])

    def _untrained(
        self, subject: Subject, hypothesis: Hypothesis, site: Site
    ) -> dict[int, list[float]]:
        """Fit a subspace of each size in each untrained model, and return its accuracies."""
        found: dict[int, list[float]] = {dims: [] for dims in self._sizes}
        for fresh in untrained_models(subject.checkpoint.model, _UNTRAINED_MODELS, self.seed):
            interchange = _interchange(fresh, hypothesis, site)
            for dims, accuracies in found.items():
                accuracies.append(float(self._fit(interchange, hypothesis, dims)[1].mean()))
        if not all(found.values()):
            subject.note(
                "Our own forward pass can't run this architecture, so `untrained` is undefined, "
                "and `used` is either no or undefined."
            )
        return {dims: accuracies or [math.nan] for dims, accuracies in found.items()}

    def _fit(
        self, interchange: Interchange, of: Hypothesis, dims: int
    ) -> tuple[Tensor, np.ndarray]:
        """Fit one subspace. Return its basis, and whether it gets each held-out pair right."""
        basis = interchange.fitted(of.fit, dims, self.iterations, self._rng(1, dims))
        return basis, interchange.right(of.test, interchange.patch(basis))

    def _rows(
        self, model: Model, hypothesis: Hypothesis, site: Site, untrained: dict[int, list[float]]
    ) -> list[FittedSubspace]:
        """Fit and score a subspace of each size at one site, with every control."""
        interchange = _interchange(model, hypothesis, site)
        test = hypothesis.test
        shift = None
        if (values := hypothesis.values) is not None and not values.is_floating_point():
            shift = interchange.shift(values, hypothesis.fit.examples.unique())
        readable, read = _linear_probe(interchange.activations, values, self.seed)
        shared: dict[str, Any] = {
            "at": str(site), "feature": hypothesis.name, "readable": readable, "read": read,
            "unpatched": interchange.right(test).mean(),
            "whole": interchange.right(test, interchange.patch(None)).mean(),
            "shifted": interchange.right(test, shift).mean() if shift else math.nan,
            "baseline": interchange.right(replace(test, base=test.before, before=test.base)).mean(),
        }  # fmt: skip
        rng = self._rng(2)
        rows = []
        control = replace(hypothesis, fit=hypothesis.fit.shuffled(rng), test=test.shuffled(rng))
        for dims in self._sizes:
            (basis, right) = self._fit(interchange, hypothesis, dims)
            rng = self._rng(3, dims)
            bases = [random_basis(dims, basis.shape[1], rng) for _ in range(_RANDOM_SUBSPACES)]
            of_random = [interchange.right(test, interchange.patch(one)) for one in bases]
            accuracy, low, high = intervals.share(right.astype(float))
            row = FittedSubspace(
                **shared, dims=dims, accuracy=accuracy, low=low, high=high,
                random=float(np.mean(of_random)),
                shuffled=self._fit(interchange, control, dims)[1].mean(),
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
    """Whether a fitted subspace is accurate, and beats every control.

    A fit can join a direction that nothing reads to one that nothing writes (Makelov et al.,
    arXiv:2311.17030). A patch that involves no fitting must therefore also work, at least in part.
    """
    controls = np.nanmax([row.unpatched, row.random, row.shuffled, row.untrained_best])
    halfway = (max(row.unpatched, row.shuffled) + row.accuracy) / 2
    is_natural = np.nanmax([row.whole, row.shifted]) >= halfway
    return bool(min(row.accuracy, row.baseline) >= ENOUGH and row.low > controls and is_natural)


def _one_space(places: tuple[Place, ...]) -> Site:
    """Return the site of one `--at`, which must be one stream or head with no basis or value."""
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


def _linear_probe(
    activations: Tensor, values: Tensor | None, seed: int
) -> tuple[float, bool | None]:
    """Return a linear probe's best score over the positions, and whether that counts as `read`."""
    if values is None or not activations.isfinite().all():
        return math.nan, None
    positions = torch.unbind(activations.flatten(2), 1)
    fits = [cross_validated(one.numpy(), values.numpy(), seed) for one in positions]
    best = max(fits, key=lambda fit: fit.score)
    return best.score, bool(best.score >= max(ENOUGH, (1 + best.shuffled) / 2))
