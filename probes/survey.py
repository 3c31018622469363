"""The one loop over checkpoints and seeds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, get_args

from interp.errors import NotApplicable, UsageError, one_of
from interp.models.devices import choose_device, outside_inference_mode
from interp.probes.base import Probe
from interp.probes.measuring import Measured, Sweep, threads_for, warn_again
from interp.probes.memo import Warned
from interp.probes.recalling import Recall
from interp.probes.resources import Resources, resources
from interp.probes.sending import Sender
from interp.results import Record, Result, plain
from interp.runs.layout import Folder
from interp.runs.locate import Source, each_series, open_source
from interp.runs.series import Backend, Series, Steps
from interp.runs.sources import task_inputs
from interp.runs.study import Study
from interp.sharing import Workers
from interp.storage import content_digest

Progress = Callable[[int, int], None]
"""Told how many checkpoints are done, and of how many."""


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
        return Result.of(method, rows, notes=list(self.notes), **drawing, **shared)


class _Visit:
    """One checkpoint, as a task for the workers."""

    def __init__(self, sweep: Sweep, step: Any, sender: Sender, recall: Recall | None) -> None:
        self.sweep, self.step, self.cores = sweep, step, sweep.threads
        self._sender, self._recall = sender, recall
        self._key, self.known = recall.find(step) if recall else (None, None)

    def do(self) -> Measured:
        return self.sweep.measure(self.step)

    def packed(self, refusal: Exception | None) -> Callable[[], Measured]:
        return self._sender.packed(self.step, refusal)

    def keep(self, measured: Measured) -> None:
        if self._recall and self._key and self.known is None:
            self._recall.keep(self._key, measured)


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
    one_of("backend", backend, get_args(Backend))
    opened, step = open_source(source, step, root)
    chosen, left_out = chosen_checkpoints(opened, step)
    findings = [_Findings(probe, notes=dict.fromkeys(left_out)) for probe in probes]
    digests, data_digests, total = [], [], sum(len(steps) for _, steps in chosen)
    tables, warned, backends = [list[Record]() for _ in probes], set[Warned](), set[str]()
    with resources(workers, cluster, cache) as shared:
        visits, share = _visits(chosen, probes, backend, shared), _may_share(probes, shared.workers)
        for visit, measured in shared.workers.map(visits, total, share):
            visit.keep(measured)
            for warning in measured.warned:
                if warning not in warned:
                    warned.add(warning)
                    warn_again(warning)
            for index, finding in enumerate(findings):
                tables[index] += [{"step": visit.step} | row for row in measured.rows[index]]
                finding.notes |= dict.fromkeys(measured.notes[index])
            digests.append((visit.step, measured.digest))
            backends.add(measured.backend)
            if progress:
                progress(len(digests), total)
            if visit.step == visit.sweep.steps[-1]:
                series = visit.sweep.series
                for finding, table in zip(findings, tables, strict=True):
                    finding.add(table, series.labels if series is not opened else {})
                tables = [[] for _ in probes]
                data_digests += [shared.digest(series.dataset)] if series.dataset else []
    about = opened.about() | _fingerprint(digests, data_digests)
    about |= {"backend": " and ".join(sorted(backends)), "version": metadata.version("interp")}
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
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    with resources(workers, cluster, cache):
        return survey(source, options, step=step, backend=backend, root=root, progress=progress)[0]


def _visits(
    chosen: list[tuple[Series, list[Any]]],
    probes: Sequence[Probe],
    backend: Backend,
    shared: Resources,
) -> Iterator[_Visit]:
    notes_files = bool(shared.wants_cache) and not all(probe.is_built_in() for probe in probes)
    while chosen:
        # A series holds its data, so each is let go once it is measured.
        series, steps = chosen.pop(0)
        sweep = Sweep(series, steps, probes, backend, threads_for(series), notes_files)
        sender = Sender(sweep, shares_disk=shared.workers.cluster is None)
        recall = Recall(sweep, shared.cache, shared) if shared.cache else None
        yield from (_Visit(sweep, step, sender, recall) for step in steps)


def _may_share(probes: Sequence[Probe], workers: Workers) -> bool:
    """Unasked, not for the user's code, which may keep state, nor where all would share a GPU."""
    if workers.count or workers.cluster:
        return True
    return all(probe.is_built_in() for probe in probes) and choose_device().type == "cpu"


def chosen_checkpoints(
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
