"""Whether a batch that somebody built by hand fits a model. A bad index can pass for a good one."""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor

from interp.errors import UsageError
from interp.tasks.data import PADDING, Batch, present


def checked_batch(batch: Batch, what: str, vocabulary: int, context: int, outputs: int) -> Batch:
    """With indices as int64, and with positions that count from the start."""
    _check_shapes(batch, what)
    inputs, counted = _as_index(batch.inputs), batch.counted
    if batch.length > context:
        raise UsageError(f"{what} has {batch.length} positions; the model takes {context}.")
    if not inputs.is_floating_point():
        _check_range(inputs[inputs != PADDING], vocabulary, f"{what} has the token")
    elif inputs.shape[2] != vocabulary:
        raise UsageError(f"{what} has vectors of {inputs.shape[2]}; the model takes {vocabulary}.")
    lengths = present(inputs).sum(1, keepdim=True).to(inputs.device)
    positions = batch.positions.long()
    positions = positions.where(positions >= 0, positions + lengths).where(counted, 0)
    _check_range(positions, batch.length, f"{what} is scored at the position")
    wrong = None if batch.wrong is None else _as_index(batch.wrong)
    batch = replace(batch, inputs=inputs, targets=_as_index(batch.targets), wrong=wrong)
    for answers in (batch.usable_targets, batch.usable_wrong):
        if answers is None:
            continue
        if answers.is_floating_point() and outputs > 1:
            raise UsageError(
                f"{what} has floats for answers, where the model has {outputs} classes."
            )
        if not answers.is_floating_point():
            _check_range(answers, outputs, f"{what} has the answer")
    return replace(batch, positions=positions)


def _check_shapes(batch: Batch, what: str) -> None:
    inputs, scored = batch.inputs, tuple(batch.positions.shape)
    if inputs.ndim != 2 + inputs.is_floating_point() or not inputs.numel():
        raise UsageError(
            f"{what} has inputs of shape {tuple(inputs.shape)}. Tokens are whole numbers, as "
            "(example, position), and vectors are (example, position, dimension)."
        )
    if len(scored) != 2 or scored[0] != len(inputs) or not scored[1]:
        raise UsageError(
            f"{what} has positions of shape {scored}; they are ({len(inputs)}, scored), with a "
            "column for each answer. Batch.of takes one answer, at the end."
        )
    for name in ("targets", "mask", "wrong"):
        allowed = [scored, scored[:1], (scored[0], 1)] if name == "wrong" else [scored]
        if (tensor := getattr(batch, name)) is not None and tuple(tensor.shape) not in allowed:
            raise UsageError(
                f"{what} has {name} of shape {tuple(tensor.shape)}, and positions of {scored}."
            )
    if batch.positions.is_floating_point():
        raise UsageError(f"{what} has floats for positions; they are whole numbers.")
    if batch.mask is not None and not batch.mask.any(1).all():
        raise UsageError(f"{what} has an example whose mask leaves no answer.")


def _as_index(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_floating_point() else tensor.long()


def _check_range(indices: Tensor, count: int, having: str) -> None:
    if (outside := indices[(indices < 0) | (indices >= count)]).numel():
        raise UsageError(f"{having} {int(outside[0])}, which is outside 0 to {count - 1}.")
