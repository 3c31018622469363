"""One map, in three places: in this process, in local ones, or on a Dask cluster.

Each applies a function to some items, and yields each item's index with its result as it ends.
"""

from __future__ import annotations

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import suppress
from typing import Any, TypeVar

import loky

from interp.errors import InterpWarning, Interrupted, UsageError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_RESTARTS = 3


def map_locally(
    function: Callable[[Item], Outcome], items: Iterable[Item], workers: int
) -> Iterator[tuple[int, Outcome]]:
    """In single-threaded processes. With one worker, none is started."""
    left = dict(enumerate(items))
    if (count := min(workers, len(left))) <= 1:
        yield from ((index, function(item)) for index, item in left.items())
        return
    for _ in range(_RESTARTS):
        pool = start_pool(count)
        try:
            futures = {pool.submit(function, item): index for index, item in left.items()}
            for future in as_completed(futures):
                yield futures[future], future.result()
                del left[futures[future]]
            return
        except BrokenExecutor:
            continue
        finally:
            pool.shutdown(kill_workers=True)
    raise Interrupted(
        "Workers keep being killed, perhaps for lack of memory. Run it again with fewer --workers; "
        "it goes on from here."
    )


def cores() -> int:
    """Those that this process may use."""
    return int(loky.cpu_count())


def start_pool(count: int) -> Any:
    """Single-threaded processes that end with this one. They never import the user's script."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    return loky.ProcessPoolExecutor(
        count, initializer=_follow, initargs=(os.getpid(),), env=threads
    )


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, so that no orphan holds a run."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def map_on_cluster(
    function: Callable[[Item], Outcome], items: Iterable[Item], address: str
) -> Iterator[tuple[int, Outcome | Exception]]:
    """An item that fails, or that the cluster loses, yields its error."""
    with cluster_client(address) as client:
        sent = {client.submit(function, item, pure=False): i for i, item in enumerate(items)}
        ended = dask_distributed().as_completed(list(sent), loop=client.loop)
        while sent:
            wait_on_cluster(ended.has_ready, client, address)
            index = sent.pop(future := next(ended))
            try:
                outcome = future.result()
            except Exception as error:
                outcome = error
            future.release()
            yield index, outcome


def cluster_client(address: str) -> Any:
    try:
        return dask_distributed().Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"No Dask scheduler answers at {address}; check the address.") from error


def dask_distributed() -> Any:
    try:
        import distributed
    except ImportError as error:
        message = "--cluster needs Dask: install interp with its `cluster` extra."
        raise UsageError(message) from error
    return distributed


def wait_on_cluster(has_ended: Callable[[], bool], client: Any, address: str) -> None:
    """Wait for a job to end, for as long as it takes: a queue may bring its workers hours later."""
    has_warned = False
    while not has_ended():
        # If the scheduler itself is gone, Dask soon ends every job as lost.
        is_empty = False
        with suppress(Exception):
            is_empty = not client.nthreads()
        if is_empty and not has_warned:
            message = (
                f"The cluster at {address} has no workers. The work waits for some to join; "
                "Ctrl-C stops it, and loses nothing."
            )
            warnings.warn(message, InterpWarning, stacklevel=2)
        has_warned = is_empty
        time.sleep(0.2)
