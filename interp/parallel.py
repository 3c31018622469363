"""One ordered map over jobs: in this process, in local worker processes, or on a Dask cluster."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol, TypeVar

import cloudpickle

from interp import limits
from interp.errors import UsageError, warn
from interp.plugins import is_users_module

START_SECONDS = 2.0
"""About how long a new worker takes to import PyTorch."""
TRIAL_SECONDS = 0.5
"""How long this process works before its pace counts, since first calls are slow."""
_ATTEMPTS = 3
"""How often a long job is tried, if its worker is killed each time."""
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**26)}
"""Has glibc keep up to 64 MB of a worker's freed memory, so that its next job finds it mapped."""


class Job(Protocol):
    """A piece of work that can be done in this process or in another."""

    @property
    def may_leave(self) -> bool:
        """Whether the job may be sent to another process."""

    def run(self) -> Any:
        """Do the job in this process, and return its outcome."""

    def pack(self) -> tuple[Callable[[bytes], Any], bytes]:
        """Return a function that does the job in a worker, and the bytes to call it with.

        Consecutive jobs may share their bytes, which a cluster is then sent only once.
        """

    def receive(self, returned: Any) -> Any:
        """Return the outcome, given what a worker returned.

        This is called as soon as a job ends on a cluster, also out of turn, so it may save work.
        """

    def recover(self, error: Exception) -> Any:
        """Return the outcome of a job that could not be sent, or that failed in a worker."""


AnyJob = TypeVar("AnyJob", bound=Job)


@dataclass
class _Started:
    """A job that is under way, with its future."""

    job: Job
    future: Any
    is_away: bool
    """Whether the future is still that of a worker, and not yet the job's outcome."""
    retries: int = 0
    """How many more times the job may be sent, if its worker is killed."""

    def collect(self) -> None:
        """Wait for the worker, and turn what it returned or raised into the job's outcome."""
        returned = _attempt(self.future.result)
        if isinstance(error := returned.exception(), Exception):
            self.future = _attempt(lambda: self.job.recover(error))
        else:
            self.future = _attempt(lambda: self.job.receive(returned.result()))
        self.is_away = False


def cores() -> int:
    """The number of cores that this process may use."""
    from loky import cpu_count  # Most commands start no worker, and so never import loky.

    return int(cpu_count())


