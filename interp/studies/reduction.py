"""Turns the rows that an analysis gives for one run into a few named figures of that seed.

Rows differ in two ways. Some are about different *parts* of the model, such as heads or neurons.
Their numbers mean nothing across seeds, so such rows are reduced, as to their maximum. Others are
about different *conditions*, such as splits. Mixing those would be wrong, so each gets a figure.
"""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field, field_validator

from interp.config import Config, Names
from interp.errors import NotApplicable, UsageError, one_of, unknown
from interp.results import Record, Result
from interp.text.column import Columns

_REDUCTIONS: dict[str, Callable[[list[Any]], Any]] = {
    "max": max,
    "min": min,
    "mean": statistics.fmean,
    "median": lambda values: float(statistics.median(values)),
    "sum": math.fsum,
    "max_abs": lambda values: max(map(abs, values)),
    "mean_abs": lambda values: statistics.fmean(map(abs, values)),
    "count": len,
}
_USUAL_REDUCTIONS = ("max", "mean", "min")
_EDGES = ("sender", "receiver")
_PARTS = ("layer", "head", "neuron", "position", "irrep", "term", *_EDGES)
"""The columns that say which part of the model a row is about."""
STEP_COLUMNS = ("step", "found_at")
"""The columns that say which checkpoint a row is about, in an analysis that compares several."""
NAMES_A_HEAD = re.compile(r"(\d+)\.(\d+)(\.\w+)?")
MOST_FIGURES = 60

Conditions = tuple[tuple[str, Any], ...]
"""What sets one figure's rows apart from another's, as pairs of a column and its value."""


@dataclass
class Figures:
    """What one measure found for one run."""

    values: Record = field(default_factory=dict)
    """Each figure by its column's name. None is undefined, but for a time it means never."""
    meanings: dict[str, str] = field(default_factory=dict)
    """A definition of each column, to print under tables."""
    gaps: list[str] = field(default_factory=list)
    """Why figures are undefined. Each completes a sentence that begins `In 3 of 8 runs, `."""


