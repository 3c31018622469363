"""Plans the forward passes that `ablate` and `patch` need, and combines their scores into rows."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.analysis.metrics import LOGIT_DIFF, Scorer
from interp.charts.views import View
from interp.models.edits import Edit
from interp.models.forward.loop import Trace
from interp.models.model import Model
from interp.models.places import Place
from interp.models.sites import Site
from interp.probes.causal.targets import PlaceColumns, Target
from interp.results import Record
from interp.tasks.data import Batch


@dataclass(frozen=True)
class PatchInputs:
    """One chunk of inputs to edit, with everything that its edits and its scores need."""

    batch: Batch
    own: Trace
    """The forward pass on `batch` with nothing edited."""
    source: Callable[[Site], Tensor]
    """Returns the activation to put into a site."""
    clean: Tensor
    """The unedited logits on the clean inputs, from which the KL divergence is measured."""
    scored_as: Batch | None = None
    """The batch that a metric is given, if that is not `batch`. Both sides of a pair are scored
    against the clean side's answers."""

    def score(self, scorer: Scorer, logits: Tensor) -> Float[Tensor, " example"]:
        return scorer(logits, self.batch if self.scored_as is None else self.scored_as, self.clean)


@dataclass(frozen=True)
class Interaction:
    """The columns that compare several places edited together with each edited singly."""

    alone: float
    """The sum of the effects that the listed activations have when each is edited by itself."""
    interaction: float
    """The effect of editing the listed activations together, minus the sum of their separate
    effects. It is 0 if their effects simply add up."""
    interaction_low: float
    """The lower end of the paired 95% interval of `interaction`."""
    interaction_high: float
    """The upper end of the paired 95% interval of `interaction`."""

    @classmethod
    def of(cls, joint: float, interaction: float, low: float, high: float) -> Interaction:
        return cls(joint - interaction, interaction, low, high)


def interaction_views(rows: list[Record], panels: tuple[str, ...]) -> tuple[View, ...]:
    """Return a chart of the interactions, if any row has one."""
    joint = list(dict.fromkeys(row["at"] for row in rows if "interaction" in row))
    bounds = ("interaction_low", "interaction_high")
    view = View(
        "interaction", "joint minus singles", ("at",), panels, {"at": joint}, "step", bounds
    )
    return (view,) if joint else ()


