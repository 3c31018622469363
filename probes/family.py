"""What a kind of task brings to the analyses. A dataset names its family; nothing guesses it.

Each module of `interp.families` is one, under its own name, and is imported when first needed.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.errors import NotApplicable
from interp.results import Record
from interp.runs.run import Run
from interp.tasks.data import Dataset

_PACKAGE = "interp.families"


@dataclass(frozen=True)
class SpectrumView:
    """One `--view` of `interp spectrum`."""

    measure: Callable[[Subject, Any], Sequence[Any]]
    """Of the subject and the `Spectrum` probe, which holds the options."""
    charts: tuple[View, ...]


@dataclass(frozen=True)
class Family:
    spectra: Mapping[str, SpectrumView] = field(default_factory=dict)
    """The first is the default."""
    measures: Mapping[str, Callable[[Run], Record]] = field(default_factory=dict)
    """What a study's `measure` may name. Each adds figures to a run's row."""
    sections: Mapping[str, Callable[[Any], None]] = field(default_factory=dict)
    """Of a report. Each is given its `ReportData`."""
    inherited: Callable[[Subject, Subject], Iterable[Any]] = lambda subject, donor: ()
    """Rows on what a model keeps of a donor of the same family."""


def family_names() -> list[str]:
    package = importlib.import_module(_PACKAGE)
    return [module.name for module in pkgutil.iter_modules(package.__path__)]


def family_named(name: str) -> Family:
    if name not in family_names():
        raise NotApplicable(f"The task's family {name!r} is none of {', '.join(family_names())}.")
    family: Family = importlib.import_module(f"{_PACKAGE}.{name}").FAMILY
    return family


def family_of(data: Dataset | None) -> Family:
    """One that brings nothing, if the data names none."""
    return family_named(data.family) if data and data.family else Family()
