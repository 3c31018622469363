"""Examples, pairs, and the whole of a task's data as a run stores it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.errors import DamagedFile
from interp.storage import read_tensors, write_tensors

PADDING = -1
"""Fills token rows on the right, where rows differ in length."""


class _Rows:
    """A dataclass whose tensors all have one row per example."""

    positions: Tensor

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: slice | Tensor) -> Self:
        return self._changed(lambda tensor: tensor[rows])

    def to(self, device: torch.device) -> Self:
        """Doubles become float32, since Apple's MPS has none. The result can enter autograd."""

        def moved(tensor: Tensor) -> Tensor:
            kind = torch.float32 if tensor.dtype == torch.float64 else tensor.dtype
            return tensor.to(kind).to(device, copy=tensor.is_inference())

        return self._changed(moved)

    def chunks(self, size: int) -> Iterable[Self]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def _changed(self, change: Any) -> Self:
        def apply(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: change(tensor) for name, tensor in value.items()}
            return None if value is None else change(value)

        return type(self)(**{name: apply(value) for name, value in vars(self).items()})


@dataclass(frozen=True, eq=False)
class Batch(_Rows):
    inputs: Tensor
    """Tokens (example, position), or vectors (example, position, dimension)."""
    targets: Tensor
    """Classes as integers, or values to regress as floats: (example, scored)."""
    positions: Int[Tensor, "example scored"]
    """Where the model answers. Probes read the last of these."""
    groups: Int[Tensor, " example"] | None = None
    """Indices into the dataset's `groups`."""
    weights: Float[Tensor, " example"] | None = None
    """Each example's weight in the training loss; by default 1."""
    wrong: Int[Tensor, " example"] | None = None
    """The class that a logit difference subtracts; by default the mean of all wrong ones."""
    features: dict[str, Tensor] = field(default_factory=dict)
    """Facts about each example, for linear probes and metrics."""

    @classmethod
    def of(cls, inputs: Tensor, answers: Tensor, **rest: Any) -> Batch:
        """Examples with one answer each, read at their last position."""
        return cls(inputs, answers[:, None], last_positions(inputs)[:, None], **rest)

    @property
    def answers(self) -> Tensor:
        return self.targets[:, -1]

    @property
    def readout(self) -> Int[Tensor, " example"]:
        return self.positions[:, -1]


@dataclass(frozen=True, eq=False)
class Pairs(_Rows):
    """Inputs that differ a little, with the answer each should get."""

    clean: Tensor
    corrupt: Tensor
    answer: Tensor
    """The clean input's answer."""
    wrong: Tensor
    """The corrupt input's answer."""
    positions: Int[Tensor, " example"]

    @classmethod
    def of(cls, clean: Tensor, corrupt: Tensor, answer: Tensor, wrong: Tensor) -> Pairs:
        return cls(clean, corrupt, answer, wrong, last_positions(clean))


@dataclass(frozen=True, eq=False)
class Dataset:
    """All that analysis needs to know of a task, so that it never runs the task's code."""

    splits: dict[str, Batch]
    vocabulary: int
    """The number of tokens, or the length of each input vector."""
    outputs: int
    goal: str
    """The held-out split whose accuracy says that the rule is learned."""
    pairs: dict[str, Pairs] = field(default_factory=dict)
    groups: list[str] = field(default_factory=list)
    readout_token: int | None = None
    """A token that ends every input, if there is one."""
    token_features: dict[str, Tensor] = field(default_factory=dict)
    """A number for each token, NaN where it doesn't apply. Fingerprints rank against these."""
    extras: dict[str, Tensor] = field(default_factory=dict)
    """What a family's own probes need, such as a Cayley table."""
    facts: dict[str, Any] = field(default_factory=dict)
    """The same, as JSON."""

    @property
    def context(self) -> int:
        return max(batch.inputs.shape[1] for batch in self.splits.values())

    @property
    def has_vectors(self) -> bool:
        return self.splits[self.goal].inputs.is_floating_point()

    @property
    def is_regression(self) -> bool:
        return self.splits[self.goal].targets.is_floating_point()

    def save(self, path: Path) -> None:
        tensors = {f"token_features/{name}": t for name, t in self.token_features.items()}
        tensors |= {f"extras/{name}": t for name, t in self.extras.items()}
        for kind in ("splits", "pairs"):
            for index, rows in enumerate(getattr(self, kind).values()):
                for name, value in vars(rows).items():
                    if isinstance(value, dict):
                        tensors |= {f"{kind}/{index}/{name}/{k}": t for k, t in value.items()}
                    elif value is not None:
                        tensors[f"{kind}/{index}/{name}"] = value
        # The note keeps the order of names, which safetensors does not.
        note = {key: list(v) if key in _HOLDS_TENSORS else v for key, v in vars(self).items()}
        write_tensors(path, {name: _narrowed(t) for name, t in tensors.items()}, note)

    @classmethod
    def load(cls, path: Path) -> Dataset:
        stored, note = read_tensors(path)
        if not isinstance(note, dict) or "splits" not in note:
            raise DamagedFile(f"{path} is not a run's data; restore it from a copy.")

        def under(prefix: str) -> dict[str, Tensor]:
            found = {k.removeprefix(prefix): t for k, t in stored.items() if k.startswith(prefix)}
            return {name: _widened(tensor) for name, tensor in found.items()}

        def rows(kind: Any, prefix: str) -> Any:
            found = under(prefix)
            return kind(**{f.name: found[f.name] for f in fields(kind) if f.name in found})

        splits = {
            name: replace(rows(Batch, f"splits/{i}/"), features=under(f"splits/{i}/features/"))
            for i, name in enumerate(note["splits"])
        }
        pairs = {name: rows(Pairs, f"pairs/{i}/") for i, name in enumerate(note["pairs"])}
        rest = {k: {n: under(f"{k}/")[n] for n in note[k]} for k in ("token_features", "extras")}
        whole: dict[str, Any] = note | rest | {"splits": splits, "pairs": pairs}
        return cls(**whole)


_HOLDS_TENSORS = ("splits", "pairs", "token_features", "extras")


def _narrowed(tensor: Tensor) -> Tensor:
    for dtype in (torch.int8, torch.int16) if tensor.dtype == torch.int64 else ():
        if torch.equal(tensor.to(dtype).long(), tensor):
            return tensor.to(dtype)
    return tensor


def _widened(tensor: Tensor) -> Tensor:
    return tensor.long() if tensor.dtype in (torch.int8, torch.int16) else tensor


def padded(rows: Sequence[Sequence[int]]) -> Int[Tensor, "example position"]:
    width = max(map(len, rows))
    return torch.tensor([[*row, *[PADDING] * (width - len(row))] for row in rows])


def present(inputs: Tensor) -> Bool[Tensor, "example position"]:
    """False where a row is only padded."""
    if inputs.is_floating_point():
        return torch.ones(inputs.shape[:2], dtype=torch.bool)
    return inputs != PADDING


def last_positions(inputs: Tensor) -> Int[Tensor, " example"]:
    return present(inputs).sum(1) - 1
