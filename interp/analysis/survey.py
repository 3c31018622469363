"""The one loop over checkpoints and seeds, and `survey`, which makes tables of what it finds."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import metadata
from typing import Any, get_args

from interp.analysis import environment
from interp.analysis.cache import ResultCache
from interp.analysis.calls import records_call
from interp.analysis.memo import Memo
from interp.analysis.probe import Probe
from interp.analysis.probe_table import ProbeTable, notes_on_copies
from interp.analysis.remote import RemoteRequest
from interp.analysis.resources import Resources, resources, without_workers_or_cache
from interp.analysis.subject import Subject, SubjectUsage
from interp.analysis.threads import fixed_threads, threads_for
from interp.digests import tensor_digest
from interp.errors import InterpWarning, hide_traceback, one_of
from interp.models.devices import choose_device, outside_inference_mode
from interp.parallel import Job
from interp.results import Record, Result
from interp.runs.choice import chosen_checkpoints
from interp.runs.layout import Folder
from interp.runs.locate import Source, open_source
from interp.runs.series import Backend, Series, Steps

Progress = Callable[[int, int], None]
"""A function that is told how many checkpoints are done, and how many there are."""


@hide_traceback
@records_call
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
        step: A step, several, `first`, `last`, `all`, an event's name, or `A:B:STRIDE`. The default
            is a run's last step, and every step of `{step: model}`.
        backend: What runs the model: `fast` is our own forward pass, `lens` is TransformerLens, and
            `auto` is ours wherever it computes the same.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, by default one for each core. They are started
            only if they would save time.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to keep results on disk, and use those that are there. By default built-in
            probes are cached. Your own probe needs True here, and a `version`.
    """
    opened, step = open_source(source, step, root)
    chosen, left_out = chosen_checkpoints(opened, step)
    tables = [ProbeTable(probe, opened, list(left_out)) for probe in probes]
    requests = [SeriesRequest(series, steps, probes) for series, steps in chosen]
    del chosen
    with resources(workers, cluster, cache) as shared:
        loop = CheckpointLoop(shared, backend, progress)
        for series, measured in loop.by_series(requests):
            for i, table in enumerate(tables):
                table.add(series, [{"step": m.step} | row for m in measured for row in m.rows[i]])
                table.notes += [note for one in measured for note in one.notes[i]]
                table.notes += notes_on_copies(series, {m.step: m.weights_digest for m in measured})
    return [table.result(loop.about()) for table in tables]


@dataclass
class Measured:
    """What some probes found at one checkpoint. `rows` and `notes` have a list for each probe."""

    step: Any
    rows: list[list[Record]]
    notes: list[list[str]]
    weights_digest: str
    backend: str
    warned: list[tuple[str, type[Warning]]] = field(default_factory=list)
    read_undeclared: bool = False
    """Whether a probe used the series without declaring what it takes from it."""
    machine: str = ""
    """The digest of the hardware and libraries that measured it, which affect the last digits."""


