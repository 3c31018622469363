"""A user's own measurement, over the steps of a run or a study."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from interp.errors import UsageError
from interp.plugins import load_plugin, split_plugin
from interp.probes.base import Probe, survey
from interp.probes.subject import Subject
from interp.results import Record, Result, plain
from interp.runs.locate import find
from interp.runs.run import Run, Steps
from interp.runs.study import Study


class _Measurement(Probe):
    name = "over_steps"
    function: Any

    def measure(self, subject: Subject) -> list[Record]:
        parameters = inspect.signature(self.function).parameters
        offered = {"run": subject.run, "step": subject.step}
        found = self.function(
            subject.model, **{k: v for k, v in offered.items() if k in parameters}
        )
        if "pandas" in sys.modules and isinstance(found, sys.modules["pandas"].DataFrame):
            return list(found.reset_index(drop=found.index.names == [None]).to_dict("records"))
        if isinstance(found, Result):
            return [{k: v for k, v in row.items() if k != "step"} for row in found.rows]
        rows = found if isinstance(found, list) else [found]
        rows = [row.to_dict() if hasattr(row, "to_dict") else row for row in rows]
        return [plain(row if isinstance(row, Mapping) else {"value": row}) for row in rows]

    def options(self) -> Record:
        return {"function": getattr(self.function, "__name__", "function")}


def over_steps(source: Any, measurement: Any, *, step: Steps = None, **common: Any) -> Result:
    """Apply your own function of a model, or your own `Probe`, to every checkpoint.

    The function returns a number, a dictionary or a table. It is also given `run` and `step` if it
    has parameters of those names. It may be named as `file.py:name`.
    """
    if isinstance(measurement, str):
        file, member = split_plugin(measurement)
        plugin = load_plugin(file)
        with plugin.running():
            result = over_steps(source, _as_probe(plugin.member(member)), step=step, **common)
        figure = result.figure and plugin.running()(result.figure)
        return replace(result, figure=figure, inputs=(*result.inputs, *plugin.reads))
    probe = _as_probe(measurement)
    if isinstance(source, str | os.PathLike):
        source, suffix = find(source, common.get("root"))
        step = suffix if step is None else step
    if step is None and isinstance(source, Run | Study):
        step = "all"
    return survey(source, probe, step=step, **common)[0]


def _as_probe(measurement: Any) -> Probe:
    if isinstance(measurement, type) and issubclass(measurement, Probe):
        return measurement()
    if not (isinstance(measurement, Probe) or callable(measurement)):
        raise UsageError(f"{measurement!r} is neither a function of a model nor a Probe.")
    return measurement if isinstance(measurement, Probe) else _Measurement(function=measurement)
