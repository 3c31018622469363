"""Calling a sequence task's batch methods, such as `label_batch`, and checking what they return."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from interp.errors import UsageError
from interp.plugins import is_ours
from interp.tasks.data import PADDING
from interp.tasks.sequence.calls import CheckedCalls
from interp.tasks.sequence.drawing import listed_inputs
from interp.tasks.sequence.labels import Label
from interp.tasks.sequence.mutation import Tokens

if TYPE_CHECKING:
    from interp.tasks.sequence.task import SequenceTask

_DRAWING = ("sample", "inputs", "allows")
_STANDS_FOR = {
    "sample_batch": _DRAWING,
    "label_batch": ("label",),
    "shortcut_batch": ("shortcut",),
    "features_batch": ("features",),
    "distribution_batch": ("distribution",),
}
"""Each batch method, with the methods of one input whose work it does."""
_NEEDED = ("sample_batch", "label_batch", "shortcut_batch")
_CHECKED_AT_FIRST = 256
_CHECKED_LATER = 2
"""How many rows of a user's batch are compared with the methods of one input, after the first."""


class LabelledInputs(NamedTuple):
    """Inputs with their labels, and with the shortcut's answers if the task has a shortcut."""

    x: np.ndarray
    label: np.ndarray
    shortcut: np.ndarray | None

    def select(self, rows: np.ndarray | slice) -> LabelledInputs:
        """Return the examples with these indices."""
        shortcut = None if self.shortcut is None else self.shortcut[rows]
        return LabelledInputs(self.x[rows], self.label[rows], shortcut)

    def is_adversarial(self) -> np.ndarray:
        """Return a mask of the examples on which the shortcut doesn't give the label."""
        assert self.shortcut is not None
        if self.label.ndim == 1:
            return np.asarray(self.label != self.shortcut)
        width = max(self.label.shape[1], self.shortcut.shape[1])
        return np.asarray((widened(self.label, width) != widened(self.shortcut, width)).any(1))


def widened(rows: np.ndarray, width: int) -> np.ndarray:
    """Return `rows` with `PADDING` on the right, so that they have `width` columns."""
    missing = width - rows.shape[1]
    return np.pad(rows, ((0, 0), (0, missing)), constant_values=PADDING) if missing else rows


def has_batch_methods(task: SequenceTask) -> bool:
    """Return whether the task's inputs can be drawn and labelled a batch at a time.

    A subclass that overrides `label`, for example, doesn't use the `label_batch` that it inherits.
    `UsageError` is raised if a class has written only some of the batch methods that it needs.
    """
    if task._overrides("sample_batch") and not any(map(task._overrides, _DRAWING)):
        raise UsageError(
            f"{type(task).__name__} has sample_batch, so it needs sample or inputs too. The "
            "held-out splits are drawn with those."
        )
    if not task._has_batch_labels():
        return False
    lacking = [method for method in _NEEDED if not matches_single_methods(task, method)]
    if not lacking:
        return task._overrides("label_batch")
    written = [method for method in _NEEDED if method in vars(type(task))]
    if written:
        raise UsageError(
            f"{type(task).__name__} has {written[0]}, so it needs a {lacking[0]} of its own too, "
            f"which agrees with its {_STANDS_FOR[lacking[0]][0]}."
        )
    return False


def matches_single_methods(task: SequenceTask, method: str) -> bool:
    """Return whether no subclass has overridden a method that the batch `method` stands for."""

    def depth(name: str) -> int:
        return next(i for i, kind in enumerate(type(task).__mro__) if name in vars(kind))

    return all(depth(method) <= depth(single) for single in _STANDS_FOR[method])


