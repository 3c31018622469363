"""Works out the training step of checkpoints that other programs saved.

A step that a checkpoint states in its content takes precedence over a number in its name. The same
rules apply to imported files, a Hugging Face Trainer's folders, and revisions on the hub.

A "count" here is a whole number that may measure the progress of training. Its unit is `step`,
`epoch`, or `checkpoint` for a name such as `checkpoint-500`.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
from torch import Tensor

from interp.errors import UsageError, warn

Counts = dict[str, int]
"""A checkpoint's progress by unit, such as `{"step": 400, "epoch": 3}`."""

UNITS = ("step", "epoch")
"""The units in which training is counted, in order of preference."""
_UNIT_KEYS = {
    "step": ("global_step", "step", "train_step", "iteration", "iter_num", "iter", "update"),
    "epoch": ("epoch", "current_epoch"),
}
"""The dictionary keys under which checkpoints commonly store each unit."""
_METADATA_KEYS = ("meta", "metadata", "state", "trainer_state", "train_state", "info")
"""The keys of nested dictionaries that are also searched for a step."""
_UNIT_WORDS = {"step": r"(.*step|it|.*iter|.*iteration|update)s?", "epoch": r"(.*epoch|ep)s?"}
"""For each unit, a pattern for the words that stand for it in a name."""
_OTHER_QUANTITIES = (
    r".*(seed|loss|acc|accuracy)|ppl|lr|wd|rank|shard|fold|of|layers?|heads?|width|dim"
)
"""Matches the words after which a number is no measure of progress, as in `seed3`."""
_RISING_QUANTITIES = ("stage", "phase", "token", "tokens")
"""The words after which a number never falls during one training, as in `stage2`."""
_NUMBER = re.compile(r"(\d+(?:,\d{3}(?!\d))*(?:\.\d+)?(?:e[+-]?\d\d?(?!\d))?)([kmb](?![a-z]))?")
_FACTORS = {"k": 10**3, "m": 10**6, "b": 10**9}
_ADVICE = "Put each one's step in its name, as in step_100.pt or checkpoint-100."
SPECIAL_CHECKPOINT = re.compile(r"init|final|last|latest|best", re.I)
"""Matches the words that mark a checkpoint as outside the numbered series, as in `best.pt`."""


