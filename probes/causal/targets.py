"""Works out what `ablate` and `patch` edit in each row: named places, or each site of a sweep."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from jaxtyping import Float
from pydantic import model_validator
from torch import Tensor

from interp.analysis.options import Held, Only, Places, Top
from interp.analysis.rows import optional
from interp.analysis.selection import entries_of, made_unique, places_in
from interp.analysis.subject import Subject
from interp.config import Config
from interp.errors import NotApplicable, UsageError, one_of
from interp.models.places import Place
from interp.models.shape import ModelShape
from interp.models.sites import Site
from interp.results import Record
from interp.tasks.data import Batch
from interp.text.column import Column

_SWEPT = (
    "z",
    "q",
    "k",
    "v",
    "pattern",
    "resid_pre",
    "resid_post",
    "attn_out",
    "mlp_out",
    "neurons",
)
"""The values of the option `site`. A sweep edits that activation in each head or layer in turn."""
_SHORT_NAMES = {
    "resid": "resid_pre", "residual": "resid_pre", "attn": "attn_out", "mlp": "mlp_out",
    "neuron": "neurons", "patterns": "pattern",
}  # fmt: skip
_ALWAYS_EXACT = 256
"""A sweep over this many neurons is never refused, whatever the size of its data."""
_MOST_MULTIPLICATIONS = 10**13
"""The most work that a sweep does without `top`: a few minutes on one core."""
_MOST_SCORES = 5 * 10**7
"""The most scores, one for each example and row, that a sweep holds without `top`."""


@dataclass(frozen=True, kw_only=True)
class PlaceColumns:
    """The columns that say what a row of `ablate` or `patch` edited."""

    at: str | None = optional()
    """The activations that were edited together. For example, 1.0 is the output of head 0 in layer
    1, and mlp1.n17 is neuron 17 of layer 1.

    The column is there with `--at`, and in a sweep over neurons.
    """
    layer: Annotated[int | None, Column(implied_by="at")]
    """The layer that was edited, counted from 0.

    It is empty if the row's activations lie in several layers.
    """
    head: Annotated[int | None, Column(implied_by="at")]
    """The number of the edited head within its layer, counted from 0.

    It is empty unless the row's activations lie in one head. A printed table joins it with the
    layer, under the heading `layer.head`.
    """
    site: Annotated[str | None, Column(implied_by="at")] = optional()
    """The kind of activation that was edited, by its TransformerLens name. For example, z is a
    head's output before W_O."""
    neuron: Annotated[int | None, Column(implied_by="at")] = optional()
    """The number of the edited neuron within its layer."""
    position: int | None = optional()
    """The token position that was edited, counted from 0."""
    only: bool | None = optional()
    """Whether the edit was applied to all the other heads, leaving only the named ones intact."""
    hold: str | None = optional()
    """The activations that were frozen at their unedited values, so that they couldn't respond to
    the edit."""


@dataclass(frozen=True)
class Target:
    """One row's places, which are edited together."""

    where: PlaceColumns
    places: tuple[Place, ...]
    estimate: float | None = None
    """For a neuron that was chosen by its gradient, the effect that the gradient predicts."""

    @property
    def has_parts(self) -> bool:
        """Whether the user named several places, so that the row also reports their interaction."""
        return len(self.places) > 1 and not self.where.only

    def at_position(self, position: int) -> Target:
        """Return a copy that edits only one position."""
        if fixed := [place for place in self.places if place.site.positions is not None]:
            raise UsageError(f"{fixed[0].site} names a position, so it can't go --by-position.")
        moved = (one.moved_to(replace(one.site, positions=(position,))) for one in self.places)
        return replace(self, where=replace(self.where, position=position), places=tuple(moved))