class BatchCalls:
    """Calls the batch methods of a task, and checks their results.

    For a user's task, some rows of each result are compared with the methods of one input.
    """

    def __init__(self, single: CheckedCalls) -> None:
        self.single = single
        self.task = single.task
        self.form: type = int
        """The type of the task's labels, which is `int`, `tuple` or `dict`. `labelled` sets it."""
        self._has_shortcut = False
        self._called: set[str] = set()

    @cached_property
    def _listed(self) -> set[Tokens]:
        return set(listed_inputs(self.task) or ())

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw `count` inputs, as (example, position)."""
        source = f"{self.single.name}.sample_batch"
        x = _whole_numbers(self.task.sample_batch(rng, count), source)
        if x.ndim != 2 or len(x) != count or not x.size:
            raise UsageError(
                f"{source} gave an array of shape {x.shape} for {count} inputs; it must have a "
                "row of tokens for each."
            )
        _check_padding(x, source)
        for tokens in self._rows_to_compare("sample_batch", x):
            if not self.single.allows(tokens):
                raise UsageError(f"{source} drew {tokens}, which `allows` refuses.")
            if self._listed and tokens not in self._listed:
                raise UsageError(f"{source} drew {tokens}, which `inputs` doesn't list.")
        return x

    def labelled(self, x: np.ndarray) -> LabelledInputs:
        """Return the inputs `x` with their labels and the shortcut's answers."""
        if "label_batch" not in self._called:
            first = self.single.labelled(_tokens(x[0]))
            self.form = type(first.label)
            self._has_shortcut = first.shortcut is not None
        # NumPy reduces short rows several times faster if each column is contiguous.
        by_column = np.asfortranarray(x).view()
        by_column.flags.writeable = False
        label = self._answers("label", by_column)
        shortcut = self._answers("shortcut", by_column) if self._has_shortcut else None
        return LabelledInputs(x, label, shortcut)

    def _answers(self, method: str, x: np.ndarray) -> np.ndarray:
        """Call the batch form of `label` or `shortcut`."""
        source = f"{self.single.name}.{method}_batch"
        answers = _whole_numbers(getattr(self.task, f"{method}_batch")(x), source)
        if self.form is int:
            fits = answers.shape == x.shape[:1]
            wanted = "one class for each"
        elif self.form is tuple:
            fits = answers.ndim == 2 and len(answers) == len(x) and answers.size > 0
            wanted = "a row of classes for each"
        else:
            fits = answers.shape == x.shape
            wanted = f"a class for each position, with {PADDING} where there is no answer"
        if not fits:
            raise UsageError(
                f"{source} gave an array of shape {answers.shape} for inputs of shape {x.shape}. "
                f"To agree with {method}, it must give {wanted}."
            )
        if self.form is not dict:
            _check_padding(answers.reshape(len(x), -1), source)
        elif answers.min() < PADDING or (x.min() < 0 and (answers[x < 0] != PADDING).any()):
            raise UsageError(f"{source} gave a negative class, or an answer past an input's end.")
        for row, tokens in enumerate(self._rows_to_compare(f"{method}_batch", x)):
            given = self._as_label(answers[row])
            if given != (expected := getattr(self.single, method)(tokens)):
                raise UsageError(
                    f"For {tokens}, {source} gave {given} and {method} gave {expected}. "
                    "They must agree."
                )
        return answers

    def features(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """Return a column for each of the task's features of the inputs `x`."""
        if not matches_single_methods(self.task, "features_batch"):
            rows = [self.single.call("features", tuple(tokens)) for tokens in x.tolist()]
            return {name: np.array([row[name] for row in rows]) for name in rows[0]}
        source = f"{self.single.name}.features_batch"
        given = self.task.features_batch(np.array(x, order="F"))
        if not isinstance(given, dict) or any(np.shape(v) != (len(x),) for v in given.values()):
            raise UsageError(f"{source} must give a dictionary of arrays, with one value an input.")
        columns = {name: np.array(column) for name, column in given.items()}
        for row, tokens in enumerate(self._rows_to_compare("features_batch", x)):
            own = {name: column[row].item() for name, column in columns.items()}
            expected = self.single.call("features", tokens)
            if own.keys() != expected.keys() or not all(
                np.isclose(own[name], expected[name], equal_nan=True) for name in own
            ):
                raise UsageError(
                    f"For {tokens}, {source} gave {own} and features gave {expected}. "
                    "They must agree."
                )
            # A column's type decides whether `decode` takes it for classes or for a quantity.
            if floats := [name for name in own if isinstance(expected[name], float)]:
                columns |= {name: columns[name].astype(float) for name in floats}
            if odd := [k for k in own if isinstance(own[k], float) and k not in floats]:
                raise UsageError(f"{source} gave floats for {odd[0]}, and features whole numbers.")
        return columns

    def _rows_to_compare(self, method: str, x: np.ndarray) -> list[Tokens]:
        """Return the first few inputs of `x`, on which to check this call of `method`."""
        count = _CHECKED_LATER if method in self._called else _CHECKED_AT_FIRST
        self._called.add(method)
        return [] if is_ours(type(self.task)) else [_tokens(row) for row in x[:count]]

    def _as_label(self, answers: np.ndarray) -> Label:
        if self.form is dict:
            return {at: one for at, one in enumerate(answers.tolist()) if one != PADDING}
        return _tokens(answers) if self.form is tuple else int(answers)


def _tokens(row: np.ndarray) -> Tokens:
    return tuple(row[row != PADDING].tolist())


def _whole_numbers(given: Any, source: str) -> np.ndarray:
    try:
        values = np.asarray(given)
    except ValueError:
        raise UsageError(
            f"{source} gave rows of different lengths; fill the shorter ones with {PADDING}."
        ) from None
    if values.dtype.kind not in "iub":
        raise UsageError(f"{source} must give an array of whole numbers, not {given!r:.60}.")
    return values.astype(np.int64, copy=False)


def _check_padding(rows: np.ndarray, source: str) -> None:
    """Raise `UsageError` unless every row has numbers from 0, and then only `PADDING`."""
    if rows.min() >= 0:
        return
    is_padding = rows < 0
    is_wrong = is_padding[:, 0] | (is_padding[:, :-1] > is_padding[:, 1:]).any(1)
    is_wrong |= (rows < PADDING).any(1)
    if is_wrong.any():
        raise UsageError(
            f"{source} gave {rows[is_wrong][0].tolist()}. Tokens and classes are whole numbers "
            f"from 0, and {PADDING} only fills the end of a shorter row."
        )
