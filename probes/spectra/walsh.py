"""The Walsh-Hadamard spectrum of the function that a model computes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp import limits
from interp.analysis.subject import Subject
from interp.probes.spectra.degrees import estimated_weights
from interp.statistics.intervals import Estimate
from interp.tasks.boolean import (
    Terms,
    bits_of,
    character,
    own_chain,
    term_name,
    terms_of,
    with_readout,
)
from interp.tasks.data import Dataset

EXACT_BITS = 20
MOST_LISTED = 64
"""Terms listed beside the target's."""


@dataclass(frozen=True)
class Term:
    term: str
    degree: int
    coefficient: float
    target: float
    error: float
    """The coefficient's standard error."""


@dataclass(frozen=True)
class Spread:
    sparsity: float
    """The effective number of terms, (Σc²)² / Σc⁴."""
    sparsity_error: float
    sensitivity: float
    """Σ |S| c²."""
    sensitivity_error: float


@dataclass(frozen=True)
class DegreeWeight:
    degree: int
    weight: float
    error: float
    low: float
    high: float
    target: float
    whole: Spread


def walsh_hadamard(values: Float[np.ndarray, " input"]) -> Float[np.ndarray, " subset"]:
    """Every coefficient E[f χ_S]. Bit i of an index is x_i, and says whether i is in S."""
    coefficients = values.astype(float)
    half = 1
    while half < len(values):
        low, high = coefficients.reshape(-1, 2, half).transpose(1, 0, 2)
        coefficients = np.stack([low + high, low - high], axis=1).ravel() / 2
        half = 2 * half
    return coefficients


@dataclass(eq=False)
class Oracle:
    """A model as a function of its bits."""

    subject: Subject
    data: Dataset
    threshold: float
    asked: int | None
    seed: int

    def __post_init__(self) -> None:
        self.bits: int = self.data.facts["bits"]
        self.target: Terms = terms_of(self.data)
        self.rng = np.random.default_rng(self.seed)
        self.is_exact = self.bits <= EXACT_BITS and self.asked is None
        self.queries = self.asked or 16384
        if not self.is_exact:
            # Up to six sets of inputs are held at once, at 8 bytes a bit.
            limits.check_memory(
                f"An estimate from {self.queries:,} queries",
                48 * self.queries * self.bits,
                "Lower --queries.",
            )

    def __call__(self, bits: Int[Tensor, "example bit"]) -> Float[np.ndarray, " example"]:
        inputs = with_readout(bits)
        network = self.subject.network
        steps = self.data.splits[self.data.goal].positions[:1].expand(len(bits), -1)
        if not self.data.facts["chain"]:
            return network.predict(inputs, steps)[:, 0, 0].double().numpy()
        inputs = torch.nn.functional.pad(inputs, (0, steps.shape[1] - 1))
        logits = own_chain(inputs, self.bits, lambda x: network.predict(x, steps))
        return 1.0 - 2 * logits.argmax(-1).numpy()

    def sample(self, count: int) -> Int[Tensor, "example bit"]:
        return torch.from_numpy(self.rng.integers(2, size=(count, self.bits)))

    @property
    def spectrum(self) -> Float[np.ndarray, " subset"]:
        def transformed() -> np.ndarray:
            blocks = torch.arange(2**self.bits).split(2**14)
            return walsh_hadamard(np.concatenate([self(bits_of(b, self.bits)) for b in blocks]))

        return self.subject.of_checkpoint.get("walsh", transformed)

    @cached_property
    def sampled(self) -> tuple[Tensor, np.ndarray]:
        inputs = self.sample(self.queries)
        return inputs, self(inputs)


def terms(oracle: Oracle) -> list[Term]:
    """Each of the target's coefficients, then the model's other large ones."""
    coefficients = _exact_terms(oracle) if oracle.is_exact else _estimated_terms(oracle)
    return [
        Term(term_name(subset), len(subset), coefficient, oracle.target.get(subset, 0.0), error)
        for subset, (coefficient, error) in coefficients.items()
    ]