class TargetOptions(Config):
    """The options that choose what to edit. A subclass also declares `site`, `layer` and `head`."""

    at: Places = None
    only: Only = False
    hold: Held = None
    top: Top = None

    @model_validator(mode="before")
    @classmethod
    def _read_swept_site(cls, given: Any) -> Any:
        """Take `--at resid_post`, a name from a table's `site` column, as `--site resid_post`."""
        at = given.get("at") if isinstance(given, dict) else None
        name = at[0] if isinstance(at, list | tuple) and len(at) == 1 else at
        if isinstance(name, str) and _site_name(name) in _SWEPT and given.get("site", "z") == "z":
            return given | {"at": None, "site": name}
        return given

    def held(self, shape: ModelShape) -> tuple[Place, ...]:
        """Return the places that the option `hold` freezes."""
        places = places_in(self.hold, shape)
        if any(place.has_own_value for place in places):
            raise UsageError("A place that is held keeps its own value, so it takes no other.")
        return places

    def targets(self, subject: Subject, site: str, layer: Any, head: Any) -> list[Target]:
        """Return one target for each row: those of `at`, or else one for each site of the sweep.

        A sweep over neurons gives one target for each layer. `each_neuron` or `top_neurons` splits
        those.
        """
        name = swept_site(site)
        if self.top is not None and name != "neurons":
            raise UsageError("--top chooses among neurons, so it needs --site neurons.")
        if self.at and (name != "z" or layer is not None or head is not None):
            raise UsageError("--at says all that is edited; drop --site, --layer and --head.")
        entries = entries_of(self.at, subject.shape)
        entries = entries or [(Place(one),) for one in _sweep(subject, name, layer, head)]
        for place in itertools.chain(*entries):
            place.site.check(subject.shape)
        shared = {"only": self.only or None, "hold": _label(self.held(subject.shape)) or None}
        targets = []
        labels = made_unique([_label(places) for places in entries])
        for places, label in zip(entries, labels, strict=True):
            where = _where(places, subject.shape, at=label if self.at else None, **shared)
            if self.at is None:
                where = replace(
                    where, layer=places[0].site.layer - (name == "resid_post"), site=name
                )
            targets.append(Target(where, _others(places, subject.shape) if self.only else places))
        return targets

    def check(self, targets: Sequence[Target], subject: Subject, inputs: Tensor) -> None:
        """Refuse an edited or held place that the model or these inputs lack."""
        for place in itertools.chain(
            self.held(subject.shape), *(target.places for target in targets)
        ):
            place.check(subject.shape, inputs)

    def check_cost_of_neurons(
        self, layers: Sequence[Target], shape: ModelShape, batches: Sequence[Batch], passes: int = 1
    ) -> None:
        """Refuse to measure every neuron if that would take too long, unless `top` is given.

        `passes` is the number of forward passes over each batch that one neuron needs.
        """
        neurons = len(layers) * shape.d_mlp
        if self.top is not None or neurons <= _ALWAYS_EXACT:
            return
        first_layers = [target.places[0].site.layer for target in layers]
        work = sum(_multiplications(shape, i, batch) for i in first_layers for batch in batches)
        scores = neurons * max(map(len, batches))
        if passes * shape.d_mlp * work > _MOST_MULTIPLICATIONS or passes * scores > _MOST_SCORES:
            raise UsageError(
                f"Measuring all {neurons:,} neurons on this data would take too long. Give --top "
                "32 to measure only those that gradients rank highest, or use --layer or fewer "
                f"examples. --top {neurons} measures them all, however long that takes."
            )

    def count_of_neurons(self, layers: Sequence[Target], subject: Subject) -> int | None:
        """Return how many neurons to choose by their gradients, or None to measure all of them."""
        total = len(layers) * subject.shape.d_mlp
        if self.top is None or self.top >= total:
            return None
        subject.note(
            f"These are the {self.top} of {total:,} neurons that gradients rank highest at each "
            "checkpoint, measured exactly. A neuron that is not listed may have a larger effect."
        )
        return self.top

    def series_of(self, rows: list[Record]) -> tuple[str, ...]:
        """Return the columns that label a line or a bar in a plot of these rows."""
        return ("at",) if rows and "at" in rows[0] else ("layer", "head")


def _multiplications(shape: ModelShape, layer: int, batch: Batch) -> int:
    """Estimate the multiplications in one forward pass over the batch, from `layer` on."""
    per_block = shape.d_model * (4 * shape.heads * shape.d_head + 2 * shape.d_mlp)
    per_block += 2 * shape.heads * shape.d_head * batch.length
    blocks = (shape.layers - layer) * batch.length * per_block
    if not shape.heads:
        blocks = (shape.layers - layer) * shape.d_mlp**2
    read_out = batch.positions.shape[1] * shape.d_model * shape.outputs
    return len(batch) * (blocks + read_out)


