"""Compiling a C++ kernel for one architecture and this processor, caching it, and loading it."""

from __future__ import annotations

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from interp.digests import file_digest, tensor_digest
from interp.errors import UsageError
from interp.storage import cache_folder, write_atomically

SOURCES = Path(__file__).parent
_FLAGS = "-std=c++17 -O2 -shared -fPIC -pthread -fno-math-errno -ffp-contract=fast"
# These are tried in turn, since not every compiler knows every processor's flags.
_TUNINGS = ("-march=native -mprefer-vector-width=512", "-mcpu=native", "")


class NoKernel(Exception):
    """Raised when the kernel can't be built on this machine."""


def load_kernel(source: str, sizes: Mapping[str, int | str]) -> ctypes.CDLL:
    """Load the library built from the file `source`, with `sizes` as compile-time constants.

    It is compiled only if the cache lacks it. If that fails, `NoKernel` is raised.
    """
    arguments = [*_compiler(), *_FLAGS.split(), *(f"-D{k}={v}" for k, v in sizes.items())]
    folder = cache_folder() / "kernels"
    stem = tensor_digest({}, repr((source, arguments, _machine_and_sources())))
    with suppress(OSError):
        for cached in folder.glob(f"{stem}-*.so"):
            # The name holds a hash of the contents, since a damaged library could crash the process
            # or compute wrong results.
            if cached.name == _file_name(stem, cached):
                return ctypes.CDLL(str(cached))
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            built = Path(scratch) / f"{stem}.so"
            _compile([*arguments, str(SOURCES / source), "-o", str(built)])
            cached = folder / _file_name(stem, built)
            # Either folder may be on a file system that forbids running code.
            with suppress(UsageError, OSError):
                write_atomically(cached, built.read_bytes())
                return ctypes.CDLL(str(cached))
            return ctypes.CDLL(str(built))
    except OSError as error:
        raise NoKernel(f"The cpu engine could not be built: {error}.") from error


def _file_name(stem: str, library: Path) -> str:
    return f"{stem}-{file_digest(library)}.so"


def _compile(command: list[str]) -> None:
    for tuning in _TUNINGS:
        done = subprocess.run([*command, *tuning.split()], capture_output=True, text=True)
        if done.returncode == 0:
            return
    said = done.stderr.strip().partition("\n")[0][:120] or f"exit status {done.returncode}"
    raise NoKernel(f"{command[0]} could not build the cpu engine ({said}).")


def _compiler() -> list[str]:
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    raise NoKernel("There is no C++ compiler here for the cpu engine.")


def has_compiler() -> bool:
    with suppress(NoKernel):
        return bool(_compiler())
    return False


@cache
def processor() -> list[str]:
    """Return strings that identify this processor: its model and features, or else the host."""
    names = [platform.machine(), platform.node()]
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        names = sorted({x for x in lines if x.startswith(("model name", "flags", "Features"))})
    return names


@cache
def _machine_and_sources() -> str:
    """Return a digest of the processor and the C++ sources, for the cache key.

    The nodes of a cluster may share a home folder and have different processors.
    """
    return tensor_digest({}, [*processor(), *map(file_digest, sorted(SOURCES.glob("*.[ch]*")))])
