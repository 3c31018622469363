"""Tasks whose answer is a sum's residue, with one element's residue as the shortcut.

They are from Chou and Hoang, arXiv:2607.10116.
"""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from interp.tasks.sequence.mutation import Tokens
from interp.tasks.sequence.task import SequenceTask


class _ResidueTask(SequenceTask):
    modulus: ClassVar[int]

    def label(self, x: Tokens) -> int:
        return sum(x) % self.modulus

    def label_batch(self, x: np.ndarray) -> np.ndarray:
        return self._residues(x.sum(1))

    def features(self, x: Tokens) -> dict[str, float]:
        return {"max": max(x), "first": x[0], "sum": float(sum(x))}

    def features_batch(self, x: np.ndarray) -> dict[str, np.ndarray]:
        return {"max": x.max(1), "first": x[:, 0], "sum": x.sum(1).astype(float)}

    def variables(self, x: Tokens) -> dict[str, float]:
        """Return the residue of each element, as `x0`, and of each prefix's sum, as `prefix2`."""
        elements = {f"x{index}": value % self.modulus for index, value in enumerate(x)}
        return elements | {f"prefix{n}": sum(x[:n]) % self.modulus for n in range(2, len(x))}

    def answer_with(self, x: Tokens, variable: str, value: int) -> int:
        return (sum(x) - int(self.variables(x)[variable]) + value) % self.modulus

    def token_features(self, token: int) -> dict[str, float]:
        residues = {f"residue-{r}": float(token % self.modulus == r) for r in range(self.modulus)}
        return {"value": token, **residues}

    def _residues(self, numbers: np.ndarray) -> np.ndarray:
        # NumPy divides by a constant several times faster than it takes a remainder.
        return numbers - numbers // self.modulus * self.modulus


class MaxParity(_ResidueTask):
    """Give the parity of the sum of some numbers. The shortcut is the parity of the largest
    element, which usually gives the same answer in training."""

    modulus = 2

    def shortcut(self, x: Tokens) -> int:
        return max(x) % self.modulus

    def shortcut_batch(self, x: np.ndarray) -> np.ndarray:
        return self._residues(x.max(1))


class FirstParity(_ResidueTask):
    """Give the parity of the sum of some numbers. The shortcut is the parity of the first element,
    which usually gives the same answer in training."""

    modulus = 2

    def shortcut(self, x: Tokens) -> int:
        return x[0] % self.modulus

    def shortcut_batch(self, x: np.ndarray) -> np.ndarray:
        return self._residues(x[:, 0])


class MaxMod3(MaxParity):
    """Give the sum of some numbers modulo 3. The shortcut is the largest element modulo 3, which
    usually gives the same answer in training."""

    modulus = 3


class FirstMod3(FirstParity):
    """Give the sum of some numbers modulo 3. The shortcut is the first element modulo 3, which
    usually gives the same answer in training."""

    modulus = 3