@dataclass
class SeriesRequest:
    """Probes to apply at some steps of one series."""

    series: Series
    steps: list[Any]
    probes: Sequence[Probe]
    backend: Backend = "auto"
    threads: int = 1
    series_memo: Memo = field(default_factory=Memo, init=False)
    """What the probes work out once for all the steps, such as the user's data."""

    def measure(self, step: int | None) -> Measured:
        """Measure one checkpoint, in such a way that any process would get the same bits."""
        usage = SubjectUsage()
        subject = Subject(self.series, step, self.backend, self.steps, self.series_memo, usage)
        measured = Measured(step, [], [], "", "", machine=environment.machine())
        with (
            without_workers_or_cache(),
            fixed_threads(self.threads),
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter("always", InterpWarning)
            for probe in self.probes:
                usage.notes = {}
                usage.read_series = False
                usage.other_steps = set()
                measured.rows.append(probe.rows(subject))
                subject.note_clamps()
                measured.notes.append(list(usage.notes))
                measured.read_undeclared |= _read_undeclared(probe, usage, self.series)
            measured.weights_digest = subject.checkpoint.digest
            measured.backend = subject.checkpoint.model.name
        measured.warned = [(str(one.message), one.category) for one in caught]
        return measured


def _read_undeclared(probe: Probe, usage: SubjectUsage, series: Series) -> bool:
    """Whether a probe has used more of its series than its key in the cache would cover."""
    undeclared_steps = set(usage.other_steps)
    for other, steps in probe.other_checkpoints(series) if undeclared_steps else ():
        undeclared_steps -= set(series.select(steps) if other is series else ())
    return bool(undeclared_steps) or (usage.read_series and not probe.declares_what_it_reads())


class CheckpointLoop:
    """Measures checkpoints with the workers and the cache, and records which ones they were."""

    def __init__(self, shared: Resources, backend: Backend, progress: Progress | None) -> None:
        one_of("backend", backend, get_args(Backend))
        self.backend = backend
        self._shared = shared
        self._progress = progress
        self._weights: list[tuple[int | None, str]] = []
        self._data_digests: list[str] = []
        self._backends: set[str] = set()
        self._warned: set[tuple[str, type[Warning]]] = set()

    def by_series(
        self, requests: list[SeriesRequest], is_first_pass: bool = True
    ) -> Iterator[tuple[Series, list[Measured]]]:
        """Yield each request's series, in order, with what was measured at each of its steps.

        The list of `requests` is emptied, so that each series and its data can be freed in turn.
        Only the first pass over some checkpoints adds them to `about`.
        """
        total = sum(len(request.steps) for request in requests)
        caches: deque[ResultCache] = deque()
        ended = self._shared.workers.map(self._jobs(requests, caches, total), total)
        of_series: list[Measured] = []
        for done, measured in enumerate(ended, start=1):
            caches[0].keep(vars(measured))
            for message, category in measured.warned:
                if (message, category) not in self._warned:
                    self._warned.add((message, category))
                    warnings.warn(message, category, stacklevel=2)
            if self._progress:
                self._progress(done, total)
            of_series.append(measured)
            if len(of_series) == len(caches[0].request.steps):
                series = caches.popleft().request.series
                if is_first_pass:
                    self._record(series, of_series)
                yield series, of_series
                of_series = []

    def _jobs(
        self, requests: list[SeriesRequest], caches: deque[ResultCache], total: int
    ) -> Iterator[Job]:
        """Yield a job for each checkpoint, and add each request's cache to `caches` on the way."""
        workers = self._shared.workers
        while requests:
            request = requests.pop(0)
            request = replace(request, backend=self.backend, threads=threads_for(request.series))
            # The user's code may keep state, or may have patched TransformerLens in this process.
            is_ours = self.backend != "lens" and all(one.is_built_in() for one in request.probes)
            # Workers would compete for one GPU, or for the cores that a large model already uses.
            would_gain = is_ours and choose_device().type == "cpu" and request.threads == 1
            remote = None
            if workers.cluster or (total > 1 and (workers.count or would_gain)):
                remote = RemoteRequest(request, bool(workers.cluster))
            caches.append(cache := ResultCache(request, self._shared, is_ours))
            for step in request.steps:
                if cached := cache.find(step):
                    yield Job(partial(Measured, **cached))
                else:
                    yield remote.job(step) if remote else Job(partial(request.measure, step))

    def _record(self, series: Series, measured: list[Measured]) -> None:
        self._weights += [(one.step, one.weights_digest) for one in measured]
        self._backends |= {one.backend for one in measured}
        if series.dataset:
            self._data_digests.append(self._shared.data_digest(series.dataset))

    def about(self) -> Record:
        """For a result's `method`: the steps measured, and digests of their weights and data."""

        def combined(digests: list[str]) -> str:
            return digests[0] if len(digests) == 1 else tensor_digest({}, digests)

        steps = sorted({step for step, _ in self._weights if step is not None})
        record: Record = {"steps": steps} if steps else {}
        record["weights_digest"] = combined([digest for _, digest in self._weights])
        if self._data_digests:
            record["dataset_digest"] = combined(self._data_digests)
        backends = " and ".join(sorted(self._backends))
        return record | {"backend": backends, "version": metadata.version("interp")}
