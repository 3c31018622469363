"""The sorting task, whose answer is a list."""

from __future__ import annotations

import numpy as np

from interp.config import Settings, merged
from interp.tasks.induction import ATTENTION_ONLY
from interp.tasks.sequence.mutation import Tokens
from interp.tasks.sequence.task import Examples, SequenceTask


class Sort(SequenceTask):
    """Read a list of numbers and a separator token, and then write the numbers out in ascending
    order."""

    examples: Examples = "fresh"
    """The number of training examples. `fresh` draws new examples at every step."""

    def defaults(self, kind: str | None) -> Settings:
        return merged(ATTENTION_ONLY, {"model.d_mlp": 64})

    def label(self, x: Tokens) -> list[int]:
        return sorted(x)

    def label_batch(self, x: np.ndarray) -> np.ndarray:
        return np.sort(x, 1)

    def variables(self, x: Tokens) -> dict[str, float]:
        return {"least": min(x)}

    def answer_with(self, x: Tokens, variable: str, value: int) -> list[int]:
        return [value]

    def _token_classes(self) -> int:
        return self.values
