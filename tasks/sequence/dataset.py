"""Building a sequence task's stored `Dataset`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from interp import limits
from interp.tasks.data import Batch, Dataset, Pairs
from interp.tasks.sequence import additions, bulk_dataset, drawing, labels
from interp.tasks.sequence.answers import feature_columns
from interp.tasks.sequence.batch_calls import BatchCalls
from interp.tasks.sequence.calls import GROUPS, CheckedCalls, LabelledInput
from interp.tasks.sequence.mutation import Tokens
from interp.tasks.sequence.pairs import make_pairs
from interp.tasks.sequence.splits import Splits, split_distinct, split_with_repeats

_MOST_HELD_OUT_OF_FRESH = 0.2
"""Fresh training never draws a held-out input, so only this share of inputs may be held out."""


def build_dataset(calls: CheckedCalls, rng: np.random.Generator) -> Dataset:
    """Draw the splits and the pairs of the task that `calls` wraps."""
    task = calls.task
    pool = drawing.listed_inputs(task)
    size = len(pool) if pool else min(task.values ** min(task.length, 64), 10**9)
    held_out = task.held_out or min(512, max(1, size * 7 // 100))
    if task.least_sizes().context > 1:
        most_rows = task._stored_examples(size) + 3 * held_out
        limits.check_data("tokens", most_rows * task.length, drawing.BYTES_PER_TOKEN)
    if bulk_dataset.applies_to(calls, size):
        top = max(task.values, task._token_classes()) - 1
        state = rng.bit_generator.state
        end = (top + 1,) * task.readout
        if drawn := bulk_dataset.draw_in_bulk(BatchCalls(calls), size, held_out, end, rng):
            return _dataset(calls, *drawn, top, ends_with_readout=task.readout)
        # The task has too few examples. Drawing them one at a time shows which ones it lacks.
        rng.bit_generator.state = state
    return _drawn_one_at_a_time(calls, pool, size, held_out, rng)


def _drawn_one_at_a_time(
    calls: CheckedCalls,
    pool: list[Tokens] | None,
    size: int,
    held_out: int,
    rng: np.random.Generator,
) -> Dataset:
    """Build the dataset of a task with `size` inputs. `pool` holds them, if the task lists them."""
    task = calls.task
    rows, may_hold_out = _draw_splits(calls, pool, size, held_out, rng)

    cleans = [one.x for name, split in rows.items() if name != "train" for one in split]
    trained = {one.x for one in rows["train"]}
    own = additions.own_splits(calls, trained, held_out, rng)
    rows |= own

    alphabet = sorted({t for x in pool for t in x}) if pool else list(range(task.values))
    everyone = [one for split in rows.values() for one in split]
    top = max(
        alphabet[-1], *(max(one.x + labels.teacher_forced_tokens(one.label)) for one in everyone)
    )
    top = max(top, task._token_classes() - 1)
    end = (top + 1,) if task.readout else ()

    is_listed = set(pool).__contains__ if pool else _any_input

    def is_usable(x: Tokens) -> bool:
        return x not in trained and is_listed(x) and calls.allows(x) and may_hold_out(x)

    pairs = make_pairs(calls, cleans, is_usable, alphabet, top, held_out, rng)

    seen = {tuple(sorted(x)) for x in trained}
    splits = {name: _batch_with_features(calls, split, end, seen) for name, split in rows.items()}
    # A teacher-forced list puts its classes after the read-out token.
    has_lists = any(labels.teacher_forced_tokens(one.label)[1:] for one in everyone)
    data = _dataset(calls, splits, pairs, top, ends_with_readout=task.readout and not has_lists)
    if own:
        data.facts["own_splits"] = list(own)
    return additions.with_algorithm_answers(data, calls, rows)


def _dataset(
    calls: CheckedCalls,
    splits: dict[str, Batch],
    pairs: dict[str, Pairs],
    top: int,
    ends_with_readout: bool,
) -> Dataset:
    """Return the dataset with these splits and pairs, whose highest ordinary token is `top`."""
    task = calls.task
    answers = [batch.targets for batch in splits.values()]
    answers += [classes for one in pairs.values() for classes in (one.answer, one.wrong)]
    has_shortcut = "adversarial" in splits
    return Dataset(
        splits=splits,
        pairs=pairs,
        vocabulary=top + 1 + task.readout,
        outputs=max(2, task._token_classes(), *(1 + int(one.max()) for one in answers)),
        goal="adversarial" if has_shortcut else "test",
        groups=list(GROUPS) if has_shortcut else [],
        readout_token=top + 1 if ends_with_readout else None,
        token_features=_token_features(calls, top + 1, int(task.readout)),
        facts={"fresh": True} if task.examples == "fresh" else {},
    )


def _draw_splits(
    calls: CheckedCalls,
    pool: list[Tokens] | None,
    size: int,
    held_out: int,
    rng: np.random.Generator,
) -> tuple[Splits, Callable[[Tokens], bool]]:
    """Return the splits of a task with `size` inputs, and a test of which may be held out.

    The splits have distinct inputs, unless that would skew the distribution of the task's `sample`.
    """
    task = calls.task
    examples = task._stored_examples(size)
    most_rows = examples + 3 * held_out
    inputs = drawing.within_limits(drawing.shuffled_inputs(task, pool, size, rng), most_rows)
    draws: Counter[Tokens] = Counter()
    splits = split_distinct(calls, drawing.counted(inputs, draws), examples, held_out, rng)

    taken = ([one.x for one in split] for split in splits.values())
    if pool or task._draws_evenly() or not any(drawing.repeats_matter(x, draws) for x in taken):
        return splits, _any_input
    may_hold_out: Callable[[Tokens], bool] = _any_input
    if task.examples == "fresh":
        may_hold_out = drawing.random_subset(_MOST_HELD_OUT_OF_FRESH, rng)
    return split_with_repeats(calls, inputs, examples, held_out, may_hold_out, rng), may_hold_out


def _any_input(x: Tokens) -> bool:
    return True


def batch_of_examples(examples: list[LabelledInput], end: Tokens) -> Batch:
    """Stack examples into a batch, with the read-out tokens `end` after each input."""
    has_shortcut = examples[0].shortcut is not None
    groups = torch.tensor([one.group for one in examples]) if has_shortcut else None
    rows = [labels.laid_out(one.x, one.label, end) for one in examples]
    return labels.batch_of(rows, groups=groups)


def _batch_with_features(
    calls: CheckedCalls, examples: list[LabelledInput], end: Tokens, seen: set[Tokens]
) -> Batch:
    """Stack examples into a batch that has the task's features and our own.

    `label` and `shortcut` hold an example's last answer. `unseen` says that no reordering of the
    input was trained on, where `seen` holds the training inputs with their tokens sorted.
    """
    batch = batch_of_examples(examples, end)
    batch.features["label"] = batch.answers
    batch.features.update(feature_columns(calls, examples, batch))
    if calls.task.examples != "fresh":
        is_unseen = [tuple(sorted(one.x)) not in seen for one in examples]
        batch.features["unseen"] = torch.tensor(is_unseen)
    if batch.groups is not None:
        by_shortcut = [
            LabelledInput(one.x, labels.checked_label(one.shortcut, one.x, "The shortcut"), None)
            for one in examples
        ]
        batch.features["shortcut"] = batch_of_examples(by_shortcut, end).answers
    return batch


def _token_features(calls: CheckedCalls, ordinary: int, special: int) -> dict[str, Tensor]:
    """Return the features of the first `ordinary` tokens, and NaN for `special` more."""
    columns = _columns([calls.task.token_features(token) for token in range(ordinary)])
    blank = torch.full((special,), torch.nan)
    return {name: torch.cat([column.float(), blank]) for name, column in columns.items()}


def _columns(rows: list[dict[str, float]]) -> dict[str, Tensor]:
    return {name: torch.as_tensor(np.array([row[name] for row in rows])) for name in rows[0]}
