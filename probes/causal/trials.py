"""The passes that an intervention's rows need, and how their scores become those rows."""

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
from interp.probes.causal.targets import Target, Where
from interp.results import Record
from interp.tasks.data import Batch


@dataclass(frozen=True)
class PatchInputs:
    """A chunk of inputs to edit, with all that the edits and their scores draw on."""

    batch: Batch
    own: Trace
    """Its pass with nothing edited."""
    source: Callable[[Site], Tensor]
    """What goes into a site."""
    clean: Tensor
    """The logits from which KL is measured."""
    scored_as: Batch | None = None
    """What a metric is given, if not the batch: both sides of a pair are scored as the clean."""

    def score(self, scorer: Scorer, logits: Tensor) -> Float[Tensor, " example"]:
        return scorer(logits, self.batch if self.scored_as is None else self.scored_as, self.clean)


@dataclass(frozen=True)
class Interaction:
    alone: float
    """Of several places: the sum of what each does by itself."""
    interaction: float
    """What they do together, minus `alone`."""
    interaction_low: float
    interaction_high: float
    """`interaction_low` and `interaction_high` bound the paired 95% interval of `interaction`."""

    @classmethod
    def of(cls, joint: float, interaction: float, low: float, high: float) -> Interaction:
        return cls(joint - interaction, interaction, low, high)


def interaction_views(rows: list[Record], panels: tuple[str, ...]) -> tuple[View, ...]:
    joint = list(dict.fromkeys(row["at"] for row in rows if "interaction" in row))
    bounds = ("interaction_low", "interaction_high")
    view = View(
        "interaction", "joint minus singles", ("at",), panels, {"at": joint}, "step", bounds
    )
    return (view,) if joint else ()


class Trials:
    """One pass for each target, and one for each single place of those that have several.

    `narrowed` may cut a site down to the positions that can reach the logits.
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
        """The sites that a scene's `source` must have."""
        self.held = [place.site for place in self._held]
        """Those that its own trace must have."""

    @classmethod
    def of_sites(cls, sites: Iterable[Site], narrowed: Callable[[Site], Site]) -> Trials:
        nowhere = Where(layer=None, head=None)
        return cls([Target(nowhere, (Place(site),)) for site in sites], (), narrowed)

    def logits(self, model: Model, scene: PatchInputs) -> Iterator[Tensor]:
        """With nothing edited, and then of each pass."""
        variants = (
            [*self._holding(scene, places), *(place.edit(scene.source) for place in places)]
            for places in self._passes
        )
        return itertools.chain([scene.own.logits], model.run_each(scene.batch, variants))

    def _holding(self, scene: PatchInputs, edited: Sequence[Place]) -> list[Edit]:
        """These go first, so that an edit of the same place wins. Earlier layers can't change."""
        first = min((place.site.layer for place in edited), default=0)
        return [one.edit(scene.own.__getitem__) for one in self._held if one.site.layer >= first]

    def combined(
        self, scores: Float[np.ndarray, "run example"]
    ) -> Float[np.ndarray, "row example"]:
        """From the scores of `logits`: the unedited one, and each target's.

        For each target in `joint` there follows the unedited score plus the interaction.
        """
        rows = [scores[self._index[_key(target.places)]] for target in self.targets]
        for target in self.joint:
            singles = [self._index[_key((place,))] for place in target.places]
            rows.append(
                scores[self._index[_key(target.places)]] - (scores[singles] - scores[0]).sum(0)
            )
        return np.stack([scores[0], *rows])

    def slopes(
        self, model: Model, scene: PatchInputs, scorer: Scorer
    ) -> Float[np.ndarray, "target neuron"]:
        """To first order, how editing each neuron by itself changes the sum of the scores.

        Each target is one layer's neurons, so that one pass serves them all.
        """
        places = [place for (place,) in self._passes]
        gates = torch.zeros(len(places), model.shape.d_mlp, device=model.device, requires_grad=True)
        with torch.enable_grad():
            edits = [
                Edit(place.site, partial(_towards, scene.source(place.site), gate))
                for place, gate in zip(places, gates, strict=True)
            ]
            logits = model.run(scene.batch, self._holding(scene, places) + edits).logits
            total = scene.score(scorer, logits).sum()
            if not total.requires_grad:
                return np.zeros(gates.shape)
            return torch.autograd.grad(total, gates)[0].cpu().double().numpy()


def _towards(value: Tensor, share: Tensor, present: Tensor) -> Tensor:
    return present + share * (value.to(present) - present)


def _key(places: Sequence[Place]) -> tuple[Site | Place, ...]:
    """Places that are only names are the same wherever they come up."""
    return tuple(one if one.has_own_value or one.basis is not None else one.site for one in places)


def for_ranking(scorer: Scorer, scene: PatchInputs, note: Callable[[str], None]) -> Scorer:
    """The metric, if its gradient says anything."""
    if not scorer.compares and scorer.has_gradient(scene.batch, scene.clean):
        return scorer
    note(f"{scorer.name} has no useful gradient, so neurons are ranked by the logit difference.")
    return LOGIT_DIFF
