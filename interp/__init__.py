"""Mechanistic interpretability over training time and over seeds.

The public names stand in `__init__.pyi`. Each is imported on first use, so that `import interp` and
`interp --help` are instant.
"""

import time
from typing import Any

from lazy_loader import attach_stub

_IMPORTED_AT = time.time()
"""Files that are newer than this may not be the code that is running."""

_public, __dir__, __all__ = attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version("interp")
    return _public(name)
