"""The containers of a task's data: `Batch`, `Pairs`, and the `Dataset` that a run stores."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.digests import tensor_digest
from interp.errors import DamagedFile
from interp.positions import present
from interp.storage import read_tensors, tensor_bytes, write_atomically

PADDING = -1
"""The value that pads shorter rows of tokens, or smaller sets of answers, on the right."""
NO_ANSWER = -1
"""The value that stands where an algorithm gives no answer."""


class _Rows:
    """The base of dataclasses whose tensors all have one row per example, with the inputs first."""

    positions: Tensor

    def __repr__(self) -> str:
        shapes = (f"{name} {tuple(tensor.shape)}" for name, tensor in self.tensors().items())
        return f"<{type(self).__name__} of {len(self):,}: {', '.join(shapes)}>"

    def __len__(self) -> int:
        return self.positions.shape[0]

    @property
    def length(self) -> int:
        """The number of positions in each input, padding included."""
        return int(next(iter(vars(self).values())).shape[1])

    def __getitem__(self, rows: slice | Tensor) -> Self:
        return self._changed(lambda tensor: tensor[rows])

    def to(self, device: torch.device) -> Self:
        """Return a copy on `device` that autograd accepts.

        Doubles become float32, since Apple's MPS has none.
        """

        def moved(tensor: Tensor) -> Tensor:
            kind = torch.float32 if tensor.dtype == torch.float64 else tensor.dtype
            return tensor.to(kind).to(device, copy=tensor.is_inference())

        return self._changed(moved)

    def chunks(self, size: int) -> Iterable[Self]:
        """Iterate over consecutive slices of at most `size` examples."""
        return (self[start : start + size] for start in range(0, len(self), size))

    def tensors(self) -> dict[str, Tensor]:
        """Return every tensor under its field's name, and each feature as `features/NAME`."""
        tensors: dict[str, Tensor] = {}
        for name, value in vars(self).items():
            if isinstance(value, dict):
                tensors |= {f"{name}/{key}": tensor for key, tensor in value.items()}
            elif value is not None:
                tensors[name] = value
        return tensors

    def digest(self) -> str:
        """Return a hash of the contents."""
        return _digest(self.tensors())

    def _changed(self, change: Any) -> Self:
        def apply(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: change(tensor) for name, tensor in value.items()}
            return None if value is None else change(value)

        return type(self)(**{name: apply(value) for name, value in vars(self).items()})


@dataclass(frozen=True, eq=False, repr=False)
class Batch(_Rows):
    """A batch of examples, with their answers and the positions at which those are read."""

    inputs: Tensor
    """Tokens (example, position), or vectors (example, position, dimension)."""
    targets: Tensor
    """The right answers, as (example, scored).

    Integers are classes, and floats are values to regress.
    """
    positions: Tensor
    """The positions at which the model's answers are read, as (example, scored)."""
    groups: Int[Tensor, " example"] | None = None
    """Each example's group, as an index into the dataset's `groups`."""
    weights: Float[Tensor, " example"] | None = None
    """Each example's weight in the training loss; by default 1."""
    wrong: Tensor | None = None
    """The class whose logit a logit difference subtracts, for each example or for each of its
    answers. By default the mean logit of all wrong classes is subtracted."""
    features: dict[str, Tensor] = field(default_factory=dict)
    """Named values for linear probes and metrics. A feature is a number for each example, or for
    each of its answers as (example, scored). Vectors are (example, 1, unit) or (example, scored,
    unit)."""
    mask: Tensor | None = None
    """Which of the scored positions count, if examples differ in their number of answers."""
    answer_set: Tensor | None = None
    """The sets of right classes, as (example, member), if any of several counts at a single scored
    position. The set is scored in place of `targets`, which holds one of its members."""
    wrong_set: Tensor | None = None
    """The sets of wrong classes, which replace `wrong` as `answer_set` replaces `targets`."""
    distribution: Tensor | None = None
    """The true probability of each class, as (example, scored, output), if answers are uncertain.
    The loss is then the cross-entropy against it, and `targets` holds the most likely class."""
    algorithms: dict[str, Tensor] = field(default_factory=dict)
    """What each rival algorithm answers, by its name: classes as (example, scored), or
    probabilities as (example, scored, output). Both hold -1 where it gives no answer."""

    @classmethod
    def of(cls, inputs: Tensor, answers: Tensor, **rest: Any) -> Batch:
        """Make a batch with one answer for each example, read at its last position."""
        return cls(inputs, answers[:, None], last_positions(inputs)[:, None], **rest)

    @property
    def has_several_answers(self) -> bool:
        return self.positions.shape[1] > 1

    @property
    def has_sets(self) -> bool:
        return self.answer_set is not None or self.wrong_set is not None

    @property
    def counted(self) -> Bool[Tensor, "example scored"]:
        """Which scored positions count: `mask`, or all of them if there is no mask."""
        if self.mask is None:
            return torch.ones_like(self.positions, dtype=torch.bool)
        return self.mask.bool()

    @property
    def last_slot(self) -> Int[Tensor, " example"]:
        """The index, among each example's scored positions, of the last one that counts."""
        from_the_end = self.counted.flip(1).int().argmax(1)
        return self.positions.shape[1] - 1 - from_the_end

    @property
    def answers(self) -> Tensor:
        """Each example's last answer."""
        if self.mask is None:
            return self.targets[:, -1].clone(memory_format=torch.contiguous_format)
        return self.targets.gather(1, self.last_slot[:, None])[:, 0]

    @property
    def readout(self) -> Int[Tensor, " example"]:
        """The position of each example's last answer."""
        return self.positions.gather(1, self.last_slot[:, None])[:, 0]

    @property
    def usable_targets(self) -> Tensor:
        """`targets`, with 0 for masked answers, so that every entry is a valid class."""
        return self.targets if self.mask is None else self.targets.where(self.counted, 0)

    @property
    def usable_wrong(self) -> Tensor | None:
        """`wrong` in the shape of `targets`, with 0 for the answers that are masked."""
        if self.wrong is None:
            return None
        return self.wrong.reshape(len(self), -1).expand_as(self.targets).where(self.counted, 0)


