"""The fast CPU engine, which calls the fused forward and backward pass in `interp/kernel/`."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Sequence
from ctypes import c_double, c_int64, c_void_p

import torch
from torch import Tensor

from interp.kernel.compiler import load_kernel
from interp.models.forward.editor import ClampLike
from interp.models.forward.parts import as_features, is_padding, rotary_angles
from interp.models.shape import ModelShape
from interp.models.spec import ModelSpec
from interp.positions import from_the_start
from interp.tasks.data import Batch
from interp.training.autograd_engines import ENGINE_VERSION, TorchEngine
from interp.training.cpu_clamps import KernelClamps, why_unsupported_clamp

_WIDEST = 4096
"""The widest layer that the kernel takes, since it keeps some rows on the stack."""


class _Shape(ctypes.Structure):
    """The `Shape` structure of `kernel/call.h`."""

    _fields_ = (
        *((name, c_int64) for name in ("layers", "context", "vocabulary", "causal", "pad_token")),
        *((name, c_double) for name in ("scale", "eps")),
        ("turns", c_void_p),
        ("version", c_int64),
    )


class _Call(ctypes.Structure):
    """The `Call` structure of `kernel/call.h`."""

    _fields_ = (
        *((name, c_void_p) for name in ("inputs", "positions", "targets", "distributions")),
        ("weights", c_void_p),
        *((name, c_int64) for name in ("length", "scored")),
        ("clamps", c_void_p),
        ("clamp_count", c_int64),
        ("chosen", c_void_p),
        *((name, c_int64) for name in ("count", "threads")),
        ("outputs", c_void_p),
    )


def why_unsupported(spec: ModelSpec, batches: list[Batch]) -> str | None:
    """Return the setting or the feature of the data that the kernel can't handle, or None."""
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
    distribution = batch.distribution
    if distribution is not None and distribution.shape != (*batch.positions.shape, spec.outputs):
        return f"distributions that don't give each answer {spec.outputs} probabilities"
    return None


def _attends_only_to_padding(spec: ModelSpec, batch: Batch) -> bool:
    """Return whether some scored position has only padding to attend to."""
    if spec.kind == "mlp" or spec.input != "tokens":
        return False
    # Every query can attend to the first position, so it is enough if that is no padding.
    first = batch.inputs.numpy(force=True)[:, 0]
    if not ((first < 0) | (first == spec.pad_token)).any():
        return False
    readable = ~is_padding(spec, batch.inputs)
    first_answer = _scored(batch).where(batch.counted, batch.length).min(1).values
    is_late = (readable.byte().argmax(1) > first_answer) & (spec.attention == "causal")
    return bool((is_late | ~readable.any(1)).any())


def _scored(batch: Batch) -> Tensor:
    """Return each answer's position counted from the start, or -1 where the answer is masked."""
    positions = batch.positions.long()
    if batch.mask is None and _are_indices(positions, batch.length):
        return positions
    positions = from_the_start(positions, batch.inputs, batch.mask)
    if not _are_indices(positions, batch.length):
        raise ValueError(f"An answer is outside its example's {batch.length} positions.")
    return positions.where(batch.counted, -1)


def _are_indices(tensor: Tensor, size: int) -> bool:
    """Return whether all entries are from 0 to `size` - 1.

    Fresh data that is drawn singly is checked at every step, and NumPy is the faster for that.
    """
    array = tensor.numpy(force=True)
    return bool(array.min() >= 0 and array.max() < size)


class _KernelCall:
    """The kernel's arguments for a batch, and the tensors that they point to.

    The kernel checks neither indices nor types, so they are checked here.
    """

    def __init__(self, spec: ModelSpec, batch: Batch) -> None:
        inputs = batch.inputs
        if wrong := shape_mismatch(spec, batch):
            raise ValueError(f"The batch has {wrong}.")
        if spec.input == "tokens" and inputs.numpy().max() >= spec.vocabulary:
            raise ValueError(f"Token {int(inputs.max())} is past the model's vocabulary.")
        if batch.mask is not None and not batch.counted.any(1).all():
            raise ValueError("An example has no answer.")
        if spec.kind == "mlp":
            inputs = as_features(spec, inputs)
        inputs = inputs.long() if spec.kind != "mlp" and spec.input == "tokens" else inputs.float()
        self.spec = spec
        self.batch = batch
        self.arguments = _Call(length=inputs.shape[1], scored=batch.positions.shape[1])
        self._tensors: dict[str, Tensor] = {}
        self.point_to(inputs=inputs, positions=_scored(batch))

    def point_to(self, **tensors: Tensor) -> None:
        """Set the arguments of these names to the tensors' addresses."""
        for name, tensor in tensors.items():
            self._tensors[name] = tensor.contiguous()
            setattr(self.arguments, name, self._tensors[name].data_ptr())

    def add_targets(self) -> None:
        """Add the batch's targets, which the loss needs and a prediction doesn't."""
        batch = self.batch
        targets = batch.usable_targets.float()
        if self.spec.outputs > 1 and not _are_indices(targets, self.spec.outputs):
            raise ValueError("An answer is not among the model's outputs.")
        self.point_to(targets=targets)
        if batch.distribution is not None:
            self.point_to(distributions=batch.distribution.float())

    def add_importance(self, importance: Tensor) -> None:
        """Give each of an example's answers an equal share of the example's weight in the loss."""
        batch = self.batch
        answers = batch.positions.shape[1] if batch.mask is None else batch.counted.sum(1)
        self.point_to(weights=importance.float() / answers)

    def add_clamps(self, clamps: Sequence[ClampLike]) -> None:
        inputs, scored = self._tensors["inputs"], self._tensors["positions"]
        self._clamps = KernelClamps(self.spec, clamps, inputs, scored)
        self.arguments.clamps = ctypes.addressof(self._clamps.array)
        self.arguments.clamp_count = len(self._clamps.array)


