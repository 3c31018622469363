"""Which measurements are cached, and under what key.

A key is made of the weights, the data, the options, whatever else the probes declare, our own code,
the libraries and the device. The user's code is never inspected: its `version` stands for it.
"""

from __future__ import annotations

import inspect
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from interp.analysis import environment
from interp.analysis.probe import Probe
from interp.analysis.provenance import NoDigest, value_digest
from interp.analysis.resources import Resources
from interp.digests import file_digest
from interp.errors import InterpWarning, UsageError, warn
from interp.plugins import is_ours
from interp.runs.pretrained import FolderSeries, HubSeries
from interp.runs.run import Run
from interp.runs.series import Series

if TYPE_CHECKING:
    from interp.analysis.survey import SeriesRequest


class ResultCache:
    """The cached measurements for the checkpoints of one request."""

    def __init__(self, request: SeriesRequest, shared: Resources, is_by_default: bool) -> None:
        self.request = request
        self._shared = shared
        self._files = shared.cache if shared.wants_cache or is_by_default else None
        self._request_key: str | None = None
        self._named_files: list[str] = []
        self._weights: dict[Any, Any] = {}
        """For each step that was not found, what its checkpoint held when it was looked up."""

    def find(self, step: int | None) -> dict[str, Any] | None:
        """Return the fields of the checkpoint's `Measured`, if the cache has them."""
        if self._files is None:
            return None
        try:
            if self._request_key is None:
                self._named_files = self._digests_of_named_files()
                self._request_key = self._key_of_request()
            self._weights[step] = _weights_of(self.request.series, step)
        except NoDigest as reason:
            self._give_up(str(reason))
            return None
        except (UsageError, OSError):
            return None  # If the error matters, measuring will meet it again.
        found: dict[str, Any] | None = self._files.get(self._key(step))
        if found:
            del self._weights[step]
        return found

    def keep(self, measured: dict[str, Any]) -> None:
        """Store the fields of a `Measured`, unless its key would not say all that it rests on."""
        if self._files is None or (step := measured["step"]) not in self._weights:
            return
        if measured["read_undeclared"]:
            self._give_up("a probe uses its series beyond its `depends_on` and `other_checkpoints`")
        elif any(issubclass(category, InterpWarning) for _, category in measured["warned"]):
            # Work that is done once for a series warns once, but bears on the later steps too.
            self._give_up("measuring gave a warning")
        elif measured["machine"] == environment.machine() and self._is_as_keyed(step):
            self._files.put(self._key(step), measured | {"warned": []})

    def _is_as_keyed(self, step: int | None) -> bool:
        """False if the checkpoint or a named file has been rewritten since the key was made."""
        with suppress(UsageError, OSError, NoDigest):
            has_weights = self._weights[step] == _weights_of(self.request.series, step)
            return has_weights and self._named_files == self._digests_of_named_files()
        return False

    def _give_up(self, reason: str) -> None:
        self._files = None
        if self._shared.wants_cache:
            warn(f"The results are measured afresh and not cached: {reason}.")

    def _key(self, step: int | None) -> str:
        return value_digest([self._request_key, step, self._weights[step]])

    def _key_of_request(self) -> str:
        request = self.request
        series = request.series
        probes = [
            [
                _code_of(probe),
                vars(probe),
                probe.depends_on(series, request.steps),
                [
                    [step, _weights_of(other, step)]
                    for other, steps in probe.other_checkpoints(series)
                    for step in other.select(steps)
                ],
            ]
            for probe in request.probes
        ]
        data = series.dataset and self._shared.data_digest(series.dataset)
        how = [request.backend, request.threads, environment.program(), environment.machine()]
        return value_digest([probes, data, self._named_files, how])

    def _digests_of_named_files(self) -> list[str]:
        files = [file for probe in self.request.probes for file in probe.named_files().values()]
        if folders := [file for file in files if file.is_dir()]:
            raise NoDigest(f"an option names the folder {folders[0]}; name its files instead")
        return [file_digest(file) for file in files]


def _code_of(probe: Probe) -> list[Any]:
    """What stands for a probe's code in a key: its class's name, and for the user's its version."""
    kind = type(probe)
    if probe.is_built_in():
        return [kind.__module__, kind.__qualname__]
    if is_ours(kind):
        raise NoDigest("your own function has no `version`; put it in a Probe that declares one")
    # An inherited version doesn't count. One written with a type is a field, and so an option.
    if "version" not in {*vars(kind), *inspect.get_annotations(kind)}:
        raise NoDigest(f"{kind.__name__} declares no `version`; add `version = 1` to the class")
    # Two scripts, or two notebooks in different folders, may use one name for different probes.
    home = getattr(sys.modules.get(kind.__module__), "__file__", None) or os.getcwd()
    versions = [vars(base).get("version") for base in kind.__mro__]
    return [os.path.abspath(home), kind.__qualname__, versions, probe.__pydantic_private__]


def _weights_of(series: Series, step: int | None) -> list[Any]:
    """What identifies the model of one checkpoint, found without building that model."""
    if type(series) is Run:
        return [series.spec.model_dump(), series.record.get("parameters"), series.digest(step)]
    if type(series) in (FolderSeries, HubSeries):
        return series.content(step)  # type: ignore[attr-defined]
    raise NoDigest("a model in memory may carry your hooks, so only stored models are cached")
