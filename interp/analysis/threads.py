"""How many threads measure a checkpoint. The last digits of a sum depend on that number."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from interp.runs.series import Series

_LARGE = 10**10
"""The weights times examples from which one checkpoint is worth all of PyTorch's threads."""
_USUAL_EXAMPLES = 1000


def threads_for(series: Series) -> int:
    """Return one thread for a small model, and all for a large one, whatever the workers."""
    shape = series.shape
    splits = series.dataset.splits.values() if series.dataset else ()
    block = 4 * shape.heads * shape.d_head + 2 * shape.d_mlp
    weights = shape.d_model * (shape.layers * block + shape.vocabulary + shape.outputs)
    examples = max(_USUAL_EXAMPLES, sum(map(len, splits)))
    return torch.get_num_threads() if weights * examples >= _LARGE else 1


@contextmanager
def fixed_threads(count: int) -> Iterator[None]:
    """Within the block, give PyTorch `count` threads, and NumPy and SciPy one."""
    torch_before = torch.get_num_threads()
    variable_before = os.environ.get("OPENBLAS_NUM_THREADS")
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
        if variable_before is not None:
            os.environ["OPENBLAS_NUM_THREADS"] = variable_before
        torch.set_num_threads(torch_before)


@lru_cache(maxsize=1)
def _blas_libraries(imported_modules: int) -> list[Any]:
    """The loaded BLAS libraries. Finding them is slow, and only an import can add one."""
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
