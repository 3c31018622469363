"""The one loop over checkpoints and seeds, with its workers and its cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from typing import Any, get_args

from interp.analysis.measuring import Measured, Sweep, threads_for, warn_again
from interp.analysis.memo import Warned
from interp.analysis.probe import Probe
from interp.analysis.recalling import Recall
from interp.analysis.resources import Resources
from interp.analysis.sending import Sender
from interp.errors import one_of
from interp.models.devices import choose_device
from interp.results import Record
from interp.runs.series import Backend, Series
from interp.storage import content_digest
from interp.tasks.data import Dataset

Progress = Callable[[int, int], None]
"""Told how many checkpoints are done, and of how many."""
Job = tuple[Series, list[Any], Sequence[Probe]]
"""A series, its steps, and what to measure at each."""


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


class Tour:
    """Measures checkpoints in order, and keeps account of which they were."""

    def __init__(self, shared: Resources, backend: Backend, progress: Progress | None) -> None:
        one_of("backend", backend, get_args(Backend))
        self._shared, self.backend, self.progress = shared, backend, progress
        self._weights, self._data = list[tuple[int | None, str]](), list[str]()
        self._warned, self._backends = set[Warned](), set[str]()

    def measure(
        self, jobs: list[Job], is_new: bool = True
    ) -> Iterator[tuple[Sweep, Any, Measured]]:
        """It empties `jobs`: a series holds its data, so each is let go once it is measured.

        Checkpoints that it has met before are not `is_new`, and don't enter the account again.
        """
        total, workers = sum(len(steps) for _, steps, _ in jobs), self._shared.workers
        # Unasked, not for the user's code, which may keep state, nor where all would share a GPU.
        is_ours = all(probe.is_built_in() for *_, probes in jobs for probe in probes)
        share = bool(workers.count or workers.cluster) or (
            is_ours and choose_device().type == "cpu"
        )
        visited = workers.map(self._visits(jobs, is_ours), total, share)
        for done, (visit, measured) in enumerate(visited, start=1):
            visit.keep(measured)
            for warning in measured.warned:
                if warning not in self._warned:
                    self._warned.add(warning)
                    warn_again(warning)
            if is_new:
                data = visit.sweep.series.dataset if visit.step == visit.sweep.steps[-1] else None
                self.enter(visit.step, measured.digest, measured.backend, data)
            if self.progress:
                self.progress(done, total)
            yield visit.sweep, visit.step, measured

    def _visits(self, jobs: list[Job], is_ours: bool) -> Iterator[_Visit]:
        shared = self._shared
        notes_files = bool(shared.wants_cache) and not is_ours
        while jobs:
            series, steps, probes = jobs.pop(0)
            sweep = Sweep(series, steps, probes, self.backend, threads_for(series), notes_files)
            sender = Sender(sweep, shares_disk=shared.workers.cluster is None)
            recall = Recall(sweep, shared.cache, shared) if shared.cache else None
            yield from (_Visit(sweep, step, sender, recall) for step in steps)

    def enter(self, step: int | None, digest: str, backend: str, data: Dataset | None) -> None:
        """Add a checkpoint to the account, and with a series' last one its data."""
        self._weights.append((step, digest))
        self._backends.add(backend)
        self._data += [self._shared.digest(data)] if data else []

    def about(self) -> Record:
        """Which checkpoints were measured, and what they and their own data held."""

        def together(digests: list[str]) -> str:
            return digests[0] if len(digests) == 1 else content_digest({}, digests)

        steps = sorted({step for step, _ in self._weights if step is not None})
        record: Record = {"steps": steps} if steps else {}
        record["weights_digest"] = together([digest for _, digest in self._weights])
        record |= {"dataset_digest": together(self._data)} if self._data else {}
        backends = " and ".join(sorted(self._backends))
        return record | {"backend": backends, "version": metadata.version("interp")}
