"""Functions of T bits, given by their Fourier terms (Lintilhac and Shaikh, arXiv:2605.20988)."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, Self

import numpy as np
import torch
from jaxtyping import Float, Int
from pydantic import Field, model_validator
from torch import Tensor

from interp import limits
from interp.config import Settings, refuse_unclear_commas
from interp.errors import UsageError
from interp.tasks.base import Predict, Sizes, Task
from interp.tasks.data import Batch, Dataset, Pairs
from interp.tasks.scoring import correct
from interp.tasks.variables import Variable
from interp.text import numerals

Terms = dict[tuple[int, ...], float]
"""A function's Fourier terms: each subset S of the bits, with the coefficient of χ_S.

The character χ_S(x) = Π (1 - 2 x_i) is the parity of those bits, as 1 or -1.
"""

READOUT = 2


class BooleanTask(Task):
    """Compute a function of a string of bits. The function is a weighted sum of terms, and each
    term is the parity of some of the bits."""

    bits: int = Field(default=20, ge=1, le=256)
    """The number of bits in an input."""
    function: Literal["random", "parity", "majority"] = "random"
    """The function to learn. `random` is a weighted sum of `task.sparsity` random parities, each of
    `task.degree` bits.

    `parity` and `majority` are the parity or the majority vote of `task.degree` of the bits.
    """
    degree: int = Field(default=2, ge=1)
    """The number of input bits that each parity, or the majority vote, depends on."""
    sparsity: int = Field(default=7, ge=1, le=4096)
    """The number of parities that are summed, if `task.function` is `random`."""
    terms: str | None = None
    """A function of your own, as terms that are separated by semicolons. For example, `0.6: 0 1;
    -0.8: 2 3 4` is 0.6 times the parity of bits 0 and 1, minus 0.8 times the parity of bits 2, 3
    and 4."""
    indicator: bool = False
    """Whether each parity in the function takes the values 1 and 0, instead of 1 and -1."""
    chain: bool = False
    """Whether the model writes out the running parity one bit at a time, as a chain of thought,
    before its answer. This needs `task.function` to be `parity`."""
    examples: int | None = Field(default=None, ge=1, le=limits.EXAMPLES)
    """The number of training examples; by default 8,192, or half of all inputs if that is fewer."""
    held_out: int | None = Field(default=None, ge=1, le=limits.EXAMPLES)
    """The number of test examples; by default 2,048, or half of all inputs if that is fewer."""

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.chain and (self.function != "parity" or self.terms):
            raise ValueError("task.chain needs task.function=parity")
        if self.chain and self.indicator:
            raise ValueError("A chain's answers are classes, so task.indicator can't apply")
        if self.terms is None and self.degree > self.bits:
            raise ValueError(f"task.degree={self.degree} is more than task.bits={self.bits}")
        if self.function == "majority" and (self.degree % 2 == 0 or self.degree > 13):
            raise ValueError(f"Majority needs an odd task.degree up to 13, not {self.degree}")
        return self

    def defaults(self, kind: str | None) -> Settings:
        model = {"heads": 1, "d_model": 32, "norm": None, "init": "width", "init_scale": 1.0}
        train = {"steps": 4000, "batch": 128, "lr": 4e-3, "weight_decay": 1e-4, "eval_every": 100}
        direction = "causal" if self.chain else "bidirectional"
        return {"model": model | {"attention": direction}, "train": train}

    def least_sizes(self) -> Sizes:
        return Sizes(3, self.bits + 1, 1, self.examples or min(8192, 2 ** (self.bits - 1)))

    def build(self, rng: np.random.Generator) -> Dataset:
        terms = self._terms(rng)
        half = 2 ** (self.bits - 1)
        terms = _of_indicators(terms) if self.indicator else terms
        examples = self.examples or min(8192, half)
        held_out = self.held_out or min(2048, half)
        if examples + held_out > 2 * half:
            raise UsageError(
                f"{self.bits} bits give {2 * half:,} inputs, fewer than the "
                f"{examples + held_out:,} asked for. Lower task.examples or task.held_out."
            )
        limits.check_data("bits", (examples + held_out) * self.bits, bytes_each=32)
        train, test = self._distinct_inputs(examples + held_out, rng).split([examples, held_out])
        return Dataset(
            splits={"train": self._batch(train, terms), "test": self._batch(test, terms)},
            pairs=self._pairs(test[:2048], train, terms, rng),
            vocabulary=3,
            outputs=2 if self.chain else 1,
            goal="test",
            readout_token=None if self.chain else READOUT,
            token_features={"value": torch.tensor([0, 1, torch.nan])},
            facts={
                "bits": self.bits,
                "chain": self.chain,
                "terms": [[s, c] for s, c in terms.items()],
            },
            family="boolean",
        )

    def variables_in(self, data: Dataset, batch: Batch) -> dict[str, Variable]:
        """Return the parity of each term. A chain of thought writes its steps out, and has none."""

        def variable(subset: tuple[int, ...], coefficient: float) -> Variable:
            sign = character(subset, batch.inputs).double()[:, None]
            rest = batch.targets - coefficient * sign
            parity = (sign[:, 0] < 0).long()
            return Variable(parity, lambda base, source: rest[base] + coefficient * sign[source])

        terms = {} if self.chain else terms_of(data)
        return {f"parity-{term_name(s)}": variable(s, c) for s, c in terms.items() if s}

    def metrics(self, data: Dataset, batch: Batch, predict: Predict) -> dict[str, float]:
        scores = super().metrics(data, batch, predict)
        if not self.chain:
            return scores
        # `accuracy` needs every step right. These two score only the last step, with teacher
        # forcing and after the model's own chain.
        prompted = predict(batch)[:, -1]
        alone = greedy_chain_logits(
            batch.inputs, self.bits, lambda x: predict(replace(batch, inputs=x))
        )
        lasts = {"prompted_accuracy": prompted, "answer_accuracy": alone}
        return scores | {k: float(correct(last, batch.answers).mean()) for k, last in lasts.items()}

    def _terms(self, rng: np.random.Generator) -> Terms:
        def subset() -> tuple[int, ...]:
            return tuple(sorted(rng.choice(self.bits, self.degree, replace=False).tolist()))

        if self.terms is not None:
            return _parse_terms(self.terms, self.bits)
        if self.function != "random":
            return {subset(): 1.0} if self.function == "parity" else _majority(subset())
        if self.sparsity > (most := math.comb(self.bits, self.degree)):
            raise UsageError(f"There are {most} terms of that degree; lower task.sparsity.")
        subsets: set[tuple[int, ...]] = set()
        while len(subsets) < self.sparsity:
            subsets.add(subset())
        sizes = np.abs(rng.normal(size=self.sparsity))
        return dict(zip(sorted(subsets), (sizes / np.linalg.norm(sizes)).tolist(), strict=True))

    def _distinct_inputs(self, count: int, rng: np.random.Generator) -> Int[Tensor, "example bit"]:
        # Inputs that differ in their first 60 bits are distinct, whatever follows.
        lead = min(self.bits, 60)
        first = bits_of(torch.from_numpy(rng.choice(2**lead, count, replace=False)), lead)
        return torch.cat(
            [first, torch.from_numpy(rng.integers(2, size=(count, self.bits - lead)))], 1
        )

    def _batch(self, bits: Tensor, terms: Terms) -> Batch:
        shown = list(terms)[:8]
        features = {f"parity-{term_name(s)}": bits[:, list(s)].sum(1) % 2 for s in shown if s}
        if not self.chain:
            return Batch.of(with_readout(bits), evaluate_terms(terms, bits), features=features)
        running = bits[:, list(shown[0])].cumsum(1) % 2
        positions = (self.bits + torch.arange(self.degree)).expand_as(running)
        inputs = torch.cat([with_readout(bits), running[:, :-1]], dim=1)
        return Batch(inputs, running, positions, features=features)

    def _pairs(
        self, clean: Tensor, train: Tensor, terms: Terms, rng: np.random.Generator
    ) -> dict[str, Pairs]:
        """Return pairs that differ in one bit that the function depends on, and in their answer."""
        corrupt = clean.clone()
        read = sorted({bit for subset in terms for bit in subset}) or [0]
        corrupt[torch.arange(len(clean)), rng.choice(read, len(clean))] ^= 1
        seen = {row.tobytes() for row in train.numpy()}
        fresh = torch.tensor([row.tobytes() not in seen for row in corrupt.numpy()])
        one = self._batch(clean, terms)
        two = self._batch(corrupt, terms)
        pairs = Pairs.of(one.inputs, two.inputs, one.answers, two.answers)
        usable = pairs[fresh & ((one.answers - two.answers).abs() > 1e-6)][:512]
        return {"rule": usable} if len(usable) else {}


def terms_of(data: Dataset) -> Terms:
    """Return the Fourier terms that a boolean task's data was drawn with."""
    return {tuple(subset): coefficient for subset, coefficient in data.facts["terms"]}


