"""The probes with which `align` measures each run on the common inputs, before comparing them."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from interp.analysis import passes
from interp.analysis.metrics import SCORERS
from interp.analysis.probe import Probe
from interp.analysis.subject import Subject
from interp.models.model import Model
from interp.probes.circuits.alignment import HeadSignatures, UntrainedNull, architecture_key
from interp.results import Record
from interp.tasks.data import Batch
from interp.tasks.sequence.labels import token_rows

_OWN_EXAMPLES = 256


class OnCommonInputs(Probe):
    """A base for probes that run every model on the same examples."""

    batch: Any


class CheckInputs(OnCommonInputs):
    """Measure whether the common inputs suit a model: its accuracy, and how many it trained on."""

    with_own_examples: bool
    """Whether to score the model on its own held-out examples too, for comparison."""

    def measure(self, subject: Subject) -> list[Record]:
        model = subject.checkpoint.model
        row = {
            "accuracy": _accuracy(model, self.batch),
            "trained_on": _trained_on(subject, self.batch),
            "untrained_kind": repr(architecture_key(model)),
            "own_accuracy": None,
        }
        if self.with_own_examples and subject.dataset is not None:
            own = subject.held_out(typical=True)[:_OWN_EXAMPLES]
            row |= {"own_accuracy": _accuracy(model, own), "own_examples": len(own)}
        return [row]


class DescribeHeads(OnCommonInputs):
    """Return the fields of a model's `HeadSignatures`."""

    attention_examples: int
    """The number of examples on which attention is compared."""

    def measure(self, subject: Subject) -> list[Record]:
        return [
            vars(HeadSignatures.of(subject.checkpoint.model, self.batch, self.attention_examples))
        ]


class NullOfHeads(OnCommonInputs):
    """Return the fields of the `UntrainedNull` for a model's shape and clamps."""

    attention_examples: int
    seed: int

    def measure(self, subject: Subject) -> list[Record]:
        model = subject.checkpoint.model
        return [
            UntrainedNull.of(
                [model, model], self.batch, self.attention_examples, self.seed
            )._asdict()
        ]


def _accuracy(model: Model, batch: Batch) -> float:
    return float(passes.scores(model, batch, (), SCORERS["token-accuracy"]).mean())


def _trained_on(subject: Subject, batch: Batch) -> int | None:
    """Count the batch's inputs that are in the run's training split, or give None without one."""
    data = subject.dataset
    if data is None or "train" not in data.splits or data.facts.get("fresh"):
        return None
    seen = _inputs(data.splits["train"].inputs)
    return sum(bool(_inputs(row[None]) & seen) for row in batch.inputs)


def _inputs(inputs: Tensor) -> set[Any]:
    """Convert inputs to a set of hashable rows."""
    if inputs.is_floating_point():
        return {row.numpy().tobytes() for row in inputs.float()}
    return token_rows(inputs)
