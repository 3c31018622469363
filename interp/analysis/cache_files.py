"""The cache's files, one for each result. Any may be missing or damaged, and is then made again.

Nothing is locked, so that a network disk serves as well as a local one. Each file is renamed into
place whole, and holds its own key under zlib's checksum.
"""

from __future__ import annotations

import base64
import json
import math
import os
import uuid
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from interp.errors import UsageError
from interp.storage import cache_folder

_DEFAULT_GIGABYTES = 1.0
_BLOCK_BYTES = 4096
"""Files are counted in blocks of this size, as a disk holds them."""
_KEPT_SHARE = 0.8
"""The share of the limit to which the cache is cut, once it has passed the limit."""
_LARGEST_ARRAY_BYTES = 2**24
"""A larger array of activations is computed about as fast as it is stored."""


class CacheFiles:
    """Values by key, within a limit of bytes. Those that were used longest ago go first."""

    def __init__(self, folder: Path, limit: float) -> None:
        self._folder = folder
        self._most_blocks = limit // _BLOCK_BYTES
        self._tally = folder / "tally"
        """A file with a byte for each block written, so that no write has to list the folder."""

    @classmethod
    def of_user(cls) -> CacheFiles | None:
        """The cache in the user's cache folder, or None if INTERP_CACHE_GB is 0."""
        stated = os.environ.get("INTERP_CACHE_GB") or _DEFAULT_GIGABYTES
        with suppress(ValueError):
            if 0 <= (gigabytes := float(stated)) < math.inf:
                return cls(cache_folder() / "results", gigabytes * 1e9) if gigabytes else None
        raise UsageError(f"INTERP_CACHE_GB must be a number of gigabytes, not {stated!r}.")

    def get(self, key: str) -> Any:
        """Return the value under a hexadecimal `key`, or None if there is none."""
        with suppress(OSError, zlib.error, ValueError, TypeError, KeyError):
            text = zlib.decompress(self._path(key).read_bytes())
            stored_key, value = json.loads(text, object_hook=_decoded)
            with suppress(OSError):
                os.utime(self._path(key))
            return value if stored_key == key else None
        return None

    def put(self, key: str, value: Any) -> None:
        """Store `value`, unless the disk refuses or the value would not come back exactly."""
        try:
            content = zlib.compress(json.dumps([key, _encoded(value)]).encode(), 1)
        except (TypeError, RuntimeError):
            return
        if (blocks := _blocks(len(content))) > self._most_blocks * _KEPT_SHARE:
            return
        draft = self._path(key[:2] + uuid.uuid4().hex)
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.parent.mkdir(exist_ok=True)
            try:
                draft.write_bytes(content)
                os.replace(draft, self._path(key))
            finally:
                draft.unlink(missing_ok=True)
            with self._tally.open("ab") as tally:
                tally.write(bytes(blocks))
            # A tally that has only now begun may have been deleted from a full cache.
            if not blocks < self._tally.stat().st_size <= self._most_blocks:
                self._make_room()

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / f"{key[2:]}.result"

    def _make_room(self) -> None:
        files = []
        for path in self._folder.glob("??/*.result"):
            with suppress(OSError):
                status = path.stat()
                files.append((status.st_mtime_ns, _blocks(status.st_size), path))
        total = sum(blocks for _, blocks, _ in files)
        for _, blocks, path in sorted(files):
            if total <= self._most_blocks * _KEPT_SHARE:
                break
            path.unlink(missing_ok=True)
            total -= blocks
        os.truncate(self._tally, total)


def _blocks(size: int) -> int:
    return math.ceil(size / _BLOCK_BYTES)


def _encoded(value: Any) -> Any:
    """The value as JSON, in which each object is tagged with the type that it stands for."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return [_encoded(item) for item in value]
    if kind is tuple:
        return {"tuple": _encoded(list(value))}
    if kind is dict:
        return {"dict": [_encoded(list(value)), _encoded(list(value.values()))]}
    if kind is torch.Tensor:
        return {"tensor": _encoded(value.numpy())}
    is_array = kind is np.ndarray or isinstance(value, np.generic)
    if is_array and value.dtype.kind in "biufU" and value.nbytes <= _LARGEST_ARRAY_BYTES:
        content = [value.dtype.str, value.shape, base64.b64encode(value.tobytes()).decode()]
        return {"array" if kind is np.ndarray else "scalar": content}
    raise TypeError(f"This {kind.__name__} can't be stored.")


def _decoded(tagged: dict[str, Any]) -> Any:
    ((tag, content),) = tagged.items()
    if tag == "tuple":
        return tuple(content)
    if tag == "dict":
        return dict(zip(*content, strict=True))
    if tag == "tensor":
        return torch.from_numpy(content)
    dtype, shape, text = content
    array = np.frombuffer(base64.b64decode(text), dtype).reshape(shape).copy()
    return array[()] if tag == "scalar" else array