class Reduction(Config):
    """The keys of a measure that say how an analysis's rows become figures."""

    columns: Names = ()
    """The columns to take. The default is the analysis's main one, or else all of its numbers."""
    where: dict[str, Any] = Field(default_factory=dict)
    """Take only the rows in which each of these columns has this value, or one from this list."""
    reduce: Names = ()
    """How to combine several rows. The default for heads and the like is `max`, `mean`, `min`."""
    by: Names = ()
    """Columns whose values each get a figure although they name parts, such as `layer`."""
    over: Names = ()
    """Columns whose rows are combined although they name conditions, such as `split`."""
    skip_undefined: bool = False
    """Whether to combine the rows that have a value when others have none."""

    @field_validator("reduce")
    @classmethod
    def _are_known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(one_of("reduction", name, _REDUCTIONS) for name in dict.fromkeys(names))

    def check(self, known: Sequence[str] | None) -> None:
        """Refuse contradictions, and columns that are not among the `known`, if those are known."""
        for column in (*self.columns, *self.where, *self.by, *self.over) if known else ():
            one_of("column", column, known or ())
        if both := set(self.by) & set(self.over):
            raise UsageError(f"{min(both)} is in both `by` and `over`; keep one.")
        if numbered := {"head", "neuron"} & set(self.columns):
            raise UsageError(
                f"A {min(numbered)}'s number means nothing across seeds, so it can't be a figure."
            )

    def figures(
        self, result: Result, name: str, source: str, most: int | None = MOST_FIGURES
    ) -> Figures:
        """Return the figures of a result's rows, or raise `UsageError` if that is ambiguous.

        A figure's name is `name`, then any conditions, the reduction and the column, as in
        `ablate_adversarial_min_change`. `source` names the analysis in the figures' definitions.
        """
        if not result.rows:
            raise NotApplicable("It gave no rows.")
        self.check(list(result.rows[0]))
        columns = self._columns_of(result)
        labels = _labels_of(result, columns)
        where = self._where_in(result.rows)
        # Which edges a circuit has is itself a finding, as a verdict is.
        on_labels = {k: where.pop(k) for k in list(where) if k in labels and k not in _EDGES}
        rows = _rows_with_labels(result.rows, on_labels)
        _refuse_unknown_verdicts(result, where)
        figures = Figures()
        undefined: dict[str, list[str]] = {}
        for conditions, group in self._groups(rows, labels).items():
            for how in self._reductions_for(group, conditions):
                for column in [""] if how == "count" else columns:
                    key = _column_name(name, conditions, how, column)
                    if key in figures.values:
                        raise UsageError(f"Two of its figures would both be called {key}.")
                    # A count is of the rows whose main column has a value.
                    needed = [column] if column else self.columns or _main(result.columns)
                    if key.endswith("_step"):
                        figures.values[key] = _time(key, how, group, column)
                    else:
                        figures.values[key], reason = self._figure(group, where, how, needed)
                        undefined.setdefault(reason, []).append(key)
                    figures.meanings[key] = self._meaning(source, conditions, how, column)
            if most and len(figures.values) > most:
                raise _too_many(conditions)
        figures.gaps = [
            f"there is no {listing(keys)}, since {why}" for why, keys in undefined.items() if why
        ]
        return figures

    def _figure(
        self, group: list[Record], where: Mapping[str, list[Any]], how: str, needed: Sequence[str]
    ) -> tuple[Any, str]:
        """Reduce the rows of a group that pass `where`, and say why if that gives no figure.

        A row has a value if it has one in the columns `needed`, of which the first is reduced.
        """
        candidates = [row for row in group if all(row[k] in (*where[k], None) for k in where)]
        defined = [row for row in candidates if None not in (row[k] for k in (*where, *needed))]
        is_judged = len(candidates) - len(defined) < len(group)
        if len(defined) < len(candidates) and not (is_judged and self.skip_undefined):
            if is_judged and (defined or how == "count"):
                return None, "some rows have no value. `skip_undefined = true` takes the others."
            return None, "the analysis left its value undefined."
        if how == "count":
            return len(defined), ""
        if not defined:
            return None, "no row passes `where`."
        values = [row[needed[0]] for row in defined]
        return _REDUCTIONS[how](values) if how else values[0], ""

    def _columns_of(self, result: Result) -> list[str]:
        """Return the columns that become figures. Only `count` needs none."""
        rows = result.rows
        if self.reduce == ("count",):
            return []
        kinds = {key: {type(row[key]) for row in rows} - {type(None)} for key in rows[0]}
        numeric = [key for key in rows[0] if kinds[key] <= {float, int, bool}]
        if unfit := [column for column in self.columns if column not in numeric]:
            raise UsageError(
                f"The column {unfit[0]} doesn't hold numbers. To count the rows that have some "
                f'value, write where = {{{unfit[0]} = ...}} and reduce = "count".'
            )
        taken = (*_PARTS, *self.where, *self.by, *self.over)
        free = [key for key in numeric if key not in taken]
        # Among several rows, whole numbers usually say which row is which.
        measured = [key for key in free if len(rows) == 1 or kinds[key] & {float, bool}]
        measured += [key for key in free if not kinds[key] and not key.endswith("_step")]
        main = [key for key in _main(result.columns) if key in numeric]
        if not (chosen := self.columns or main or measured or free):
            raise UsageError(
                f"It gave no numbers, in the columns {', '.join(rows[0])}. Return a number, a "
                "dictionary of numbers, or a list of either."
            )
        return list(dict.fromkeys(chosen))

    def _where_in(self, rows: list[Record]) -> dict[str, list[Any]]:
        """Return the values that `where` allows. A head such as `1.0` is a layer and a number."""
        where = dict(self.where)
        if isinstance(where.get("head"), float):
            raise UsageError(f'Write a head\'s name as text: head = "{where["head"]}".')
        head = NAMES_A_HEAD.fullmatch(str(where.get("head")))
        if head and "layer" in rows[0] and not isinstance(rows[0]["head"], str):
            where |= {"layer": int(head[1]), "head": int(head[2])}
        return {k: list(v) if isinstance(v, list | tuple) else [v] for k, v in where.items()}

    def _groups(self, rows: list[Record], labels: list[str]) -> dict[Conditions, list[Record]]:
        """Group the rows by their conditions."""
        varying = [key for key in labels if len({str(row[key]) for row in rows}) > 1]
        apart = [key for key in varying if key not in (*_PARTS, *self.over, *self.by)]
        has_parts = any(row.get(key) is not None for row in rows for key in _PARTS)

        def grouped(keys: Sequence[str]) -> dict[Conditions, list[Record]]:
            groups: dict[Conditions, list[Record]] = {}
            for row in rows:
                values = ((key, self._condition(key, row[key])) for key in keys)
                groups.setdefault(tuple(one for one in values if one[1] is not None), []).append(
                    row
                )
            return groups

        groups = grouped([*apart, *self.by])
        if self.reduce and apart and not (has_parts or self.over) and len(groups) == len(rows):
            # There is nothing else to reduce, so the user must mean these conditions.
            if len(apart) > 1:
                raise UsageError(
                    f"Its rows differ in {' and '.join(apart)}. Say which to combine, as in "
                    f'over = "{apart[0]}".'
                )
            return grouped(self.by)
        if not (self.reduce or self.over) and _count_distinct(
            rows, [*labels, *self.by, *self.where]
        ) < len(rows):
            raise UsageError(
                f"It gave {len(rows)} rows that no label tells apart. Say how to combine them, as "
                'in reduce = "mean".'
            )
        return groups

    def _condition(self, column: str, value: Any) -> Any:
        """Return a row's condition. Heads in a column of all kinds of parts count as one."""
        is_head = isinstance(value, str) and NAMES_A_HEAD.fullmatch(value)
        return "heads" if is_head and column not in ("at", *self.by) else value

    def _reductions_for(self, rows: list[Record], conditions: Conditions) -> Sequence[str]:
        """Return the reductions to apply to one group. An empty name stands for a single row."""
        # A seed whose circuit has a single edge must get the same columns as the others.
        is_one = len(rows) == 1 and (rows[0].get("receiver") is None or "receiver" in self.where)
        is_one = is_one and "heads" not in dict(conditions).values()
        return self.reduce or ([""] if is_one else _USUAL_REDUCTIONS)

    def _meaning(self, source: str, conditions: Conditions, how: str, column: str) -> str:
        """Define a figure, as in `The max of effect over the rows of patch at onset`."""
        if how == "count":
            subject = "The number of rows of"
        elif how:
            subject = f"The {how.replace('_', ' ')} of `{column}` over the rows of"
        else:
            subject = "The value of" if column == "value" else f"The column `{column}` of"
        limits = " and ".join(f"{k} is {v}" for k, v in (self.where | dict(conditions)).items())
        return f"{subject} {source}{', where ' * bool(limits)}{limits}."


