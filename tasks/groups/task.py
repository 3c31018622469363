"""The group task, whose input is two elements of a finite group."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from interp.config import Settings, listed
from interp.errors import UsageError
from interp.tasks.base import Sizes, Task
from interp.tasks.data import Batch, Dataset, Pairs
from interp.tasks.groups.catalogue import named_group
from interp.tasks.groups.cayley import read_group
from interp.tasks.groups.group import Group
from interp.tasks.groups.splits import read_split
from interp.tasks.variables import Variable

_PAIRS = 512


class GroupTask(Task):
    """Compute a function of two elements of a finite group, by default their product."""

    files = ("table", "split")

    group: str = "Z113"
    """The group's name. For example, Z113 is addition modulo 113, U113 is multiplication modulo
    113, D6 is the dihedral group of order 12, and S5 is the permutations of five items. A5, Q8, and
    products such as Z2xS3 work too."""
    table: str | None = None
    """A CSV file with the multiplication (Cayley) table of a group of your own, to use instead of
    `task.group`."""
    target: Literal["product", "affine", "quadratic", "conjugation"] = "product"
    """The function of the two elements a and b to learn. `product` is the group operation, and
    `conjugation` is a b a⁻¹. For addition modulo n, there are also `affine`, which is x a + y b +
    z, and `quadratic`, which is x a² + y a b + z b². `task.coefficients` gives x, y and z."""
    coefficients: Annotated[tuple[int, int, int], BeforeValidator(listed)] | None = None
    """The coefficients x, y and z of an `affine` or `quadratic` target. By default, `affine` is 2a
    + b, and `quadratic` is a² + b²."""
    form: Literal["ab=", "ab", "aba"] = "ab="
    """How an input is written as tokens. `ab=` is the two elements and then an equals sign, `ab` is
    the two elements alone, and `aba` repeats the first element at the end."""
    offset: int = Field(default=0, ge=0, le=1000)
    """The token id of the group's first element. The other elements follow it.

    For multiplication modulo a prime, 1 makes each number its own token id.
    """
    fraction: float = Field(default=0.3, gt=0, lt=1)
    """The share of all pairs of elements that is used for training. The remaining pairs are split
    equally into a validation set and a test set."""
    split: str | None = None
    """A file that lists the pairs of elements to train on, to use instead of a random
    `task.fraction` of them."""

    def defaults(self, kind: str | None) -> Settings:
        model = {"layers": 1, "d_model": 128, "heads": 4, "d_mlp": 512, "norm": None}
        train = {"steps": 10_000, "batch": None, "betas": (0.9, 0.98), "weight_decay": 1.0}
        return {
            "model": model | {"init": "width", "init_scale": 0.8},
            "train": train | {"warmup": 10, "eval_every": 50},
        }

    def least_sizes(self) -> Sizes:
        order = self._group().order
        examples = 1 if self.split else max(1, int(self.fraction * order**2))
        return Sizes(self.offset + order + 1, len(self.form), self.offset + order, examples)

    def build(self, rng: np.random.Generator) -> Dataset:
        group = self._group()
        if self.split:
            return self._dataset(group, read_split(Path(self.split), group.order), rng)
        shuffled = rng.permutation(group.order**2)
        return self._dataset(group, shuffled[: int(self.fraction * len(shuffled))], rng)

    def build_for_import(self, rng: np.random.Generator, trained: Tensor | None) -> Dataset:
        if self.split:
            return self.build(rng)
        return self._dataset(self._group(), None if trained is None else trained.numpy(), rng)

    def variables_in(self, data: Dataset, batch: Batch) -> dict[str, Variable]:
        table = data.extras["answers"] + self.offset
        (a, b) = batch.inputs.T[:2] - self.offset
        are_elements = all(0 <= one.min() <= one.max() < len(table) for one in (a, b))
        if not (are_elements and torch.equal(table[a, b], batch.answers)):
            raise UsageError(
                "These examples are not the task's, so a and b have no meaning in them."
            )
        return {
            "a": Variable(a, lambda base, source: table[a[source], b[base], None].double()),
            "b": Variable(b, lambda base, source: table[a[base], b[source], None].double()),
        }

    def more_metrics(self, data: Dataset, batch: Batch, logits: Tensor) -> dict[str, float]:
        if self.target != "conjugation":
            return {}
        classes = data.extras["classes"]
        guesses = logits[:, self.offset : self.offset + len(classes)].argmax(-1)
        return {
            "in_class": float((classes[guesses] == classes[batch.features["b"]]).double().mean())
        }

    def _group(self) -> Group:
        return read_group(Path(self.table)) if self.table else named_group(self.group)

    def _answers(self, group: Group) -> np.ndarray:
        """Return the table of the target's value for each a and b."""
        if self.target in ("product", "conjugation"):
            if self.coefficients:
                raise UsageError(f"task.coefficients has no meaning for the target {self.target}.")
            return group.table if self.target == "product" else group.conjugation
        a, b = np.indices(group.table.shape)
        if not np.array_equal(group.table, (a + b) % group.order):
            raise UsageError(
                f"The target {self.target} needs a group such as Z113, not {group.name}."
            )
        usual = (2, 1, 0) if self.target == "affine" else (1, 0, 1)
        x, y, z = (value % group.order for value in self.coefficients or usual)
        value = x * a + y * b + z if self.target == "affine" else x * a * a + y * a * b + z * b * b
        return np.asarray(value % group.order)

    def _dataset(
        self, group: Group, trained: np.ndarray | None, rng: np.random.Generator
    ) -> Dataset:
        """Build the splits from the indices of the `trained` pairs, or else one split `all`."""
        n = group.order
        answers = torch.from_numpy(self._answers(group))
        if trained is not None and len(trained) and not 0 <= trained.min() <= trained.max() < n * n:
            raise UsageError(
                f"The training split has index {trained.max()}; {group.name} has {n * n} pairs."
            )
        held = rng.permutation(np.setdiff1d(np.arange(n * n), [] if trained is None else trained))
        if trained is None:
            parts = {"all": held}
        else:
            parts = dict(
                zip(
                    ("train", "validation", "test"),
                    [trained, *np.array_split(held, 2)],
                    strict=True,
                )
            )
        if empty := [name for name, part in parts.items() if not len(part)]:
            raise UsageError(f"The {empty[0]} split is empty: change task.fraction, or the group.")
        splits = {
            name: self._batch(torch.from_numpy(part), answers) for name, part in parts.items()
        }
        facts = {
            "group": group.name,
            "form": self.form,
            "offset": self.offset,
            "target": self.target,
        }
        if self.target == "conjugation":
            facts["in_class_guess"] = (int(group.classes.max()) + 1) / n
        value = torch.full((self.offset + n + 1,), torch.nan)
        value[self.offset : -1] = torch.arange(n)
        return Dataset(
            splits=splits,
            pairs=self._pairs(held, answers, rng),
            vocabulary=self.offset + n + 1,
            outputs=self.offset + n,
            goal="all" if trained is None else "validation",
            readout_token=self.offset + n if self.form == "ab=" else None,
            token_features={"value": value},
            extras={"table": torch.from_numpy(group.table), "answers": answers}
            | {"classes": torch.from_numpy(group.classes)},
            facts=facts,
            family="group",
        )

    def _batch(self, indices: Tensor, answers: Tensor) -> Batch:
        a = indices // len(answers)
        b = indices % len(answers)
        inputs = tokens(a, b, len(answers), self.form, self.offset)
        return Batch.of(inputs, answers[a, b] + self.offset, features={"a": a, "b": b})

    def _pairs(
        self, held: np.ndarray, answers: Tensor, rng: np.random.Generator
    ) -> dict[str, Pairs]:
        """Return pairs of held-out inputs that differ in one element, and in their answer."""
        n = len(answers)
        flat = answers.flatten().numpy()
        clean = rng.choice(held, 16 * _PAIRS)
        other = rng.integers(n, size=len(clean))
        changes_a = rng.random(len(clean)) < 0.5
        corrupt = np.where(changes_a, other * n + clean % n, clean // n * n + other)
        usable = np.flatnonzero(np.isin(corrupt, held) & (flat[clean] != flat[corrupt]))
        chosen = usable[np.sort(np.unique(clean[usable], return_index=True)[1])][:_PAIRS]
        if not len(chosen):
            return {}
        one, two = (self._batch(torch.from_numpy(x[chosen]), answers) for x in (clean, corrupt))
        return {"rule": Pairs.of(one.inputs, two.inputs, one.answers, two.answers)}


def tokens(a: Tensor, b: Tensor, order: int, form: str, offset: int) -> Tensor:
    """Return the inputs for elements `a` and `b`, laid out as `form`, such as `ab=`."""
    columns = {"a": a, "b": b, "=": torch.full_like(a, order)}
    return torch.stack([columns[letter] for letter in form], dim=-1) + offset