@dataclass(frozen=True, eq=False, repr=False)
class Pairs(_Rows):
    """Counterfactual pairs for patching: clean and corrupt inputs, with the answer to each.

    `answer`, `wrong` and `positions` have one number for each pair, or a row of them.
    """

    clean: Tensor
    corrupt: Tensor
    answer: Tensor
    """The right answer to the clean input."""
    wrong: Tensor
    """The right answer to the corrupt input, which is a wrong one for the clean input."""
    positions: Tensor
    mask: Tensor | None = None
    answer_set: Tensor | None = None
    wrong_set: Tensor | None = None
    """The sets of wrong classes, as in a `Batch`."""

    @classmethod
    def of(cls, clean: Tensor, corrupt: Tensor, answer: Tensor, wrong: Tensor) -> Pairs:
        """Make pairs with one answer each, read at their last position."""
        return cls(clean, corrupt, answer, wrong, last_positions(clean))

    @property
    def sides(self) -> tuple[Batch, Batch]:
        """The clean and the corrupt inputs as batches, both scored by `answer` against `wrong`."""
        targets, positions = (t.reshape(len(self), -1) for t in (self.answer, self.positions))
        clean = Batch(self.clean, targets, positions, wrong=self.wrong, mask=self.mask)
        clean = replace(clean, answer_set=self.answer_set, wrong_set=self.wrong_set)
        return clean, replace(clean, inputs=self.corrupt)


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A task's splits, pairs and features.

    It is stored with a run, so analysis needs no task code.
    """

    splits: dict[str, Batch]
    """The examples of each split, by name. One split must be called `train`."""
    vocabulary: int
    """The number of tokens, or the length of each input vector."""
    outputs: int
    """The number of classes, or 1 for regression."""
    goal: str
    """The name of the held-out split whose accuracy shows whether the rule has been learned."""
    pairs: dict[str, Pairs] = field(default_factory=dict)
    """The counterfactual pairs of each kind, such as `rule` and `shortcut`."""
    groups: list[str] = field(default_factory=list)
    """The names of the groups that a batch's `groups` index."""
    readout_token: int | None = None
    """A token that ends every input, if there is one."""
    token_features: dict[str, Tensor] = field(default_factory=dict)
    """Named values for each token, NaN where they don't apply.

    `fingerprint` correlates attention with these.
    """
    extras: dict[str, Tensor] = field(default_factory=dict)
    """Further tensors that the task's own probes need, such as a Cayley table."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Further values that can be stored as JSON, such as a function's terms. The lists
    `token_names`, `position_names` and `class_names` give the names that results show."""
    family: str | None = None
    """Set this to `group`, `boolean` or `subclasses` to get the spectra, study measures and report
    sections of that kind of task."""

    def __repr__(self) -> str:
        def sizes(named: Mapping[str, _Rows]) -> str:
            return ", ".join(f"{name} {len(rows):,}" for name, rows in named.items()) or "none"

        return (
            f"<Dataset of {self.vocabulary} tokens and {self.outputs} outputs. "
            f"Splits: {sizes(self.splits)}. Pairs: {sizes(self.pairs)}>"
        )

    @property
    def context(self) -> int:
        """The length of the longest input."""
        return max(batch.inputs.shape[1] for batch in self.splits.values())

    def kinds_of(self, name: str) -> list[str]:
        """Return the kinds of pairs that `name` selects.

        That is the kind called `name` if there is one. Otherwise `all` selects every kind, and
        `rule` every kind but `shortcut`.
        """
        if name in self.pairs:
            return [name]
        return [k for k in self.pairs if name == "all" or (name == "rule" and k != "shortcut")]

    @property
    def has_vectors(self) -> bool:
        return self.splits[self.goal].inputs.is_floating_point()

    @property
    def is_regression(self) -> bool:
        return self.splits[self.goal].targets.is_floating_point()

    @property
    def has_uncertain_answers(self) -> bool:
        """Whether the task gives true distributions, and so is scored by its excess loss."""
        return self.splits[self.goal].distribution is not None

    def name_of(self, kind: Literal["token", "position", "class"], index: int) -> str | None:
        """Return the task's own name for a token, a position or a class, or None if it has none."""
        names = self.facts.get(f"{kind}_names", ())
        return str(names[index]) if 0 <= index < len(names) else None

    def digest(self) -> str:
        """Return a hash of the contents."""
        return _digest(*self._stored())

    def save(self, path: Path) -> None:
        """Write the dataset to a safetensors file."""
        write_atomically(path, self.file_content())

    def file_content(self) -> bytes:
        """Return the bytes that `save` writes."""
        tensors, note = self._stored()
        return tensor_bytes({name: _narrowed(t) for name, t in tensors.items()}, note)

    def _stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = {f"token_features/{name}": t for name, t in self.token_features.items()}
        tensors |= {f"extras/{name}": t for name, t in self.extras.items()}
        for kind in ("splits", "pairs"):
            for index, rows in enumerate(getattr(self, kind).values()):
                tensors |= {f"{kind}/{index}/{name}": t for name, t in rows.tensors().items()}
        # The note keeps the order of the names, which safetensors does not.
        note = {k: list(v) if k in _HOLDS_TENSORS else v for k, v in vars(self).items()}
        if names := {name: None for batch in self.splits.values() for name in batch.algorithms}:
            note["algorithms"] = list(names)
        return tensors, note

    @classmethod
    def load(cls, path: Path) -> Dataset:
        """Read a dataset that `save` wrote."""
        stored, note = read_tensors(path)
        if not isinstance(note, dict) or "splits" not in note:
            raise DamagedFile(f"{path} is not a run's data; restore it from a copy.")

        def under(prefix: str) -> dict[str, Tensor]:
            found = {k.removeprefix(prefix): t for k, t in stored.items() if k.startswith(prefix)}
            return {name: _widened(tensor) for name, tensor in found.items()}

        def rows(kind: Any, prefix: str) -> Any:
            found = under(prefix)
            return kind(**{f.name: found[f.name] for f in fields(kind) if f.name in found})

        order = note.pop("algorithms", [])

        def split(prefix: str) -> Batch:
            answers = under(f"{prefix}algorithms/")
            algorithms = {name: answers[name] for name in order if name in answers}
            batch: Batch = rows(Batch, prefix)
            return replace(batch, features=under(f"{prefix}features/"), algorithms=algorithms)

        splits = {name: split(f"splits/{i}/") for i, name in enumerate(note["splits"])}
        pairs = {name: rows(Pairs, f"pairs/{i}/") for i, name in enumerate(note["pairs"])}
        rest = {k: {n: under(f"{k}/")[n] for n in note[k]} for k in ("token_features", "extras")}
        whole: dict[str, Any] = note | rest | {"splits": splits, "pairs": pairs}
        return cls(**whole)


