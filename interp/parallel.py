"""One ordered map over jobs: in this process, in local worker processes, or on a Dask cluster."""

from __future__ import annotations

import os
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from importlib import import_module
from queue import Empty, SimpleQueue
from typing import Any

from interp import limits, sending
from interp.errors import UsageError, warn

START_SECONDS = 2.0
"""About how long a new worker takes to import PyTorch."""
TRIAL_SECONDS = 0.5
"""How long this process works before its pace counts, since first calls are slow."""
_ATTEMPTS = 3
"""How often a long job is tried, if its worker is killed each time."""
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**26)}
"""Has glibc keep up to 64 MB of a worker's freed memory, so that its next job finds it mapped."""


@dataclass
class Job:
    """A piece of work, which is either `run()` here or `remote(*arguments())` in a worker."""

    run: Callable[[], Any]
    remote: Callable[..., Any] | None = None
    """If this is None, the job runs in this process. If consecutive jobs have the same function
    here, it is pickled only once, together with its `files`."""
    arguments: Callable[[], tuple[Any, ...]] = tuple
    files: Callable[[], sending.Files] = dict
    """Returns the files that `remote` reads, of which a cluster's worker gets copies."""
    receive: Callable[[Any], Any] = lambda returned: returned
    """Turns what `remote` returned into the outcome. It is called even while earlier jobs are
    still running, so that finished work can be stored at once."""
    recover: Callable[[BaseException], Any] | None = None
    """Gives the outcome if `remote` fails. By default the job is then done in this process."""


@dataclass
class _Started:
    job: Job
    returned: SimpleQueue[tuple[_Started, Future[Any]]]
    """The queue into which the job is put, with its future, when a worker has ended it."""
    attempts: int = 0
    outcome: Future[Any] = field(default_factory=Future)


