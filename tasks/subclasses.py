"""Subclass shift: each class has subclasses, half of which are thinned out in training.

The tasks are from Carvalho et al., arXiv:2502.01774.
"""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np
import torch
from jaxtyping import Int
from pydantic import Field
from torch import Tensor

from interp import limits
from interp.config import Settings
from interp.errors import UsageError
from interp.tasks.base import Sizes, Task
from interp.tasks.data import Batch, Dataset, Pairs
from interp.tasks.scoring import correct

BLOCKS, WIDTH = 9, 13
BYTES_PER_NUMBER = 28


def subclass_sizes(examples: int, fraction: float, thinned: int, full: int) -> tuple[int, int]:
    """Return the number of training examples in each thinned subclass, and in each full one.

    `thinned` and `full` are the numbers of such subclasses.
    """
    f = Fraction(str(fraction))
    share = examples / (f * thinned + full)
    return math.ceil(f * share), math.floor(share)


def shift(counts: np.ndarray) -> dict[str, float]:
    """Return how far the subclasses' training `counts` are from the test set's equal shares."""
    shares = counts / counts.sum()
    seen = shares[shares > 0]
    return {
        "total_variation": float(np.abs(shares - 1 / len(shares)).sum() / 2),
        "kl": float(seen @ np.log(seen * len(shares))),
    }


