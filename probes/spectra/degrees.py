"""Estimates a Boolean function's Fourier weight at each degree, from queries.

How much a function changes when d random bits flip is a known mixture of its weights (by the
Krawtchouk polynomials). Weights can't be negative, so a few distances pin them between bounds, with
no assumption on the highest degree.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.statistics.intervals import Estimate

BitFunction = Callable[[Int[Tensor, "example bit"]], Float[np.ndarray, " example"]]
_DISTANCES = 7


def estimated_weights(
    function: BitFunction, inputs: Int[Tensor, "example bit"], rng: np.random.Generator
) -> list[Estimate]:
    """Estimate the weight at each degree from 0 to the number of bits, with simultaneous intervals.

    The intervals allow for rare values that the queries missed, if those are no larger than the
    ones seen. The even and the odd degrees are fitted separately: flipping every bit splits them
    exactly.
    """

    def even_and_odd(x: Tensor) -> Float[np.ndarray, "parity example"]:
        here, opposite = function(x), function(1 - x)
        return np.stack([here + opposite, here - opposite]) / 2

    bits = inputs.shape[1]
    start = even_and_odd(inputs)
    distances = _distances(bits)
    changes = [start**2]
    for distance in distances:
        flips = rng.permuted(np.tile(np.arange(bits) < distance, (len(inputs), 1)), axis=1)
        changes.append((start - even_and_odd(inputs ^ torch.from_numpy(flips))) ** 2 / 2)
    shares = [
        [1 - _agreement(bits, k, distance) for k in range(bits + 1)] for distance in distances
    ]
    mixtures = np.array([[1.0] * (bits + 1), *shares])
    samples = np.stack(changes, axis=1)
    # The even or the odd part may be zero on every query and large elsewhere, so both are scaled by
    # the range of the whole function.
    largest = max(samples.max(), np.abs(start).sum(0).max() ** 2)
    if not largest > 0:
        return [Estimate(math.nan)] * (bits + 1)
    weights: dict[int, Estimate] = {}
    for parity in (0, 1):
        fitted = _fitted(mixtures[:, parity::2], samples[parity], largest)
        weights |= dict(zip(range(parity, bits + 1, 2), fitted, strict=True))
    return [weights[degree] for degree in range(bits + 1)]


def _distances(bits: int) -> list[int]:
    """Choose the numbers of bits to flip.

    They are denser near 1, where high degrees differ. Flipping over half of the bits tells nothing
    new.
    """
    half = bits // 2
    if half <= _DISTANCES:
        return list(range(1, half + 1))
    spread = np.geomspace(1, half, _DISTANCES).round().astype(int)
    return sorted({1, 2, 3, *spread.tolist()})


def _agreement(bits: int, degree: int, distance: int) -> float:
    """Return E[χ(x) χ(y)] for a parity χ of `degree` bits, where y is x with `distance` bits
    flipped.
    """
    ways = (
        (-1) ** hit * math.comb(degree, hit) * math.comb(bits - degree, distance - hit)
        for hit in range(min(degree, distance) + 1)
    )
    return sum(ways) / math.comb(bits, distance)


def _fitted(
    mixtures: Float[np.ndarray, "distance degree"],
    samples: Float[np.ndarray, "distance example"],
    scale: float,
) -> list[Estimate]:
    """Fit non-negative weights to the samples' means, and bound each weight.

    A weight's interval is its range over all solutions that fit within the noise. `scale` is the
    largest value that a sample is assumed to take.
    """
    from scipy.optimize import linprog, nnls
    from scipy.stats import t

    count = samples.shape[1]
    degrees = mixtures.shape[1]
    means = samples.mean(1) / scale
    samples = samples / scale
    # Bonferroni's quantile, over both parities. The second term is for a sample that missed a rare
    # large change, and is what Bernstein's inequality adds.
    quantile = t.isf(0.05 / (4 * len(means)), count - 1)
    reach = quantile * samples.std(1, ddof=1) / math.sqrt(count)
    reach += quantile**2 / 2 / count
    best = nnls(mixtures / reach[:, None], means / reach)[0]
    limits = np.concatenate([mixtures, -mixtures]), np.concatenate([means + reach, reach - means])
    estimates = []
    for weight, aim in zip(best, np.eye(degrees), strict=True):
        least, most = (linprog(sign * aim, *limits) for sign in (1, -1))
        if least.success and most.success:
            low, high = min(weight, least.fun), max(weight, -most.fun)
            estimates.append(Estimate(scale * weight, scale * low, scale * high))
        else:
            estimates.append(Estimate(math.nan))
    return estimates
