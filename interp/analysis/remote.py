"""Measures checkpoints in workers.

A cluster's workers can't read our disk, so the weights and the files are sent to them.
"""

from __future__ import annotations

import threading
from collections import ChainMap
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import torch

from interp.analysis import environment
from interp.analysis.probe import Probe
from interp.errors import UsageError
from interp.models.weights.state_dict import Weights
from interp.parallel import Job
from interp.plugins import is_ours
from interp.runs.run import Run
from interp.runs.series import Series, Steps

if TYPE_CHECKING:
    from interp.analysis.survey import Measured, SeriesRequest

_one_at_a_time = threading.Lock()


class RemoteRequest:
    """A function that is sent to a worker once, and measures one of a request's steps at each call.

    If pickling it or calling it fails, `Workers` measures that checkpoint locally.
    """

    _copies: list[dict[str, Path]]
    """For each probe, by option name, the path of the worker's copy of that option's file."""

    def __init__(self, request: SeriesRequest, is_for_cluster: bool) -> None:
        self._request = request
        self._is_for_cluster = is_for_cluster
        self._program = environment.program()
        self._has_gradients = torch.is_grad_enabled()

    def job(self, step: int) -> Job:
        """Return the job of measuring one checkpoint, in a worker or here."""

        def arguments() -> tuple[int, dict[int, Weights]]:
            run = _as_run(self._request.series)
            return step, {step: run.stored(step)} if self._is_for_cluster else {}

        def files() -> dict[Path, Path]:
            return {file: file for options in self._file_options() for file in options.values()}

        return Job(partial(self._request.measure, step), self, arguments, files)

    def _file_options(self) -> list[dict[str, Path]]:
        """Return each probe's input files by option name. Local workers need none to be sent."""
        probes = self._request.probes if self._is_for_cluster else ()
        return list(map(_files_to_send, probes))

    def __getstate__(self) -> dict[str, Any]:
        """Read each run's steps, data and metrics, so that they are pickled with the request.

        For a cluster, also add the weights of the probes' `other_checkpoints`.
        """
        if not environment.is_as_imported():
            raise UsageError("interp or a library has changed on disk since it was imported.")
        request = replace(self._request)  # The copy lacks all that has been memoised here.
        others: dict[Run, list[int]] = {_as_run(request.series): []}
        for probe in request.probes:
            for series, steps in probe.other_checkpoints(request.series):
                others.setdefault(_as_run(series), []).extend(series.select(steps))
        for run in others:
            _ = run.steps, run.dataset, run.history
        sent = [
            (run, run.title, {step: run.stored(step) for step in set(steps)})
            for run, steps in others.items()
            if self._is_for_cluster
        ]
        return vars(self) | {"_request": request, "_sent": sent, "_copies": self._file_options()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """In the worker, have the runs and the probes use what was sent with them."""
        sent = state.pop("_sent")
        vars(self).update(state)
        self._runs = [_SentRun.convert(*one) for one in sent]
        probes = list(self._request.probes)
        for index, copies in enumerate(self._copies):
            moved = {key: type(getattr(probes[index], key))(file) for key, file in copies.items()}
            probes[index] = probes[index].model_copy(update=moved)
        self._request.probes = probes

    def __call__(self, step: int, checkpoints: dict[int, Weights]) -> Measured:
        if self._runs:
            self._runs[0].checkpoints.maps[0] = checkpoints
        # Thread counts and warnings belong to a whole process, and Dask may run jobs in threads.
        with _one_at_a_time, torch.set_grad_enabled(self._has_gradients):
            if self._program != environment.program():
                raise UsageError("its workers have another version of interp, or other settings.")
            measured = self._request.measure(step)
        # If a probe asked for what was not sent, its rows are wrong even if it caught the error.
        if error := next((run.error for run in self._runs if run.error), None):
            raise error
        folders = [str(file.parent) for copies in self._copies for file in copies.values()]
        if any(folder in repr(measured) for folder in folders):
            raise UsageError("the results name a file by its path, which differs on a worker.")
        # The user's code may act on the path of a copy, so the cache is not told of this machine.
        are_built_in = all(probe.is_built_in() for probe in self._request.probes)
        return measured if are_built_in or not folders else replace(measured, machine="")


class _SentRun(Run):
    """A run on a cluster's worker, which has only the checkpoints that were sent to it."""

    checkpoints: ChainMap[int, Weights]
    """The weights that were sent, by step. The first map holds the checkpoint that is being
    measured, and the second holds those that the probes list in `other_checkpoints`."""
    error: UsageError | None = None
    """The error that was raised when a probe asked for something that was not sent."""
    title = ""

    @classmethod
    def convert(cls, run: Any, title: str, checkpoints: dict[int, Weights]) -> _SentRun:
        """Turn an unpickled `Run` into a `_SentRun` that reads only these `checkpoints`.

        The object itself is changed, because a probe's options may refer to the same object.
        """
        run.__class__ = cls
        vars(run).update(title=title, checkpoints=ChainMap({}, checkpoints))
        return cast(_SentRun, run)

    @property
    def path(self) -> Path:  # type: ignore[override]
        self.error = UsageError("a probe uses its run's folder, which is not sent.")
        raise self.error

    def stored(self, step: Steps = None) -> Weights:
        if (step := self.one_step(step)) not in self.checkpoints:
            message = f"a probe reads step {step}, which its `other_checkpoints` doesn't list."
            self.error = UsageError(message)
            raise self.error
        return {name: tensor.clone() for name, tensor in self.checkpoints[step].items()}


def _files_to_send(probe: Probe) -> dict[str, Path]:
    """Return a probe's input files by option name, to be copied to a cluster's worker.

    Raise `UsageError` if one of them can't be sent safely. The probe is then measured locally.
    """
    files = probe.named_files()
    for option, file in files.items():
        if not option.isidentifier():
            raise UsageError(f"{file} is an item of a list, and so is not sent.")
        if isinstance(getattr(probe, option), str) and not is_ours(type(probe)):
            raise UsageError(f"the text {option} may name a file; to send that, give it as a Path.")
        if not (file.is_file() and file.suffix):
            raise UsageError(f"only files with an extension are sent, and not {file}.")
    return files


def _as_run(series: Series) -> Run:
    if type(series) is not Run:
        raise UsageError("only stored runs are sent, not models in memory or Hugging Face's.")
    return series
