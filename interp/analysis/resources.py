"""The workers and the cache that the analyses within one `with` block share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

from interp.analysis import environment
from interp.analysis.cache_files import CacheFiles
from interp.errors import UsageError
from interp.parallel import Workers
from interp.tasks.data import Dataset


@dataclass
class Resources:
    workers: Workers
    wants_cache: bool | None
    _data_digests: WeakKeyDictionary[Dataset, str] = field(default_factory=WeakKeyDictionary)

    @cached_property
    def cache(self) -> CacheFiles | None:
        """None if the cache is off, or if the code on disk is no longer the code that runs."""
        cache = None if self.wants_cache is False else CacheFiles.of_user()
        return cache if cache and environment.is_as_imported() else None

    def data_digest(self, data: Dataset) -> str:
        """The digest is taken once in a block. Between blocks the data may be changed in place."""
        if data not in self._data_digests:
            self._data_digests[data] = data.digest()
        return self._data_digests[data]


_current: ContextVar[Resources | None] = ContextVar("resources", default=None)


@contextmanager
def resources(
    workers: int | None = None, cluster: str | None = None, cache: bool | None = None
) -> Iterator[Resources]:
    """Open a block with `survey`'s arguments. With none given, an enclosing block's are used."""
    if cache is not None and not isinstance(cache, bool):
        raise UsageError(f"cache is True, False or None, not {cache!r}.")
    if (outer := _current.get()) and (workers, cluster, cache) == (None, None, None):
        yield outer
        return
    with Workers(workers, cluster) as team:
        token = _current.set(own := Resources(team, cache))
        try:
            yield own
        finally:
            _current.reset(token)


def without_workers_or_cache() -> AbstractContextManager[Resources]:
    """A block for analyses inside work that is itself already shared out and stored."""
    return resources(workers=1, cache=False)
