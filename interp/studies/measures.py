"""`Measure`, one entry of a study's setting `measure`, which gives figures for each of its runs."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any

from interp.analysis.provenance import value_digest
from interp.config import refuse_unclear_count
from interp.errors import NotApplicable, UsageError, unknown
from interp.plugins import is_plugin
from interp.probes.registry import ANALYSES
from interp.results import Result, plain
from interp.runs.events import EVENTS
from interp.runs.run import Run
from interp.runs.series import Series
from interp.studies.analysis_call import AnalysisCall
from interp.studies.presets import PRESETS, take_preset
from interp.studies.reduction import MOST_FIGURES, STEP_COLUMNS, Figures, Reduction
from interp.tasks.dependencies import Dependencies

When = int | str
"""A step, `first`, `last`, or the name of an event."""
_OWN_KEYS = ("analysis", "name", "at_step", "options", *Reduction.model_fields)
"""The keys of a measure's table that are not passed on to its analysis."""


@dataclass(frozen=True)
class Measure:
    """Something to measure in every run: an analysis, when to apply it, and what to keep of it.

    ```python
    (measure,) = read_measures([{"analysis": "patch", "at_step": "onset", "reduce": "max"}])
    measure.take(run).values  # {"patch_at_onset_denoise_max_effect": 0.83, ...}
    ```
    """

    name: str
    """The name of a preset, or else the beginning of the name of each figure."""
    key: str
    """Identifies the measure with all that it rests on. Saved figures are reused only under the
    same key. Code that was passed from Python gets a new key each time."""
    call: AnalysisCall | None = None
    """The analysis and its options, or None for a preset."""
    when: tuple[When, ...] = ()
    """The checkpoints that the analysis takes. Only one that compares checkpoints has several."""
    reduction: Reduction = field(default_factory=Reduction)

    @property
    def files(self) -> Dependencies:
        """The user's files that the measure reads."""
        return self.call.files if self.call else Dependencies()

    def take(self, run: Run) -> Figures:
        """Return the run's figures.

        Raise `NotApplicable` if the run can have none, as when it never reached the event.
        """
        if self.call is None:
            return Figures(plain(take_preset(self.name, run)))
        return self.figures_of(self.result(run))

    def result(self, series: Series) -> Result:
        """Return the analysis's whole table at the measure's checkpoints, before any reduction."""
        assert self.call is not None
        steps = [_saved_step(series, when) for when in self.when]
        if len(set(steps)) < len(steps):
            raise NotApplicable(f"{' and '.join(map(str, self.when))} are not different steps.")
        result = self.call.apply(series, steps)
        # An event comes at another step in each seed, so rows name it as the user did.
        names = dict(zip(steps, map(str, self.when), strict=True))
        rows = [dict(row) for row in result.rows]
        for row in rows:
            if self.call.compares_checkpoints:
                row |= {key: names[row[key]] for key in STEP_COLUMNS if key in row}
            else:
                del row["step"]
            # A built-in analysis dates an event by the checkpoints that it is given.
            for key in [key for key in row if self.call.built_in and key.endswith("_step")]:
                del row[key]
        return replace(result, rows=rows)

    def figures_of(self, result: Result, most: int | None = MOST_FIGURES) -> Figures:
        """Reduce the table that `result` returned to figures, and refuse over the `most`."""
        assert self.call is not None
        moments = (f"step {when}" if isinstance(when, int) else when for when in self.when)
        named = [f"the {one} step" if one in ("first", "last") else one for one in moments]
        source = " at ".join(filter(None, (self.call.name, " and ".join(named))))
        return self.reduction.figures(result, self.name, source, most)


def read_measures(entries: Iterable[Any], beside: Path = Path()) -> tuple[Measure, ...]:
    """Parse and check the entries of the setting `measure`. Nothing is measured.

    Args:
        entries: Each is a preset's name; an analysis's name or `FILE.py:NAME`, perhaps followed by
            `@STEP`; a function or a `Probe`; or a table that has one of those as `analysis`.
        beside: The folder in which files are looked for, before the working directory.
    """
    measures = list({one.key: one for entry in entries for one in _read(entry, beside)}.values())
    names = [measure.name for measure in measures]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(
            f"Two measures are called {repeated}. Give one another name, as in "
            f'{{analysis = ..., name = "other_{repeated}"}}.'
        )
    return tuple(measures)


@contextmanager
def errors_naming_measure(name: str) -> Iterator[None]:
    """Add the measure's name to the message of any `UsageError` from the block."""
    try:
        yield
    except UsageError as error:
        raise type(error)(f"In the measure {name}: {error}") from (error.__cause__ or error)


def _read(entry: Any, beside: Path) -> list[Measure]:
    """Return the measures of one entry, which has one for each of its steps."""
    if isinstance(entry, str) and entry in PRESETS:
        return [Measure(entry, entry)]
    table = _as_table(entry)
    code = table["analysis"]
    shown = code if isinstance(code, str) else getattr(code, "__name__", type(code).__name__)
    with errors_naming_measure(table.get("name", shown)):
        call = _read_call(table, beside)
        reduction = Reduction.parse({k: table[k] for k in Reduction.model_fields if k in table}, "")
        reduction.check(call.declared_columns())
        if call.built_in and (times := [c for c in reduction.columns if c.endswith("_step")]):
            raise UsageError(
                f"{times[0]} needs all of a run's checkpoints, and a measure takes only those of "
                "at_step. The presets `heads` and `roles` give such times."
            )
        moments = _read_moments(table.get("at_step"), call)
        measures = []
        for when in moments:
            name = table.get("name", call.name)
            if not (isinstance(name, str) and re.fullmatch(r"[^\W\d]\w*", name)):
                raise UsageError(f"Its name can't be {name!r}; use letters, digits and _.")
            if "at_step" in table and ("name" not in table or len(moments) > 1):
                name += f"_at_{'_'.join(map(str, when))}"
            rests_on = [call.digest() or uuid.uuid4().hex, when, reduction.model_dump_json()]
            key = f"{name}#{value_digest(rests_on)[:16]}"
            measures.append(Measure(name, key, call, when, reduction))
    return measures


