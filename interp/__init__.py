"""Mechanistic interpretability over training time and over seeds.

Names are imported on first use, so that `import interp` and `interp --help` are instant.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "errors": "UsageError DamagedFile NotApplicable Diverged InterpWarning",
    "results": "Result",
    "tasks.base": "Task",
    "tasks.data": "Batch Pairs Dataset",
    "tasks.sequence": "SequenceTask",
    "runs.locate": "load load_study",
    "runs.run": "Run",
    "runs.study": "Study",
    "runs.export": "export",
    "importing.importer": "import_run",
    "importing.recorder": "Recorder",
    "probes.base": "Probe over_steps survey",
    "probes.functions": (
        "ablate patch fingerprint heads conflict spectrum sharpness bound "
        "path_patch circuit attribute logit_lens decode"
    ),
    "probes.diff": "diff",
    "probes.grokking": "grok",
    "studies.construction": "construct",
    "studies.training": "train",
    "studies.runner": "run_study",
    "studies.outcomes": "milestones",
    "studies.summary": "summarise compare per_seed",
    "reports.attention": "attention",
    "reports.report": "report",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = list(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("interp")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'interp' has no attribute {name!r}")
    return getattr(import_module(f"interp.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
