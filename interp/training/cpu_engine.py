"""The fast CPU engine, which calls the fused forward and backward pass in `interp/kernel/`."""

from __future__ import annotations

import ctypes
import math
import weakref
from ctypes import c_double, c_int64, c_void_p

import torch
from torch import Tensor

from interp.kernel.compiler import load_kernel
from interp.models.forward.parts import as_features, is_padding
from interp.models.network import Network
from interp.models.spec import BLOCK_SETTINGS, ModelSpec
from interp.models.weights.state_dict import views
from interp.positions import from_the_start
from interp.tasks.data import Batch

_WIDEST = 4096
"""The widest layer that the kernel takes, since it keeps some rows on the stack."""


class _Shape(ctypes.Structure):
    """The `Shape` structure of `kernel/call.h`."""

    _fields_ = (
        *((name, c_int64) for name in ("layers", "context", "vocabulary", "causal", "pad_token")),
        *((name, c_double) for name in ("scale", "eps")),
    )


class _Call(ctypes.Structure):
    """The `Call` structure of `kernel/call.h`."""

    _fields_ = (
        *((name, c_void_p) for name in ("inputs", "positions", "targets", "weights")),
        *((name, c_int64) for name in ("length", "scored")),
        ("chosen", c_void_p),
        *((name, c_int64) for name in ("count", "threads")),
        ("outputs", c_void_p),
    )


def why_unsupported(spec: ModelSpec, batches: list[Batch]) -> str | None:
    """Return the setting or the feature of the data that the kernel can't handle, or None."""
    if unlike_gpt2 := spec.model_dump(include=set(BLOCK_SETTINGS), exclude_defaults=True):
        return ", ".join(f"model.{key}={str(value).lower()}" for key, value in unlike_gpt2.items())
    widths = {"d_mlp": spec.d_mlp, "outputs": spec.outputs}
    if spec.kind == "transformer":
        padded_head = 16 * math.ceil(spec.head_width / 16)
        widths |= {"d_model": spec.d_model, "heads × model.d_head": spec.heads * padded_head}
    for key, width in widths.items():
        if width > _WIDEST:
            return f"model.{key} this large: its rows hold {_WIDEST} numbers"
    if any(batch.targets.is_floating_point() != (spec.outputs == 1) for batch in batches):
        return f"this task's kind of answer with model.outputs={spec.outputs}"
    if any(_attends_only_to_padding(spec, batch) for batch in batches):
        return "an answer that has only padding to attend to"
    return None


def shape_mismatch(spec: ModelSpec, batch: Batch) -> str | None:
    """Describe how a batch's shapes don't fit the model on any engine, or return None."""
    inputs = batch.inputs
    has_vectors = spec.input == "vectors"
    each = (spec.vocabulary,) if has_vectors else ()
    if inputs.shape[2:] != each or inputs.is_floating_point() != has_vectors:
        wanted = f"vectors of {spec.vocabulary} floats" if has_vectors else "tokens"
        return f"inputs that are not the model's {wanted}"
    is_exact = spec.kind == "mlp" and has_vectors
    if batch.length > spec.context or (is_exact and batch.length < spec.context):
        return f"{batch.length} positions, where the model takes {spec.context}"
    if len(batch.positions) != len(inputs) or batch.counted.shape != batch.positions.shape:
        return "positions that don't match its inputs or its mask"
    if spec.kind == "mlp" and batch.has_several_answers:
        return "several answers an example, where an MLP gives one"
    return None


def _attends_only_to_padding(spec: ModelSpec, batch: Batch) -> bool:
    """Return whether some scored position has only padding to attend to."""
    if spec.kind == "mlp" or spec.input != "tokens":
        return False
    # Every query can attend to the first position, so it is enough if that is no padding.
    if not is_padding(spec, batch.inputs[:, :1]).any():
        return False
    readable = ~is_padding(spec, batch.inputs)
    first_answer = _scored(batch).where(batch.counted, batch.length).min(1).values
    is_late = (readable.byte().argmax(1) > first_answer) & (spec.attention == "causal")
    return bool((is_late | ~readable.any(1)).any())


def _scored(batch: Batch) -> Tensor:
    """Return each answer's position counted from the start, or -1 where the answer is masked."""
    positions = batch.positions.long()
    if (positions < 0).any():
        positions = from_the_start(positions, batch.inputs)
    if (((positions < 0) | (positions >= batch.length)) & batch.counted).any():
        raise ValueError(f"An answer is outside its example's {batch.length} positions.")
    return positions.where(batch.counted, -1)


