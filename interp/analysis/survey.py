"""Probes over checkpoints and seeds, as one table each."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from interp.analysis.probe import Probe
from interp.analysis.resources import resources
from interp.analysis.rows import columns_of, row_type_of
from interp.analysis.tour import Job, Progress as Progress, Tour
from interp.errors import NotApplicable, UsageError, hide_traceback
from interp.models.devices import outside_inference_mode
from interp.results import Record, Result, plain
from interp.runs.labels import having
from interp.runs.layout import Folder
from interp.runs.locate import Source, open_source
from interp.runs.series import Backend, Series, Steps
from interp.runs.sources import task_inputs
from interp.runs.study import Study

_LISTED = 5
"""How many steps a note names before its last."""


@dataclass
class _Findings:
    """One probe's, so far."""

    probe: Probe
    rows: list[Record] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)

    def add(self, rows: list[Record], labels: Record) -> None:
        """All of one series' rows."""
        self.rows += [labels | row for row in self.probe.over_series(rows)]

    def result(self, about: Record, **shared: Any) -> Result:
        probe, rows = self.probe, self.rows
        method = {"probe": probe.name, **probe.options(), **about}
        drawing = {"views": probe.views(rows), "figure": probe.figure(plain(rows))}
        columns = columns_of(row_type_of(type(probe)), rows)
        return Result.of(method, rows, notes=list(self.notes), columns=columns, **drawing, **shared)


@hide_traceback
@outside_inference_mode()
def survey(
    source: Source,
    *probes: Probe,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> list[Result]:
    """Apply several probes, loading each checkpoint once.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        probes: What to measure. Each gives one result.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: At most this many local processes, and by default one a core. They are started
            only if the work would repay it.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default, so for
            all but your own code.
    """
    opened, step = open_source(source, step, root)
    chosen, left_out = chosen_checkpoints(opened, step)
    findings = [_Findings(probe, notes=dict.fromkeys(left_out)) for probe in probes]
    jobs: list[Job] = [(*one, probes) for one in chosen]
    tables = [list[Record]() for _ in probes]
    del chosen
    with resources(workers, cluster, cache) as shared:
        tour = Tour(shared, backend, progress)
        steps_by_weights: dict[str, list[int]] = {}
        for sweep, at, measured in tour.measure(jobs):
            steps_by_weights.setdefault(measured.digest, []).append(at)
            for index, finding in enumerate(findings):
                tables[index] += [{"step": at} | row for row in measured.rows[index]]
                finding.notes |= dict.fromkeys(measured.notes[index])
            if at == sweep.steps[-1]:
                for finding, table in zip(findings, tables, strict=True):
                    finding.add(table, sweep.series.labels if sweep.series is not opened else {})
                    finding.notes |= dict.fromkeys(_repeats(sweep.series, steps_by_weights))
                tables = [[] for _ in probes]
                steps_by_weights = {}
    about = opened.about() | tour.about()
    keys = tuple(opened.keys) if isinstance(opened, Study) else ()
    inputs = list(task_inputs(opened))
    return [finding.result(about, keys=keys, inputs=inputs) for finding in findings]


def _repeats(series: Series, steps_by_weights: dict[str, list[int]]) -> Iterator[str]:
    """A note for each set of steps whose checkpoints are copies of one another."""
    for steps in steps_by_weights.values():
        if len(steps) > 1:
            listed = [f"{step:,}" for step in steps]
            if len(steps) > _LISTED + 1:
                listed[_LISTED:-1] = ["..."]
            yield (
                f"Steps {', '.join(listed[:-1])} and {listed[-1]} of {series.title} hold the same "
                "weights, so their rows show no change in training."
            )


def apply_probe(
    source: Source,
    options: Probe,
    *,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    with resources(workers, cluster, cache):
        return survey(source, options, step=step, backend=backend, root=root, progress=progress)[0]


def chosen_checkpoints(
    source: Series | Study, step: Steps, cell: str | None = None
) -> tuple[list[tuple[Series, list[Any]]], list[str]]:
    """Each series with its steps, and a note on a study's runs that are left out.

    A `cell` takes only those with its settings.
    """
    if not isinstance(source, Study):
        return [(source, source.select(step))], []
    if not source.finished:
        raise UsageError(f"The study {source.name} has no finished runs yet.")
    chosen: list[tuple[Series, list[Any]]] = []
    members = [member.labels for member in source.members]
    members = [members[i] for i in having(source.name, members, cell)] if cell else members
    for series in (run for run in source if not cell or run.labels in members):
        with suppress(NotApplicable):
            chosen.append((series, series.select(step)))
    if not chosen:
        raise NotApplicable(f"No run of {source.name} reached {step}.")
    missing = len(members) - len(chosen)
    note = (
        f"{missing} of {len(members)} runs are left out: failed, unfinished, or without that step."
    )
    return chosen, [note] if missing else []
