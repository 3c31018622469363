"""The tuned CPU engine: a fused forward and backward pass in C++, in `kernel/`."""

from __future__ import annotations

import ctypes
import weakref
from ctypes import c_double, c_int64, c_void_p

import torch
from torch import Tensor

from interp.models.parts import as_features
from interp.models.spec import BLOCK_SETTINGS, ModelSpec
from interp.tasks.data import Batch, present
from interp.training.compiler import load_kernel

_WIDEST = 4096
"""The kernel keeps some rows on the stack."""


class _Shape(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("layers", "context", "vocabulary", "causal")),
        *((name, c_double) for name in ("scale", "eps")),
    )


class _Call(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("inputs", "targets", "weights", "chosen", "outputs")),
        ("count", c_int64),
    )


def why_unsupported(spec: ModelSpec, batches: list[Batch]) -> str | None:
    """What the kernel lacks for this model and data, if anything."""
    if spec.activation != "relu":
        return f"the activation {spec.activation}"
    if max(spec.d_model, spec.d_mlp, spec.outputs, spec.heads * spec.head_width) > _WIDEST:
        return f"layers wider than {_WIDEST}"
    if any(batch.targets.is_floating_point() != (spec.outputs == 1) for batch in batches):
        return "this loss"
    if spec.kind == "mlp":
        return None
    if modern := spec.model_dump(include=set(BLOCK_SETTINGS), exclude_defaults=True):
        return ", ".join(f"model.{key}={value}" for key, value in modern.items())
    if spec.norm not in ("LN", None):
        return f"the norm {spec.norm}"
    full = (present(batch.inputs).sum(1).eq(spec.context).all() for batch in batches)
    if spec.pad_token is not None or not all(full):
        return "padded inputs"
    if any(batch.has_several_answers for batch in batches):
        return "several answers an example"
    if any(batch.positions.ne(spec.context - 1).any() for batch in batches):
        return "answers before the last position"
    return None


class CpuEngine:
    name = "cpu"

    def __init__(self, spec: ModelSpec, weights: Tensor, train: Batch) -> None:
        self.spec, self.weights, self.gradient = spec, weights, torch.zeros_like(weights)
        self._inputs = self._laid_out(train.inputs)
        self._targets = train.answers.float().contiguous()
        self._kernel = kernel = _kernel_for(spec)
        kernel.model_create.restype, kernel.model_run.restype = c_void_p, c_double
        causal = spec.attention == "causal"
        shape = _Shape(spec.layers, spec.context, spec.vocabulary, causal, 1, spec.eps)
        if spec.kind == "transformer":
            shape.scale = 1 / spec.score_divisor
        buffers = (c_void_p(tensor.data_ptr()) for tensor in (self.weights, self.gradient))
        self._model = c_void_p(kernel.model_create(*buffers, ctypes.byref(shape)))
        if not self._model:
            raise MemoryError
        weakref.finalize(self, kernel.model_destroy, self._model)

    def differentiate(self, chosen: Tensor, importance: Tensor) -> float:
        tensors = (
            self._inputs,
            self._targets,
            importance.float().contiguous(),
            chosen.contiguous(),
        )
        return self._run(_Call(*(tensor.data_ptr() for tensor in tensors), None, len(chosen)))

    def predict(self, batch: Batch) -> Tensor:
        inputs, everyone = self._laid_out(batch.inputs), torch.arange(len(batch))
        logits = torch.empty(len(batch), 1, self.spec.outputs)
        pointers = (inputs.data_ptr(), None, None, everyone.data_ptr(), logits.data_ptr())
        self._run(_Call(*pointers, len(batch)))
        return logits

    def _run(self, call: _Call) -> float:
        loss: float = self._kernel.model_run(self._model, ctypes.byref(call))
        if loss == -1:
            raise MemoryError
        return loss

    def _laid_out(self, inputs: Tensor) -> Tensor:
        """The kernel checks no index and no type, so that is done here."""
        if self.spec.input == "tokens" and inputs.max() >= self.spec.vocabulary:
            raise ValueError(f"Token {int(inputs.max())} is past the model's vocabulary.")
        if self.spec.kind == "mlp":
            inputs = as_features(self.spec, inputs)
        return (inputs.float() if inputs.is_floating_point() else inputs.long()).contiguous()


def _kernel_for(spec: ModelSpec) -> ctypes.CDLL:
    sizes = {"D_MLP": spec.d_mlp, "OUTPUTS": spec.outputs}
    if spec.kind == "mlp":
        return load_kernel("mlp.cpp", sizes | {"FEATURES": spec.context * spec.vocabulary})
    sizes |= {"D_MODEL": spec.d_model, "HEADS": spec.heads, "D_HEAD": spec.head_width}
    sizes |= {"NORM": int(spec.norm == "LN"), "D_INPUT": spec.vocabulary * (spec.input != "tokens")}
    return load_kernel("transformer.cpp", sizes)
