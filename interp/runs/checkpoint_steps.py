"""Which number is a checkpoint's step: the one that it states, else the one in its name.

The same rules read the names of imported files, of a Trainer's folders and of revisions on the hub.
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
"""How far training had come, by unit."""

UNITS = ("step", "epoch")
"""The units in which training is counted. A step is preferred to an epoch."""
_KEYS = {
    "step": ("global_step", "step", "train_step", "iteration", "iter_num", "iter", "update"),
    "epoch": ("epoch", "current_epoch"),
}
_NOTES = ("meta", "metadata", "state", "trainer_state", "train_state", "info")
_WORDS = {"step": r"(.*step|it|.*iter|.*iteration|update)s?", "epoch": r"(.*epoch|ep)s?"}
_NO_COUNT = r".*(seed|loss|acc|accuracy)|ppl|lr|wd|rank|shard|fold|of|layers?|heads?|width|dim"
_RISING = ("stage", "phase", "token", "tokens")
"""A number after one of these words never falls during one training."""
_NUMBER = re.compile(r"(\d+(?:,\d{3}(?!\d))*(?:\.\d+)?(?:e[+-]?\d\d?(?!\d))?)([kmb](?![a-z]))?")
_FACTORS = {"k": 10**3, "m": 10**6, "b": 10**9}
_ADVICE = "Put each one's step in its name, as in step_100.pt or checkpoint-100."
SET_APART = re.compile(r"init|final|last|latest|best", re.I)
"""Words that set a checkpoint apart from the numbered ones."""


def whole(value: Any) -> int | None:
    """`value` as a count, whether Python, NumPy, PyTorch or text holds it."""
    if isinstance(value, Tensor | np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if isinstance(value, str) and re.fullmatch(r"-?\d{1,18}", value):
        return int(value)
    is_whole = type(value) is int or (type(value) is float and value.is_integer())
    return int(value) if is_whole else None


def stated_counts(record: Mapping[Any, Any]) -> Counts:
    """The step and the epoch that a dictionary holds beside its weights."""
    places = [record, *(record[key] for key in _NOTES if isinstance(record.get(key), Mapping))]
    counts = {}
    for unit, keys in _KEYS.items():
        values = (whole(place.get(key)) for place in places for key in keys)
        if (count := next((value for value in values if value is not None), None)) is not None:
            counts[unit] = max(count, 0)
    return counts


@dataclass(frozen=True)
class _Number:
    count: int | None
    """None for a fraction, such as a loss."""
    before: str
    """The word before it, if any."""
    unit: str | None

    @property
    def measures_something_else(self) -> bool:
        return bool(re.fullmatch(_NO_COUNT, self.before))


def _numbers(name: str) -> list[_Number]:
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
    """Nobody writes a second number as 000, so step_1_000 is a thousand, and step_1_500 too."""
    grouped = re.compile(r"(?:step|iter|epoch)s?\D?\d{1,3}(?:[_.]\d{3})+(?!\.?\d)", re.I)
    if not any(re.search(r"\d[_.]000", count) for n in names for count in grouped.findall(n)):
        return list(names)
    return [grouped.sub(lambda found: re.sub(r"(?<=\d)[_.]", "", found[0]), n) for n in names]


def _unit(word: str) -> str | None:
    if word in ("checkpoint", "ckpt"):
        return "checkpoint"
    return next((unit for unit, words in _WORDS.items() if re.fullmatch(words, word)), None)


def named_counts(name: str) -> Counts:
    """The numbers that a name itself calls a step, an epoch or a checkpoint."""
    return {n.unit: n.count for n in _numbers(name) if n.unit and n.count is not None}


def first_count(counts: Counts) -> int | None:
    return next((counts[unit] for unit in (*UNITS, "checkpoint") if unit in counts), None)


def step_named(name: str) -> int | None:
    """The step of a lone checkpoint, if its name calls a number one, as `checkpoint-500` does."""
    return first_count(named_counts(without_thousands_marks([name])[0]))


def steps_named(
    names: Sequence[str], where: object, stated: Callable[[str], Counts] = lambda name: {}
) -> dict[int, str]:
    """The names that make a series, by step. Any others are left out.

    `stated` gives what a checkpoint itself says, and is asked only if its name gives no step.
    """
    plain = dict(zip(without_thousands_marks(names), names, strict=True))
    series = numbered(list(plain))
    is_named = all(named_counts(name).keys() - {"epoch"} for name in series)
    counts = [{} if is_named else stated(plain[name]) for name in series]
    if len(series) == 1:
        step = step_of_one(series[0], counts[0])
        step = whole(series[0]) if step is None else step
        return {} if step is None else {step: plain[series[0]]}
    steps = steps_of(series, counts, where) if series else []
    return dict(sorted(zip(steps, (plain[name] for name in series), strict=True)))


def numbered(names: Sequence[str]) -> list[str]:
    """The names of the series proper. The 2 in l2_final.pt doesn't make it one of them."""
    with_digits = [name for name in names if re.search(r"\d", name)]
    if len(labelled := [name for name in with_digits if named_counts(name)]) > 1:
        return labelled
    words = {name: set(SET_APART.findall(name.lower())) for name in with_digits}
    shared = set.intersection(*words.values()) if words else set()
    series = [name for name in with_digits if words[name] == shared or name in labelled]
    return series or with_digits


def step_of_one(name: str, stated: Counts) -> int | None:
    """A lone checkpoint's step, if it or its name says."""
    named = named_counts(name)
    if unit := next((u for u in UNITS if u in stated and named.get(u, stated[u]) != stated[u]), ""):
        warn(f"{name} states {unit} {stated[unit]}, against its name. What it states is used.")
    return first_count(named | stated)


