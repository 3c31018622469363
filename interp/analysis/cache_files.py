"""Results on disk, a file each. Any of them may be missing or damaged, and then is made again.

Nothing is locked, so that a network disk serves as well as a local one: a file is renamed into
place whole, and holds a checksum of its key and its content.
"""

from __future__ import annotations

import hashlib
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

_GIGABYTES = 1.0
_BLOCK = 4096
"""Files are counted in blocks of this many bytes, as a disk holds them."""
_KEPT_SHARE = 0.8
"""Of the limit, once it has been passed."""


class Cache:
    """Values by key, within a limit of bytes. Those that were used longest ago go first."""

    def __init__(self, folder: Path, limit: float) -> None:
        self._folder, self._most_blocks = folder, limit // _BLOCK
        self._tally = folder / "tally"
        """Has a byte for each block that was written, so that no write needs to list the files."""

    @classmethod
    def of_user(cls) -> Cache | None:
        """None if INTERP_CACHE_GB is 0."""
        stated = os.environ.get("INTERP_CACHE_GB") or _GIGABYTES
        with suppress(ValueError):
            if 0 <= (gigabytes := float(stated)) < math.inf:
                return cls(cache_folder() / "results", gigabytes * 1e9) if gigabytes else None
        raise UsageError(f"INTERP_CACHE_GB must be a number of gigabytes, not {stated!r}.")

    def get(self, key: str) -> Any:
        """None if it isn't there. A key is a hexadecimal digest."""
        path = self._path(key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        seal, content = stored[:32], stored[32:]
        if seal != _seal(key, content):
            return None
        with suppress(OSError):
            os.utime(path)
        with suppress(zlib.error, ValueError, TypeError, KeyError):
            return json.loads(zlib.decompress(content), object_hook=_decoded)
        return None

    def put(self, key: str, value: Any) -> None:
        """Does nothing where the disk refuses, or if `value` would not come back exactly."""
        try:
            content = zlib.compress(json.dumps(_encoded(value)).encode(), 1)
        except TypeError:
            return
        stored, path = _seal(key, content) + content, self._path(key)
        if (blocks := _blocks(len(stored))) > self._most_blocks * _KEPT_SHARE:
            return
        draft = self._path(key[:2] + uuid.uuid4().hex)
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            try:
                draft.write_bytes(stored)
                os.replace(draft, path)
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
    return -(-size // _BLOCK)


def _seal(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _encoded(value: Any) -> Any:
    """As JSON, in which each object stands for a value of a type that JSON lacks."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return [_encoded(item) for item in value]
    if kind is tuple:
        return {"tuple": _encoded(list(value))}
    if kind is dict:
        return {"dict": [_encoded(list(value)), _encoded(list(value.values()))]}
    if kind is torch.Tensor and not value.requires_grad:
        return {"tensor": _encoded(value.numpy())}
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufU":
        items = _encoded(np.ravel(value).tolist())
        return {"array" if kind is np.ndarray else "scalar": [value.dtype.str, value.shape, items]}
    raise TypeError(f"A {kind.__name__} can't be stored.")


def _decoded(tagged: dict[str, Any]) -> Any:
    ((tag, content),) = tagged.items()
    if tag == "tuple":
        return tuple(content)
    if tag == "dict":
        return dict(zip(*content, strict=True))
    if tag == "tensor":
        return torch.from_numpy(content)
    dtype, shape, items = content
    array = np.array(items, dtype).reshape(shape)
    return array[()] if tag == "scalar" else array
