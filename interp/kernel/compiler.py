"""Compile a kernel for one architecture and this processor, once, and load it."""

from __future__ import annotations

import ctypes
import hashlib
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

from interp.errors import UsageError
from interp.storage import cache_folder, write_whole

SOURCES = Path(__file__).parent
_FLAGS = "-std=c++17 -O2 -shared -fPIC -pthread -fno-math-errno -ffp-contract=fast"
# Tried in turn, since not every compiler knows every processor's flags.
_TUNINGS = ("-march=native -mprefer-vector-width=512", "-mcpu=native", "")


class NoKernel(Exception):
    """The kernel can't be built on this machine."""


def load_kernel(source: str, sizes: Mapping[str, int | str]) -> ctypes.CDLL:
    """The library built from `source`, with `sizes` as its compile-time constants."""
    arguments = [*_compiler(), *_FLAGS.split(), *(f"-D{k}={v}" for k, v in sizes.items())]
    key = hashlib.sha256(repr((source, arguments, _machine_and_sources())).encode())
    cached = cache_folder() / "kernels" / f"{key.hexdigest()[:24]}.so"
    if cached.is_file():
        with suppress(OSError):
            return ctypes.CDLL(str(cached))
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            built = Path(folder) / cached.name
            _compile([*arguments, str(SOURCES / source), "-o", str(built)])
            with suppress(UsageError):
                write_whole(cached, built.read_bytes())
            return ctypes.CDLL(str(cached if cached.is_file() else built))
    except OSError as error:
        raise NoKernel(f"The cpu engine could not be built: {error}.") from error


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
    names = [platform.machine(), platform.node()]
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        names = sorted({x for x in lines if x.startswith(("model name", "flags", "Features"))})
    return names


@cache
def _machine_and_sources() -> list[str]:
    """Cluster nodes share a home folder but not a processor, so the processor is in the key."""
    sources = (file.read_text(encoding="utf-8") for file in sorted(SOURCES.glob("*.[ch]*")))
    return [*processor(), *sources]
