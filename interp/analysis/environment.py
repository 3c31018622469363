"""What can change a figure besides the weights, the data and the options."""

from __future__ import annotations

import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

import torch

import interp
from interp.digests import file_digest, tensor_digest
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


def program() -> str:
    """A digest of interp's code, and of the PyTorch settings that a caller may have changed."""
    mkldnn: Any = torch.backends.mkldnn
    smallest = float.fromhex("0x1p-1074")
    settings = [
        str(torch.get_default_dtype()),
        str(torch.get_default_device()),
        [torch.is_autocast_enabled(kind) and str(torch.get_autocast_dtype(kind))
         for kind in ("cpu", "cuda")],
        [torch.backends.cuda.matmul.fp32_precision, mkldnn.matmul.fp32_precision, mkldnn.enabled],
        torch.are_deterministic_algorithms_enabled(),
        smallest + smallest == 0,  # Whether the processor flushes denormal numbers to zero.
    ]  # fmt: skip
    return tensor_digest({}, [_code_digest(), settings])


def machine() -> str:
    """A digest of the hardware and the libraries. Cluster nodes may share a cache but not these."""
    device = choose_device()
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else None
    variables = [os.environ.get(name) for name in _ARITHMETIC_VARIABLES]
    return tensor_digest(
        {}, [str(device), card, variables, has_compiler(), _processor_and_libraries()]
    )


@cache
def _code_digest() -> str:
    return tensor_digest({}, sorted([path.name, file_digest(path)] for path in _own_files()))


@cache
def _processor_and_libraries() -> list[Any]:
    """Each library has the time at which it was installed, since a version may be built twice."""
    installed = {f"{path.name} {int(path.stat().st_mtime)}" for path in _installed()}
    cpu = [*processor(), torch.backends.cpu.get_cpu_capability()]
    return [cpu, sys.version, torch.__config__.show(), *sorted(installed)]


def _installed() -> list[Path]:
    """A folder for each installed library, whose name has its version."""
    return [path for folder in sys.path for path in Path(folder).glob("*.dist-info")]


@cache
def _own_files() -> list[Path]:
    """List our source files. A new one matters only once an existing one changes to use it."""
    package = Path(interp.__file__).parent
    # Where Git checks links out as plain files, these three folders lie only beside the package.
    outside = [package.parent / n for n in ("cli", "probes", "tasks") if not (package / n).is_dir()]
    walks = (os.walk(folder, followlinks=True) for folder in (package, *outside))
    found = (Path(folder, name) for walk in walks for folder, _, names in walk for name in names)
    return [path for path in found if path.suffix in (".py", ".cpp", ".h")]