def _as_table(entry: Any) -> dict[str, Any]:
    """Return any form of an entry as a table with the key `analysis`."""
    table = dict(entry) if isinstance(entry, Mapping) else {"analysis": entry}
    if "analysis" not in table:
        raise UsageError(
            f'The measure {entry!r:.80} needs to name its analysis, as in analysis = "patch".'
        )
    if not isinstance(text := table["analysis"], str):
        return table
    if text.startswith("{"):
        raise UsageError(
            f"Can't read the measure {text}. Write it as TOML, with text in quotes, as in "
            """--set 'measure=[{analysis = "patch", layer = 1}]'."""
        )
    name, at, when = text.rpartition("@")
    if at and ".py:" not in when:
        if "at_step" in table:
            raise UsageError(f"The measure {text} has both @ and at_step; keep one.")
        table |= {"analysis": name, "at_step": when}
    name = table["analysis"]
    if name in PRESETS and name not in ANALYSES:
        raise UsageError(
            f'{name} is a preset, which takes no step and no options. Write just "{name}", or '
            f"name one of the analyses: {', '.join(ANALYSES)}."
        )
    if not is_plugin(name) and name.replace("-", "_") not in ANALYSES:
        raise unknown("measure", name, dict.fromkeys([*ANALYSES, *PRESETS, "FILE.py:NAME"]))
    return table


def _read_call(table: Mapping[str, Any], beside: Path) -> AnalysisCall:
    """Return the checked analysis of a measure's table, with the keys that are its options."""
    apart = table.get("options", {})
    if not isinstance(apart, Mapping):
        raise UsageError(f"options must be a table, not {apart!r}.")
    options = {key: value for key, value in table.items() if key not in _OWN_KEYS} | dict(apart)
    call = AnalysisCall.read(table["analysis"], options, beside)
    accepted = call.option_names()
    if "step" in options and "step" not in accepted:
        raise UsageError(f"To say when to measure, write at_step = {options['step']!r}.")
    at = options.get("at")
    is_a_time = isinstance(at, int) or (isinstance(at, str) and at in (*EVENTS, "first", "last"))
    if is_a_time and (call.built_in or "at" not in accepted):
        raise UsageError(f"To say when to measure, write at_step = {at!r}. `at` names places.")
    if shared := [
        key for key in _OWN_KEYS if key in table and key in accepted and key not in apart
    ]:
        raise UsageError(
            f"{shared[0]} is a key of every measure, and also an option of {call.name}. Give the "
            f"option as options = {{{shared[0]} = ...}}."
        )
    call.check()
    return call


def _read_moments(given: Any, call: AnalysisCall) -> list[tuple[When, ...]]:
    """Parse `at_step` into the checkpoints of each measure that it calls for."""
    if call.reads_only_curves:
        if given is not None:
            raise UsageError(f"{call.name} reads the curves of the whole run, and takes no step.")
        return [()]
    if given is None:
        return [("first", "last") if call.compares_checkpoints else ("last",)]
    listed = tuple(map(_read_when, given if isinstance(given, list | tuple) else [given]))
    if not listed or len(set(listed)) < len(listed):
        raise UsageError(f"at_step needs at least one step, and none twice; it has {list(listed)}.")
    if not call.compares_checkpoints:
        return [(when,) for when in listed]
    if len(listed) < 2 or (call.built_in == "diff" and len(listed) > 2):
        raise UsageError(
            f'{call.name} compares two checkpoints. Name them, as in at_step = ["onset", "last"].'
        )
    return [listed]


def _read_when(given: Any) -> When:
    refuse_unclear_count("at_step", given)
    if isinstance(given, float) and given.is_integer():
        given = int(given)
    if isinstance(given, str | Integral) and re.fullmatch(r"\d{1,18}", str(given)):
        return int(given)
    if given not in ("first", "last", *EVENTS):
        raise UsageError(
            f"Can't measure at {given!r}. Write a step, first, last, or one of "
            f"{', '.join(EVENTS)}; for several, give at_step a list."
        )
    return str(given)


def _saved_step(series: Series, when: When) -> int:
    """Return the step that `when` is in this run. Unlike `Series.select`, take no near step."""
    if when in ("first", "last"):
        return int(series.one_step(when))
    step = series.events[when] if isinstance(when, str) else when
    if step is None:
        raise NotApplicable(f"The run never reached {when}.")
    if step not in series.steps:
        moment = f"the step of its {when}" if isinstance(when, str) else f"step {when}"
        if step > series.steps[-1]:
            raise NotApplicable(f"The run ended before {moment}.")
        raise NotApplicable(
            f"The run has no checkpoint at {moment}; see train.save_every and train.keep."
        )
    return step
