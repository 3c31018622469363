"""The two costly parts of a pass, in C++. On narrow layers PyTorch has half of that speed."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from ctypes import c_bool, c_float, c_int, c_int64, c_void_p
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from interp.kernel.compiler import NoKernel, load_kernel
from interp.models.forward.parts import Parts
from interp.models.spec import BLOCK_SETTINGS, ModelSpec

_FEWEST_TOKENS = 2048
"""A smaller batch would not repay compiling, which takes seconds for each set of widths."""
_WIDEST = 512
_ATTENTION = ("ln1.w", "ln1.b", *(f"attn.{kind}_{part}" for part in "QKVO" for kind in "Wb"))
_WRITING = (
    "attn.W_O", "attn.b_O", "ln2.w", "ln2.b", "mlp.W_in", "mlp.b_in", "mlp.W_out", "mlp.b_out",
)  # fmt: skip


@dataclass(frozen=True)
class Compiled:
    """Its methods take tensors through which no gradient flows."""

    parts: Parts
    kernel: ctypes.CDLL

    @classmethod
    def of(cls, parts: Parts, inputs: Tensor) -> Compiled | None:
        """None unless it applies. That goes by the `inputs`, so one batch's passes round alike."""
        if inputs.shape[0] * inputs.shape[1] < _FEWEST_TOKENS or not parts.is_constant:
            return None
        is_plain = all(w.is_cpu and w.dtype == torch.float32 for w in parts.weights.values())
        if not is_plain or torch.is_autocast_enabled("cpu") or torch.get_num_threads() > 1:
            return None
        kernel = _kernel_for(parts.spec)
        return None if kernel is None else cls(parts, kernel)

    def write(self, layer: int, resid: Tensor, z: Tensor) -> Tensor:
        """As `bulk.write`, for a block with an MLP."""
        leaving, rows = torch.empty(resid.shape), c_int64(resid.shape[0] * resid.shape[1])
        tensors = (self._weights(layer, _WRITING), resid.float(), z.float(), leaving)
        _call(self.kernel.write_stream, tensors, rows, c_float(self.parts.spec.eps))
        return leaving

    def attend_from(self, layer: int, resid: Tensor, blocked: Tensor, positions: Tensor) -> Tensor:
        """As `Parts.attend_from`, from the stream before its norm. Each query must see a key."""
        spec, (count, length) = self.parts.spec, resid.shape[:2]
        z = torch.empty(*positions.shape, spec.heads, spec.head_width)
        blocked = blocked.expand(*positions.shape, length)
        tensors = (self._weights(layer, _ATTENTION), resid.float(), positions.long(), blocked, z)
        sizes = (c_int64(count), c_int(length), c_int(positions.shape[1]))
        numbers = (c_float(spec.eps), c_float(1 / spec.score_divisor))
        _call(self.kernel.attend_from, tensors, *sizes, *numbers)
        return z

    def _weights(self, layer: int, names: Iterable[str]) -> Tensor:
        """A norm may lack its gain or its bias."""
        tensors = (self.parts.weights.get(f"blocks.{layer}.{name}") for name in names)
        return torch.cat([tensor.flatten() for tensor in tensors if tensor is not None])


def _call(function: Any, tensors: Iterable[Tensor], *numbers: Any) -> None:
    kept = [tensor.contiguous() for tensor in tensors]
    if not function(*(c_void_p(tensor.data_ptr()) for tensor in kept), *numbers):
        raise MemoryError


@lru_cache(maxsize=32)
def _kernel_for(spec: ModelSpec) -> ctypes.CDLL | None:
    """None also without a compiler. PyTorch then gives the same, to rounding."""
    is_modern = spec.model_dump(include=set(BLOCK_SETTINGS), exclude_defaults=True)
    if is_modern or max(spec.d_model, spec.heads * spec.head_width, spec.d_mlp / 4) > _WIDEST:
        return None
    try:
        kernel = load_kernel("analysis.cpp", spec.block_constants())
    except NoKernel:
        return None
    kernel.write_stream.restype = kernel.attend_from.restype = c_bool
    return kernel
