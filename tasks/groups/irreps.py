"""A group's characters and irreducible representations (irreps), and its Fourier transform."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from jaxtyping import Complex, Float

from interp.tasks.groups.group import Group
from interp.tasks.groups.naming import irrep_names


@dataclass(frozen=True, eq=False)
class Irrep:
    """An irrep, merged with its complex conjugate so that its projection is real."""

    name: str | int
    dim: int
    character: Complex[np.ndarray, " element"]
    paired: bool
    """Whether the character is complex, so that this stands for the irrep and its conjugate."""

    @property
    def chance(self) -> float:
        """The irrep's expected share of the squared norm of a random function on the group."""
        return (1 + self.paired) * self.dim**2 / len(self.character)

    @property
    def kernel(self) -> Float[np.ndarray, " element"]:
        """The function k for which the projection onto this irrep is P[g, h] = k[g h⁻¹]."""
        return np.asarray(self.chance / self.dim * self.character.real)


def characters(group: Group) -> Complex[np.ndarray, "irrep element"]:
    """Return every irreducible character, sorted by dimension.

    The characters are the eigenvectors of convolution with a class function (Burnside). A random
    Hermitian class function has distinct eigenvalues, so one diagonalisation finds them all.
    """
    classes = group.classes
    sizes = np.bincount(group.classes)
    basis = np.eye(len(sizes))[classes] / np.sqrt(sizes)
    operator = basis.T @ _hermitian(group, classes)[group.quotient] @ basis
    found = (basis @ np.linalg.eigh(operator)[1]).T * np.sqrt(group.order)
    at_identity = found[:, [group.identity]]
    found = found * np.abs(at_identity) / at_identity
    keys = np.concatenate([found[:, [group.identity]].real, -found.real, -found.imag], axis=1)
    return np.asarray(found[np.lexsort(keys.round(5).T[::-1])])


def irreps(group: Group) -> list[Irrep]:
    """Return the irreps, with conjugates merged and the trivial one first.

    A cyclic group's irreps are named by their frequency.
    """
    table = characters(group)
    partners = np.abs(table @ table.T).argmax(1)
    kept = [index for index, partner in enumerate(partners) if index <= partner]
    found = [
        Irrep(name, round(table[i, group.identity].real), table[i], bool(partners[i] != i))
        for name, i in zip(irrep_names(group, table[kept]), kept, strict=True)
    ]
    return sorted(found, key=lambda irrep: irrep.name if isinstance(irrep.name, int) else 0)


def matrices(group: Group, character: np.ndarray) -> Complex[np.ndarray, "element row column"]:
    """Return the matrices of a unitary representation that has this irreducible character.

    The regular representation holds d copies of an irrep of dimension d. Within them, each
    eigenspace of a random operator that commutes with the group is one copy.
    """
    dim = round(character[group.identity].real)
    if dim == 1:
        return character[:, None, None]
    sample = np.random.default_rng(0).normal(size=(group.order, dim * dim))
    copies = np.linalg.qr(character.conj()[group.quotient] @ sample)[0]
    commuting = _hermitian(group, np.arange(group.order))[group.table[group.inverse]]
    one = copies @ np.linalg.eigh(copies.conj().T @ commuting @ copies)[1][:, :dim]
    return np.stack([one[row].conj().T @ one for row in group.table])


def fourier(function: np.ndarray, representations: list[np.ndarray]) -> list[np.ndarray]:
    """Return the Fourier transform of a function f: Σ_g f(g) ρ(g) for each representation ρ."""
    return [np.tensordot(function, rho, axes=1) for rho in representations]


def inverse_fourier(blocks: list[np.ndarray], representations: list[np.ndarray]) -> np.ndarray:
    """Return the function whose Fourier transform is `blocks`, given all of a group's irreps."""
    parts = (
        len(block) * np.einsum("gij,ij->g", rho.conj(), block)
        for block, rho in zip(blocks, representations, strict=True)
    )
    return np.asarray(sum(parts) / len(representations[0]))


def shares(group: Group, irreps: list[Irrep], gram: Float[np.ndarray, "g h"]) -> np.ndarray:
    """Return each irrep's share of the squared norm of some functions X on the group.

    `gram` is X Xᵀ, where X has a row for each element.
    """
    by_quotient = np.bincount(group.quotient.ravel(), gram.ravel(), group.order)
    with np.errstate(invalid="ignore"):
        return np.array([irrep.kernel @ by_quotient for irrep in irreps]).clip(0) / gram.trace()


def _hermitian(group: Group, labels: np.ndarray) -> Complex[np.ndarray, " element"]:
    """Return a random function f of each element's label, with f(g⁻¹) the conjugate of f(g)."""
    values = (np.random.default_rng(1).normal(size=(labels.max() + 1, 2)) @ [1, 1j])[labels]
    return np.asarray(values + values[group.inverse].conj())
