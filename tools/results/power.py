"""How many seeds a comparison needs, to reach p under `level` four times in five.

    python tools/results/power.py rates 0.55 0.1 0.01   two true rates, and perhaps the level
    python tools/results/power.py order 0.9             the chance that one arm's seed is ahead
    python tools/results/power.py correlation 0.4       the true rank correlation
    python tools/results/power.py paired 0.5            the mean difference, in standard deviations

With Holm's correction over k comparisons, a level of 0.05 / k is always enough.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable

import numpy as np
from scipy import stats

POWER, MOST = 0.8, 2000


def rates(first: float, second: float, level: float = 0.05) -> int | None:
    """Seeds in each cell, for Fisher's exact test. Every possible pair of counts is weighed."""

    def power(seeds: int) -> float:
        counts = np.arange(seeds + 1)
        chances = np.outer(*(stats.binom.pmf(counts, seeds, rate) for rate in (first, second)))
        one, two = np.nonzero(chances > 1e-9)
        # With cells of one size the null is symmetric, so p is twice the smaller tail.
        tail = stats.hypergeom.cdf(np.minimum(one, two), 2 * seeds, one + two, seeds)
        return float(chances[one, two] @ (2 * tail < level))

    return _fewest(power)


def order(ahead: float, level: float = 0.05) -> int | None:
    """Seeds in each cell, for the exact rank-sum test, on 2,000 simulated normal samples."""
    shift = math.sqrt(2) * stats.norm.ppf(ahead)

    def power(seeds: int) -> float:
        one, two = np.random.default_rng(0).normal(size=(2, 2000, seeds))
        method = "exact" if seeds <= 30 else "asymptotic"
        test = stats.mannwhitneyu(one + shift, two, axis=1, method=method)
        return float(np.mean(test.pvalue < level))

    return _fewest(power)


def correlation(rho: float, level: float = 0.05) -> int | None:
    """Points for Spearman's ρ, by Fisher's z with the variance of Bonett and Wright (2000)."""
    reach = stats.norm.isf(level / 2) + stats.norm.ppf(POWER)
    return _fewest(lambda n: float((n - 3) * math.atanh(rho) ** 2 >= (1 + rho**2 / 2) * reach**2))


def paired(effect: float, level: float = 0.05) -> int | None:
    """Pairs of seeds for the sign-flip test, on 2,000 simulated samples of normal differences."""

    def power(seeds: int) -> float:
        rng = np.random.default_rng(0)
        differences = rng.normal(effect, 1, (2000, seeds))
        flipped_sums = differences @ rng.choice([-1.0, 1.0], (seeds, 4000))
        sums = differences.sum(1, keepdims=True)
        p = np.mean(np.abs(flipped_sums) >= np.abs(sums) - 1e-9, axis=1)
        return float(np.mean(p < level))

    return _fewest(power)


def _fewest(power: Callable[[int], float]) -> int | None:
    """To within a twentieth, or None beyond `MOST`."""
    seeds = 2
    while seeds <= MOST:
        if power(seeds) >= POWER:
            return seeds
        seeds += max(1, seeds // 20)
    return None


if __name__ == "__main__":
    kinds = {"rates": rates, "order": order, "correlation": correlation, "paired": paired}
    print(kinds[sys.argv[1]](*map(float, sys.argv[2:])))
