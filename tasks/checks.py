"""Checking that hand-built batches, pairs and datasets are well formed and fit a model.

Without these checks a bad index could silently give wrong results.
"""

from __future__ import annotations

import sys
from dataclasses import replace

from torch import Tensor

from interp.errors import UsageError
from interp.positions import from_the_start, present
from interp.tasks.data import NO_ANSWER, PADDING, Batch, Dataset, Pairs


def checked_batch(batch: Batch, what: str, vocabulary: int, context: int, outputs: int) -> Batch:
    """Check a batch against a model's sizes, and return it in standard form.

    Its indices are then int64, and its positions count from the start. `what` names it in any
    `UsageError`.
    """
    _check_shapes(batch, what)
    inputs = _as_index(batch.inputs)
    if batch.length > context:
        raise UsageError(f"{what} has {batch.length} positions; the model takes {context}.")
    if not inputs.is_floating_point():
        _check_range(inputs, vocabulary, f"{what} has the token", may_be_padded=True)
    elif inputs.shape[2] != vocabulary:
        raise UsageError(f"{what} has vectors of {inputs.shape[2]}; the model takes {vocabulary}.")
    positions = batch.positions.long()
    if batch.mask is not None or positions.min() < 0:
        positions = from_the_start(positions, inputs, batch.mask)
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
    if (soft := batch.distribution) is not None:
        _check_distribution(soft, batch, what, outputs)
    algorithms = {
        name: _checked_algorithm(answers, batch, f"{what}'s algorithm {name}", outputs)
        for name, answers in batch.algorithms.items()
    }
    batch = replace(batch, algorithms=algorithms)
    answer_set = _checked_set(batch, "answer_set", batch.targets, what, outputs)
    wrong_set = _checked_set(batch, "wrong_set", batch.usable_wrong, what, outputs)
    return replace(batch, positions=positions, answer_set=answer_set, wrong_set=wrong_set)


def _check_distribution(soft: Tensor, batch: Batch, what: str, outputs: int) -> None:
    if soft.shape != (wanted := (*batch.positions.shape, outputs)) or not soft.is_floating_point():
        raise UsageError(
            f"{what} has a distribution of shape {tuple(soft.shape)}. It holds a probability for "
            f"each class at each scored position, as floats of shape {wanted}."
        )
    counted = soft[batch.counted]
    if not ((counted >= 0).all() and ((counted.sum(1) - 1).abs() < 1e-4).all()):
        raise UsageError(f"{what} has a distribution that is negative, or doesn't sum to 1.")


def _checked_algorithm(answers: Tensor, batch: Batch, what: str, outputs: int) -> Tensor:
    if answers.is_floating_point():
        is_given = (answers != NO_ANSWER).any(-1) if answers.ndim == 3 else batch.counted
        mask = batch.counted & is_given if is_given.shape == batch.counted.shape else batch.mask
        _check_distribution(answers, replace(batch, mask=mask), what, outputs)
        return answers
    if answers.shape != batch.positions.shape:
        raise UsageError(
            f"{what} has classes of shape {tuple(answers.shape)}, and the positions have "
            f"{tuple(batch.positions.shape)}."
        )
    _check_range(answers, outputs, f"{what} has the answer", may_be_padded=True)
    return answers.long()


def _checked_set(
    batch: Batch, name: str, one_member: Tensor | None, what: str, outputs: int
) -> Tensor | None:
    if (members := getattr(batch, name)) is None:
        return None
    is_table = members.ndim == 2 and len(members) == len(batch) and not members.is_floating_point()
    if not is_table or batch.has_several_answers or batch.targets.is_floating_point():
        raise UsageError(
            f"{what} has {name} of shape {tuple(members.shape)}. A set holds classes, as "
            f"({len(batch)}, member), and is scored at one position."
        )
    _check_range(members, outputs, f"{what} has the answer", may_be_padded=True)
    if one_member is None or not (members == one_member).any(1).all():
        raise UsageError(f"{what} has {name}, and needs one member of each as its single answer.")
    ordered = members.sort(1).values
    if ((ordered.diff(dim=1) == 0) & (ordered[:, 1:] != PADDING)).any():
        raise UsageError(f"{what} has a class twice in {name}; fill shorter sets with {PADDING}.")
    return _as_index(members)