def _main(columns: Columns) -> list[str]:
    return [name for name, column in columns.items() if column.main]


def _count_distinct(rows: list[Record], keys: Sequence[str]) -> int:
    return len({tuple(str(row[key]) for key in keys) for row in rows})


def _labels_of(result: Result, figures: list[str]) -> list[str]:
    """Return the columns that say which row is which.

    These are the parts, and the text that stands before the first measurement. If rows still
    repeat, the whole numbers that stand there and any later text are added, where they help.
    """
    rows = result.rows
    labels = [key for key in rows[0] if key in _PARTS and key not in figures]
    later = []
    is_leading = True
    for key in (key for key in rows[0] if key not in labels):
        kinds = {type(row[key]) for row in rows} - {type(None)}
        is_verdict = key in result.columns and result.columns[key].claim
        if key in figures or is_verdict or float in kinds:
            is_leading = False
        elif is_leading and kinds == {str}:
            labels.append(key)
        elif kinds == {str} or (kinds <= {str, int} and (is_leading or key == "output")):
            later.append(key)
    for key in later:
        if _count_distinct(rows, [*labels, key]) > _count_distinct(rows, labels):
            labels.append(key)
    return labels


def _rows_with_labels(rows: list[Record], wanted: Mapping[str, list[Any]]) -> list[Record]:
    """Return the rows that have these labels. A label that no row has must be a mistake."""
    for key, values in wanted.items():
        present = dict.fromkeys(row[key] for row in rows)
        if absent := [value for value in values if value not in list(present)]:
            raise unknown(key, absent[0], present)
        rows = [row for row in rows if row[key] in values]
    return rows


def _refuse_unknown_verdicts(result: Result, wanted: Mapping[str, list[Any]]) -> None:
    """Refuse a value in `where` that no row could have, since it would silently count as zero."""
    for key, values in wanted.items():
        present = [row[key] for row in result.rows if row[key] is not None]
        column = result.columns.get(key)
        # The definition of a verdict's column lists the verdicts.
        listed = re.findall(r"`([\w-]+)`", column.meaning) if column and column.claim else []
        for value in values:
            if present and isinstance(value, str) != isinstance(present[0], str):
                raise UsageError(f"{key} holds values such as {present[0]!r}, and never {value!r}.")
            if listed and isinstance(value, str) and value not in (*listed, *present):
                raise unknown(key, value, listed)


def _column_name(name: str, conditions: Conditions, how: str, column: str) -> str:
    """Join the parts of a figure's name. The column is last, since its ending gives its kind."""
    words = [_word(key, value) for key, value in conditions]
    parts = [name, *words, how, "" if column == "value" else column]
    return re.sub(r"\W+", "_", "_".join(filter(None, parts))).strip("_")


def _word(column: str, value: Any) -> str:
    """Name a condition. Text such as `adversarial` speaks for itself, unless it is a step."""
    if not isinstance(value, str):
        return f"{column}{value}"
    return f"{column}_{value}" if column in STEP_COLUMNS else value


def _time(key: str, how: str, rows: list[Record], column: str) -> Any:
    """Return the step of an event, which is None if the event never came."""
    if how or len(rows) != 1:
        raise UsageError(
            f"{key} would be the time of an event, and times that may never come can't be "
            "combined. Give one row, or a name that doesn't end in _step."
        )
    return rows[0][column]


def _too_many(conditions: Conditions) -> UsageError:
    advice = "Name fewer `columns`."
    if keys := [key for key, _ in conditions]:
        advice = (
            f"Choose among its values of {' and '.join(keys)} with `where`, or combine them, as in "
            f'over = "{keys[-1]}", reduce = "mean".'
        )
    return UsageError(f"It would give over {MOST_FIGURES} figures for each seed. {advice}")


def listing(names: Sequence[str]) -> str:
    """Join the first few of some figures' names, as in `a, b or c`."""
    shown = [*names[:3], f"{len(names) - 3} others"] if len(names) > 4 else list(names)
    return " or ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))
