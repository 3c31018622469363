"""Version 0.1.0 had every probe directly under `interp.probes`. Those imports keep working."""

from __future__ import annotations

import importlib
import sys
from functools import partial
from types import ModuleType
from typing import Any

_FOLDERS = {
    "causal": ("ablation", "patching", "verdicts"),
    "circuits": ("attribution", "circuit", "paths"),
    "attention": ("fingerprints",),
    "weights": ("bounds", "diff", "gradients", "sharpness"),
    "representations": ("linear",),
    "spectra": ("spectrum",),
}
_ELSEWHERE = {
    ("attribution", "LogitLens"): ("representations.lens", "LogitLens"),
    ("circuit", "Circuit"): ("circuits.circuit", "CircuitSearch"),
    ("diff", "diff"): ("functions", "diff"),
}


def add_former_names(package: ModuleType) -> None:
    """Each is an empty module, which imports the real one when it is first asked for a name."""
    for folder, names in _FOLDERS.items():
        for name in names:
            former = sys.modules[f"{package.__name__}.{name}"] = ModuleType(name)
            vars(former)["__getattr__"] = partial(_member, folder, name)
            setattr(package, name, former)


def _member(folder: str, module: str, name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    home, name = _ELSEWHERE.get((module, name), (f"{folder}.{module}", name))
    return getattr(importlib.import_module(f"interp.probes.{home}"), name)
