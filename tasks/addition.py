"""Adding two numbers digit by digit, with the carries as the rule's variables."""

from __future__ import annotations

from typing import Any

import numpy as np
from pydantic import Field

from interp.config import Settings, merged
from interp.tasks.induction import ATTENTION_ONLY
from interp.tasks.sequence.mutation import Tokens
from interp.tasks.sequence.task import Examples, SequenceTask


class Addition(SequenceTask):
    """Write out the sum of two numbers. Every number is written with its lowest digit first."""

    length: int = Field(default=6, ge=4, le=64, multiple_of=2)
    """The total number of digits in the two numbers to add. With 6, each number has three."""
    values: int = Field(default=10, ge=2, le=64)
    """The base in which the numbers are written."""
    examples: Examples = "fresh"
    """The number of training examples. `fresh` draws new examples at every step."""

    def defaults(self, kind: str | None) -> Settings:
        return merged(ATTENTION_ONLY, {"model.d_model": 64, "model.d_mlp": 128, "model.heads": 4})

    @property
    def digits(self) -> int:
        return self.length // 2

    def column_sums(self, x: Tokens) -> list[int]:
        """Return the sum of each column's two digits, and 0 for the column after the last."""
        return [a + b for a, b in zip(x[: self.digits], x[self.digits :], strict=True)] + [0]

    def carries(self, x: Tokens, forced: dict[int, int] | None = None) -> list[int]:
        """Return the carry into each column. `forced` sets those of some columns instead."""
        carries = [0]
        for column, total in enumerate(self.column_sums(x)[:-1], start=1):
            carries.append((forced or {}).get(column, (total + carries[-1]) // self.values))
        return carries

    def written(self, x: Tokens, carries: list[int]) -> list[int]:
        """Return the digits that result if these are the carries."""
        columns = zip(self.column_sums(x), carries, strict=True)
        return [(total + carry) % self.values for total, carry in columns]

    def label(self, x: Tokens) -> list[int]:
        return self.written(x, self.carries(x))

    def label_batch(self, x: np.ndarray) -> np.ndarray:
        carry = np.zeros(len(x), int)
        digits = []
        for total in (x[:, : self.digits] + x[:, self.digits :]).T:
            has_carry = total + carry >= self.values
            digits.append(total + carry - self.values * has_carry)
            carry = has_carry.astype(int)
        return np.array([*digits, carry]).T

    def algorithms(self, x: Tokens) -> dict[str, Any]:
        """Never carry (`no-carry`), never pass a carry on (`one-carry`), or add (`exact`)."""
        from_one_column = [0, *(total // self.values for total in self.column_sums(x)[:-1])]
        return {
            "no-carry": self.written(x, [0] * (self.digits + 1)),
            "one-carry": self.written(x, from_one_column),
            "exact": self.label(x),
        }

    def variables(self, x: Tokens) -> dict[str, float]:
        """Return the carry into each column from 1 on, as `carry1`, `carry2` and so on."""
        return {f"carry{column}": carry for column, carry in enumerate(self.carries(x)) if column}

    def answer_with(self, x: Tokens, variable: str, value: int) -> list[int]:
        return self.written(x, self.carries(x, {int(variable.removeprefix("carry")): value}))

    def corruptions(self, x: Tokens, rng: np.random.Generator) -> dict[str, Tokens]:
        """Change one digit of the `first` number, or of the `second`."""

        def changed(at: int) -> Tokens:
            return (
                *x[:at],
                (x[at] + int(rng.integers(1, self.values))) % self.values,
                *x[at + 1 :],
            )

        column = int(rng.integers(self.digits))
        return {"first": changed(column), "second": changed(self.digits + column)}

    def token_names(self) -> list[str]:
        return [*map(str, range(self.values)), "="]

    def position_names(self) -> list[str]:
        columns = range(self.digits)
        numbers = [f"{number}{column}" for number in "ab" for column in columns]
        return [*numbers, *["equals"] * self.readout, *(f"sum{column}" for column in columns)]
