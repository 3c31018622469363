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
    "The shortcut gives the right label on most of these examples, so they can't show which of the "
    "two the model has `used`. Give a --split in which the two often differ."
)


@dataclass(frozen=True)
class FittedSubspace:
    """One subspace that was fitted for a variable at a place, with its controls."""

    at: str
    """The activation in which the subspace was fitted. For example, resid2@-1 is the residual
    stream after two layers, at the last position."""
    feature: str
    """The task's variable that the subspace is meant to hold."""
    dims: int
    """The number of dimensions of the subspace."""
    accuracy: Annotated[float, Column(main=True)]
    """The interchange intervention accuracy, on held-out examples. The subspace is patched in from
    another example, and this is how often the model then answers as if the variable had that
    example's value."""
    low: float
    """The lower end of the 95% interval of `accuracy`."""
    high: float
    """The upper end of the 95% interval of `accuracy`."""
    unpatched: float
    """A control: the `accuracy` with nothing patched."""
    whole: float
    """The `accuracy` when the whole activation is patched, and not only the subspace."""
    shifted: float
    """The `accuracy` when nothing is fitted, and the activation is instead shifted by the
    difference between its means at the variable's two values."""
    random: float
    """A control: the mean `accuracy` of random subspaces with as many dimensions."""
    shuffled: float
    """A control: the `accuracy` of a subspace that is fitted and scored with the target answers
    shuffled."""
    untrained: float
    """A control: the mean `accuracy` of subspaces that are fitted in eight untrained models."""
    untrained_best: float
    """The highest `accuracy` that a subspace reaches in any of eight untrained models."""
    baseline: Annotated[float, Column(spare=True)]
    """How often the model gives the answer that the task expects, with nothing patched."""
    readable: Annotated[float, Column(spare=True)]
    """The cross-validated score of a linear probe that predicts the variable from this activation,
    at the token position where that works best."""
    read: bool | None
    """Whether a linear probe can read the variable here. Its score must be at least 0.8, and at
    least halfway from chance to 1."""
    used: Annotated[bool | None, Column(claim=True)]
    """Whether the model uses the subspace to hold the variable. `accuracy` and `baseline` must be
    at least 0.8, `accuracy` must clearly beat every control, and `whole` or `shifted` must achieve
    at least half of its gain.

    It is undefined without an interval or an untrained control, or if the examples can't tell the
    shortcut from the label.
    """
    dimension: int | None
    """The size of the smallest subspace here that is `used`, and has at least 95% of the best
    `accuracy` of any size."""
    basis: list[list[float]]
    """An orthonormal basis of the subspace, with one vector in each row. Pass it to `interp.Place`
    to edit the subspace yourself. A printed table leaves it out."""
    why_not_used: str | None = None
    """The conditions that failed, if `used` is no."""
    first_used_step: Annotated[int | None, Column(spare=True)] = optional()
    """The earliest of the measured steps at which the variable is `used` in this activation."""
    first_read_step: Annotated[int | None, Column(spare=True)] = optional()
    """The earliest of the measured steps at which a linear probe can read the variable from this
    activation."""


class Subspace(OwnData, Probe):
    """Find the subspace that holds a task's variable, by interchange interventions (DAS).

    The subspace is fitted so that patching it in from another example makes the model answer as if
    the variable had that example's value. It is fitted on half of the examples, and scored on the
    others, beside several controls.
    """

    name = "subspace"
    pairs: PairsAsData = None
    """Input pairs to fit on, instead of a variable: the name of a set of the run's own pairs, or a
    CSV file. Patching the subspace from a corrupted input into its clean input should make the
    model give that pair's answer `wrong`."""
    feature: str | None = None
    """The task's variables to look for, separated by commas. The default is `shortcut` if the task
    has one, and otherwise `label`."""
    at: AnyPlaces = None
    """The activation in which to fit: a residual stream such as resid1@-1 (after one layer, at the
    last position), or a head's output such as 1.0. The default is the residual stream after each
    layer, at the positions where the answer is predicted."""
    dims: Dimensions = "1,2,4"
    """The numbers of dimensions to try for the subspace, separated by commas."""
    task: OwnTask = None
    """The Python class of your own task. Give it if --feature names one of the variables that the
    class declares."""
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
            failed = failed_conditions(row)
            used = not failed
            lacks_control = hypothesis.confounded >= ENOUGH or math.isnan(row.untrained)
            is_open = math.isnan(low) or (used and lacks_control)
            why = None if is_open or used else "; ".join(failed)
            rows.append(replace(row, used=None if is_open else used, why_not_used=why))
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


def failed_conditions(row: FittedSubspace) -> list[str]:
    """Say in which ways a fitted subspace is inaccurate or fails a control. If none, it is used.

    A fit can join a direction that nothing reads to one that nothing writes (Makelov et al.,
    arXiv:2311.17030). A patch that involves no fitting must therefore also work, at least in part.
    """
    controls = ("unpatched", "random", "shuffled", "untrained_best")
    unbeaten = [name.replace("_", " ") for name in controls if getattr(row, name) >= row.low]
    halfway = (max(row.unpatched, row.shuffled) + row.accuracy) / 2
    has_failed = {
        f"accuracy under {ENOUGH}": not row.accuracy >= ENOUGH,
        f"baseline under {ENOUGH}": not row.baseline >= ENOUGH,
        "no interval": math.isnan(row.low),
        f"not clearly above {', '.join(unbeaten)}": bool(unbeaten),
        f"whole and shifted under {halfway:.2f}": not np.nanmax([row.whole, row.shifted])
        >= halfway,
    }
    return [condition for condition, is_so in has_failed.items() if is_so]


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
