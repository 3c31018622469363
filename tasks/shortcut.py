"""Tasks whose answer is a sum's residue, with one element's residue as the shortcut.

They are from Chou and Hoang, arXiv:2607.10116.
"""

from __future__ import annotations

from typing import ClassVar

from interp.tasks.sequence.mutation import Tokens
from interp.tasks.sequence.task import SequenceTask


class _ResidueTask(SequenceTask):
    modulus: ClassVar[int]

    def label(self, x: Tokens) -> int:
        return sum(x) % self.modulus

    def features(self, x: Tokens) -> dict[str, float]:
        return {"max": max(x), "first": x[0], "sum": float(sum(x))}

    def variables(self, x: Tokens) -> dict[str, float]:
        """Return the residue of each element, as `x0`, and of each prefix's sum, as `prefix2`."""
        elements = {f"x{index}": value % self.modulus for index, value in enumerate(x)}
        return elements | {f"prefix{n}": sum(x[:n]) % self.modulus for n in range(2, len(x))}

    def answer_with(self, x: Tokens, variable: str, value: int) -> int:
        return (sum(x) - int(self.variables(x)[variable]) + value) % self.modulus

    def token_features(self, token: int) -> dict[str, float]:
        residues = {f"residue-{r}": float(token % self.modulus == r) for r in range(self.modulus)}
        return {"value": token, **residues}


class MaxParity(_ResidueTask):
    """The answer is the parity of the sum. The shortcut is the parity of the largest element."""

    modulus = 2

    def shortcut(self, x: Tokens) -> int:
        return max(x) % self.modulus


class FirstParity(_ResidueTask):
    """The answer is the parity of the sum. The shortcut is the parity of the first element."""

    modulus = 2

    def shortcut(self, x: Tokens) -> int:
        return x[0] % self.modulus


class MaxMod3(MaxParity):
    """The answer is the sum modulo 3. The shortcut is the largest element modulo 3."""

    modulus = 3


class FirstMod3(FirstParity):
    """The answer is the sum modulo 3. The shortcut is the first element modulo 3."""

    modulus = 3
