"""The one loop over checkpoints and seeds."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, get_args

from interp.errors import NotApplicable, UsageError, one_of
from interp.models.devices import outside_inference_mode
from interp.probes.base import Probe
from interp.probes.memo import Memo
from interp.probes.subject import Subject
from interp.results import Record, Result, plain
from interp.runs.layout import Folder
from interp.runs.locate import Source, each_series, open_source
from interp.runs.series import Backend, Series, Steps
from interp.runs.sources import task_inputs
from interp.runs.study import Study
from interp.storage import content_digest

Progress = Callable[[int, int], None]
"""Told how many checkpoints are done, and of how many."""


@dataclass
class _Findings:
    """One probe's, so far."""

    probe: Probe
    rows: list[Record] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)

    def result(self, about: Record, **shared: Any) -> Result:
        probe, rows = self.probe, self.rows
        method = {"probe": probe.name, **probe.options(), **about}
        drawing = {"views": probe.views(rows), "figure": probe.figure(plain(rows))}
        return Result.of(method, rows, notes=list(self.notes), **drawing, **shared)


@outside_inference_mode()
def survey(
    source: Source,
    *probes: Probe,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
) -> list[Result]:
    """Apply several probes, loading each checkpoint once.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        probes: What to measure. Each gives one result.
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. By default
            a run's last, and all of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is whichever the model came in.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
    """
    one_of("backend", backend, get_args(Backend))
    opened, step = open_source(source, step, root)
    chosen, left_out = _chosen(opened, step)
    findings = [_Findings(probe, notes=dict.fromkeys(left_out)) for probe in probes]
    digests, data_digests, total = [], [], sum(len(steps) for _, steps in chosen)
    while chosen:
        # A series holds its data, so each is let go once it is measured.
        series, steps = chosen.pop(0)
        of_series, tables = Memo(), [list[Record]() for _ in probes]
        for at in steps:
            subject = Subject(series, at, backend, steps, of_series=of_series)
            for finding, table in zip(findings, tables, strict=True):
                subject.notes = finding.notes
                table += [{"step": at} | row for row in finding.probe.rows(subject)]
            digests.append((at, subject.checkpoint.digest))
            if progress:
                progress(len(digests), total)
        labels = series.labels if series is not opened else {}
        for finding, table in zip(findings, tables, strict=True):
            finding.rows += [labels | row for row in finding.probe.over_series(table)]
        data_digests += [series.dataset.digest()] if series.dataset else []
    about = opened.about() | _fingerprint(digests, data_digests)
    about |= {"backend": subject.checkpoint.model.name, "version": metadata.version("interp")}
    keys = tuple(opened.keys) if isinstance(opened, Study) else ()
    inputs = list(task_inputs(opened))
    return [finding.result(about, keys=keys, inputs=inputs) for finding in findings]


def apply_probe(
    source: Source,
    options: Probe,
    *,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
) -> Result:
    return survey(source, options, step=step, backend=backend, root=root, progress=progress)[0]


def _chosen(
    source: Series | Study, step: Steps
) -> tuple[list[tuple[Series, list[Any]]], list[str]]:
    """Each series with its steps, and a note on a study's runs that are left out."""
    if not isinstance(source, Study):
        return [(source, source.select(step))], []
    if not source.finished:
        raise UsageError(f"The study {source.name} has no finished runs yet.")
    chosen = []
    for _, series in each_series(source):
        with suppress(NotApplicable):
            chosen.append((series, series.select(step)))
    if not chosen:
        raise NotApplicable(f"No run of {source.name} reached {step}.")
    missing = len(source.members) - len(chosen)
    note = f"{missing} runs are left out: failed, unfinished, or without that step."
    return chosen, [note] if missing else []


def _fingerprint(weights: list[tuple[int | None, str]], data: list[str]) -> Record:
    """Which checkpoints were measured, and what they and their own data held."""

    def together(digests: list[str]) -> str:
        return digests[0] if len(digests) == 1 else content_digest({}, digests)

    steps = sorted({step for step, _ in weights if step is not None})
    record: Record = {"steps": steps} if steps else {}
    record["weights_digest"] = together([digest for _, digest in weights])
    return record | ({"dataset_digest": together(data)} if data else {})
