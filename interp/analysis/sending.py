"""Sending a checkpoint's measurement to a worker, which on a cluster shares no disk with us."""

from __future__ import annotations

import io
import tempfile
import threading
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import cloudpickle
import torch

from interp.analysis import environment
from interp.errors import UsageError
from interp.models.weights.state_dict import Weights
from interp.parallel import users_modules_by_value
from interp.runs.run import Run
from interp.runs.series import Series, Steps

if TYPE_CHECKING:
    from interp.analysis.survey import Measured, SeriesRequest

SentWeights = dict[tuple[Path, int], Weights]
"""Checkpoints by their run's folder and their step."""


class Sender:
    """Packs the checkpoints of one request. The request itself is pickled once, for all of them."""

    def __init__(self, request: SeriesRequest, to_cluster: bool) -> None:
        self._request = request
        self.to_cluster = to_cluster
        self.has_failed = False
        """Whether a worker could not do one of its jobs, in which case the rest are not sent."""

    def pack(self, step: int) -> tuple[Callable[[bytes], Measured], bytes]:
        content = self._pickled_request
        weights = _weights(self._request.series, step) if self.to_cluster else None
        return partial(
            _measure, environment.program(), torch.is_grad_enabled(), step, weights
        ), content

    @cached_property
    def _pickled_request(self) -> bytes:
        if not environment.is_as_imported():
            raise UsageError("interp or a library has changed on disk since it was imported.")
        request = self._request
        files = [probe.named_files() for probe in request.probes]
        contents: list[dict[str, tuple[str, bytes]]] = [{} for _ in files]
        others: SentWeights = {}
        if self.to_cluster:
            for key, file in (item for own in files for item in own.items()):
                if not (key.isidentifier() and file.is_file()):
                    raise UsageError(f"{file} is a folder or lies in a list, and so is not sent.")
            contents = [
                {k: (file.name, file.read_bytes()) for k, file in own.items()} for own in files
            ]
            for probe in request.probes:
                for series, steps in probe.other_checkpoints(request.series):
                    others |= _weights(series, steps)
        with users_modules_by_value():
            _Pickler(buffer := io.BytesIO()).dump((request, contents, others))
        return buffer.getvalue()


def _weights(run: Any, steps: Steps) -> SentWeights:
    return {(_stored(run).path.resolve(), step): run.stored(step) for step in run.select(steps)}


def _stored(series: Series) -> Run:
    if type(series) is not Run:
        raise UsageError("only stored runs are sent, not models in memory or Hugging Face's.")
    return series


class _Pickler(cloudpickle.Pickler):
    """Sends a run as this process has read it, though training may have gone on since."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Series):
            return super().reducer_override(value)
        read = {name: getattr(_stored(value), name) for name in ("steps", "dataset", "history")}
        return (
            object.__new__,
            (_SentRun,),
            vars(value) | read | {"path": _stored(value).path.resolve()},
        )


# What follows runs in the worker.


class _SentRun(Run):
    sent: ClassVar[SentWeights | None] = None
    """The checkpoints that came with the current job, or None if the disk is shared."""
    lacking: ClassVar[list[int]] = []

    def stored(self, step: Steps = None) -> Weights:
        if self.sent is None:
            return super().stored(step)
        if (self.path, step := self.one_step(step)) not in self.sent:
            self.lacking.append(step)
            raise _not_declared(step)
        return {name: tensor.clone() for name, tensor in self.sent[self.path, step].items()}


def _not_declared(step: int) -> UsageError:
    return UsageError(f"a probe reads step {step}, which its `other_checkpoints` doesn't list.")


@lru_cache(maxsize=1)
def _unpickled(content: bytes) -> tuple[SeriesRequest, SentWeights, Any]:
    """A worker keeps its latest request, so what holds for a whole series is worked out once."""
    request, contents, others = cloudpickle.loads(content)
    folder = tempfile.TemporaryDirectory() if any(contents) else None
    probes = []
    for probe, files in zip(request.probes, contents, strict=True):
        copies = {}
        for option, (name, file_content) in files.items():
            if not Path(name).suffix:
                raise UsageError(f"{name} may be a file or a name; end the file's name in .csv.")
            copy = Path(tempfile.mkdtemp(dir=folder.name if folder else None), name)
            copy.write_bytes(file_content)
            copies[option] = type(getattr(probe, option))(copy)
        probes.append(probe.model_copy(update=copies))
    request.probes = probes
    return request, others, folder  # The folder is deleted when the next request displaces this.


_one_at_a_time = threading.Lock()


def _measure(
    program: str, has_gradients: bool, step: int, weights: SentWeights | None, content: bytes
) -> Measured:
    # Thread counts and warnings belong to a whole process, and Dask may run jobs in threads.
    with _one_at_a_time, torch.set_grad_enabled(has_gradients):
        if program != environment.program():
            raise UsageError("its workers have another version of interp, or other settings.")
        request, others, _ = _unpickled(content)
        _SentRun.sent = None if weights is None else others | weights
        _SentRun.lacking = []
        measured = request.measure(step)
        if _SentRun.lacking:  # The probe caught the error, and so measured something else.
            raise _not_declared(_SentRun.lacking[0])
        return measured
