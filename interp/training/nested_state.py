"""A PyTorch optimiser's nested `state_dict` as named tensors, which are stored with no pickle."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor

_LAYOUT = "layout"
"""The name of the tensor whose bytes are JSON, and say where each of the other tensors belongs."""
_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "dict": dict}


def as_tensors(nested: Any) -> dict[str, Tensor]:
    """Flatten dictionaries, lists and tuples of numbers, text and tensors.

    Any other value raises `TypeError`, whose message names its type.
    """
    tensors: dict[str, Tensor] = {}

    def layout(value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, Tensor):
            if value.layout != torch.strided or value.is_complex() or value.dtype == torch.bfloat16:
                raise TypeError(f"a tensor of {value.dtype} in the layout {value.layout}")
            name = f"own/{len(tensors)}"
            tensors[name] = value.detach()
            return {"tensor": name}
        if isinstance(value, np.floating | np.integer):
            return {"numpy": [value.dtype.name, value.item()]}
        if isinstance(value, dict):
            return {"dict": [[layout(key), layout(inner)] for key, inner in value.items()]}
        if type(value) in (list, tuple):
            return {type(value).__name__: [layout(inner) for inner in value]}
        raise TypeError(f"a {type(value).__name__}")

    text = json.dumps(layout(nested))
    return tensors | {_LAYOUT: torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)}


def from_tensors(tensors: dict[str, Tensor]) -> Any:
    """Rebuild the value that `as_tensors` was given, with copies of its tensors."""

    def value(tagged: dict[str, Any]) -> Any:
        ((tag, content),) = tagged.items()
        if tag == "tensor":
            return tensors[content].clone()
        if tag == "numpy":
            return np.dtype(content[0]).type(content[1])
        return _CONTAINERS[tag](content)

    return json.loads(tensors[_LAYOUT].cpu().numpy().tobytes(), object_hook=value)