class CpuEngine:
    """An `Engine` that runs the C++ kernel on up to `threads` cores.

    The result is the same to the bit on any number of them.

    `why_unsupported` vets a run's splits beforehand. Fresh data, a changed task or a task's own
    metrics may still bring a batch that the kernel can't compute, and autograd then takes it.
    """

    name = "cpu"

    def __init__(
        self,
        spec: ModelSpec,
        weights: Tensor,
        train: Batch,
        threads: int = 1,
        version: int = ENGINE_VERSION,
    ) -> None:
        self.spec = spec
        self.weights = weights
        self.gradient = torch.zeros_like(weights)
        self.threads = threads
        self.clamps: tuple[ClampLike, ...] = ()
        self.set_examples(train)
        self._kernel = kernel = _kernel_for(spec)
        kernel.model_create.restype = c_void_p
        kernel.model_run.restype = c_double
        kernel.model_run.argtypes = (c_void_p, ctypes.POINTER(_Call))
        pad_token = -1 if spec.pad_token is None else spec.pad_token
        scale = 1 / spec.score_divisor if spec.kind == "transformer" else 1
        sizes = (spec.layers, spec.context, spec.vocabulary)
        shape = _Shape(*sizes, spec.attention == "causal", pad_token, scale, spec.eps)
        shape.version = version
        if spec.rotary_width:
            self._turns = _rotary_table(spec)
            shape.turns = self._turns.data_ptr()
        buffers = (c_void_p(tensor.data_ptr()) for tensor in (self.weights, self.gradient))
        self._model = c_void_p(kernel.model_create(*buffers, ctypes.byref(shape)))
        if not self._model:
            raise MemoryError
        weakref.finalize(self, kernel.model_destroy, self._model)

    def set_examples(self, train: Batch) -> None:
        self._train = _KernelCall(self.spec, train)
        self._train.add_targets()
        self._importance: Tensor | None = None
        self._added_clamps: tuple[ClampLike, ...] = ()

    def differentiate(self, chosen: Tensor, importance: Tensor) -> float:
        call = self._train
        if self.clamps is not self._added_clamps:
            if self._is_beyond_kernel(call.batch):
                return self._differentiate_by_autograd(chosen, importance)
            if self._has_donor:
                return self._differentiate_with_donor(chosen, importance)
            call.add_clamps(self.clamps)
            self._added_clamps = self.clamps
        if importance is not self._importance:
            call.add_importance(importance)
            self._importance = importance
        return self._run(call, chosen)

    def predict(self, batch: Batch) -> Tensor:
        size = ModelShape.of(self.spec).chunk(batch.length) if self._has_donor else len(batch)
        if len(batch) > size:
            return torch.cat([self.predict(chunk) for chunk in batch.chunks(size)])
        call = _KernelCall(self.spec, batch)
        if _attends_only_to_padding(self.spec, batch) or self._is_beyond_kernel(batch):
            return self._autograd(batch).predict(batch)
        logits = torch.zeros(*batch.positions.shape, self.spec.outputs, dtype=torch.float32)
        call.point_to(outputs=logits)
        call.add_clamps(self.clamps)
        self._run(call, torch.arange(len(batch)))
        return logits

    @property
    def _has_donor(self) -> bool:
        return any(clamp.value == "donor" for clamp in self.clamps)

    def _differentiate_with_donor(self, chosen: Tensor, importance: Tensor) -> float:
        """Run the donor on this batch alone, since its values on a whole split may be too large."""
        call = _KernelCall(self.spec, self._train.batch[chosen])
        call.add_targets()
        call.add_importance(importance[chosen])
        call.add_clamps(self.clamps)
        return self._run(call, torch.arange(len(chosen)))

    def _is_beyond_kernel(self, batch: Batch) -> bool:
        return any(why_unsupported_clamp(self.spec, clamp, batch) for clamp in self.clamps)

    def _autograd(self, batch: Batch) -> TorchEngine:
        engine = TorchEngine(self.spec, self.weights, batch, self.threads)
        engine.clamps = self.clamps
        return engine

    def _differentiate_by_autograd(self, chosen: Tensor, importance: Tensor) -> float:
        engine = self._autograd(self._train.batch)
        loss = engine.differentiate(chosen, importance)
        self.gradient.copy_(engine.gradient)
        return loss

    def _run(self, call: _KernelCall, chosen: Tensor) -> float:
        """Run the kernel on the `chosen` examples of `call`, and return their loss."""
        call.point_to(chosen=chosen.long())
        call.arguments.count = chosen.numel()
        call.arguments.threads = self.threads
        loss: float = self._kernel.model_run(self._model, call.arguments)
        if loss == -1:
            raise MemoryError
        return loss


def _rotary_table(spec: ModelSpec) -> Tensor:
    """Return a row for each position, with the cosines of its angles and then their sines."""
    positions = torch.arange(spec.context)
    angles = rotary_angles(spec, positions).double()
    return torch.cat([angles.cos(), angles.sin()], 1).float()


def _kernel_for(spec: ModelSpec) -> ctypes.CDLL:
    constants = spec.block_constants() | {"OUTPUTS": spec.outputs}
    if spec.kind == "mlp":
        return load_kernel("mlp.cpp", constants | {"FEATURES": spec.context * spec.vocabulary})
    vector_length = 0 if spec.input == "tokens" else spec.vocabulary
    return load_kernel("transformer.cpp", constants | {"D_INPUT": vector_length})