class PassPlan:
    """The distinct forward passes that a list of targets needs.

    Each target has one pass. A target with several places also needs one for each place alone, to
    measure their interaction. The `held` places are frozen in every pass. `narrowed` may cut a site
    down to the positions that can affect the logits.
    """

    def __init__(
        self,
        targets: Sequence[Target],
        held: Sequence[Place] = (),
        narrowed: Callable[[Site], Site] = lambda site: site,
    ) -> None:
        self.targets = targets
        self.joint = [t for t in targets if t.has_parts]
        wanted = [t.places for t in targets] + [(one,) for t in self.joint for one in t.places]
        passes = {_key(places): places for places in wanted}
        self._index = {key: index for index, key in enumerate(passes, start=1)}
        self.places = [*held, *itertools.chain(*passes.values())]
        # A user's value has a shape of its own, or is a function that may look at any position.
        is_kept_whole = any(place.has_own_value for place in self.places)

        def cut(places: Sequence[Place]) -> list[Place]:
            return [one if is_kept_whole else one.moved_to(narrowed(one.site)) for one in places]

        self._held = cut(held)
        self._passes = [*map(cut, passes.values())]
        edited = itertools.chain(*self._passes)
        self.sources = list(dict.fromkeys(one.site for one in edited if not one.has_own_value))
        """The sites for which `PatchInputs.source` must have an activation."""
        self.held = [place.site for place in self._held]
        """The sites that the unedited pass `PatchInputs.own` must keep."""

    @classmethod
    def of_sites(cls, sites: Iterable[Site], narrowed: Callable[[Site], Site]) -> PassPlan:
        """Plan one pass for each site, with nothing held."""
        nowhere = PlaceColumns(layer=None, head=None)
        return cls([Target(nowhere, (Place(site),)) for site in sites], (), narrowed)

    def logits(self, model: Model, inputs: PatchInputs) -> Iterator[Tensor]:
        """Yield the logits with nothing edited, and then the logits of each pass."""
        return self._logits(model, inputs, self._passes)

    def logits_of_targets(self, model: Model, inputs: PatchInputs) -> Iterator[Tensor]:
        """Yield the logits with nothing edited, and then those of each target, in their order."""
        passes = (self._passes[self._index[_key(target.places)] - 1] for target in self.targets)
        return self._logits(model, inputs, passes)

    def _logits(
        self, model: Model, inputs: PatchInputs, passes: Iterable[Sequence[Place]]
    ) -> Iterator[Tensor]:
        variants = (
            [*self._holding(inputs, places), *(place.edit(inputs.source) for place in places)]
            for places in passes
        )
        return itertools.chain([inputs.own.logits], model.run_each(inputs.batch, variants))

    def _holding(self, inputs: PatchInputs, edited: Sequence[Place]) -> list[Edit]:
        """Return the edits that freeze the held places.

        They are applied first, so that an edit of the same place overrides them. Layers before the
        first edit can't change, and need no freezing.
        """
        first = min((place.site.layer for place in edited), default=0)
        return [one.edit(inputs.own.__getitem__) for one in self._held if one.site.layer >= first]

    def combined(
        self, scores: Float[np.ndarray, "run example"]
    ) -> Float[np.ndarray, "row example"]:
        """Turn the scores of the passes, in the order of `logits`, into the scores of the rows.

        The result has the unedited scores, then each target's. Last, for each target with several
        places, comes the unedited score plus the interaction.
        """
        rows = [scores[self._index[_key(target.places)]] for target in self.targets]
        for target in self.joint:
            singles = [self._index[_key((place,))] for place in target.places]
            rows.append(
                scores[self._index[_key(target.places)]] - (scores[singles] - scores[0]).sum(0)
            )
        return np.stack([scores[0], *rows])

    def slopes(
        self, model: Model, inputs: PatchInputs, scorer: Scorer
    ) -> Float[np.ndarray, "target neuron"]:
        """Estimate by gradients how editing each neuron alone would change the sum of the scores.

        Each target must be all of one layer's neurons. One backward pass then serves them all.
        """
        places = [place for (place,) in self._passes]
        gates = torch.zeros(len(places), model.shape.d_mlp, device=model.device, requires_grad=True)
        with torch.enable_grad():
            edits = [
                Edit(place.site, partial(_towards, inputs.source(place.site), gate))
                for place, gate in zip(places, gates, strict=True)
            ]
            logits = model.run(inputs.batch, self._holding(inputs, places) + edits).logits
            total = inputs.score(scorer, logits).sum()
            if not total.requires_grad:
                return np.zeros(gates.shape)
            return torch.autograd.grad(total, gates)[0].cpu().double().numpy()


def _towards(value: Tensor, share: Tensor, present: Tensor) -> Tensor:
    """Move the present activation by a `share` of the way towards `value`."""
    return present + share * (value.to(present) - present)


def _key(places: Sequence[Place]) -> tuple[Site | Place, ...]:
    """Identify a pass. Plain places are compared by their sites, so that equal passes run once."""
    return tuple(one if one.has_own_value or one.basis is not None else one.site for one in places)


def for_ranking(scorer: Scorer, inputs: PatchInputs, note: Callable[[str], None]) -> Scorer:
    """Return the metric by whose gradient to rank neurons.

    That is `scorer` if it has a useful gradient, and otherwise the logit difference.
    """
    if not scorer.compares and scorer.has_gradient(inputs.batch, inputs.clean):
        return scorer
    note(f"{scorer.name} has no useful gradient, so neurons are ranked by the logit difference.")
    return LOGIT_DIFF
