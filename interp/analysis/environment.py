"""What can change a figure besides the weights, the data and the options."""

from __future__ import annotations

import hashlib
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

import torch

import interp
from interp.kernel.compiler import has_compiler, processor
from interp.models.devices import choose_device

_ARITHMETIC_VARIABLES = ("MKL_CBWR", "MKL_ENABLE_INSTRUCTIONS", "OPENBLAS_CORETYPE")


def is_as_imported() -> bool:
    """False once interp or a library has changed on disk: the files no longer say what runs."""
    try:
        changes = (path.stat().st_ctime for path in (*_own_files(), *_installed()))
        return max(changes) <= interp._IMPORTED_AT  # type: ignore[attr-defined]
    except OSError:
        return False


@cache
def code_digest() -> str:
    digest = hashlib.sha256()
    for path in _own_files():
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()


def torch_settings() -> list[Any]:
    """The switches that a caller may have turned, and a new process would not have."""
    mkldnn: Any = torch.backends.mkldnn
    smallest = float.fromhex("0x1p-1074")
    return [
        str(torch.get_default_dtype()),
        str(torch.get_default_device()),
        [torch.is_autocast_enabled(kind) and str(torch.get_autocast_dtype(kind))
         for kind in ("cpu", "cuda")],
        [torch.backends.cuda.matmul.fp32_precision, mkldnn.matmul.fp32_precision, mkldnn.enabled],
        torch.are_deterministic_algorithms_enabled(),
        smallest + smallest == 0,  # Whether the processor flushes denormal numbers to zero.
    ]  # fmt: skip


def machine() -> list[Any]:
    """The hardware and the libraries. Cluster nodes share a home folder, but not a processor."""
    device = choose_device()
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else None
    variables = [os.environ.get(name) for name in _ARITHMETIC_VARIABLES]
    cpu = [*processor(), torch.backends.cpu.get_cpu_capability(), has_compiler()]
    return [str(device), card, variables, cpu, _libraries()]


@cache
def _libraries() -> list[str]:
    """With the times at which they were installed, since a version may be built twice."""
    installed = {f"{path.name} {int(path.stat().st_mtime)}" for path in _installed()}
    return [sys.version, torch.__config__.show(), *sorted(installed)]


def _installed() -> list[Path]:
    """A folder for each library, whose name has its version."""
    return [path for folder in sys.path for path in Path(folder).glob("*.dist-info")]


def _own_files() -> list[Path]:
    walk = os.walk(Path(interp.__file__).parent, followlinks=True)
    found = (Path(folder, name) for folder, _, names in walk for name in names)
    return sorted(path for path in found if path.suffix in (".py", ".cpp", ".h"))
