"""Drawing a sequence task's fresh training examples, one at a time or with its batch methods.

Both ways draw from the same distribution, and neither draws an example that is held out.
"""

from __future__ import annotations

import math

import numpy as np
from torch import Tensor

from interp.errors import UsageError
from interp.tasks.base import FreshBatches
from interp.tasks.data import Batch, Dataset
from interp.tasks.sequence import arrays, drawing, labels
from interp.tasks.sequence.batch_calls import BatchCalls, LabelledInputs, widened
from interp.tasks.sequence.calls import GROUPS, CheckedCalls, LabelledInput
from interp.tasks.sequence.dataset import batch_of_examples
from interp.tasks.sequence.mutation import Tokens

_LEAST_DRAWN = 64


def one_at_a_time(calls: CheckedCalls, data: Dataset) -> FreshBatches:
    """Return a function that draws training batches with the task's methods of one input."""
    task = calls.task
    held_out = {row for inputs in held_out_inputs(data) for row in labels.token_rows(inputs)}
    pool = drawing.listed_inputs(task)
    top = data.vocabulary - 1 - task.readout
    end = (top + 1,) * task.readout

    def kind_of(one: LabelledInput) -> str | None:
        calls.check_tokens(one.x, one.label, top)
        # The two sides of a shortcut pair are teacher-forced with the shortcut's list.
        answers = [one.label, one.shortcut] if isinstance(one.shortcut, tuple) else [one.label]
        if any(labels.laid_out(one.x, answer, end).tokens in held_out for answer in answers):
            return None
        return GROUPS[one.group] if data.groups else "train"

    def draw(rng: np.random.Generator, count: int) -> Batch:
        agreeing = int(rng.binomial(count, task.ratio))
        by_group = dict(zip(GROUPS, (agreeing, count - agreeing), strict=True))
        inputs = filter(calls.allows, drawing.independent_inputs(task, pool, rng))
        wanted = by_group if data.groups else {"train": count}
        taken = drawing.take(map(calls.labelled, inputs), kind_of, wanted)
        return batch_of_examples([one for group in taken.values() for one in group], end)

    return draw


class BulkSampler:
    """Draws training examples with the task's batch methods. An instance is a `FreshBatches`.

    The examples are independent and in random order, so that any slice of them is a batch too.
    """

    def __init__(self, calls: BatchCalls, data: Dataset) -> None:
        self.calls = calls
        self.has_groups = bool(data.groups)
        self.held_out = arrays.RowSet([inputs.numpy() for inputs in held_out_inputs(data)])
        self.top = data.vocabulary - 1 - calls.task.readout
        self.end = (self.top + 1,) * calls.task.readout

    def __call__(self, rng: np.random.Generator, count: int) -> Batch:
        if self.has_groups:
            groups = rng.random(count) >= self.calls.task.ratio
            slots = [np.flatnonzero(~groups), np.flatnonzero(groups)]
        else:
            groups = None
            slots = [np.arange(count)]
        x, label = self._fill(slots, rng)
        return arrays.batch_of(x, label, self.calls.form, self.end, groups)

    def _fill(self, slots: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
        """Return inputs and labels, where the rows `slots[g]` are examples of the group g."""
        count = sum(map(len, slots))
        draws: list[LabelledInputs] = []
        sources = np.empty(count, np.int64)
        drawn = 0
        wasted = 0
        usable = [0] * len(slots)
        size = count + _LEAST_DRAWN
        while True:
            examples = self._draw(rng, size)
            wasted += size
            taken: list[np.ndarray] = []
            for group, rows in enumerate(self._usable_by_group(examples)):
                open_slots = slots[group][usable[group] :][: len(rows)]
                start = sum(len(one.x) for one in draws) + sum(map(len, taken))
                sources[open_slots] = np.arange(start, start + len(open_slots))
                taken.append(rows[: len(open_slots)])
                usable[group] += len(rows)
            if len(kept := np.concatenate(taken)):
                draws.append(examples._replace(shortcut=None).select(kept))
                wasted = 0
            drawn += size
            missing = [len(own) - found for own, found in zip(slots, usable, strict=True)]
            if max(missing) <= 0:
                inputs = _stacked([one.x for one in draws])
                answers = _stacked([one.label for one in draws])
                return [inputs.take(sources, 0), answers.take(sources, 0)]
            if wasted > drawing.PATIENCE:
                kind = f"{GROUPS[np.argmax(missing)]} " if self.has_groups else ""
                raise UsageError(
                    f"{self.calls.single.name}.sample_batch drew no {kind}example that isn't held "
                    f"out, in {wasted:,} tries. It must draw the same inputs as sample."
                )
            # The next draw is a little larger than the rates so far call for.
            needed = max(
                n * drawn / max(found, 1) for n, found in zip(missing, usable, strict=True)
            )
            size = min(math.ceil(1.05 * needed), max(2 * count, 4096)) + _LEAST_DRAWN

    def _draw(self, rng: np.random.Generator, count: int) -> LabelledInputs:
        calls = self.calls
        examples = calls.labelled(calls.sample(rng, count))
        shown = [examples.x, examples.label] if calls.form is tuple else [examples.x]
        if (token := max(rows.max() for rows in shown)) > self.top:
            raise UsageError(
                f"{calls.single.name} has the token {token} in a batch or its labels, and the "
                f"splits had none over {self.top}. Set task.values to the number of tokens."
            )
        return examples

    def _usable_by_group(self, examples: LabelledInputs) -> list[np.ndarray]:
        """Return, for each group, the indices of its `examples` that are not held out."""
        form = self.calls.form
        is_held = self.held_out.holds(arrays.token_rows(examples.x, examples.label, form, self.end))
        if form is tuple and examples.shortcut is not None:
            # The two sides of a shortcut pair are teacher-forced with the shortcut's list.
            forced = arrays.token_rows(examples.x, examples.shortcut, form, self.end)
            is_held |= self.held_out.holds(forced)
        if not self.has_groups:
            return [np.flatnonzero(~is_held)]
        is_adversarial = examples.is_adversarial()
        return [np.flatnonzero(group & ~is_held) for group in (~is_adversarial, is_adversarial)]


def inputs_in_bulk(
    calls: BatchCalls, held_out: arrays.RowSet, end: Tokens, rng: np.random.Generator, count: int
) -> np.ndarray:
    """Draw `count` inputs that are not `held_out` once the read-out tokens `end` follow them."""
    parts = []
    missing = count
    wasted = 0
    while missing:
        x = calls.sample(rng, missing + missing // 8 + _LEAST_DRAWN)
        parts.append(x[~held_out.holds(arrays.token_rows(x, x, int, end))][:missing])
        missing -= len(parts[-1])
        wasted = 0 if len(parts[-1]) else wasted + len(x)
        if wasted > drawing.PATIENCE:
            raise UsageError(
                f"{calls.single.name}.sample_batch drew no example that isn't held out, in "
                f"{wasted:,} tries. It must draw the same inputs as sample."
            )
    return _stacked(parts)


def _stacked(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate arrays of examples, filling narrower ones with `PADDING`."""
    if parts[0].ndim == 1:
        return np.concatenate(parts)
    width = max(part.shape[1] for part in parts)
    return np.concatenate([widened(part, width) for part in parts])


def held_out_inputs(data: Dataset) -> list[Tensor]:
    """Return the inputs of every held-out split, and of both sides of all pairs."""
    splits = [batch.inputs for name, batch in data.splits.items() if name != "train"]
    return splits + [side for one in data.pairs.values() for side in (one.clean, one.corrupt)]
