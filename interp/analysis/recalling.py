"""Measurements in the cache, under keys made of everything that they depend on.

A checkpoint's key has its model, its data, the probes and the environment. If a probe looked
further, that key holds only a mark, and the measurement lies under one that has the whole series.
"""

from __future__ import annotations

import os
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from interp.analysis import environment
from interp.analysis.cache_files import Cache
from interp.analysis.contents import Contents, UnknownContent, model_content
from interp.analysis.measuring import Measured, Sweep
from interp.analysis.memo import Warned
from interp.analysis.resources import Resources
from interp.authorship import patches
from interp.errors import InterpWarning, UsageError
from interp.reads import checksum
from interp.runs.pretrained import Pretrained
from interp.runs.run import Run

_SEE_THE_SERIES = "series"


@dataclass(frozen=True)
class Key:
    text: str
    step: int | None
    model: Any
    """What the checkpoint held when the key was made. It may change before it is measured."""


class Recall:
    """The cache, as one sweep uses it."""

    def __init__(self, sweep: Sweep, cache: Cache, shared: Resources) -> None:
        self._sweep, self._cache, self._shared = sweep, cache, shared
        self._is_asked_for = shared.wants_cache is True
        self._contents = Contents(reads_code=self._is_asked_for)
        self._is_usable = self._is_asked_for or all(one.is_built_in() for one in sweep.probes)
        self._checksums: dict[str, str | None] = {}
        self._folder = Contents()
        """Notices a change to the run, which matters where other checkpoints are read."""
        if isinstance(sweep.series, Run):
            self._folder.watch(sweep.series.path)

    def find(self, step: int | None) -> tuple[Key | None, Measured | None]:
        """The checkpoint's key, if it can have one, and what is kept under it."""
        if not self._is_usable:
            return None, None
        try:
            series, common = self._sweep.series, self._common
            model = model_content(series, step)
            digest = Contents(self._is_asked_for).digest([common, step, model])
            key = Key(digest, step, model)
            if (kept := self._cache.get(key.text)) == _SEE_THE_SERIES:
                kept = self._cache.get(self._with_series(key))
            is_current = kept is not None and all(map(self._is_as_read, kept["opened"].items()))
            return key, _from_stored(kept) if is_current else None
        except UnknownContent as error:
            self._give_up(error)
        except UsageError:
            pass  # If it matters, measuring will meet it again, in its turn.
        return None, None

    def keep(self, key: Key, measured: Measured) -> None:
        if measured.is_foreign or not self._is_usable or not self._is_of(key, measured):
            return
        try:
            place = self._with_series(key) if measured.read_series else key.text
        except (UnknownContent, UsageError) as error:
            self._give_up(error)
            return
        if self._contents.is_unchanged():
            self._cache.put(place, _as_stored(measured))
            if measured.read_series:
                self._cache.put(key.text, _SEE_THE_SERIES)

    def _is_of(self, key: Key, measured: Measured) -> bool:
        """Whether the model that was measured is the one that the key names."""
        series = self._sweep.series
        if isinstance(series, Run):
            return bool(key.model[1] == measured.digest)
        if not isinstance(series, Pretrained):
            return True
        with suppress(UsageError):
            return bool(series.content(key.step) == key.model)
        return False

    def _is_as_read(self, file: tuple[str, str]) -> bool:
        name, recorded = file
        with suppress(OSError):
            if name not in self._checksums:
                self._checksums[name] = checksum(Path(name)) if os.path.isfile(name) else None
        return self._checksums.get(name) == recorded

    def _give_up(self, error: Exception) -> None:
        self._is_usable = False
        if self._is_asked_for:
            warnings.warn(f"The results are not cached: {error}.", InterpWarning, stacklevel=2)

    @cached_property
    def _common(self) -> str:
        sweep, series = self._sweep, self._sweep.series
        declared = [probe.depends_on(series, sweep.steps) for probe in sweep.probes]
        if any(one is not None for one in declared):
            self._contents.stamps |= self._folder.stamps
        data = series.dataset and self._shared.digest(series.dataset)
        around = [environment.code_digest(), environment.torch_settings(), environment.machine()]
        how = [list(sweep.probes), declared, sweep.backend, sweep.threads, patches()]
        parameters = repr(series.record.get("parameters")).encode()
        # The user's own code may open files by relative names.
        here = os.getcwd() if sweep.notes_files else None
        return self._contents.digest([data, how, parameters, repr([around, here]).encode()])

    def _with_series(self, key: Key) -> str:
        return Contents().digest([key.text, self._series])

    @cached_property
    def _series(self) -> str:
        # A probe has read the folder already, so what counts is how it stood before that.
        self._contents.stamps |= self._folder.stamps
        return self._contents.digest([self._sweep.series, self._sweep.steps])


def _as_stored(measured: Measured) -> dict[str, Any]:
    warned = [
        [one.message, one.category.__module__, one.category.__name__, one.file, one.line]
        for one in measured.warned
    ]
    return vars(measured) | {"warned": warned}


def _from_stored(stored: Any) -> Measured | None:
    """None if a warning's class is not imported: nothing is imported on a file's word."""
    warned = []
    for message, module, name, file, line in stored["warned"]:
        category = getattr(sys.modules.get(module), name, None)
        if not (isinstance(category, type) and issubclass(category, Warning)):
            return None
        warned.append(Warned(message, category, file, line))
    return Measured(**stored | {"warned": warned})