def term_name(subset: tuple[int, ...]) -> str:
    """Return a term's name, such as `x0*x3`, or `1` for the constant term."""
    return "*".join(f"x{bit}" for bit in subset) or "1"


def bits_of(numbers: Int[Tensor, " example"], bits: int) -> Int[Tensor, "example bit"]:
    """Return the lowest `bits` binary digits of each number, least significant first."""
    return (numbers[:, None] >> torch.arange(bits)) & 1


def with_readout(bits: Tensor) -> Tensor:
    """Append the read-out token to each row of bits."""
    return torch.nn.functional.pad(bits, (0, 1), value=READOUT)


def character(subset: tuple[int, ...], bits: Tensor) -> Float[Tensor, " example"]:
    """Return χ_S for each input: 1 if it has an even number of ones in `subset`, else -1."""
    return 1.0 - 2 * (bits[:, list(subset)].sum(1) % 2)


def evaluate_terms(terms: Terms, bits: Tensor) -> Float[Tensor, " example"]:
    """Return the function's value on each input."""
    total = torch.zeros(len(bits), dtype=torch.float64)
    for subset, coefficient in terms.items():
        total += coefficient * character(subset, bits).double()
    return total.float()


def greedy_chain_logits(inputs: Tensor, bits: int, predict: Callable[[Tensor], Tensor]) -> Tensor:
    """Return the last step's logits, after decoding every earlier step greedily."""
    inputs = inputs.clone()
    for step in range(inputs.shape[1] - bits - 1):
        inputs[:, bits + 1 + step] = predict(inputs)[:, step].argmax(-1)
    return predict(inputs)[:, -1]


