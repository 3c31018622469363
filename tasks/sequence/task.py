"""Tasks defined by a function from a short sequence of integers to one class, or to several."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from interp import limits
from interp.errors import UsageError
from interp.tasks.base import FreshBatches, Sizes, Task
from interp.tasks.data import Batch, Dataset
from interp.tasks.scoring import correct
from interp.tasks.sequence import fresh
from interp.tasks.sequence.additions import with_names
from interp.tasks.sequence.batch_calls import BatchCalls, has_batch_methods
from interp.tasks.sequence.calls import CheckedCalls
from interp.tasks.sequence.dataset import build_dataset
from interp.tasks.sequence.mutation import Tokens
from interp.tasks.sequence.variables import sequence_variables
from interp.tasks.variables import Variable

Examples = Annotated[int, Field(ge=1, le=limits.EXAMPLES)] | Literal["fresh"] | None
LabelLike = int | Sequence[int] | Mapping[int, int]
"""What a task may return as a label: a class, a list of classes, or a class for some positions."""


class SequenceTask(Task):
    """A task on sequences of tokens. Subclass it and write `label`; other methods are optional."""

    _may_lack_pairs: ClassVar[bool] = False
    """Whether a kind of `corruptions` may change no label. That is a mistake if labels are certain,
    but a distribution can change while its most likely class stays the same."""

    length: int = Field(default=5, ge=1, lt=limits.CONTEXT)
    """The number of tokens in an input."""
    values: int = Field(default=12, ge=2, le=limits.EXAMPLES)
    """The number of different tokens. Their ids start at 0."""
    readout: bool = True
    """Whether a special token is appended to the input, so that the model answers at that token."""
    ratio: float = Field(default=0.9, ge=0, le=1)
    """The share of training examples on which the task's shortcut gives the right answer. It has no
    effect in a task without a shortcut."""
    examples: Examples = None
    """The number of training examples. The default is 4,096, or 30% of all possible inputs if that
    is fewer. `fresh` draws new examples at every step."""
    held_out: int | None = Field(default=None, ge=1, le=limits.EXAMPLES)
    """The number of examples in each held-out split, and the number of input pairs in each set for
    patching. The default is 512, or 7% of all possible inputs if that is fewer."""

    def label(self, x: Tokens) -> LabelLike:
        """Return the right class for the input `x`, counted from 0.

        A list of classes is predicted after the input, one at a time, with teacher forcing. A
        dictionary gives the right class at each of some positions of the input.
        """
        raise UsageError(f"{type(self).__name__} needs a method label(self, x).")

    def shortcut(self, x: Tokens) -> LabelLike | None:
        """Return the answer that a simpler, spurious rule gives, in the same form as the label."""
        return None

    def algorithms(self, x: Tokens) -> Mapping[str, Any]:
        """Return the answer of each rival algorithm to `x`, under that algorithm's name.

        Each answers as `label` does, with a class, a list or a dictionary. A list of probabilities
        may stand for any class. By default a task with a shortcut has `rule` and `shortcut`.
        """
        shortcut = self.shortcut(x)
        return {} if shortcut is None else {"rule": self.label(x), "shortcut": shortcut}

    def held_out_inputs(self, rng: np.random.Generator) -> Mapping[str, Sequence[int] | None]:
        """Draw one input for each of the task's own held-out splits, under that split's name.

        Use these for inputs that tell the algorithms apart. None skips a split for this draw.
        """
        return {}

    def inputs(self) -> Iterable[Sequence[int]] | None:
        """List all valid inputs, if they are not simply all sequences. Their lengths may differ."""
        return None

    def sample(self, rng: np.random.Generator) -> Sequence[int] | None:
        """Draw one random input. Write this in place of `inputs` if there are too many to list.

        Training follows this distribution, and never sees a held-out input.
        """
        return None

    def allows(self, x: Tokens) -> bool:
        """Return whether `x` is valid. Inputs made for pairs by changing tokens must pass this."""
        return True

    def corruptions(
        self, x: Tokens, rng: np.random.Generator
    ) -> Mapping[str, Sequence[int] | None]:
        """Return a corrupt version of `x` for each kind of pairs, under the name of that kind.

        Each must be as long as `x`, and have a different answer.
        """
        return {}

    def features(self, x: Tokens) -> dict[str, Any]:
        """Return named facts about `x`, for linear probes to decode. Integers count as classes.

        A fact is a number, a vector, or a dictionary that has either for each scored position.
        """
        return {}

    def variables(self, x: Tokens) -> dict[str, float]:
        """Return the rule's intermediate values on `x`, for `subspace`; by default `features`."""
        features = self.features(x)
        return {name: features[name] for name in features if np.isscalar(features[name])}

    def answer_with(self, x: Tokens, variable: str, value: Any) -> LabelLike | None:
        """Return the label that `x` would have if `variable` had this value, or None if none."""
        return None

    def token_features(self, token: int) -> dict[str, float]:
        """Return named facts about a token, which `fingerprint` correlates attention with."""
        return {"value": token}

    def token_names(self) -> Sequence[str]:
        """Return the names that tables and attention views show for the tokens 0, 1 and so on."""
        return ()

    def position_names(self) -> Sequence[str]:
        """Return the names that tables, figures and attention views show for the positions."""
        return ()

    def class_names(self) -> Sequence[str]:
        """Return the names that reports show for the classes."""
        return ()

    def sample_batch(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw `count` valid inputs at once, as (example, position), as `sample` draws one.

        Shorter inputs end in -1. The default draws all sequences evenly. With `label_batch`, this
        makes fresh data nearly as fast as stored data.
        """
        return rng.integers(self.values, size=(self.length, count)).T

    def label_batch(self, x: np.ndarray) -> np.ndarray:
        """Return what `label` gives for each row of `x`, using array operations.

        Classes have the shape (example,). Lists are rows, of which the shorter end in -1.
        Dictionaries have the shape of `x`, with -1 at each position that has no answer.
        """
        raise UsageError(f"{type(self).__name__} has no method label_batch(self, x).")

    def shortcut_batch(self, x: np.ndarray) -> np.ndarray | None:
        """Return what `shortcut` gives for each row of `x`, in the form of `label_batch`."""
        return None

    def features_batch(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """Return a column for each of `features`. This only makes stored data faster to build."""
        return {}

    def least_sizes(self) -> Sizes:
        if any(map(self._overrides, ("inputs", "sample", "build"))):
            return Sizes(examples=self._stored_examples(1))
        examples = self._stored_examples(self.values ** min(self.length, 64))
        return Sizes(self.values + self.readout, self.length + self.readout, 2, examples)

    def build(self, rng: np.random.Generator) -> Dataset:
        calls = CheckedCalls(self)
        return with_names(build_dataset(calls, rng), calls)

    def fresh_batches(self, data: Dataset) -> FreshBatches | None:
        return fresh.one_at_a_time(CheckedCalls(self), data) if data.facts.get("fresh") else None

    def _fresh_in_bulk(self, data: Dataset) -> FreshBatches | None:
        is_fresh = data.facts.get("fresh") and not self._overrides("fresh_batches")
        if not (is_fresh and has_batch_methods(self)):
            return None
        return fresh.BulkSampler(BatchCalls(CheckedCalls(self)), data)

    def variables_in(self, data: Dataset, batch: Batch) -> dict[str, Variable]:
        if not self._overrides("answer_with"):
            return {}
        calls = CheckedCalls(self)
        end = (data.vocabulary - 1,) * self.readout
        variables = partial(calls.call, "variables")
        return sequence_variables(batch, end, calls.label, variables, calls.answer_with)

    def more_metrics(self, data: Dataset, batch: Batch, logits: Tensor) -> dict[str, float]:
        unseen = batch.features.get("unseen")
        if unseen is None or not unseen.any() or batch.has_several_answers:
            return {}
        if data.has_uncertain_answers:
            return {}
        return {"unseen_accuracy": float(correct(logits, batch.answers)[unseen].mean())}

    def _overrides(self, method: str) -> bool:
        """Return whether this task's class has its own version of `method`."""
        return getattr(type(self), method) is not getattr(SequenceTask, method)

    def _has_batch_labels(self) -> bool:
        """Return whether a batch of this kind of task can be labelled by `label_batch`."""
        return True

    def _token_classes(self) -> int:
        """Return how many of the first tokens can also be answers.

        The model gets an output for each, since fresh data may have an answer that the splits lack.
        """
        return 0

    def _draws_evenly(self) -> bool:
        """Return whether all inputs are equally likely, so that dropping repeats favours none."""
        return not self._overrides("sample")

    def _stored_examples(self, size: int) -> int:
        """Return the size of the split `train`, for a task with `size` possible inputs.

        With fresh data, that split is used only for the `train_*` metrics.
        """
        if isinstance(self.examples, int):
            return self.examples
        return min(512 if self.examples else 4096, max(1, size * 30 // 100))
