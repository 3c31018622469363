"""The views of `interp spectrum` that describe a group model's single neurons.

A neuron is treated as two functions on the group: its mean activation at each a, and at each b.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from jaxtyping import Float

from interp.errors import NotApplicable
from interp.probes.spectra.irreps import Decomposition
from interp.tasks.groups.group import Group
from interp.text.column import Column

_SHUFFLES = 3
_CONCENTRATED = 0.1
"""A neuron counts as constant on a subgroup's cosets if its `concentration` is under this."""


@dataclass(frozen=True)
class NeuronGroup:
    """With the view `neurons`, a row gives the neurons of one layer that belong to one irrep."""

    layer: int
    """The layer that the neurons are in, counted from 0."""
    irrep: int | str
    """The irreducible representation that explains the most variance of each of these neurons.
    `dead` neurons don't vary with the input."""
    neurons: Annotated[int, Column(main=True, out_of="width")]
    """How many of the layer's neurons belong to this irrep."""
    purity: float | None
    """The mean share of these neurons' variance that lies in the irrep."""
    chance: float | None
    """The `purity` that a random function on the group would have in this irrep."""
    members: str
    """The neurons' numbers within their layer."""
    width: Annotated[int, Column(implied_by="neurons")]
    """The number of neurons in the layer."""


@dataclass(frozen=True)
class CosetNeuron:
    """With the view `cosets`, a row says whether one neuron depends only on which coset of a
    subgroup an input element lies in."""

    layer: int
    """The neuron's layer, from 0."""
    neuron: int
    """The neuron's number within its layer."""
    input: str
    """Which of the two input elements, `a` or `b`, is varied. The neuron's activation is averaged
    over the other."""
    concentration: Annotated[float, Column(main=True)]
    """The share of the neuron's variance that lies within cosets, for the subgroup that makes this
    smallest. At 0, the neuron depends only on which coset the input is in."""
    order: int
    """The number of elements in the subgroup that gives `concentration`."""
    side: str
    """Whether the cosets that give `concentration` are `left` or `right` cosets."""
    null: float
    """A control: the `concentration` with the neuron's values shuffled, among subgroups of the same
    order.

    Small subgroups get low values by chance.
    """
    widest: int | None
    """The number of elements in the largest subgroup whose cosets hold under a tenth of the
    neuron's variance within them."""


def _centred(model: Decomposition) -> tuple[Float[np.ndarray, "input element neuron"], np.ndarray]:
    """Return each neuron's two centred functions and their variances, NaN for a dead one."""
    functions = model.pair_sums.marginals
    if not functions.size:
        raise NotApplicable("This model has attention only, so it has no neurons.")
    functions = functions - functions.mean(1, keepdims=True)
    variance = (functions**2).sum(1)
    return functions, np.where(variance > 1e-8 * variance.max(), variance, np.nan)


def by_irrep(model: Decomposition) -> list[NeuronGroup]:
    """Group each layer's neurons by the irrep that holds most of their variance."""
    functions, variance = _centred(model)
    projections = (irrep.kernel[model.group.quotient] for irrep in model.irreps)
    energy = np.stack([((projection @ functions) ** 2).sum((0, 1)) for projection in projections])
    alive = np.isfinite(variance).any(0)
    width = model.subject.shape.d_mlp
    best = np.where(alive, energy.argmax(0), -1)
    layer_of = np.arange(len(alive)) // width
    rows = []
    for layer in model.subject.layers():
        for index in np.unique(best[layer_of == layer]):
            members = np.flatnonzero((best == index) & (layer_of == layer))
            count = len(members)
            named = " ".join(map(str, members % width))
            if index < 0:
                rows.append(NeuronGroup(layer, "dead", count, None, None, named, width))
                continue
            irrep = model.irreps[index]
            purity = energy[index, members] / energy[:, members].sum(0)
            rows.append(
                NeuronGroup(layer, irrep.name, count, purity.mean(), irrep.chance, named, width)
            )
    return rows


def within_cosets(group: Group, functions: Float[np.ndarray, "element neuron"]) -> np.ndarray:
    """Return centred functions' share of variance within cosets, as (subgroup, side, neuron)."""
    between = [
        [
            (functions[group.cosets(members, side)].sum(1) ** 2).sum(0) / len(members)
            for side in ("left", "right")
        ]
        for members in group.subgroups
    ]
    with np.errstate(invalid="ignore"):
        return np.clip(1 - np.array(between) / (functions**2).sum(0), 0, 1)


def by_coset(model: Decomposition) -> list[CosetNeuron]:
    """Measure each living neuron's coset concentration (Stander et al., arXiv:2312.06581)."""
    group = model.group
    rng = np.random.default_rng(model.seed)
    if not group.subgroups:
        raise NotApplicable(f"{group.name} has no subgroup but the trivial one, and so no cosets.")
    orders = np.array([len(h) for h in group.subgroups])
    width = model.subject.shape.d_mlp
    rows = []
    for name, functions, variance in zip("ab", *_centred(model), strict=True):
        within = within_cosets(group, functions)
        shuffled = [
            within_cosets(group, rng.permutation(functions)).min(1) for _ in range(_SHUFFLES)
        ]
        for neuron in np.flatnonzero(np.isfinite(variance)).tolist():
            shares = within[:, :, neuron]
            # Subgroups come largest first, so that a tie goes to the largest.
            subgroup, side = np.argwhere(shares <= shares.min() + 1e-6)[0]
            order = orders[subgroup]
            null = float(np.mean([control[orders == order, neuron].min() for control in shuffled]))
            widest = max(orders[shares.min(1) < _CONCENTRATED], default=None)
            best = (shares.min(), order, ("left", "right")[side])
            rows.append(CosetNeuron(neuron // width, neuron % width, name, *best, null, widest))
    return rows