_HOLDS_TENSORS = ("splits", "pairs", "token_features", "extras")


def _digest(tensors: dict[str, Tensor], note: Any = None) -> str:
    return tensor_digest(tensors, [note, {name: list(t.shape) for name, t in tensors.items()}])


def _narrowed(tensor: Tensor) -> Tensor:
    """Store int64 values as int8 or int16 where they fit, to save space."""
    if tensor.dtype != torch.int64:
        return tensor
    values = tensor.numpy(force=True)
    bound = max(-int(values.min(initial=0)), int(values.max(initial=0)) + 1)
    return tensor.to(torch.int8 if bound <= 2**7 else torch.int16) if bound <= 2**15 else tensor


def _widened(tensor: Tensor) -> Tensor:
    return tensor.long() if tensor.dtype in (torch.int8, torch.int16) else tensor


def padded(rows: Sequence[Sequence[int]]) -> Int[Tensor, "example position"]:
    """Stack rows of different lengths into a tensor, with `PADDING` on the right."""
    width = max(map(len, rows))
    return torch.tensor([[*row, *[PADDING] * (width - len(row))] for row in rows])


def last_positions(inputs: Tensor) -> Int[Tensor, " example"]:
    """Return the position of each input's last token that is not padding."""
    return (present(inputs) * torch.arange(inputs.shape[1], device=inputs.device)).amax(1)