def checked_pairs(pairs: Pairs, what: str, vocabulary: int, context: int, outputs: int) -> Pairs:
    """Check pairs against a model's sizes, and return them in the form of `checked_batch`."""
    shapes = {name: tuple(tensor.shape) for name, tensor in pairs.tensors().items()}
    if shapes["clean"] != shapes["corrupt"] or {s[:1] for s in shapes.values()} != {
        (len(pairs) or 1,)
    }:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise UsageError(
            f"{what} has the shapes {listed}. Clean and corrupt inputs are equally long, and each "
            "tensor has a row for each pair."
        )
    clean, corrupt = (checked_batch(one, what, vocabulary, context, outputs) for one in pairs.sides)
    if not clean.positions.equal(corrupt.positions):
        raise UsageError(f"{what} has inputs that differ in length; count positions from 0.")
    is_there = [present(side.inputs).gather(1, side.positions) for side in (clean, corrupt)]
    if ((is_there[0] != is_there[1]) & clean.counted).any():
        raise UsageError(f"{what} has an answer at a position where one side is only padding.")
    answers = _as_index(pairs.answer), _as_index(pairs.wrong)
    positions = clean.positions.view_as(pairs.positions)
    sets = clean.answer_set, clean.wrong_set
    return Pairs(clean.inputs, corrupt.inputs, *answers, positions, pairs.mask, *sets)


def check_dataset(data: Dataset) -> None:
    """Raise `UsageError` if the data that a task built is malformed.

    The data is stored as it is, so nothing is converted.
    """
    if not isinstance(data, Dataset):
        raise UsageError(f"A task's build must return a Dataset, not a {type(data).__name__}.")
    # A task sets the model's context, so none of its inputs can be too long.
    sizes = (data.vocabulary, sys.maxsize, data.outputs)
    for name, batch in data.splits.items():
        what = f"The task's split {name!r}"
        if batch.answer_set is not None:
            raise UsageError(f"{what} has an answer_set; training takes one right class an answer.")
        if len(batch.inputs):
            _check_usable_as_it_is(batch, checked_batch(batch, what, *sizes), what)
    if len({tuple(batch.algorithms) for batch in data.splits.values()} - {()}) > 1:
        raise UsageError("The task's splits name different algorithms; give all of them the same.")
    for name, pairs in data.pairs.items():
        what = f"The task's set of {name!r} pairs"
        if len(pairs.clean):
            read = checked_pairs(pairs, what, *sizes)
            _check_usable_as_it_is(pairs.sides[0], read.sides[0], what)


def _check_usable_as_it_is(batch: Batch, read: Batch, what: str) -> None:
    """Refuse positions that are valid only once `checked_batch` has converted them to `read`."""
    if ((batch.positions < -batch.length) | (batch.positions >= batch.length)).any():
        raise UsageError(
            f"{what} has a position under its mask that is outside its {batch.length} positions. "
            "The model is run there too, so fill unused slots with 0."
        )
    from_the_end = ((read.positions != batch.positions) & batch.counted).any(1)
    if (from_the_end & ~(present(batch.inputs).all(1) & batch.counted.all(1))).any():
        raise UsageError(
            f"{what} has a negative position in a row that is padded or masked; count from 0."
        )


def _check_shapes(batch: Batch, what: str) -> None:
    inputs = batch.inputs
    scored = tuple(batch.positions.shape)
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
    if batch.mask is not None and (batch.mask != batch.counted).any():
        raise UsageError(
            f"{what} has a mask that is not all true or false; for weights, use weights."
        )
    if batch.mask is not None and not batch.mask.any(1).all():
        raise UsageError(f"{what} has an example whose mask leaves no answer.")


def _as_index(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_floating_point() else tensor.long()


def _check_range(indices: Tensor, count: int, having: str, may_be_padded: bool = False) -> None:
    if not indices.numel():
        return
    lowest = PADDING if may_be_padded else 0
    least, most = indices.long().aminmax()
    if int(least) < lowest or int(most) >= count:
        outside = indices[(indices < lowest) | (indices >= count)]
        raise UsageError(f"{having} {int(outside[0])}, which is outside 0 to {count - 1}.")
