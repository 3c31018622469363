"""Tasks that this process shares with others, if that pays. Outcomes come in the tasks' order."""

from __future__ import annotations

import importlib
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from interp import limits
from interp.errors import InterpWarning, UsageError
from interp.executors import cluster_client, cores, start_pool, wait_on_cluster

START_SECONDS = 2.0
"""About what a new process takes to import PyTorch."""
_TRIAL_SECONDS = 0.5
"""Until so much work is done, its pace says more of first calls than of what is left."""


class Task(Protocol):
    known: Any
    """Its outcome, if that needs no work; else None."""
    cores: int
    """How many it keeps busy."""

    def do(self) -> Any: ...

    def packed(self, refusal: Exception | None) -> Callable[[], Any]:
        """The same for another process, after any `refusal` of the last. It may raise an error."""


AnyTask = TypeVar("AnyTask", bound=Task)


@dataclass
class _Worker:
    pool: Any
    started: Future[None]
    jobs: list[Future[Any]] = field(default_factory=list)

    def load(self) -> int:
        self.jobs = [job for job in self.jobs if not job.done()]
        return len(self.jobs)


class Workers(ExitStack):
    """Up to `count` processes, this one among them, or a cluster. Leaving the block ends them.

    Whatever fails elsewhere is done again here, so that errors arrive as they would in one process.
    """

    def __init__(self, count: int | None, cluster: str | None, module: str) -> None:
        """A new worker imports `module` before it is given work."""
        super().__init__()
        if count is not None and (type(count) is not int or count < 1):
            raise UsageError(f"--workers can't be {count!r}; it must be a number, at least 1.")
        if count is not None and cluster is not None:
            raise UsageError("--workers counts local processes; give it or --cluster, not both.")
        self.count, self.cluster, self._module = count, cluster, module
        self._client = None if cluster is None else self.enter_context(cluster_client(cluster))
        self._workers: list[_Worker] = []
        self._fitting: int | None = None
        self._spent, self._was_refused = 0.0, False

    def map(
        self, tasks: Iterator[AnyTask], total: int, share: bool
    ) -> Iterator[tuple[AnyTask, Any]]:
        """Each task with its outcome. Only a few are taken ahead, so memory stays bounded."""
        line: deque[tuple[AnyTask, Any, bool]] = deque()
        recent: deque[float] = deque(maxlen=2)
        left, self._was_refused = total, False
        while left or line:
            if line and (line[0][1].done() or not left or self._is_long(len(line))):
                task, future, was_sent = line.popleft()
                yield task, self._received(task, future) if was_sent else future.result()
                continue
            task, left = next(tasks), left - 1
            pace, may_send = min(recent, default=0.0), share and not self._was_refused
            if task.known is None and may_send and (sent := self._offered(task, left, pace)):
                line.append((task, sent, True))
                continue
            began, here = time.perf_counter(), Future[Any]()
            try:
                here.set_result(task.known or task.do())
            except Exception as error:
                # It waits its turn, since an earlier task may fail too.
                here.set_exception(error)
                left = 0
            line.append((task, here, False))
            if task.known is None and may_send:
                recent.append(time.perf_counter() - began)
                self._spent += recent[-1]
                self._call_in(task, left, min(recent))

    def _is_long(self, length: int) -> bool:
        if self._client is None:
            return length >= 8 * (len(self._workers) + 1)
        # If the scheduler is gone, Dask soon ends every job as lost.
        with suppress(Exception):
            return length >= 4 and length >= 3 * sum(self._client.nthreads().values())
        return True

    def _call_in(self, task: Task, left: int, pace: float) -> None:
        """Start as many workers as the work that is left would repay."""
        if self._client or self._spent < _TRIAL_SECONDS:
            return
        # Time already spent counts too: a caller that has mapped for long is likely to go on.
        repaid = int((self._spent + pace * left) / START_SECONDS) - 1
        wanted = min(repaid, left - 1, (self.count or cores() // task.cores) - 1)
        if wanted > len(self._workers) and self._fitting is None:
            # A worker needs no more than this process has needed for the same work.
            self._fitting = int(limits.usable_memory() // limits.peak_memory())
        while len(self._workers) < min(wanted, self._fitting or 0):
            pool = start_pool(1)
            self.callback(pool.shutdown, kill_workers=True)
            self._workers.append(_Worker(pool, pool.submit(_import, self._module)))

    def _offered(self, task: Task, left: int, pace: float) -> Any:
        """Its future, if a worker has room for it."""
        if self._client:
            return self._sent(task)
        ready = [one for one in self._workers if one.started.done() or pace > START_SECONDS]
        worker = min(ready, key=_Worker.load, default=None)
        # A second job keeps a worker busy while this process is, but at the end it would be late.
        if worker is None or not left or worker.load() >= (2 if left > len(ready) else 1):
            return None
        return self._sent(task, worker)

    def _sent(
        self, task: Task, worker: _Worker | None = None, refusal: Exception | None = None
    ) -> Any:
        try:
            job = task.packed(refusal)
            if worker:
                worker.jobs.append(worker.pool.submit(job))
                return worker.jobs[-1]
            assert self._client is not None
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                return self._client.submit(job, key=f"interp-{uuid.uuid4().hex}")
        except Exception as error:
            failed = Future[Any]()
            failed.set_exception(error)
            return failed

    def _received(self, task: Task, future: Any) -> Any:
        while True:
            is_remote = not isinstance(future, Future)
            if is_remote:
                wait_on_cluster(future.done, self._client, str(self.cluster))
            try:
                return future.result()
            except Exception as error:
                refusal = error
            if not is_remote:
                break
            future = self._sent(task, refusal=refusal)
        outcome = task.do()
        if self._client and not self._was_refused:
            message = f"This process does the work, since the cluster could not: {refusal}"
            warnings.warn(message, InterpWarning, stacklevel=2)
        self._was_refused = True
        return outcome


def _import(module: str) -> None:
    importlib.import_module(module)