def as_integer(value: Any) -> int | None:
    """Return `value` as an int, or None if it is not a whole number.

    The value may be a Python number, a NumPy or PyTorch scalar, or text.
    """
    if isinstance(value, Tensor | np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if isinstance(value, str) and re.fullmatch(r"-?\d{1,18}", value):
        return int(value)
    is_whole = type(value) is int or (type(value) is float and value.is_integer())
    return int(value) if is_whole else None


def stated_counts(record: Mapping[Any, Any]) -> Counts:
    """Return the step and epoch that a checkpoint's dictionary stores, as far as it has them."""
    places = [
        record,
        *(record[key] for key in _METADATA_KEYS if isinstance(record.get(key), Mapping)),
    ]
    counts = {}
    for unit, keys in _UNIT_KEYS.items():
        values = (as_integer(place.get(key)) for place in places for key in keys)
        if (count := next((value for value in values if value is not None), None)) is not None:
            counts[unit] = max(count, 0)
    return counts


@dataclass(frozen=True)
class _Number:
    """One number in a checkpoint's name."""

    count: int | None
    """The number's value. It is None for a fraction, such as a loss."""
    before: str
    """The word that precedes the number, or an empty string."""
    unit: str | None
    """`step`, `epoch` or `checkpoint`, if a neighbouring word says so."""

    @property
    def measures_something_else(self) -> bool:
        return bool(re.fullmatch(_OTHER_QUANTITIES, self.before))


def _numbers(name: str) -> list[_Number]:
    """Return all the numbers in a name, from left to right. A suffix counts, so `2k` is 2000."""
    # In s1e10, each letter has a number of its own, and the e is no exponent.
    name = re.sub(r"(?<![a-z])([a-z]\d+)(?=e\d)", r"\1_", name.lower())
    numbers = []
    for found in _NUMBER.finditer(name):
        value = Decimal(found[1].replace(",", "")) * _FACTORS.get(found[2], 1)
        is_count = value == int(value) < 10**18 and bool(
            found[2] or not re.search(r"\.\d+$", found[1])
        )
        before, gap = re.findall(r"([a-z]*)([^a-z\d/]?)$", name[: found.start()])[0]
        # In epoch3_step400, `step` belongs to the 400.
        after = re.match(r"([a-z]+)(?![a-z\d=])|[_ -]([a-z]+)(?![a-z]|.?\d)", name[found.end() :])
        # And in 400steps_3, it doesn't belong to the 3.
        if gap not in "=" and _unit(before) and re.search(rf"\d{before}.$", name[: found.start()]):
            before = ""
        unit = _unit(before) or (_unit(after[1] or after[2]) if after else None)
        numbers.append(_Number(int(value) if is_count else None, before, unit))
    return numbers


def without_thousands_marks(names: Sequence[str]) -> list[str]:
    """Remove thousands separators from the steps in `names`, so `step_1_000` becomes `step_1000`.

    `step_1_500` alone could be two numbers. Separators are therefore removed only if some name has
    the group `000`, which nobody would write as a number of its own.
    """
    grouped = re.compile(r"(?:step|iter|epoch)s?\D?\d{1,3}(?:[_.]\d{3})+(?!\.?\d)", re.I)
    if not any(re.search(r"\d[_.]000", count) for n in names for count in grouped.findall(n)):
        return list(names)
    return [grouped.sub(lambda found: re.sub(r"(?<=\d)[_.]", "", found[0]), n) for n in names]


def _unit(word: str) -> str | None:
    """Return the unit that a word such as `iter` or `ckpt` stands for, or None."""
    if word in ("checkpoint", "ckpt"):
        return "checkpoint"
    return next((unit for unit, words in _UNIT_WORDS.items() if re.fullmatch(words, word)), None)


def counts_in_name(name: str) -> Counts:
    """Return the counts that a name labels with a unit.

    For example, `epoch3_step400` gives `{"epoch": 3, "step": 400}`.
    """
    return {n.unit: n.count for n in _numbers(name) if n.unit and n.count is not None}


def preferred_count(counts: Counts) -> int | None:
    """Return the step if there is one, or else the epoch, or else the checkpoint's number."""
    return next((counts[unit] for unit in (*UNITS, "checkpoint") if unit in counts), None)


def step_in_name(name: str) -> int | None:
    """Return the step that a name labels as such, as `checkpoint-500` does, or None."""
    return preferred_count(counts_in_name(without_thousands_marks([name])[0]))


def names_by_step(
    names: Sequence[str], where: object, stated: Callable[[str], Counts] = lambda name: {}
) -> dict[int, str]:
    """Return the names that form a series, keyed and sorted by step.

    Other names are left out.

    Args:
        names: The names of files, folders or revisions.
        where: The place that holds them, for error messages.
        stated: Returns the counts that a checkpoint stores in its content. It is called only if
            some name in the series gives no step.
    """
    plain = dict(zip(without_thousands_marks(names), names, strict=True))
    series = numbered_names(list(plain))
    is_named = all(counts_in_name(name).keys() - {"epoch"} for name in series)
    counts = [{} if is_named else stated(plain[name]) for name in series]
    if len(series) == 1:
        step = step_of_lone_checkpoint(series[0], counts[0])
        step = as_integer(series[0]) if step is None else step
        return {} if step is None else {step: plain[series[0]]}
    steps = assign_steps(series, counts, where) if series else []
    return dict(sorted(zip(steps, (plain[name] for name in series), strict=True)))


def numbered_names(names: Sequence[str]) -> list[str]:
    """Return the names that belong to the numbered series.

    A name is left out if its digits are incidental, as in `l2_final.pt` beside `l2_100.pt`.
    """
    with_digits = [name for name in names if re.search(r"\d", name)]
    if len(labelled := [name for name in with_digits if counts_in_name(name)]) > 1:
        return labelled
    words = {name: set(SPECIAL_CHECKPOINT.findall(name.lower())) for name in with_digits}
    shared = set.intersection(*words.values()) if words else set()
    series = [name for name in with_digits if words[name] == shared or name in labelled]
    return series or with_digits


def step_of_lone_checkpoint(name: str, stated: Counts) -> int | None:
    """Return a single checkpoint's step, from its `stated` counts or else its name, or None.

    If the two disagree, a warning says so.
    """
    named = counts_in_name(name)
    if unit := next((u for u in UNITS if u in stated and named.get(u, stated[u]) != stated[u]), ""):
        warn(f"{name} states {unit} {stated[unit]}, against its name. What it states is used.")
    return preferred_count(named | stated)


def step_of_only_file(name: str, folder: str, stated: Counts) -> int:
    """Return the step of the only checkpoint file in a folder.

    If the file neither states nor labels a step, an unlabelled count in its name is used. Failing
    that, the step comes from the folder's name, such as `checkpoint-500`, or is 0.
    """
    if (step := step_of_lone_checkpoint(name, stated)) is not None:
        return step
    if _candidate_steps([_numbers(name)]):
        return _steps_from_unlabelled_numbers([name], [_numbers(name)], folder)[0]
    return preferred_count(counts_in_name(folder)) or 0


def assign_steps(names: Sequence[str], stated: Sequence[Counts], where: object) -> list[int]:
    """Return a distinct step for each checkpoint, in the order of `names`.

    All the steps come from one kind of number, such as the stated step or the epoch in the name.
    `stated` has the counts that each checkpoint stores. A `UsageError` that mentions `where` is
    raised if the steps are ambiguous or inconsistent.
    """
    if any(re.search(r"-\d{5}-of-\d{5}$", name) for name in names):
        raise UsageError(
            f"{where} holds the shards of a model ({_first_few(names)}). Save each checkpoint as "
            "one file, such as step_100.pt."
        )
    numbers = [_numbers(name) for name in names]
    named = [counts_in_name(name) for name in names]
    candidates = [
        (unit, source is stated, steps)
        for unit in (*UNITS, "checkpoint")
        for source in (stated, named)
        if (steps := _if_all_distinct([counts.get(unit) for counts in source]))
    ]
    if not candidates:
        _refuse_repeated_steps(names, named, where)
        return _steps_from_unlabelled_numbers(names, numbers, where)
    unit, is_stated, steps = candidates[0]
    epochs = [(own | said).get("epoch") for own, said in zip(named, stated, strict=True)]
    by_step = [epochs[place] for place in np.argsort(steps) if epochs[place] is not None]
    if by_step != sorted(by_step):
        raise UsageError(
            f"The steps and the epochs of the checkpoints in {where} ({_first_few(names)}) give "
            f"different orders, as when steps start again in each epoch. {_ADVICE}"
        )
    _refuse_restarted_steps([names[place] for place in np.argsort(steps)], where)
    in_names = [
        found
        for kind, was_stated, found in candidates
        if not was_stated and kind in (unit, "checkpoint")
    ]
    in_names += _candidate_steps([[number for number in own if not number.unit] for own in numbers])
    if is_stated and in_names and steps not in in_names:
        at = next(i for i, step in enumerate(steps) if step != in_names[0][i])
        warn(f"{names[at]} states {unit} {steps[at]}, against its name. What it states is used.")
    elif not is_stated and any(unit in counts for counts in stated):
        warn(f"The checkpoints in {where} don't each state their own {unit}, so names are used.")
    return steps


def _refuse_restarted_steps(names: Sequence[str], where: object) -> None:
    """Raise `UsageError` if a stage or token count falls along `names`, which are in step order."""
    for word in _RISING_QUANTITIES:
        found = [(name, n.count) for name in names for n in _numbers(name) if n.before == word]
        counted = [(name, count) for name, count in found if count is not None]
        for (first, before), (second, after) in itertools.pairwise(counted):
            if first != second and after < before:
                raise UsageError(
                    f"In {where}, {first} comes before {second} by its step, and after it by its "
                    f"{word}, as when steps start again in each stage. Analyse one stage at a time."
                )


def _refuse_repeated_steps(names: Sequence[str], named: Sequence[Counts], where: object) -> None:
    """Raise `UsageError` if two names give the same step.

    The exception is a step that all the names share while another number differs, as in
    `steps1000_1` and `steps1000_2`. The shared number is then a setting of the training.
    """
    steps = [preferred_count(counts) for counts in named]
    if len(set(steps)) == 1 and _candidate_steps([_numbers(name) for name in names]):
        return
    for place, step in enumerate(steps):
        if step is not None and step in steps[:place]:
            raise UsageError(
                f"{names[steps.index(step)]} and {names[place]} in {where} are both step {step}. "
                f"Keep one series to a folder. {_ADVICE}"
            )


def _steps_from_unlabelled_numbers(
    names: Sequence[str], numbers: list[list[_Number]], where: object
) -> list[int]:
    """Return the steps, from the one number that differs between all the names.

    Raise `UsageError` if there is no such number, or if the choice is in doubt.
    """
    columns = _candidate_steps(numbers)
    if not columns:
        raise UsageError(
            f"No count of steps tells the checkpoints in {where} apart ({_first_few(names)}). "
            f"Keep one series to a folder. {_ADVICE}"
        )
    # If numbers labelled as steps vary but were unusable, no other number can be trusted.
    called = {tuple(number.count for number in own if number.unit) for own in numbers}
    # A number of eight digits or more may be a date or a time.
    if len(columns) > 1 or len(called) > 1 or max(columns[0]) >= 10**7:
        raise UsageError(
            f"The names in {where} ({_first_few(names)}) don't say which number is the step. "
            f"{_ADVICE}"
        )
    return columns[0]


def _candidate_steps(numbers: list[list[_Number]]) -> list[list[int]]:
    """Return each list of counts, with one count for each name, that could be the steps.

    The counts in a list have the same position in every name, and are all different. Positions are
    tried from the end of the name first, and then from its start.
    """
    counts = [
        [one.count for one in own if one.count is not None and not one.measures_something_else]
        for own in numbers
    ]
    shared = min(map(len, counts))
    columns: list[list[int]] = []
    for place in [*range(-1, -shared - 1, -1), *range(shared)]:
        if (column := _if_all_distinct([own[place] for own in counts])) and column not in columns:
            columns.append(column)
    return columns


def distinguishing_count(name: str, others: Sequence[str]) -> int | None:
    """Return the step in a name such as `l2_best_300.pt`, or None if that is unclear.

    The step is the one whole number in `name` that doesn't appear in all of the `others`.
    """
    shared = set.intersection(*({n.count for n in _numbers(other)} for other in others))
    # Lightning calls a second last.ckpt last-v1.ckpt.
    numbers = [n for n in _numbers(name) if not n.measures_something_else and n.before != "v"]
    counts = {n.count for n in numbers} - shared - {None}
    return counts.pop() if len(counts) == 1 else None


def _if_all_distinct(counts: Sequence[int | None]) -> list[int] | None:
    """Return the counts if all are known and all differ, and otherwise None."""
    known = [count for count in counts if count is not None]
    return known if len(set(known)) == len(counts) else None


def _first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:3])