def _of_indicators(terms: Terms) -> Terms:
    """Return the Fourier terms of Σ c (1 + χ) / 2, given those of Σ c χ."""
    halves = {subset: coefficient / 2 for subset, coefficient in terms.items()}
    return halves | {(): halves.get((), 0) + sum(halves.values())}


def _majority(voters: tuple[int, ...]) -> Terms:
    """Return the Fourier terms of the majority of the bits `voters`.

    A coefficient depends only on its term's degree, and is zero for even degrees.
    """
    count = len(voters)
    every = bits_of(torch.arange(2**count), count)
    vote = (count - 2.0 * every.sum(1)).sign()
    by_degree = {
        k: float((vote * character(tuple(range(k)), every)).mean()) for k in range(1, count + 1, 2)
    }
    return {s: c for k, c in by_degree.items() for s in itertools.combinations(voters, k)}


def _parse_terms(text: str, bits: int) -> Terms:
    """Parse terms that are written like `0.6: 0 1; -0.8: 2 3 4`."""
    terms: Terms = {}
    parts = list(filter(str.strip, text.split(";")))
    notation = numerals.notation_of(part.partition(":")[0] for part in parts)
    for part in parts:
        factor, colon, rest = (piece.strip() for piece in part.partition(":"))
        if numerals.has_two_readings(factor, notation):
            raise UsageError(f"In task.terms, {factor!r} {numerals.both_readings(factor)}.")
        refuse_unclear_commas(rest)
        coefficient = numerals.number(factor, notation)
        named = [numerals.whole_number(bit) for bit in rest.replace(",", " ").split()]
        subset = tuple(sorted({bit for bit in named if bit is not None and 0 <= bit < bits}))
        if not colon or coefficient is None or len(subset) != len(named) or subset in terms:
            raise UsageError(
                f"Can't use the term {part.strip()!r}. Write each once, as `0.6: 0 1`: a "
                f"coefficient, then distinct bits from 0 to {bits - 1}."
            )
        terms[subset] = coefficient
    if not any(terms.values()):
        raise UsageError("task.terms needs a term whose coefficient is not 0.")
    return terms
