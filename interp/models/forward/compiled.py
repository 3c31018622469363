"""C++ forms of the two costliest parts of a forward pass.

On narrow layers they run about twice as fast as PyTorch.
"""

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
from interp.models.spec import ModelSpec

_FEWEST_TOKENS = 2048
"""Smaller batches stay in PyTorch, since compiling takes seconds for each set of widths."""
_WIDEST = 512
_ATTENTION = ("ln1.w", "ln1.b", *(f"attn.{kind}_{part}" for part in "QKVO" for kind in "Wb"))
_WRITING = (
    "attn.W_O", "attn.b_O", "ln2.w", "ln2.b", "mlp.W_in", "mlp.b_in", "mlp.W_out", "mlp.b_out",
)  # fmt: skip


@dataclass(frozen=True)
class CompiledParts:
    """The C++ kernels for one model's blocks. No gradient flows through them."""

    parts: Parts
    kernel: ctypes.CDLL

    @classmethod
    def of(cls, parts: Parts, inputs: Tensor) -> CompiledParts | None:
        """Return the kernels for this model, or None if PyTorch should be used.

        The choice depends on the batch of `inputs` and not on the edits, so that all passes of one
        batch have the same rounding.
        """
        if inputs.shape[0] * inputs.shape[1] < _FEWEST_TOKENS or not parts.is_constant:
            return None
        is_plain = all(w.is_cpu and w.dtype == torch.float32 for w in parts.weights.values())
        if not is_plain or torch.is_autocast_enabled("cpu") or torch.get_num_threads() > 1:
            return None
        kernel = _kernel_for(parts.spec)
        return None if kernel is None else cls(parts, kernel)

    def block_output(self, layer: int, resid: Tensor, z: Tensor) -> Tensor:
        """Return the residual stream after a block that has an MLP, as `bulk.block_output` does."""
        leaving = torch.empty(resid.shape)
        rows = c_int64(resid.shape[0] * resid.shape[1])
        tensors = (self._weights(layer, _WRITING), resid.float(), z.float(), leaving)
        _call(self.kernel.write_stream, tensors, rows, c_float(self.parts.spec.eps))
        return leaving

    def attend_from(self, layer: int, resid: Tensor, blocked: Tensor, positions: Tensor) -> Tensor:
        """Return the head outputs `z` at a few query `positions`, as `Parts.attend_from` does.

        `resid` is the stream before its norm. Each query must be able to read at least one key.
        """
        spec = self.parts.spec
        (count, length) = resid.shape[:2]
        z = torch.empty(*positions.shape, spec.heads, spec.head_width)
        blocked = blocked.expand(*positions.shape, length)
        tensors = (self._weights(layer, _ATTENTION), resid.float(), positions.long(), blocked, z)
        sizes = (c_int64(count), c_int(length), c_int(positions.shape[1]))
        numbers = (c_float(spec.eps), c_float(1 / spec.score_divisor))
        _call(self.kernel.attend_from, tensors, *sizes, *numbers)
        return z

    def _weights(self, layer: int, names: Iterable[str]) -> Tensor:
        """Concatenate the named weights of a block, skipping a gain or bias that its norm lacks."""
        tensors = (self.parts.weights.get(f"blocks.{layer}.{name}") for name in names)
        return torch.cat([tensor.flatten() for tensor in tensors if tensor is not None])


def _call(function: Any, tensors: Iterable[Tensor], *numbers: Any) -> None:
    """Call a C++ function with pointers to `tensors`. It returns false if memory ran out."""
    kept = [tensor.contiguous() for tensor in tensors]
    if not function(*(c_void_p(tensor.data_ptr()) for tensor in kept), *numbers):
        raise MemoryError


@lru_cache(maxsize=32)
def _kernel_for(spec: ModelSpec) -> ctypes.CDLL | None:
    """Compile or load the kernel for `spec`.

    Return None if the kernel doesn't support such blocks, or if there is no compiler. PyTorch then
    computes the same values, up to rounding.
    """
    widest = max(spec.d_model, spec.heads * spec.head_width, spec.d_mlp / 4)
    if spec.is_unlike_gpt2 or widest > _WIDEST:
        return None
    try:
        kernel = load_kernel("analysis.cpp", spec.block_constants())
    except NoKernel:
        return None
    kernel.write_stream.restype = kernel.attend_from.restype = c_bool
    return kernel
