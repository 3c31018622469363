"""The one loop over checkpoints and seeds, and `survey`, which makes tables of what it finds."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import metadata
from typing import Any, get_args

from interp.analysis import environment
from interp.analysis.cache import ResultCache
from interp.analysis.calls import records_call
from interp.analysis.memo import Memo
from interp.analysis.probe import Probe
from interp.analysis.resources import Resources, resources, without_workers_or_cache
from interp.analysis.rows import columns_of, row_type_of
from interp.analysis.sending import Sender
from interp.analysis.subject import Subject, SubjectUsage
from interp.analysis.threads import fixed_threads, threads_for
from interp.digests import tensor_digest
from interp.errors import InterpWarning, NotApplicable, UsageError, hide_traceback, one_of, warn
from interp.models.devices import choose_device, outside_inference_mode
from interp.results import Record, Result, plain
from interp.runs.events import split_column
from interp.runs.inputs import task_inputs
from interp.runs.labels import matching_indices
from interp.runs.layout import Folder
from interp.runs.locate import Source, open_source
from interp.runs.series import Backend, Series, Steps
from interp.runs.study import Study
from interp.text.column import Column, Columns

Progress = Callable[[int, int], None]
"""A function that is told how many checkpoints are done, and how many there are."""
_MOST_STEPS_NAMED = 5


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
    rows: list[list[Record]] = [[] for _ in probes]
    notes = [list(left_out) for _ in probes]
    requests = [SeriesRequest(series, steps, probes) for series, steps in chosen]
    del chosen
    with resources(workers, cluster, cache) as shared:
        loop = CheckpointLoop(shared, backend, progress)
        for series, measured in loop.by_series(requests):
            labels = {} if series is opened else series.labels
            for index, probe in enumerate(probes):
                own = [{"step": one.step} | row for one in measured for row in one.rows[index]]
                rows[index] += [labels | _named(row, series) for row in probe.over_series(own)]
                notes[index] += [note for one in measured for note in one.notes[index]]
                notes[index] += _notes_on_copies(series, measured)
    about = opened.about() | loop.about()
    inputs = list(task_inputs(opened))
    return [
        Result.of(
            {"probe": probe.name, **probe.options(), **about},
            own_rows,
            notes=list(dict.fromkeys([*probe.findings(plain(own_rows)), *own_notes])),
            columns=_columns(probe, own_rows),
            views=probe.views(own_rows),
            figure=probe.figure(plain(own_rows)),
            keys=tuple(opened.keys) if isinstance(opened, Study) else (),
            inputs=inputs,
        )
        for probe, own_rows, own_notes in zip(probes, rows, notes, strict=True)
    ]


def _columns(probe: Probe, rows: list[Record]) -> Columns:
    columns = columns_of(row_type_of(type(probe)), rows)
    if any("position_name" in row for row in rows):
        columns["position_name"] = Column("The task's own name for that token position.")
    if "split" in columns and probe.is_built_in():
        columns["split"] = split_column(row["split"] for row in rows)
    return columns


def _named(row: Record, series: Series) -> Record:
    """Add the column `position_name` after `position`, if the task has a name for it."""
    position = row.get("position")
    data = series.dataset if isinstance(position, int) else None
    if data is None or (name := data.name_of("position", row["position"])) is None:
        return row
    keys = list(row)
    return (
        {key: row[key] for key in keys[: keys.index("position") + 1]}
        | {"position_name": name}
        | row
    )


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


class _CheckpointJob:
    """One checkpoint of a request, as a `parallel.Job`. It is looked up in the cache when made."""

    def __init__(
        self, request: SeriesRequest, step: Any, cache: ResultCache, sender: Sender | None
    ) -> None:
        self.request = request
        self.step = step
        self.cache = cache
        self.cached = cache.find(step)
        self._sender = sender

    @property
    def may_leave(self) -> bool:
        return self.cached is None and self._sender is not None and not self._sender.has_failed

    def run(self) -> Measured:
        return Measured(**self.cached) if self.cached else self.request.measure(self.step)

    def pack(self) -> tuple[Callable[[bytes], Measured], bytes]:
        assert self._sender is not None
        return self._sender.pack(self.step)

    def receive(self, returned: Measured) -> Measured:
        return returned

    def recover(self, error: Exception) -> Measured:
        """Measure here, so that a mistake of the user's is raised as it is without workers."""
        assert self._sender is not None
        measured = self.run()
        if self._sender.to_cluster and not self._sender.has_failed:
            warn(f"This process does the work, since the cluster could not: {error}")
        self._sender.has_failed = True
        return measured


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
        jobs = self._jobs(requests)
        if total > 1 or self._shared.workers.cluster:
            ended = self._shared.workers.map(jobs, total)
        else:
            ended = ((job, job.run()) for job in jobs)
        of_series: list[Measured] = []
        for done, (job, measured) in enumerate(ended, start=1):
            if job.cached is None:
                job.cache.keep(vars(measured))
            for message, category in measured.warned:
                if (message, category) not in self._warned:
                    self._warned.add((message, category))
                    warnings.warn(message, category, stacklevel=2)
            if self._progress:
                self._progress(done, total)
            of_series.append(measured)
            if len(of_series) == len(job.request.steps):
                if is_first_pass:
                    self._record(job.request.series, of_series)
                yield job.request.series, of_series
                of_series = []

    def _jobs(self, requests: list[SeriesRequest]) -> Iterator[_CheckpointJob]:
        workers = self._shared.workers
        while requests:
            request = requests.pop(0)
            request = replace(request, backend=self.backend, threads=threads_for(request.series))
            # The user's code may keep state, or may have patched TransformerLens in this process.
            is_ours = self.backend != "lens" and all(one.is_built_in() for one in request.probes)
            # Workers would compete for one GPU, or for the cores that a large model already uses.
            would_gain = is_ours and choose_device().type == "cpu" and request.threads == 1
            is_sent = workers.count or workers.cluster or would_gain
            sender = Sender(replace(request), workers.cluster is not None) if is_sent else None
            cache = ResultCache(request, self._shared, is_ours)
            yield from (_CheckpointJob(request, step, cache, sender) for step in request.steps)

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


def _notes_on_copies(series: Series, measured: list[Measured]) -> Iterator[str]:
    """A note for each set of steps whose checkpoints are copies of one another."""
    steps_by_weights = defaultdict(list)
    for one in measured:
        steps_by_weights[one.weights_digest].append(one.step)
    for steps in steps_by_weights.values():
        if len(steps) > 1:
            listed = [f"{step:,}" for step in steps]
            if len(steps) > _MOST_STEPS_NAMED + 1:
                listed[_MOST_STEPS_NAMED:-1] = ["..."]
            yield (
                f"Steps {', '.join(listed[:-1])} and {listed[-1]} of {series.title} hold the same "
                "weights, so their rows show no change in training."
            )


def chosen_checkpoints(
    source: Series | Study, step: Steps, cell: str | None = None
) -> tuple[list[tuple[Series, list[Any]]], list[str]]:
    """Return each series of `source` with its chosen steps, and a note on any runs left out.

    For a study, `cell` takes only the runs with those settings, as in `task.ratio=0.9`.
    """
    if not isinstance(source, Study):
        return [(source, source.select(step))], []
    if not source.finished:
        raise UsageError(f"The study {source.name} has no finished runs yet.")
    chosen: list[tuple[Series, list[Any]]] = []
    members = [member.labels for member in source.members]
    members = (
        [members[i] for i in matching_indices(source.name, members, cell)] if cell else members
    )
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
