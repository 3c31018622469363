"""Limits on sizes and memory, past which a request is refused before anything is allocated."""

import gc
import os
import sys
from contextlib import suppress
from pathlib import Path

from interp.errors import Interrupted, UsageError

PARAMETERS = 500_000_000
LAYERS = 96
CONTEXT = 4096
EXAMPLES = 2_000_000
DATA_NUMBERS = 200_000_000
ACTIVATIONS_PER_BATCH = 1_000_000_000
GROUP_ORDER = 720
STUDY_RUNS = 20_000
SAMPLING_STEPS = 10_000_000
"""The most steps, over all chains, of one `llc` estimate at one checkpoint."""
SAMPLED_EXAMPLES = 1_000_000_000
"""The most draws times examples per draw, in one estimate over random weights."""
TEXT_BYTES = 256 * 2**20
CHECKPOINT_BYTES = 8 * 2**30

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check(what: str, size: float, limit: int) -> None:
    """Raise `UsageError` if `size` is over `limit`. The message starts with `what`."""
    if size > limit:
        shown = f"{size:,.0f}" if size < 10**18 else "over 10^18"
        raise UsageError(f"{what} is {shown}; the limit is {limit:,}. Use a smaller one.")


def usable_memory() -> float:
    """Return the bytes of memory that are free to use, or INTERP_MEMORY_GB if that is set."""
    import psutil  # type: ignore[import-untyped, unused-ignore]

    if stated := os.environ.get("INTERP_MEMORY_GB"):
        with suppress(ValueError):
            if float(stated) > 0:
                return float(stated) * 1e9
        raise UsageError(f"INTERP_MEMORY_GB must be a number of gigabytes, not {stated!r}.")
    usable = psutil.virtual_memory().available
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            usable = min(usable, int(Path(file).read_text()))
    return float(usable)


def peak_memory() -> int:
    """Return the peak resident memory of this process, in bytes."""
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def check_memory(what: str, need: float, advice: str, usable: float | None = None) -> None:
    """Raise `Interrupted` if `need` bytes exceed `usable`, which is by default the free memory."""
    usable = usable_memory() if usable is None else usable
    if need > usable:
        raise Interrupted(
            f"{what} would take about {need / 1e9:,.1f} GB of memory, and {usable / 1e9:,.1f} GB "
            f"is free. {advice}"
        )


def check_data(what: str, numbers: int, bytes_each: int) -> None:
    """Refuse data with too many `numbers`, or that can't be drawn in memory at `bytes_each`."""
    check(f"The number of {what} in the data", numbers, DATA_NUMBERS)
    check_memory("Drawing the data", numbers * bytes_each, "Lower task.examples or task.held_out.")


def collect_garbage_less_often() -> None:
    """Raise the garbage collector's threshold, in a process that is ours and not the user's.

    Importing PyTorch and Matplotlib makes a million lasting objects. By default Python goes through
    all of them again and again, which takes a tenth of a command's time.
    """
    gc.set_threshold(20_000)
