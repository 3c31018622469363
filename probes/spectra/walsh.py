"""The Fourier (Walsh-Hadamard) spectrum of the Boolean function that a model computes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp import limits
from interp.analysis.subject import Subject
from interp.probes import definitions
from interp.probes.spectra.degrees import estimated_weights
from interp.statistics.intervals import Estimate
from interp.tasks.boolean import (
    Terms,
    bits_of,
    character,
    greedy_chain_logits,
    term_name,
    terms_of,
    with_readout,
)
from interp.tasks.data import Dataset
from interp.text.column import Column

EXACT_BITS = 20
"""The most bits for which every input is evaluated by default."""
MOST_LISTED = 64
"""The most terms that are listed in addition to the target's own."""


@dataclass(frozen=True)
class Term:
    """With the view `terms`, a row gives the model's Fourier coefficient on one parity."""

    term: Annotated[str, Column(definitions.TERM)]
    degree: int
    """The number of bits in the parity."""
    coefficient: Annotated[float, Column(main=True)]
    """The Fourier coefficient on this parity, of the function that the model computes."""
    target: float
    """The Fourier coefficient on this parity, of the function that the model was meant to learn."""
    error: float
    """The standard error of `coefficient`, which is 0 if it is exact."""


@dataclass(frozen=True)
class SpectrumSummary:
    """Figures of the whole spectrum, in which c is the coefficient of the set of bits S."""

    sparsity: float
    """The effective number of parities in the model's function. With Fourier coefficients c, it is
    (Σc²)² / Σc⁴."""
    sparsity_error: float
    """The standard error of `sparsity`."""
    sensitivity: float
    """The model's average sensitivity. For outputs of ±1, this is how many input bits would change
    the output if flipped, on average.

    It is the sum over degrees of the degree times its weight.
    """
    sensitivity_error: float
    """The standard error of `sensitivity`."""


@dataclass(frozen=True)
class DegreeWeight:
    """With the view `degrees`, a row gives the model's Fourier weight at one degree."""

    degree: int
    """The number of bits in a parity."""
    weight: Annotated[float, Column(main=True)]
    """The sum of the model's squared Fourier coefficients, over all parities of this degree."""
    error: float
    """An approximate standard error of `weight`: the longer half of its interval, divided by 1.96.
    """
    low: float
    """The lower end of the 95% interval of `weight`. All degrees' intervals hold at once."""
    high: float
    """The upper end of the 95% interval of `weight`."""
    target: float
    """The `weight` at this degree of the function that the model was meant to learn."""
    whole: SpectrumSummary


def walsh_hadamard(values: Float[np.ndarray, " input"]) -> Float[np.ndarray, " subset"]:
    """Compute every Fourier coefficient E[f χ_S] from the function's value at every input.

    Bit i of an index into `values` is x_i. Bit i of an index into the result says whether i is in
    S.
    """
    coefficients = values.astype(float)
    half = 1
    while half < len(values):
        low, high = coefficients.reshape(-1, 2, half).transpose(1, 0, 2)
        coefficients = np.stack([low + high, low - high], axis=1).ravel() / 2
        half = 2 * half
    return coefficients


@dataclass(eq=False)
class Oracle:
    """Query access to the function that a Boolean model computes. Call it on rows of bits."""

    subject: Subject
    data: Dataset
    threshold: float
    asked_queries: int | None
    seed: int

    def __post_init__(self) -> None:
        self.bits: int = self.data.facts["bits"]
        self.target: Terms = terms_of(self.data)
        self.rng = np.random.default_rng(self.seed)
        self.is_exact = self.bits <= EXACT_BITS and self.asked_queries is None
        self.queries = self.asked_queries or 16384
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
        logits = greedy_chain_logits(inputs, self.bits, lambda x: network.predict(x, steps))
        return 1.0 - 2 * logits.argmax(-1).numpy()

    def sample(self, count: int) -> Int[Tensor, "example bit"]:
        """Draw uniformly random inputs."""
        return torch.from_numpy(self.rng.integers(2, size=(count, self.bits)))

    @property
    def spectrum(self) -> Float[np.ndarray, " subset"]:
        """Every Fourier coefficient, computed exactly from all inputs."""

        def transformed() -> np.ndarray:
            blocks = torch.arange(2**self.bits).split(2**14)
            return walsh_hadamard(np.concatenate([self(bits_of(b, self.bits)) for b in blocks]))

        return self.subject.checkpoint_memo.get("walsh", transformed)

    @cached_property
    def sampled(self) -> tuple[Tensor, np.ndarray]:
        """The random inputs that all estimates share, and the model's values on them."""
        inputs = self.sample(self.queries)
        return inputs, self(inputs)


def terms(oracle: Oracle) -> list[Term]:
    """List the model's Fourier coefficient for each parity in the target function.

    Any other parities whose coefficient is above the threshold follow.
    """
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
    """Return the mean and its standard error."""
    return float(samples.mean()), float(samples.std(ddof=1) / np.sqrt(len(samples)))


def degrees(oracle: Oracle) -> list[DegreeWeight]:
    """Measure the model's Fourier weight at each degree, beside the target's."""
    if oracle.is_exact:
        power = oracle.spectrum**2
        sizes = bits_of(torch.arange(len(power)), oracle.bits).sum(1).numpy()
        weights = [Estimate(*[weight] * 3) for weight in np.bincount(sizes, power)]
        whole = SpectrumSummary(power.sum() ** 2 / (power**2).sum(), 0.0, float(power @ sizes), 0.0)
    else:
        weights = _resolved_weights(oracle)
        whole = _estimated_summary(oracle)
    rows = []
    for degree, (weight, low, high) in enumerate(weights):
        target = math.fsum(c * c for subset, c in oracle.target.items() if len(subset) == degree)
        error = max(high - weight, weight - low) / 1.96
        rows.append(DegreeWeight(degree, weight, error, low, high, target, whole))
    return rows


def _resolved_weights(oracle: Oracle) -> list[Estimate]:
    """Estimate the weight at each degree. One whose interval is too wide becomes NaN."""
    inputs, values = oracle.sampled
    weights = estimated_weights(oracle, inputs, oracle.rng)
    widest = np.mean(values**2) / 2
    if any(not high - low <= widest for _, low, high in weights):
        oracle.subject.note(
            "A weight is undefined where its interval spans over half of the total: these queries "
            "can't tell that degree from its neighbours. Raise --queries."
        )
    return [w if w.high - w.low <= widest else w._replace(value=math.nan) for w in weights]


def _estimated_summary(oracle: Oracle) -> SpectrumSummary:
    """Estimate the sparsity from E[f(x) f(y) f(z) f(x⊕y⊕z)], and the sensitivity from bit flips."""
    inputs, values = oracle.sampled
    y, z = oracle.sample(len(inputs)), oracle.sample(len(inputs))
    products = values * oracle(y) * oracle(z) * oracle(inputs ^ y ^ z)
    (fourth, fourth_error) = _mean(products)
    total = np.mean(values**2)
    sparsity = relative = math.nan
    # The standard error assumes that the fourth moment is large compared with its own noise.
    if fourth > 5 * fourth_error:
        relative = _mean(2 * values**2 / total - products / fourth)[1]
        sparsity = float(total**2 / fourth)
    flipped = inputs.clone()
    flipped[np.arange(len(inputs)), oracle.rng.integers(oracle.bits, size=len(inputs))] ^= 1
    sensitivity, error = _mean(oracle.bits * (values - oracle(flipped)) ** 2 / 4)
    return SpectrumSummary(sparsity, sparsity * relative, sensitivity, error)