class Workers(ExitStack):
    """Up to `count` local processes, or a Dask cluster. Leaving the `with` block ends them."""

    def __init__(self, count: int | None = None, cluster: str | None = None) -> None:
        super().__init__()
        if count is not None and (type(count) is not int or count < 1):
            raise UsageError(f"--workers can't be {count!r}; it must be a number, at least 1.")
        if count is not None and cluster is not None:
            raise UsageError("--workers counts local processes; give it or --cluster, not both.")
        self.count = count
        self.cluster = cluster
        self._client = None if cluster is None else self.enter_context(_connect(cluster))
        self._on_cluster: tuple[bytes | None, Any] = (None, None)
        """The bytes that were last sent to the cluster, and their future there."""
        self._local: list[_LocalWorker] = []
        self._seconds_worked = 0.0
        self.expects_much_work = False
        """Set this to start one worker with the first job that may leave, and not after a trial."""

    def map(
        self, jobs: Iterable[AnyJob], total: int, are_long: bool = False
    ) -> Iterator[tuple[AnyJob, Any]]:
        """Yield each of the `total` jobs with its outcome, in order.

        Short jobs begin in this process, which starts workers only once its pace shows that they
        would save time, and then works beside them. Jobs that `are_long` all go to workers.
        """
        started: deque[_Started] = deque()
        recent_seconds: deque[float] = deque(maxlen=2)
        for index, job in enumerate(jobs):
            jobs_left = total - index - 1
            if job.may_leave and self._client:
                started.append(self._send(job, None))
            elif job.may_leave and are_long and min(total, self.count or cores()) > 1:
                started.append(self._send(job, self._wait_for_worker(), _ATTEMPTS - 1))
            elif job.may_leave and (worker := self._free_worker(jobs_left, recent_seconds)):
                started.append(self._send(job, worker))
            else:
                if job.may_leave and self.expects_much_work:
                    self.expects_much_work = False
                    self._start_workers(min(2, self.count or cores()))
                began = time.perf_counter()
                started.append(_Started(job, _attempt(job.run), is_away=False))
                if started[-1].future.exception():
                    break  # The error waits its turn, since an earlier job may fail too.
                if job.may_leave and not are_long:
                    recent_seconds.append(time.perf_counter() - began)
                    self._seconds_worked += recent_seconds[-1]
                    self._start_workers_that_pay(jobs_left, min(recent_seconds))
            most_ahead = total + 1 if are_long else self._most_ahead()
            while started and (started[0].future.done() or len(started) >= most_ahead):
                yield self._first_outcome(started)
        while started:
            yield self._first_outcome(started)

    def _most_ahead(self) -> int:
        """How many short jobs may be under way at once, which bounds the memory that they hold."""
        return 8 * (1 + (self._cluster_threads() or len(self._local)))

    def _start_workers_that_pay(self, jobs_left: int, seconds_each: float) -> None:
        if self._seconds_worked < TRIAL_SECONDS:
            return
        # Time already spent counts too: a caller that has mapped for long is likely to go on.
        worthwhile = int((self._seconds_worked + seconds_each * jobs_left) / START_SECONDS)
        self._start_workers(min(worthwhile, jobs_left, self.count or cores()))

    def _start_workers(self, processes: int) -> None:
        """Start workers until there are this many `processes` with this one, if memory allows."""
        # A worker needs no more memory than this process has needed for the same work.
        missing = processes - 1 - len(self._local)
        if missing > 0:
            starting = sum(not worker.ready.done() for worker in self._local)
            fitting = int(limits.usable_memory() // limits.peak_memory()) - starting
            self._local += [_LocalWorker(self) for _ in range(min(missing, fitting))]

    def _free_worker(self, jobs_left: int, recent_seconds: Iterable[float]) -> _LocalWorker | None:
        """A worker that would finish a short job sooner than this process would, if any would."""
        is_worth_a_wait = min(recent_seconds, default=0.0) > START_SECONDS
        ready = [worker for worker in self._local if worker.ready.done() or is_worth_a_wait]
        worker = min(ready, key=lambda worker: len(worker.unfinished()), default=None)
        # A second job keeps a worker busy while this process is, but near the end it would be late.
        room = 2 if jobs_left > len(ready) else min(jobs_left, 1)
        return worker if worker and len(worker.unfinished()) < room else None

    def _wait_for_worker(self) -> _LocalWorker:
        """An idle worker for a long job. One is started if `count` allows, or else waited for."""
        while True:
            futures = [future for worker in self._local for future in worker.unfinished()]
            if idle := next((worker for worker in self._local if not worker.unfinished()), None):
                if not idle.was_killed():
                    return idle
                self._local.remove(idle)
            elif len(self._local) < (self.count or cores()):
                self._local.append(_LocalWorker(self))
            else:
                wait(futures, return_when=FIRST_COMPLETED)

    def _send(self, job: Job, worker: _LocalWorker | None, retries: int = 0) -> _Started:
        """Give the job to a local worker, or else to the cluster."""

        def submit() -> Any:
            function, content = job.pack()
            if worker:
                return worker.submit(function, content)
            assert self._client is not None
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                if content is not self._on_cluster[0]:
                    self._on_cluster = (content, self._client.submit(bytes, content, pure=False))
                return self._client.submit(function, self._on_cluster[1], pure=False)

        sent = _attempt(submit)
        return _Started(job, sent if sent.exception() else sent.result(), True, retries)

    def _first_outcome(self, started: deque[_Started]) -> tuple[Any, Any]:
        """Wait for the first of the `started` jobs, remove it, and return it with its outcome."""
        has_warned = False
        # A cluster's queue may bring its workers hours later, so there is no time limit.
        while self._client and not started[0].future.done():
            for later in started:
                if later.is_away and later.future.done():
                    later.collect()
            if not has_warned and self._cluster_threads() == 0:
                has_warned = True
                warn(
                    f"The cluster at {self.cluster} has no workers. The work waits for some to "
                    "join; Ctrl-C stops it, and loses nothing."
                )
            time.sleep(0.1)
        first = started.popleft()
        while first.retries and isinstance(first.future.exception(), BrokenExecutor):
            first = self._send(first.job, self._wait_for_worker(), first.retries - 1)
        if first.is_away:
            first.collect()
        return first.job, first.future.result()

    def _cluster_threads(self) -> int | None:
        """None without a cluster, or if its scheduler is gone. Dask then ends each job as lost."""
        with suppress(Exception):
            return sum(self._client.nthreads().values()) if self._client else None
        return None


class _LocalWorker:
    """One single-threaded process. It never imports the user's script, which so needs no guard."""

    def __init__(self, owner: ExitStack) -> None:
        from loky import ProcessPoolExecutor

        one_thread = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
        self._pool = ProcessPoolExecutor(
            1, initializer=_end_with_parent, initargs=(os.getpid(),), env=one_thread | KEEP_MEMORY
        )
        owner.callback(self._pool.shutdown, kill_workers=True)
        self.ready: Future[None] = self._pool.submit(_import_torch)
        self._futures: list[Future[Any]] = []

    def submit(self, function: Callable[[bytes], Any], content: bytes) -> Future[Any]:
        sent = _attempt(lambda: self._pool.submit(function, content))
        self._futures = [*self.unfinished(), sent if sent.exception() else sent.result()]
        return self._futures[-1]

    def unfinished(self) -> list[Future[Any]]:
        return [future for future in self._futures if not future.done()]

    def was_killed(self) -> bool:
        """Whether the process died during its latest job."""
        latest = self._futures[-1:]
        return any(one.done() and isinstance(one.exception(), BrokenExecutor) for one in latest)


def _import_torch() -> None:
    import torch  # noqa: F401


def _end_with_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and exit when it does, so that no orphan keeps a run locked."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    limits.collect_garbage_less_often()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def _attempt(function: Callable[[], Any]) -> Future[Any]:
    """Call the function now, and return a future that holds its result or its error."""
    future: Future[Any] = Future()
    try:
        future.set_result(function())
    except Exception as error:
        future.set_exception(error)
    return future


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        message = "--cluster needs Dask: install interp with its `cluster` extra."
        raise UsageError(message) from error
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"No Dask scheduler answers at {address}; check the address.") from error


@contextmanager
def users_modules_by_value() -> Iterator[None]:
    """Have cloudpickle copy the user's modules, which a worker may lack or may find edited."""
    with ExitStack() as stack:
        registered = cloudpickle.list_registry_pickle_by_value()
        for name, module in list(sys.modules.items()):
            is_plain = type(module) is ModuleType and module.__name__ == name
            if is_plain and name not in registered and is_users_module(module):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