def _exact_terms(oracle: Oracle) -> dict[tuple[int, ...], tuple[float, float]]:
    spectrum = oracle.spectrum
    largest = np.argsort(-np.abs(spectrum))[: MOST_LISTED + len(oracle.target)]
    others = [i for i in largest if abs(spectrum[i]) >= oracle.threshold]
    subsets = [
        *oracle.target,
        *(tuple(b for b in range(oracle.bits) if i >> b & 1) for i in others),
    ]
    return {subset: (spectrum[sum(1 << bit for bit in subset)], 0.0) for subset in subsets}


def _estimated_terms(oracle: Oracle) -> dict[tuple[int, ...], tuple[float, float]]:
    oracle.subject.note(
        f"Estimated from {oracle.queries:,} queries. Beyond the target's terms, only those of "
        "degree 0 and 1 are looked at; --view degrees shows how much weight lies elsewhere."
    )
    inputs, values = oracle.sampled
    coefficients = {}
    for subset in (*oracle.target, (), *((bit,) for bit in range(oracle.bits))):
        mean, error = _mean(values * character(subset, inputs).numpy())
        if subset in oracle.target or abs(mean) > max(oracle.threshold, 4 * error):
            coefficients[subset] = (mean, error)
    return coefficients


def _mean(samples: np.ndarray) -> tuple[float, float]:
    return float(samples.mean()), float(samples.std(ddof=1) / np.sqrt(len(samples)))


def degrees(oracle: Oracle) -> list[DegreeWeight]:
    if oracle.is_exact:
        power = oracle.spectrum**2
        sizes = bits_of(torch.arange(len(power)), oracle.bits).sum(1).numpy()
        weights = [Estimate(*[weight] * 3) for weight in np.bincount(sizes, power)]
        whole = Spread(power.sum() ** 2 / (power**2).sum(), 0.0, float(power @ sizes), 0.0)
    else:
        weights = _resolved_weights(oracle)
        whole = _estimated_spread(oracle)
    rows = []
    for degree, (weight, low, high) in enumerate(weights):
        target = math.fsum(c * c for subset, c in oracle.target.items() if len(subset) == degree)
        error = max(high - weight, weight - low) / 1.96
        rows.append(DegreeWeight(degree, weight, error, low, high, target, whole))
    return rows


def _resolved_weights(oracle: Oracle) -> list[Estimate]:
    inputs, values = oracle.sampled
    weights = estimated_weights(oracle, inputs, oracle.rng)
    widest = np.mean(values**2) / 2
    if any(not high - low <= widest for _, low, high in weights):
        oracle.subject.note(
            "A weight is undefined where its interval spans over half of the total: these queries "
            "can't tell that degree from its neighbours. Raise --queries."
        )
    return [w if w.high - w.low <= widest else w._replace(value=math.nan) for w in weights]


def _estimated_spread(oracle: Oracle) -> Spread:
    inputs, values = oracle.sampled
    y, z = oracle.sample(len(inputs)), oracle.sample(len(inputs))
    products = values * oracle(y) * oracle(z) * oracle(inputs ^ y ^ z)
    (fourth, fourth_error) = _mean(products)
    total = np.mean(values**2)
    sparsity = relative = math.nan
    # Nearer to 0, the fourth moment's noise is no longer small beside it, as the error assumes.
    if fourth > 5 * fourth_error:
        relative = _mean(2 * values**2 / total - products / fourth)[1]
        sparsity = float(total**2 / fourth)
    flipped = inputs.clone()
    flipped[np.arange(len(inputs)), oracle.rng.integers(oracle.bits, size=len(inputs))] ^= 1
    sensitivity, error = _mean(oracle.bits * (values - oracle(flipped)) ** 2 / 4)
    return Spread(sparsity, sparsity * relative, sensitivity, error)
