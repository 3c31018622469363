"""Describing clamps of attention patterns and head outputs to the C++ kernel."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from ctypes import c_int64, c_void_p

import torch
from torch import Tensor

from interp.errors import UsageError
from interp.models.forward.editor import ClampLike
from interp.models.forward.parts import is_padding
from interp.models.shape import ModelShape
from interp.models.sites import SCORED, Site
from interp.models.spec import ModelSpec
from interp.positions import from_the_start
from interp.tasks.data import Batch

_KINDS = ("z", "pattern", "previous", "duplicate", "prefix", "first")
"""The values of `Clamp::Kind` in `kernel/call.h`, in order."""


class _Clamp(ctypes.Structure):
    """The `Clamp` structure of `kernel/call.h`."""

    _fields_ = (
        *((name, c_int64) for name in ("kind", "layer", "head")),
        *((name, c_void_p) for name in ("positions", "values")),
        *((name, c_int64) for name in ("example_stride", "position_stride")),
    )


def why_unsupported_clamp(spec: ModelSpec, clamp: ClampLike, batch: Batch) -> str | None:
    """Say what keeps the kernel from applying `clamp` to this batch, or return None."""
    site = clamp.site
    if site.kind not in ("pattern", "z") or site.units is not None:
        return "which is not of a pattern or of a head's output"
    if site.positions == SCORED and batch.has_several_answers:
        return "with several answers an example"
    # The kernel has no values for the keys that a query can't attend to, and a mean over other
    # examples may give them weight.
    if (site.kind, clamp.value) == ("pattern", "mean"):
        if site.positions is not None:
            return "which is a pattern's mean at one position"
        if _masks_padding(spec, batch):
            return "whose mean could attend to padding"
    return None


def _masks_padding(spec: ModelSpec, batch: Batch) -> bool:
    """Return whether some answer would attend to padding, if padding were not masked."""
    padding = is_padding(spec, batch.inputs)
    if spec.attention != "causal" or not padding.any():
        return bool(padding.any())
    scored = from_the_start(batch.positions.long(), batch.inputs, batch.counted)
    return bool(padding.cumsum(1).gather(1, scored).any())


class KernelClamps:
    """The array of `Clamp` structures for one batch, and the tensors that they point to.

    `scored` holds the batch's scored positions, counted from the start.
    """

    def __init__(
        self, spec: ModelSpec, clamps: Sequence[ClampLike], inputs: Tensor, scored: Tensor
    ) -> None:
        self._spec = spec
        self._inputs = inputs
        self._scored = scored
        self._kept: list[Tensor] = []
        entries = [entry for clamp in clamps for entry in self._entries(clamp)]
        self.array = (_Clamp * len(entries))(*entries)

    def _entries(self, clamp: ClampLike) -> Iterator[_Clamp]:
        """Yield a structure for each of the clamp's heads and positions."""
        site = clamp.site
        heads = site.heads or range(self._spec.heads)
        if clamp.value in _KINDS:
            yield from (_Clamp(_KINDS.index(clamp.value), site.layer, head) for head in heads)
            return
        values = self._values(clamp, len(heads))
        kind = _KINDS.index(site.kind)
        for column, positions in enumerate(self._positions(site)):
            for index, head in enumerate(heads):
                rows = values[:, column:, index]
                entry = _Clamp(kind, site.layer, head, None, self._address(rows), rows.stride(0))
                if positions is None:
                    entry.position_stride = rows.stride(1)
                else:
                    entry.positions = self._address(positions)
                yield entry

    def _values(self, clamp: ClampLike, heads: int) -> Tensor:
        """Return the clamped values as (example, position, head, unit), without copying repeats."""
        site = clamp.site
        (count, length) = self._inputs.shape[:2]
        edit = clamp.edit(self._inputs, self._scored.clamp(min=0), ModelShape.of(self._spec))
        width = length if site.kind == "pattern" else self._spec.head_width
        if not isinstance(edit.value, Tensor):
            values = torch.tensor([edit.value] * width)
        else:
            values = edit.value.transpose(1, 2) if site.kind == "pattern" else edit.value
        columns = length if site.positions is None else len(self._positions(site))
        return values.float().contiguous().expand(count, columns, heads, width)

    def _positions(self, site: Site) -> Sequence[Tensor | None]:
        """Return for each clamped position its index in every example, or `[None]` for all."""
        if site.positions is None:
            return [None]
        if site.positions == SCORED:
            return [self._scored[:, 0].contiguous()]
        asked = torch.tensor(site.positions).expand(len(self._inputs), -1)
        positions = from_the_start(asked, self._inputs)
        if positions.min() < 0 or positions.max() >= self._inputs.shape[1]:
            raise UsageError(f"Some of these inputs have no position for a clamp of {site}.")
        return list(positions.T.contiguous())

    def _address(self, tensor: Tensor) -> int:
        self._kept.append(tensor)
        return tensor.data_ptr()