class SubclassTask(Task):
    """The base of tasks in which half of each class's subclasses are rare in training."""

    fraction: float = Field(default=0.01, ge=0, le=1)
    """Half of each class's subclasses are rare in training. This is the number of training examples
    of a rare subclass, as a share of that of a common one. 1 makes them equally common."""
    examples: int = Field(default=2000, ge=1, le=limits.EXAMPLES)
    """The size of the training set, up to rounding."""
    held_out: int = Field(default=2000, ge=1, le=limits.EXAMPLES)
    """The most examples that the test set may have. All subclasses are equally common in it."""
    mislabel: bool = False
    """Whether to give the training examples of the rare subclasses a random wrong label, as a
    control."""

    def defaults(self, kind: str | None) -> Settings:
        model: Settings = {"kind": "mlp", "layers": 3, "d_mlp": 256}
        if kind == "transformer":
            model = {
                "layers": 2,
                "d_model": 128,
                "heads": 4,
                "d_mlp": 256,
                "attention": "bidirectional",
            }
        train = {"steps": 30_000, "batch": 200, "optimiser": "adam", "weight_decay": 1e-4}
        return {
            "model": model | {"init": "pytorch", "init_scale": 8.0},
            "train": train | {"eval_every": 100},
        }

    def more_metrics(self, data: Dataset, batch: Batch, logits: Tensor) -> dict[str, float]:
        if batch is not data.splits["test"]:
            return {}
        right = correct(logits, batch.answers)
        subclass = batch.features["subclass"]
        found = {f"{name}_accuracy": right[batch.groups == i] for i, name in enumerate(data.groups)}
        found |= {f"subclass_{i}": right[subclass == i] for i in subclass.unique().tolist()}
        return {name: float(values.mean()) for name, values in found.items()}

    def plan(
        self, classes: int, each: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Choose which subclasses are thinned, and return that mask and their training counts.

        There are `classes` classes with `each` subclasses.
        """
        thinned = np.concatenate([rng.permutation(each) < each // 2 for _ in range(classes)])
        few, many = subclass_sizes(
            self.examples, self.fraction, int(thinned.sum()), int((~thinned).sum())
        )
        if not many:
            raise UsageError(f"task.examples={self.examples} leaves no example for each subclass.")
        return thinned, np.where(thinned, few, many)

    def assemble(
        self,
        drawn: dict[str, tuple[np.ndarray, np.ndarray]],
        each: int,
        thinned: np.ndarray,
        pairs: tuple[np.ndarray, np.ndarray],
        rng: np.random.Generator,
    ) -> Dataset:
        """Build the dataset from each split's inputs and subclasses in `drawn`.

        `pairs` holds the inputs and subclasses of the corrupt partners of the first test examples.
        """
        classes = len(thinned) // each
        splits = {}
        for name, (inputs, subclass) in drawn.items():
            labels = subclass // each
            rare = thinned[subclass]
            if name == "train" and self.mislabel:
                labels = (labels + rare * rng.integers(1, classes, len(labels))) % classes
            x, y, own, groups = map(torch.from_numpy, (inputs, labels, subclass, rare))
            features = {"label": y, "subclass": own}
            splits[name] = Batch.of(x.float(), y, groups=groups.long(), features=features)
        corrupt, theirs = map(torch.from_numpy, pairs)
        clean = splits["test"][: len(theirs)]
        counts = np.bincount(drawn["train"][1], minlength=len(thinned))
        return Dataset(
            splits=splits,
            pairs={"rule": Pairs.of(clean.inputs, corrupt.float(), clean.answers, theirs // each)},
            vocabulary=clean.inputs.shape[2],
            outputs=classes,
            goal="test",
            groups=["full", "thinned"],
            facts={"thinned": thinned.tolist(), "counts": counts.tolist(), **shift(counts)},
            family="subclasses",
        )


class _BinaryCodeTask(SubclassTask):
    """A synthetic task in which each subclass has a binary code.

    Each bit picks one of two Gaussians for its block of the input.
    """

    def codes(self) -> Int[np.ndarray, "class subclass"]:
        """Return each subclass's code, as an integer."""
        raise NotImplementedError

    def least_sizes(self) -> Sizes:
        codes = self.codes()
        return Sizes(WIDTH, BLOCKS, len(codes), max(1, self.examples - codes.size))

    def build(self, rng: np.random.Generator) -> Dataset:
        from scipy.stats import special_ortho_group

        numbers = (self.examples + self.held_out) * BLOCKS * WIDTH
        limits.check_data("values", numbers, BYTES_PER_NUMBER)
        classes, each = self.codes().shape
        bits = (self.codes().reshape(-1, 1) >> np.arange(BLOCKS)) & 1
        first = rng.uniform(-1, 1, (BLOCKS, WIDTH))
        apart = rng.normal(size=(BLOCKS, WIDTH))
        apart /= np.linalg.norm(apart, axis=1, keepdims=True)
        deviations = 0.125 * rng.uniform(0.75, 1.25, (BLOCKS, WIDTH, 1))
        spread = deviations * special_ortho_group.rvs(WIDTH, BLOCKS, random_state=rng)

        def draw(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            subclass = rng.permutation(np.repeat(np.arange(len(bits)), counts))
            noise = np.einsum(
                "nbi,bij->nbj", rng.normal(size=(len(subclass), BLOCKS, WIDTH)), spread
            )
            return first + bits[subclass, :, None] * apart + noise, subclass

        thinned, counts = self.plan(classes, each, rng)
        # The test set is drawn first, so that one seed has the same one at every fraction.
        test, subclass = draw(np.full(len(bits), max(1, self.held_out // len(bits))))
        # A corrupt partner keeps the example's noise, and takes the nearest code of another class.
        own = subclass[:512]
        class_of = np.arange(len(bits)) // each
        distances = (bits[own, None] != bits).sum(2) + rng.random((len(own), len(bits))) / 2
        other = np.where(class_of[own, None] == class_of, np.inf, distances).argmin(1)
        partners = test[:512] + (bits[other] - bits[own])[:, :, None] * apart
        drawn = {"train": draw(counts), "test": (test, subclass)}
        return self.assemble(drawn, each, thinned, (partners, other), rng)


class Equidistant(_BinaryCodeTask):
    """Classify noisy vectors into four classes, each with two subclasses. A subclass is no closer
    to the other one of its class than to those of other classes."""

    def codes(self) -> Int[np.ndarray, "class subclass"]:
        return 2 ** np.arange(8).reshape(4, 2)


class Equivariant(_BinaryCodeTask):
    """Classify noisy vectors into four classes, each a cluster of ten subclasses: a central binary
    code, and the nine codes that differ from it in one bit."""

    def codes(self) -> Int[np.ndarray, "class subclass"]:
        return np.array([[63], [240], [323], [396]]) ^ np.array([0, *2 ** np.arange(BLOCKS)])
