"""Some probes on one checkpoint, in such a way that any process gets the same bits."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from interp.analysis.memo import Memo, Remarks, Warned
from interp.analysis.probe import Probe
from interp.analysis.resources import alone
from interp.analysis.subject import Subject
from interp.reads import noting_reads
from interp.results import Record
from interp.runs.series import Backend, Series

_LARGE = 10**10
"""Weights times examples, from which one checkpoint is worth all of PyTorch's threads."""
_USUAL_EXAMPLES = 1000
_CHANGED = "changed"
"""In place of the checksum of a file that was read with two contents. No file matches it."""


@dataclass
class Measured:
    """What the probes found at one checkpoint."""

    rows: list[list[Record]]
    notes: list[list[str]]
    """Like `rows`, a list for each probe."""
    warned: list[Warned]
    digest: str
    backend: str
    read_series: bool
    """Whether a probe looked beyond its checkpoint, without saying at what in `depends_on`."""
    opened: dict[str, str]
    """The files that the user's own code has read for this series so far, with their checksums."""
    is_foreign: bool = False
    """Whether it comes from a machine unlike this one, whose last digits may differ."""


@dataclass
class Sweep:
    """What is to be measured on one series."""

    series: Series
    steps: list[Any]
    probes: Sequence[Probe]
    backend: Backend
    threads: int
    notes_files: bool
    """Whether to note the files that are opened, which is needed to cache the user's own code."""
    opened: dict[Path, str] = field(default_factory=dict)
    of_series: Memo = field(default_factory=Memo)
    remarks: Remarks = field(default_factory=Remarks)

    def measure(self, step: int | None) -> Measured:
        remarks = self.remarks
        subject = Subject(
            self.series, step, self.backend, self.steps, of_series=self.of_series, remarks=remarks
        )
        rows, notes, read_series = [], [], False
        just_opened: dict[Path, str] = {}
        files = noting_reads(just_opened, by_any_code=True) if self.notes_files else nullcontext()
        with alone(), _threads(self.threads), _noting_warnings(remarks), files:
            for probe in self.probes:
                remarks.notes, remarks.read_series = {}, False
                rows.append(probe.rows(subject))
                subject.note_clamps()
                notes.append(list(remarks.notes))
                read_series |= remarks.read_series and not probe.declares_what_it_reads()
            digest, backend = subject.checkpoint.digest, subject.checkpoint.model.name
        for path, value in just_opened.items():
            if self.opened.setdefault(path, value) != value:
                self.opened[path] = _CHANGED
        opened = {str(path): value for path, value in self.opened.items()}
        return Measured(rows, notes, list(remarks.warned), digest, backend, read_series, opened)


def threads_for(series: Series) -> int:
    """A sum's last digits depend on the number of threads, so that must not depend on the workers.

    A small model gets one, and its checkpoints go to several cores. A large one gets them all.
    """
    shape, splits = series.shape, series.dataset.splits.values() if series.dataset else ()
    block = 4 * shape.heads * shape.d_head + 2 * shape.d_mlp
    weights = shape.d_model * (shape.layers * block + shape.vocabulary + shape.outputs)
    examples = max(_USUAL_EXAMPLES, sum(map(len, splits)))
    return torch.get_num_threads() if weights * examples >= _LARGE else 1


def warn_again(warned: Warned) -> None:
    """Under the caller's own filters, some of which go by the module's name."""
    modules = (name for name, one in list(sys.modules.items()) if _file_of(one) == warned.file)
    warnings.warn_explicit(*warned, module=next(modules, warned.file))


def _file_of(module: Any) -> Any:
    return getattr(module, "__dict__", {}).get("__file__")


@contextmanager
def _noting_warnings(remarks: Remarks) -> Iterator[None]:
    def note(message: Any, category: type[Warning], file: str, line: int, *_: Any) -> None:
        remarks.warned[Warned(str(message), category, file, line)] = None

    remarks.warned = {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always")
            warnings.showwarning = note  # type: ignore[assignment]
            yield
    except Exception:
        # They may explain the error, and no result will carry them.
        for warned in remarks.warned:
            warn_again(warned)
        raise


@contextmanager
def _threads(count: int) -> Iterator[None]:
    """So many for PyTorch, and one for NumPy and SciPy."""
    before, variable = torch.get_num_threads(), os.environ.get("OPENBLAS_NUM_THREADS")
    usual = {one.filepath: one.num_threads for one in _blas_libraries(len(sys.modules))}
    for library in _blas_libraries(len(sys.modules)):
        library.set_num_threads(1)
    # SciPy has a library of its own, which reads this if a probe is the first to import it.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    torch.set_num_threads(count)
    try:
        yield
    finally:
        for library in _blas_libraries(len(sys.modules)):
            library.set_num_threads(usual.get(library.filepath, max(usual.values(), default=1)))
        os.environ.pop("OPENBLAS_NUM_THREADS", None)
        os.environ.update({} if variable is None else {"OPENBLAS_NUM_THREADS": variable})
        torch.set_num_threads(before)


@lru_cache(maxsize=1)
def _blas_libraries(modules: int) -> list[Any]:
    """Finding them takes milliseconds, and there are new ones only after an import."""
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
