"""A checkpoint's measurement in another process, which on a cluster shares no disk with us."""

from __future__ import annotations

import io
import os
import sys
import tempfile
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import cloudpickle
import torch

from interp.analysis import environment
from interp.analysis.measuring import Measured, Sweep
from interp.analysis.memo import Memo, Remarks
from interp.analysis.probe import Probe
from interp.analysis.provenance import names_data
from interp.authorship import is_the_users, patches
from interp.errors import UsageError
from interp.models.weights.state_dict import Weights
from interp.runs.run import Run
from interp.runs.series import Series, Steps

Place = tuple[Path, int]
"""A run's folder, and a step."""
_MOST_EXTRA = 8
"""Checkpoints that go along with each one, since its probes read them too."""


class Unsent(Exception):
    """A worker's request for another checkpoint. Its one argument is a `Place`."""


class _Lacking(BaseException):
    """The same within a probe, where an `except Exception` must not catch it."""


@dataclass(frozen=True)
class _Order:
    """What all the checkpoints of a sweep share."""

    name: str
    sweep: bytes
    files: dict[str, bytes]
    """Those of examples and pairs, by the names that the options give them."""
    program: list[Any]
    machine: list[Any]
    has_gradients: bool


class Sender:
    """Packs the checkpoints of one sweep."""

    def __init__(self, sweep: Sweep, shares_disk: bool) -> None:
        self._sweep, self._shares_disk = sweep, shares_disk
        self._runs: dict[Path, Run] = {}
        self._extra: set[Place] = set()

    def packed(self, step: int, refusal: Exception | None) -> Callable[[], Measured]:
        order = self._order
        if isinstance(refusal, Unsent) and len(self._extra) < _MOST_EXTRA:
            self._extra.add(refusal.args[0])
        elif isinstance(refusal, Unsent):
            raise UsageError("the probe reads too many other checkpoints.")
        elif refusal:
            raise refusal
        if self._shares_disk:
            return partial(_measure, order, step, None)
        assert isinstance(self._sweep.series, Run)
        places = {(self._sweep.series.path.resolve(), step), *self._extra}
        weights = {(path, at): self._runs[path].stored(at) for path, at in places}
        return partial(_measure, order, step, weights)

    @cached_property
    def _order(self) -> _Order:
        if not environment.is_as_imported():
            raise UsageError("interp or a library has changed on disk since it was imported.")
        if patches():
            raise UsageError("patches to a library, and global hooks, hold only here.")
        sweep, buffer = replace(self._sweep, of_series=Memo(), remarks=Remarks()), io.BytesIO()
        is_ours = all(probe.is_built_in() for probe in sweep.probes)
        with nullcontext() if is_ours else own_modules_by_value():
            _Pickler(buffer, self._runs).dump(sweep)
        files = {}
        for name in (name for probe in sweep.probes for name in _data_names(probe).values()):
            if os.path.isfile(path := os.path.expanduser(name)):
                files[name] = Path(path).read_bytes()
            elif os.path.exists(path) and not os.path.isdir(path):
                raise UsageError(f"{name} can be read only once.")
        here = (_program(), environment.machine(), torch.is_grad_enabled())
        return _Order(uuid.uuid4().hex, buffer.getvalue(), files, *here)


class _Pickler(cloudpickle.Pickler):
    """Sends a run as this process has read it, though training may have gone on since."""

    def __init__(self, file: io.BytesIO, runs: dict[Path, Run]) -> None:
        super().__init__(file)
        self._runs = runs

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Series):
            return super().reducer_override(value)
        if type(value) is not Run:
            raise UsageError("only stored runs are sent, not models in memory or Hugging Face's.")
        self._runs[path := value.path.resolve()] = value
        read = {name: getattr(value, name) for name in ("steps", "dataset", "history")}
        return object.__new__, (_SentRun,), vars(value) | read | {"path": path}


@contextmanager
def own_modules_by_value() -> Iterator[None]:
    """A worker may not find the user's modules, or find them edited since we imported them."""
    with ExitStack() as stack:
        known = cloudpickle.list_registry_pickle_by_value()
        for name, module in list(sys.modules.items()):
            is_plain = type(module) is ModuleType and module.__name__ == name
            if is_plain and name not in known and is_the_users(module):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _data_names(probe: Probe) -> dict[str, str]:
    """Its options that may name a file of examples or pairs."""
    named = {k: v for k, v in vars(probe).items() if isinstance(v, str | os.PathLike)}
    return {key: os.fspath(value) for key, value in named.items() if names_data(key)}


def _program() -> list[Any]:
    return [
        environment.is_as_imported() and environment.code_digest(),
        environment.torch_settings(),
    ]


# What follows runs in the worker.


class _SentRun(Run):
    carried: ClassVar[dict[Place, Weights] | None] = None
    """The weights that came with the job, unless the disk is shared."""

    def stored(self, step: Steps = None) -> Weights:
        if self.carried is None:
            return super().stored(step)
        if (place := (self.path, self.one_step(step))) not in self.carried:
            raise _Lacking(place)
        return {name: tensor.clone() for name, tensor in self.carried[place].items()}


@dataclass
class _Desk:
    """A worker keeps its latest sweep, so that what holds for a series is worked out once."""

    name: str = ""
    sweep: Any = None
    folder: ExitStack = field(default_factory=ExitStack)

    def take(self, order: _Order) -> Sweep:
        if order.name != self.name:
            if _program() != order.program:
                raise UsageError("its workers have another version of interp, or other settings.")
            self.name = ""
            self.folder.close()
            self.sweep = cloudpickle.loads(order.sweep)
            moved = {name: self._place(name, content) for name, content in order.files.items()}
            self.sweep.probes = [_with_files(probe, moved) for probe in self.sweep.probes]
            self.name = order.name
        return self.sweep

    def _place(self, name: str, content: bytes) -> str:
        """Where the file lies here: under its own name if that holds the same, or in a copy."""
        path = Path(name).expanduser()
        with suppress(OSError):
            if path.is_file() and path.read_bytes() == content:
                return name
        if not path.suffix:
            raise UsageError(f"{name} may be a file or a kind of pairs; end its name in .csv.")
        copy = Path(self.folder.enter_context(tempfile.TemporaryDirectory()), path.name)
        copy.write_bytes(content)
        return str(copy)


def _with_files(probe: Probe, places: dict[str, str]) -> Probe:
    moved = {k: places[v] for k, v in _data_names(probe).items() if places.get(v, v) != v}
    return probe.model_copy(update=moved) if moved else probe


_desk, _turn = _Desk(), threading.Lock()


def _measure(order: _Order, step: int, weights: dict[Place, Weights] | None) -> Measured:
    # Thread counts and warnings belong to a whole process, and Dask may run jobs in threads.
    with _turn, warnings.catch_warnings(), torch.set_grad_enabled(order.has_gradients):
        warnings.simplefilter("ignore")
        _SentRun.carried = weights
        try:
            measured = _desk.take(order).measure(step)
        except _Lacking as lacking:
            raise Unsent(*lacking.args) from None
        finally:
            _SentRun.carried = None
        return replace(measured, is_foreign=environment.machine() != order.machine)
