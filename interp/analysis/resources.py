"""The workers and the cache that analyses use. Within a block, all of them use the block's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

from interp.analysis import environment
from interp.analysis.cache_files import Cache
from interp.errors import UsageError
from interp.sharing import Workers
from interp.tasks.data import Dataset


@dataclass
class Resources:
    workers: Workers
    wants_cache: bool | None
    _digests: WeakKeyDictionary[Dataset, str] = field(default_factory=WeakKeyDictionary)

    @cached_property
    def cache(self) -> Cache | None:
        cache = None if self.wants_cache is False else Cache.of_user()
        return cache if cache and environment.is_as_imported() else None

    def digest(self, data: Dataset) -> str:
        """Taken once in a block. Between blocks, the caller may change the data in place."""
        if data not in self._digests:
            self._digests[data] = data.digest()
        return self._digests[data]


_current: ContextVar[Resources | None] = ContextVar("resources", default=None)


@contextmanager
def resources(
    workers: int | None = None, cluster: str | None = None, cache: bool | None = None
) -> Iterator[Resources]:
    """The arguments are `survey`'s. With none, those of the block around this one hold."""
    if cache is not None and not isinstance(cache, bool):
        raise UsageError(f"cache is True, False or None, not {cache!r}.")
    if (outer := _current.get()) and (workers, cluster, cache) == (None, None, None):
        yield outer
        return
    with Workers(workers, cluster, "interp.probes.registry") as team:
        token = _current.set(own := Resources(team, cache))
        try:
            yield own
        finally:
            _current.reset(token)


def alone() -> AbstractContextManager[Resources]:
    """For analyses within work that is itself shared out and kept: no workers, and no cache."""
    return resources(workers=1, cache=False)
