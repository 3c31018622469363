"""The Walsh-Hadamard spectrum of the function that a model computes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.errors import NotApplicable
from interp.models.backends import hook_name
from interp.probes.representations.linear import cross_validated
from interp.probes.spectra.degrees import estimated_weights
from interp.probes.subject import Subject
from interp.results import Record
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
_MOST_LISTED = 64
"""Terms listed beside the target's."""


def walsh_hadamard(values: Float[np.ndarray, " input"]) -> Float[np.ndarray, " subset"]:
    """Every coefficient E[f χ_S]. Bit i of an index is x_i, and says whether i is in S."""
    coefficients, half = values.astype(float), 1
    while half < len(values):
        low, high = coefficients.reshape(-1, 2, half).transpose(1, 0, 2)
        coefficients, half = np.stack([low + high, low - high], axis=1).ravel() / 2, 2 * half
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

    def __call__(self, bits: Int[Tensor, "example bit"]) -> Float[np.ndarray, " example"]:
        inputs, network = with_readout(bits), self.subject.network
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
        if "walsh" not in self.subject.measured:
            blocks = torch.arange(2**self.bits).split(2**14)
            values = np.concatenate([self(bits_of(block, self.bits)) for block in blocks])
            self.subject.measured["walsh"] = walsh_hadamard(values)
        return np.asarray(self.subject.measured["walsh"])

    @cached_property
    def sampled(self) -> tuple[Tensor, np.ndarray]:
        inputs = self.sample(self.queries)
        return inputs, self(inputs)


def terms(oracle: Oracle) -> list[Record]:
    """Each of the target's coefficients, then the model's other large ones.

    `error` is a standard error.
    """
    found = _exact_terms(oracle) if oracle.is_exact else _estimated_terms(oracle)
    return [
        {"term": term_name(subset), "degree": len(subset), "coefficient": coefficient}
        | {"target": oracle.target.get(subset, 0.0), "error": error}
        for subset, (coefficient, error) in found.items()
    ]


def _exact_terms(oracle: Oracle) -> dict[tuple[int, ...], tuple[float, float]]:
    spectrum = oracle.spectrum
    largest = np.argsort(-np.abs(spectrum))[: _MOST_LISTED + len(oracle.target)]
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
    found = {}
    for subset in (*oracle.target, (), *((bit,) for bit in range(oracle.bits))):
        mean, error = _mean(values * character(subset, inputs).numpy())
        if subset in oracle.target or abs(mean) > max(oracle.threshold, 4 * error):
            found[subset] = (mean, error)
    return found


def _mean(samples: np.ndarray) -> tuple[float, float]:
    return float(samples.mean()), float(samples.std(ddof=1) / np.sqrt(len(samples)))


def degrees(oracle: Oracle) -> list[Record]:
    """The Fourier weight at each degree, with the function's sparsity and sensitivity on every row.

    `sparsity` is the effective number of terms, (Σc²)² / Σc⁴, and `sensitivity` is Σ |S| c².
    """
    if oracle.is_exact:
        power = oracle.spectrum**2
        sizes = bits_of(torch.arange(len(power)), oracle.bits).sum(1).numpy()
        weights = [Estimate(*[weight] * 3) for weight in np.bincount(sizes, power)]
        whole = {"sparsity": power.sum() ** 2 / (power**2).sum(), "sparsity_error": 0.0}
        whole |= {"sensitivity": power @ sizes, "sensitivity_error": 0.0}
    else:
        weights, whole = _resolved_weights(oracle), _estimated_shape(oracle)
    return [
        {"degree": degree, "weight": weight, "error": max(high - weight, weight - low) / 1.96}
        | {"low": low, "high": high}
        | {"target": math.fsum(c * c for s, c in oracle.target.items() if len(s) == degree)}
        | whole
        for degree, (weight, low, high) in enumerate(weights)
    ]


def _resolved_weights(oracle: Oracle) -> list[Estimate]:
    inputs, values = oracle.sampled
    weights, widest = estimated_weights(oracle, inputs, oracle.rng), np.mean(values**2) / 2
    if any(not high - low <= widest for _, low, high in weights):
        oracle.subject.note(
            "A weight is undefined where its interval spans over half of the total: these queries "
            "can't tell that degree from its neighbours. Raise --queries."
        )
    return [w if w.high - w.low <= widest else w._replace(value=math.nan) for w in weights]


def _estimated_shape(oracle: Oracle) -> Record:
    """Sparsity and sensitivity, with their standard errors."""
    inputs, values = oracle.sampled
    y, z = oracle.sample(len(inputs)), oracle.sample(len(inputs))
    products = values * oracle(y) * oracle(z) * oracle(inputs ^ y ^ z)
    (fourth, fourth_error), total = _mean(products), np.mean(values**2)
    whole: Record = {"sparsity": math.nan, "sparsity_error": math.nan}
    # Nearer to 0, the fourth moment's noise is no longer small beside it, as the error assumes.
    if fourth > 5 * fourth_error:
        relative = _mean(2 * values**2 / total - products / fourth)[1]
        whole = {"sparsity": total**2 / fourth, "sparsity_error": total**2 / fourth * relative}
    flipped = inputs.clone()
    flipped[np.arange(len(inputs)), oracle.rng.integers(oracle.bits, size=len(inputs))] ^= 1
    sensitivity, error = _mean(oracle.bits * (values - oracle(flipped)) ** 2 / 4)
    return whole | {"sensitivity": sensitivity, "sensitivity_error": error}


def mechanism(oracle: Oracle) -> list[Record]:
    """Whether the first layer attends to a term's bits and counts them, as if constructed.

    The head and position that attend most to a term are chosen on half of the inputs, and scored on
    the rest. `count_r2` is a linear probe for the count, on what attention writes at that position.
    """
    subject = oracle.subject
    if not subject.outline.heads:
        raise NotApplicable(
            "This model is an MLP: it has no attention to compare with the construction."
        )
    batch = oracle.data.splits[oracle.data.goal][:512]
    sites = [hook_name(site, 0) for site in ("pattern", "attn_out")]
    cache = subject.backend.run(batch.inputs, batch.readout, sites).cache
    pattern, written = (cache[site].cpu() for site in sites)
    halves = pattern[::2].mean(0), pattern[len(batch) > 1 :: 2].mean(0)
    rows = []
    for subset in [subset for subset in oracle.target if subset][:_MOST_LISTED]:
        # The overlap of two distributions: attention, and equal weight on the term's bits.
        choosing, scoring = (
            half[..., list(subset)].clamp(max=1 / len(subset)).sum(-1) for half in halves
        )
        head, position = divmod(int(choosing.argmax()), choosing.shape[1])
        count = batch.inputs[:, list(subset)].sum(1).double().numpy()
        read = cross_validated(written[:, position].numpy(), count, oracle.seed)
        rows.append(
            {"term": term_name(subset), "degree": len(subset), "head": head, "position": position}
            | {
                "overlap": float(scoring[head, position]),
                "uniform": len(subset) / pattern.shape[-1],
            }
            | {"count_r2": read.score, "shuffled_r2": read.shuffled}
        )
    return rows
