"""Interchange interventions, and fitting a subspace to them (Geiger et al., arXiv:2303.02536)."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.models.edits import Edit
from interp.models.model import Model
from interp.models.sites import Site
from interp.tasks import scoring
from interp.tasks.data import Batch, Pairs
from interp.tasks.variables import Variable

_TRIES = 16
"""How many sources are drawn for an example. If none changes its answer, it is left out."""
_AT_ONCE = 256
_LEARNING_RATE = 0.3


@dataclass(frozen=True)
class Swaps:
    """Pairs of an example and a source. Giving the example the source's variable changes its
    answer.
    """

    base: Batch
    """The examples, with the answers that they should get after the swap as their targets."""
    before: Batch
    """The examples of `base`, with the answers that they should get without the swap."""
    examples: Int[Tensor, " pair"]
    """Each example's index in the pool of inputs."""
    sources: Int[Tensor, " pair"]
    """Each source's index in the same pool."""

    def __len__(self) -> int:
        return len(self.base)

    def __getitem__(self, rows: slice | Tensor) -> Swaps:
        return Swaps(self.base[rows], self.before[rows], self.examples[rows], self.sources[rows])

    def shuffled(self, rng: np.random.Generator) -> Swaps:
        """Return a control whose expected answers are shuffled, and so unrelated to the inputs."""
        other = self.base[torch.from_numpy(rng.permutation(len(self)))]
        targets = other.targets
        if self.base.mask is not None:
            counted = self.base.targets[self.base.counted]
            mixed = counted[torch.from_numpy(rng.permutation(len(counted)))]
            targets = self.base.targets.masked_scatter(self.base.counted, mixed)
        return replace(self, base=replace(self.base, targets=targets, answer_set=other.answer_set))


def swaps_among(
    pool: Batch, variable: Variable, groups: list[Tensor], rounds: int, rng: np.random.Generator
) -> Swaps:
    """Pair each example `rounds` times with a source from its own group that changes its answer."""
    found = []
    for members in groups:
        waiting = members.repeat(rounds)
        for _ in range(_TRIES):
            sources = members[torch.from_numpy(rng.integers(len(members), size=len(waiting)))]
            before, after = variable.answers(waiting, waiting), variable.answers(waiting, sources)
            counted = pool.counted[waiting] & before.isfinite() & after.isfinite()
            changes = (counted & ~torch.isclose(before, after, rtol=1e-6, atol=1e-6)).any(1)
            changes &= (pool.counted[waiting] == pool.counted[sources]).all(1)
            found.append([one[changes] for one in (waiting, sources, before, after, counted)])
            if not len(waiting := waiting[~changes]):
                break
    columns = [torch.cat(parts) for parts in zip(*found, strict=True)]
    order = torch.from_numpy(rng.permutation(len(columns[0])))
    examples, sources, before, after, counted = (column[order] for column in columns)

    def answered(targets: Tensor) -> Batch:
        targets = targets.where(counted, 0).to(pool.targets.dtype)
        mask = None if counted.all() else counted
        return Batch(pool.inputs[examples], targets, pool.positions[examples], mask=mask)

    return Swaps(answered(after), answered(before), examples, sources)


def swaps_of(pairs: Pairs) -> tuple[Batch, Swaps]:
    """Turn a user's pairs into a pool of inputs, and swaps that should make the answer `wrong`."""
    clean, corrupt = pairs.sides
    before = replace(clean, wrong=None, wrong_set=None)
    base = replace(before, targets=clean.usable_wrong, answer_set=clean.wrong_set)  # type: ignore[arg-type]
    twice = clean[torch.arange(2 * len(pairs)) % len(pairs)]
    count = torch.arange(len(pairs))
    pool = replace(twice, inputs=torch.cat([clean.inputs, corrupt.inputs]))
    return pool, Swaps(base, before, count, count + len(pairs))