def step_of_only_file(name: str, folder: str, stated: Counts) -> int:
    """In a folder, any count in the file's name will do, and else a folder's checkpoint-500."""
    if (step := step_of_one(name, stated)) is not None:
        return step
    if _columns([_numbers(name)]):
        return _unlabelled([name], [_numbers(name)], folder)[0]
    return first_count(named_counts(folder)) or 0


def steps_of(names: Sequence[str], stated: Sequence[Counts], where: object) -> list[int]:
    """A different step for each checkpoint, from one and the same kind of number in all."""
    if any(re.search(r"-\d{5}-of-\d{5}$", name) for name in names):
        raise UsageError(
            f"{where} holds the shards of a model ({_some(names)}). Save each checkpoint as one "
            "file, such as step_100.pt."
        )
    numbers = [_numbers(name) for name in names]
    named = [named_counts(name) for name in names]
    readings = [
        (unit, source is stated, steps)
        for unit in (*UNITS, "checkpoint")
        for source in (stated, named)
        if (steps := _distinct([counts.get(unit) for counts in source]))
    ]
    if not readings:
        _refuse_repeated_steps(names, named, where)
        return _unlabelled(names, numbers, where)
    unit, is_stated, steps = readings[0]
    epochs = [(own | said).get("epoch") for own, said in zip(named, stated, strict=True)]
    by_step = [epochs[place] for place in np.argsort(steps) if epochs[place] is not None]
    if by_step != sorted(by_step):
        raise UsageError(
            f"The steps and the epochs of the checkpoints in {where} ({_some(names)}) give "
            f"different orders, as when steps start again in each epoch. {_ADVICE}"
        )
    _refuse_restarted_steps([names[place] for place in np.argsort(steps)], where)
    in_names = [own for of, is_said, own in readings if not is_said and of in (unit, "checkpoint")]
    in_names += _columns([[number for number in own if not number.unit] for own in numbers])
    if is_stated and in_names and steps not in in_names:
        at = next(i for i, step in enumerate(steps) if step != in_names[0][i])
        warn(f"{names[at]} states {unit} {steps[at]}, against its name. What it states is used.")
    elif not is_stated and any(unit in counts for counts in stated):
        warn(f"The checkpoints in {where} don't each state their own {unit}, so names are used.")
    return steps


def _refuse_restarted_steps(names: Sequence[str], where: object) -> None:
    """Refuse `names`, which are in order of step, if their stages or token counts go backwards."""
    for word in _RISING:
        found = [(name, n.count) for name in names for n in _numbers(name) if n.before == word]
        counted = [(name, count) for name, count in found if count is not None]
        for (first, before), (second, after) in itertools.pairwise(counted):
            if first != second and after < before:
                raise UsageError(
                    f"In {where}, {first} comes before {second} by its step, and after it by its "
                    f"{word}, as when steps start again in each stage. Analyse one stage at a time."
                )


def _refuse_repeated_steps(names: Sequence[str], named: Sequence[Counts], where: object) -> None:
    """Two names may call one number their step. If all do, that number is only a setting."""
    steps = [first_count(counts) for counts in named]
    if len(set(steps)) == 1 and _columns([_numbers(name) for name in names]):
        return
    for place, step in enumerate(steps):
        if step is not None and step in steps[:place]:
            raise UsageError(
                f"{names[steps.index(step)]} and {names[place]} in {where} are both step {step}. "
                f"Keep one series to a folder. {_ADVICE}"
            )


def _unlabelled(names: Sequence[str], numbers: list[list[_Number]], where: object) -> list[int]:
    """The one number that differs in all the names."""
    columns = _columns(numbers)
    if not columns:
        raise UsageError(
            f"No count of steps tells the checkpoints in {where} apart ({_some(names)}). Keep one "
            f"series to a folder. {_ADVICE}"
        )
    # Numbers that are called steps, and yet can't be used, cast doubt on any other.
    called = {tuple(number.count for number in own if number.unit) for own in numbers}
    # A number of eight digits or more may be a date or a time.
    if len(columns) > 1 or len(called) > 1 or max(columns[0]) >= 10**7:
        raise UsageError(
            f"The names in {where} ({_some(names)}) don't say which number is the step. {_ADVICE}"
        )
    return columns[0]


def _columns(numbers: list[list[_Number]]) -> list[list[int]]:
    """The counts that stand at one place in every name and differ in all, from the last place."""
    counts = [
        [one.count for one in own if one.count is not None and not one.measures_something_else]
        for own in numbers
    ]
    shared = min(map(len, counts))
    columns: list[list[int]] = []
    for place in [*range(-1, -shared - 1, -1), *range(shared)]:
        if (column := _distinct([own[place] for own in counts])) and column not in columns:
            columns.append(column)
    return columns


def own_count(name: str, others: Sequence[str]) -> int | None:
    """The step in a name such as l2_best_300.pt: its one count that the `others` don't all have."""
    shared = set.intersection(*({n.count for n in _numbers(other)} for other in others))
    # Lightning calls a second last.ckpt last-v1.ckpt.
    numbers = [n for n in _numbers(name) if not n.measures_something_else and n.before != "v"]
    counts = {n.count for n in numbers} - shared - {None}
    return counts.pop() if len(counts) == 1 else None


def _distinct(counts: Sequence[int | None]) -> list[int] | None:
    known = [count for count in counts if count is not None]
    return known if len(set(known)) == len(counts) else None


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3])
