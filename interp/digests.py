"""The two ways to ask whether something is the same as before: by its tensors, or by its file."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

_DIGITS = 16


def tensor_digest(tensors: Mapping[str, Tensor], note: Any = None) -> str:
    """Identify named tensors and a JSON `note` by their content, on whichever device they are.

    Stored runs and the folder names of studies hold these digests, so they must never change.
    """
    import torch

    digest = hashlib.sha256(json.dumps(note, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        tensor = tensors[name].detach().cpu()
        if tensor.dtype == torch.bfloat16:  # NumPy lacks this type.
            tensor = tensor.float()
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()[:_DIGITS]


def file_digest(path: Path) -> str:
    """Identify a file by its bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]