class Interchange:
    """Runs swaps at one site of one model. `activations` holds that site for the whole pool."""

    def __init__(self, model: Model, site: Site, activations: Tensor) -> None:
        self.model = model
        self.site = site
        self.activations = activations

    def _chunks(self, swaps: Swaps) -> Iterator[Swaps]:
        most = self.model.shape.chunk(swaps.base.length, swaps.base.positions.shape[1])
        size = min(most, _AT_ONCE)
        return (swaps[start : start + size] for start in range(0, len(swaps), size))

    def patch(self, basis: Tensor | None) -> Callable[[Swaps], list[Edit]]:
        """Return edits that take a subspace from each source, or with no basis the whole site."""
        return lambda swaps: [Edit(self.site, self.activations[swaps.sources], basis)]

    def shift(self, values: Tensor, fitted_on: Tensor) -> Callable[[Swaps], list[Edit]]:
        """Return edits that steer each example by a difference of mean activations.

        The difference is the mean at the source's value of the variable, minus the mean at the
        example's own value. The means are taken over the examples `fitted_on`.
        """
        _, classes = values.unique(return_inverse=True)
        known = classes[fitted_on]
        own = self.activations[fitted_on]
        totals = own.new_zeros(int(classes.max()) + 1, *own.shape[1:])
        totals.index_add_(0, known, own - own.mean(0))
        means = (
            totals.movedim(0, -1) / known.bincount(minlength=len(totals)).clamp(min=1)
        ).movedim(-1, 0)

        def edits(swaps: Swaps) -> list[Edit]:
            change = means[classes[swaps.sources]] - means[classes[swaps.examples]]
            return [Edit(self.site, self.activations[swaps.examples] + change)]

        return edits

    @torch.no_grad()
    def right(
        self, swaps: Swaps, edits: Callable[[Swaps], list[Edit]] = lambda _: []
    ) -> Bool[np.ndarray, " pair"]:
        """Say for each pair whether the edited model gives the swapped answer."""
        parts = [
            _is_right(self.model.run(chunk.base, edits(chunk)).logits, chunk)
            for chunk in self._chunks(swaps)
        ]
        return torch.cat(parts).numpy()

    def fitted(
        self, swaps: Swaps, dimensions: int, steps: int, rng: np.random.Generator
    ) -> Float[Tensor, "direction unit"]:
        """Fit a subspace with Adam, from a random start, to minimise the loss on the swapped
        answers.
        """
        free = random_basis(dimensions, self.activations.shape[-1], rng).requires_grad_()
        chunks = list(self._chunks(swaps))
        rate = _LEARNING_RATE / free.shape[1] ** 0.5
        optimiser = torch.optim.Adam([free], lr=rate, betas=(0.9, 0.99))
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        for step in range(steps):
            chunk = chunks[step % len(chunks)]
            if step < len(chunks):
                # The model caches this unedited pass, so that edited passes can start at the site's
                # layer.
                self.model.run(chunk.base)
            with torch.enable_grad():
                logits = self.model.run(chunk.base, self.patch(_orthonormal(free))(chunk)).logits
                loss = scoring.loss(logits, chunk.base).mean()
                if not (loss.requires_grad and loss.isfinite()):
                    break
                (free.grad,) = torch.autograd.grad(loss, free)
            optimiser.step()
            schedule.step()
        return _orthonormal(free.detach())


def random_basis(dimensions: int, width: int, rng: np.random.Generator) -> Tensor:
    """Draw orthonormal rows that span a random subspace."""
    return _orthonormal(torch.from_numpy(rng.normal(size=(dimensions, width))).float())


def _orthonormal(rows: Tensor) -> Tensor:
    return torch.linalg.qr(rows.T)[0].T.contiguous()


def _is_right(logits: Tensor, swaps: Swaps) -> Tensor:
    """Say which answers are right. A regression may miss by under half of the intended change."""
    base = swaps.base
    if not base.targets.is_floating_point():
        return scoring.accuracy(logits, base) == 1
    reach = (base.targets - swaps.before.targets).abs().where(base.counted, 0).amax(1, True) / 2
    return (((logits[..., 0] - base.targets).abs() < reach) | ~base.counted).all(1)
