"""Estimating the memory that training takes. The constants are peak bytes, measured on a CPU."""

from __future__ import annotations

import math

import torch

from interp import limits
from interp.models.shape import ModelShape
from interp.models.spec import ModelSpec
from interp.tasks.base import LOGITS_AT_ONCE
from interp.tasks.data import Dataset
from interp.training.autograd_engines import activations_per_example, tile_count
from interp.training.engines import device_for, engine_for
from interp.training.settings import Training

_PER_PARAMETER = 56
"""For the weights, gradient and Adam's moments, and the copies made while saving them."""
_PER_PARAMETER_FOR_EACH_EXTRA = 13
_PER_PARAMETER_IN_KERNEL = 12
_PER_ACTIVATION = 20
_PER_LOGIT = 22
_PER_ONE_HOT = 20


def training_bytes(
    spec: ModelSpec, train: Training, examples: int, data: Dataset | None, is_stacked: bool = False
) -> int:
    """Estimate the peak memory of one run on one thread, with this many training `examples`.

    Without `data`, the estimate is a lower bound.
    """
    batch = min(train.batch or examples, examples)
    width = spec.d_model + spec.d_mlp * (1 + spec.gated) + spec.heads * spec.context
    activations = (train.batch or examples) * spec.context * spec.layers * width
    limits.check("The number of activations in a batch", activations, limits.ACTIVATIONS_PER_BATCH)

    splits = data.splits if data else {}
    scored = max((split.positions.shape[1] for split in splits.values()), default=1)
    held_out = [len(split) for name, split in splits.items() if name != "train"]
    evaluated = max(min(examples, train.eval_examples), *held_out, 1)
    stored = sum(split.inputs.numel() * split.inputs.element_size() for split in splits.values())
    weights = spec.parameters * (_PER_PARAMETER + _PER_PARAMETER_FOR_EACH_EXTRA * train.amsgrad)
    # A task's own metrics may take the logits of each example's last answer, for a whole split.
    peak = min(evaluated * scored * spec.outputs, max(LOGITS_AT_ONCE, evaluated * spec.outputs))
    peak *= _PER_LOGIT
    one_hot = spec.kind == "mlp" and spec.input == "tokens"
    features = spec.context * spec.vocabulary * _PER_ONE_HOT * one_hot

    engine = engine_for(train, spec, list(splits.values()))
    if engine == "cpu":
        # The kernel runs a few examples at a time, but holds a converted copy of a whole split.
        peak += (
            activations_per_example(spec) * _PER_ACTIVATION
            + spec.parameters * _PER_PARAMETER_IN_KERNEL
        )
        return 2 * stored + weights + peak + max(examples, evaluated) * features
    if spec.kind == "mlp":
        example = features + spec.layers * spec.d_mlp * _PER_ACTIVATION
    else:
        # Our own forward pass computes the last block at the scored positions only.
        blocks = 2 * spec.layers if train.engine == "lens" else spec.layers - 0.6
        example = int(spec.context * blocks * width * _PER_ACTIVATION)
    at_once = min(evaluated, ModelShape.of(spec).chunk(spec.context, scored))
    if engine == "torch" and device_for(train).type == "cpu" and not is_stacked:
        batch = math.ceil(batch / tile_count(spec, batch))
    step = batch * (example + scored * spec.outputs * _PER_LOGIT)
    return 2 * stored + weights + max(step, peak + at_once * example // spec.layers)


def check_fits(need: int, spec: ModelSpec, train: Training) -> int:
    """Refuse a run of `need` bytes if it can't fit here, and return the main memory it needs."""
    what = f"Training {spec.parameters:,} parameters on this data"
    advice = "Use a smaller model, train.batch or data set."
    device = device_for(train)
    if device.type == "cuda":
        # Checkpoints are assembled in main memory. Everything else is on the GPU.
        saving = spec.parameters * _PER_PARAMETER * 2 // 3
        total = torch.cuda.get_device_properties(device).total_memory
        limits.check_memory(f"{what}, on {device},", need - saving, advice, total)
        need = saving
    limits.check_memory(what, need, advice)
    return need