def swept_site(given: str) -> str:
    """Return the canonical spelling of the option `site`, or refuse an unknown one."""
    return one_of("site", _site_name(given), _SWEPT)


def _site_name(given: str) -> str:
    name = given.strip().lower().removeprefix("hook_").replace("-", "_")
    return _SHORT_NAMES.get(name, name)


def each_neuron(layers: Sequence[Target], shape: ModelShape) -> list[Target]:
    """Split targets that are whole layers into one target for each neuron."""
    return [_neuron(layer, unit) for layer in layers for unit in range(shape.d_mlp)]


def top_neurons(
    layers: Sequence[Target],
    estimates: Float[np.ndarray, "layer neuron"],
    count: int,
    is_of_the_metric: bool,
) -> list[Target]:
    """Return targets for the `count` neurons whose estimates are largest in absolute value.

    A target keeps its estimate only if that `is_of_the_metric` that the row will report.
    """
    order = np.argsort(-np.abs(estimates), axis=None, kind="stable")[:count]
    return [
        replace(_neuron(layers[i], unit), estimate=estimates[i, unit] if is_of_the_metric else None)
        for i, unit in np.transpose(np.unravel_index(order, estimates.shape)).tolist()
    ]


def _neuron(layer: Target, unit: int) -> Target:
    place = Place(replace(layer.places[0].site, units=(unit,)))
    return Target(replace(layer.where, at=place.label, neuron=unit), (place,))


def _sweep(subject: Subject, name: str, layer: Any, head: Any) -> list[Site]:
    """List the site `name` in each chosen head or layer."""
    kind = Site("neurons", 0) if name == "neurons" else Site.of_activation(name, 0)
    if kind.has_heads:
        if not subject.shape.heads:
            raise NotApplicable(
                "This model is an MLP: it has no attention heads to measure. Use --site neurons."
            )
        return [replace(kind, layer=i, heads=(h,)) for i, h in subject.chosen_heads(layer, head)]
    if head is not None:
        raise UsageError(f"The site {name} has no heads; drop --head, or use --site z.")
    return [replace(kind, layer=kind.layer + index) for index in subject.layers(layer)]


def _label(places: Sequence[Place]) -> str:
    return ",".join(place.label for place in places)


def _where(places: Sequence[Place], shape: ModelShape, **rest: Any) -> PlaceColumns:
    """Fill in the layer, head, site and neuron that all of a row's places share."""

    def shared(values: list[Any]) -> Any:
        return values[0] if len(set(values)) == 1 else None

    sites = [place.site for place in places]
    layer = shared([min(site.layer, shape.layers - 1) for site in sites])
    heads = [(site.layer, head) for site in sites for head in site.heads or (None, None)]
    units = [(site.layer, unit) for site in sites for unit in site.units or (None, None)]
    head, neuron = ((shared(both) or (None, None))[1] for both in (heads, units))
    site = shared([site.activation(shape.layers) for site in sites])
    return PlaceColumns(layer=layer, head=head, site=site, neuron=neuron, **rest)


def _others(places: Sequence[Place], shape: ModelShape) -> tuple[Place, ...]:
    """For `--only`, return the same site in every head that is not among `places`."""
    sites = [place.site for place in places]
    is_whole = all(p.basis is None and not p.has_own_value and not p.site.positions for p in places)
    if not (is_whole and sites[0].has_heads and len({site.kind for site in sites}) == 1):
        raise UsageError(
            "--only takes whole heads, all at the same site, such as 0.1,1.0 or 0.1.pattern; "
            f"{_label(places)} is not that."
        )
    named = {(site.layer, head) for site in sites for head in site.heads or range(shape.heads)}
    rest = {i: [h for h in range(shape.heads) if (i, h) not in named] for i in range(shape.layers)}
    return tuple(Place(Site(sites[0].kind, i, tuple(heads))) for i, heads in rest.items() if heads)
