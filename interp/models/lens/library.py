"""Importing TransformerLens only when it is needed, since the import takes seconds."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import metadata
from typing import Any


@contextmanager
def lens_library() -> Iterator[Any]:
    """Import and yield `transformer_lens`.

    Anything printed meanwhile goes to stderr, so that it can't corrupt JSON on stdout.
    """
    with warnings.catch_warnings(), redirect_stdout(sys.stderr):
        warnings.simplefilter("ignore", DeprecationWarning)
        import transformer_lens

        yield transformer_lens


def is_version_3() -> bool:
    return metadata.version("transformer-lens").startswith("3.")
