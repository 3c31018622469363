"""The formulas of two PAC-Bayes bounds. bounds.py measures what goes into them."""

from __future__ import annotations

import math

import numpy as np

SIGMAS = np.geomspace(1e-4, 1, 25)
"""The sizes of weight noise to try. They are fixed before any data is seen, and the certificate
takes a union bound over them."""


def complexity(
    sigma: np.ndarray, squared_norm: float, examples: int, subgaussian: float, delta: float
) -> np.ndarray:
    """Return the complexity term of Lintilhac and Shaikh's bound (arXiv:2605.20988), for each σ."""
    information = squared_norm / (2 * sigma**2) + math.log(1 / delta)
    return np.asarray(2 * np.sqrt(subgaussian**2 / (2 * examples) * information))


def paper_bound(
    sharpness: float,
    squared_norm: float,
    examples: int,
    subgaussian: float = 0.01,
    delta: float = 0.05,
) -> tuple[float, float]:
    """Return the best σ and its bound, for a model that fits exactly and has a quadratic loss."""
    sigmas = np.geomspace(1e-6, 10, 200_001)
    bounds = sigmas**2 * sharpness + complexity(sigmas, squared_norm, examples, subgaussian, delta)
    return float(sigmas[bounds.argmin()]), float(bounds.min())


def kl_inverse(mean: float, budget: float) -> float:
    """Return the largest p with kl(mean ‖ p) at most `budget`, for Bernoulli distributions."""
    from scipy.optimize import brentq
    from scipy.special import rel_entr

    def excess(p: float) -> float:
        return float(rel_entr(mean, p) + rel_entr(1 - mean, 1 - p)) - budget

    top = 1 - 1e-12
    return 1.0 if mean >= top or excess(top) <= 0 else float(brentq(excess, mean, top))


def certificate(mean: float, draws: int, divergence: float, examples: int, delta: float) -> float:
    """Compute the PAC-Bayes-kl bound, which fails with a probability of at most `delta`.

    `mean` is the noisy model's training loss, estimated from `draws` samples. Half of `delta`
    covers that estimate. The other half covers the choice of training examples, at every σ at once.
    """
    empirical = kl_inverse(mean, math.log(2 / delta) / draws)
    confidence = math.log(2 * math.sqrt(examples) * len(SIGMAS) / (delta / 2))
    return kl_inverse(empirical, (divergence + confidence) / examples)
