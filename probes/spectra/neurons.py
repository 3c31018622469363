"""Single neurons of a group model, each as its mean activation at every a, and at every b."""

from __future__ import annotations

import numpy as np
from jaxtyping import Float

from interp.errors import NotApplicable
from interp.probes.spectra.irreps import Survey
from interp.results import Record
from interp.tasks.groups.group import Group

_SHUFFLES = 3
_CONCENTRATED = 0.1


def _centred(survey: Survey) -> tuple[Float[np.ndarray, "input element neuron"], np.ndarray]:
    """The neurons' functions, and their variances with those of dead neurons undefined."""
    functions = survey.sweep.marginals
    if not functions.size:
        raise NotApplicable("This model has attention only, so it has no neurons.")
    functions = functions - functions.mean(1, keepdims=True)
    variance = (functions**2).sum(1)
    return functions, np.where(variance > 1e-8 * variance.max(), variance, np.nan)


def by_irrep(survey: Survey) -> list[Record]:
    """Neurons grouped by the irrep with most of their variance; `purity` is its mean share."""
    functions, variance = _centred(survey)
    projections = (irrep.kernel[survey.group.quotient] for irrep in survey.irreps)
    energy = np.stack([((projection @ functions) ** 2).sum((0, 1)) for projection in projections])
    alive, width = np.isfinite(variance).any(0), survey.subject.outline.d_mlp
    best, layer_of = np.where(alive, energy.argmax(0), -1), np.arange(len(alive)) // width
    rows = []
    for layer in survey.subject.layers():
        for index in np.unique(best[layer_of == layer]):
            members = np.flatnonzero((best == index) & (layer_of == layer))
            row: Record = {"layer": layer, "irrep": "dead", "neurons": len(members), "purity": None}
            if index >= 0:
                irrep, own = survey.irreps[index], energy[:, members]
                row |= {"irrep": irrep.name, "purity": (own[index] / own.sum(0)).mean()}
                row["chance"] = irrep.chance
            rows.append(row | {"members": " ".join(map(str, members % width))})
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


def by_coset(survey: Survey) -> list[Record]:
    """Coset concentration (Stander et al., arXiv:2312.06581), for each living neuron and input.

    A smaller subgroup never leaves more variance, so the minimum favours small ones: `null` is the
    same minimum at that order for shuffled values, and `widest` the largest order that gets under
    0.1.
    """
    group, rng = survey.group, np.random.default_rng(survey.seed)
    if not group.subgroups:
        raise NotApplicable(f"{group.name} has no subgroup but the trivial one, and so no cosets.")
    orders, width = np.array([len(h) for h in group.subgroups]), survey.subject.outline.d_mlp
    rows = []
    for name, functions, variance in zip("ab", *_centred(survey), strict=True):
        within = within_cosets(group, functions)
        shuffled = [
            within_cosets(group, rng.permutation(functions)).min(1) for _ in range(_SHUFFLES)
        ]
        for neuron in np.flatnonzero(np.isfinite(variance)):
            own = within[:, :, neuron]
            # Subgroups come largest first, so that a tie goes to the largest.
            subgroup, side = np.argwhere(own <= own.min() + 1e-6)[0]
            alike = orders == orders[subgroup]
            rows.append(
                {"layer": neuron // width, "neuron": neuron % width, "input": name}
                | {
                    "concentration": own.min(),
                    "order": orders[subgroup],
                    "side": ("left", "right")[side],
                }
                | {"null": np.mean([found[alike, neuron].min() for found in shuffled])}
                | {"widest": max(orders[own.min(1) < _CONCENTRATED], default=None)}
            )
    return rows
