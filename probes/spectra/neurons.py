"""Single neurons of a group model, each as its mean activation at every a, and at every b."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from interp.errors import NotApplicable
from interp.probes.spectra.irreps import Decomposition
from interp.tasks.groups.group import Group

_SHUFFLES = 3
_CONCENTRATED = 0.1


@dataclass(frozen=True)
class NeuronGroup:
    layer: int
    irrep: int | str
    """The irrep with most of these neurons' variance, or `dead`."""
    neurons: int
    purity: float | None
    """Their mean share of variance in it."""
    chance: float | None
    members: str


@dataclass(frozen=True)
class CosetNeuron:
    layer: int
    neuron: int
    input: str
    concentration: float
    """The least share of its variance that lies within the cosets of any subgroup."""
    order: int
    side: str
    null: float
    """The same minimum at that order for shuffled values: small subgroups have an advantage."""
    widest: int | None
    """The largest order that gets under 0.1."""


def _centred(model: Decomposition) -> tuple[Float[np.ndarray, "input element neuron"], np.ndarray]:
    """The neurons' functions, and their variances with those of dead neurons undefined."""
    functions = model.sweep.marginals
    if not functions.size:
        raise NotApplicable("This model has attention only, so it has no neurons.")
    functions = functions - functions.mean(1, keepdims=True)
    variance = (functions**2).sum(1)
    return functions, np.where(variance > 1e-8 * variance.max(), variance, np.nan)


def by_irrep(model: Decomposition) -> list[NeuronGroup]:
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
                rows.append(NeuronGroup(layer, "dead", count, None, None, named))
                continue
            irrep = model.irreps[index]
            purity = energy[index, members] / energy[:, members].sum(0)
            rows.append(NeuronGroup(layer, irrep.name, count, purity.mean(), irrep.chance, named))
    return rows


def within_cosets(group: Group, functions: Float[np.ndarray, "element neuron"]) -> np.ndarray:
    """The share of a centred function's variance within cosets: (subgroup, side, neuron)."""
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
    """Coset concentration (Stander et al., arXiv:2312.06581), for each living neuron and input."""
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
