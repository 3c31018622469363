"""TransformerLens itself, imported only once it is needed, since that takes seconds."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import metadata
from typing import Any


@contextmanager
def lens_library() -> Iterator[Any]:
    """What it prints meanwhile must stay out of our JSON."""
    with warnings.catch_warnings(), redirect_stdout(sys.stderr):
        warnings.simplefilter("ignore", DeprecationWarning)
        import transformer_lens

        yield transformer_lens


def is_version_3() -> bool:
    return metadata.version("transformer-lens").startswith("3.")