def cores() -> int:
    """Return the number of cores that this process may use."""
    return int(import_module("loky").cpu_count())  # Most commands never need to import loky.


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
        self.expects_much_work = False
        """If true, one worker is started at once, without first timing a job."""
        self._client = None if cluster is None else self.enter_context(_connect(cluster))
        self._local: dict[Executor, list[Future[Any]]] = {}
        """Each local worker's futures. The first is done once it has started; the rest are jobs."""
        self._sent: tuple[Any, Any] = (None, None)
        """The latest `Job.remote`, and its pickle, or the future of that pickle on the cluster."""
        self._failed: Any = None
        """The latest `Job.remote` that a worker could not do. It is not sent again."""
        self._seconds_worked = 0.0
        self._recent_seconds: deque[float] = deque(maxlen=2)

    def map(self, jobs: Iterable[Job], total: int, are_long: bool = False) -> Iterator[Any]:
        """Yield the outcome of each of the `total` jobs, in order.

        Short jobs begin in this process, which starts workers only once its pace shows that they
        would save time, and then works beside them. Jobs that `are_long` all go to workers.
        """
        started: deque[_Started] = deque()
        returned: SimpleQueue[tuple[_Started, Future[Any]]] = SimpleQueue()
        self._recent_seconds.clear()
        for index, job in enumerate(jobs):
            started.append(latest := _Started(job, returned))
            may_leave = job.remote is not None and job.remote is not self._failed
            if may_leave and (self._client or (are_long and min(total, self._most()) > 1)):
                self._send(latest)
            elif may_leave and (worker := self._free_worker(total - index - 1)):
                self._send(latest, worker)
            else:
                self._run_here(latest, total - index - 1, may_leave and not are_long)
                if latest.outcome.exception():
                    break  # The error waits its turn, since an earlier job may fail too.
            # Few short jobs are under way at once, which bounds the memory that they hold.
            ahead = total if are_long else 8 * (1 + (self._cluster_threads() or len(self._local)))
            yield from self._outcomes(started, ahead)
        yield from self._outcomes(started, 0)

    def _outcomes(self, started: deque[_Started], most_left: int) -> Iterator[Any]:
        """Yield finished outcomes in order, and block until at most `most_left` jobs remain."""
        has_warned = False
        while started:
            if started[0].outcome.done():
                yield started.popleft().outcome.result()
                continue
            try:
                self._collect(*started[0].returned.get(len(started) > most_left, timeout=1))
            except Empty:
                if len(started) <= most_left:
                    return
                # A cluster's queue may bring its workers hours later, so there is no time limit.
                if not has_warned and self._cluster_threads() == 0:
                    has_warned = True
                    warn(
                        f"The cluster at {self.cluster} has no workers. The work waits for some "
                        "to join; Ctrl-C stops it, and loses nothing."
                    )

    def _run_here(self, one: _Started, jobs_left: int, may_start_workers: bool) -> None:
        if may_start_workers and self.expects_much_work:
            self._start_workers(2)
        began = time.perf_counter()
        one.outcome = _attempt(one.job.run)
        if may_start_workers and not one.outcome.exception():
            self._recent_seconds.append(time.perf_counter() - began)
            self._seconds_worked += self._recent_seconds[-1]
            # Time already spent counts too: a caller that has mapped for long is likely to go on.
            seconds = self._seconds_worked + min(self._recent_seconds) * jobs_left
            if self._seconds_worked >= TRIAL_SECONDS:
                self._start_workers(min(int(seconds / START_SECONDS), jobs_left))

    def _send(self, one: _Started, worker: Executor | None = None) -> None:
        """Give a job to the cluster, to this local `worker`, or to the next that is idle."""
        one.attempts += 1
        try:
            future = self._submit(one.job, worker)
        except Exception as error:
            future = Future()
            future.set_exception(error)
        future.add_done_callback(lambda ended: one.returned.put((one, ended)))

    def _submit(self, job: Job, worker: Executor | None) -> Future[Any]:
        assert job.remote is not None
        if job.remote is not self._sent[0]:
            files = job.files() if self._client else {}
            self._sent = (job.remote, sending.packed(job.remote, files))
        arguments = job.arguments()
        if self._client:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                if isinstance(self._sent[1], bytes):
                    self._sent = (job.remote, self._client.submit(bytes, self._sent[1], pure=False))
                cluster: Executor = self._client.get_executor(pure=False)
                return cluster.submit(sending.call, self._sent[1], *arguments)
        worker = worker or self._idle_worker()
        self._local[worker][1:] = self._unfinished(worker)
        self._local[worker].append(worker.submit(sending.call, self._sent[1], *arguments))
        return self._local[worker][-1]

    def _collect(self, one: _Started, future: Future[Any]) -> None:
        """Turn what a worker returned or raised into the job's outcome."""
        job = one.job
        if (error := _attempt(future.result).exception()) is None:
            one.outcome = _attempt(lambda: job.receive(future.result()))
        elif job.recover is None:
            # Here a mistake of the user's is raised just as it is without workers.
            one.outcome = _attempt(job.run)
            if self._client and job.remote is not self._failed and not one.outcome.exception():
                reason = str(error) or type(error).__name__
                warn(f"This process does the work, since the cluster could not: {reason}")
            self._failed = job.remote
        elif isinstance(error, BrokenExecutor) and one.attempts < _ATTEMPTS:
            self._send(one)
        else:
            one.outcome.set_result(job.recover(error))

    def _most(self) -> int:
        return self.count or cores()

    def _start_workers(self, processes: int) -> None:
        """Start workers until there are this many `processes` with this one, if memory allows."""
        if processes > 1 and (missing := min(processes, self._most()) - 1 - len(self._local)) > 0:
            # A worker needs no more memory than this process has needed for the same work.
            starting = sum(not futures[0].done() for futures in self._local.values())
            fitting = int(limits.usable_memory() // limits.peak_memory()) - starting
            for _ in range(min(missing, fitting)):
                self._start_worker()

    def _start_worker(self) -> None:
        """Start one single-threaded process. It never imports the user's script."""
        variables = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
        # Otherwise loky takes a late import of TransformerLens for a leak, and restarts the worker.
        variables |= KEEP_MEMORY | {"LOKY_MAX_MEMORY_LEAK_SIZE": "2e9"}
        worker = import_module("loky").ProcessPoolExecutor(
            1, initializer=_prepare_worker, initargs=(os.getpid(),), env=variables
        )
        self.callback(worker.shutdown, kill_workers=True)
        self._local[worker] = [worker.submit(int)]

    def _unfinished(self, worker: Executor) -> list[Future[Any]]:
        return [future for future in self._local[worker][1:] if not future.done()]

    def _free_worker(self, jobs_left: int) -> Executor | None:
        """Return a worker that would finish a short job sooner than this process, if any would."""
        is_worth_a_wait = min(self._recent_seconds, default=0.0) > START_SECONDS
        ready = [one for one, (start, *_) in self._local.items() if start.done() or is_worth_a_wait]
        worker = min(ready, key=lambda one: len(self._unfinished(one)), default=None)
        # A second job keeps a worker busy while this process is, but near the end it would be late.
        room = 2 if jobs_left > len(ready) else min(jobs_left, 1)
        return worker if worker and len(self._unfinished(worker)) < room else None

    def _idle_worker(self) -> Executor:
        """Return an idle worker for a long job. One is started if `count` allows, or waited for."""
        while True:
            futures = [future for worker in self._local for future in self._unfinished(worker)]
            if idle := next((one for one in self._local if not self._unfinished(one)), None):
                with suppress(BrokenExecutor):  # A worker that was killed refuses all work.
                    idle.submit(int)
                    return idle
                del self._local[idle]
            elif len(self._local) < self._most():
                self._start_worker()
            else:
                wait(futures, return_when=FIRST_COMPLETED)

    def _cluster_threads(self) -> int | None:
        """None without a cluster, or if its scheduler is gone. Dask then ends each job as lost."""
        with suppress(Exception):
            return sum(self._client.nthreads().values()) if self._client else None
        return None


def _prepare_worker(parent: int) -> None:
    """Leave Ctrl-C to the parent, and exit when it does, so that no orphan keeps a run locked."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    limits.collect_garbage_less_often()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
    import_module("torch")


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
        return import_module("distributed").Client(address, timeout=10, set_as_default=False)
    except ImportError as error:
        message = "--cluster needs Dask: install interp with its `cluster` extra."
        raise UsageError(message) from error
    except (OSError, ValueError) as error:
        raise UsageError(f"No Dask scheduler answers at {address}; check the address.") from error