class CpuEngine:
    """An `Engine` that runs the C++ kernel on up to `threads` cores.

    The result is the same to the bit on any number of them.
    """

    name = "cpu"

    def __init__(self, spec: ModelSpec, weights: Tensor, train: Batch, threads: int = 1) -> None:
        self.spec = spec
        self.weights = weights
        self.gradient = torch.zeros_like(weights)
        self.threads = threads
        self.set_examples(train)
        self._kernel = kernel = _kernel_for(spec)
        kernel.model_create.restype = c_void_p
        kernel.model_run.restype = c_double
        kernel.model_run.argtypes = (c_void_p, ctypes.POINTER(_Call))
        pad_token = -1 if spec.pad_token is None else spec.pad_token
        scale = 1 / spec.score_divisor if spec.kind == "transformer" else 1
        sizes = (spec.layers, spec.context, spec.vocabulary)
        shape = _Shape(*sizes, spec.attention == "causal", pad_token, scale, spec.eps)
        buffers = (c_void_p(tensor.data_ptr()) for tensor in (self.weights, self.gradient))
        self._model = c_void_p(kernel.model_create(*buffers, ctypes.byref(shape)))
        if not self._model:
            raise MemoryError
        weakref.finalize(self, kernel.model_destroy, self._model)

    def set_examples(self, train: Batch) -> None:
        self._train = self._laid_out(train)
        self._targets = self._checked_targets(train)
        self._answers_each = train.counted.sum(1)
        self._importance: Tensor | None = None

    def differentiate(self, chosen: Tensor, importance: Tensor) -> float:
        if importance is not self._importance:
            # Each of an example's answers has an equal share of its weight.
            self._importance = importance
            self._shares = importance.float() / self._answers_each
            self._step = _call(*self._train, targets=self._targets, weights=self._shares)
        return self._run(self._step, chosen.long().contiguous())

    def predict(self, batch: Batch) -> Tensor:
        laid_out = self._laid_out(batch)
        # The kernel can't score an answer that sees only padding. No split has one, but a task's
        # own metrics may ask for one.
        if _attends_only_to_padding(self.spec, batch):
            network = Network(self.spec, views(self.spec, self.weights))
            return network.predict(batch.inputs, batch.positions)
        logits = torch.zeros(*batch.positions.shape, self.spec.outputs, dtype=torch.float32)
        self._run(_call(*laid_out, outputs=logits), torch.arange(len(batch)))
        return logits

    def _run(self, call: _Call, chosen: Tensor) -> float:
        """Run the kernel on the `chosen` examples of `call`, and return their loss."""
        call.chosen = chosen.data_ptr()
        call.count = chosen.numel()
        call.threads = self.threads
        loss: float = self._kernel.model_run(self._model, call)
        if loss == -1:
            raise MemoryError
        return loss

    def _laid_out(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the batch's inputs and scored positions in the layout that the kernel reads.

        The kernel checks neither indices nor types, so they are checked here.
        """
        spec = self.spec
        inputs = batch.inputs
        if wrong := shape_mismatch(spec, batch):
            raise ValueError(f"The batch has {wrong}.")
        if spec.input == "tokens" and inputs.max() >= spec.vocabulary:
            raise ValueError(f"Token {int(inputs.max())} is past the model's vocabulary.")
        if not batch.counted.any(1).all():
            raise ValueError("An example has no answer.")
        if spec.kind == "mlp":
            inputs = as_features(spec, inputs)
        inputs = inputs.long() if spec.kind != "mlp" and spec.input == "tokens" else inputs.float()
        return inputs.contiguous(), _scored(batch).contiguous()

    def _checked_targets(self, train: Batch) -> Tensor:
        targets = train.usable_targets.float().contiguous()
        if self.spec.outputs > 1 and not 0 <= targets.min() <= targets.max() < self.spec.outputs:
            raise ValueError("An answer is not among the model's outputs.")
        return targets


def _call(inputs: Tensor, positions: Tensor, **more: Tensor) -> _Call:
    """Return the kernel's arguments.

    They hold only addresses, so the caller must keep the tensors alive.
    """
    tensors = {"inputs": inputs, "positions": positions, **more}
    addresses = {name: tensor.data_ptr() for name, tensor in tensors.items()}
    return _Call(length=inputs.shape[1], scored=positions.shape[1], **addresses)


def _kernel_for(spec: ModelSpec) -> ctypes.CDLL:
    constants = spec.block_constants() | {"OUTPUTS": spec.outputs}
    if spec.kind == "mlp":
        return load_kernel("mlp.cpp", constants | {"FEATURES": spec.context * spec.vocabulary})
    vector_length = 0 if spec.input == "tokens" else spec.vocabulary
    return load_kernel("transformer.cpp", constants | {"D_INPUT": vector_length})
