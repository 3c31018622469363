"""`over_steps`, which applies a user's own function or probe to the checkpoints of any series."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from interp.analysis.calls import records_call
from interp.analysis.probe import Probe
from interp.analysis.provenance import source_digest
from interp.analysis.subject import Subject
from interp.analysis.survey import Progress, survey
from interp.errors import UsageError, hide_traceback
from interp.plugins import Plugin, split_plugin
from interp.results import Record, Result, plain
from interp.runs.layout import Folder
from interp.runs.locate import Source, open_source
from interp.runs.series import Backend, Steps


class _FunctionProbe(Probe):
    """A probe that calls the user's function of a model, and turns what it returns into rows."""

    name = "over_steps"
    function: Any

    def measure(self, subject: Subject) -> list[Record]:
        parameters = inspect.signature(self.function).parameters
        offered = {name: getattr(subject, name) for name in ("run", "step") if name in parameters}
        returned = self.function(subject.model, **offered)
        if "pandas" in sys.modules and isinstance(returned, sys.modules["pandas"].DataFrame):
            table = returned.reset_index(drop=returned.index.names == [None])
            return list(table.to_dict("records"))
        if isinstance(returned, Result):
            return [{k: v for k, v in row.items() if k != "step"} for row in returned.rows]
        rows = returned if isinstance(returned, list) else [returned]
        rows = [row.to_dict() if hasattr(row, "to_dict") else row for row in rows]
        return [plain(row if isinstance(row, Mapping) else {"value": row}) for row in rows]

    def is_built_in(self) -> bool:
        return False

    def options(self) -> Record:
        record = {"function": getattr(self.function, "__name__", "function")}
        if digest := source_digest(self.function):
            record["function_digest"] = digest
        return record


@hide_traceback
@records_call
def over_steps(
    source: Source,
    measurement: Callable[..., Any] | Probe | str,
    *,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Apply your own function or `Probe` to every checkpoint, and return the rows as one result.

    Args:
        source: A run or a study, the name of one, a TransformerLens model, or `{step: model}`.
        measurement: A `Probe`, or a function that takes the model and returns a number, a
            dictionary or a table. The function is also given `run` and `step` if it has parameters
            of those names. Either can be named as `file.py:name`.
        step: Which checkpoints to measure, as for `survey`. The default is all of them.
        backend: What runs the model for a `Probe`: `auto`, `fast` or `lens`.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: A function that is called with the number of checkpoints done and the total.
        workers: The most local processes to use. The default is only this one. With more, the
            measurement must keep no state from one checkpoint to the next.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: Whether to save results on disk and reuse them. Your own code is cached only if this
            is True, and only if it is a `Probe` that declares a `version`.
    """
    opened, step = open_source(source, step, root)

    def applied(given: Any) -> Result:
        shared: Record = {"workers": workers, "cluster": cluster, "cache": cache}
        steps = "all" if step is None else step
        probe = _as_probe(given)
        return survey(opened, probe, step=steps, backend=backend, progress=progress, **shared)[0]

    if not isinstance(measurement, str):
        return applied(measurement)
    file, member = split_plugin(measurement)
    plugin = Plugin(file)
    with plugin.running():
        result = applied(plugin.member(member))
    return replace(result, figure=result.figure and plugin.running()(result.figure))


def _as_probe(measurement: Any) -> Probe:
    if isinstance(measurement, type) and issubclass(measurement, Probe):
        return measurement()
    if not (isinstance(measurement, Probe) or callable(measurement)):
        raise UsageError(f"{measurement!r} is neither a function of a model nor a Probe.")
    return measurement if isinstance(measurement, Probe) else _FunctionProbe(function=measurement)
