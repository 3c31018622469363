"""What a probe is, and the one loop that takes it over checkpoints and seeds."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from numbers import Real
from typing import Any, ClassVar

from interp.charts.views import View
from interp.config import Config
from interp.errors import NotApplicable, UsageError, one_of
from interp.models.devices import outside_inference_mode
from interp.models.lens import is_lens_model
from interp.models.network import Network
from interp.probes.subject import Subject
from interp.results import Record, Result, plain
from interp.runs.layout import Folder
from interp.runs.locate import find
from interp.runs.run import Run, Steps
from interp.runs.study import Study

Progress = Callable[[int, int], None]
"""Told how many checkpoints are done, and of how many."""


class Probe(Config):
    """A measurement of one model. Its fields are its options."""

    name: ClassVar[str] = "probe"

    def measure(self, subject: Subject) -> list[Record]:
        """Rows without `step`, which the loop adds."""
        raise NotImplementedError

    def over_series(self, rows: list[Record]) -> list[Record]:
        """A chance to add columns that depend on all of one run's rows."""
        return rows

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        """By default, every column of fractions against the step."""
        numeric = (
            [key for key, value in rows[0].items() if isinstance(value, float)] if rows else []
        )
        return tuple(View(key, key) for key in numeric)

    def figure(self, rows: list[Record]) -> Callable[[], Any] | None:
        """A function that draws the result, where views can't describe it."""
        return None

    def rows(self, subject: Subject) -> list[Record]:
        """`measure`, remembered, so that a probe built on another doesn't repeat it."""
        key: Any = (
            type(self),
            *(v if isinstance(v, str | Real) else id(v) for v in vars(self).values()),
        )
        if key not in subject.measured:
            subject.measured[key] = (self, self.measure(subject))
        return list(subject.measured[key][1])

    def options(self) -> Record:
        def described(value: Any) -> Any:
            simple = value is None or isinstance(value, str | Real | tuple | os.PathLike)
            return value if simple else f"<{type(value).__name__}>"

        return {key: described(value) for key, value in vars(self).items()}


@dataclass(frozen=True)
class _Series:
    labels: Record
    source: Any
    steps: list[Any]


@outside_inference_mode()
def survey(
    source: Any,
    *probes: Probe,
    step: Steps = None,
    backend: str = "auto",
    root: Folder = None,
    progress: Progress | None = None,
) -> list[Result]:
    """Apply several probes to a run, a study or a model, loading each checkpoint once."""
    one_of("backend", backend, ("auto", "fast", "lens"))
    if isinstance(source, str | os.PathLike):
        source, suffix = find(source, root)
        step = suffix if step is None else step
    notes: list[dict[str, None]] = [{} for _ in probes]
    series = list(_series(source, step, notes))
    tables: list[list[Record]] = [[] for _ in probes]
    done, total, used = 0, sum(len(one.steps) for one in series), None
    for one in series:
        shared: dict[Any, Any] = {"steps": one.steps}
        own: list[list[Record]] = [[] for _ in probes]
        for at in one.steps:
            subject = Subject(one.source, at, backend, series=shared)
            for probe, rows, subject.notes in zip(probes, own, notes, strict=True):
                rows += [{"step": at} | row for row in probe.rows(subject)]
            used = subject.backend.name if "backend" in vars(subject) else used
            done += 1
            if progress:
                progress(done, total)
        for probe, table, rows in zip(probes, tables, own, strict=True):
            table += [one.labels | row for row in probe.over_series(rows)]
    about = _about(source, series) | {"backend": used, "version": metadata.version("interp")}
    keys = tuple(source.keys) if isinstance(source, Study) else ()
    return [
        Result.of(
            {"probe": probe.name, **probe.options(), **about}, rows,
            views=probe.views(rows), figure=probe.figure(plain(rows)), notes=list(said), keys=keys,
        )
        for probe, rows, said in zip(probes, tables, notes, strict=True)
    ]  # fmt: skip


def _series(source: Any, step: Steps, notes: list[dict[str, None]]) -> Iterator[_Series]:
    if isinstance(source, Run):
        yield _Series({}, source, source.select(step))
    elif isinstance(source, Study):
        if not source.finished:
            raise UsageError(f"The study {source.name} has no finished runs yet.")
        left_out = len(source.members)
        for member in source.finished:
            run = Run(member.path)
            try:
                yield _Series(member.labels, run, run.select(step))
                left_out -= 1
            except NotApplicable:
                continue
        if left_out == len(source.members):
            raise NotApplicable(f"No run of {source.name} reached {step}.")
        for said in notes if left_out else ():
            said[f"{left_out} runs are left out: failed, unfinished, or without that step."] = None
    elif not (is_lens_model(source) or isinstance(source, Network)):
        kind = type(source).__name__
        raise UsageError(
            f"Give a run, a study, their name or a TransformerLens model, not a {kind}."
        )
    elif step is not None:
        raise UsageError("A model in memory has no steps; leave `step` out, or give a run.")
    else:
        yield _Series({}, source, [None])


def _about(source: Any, series: list[_Series]) -> Record:
    if isinstance(source, Run | Study):
        spec = series[0].source.spec
        steps = sorted({step for one in series for step in one.steps})
        kind = "run" if isinstance(source, Run) else "study"
        about = {kind: source.name, "steps": steps, "weights": "as stored"}
        return about | ({"model": spec.model_dump()} if kind == "run" else {})
    if isinstance(source, Network):
        return {"model": source.spec.model_dump(), "weights": "as given"}
    folded = str(source.cfg.normalization_type).endswith("Pre")
    name = getattr(source.cfg, "model_name", "custom")
    return {"model": name, "weights": "folded" if folded else "as given"}
