"""Finding the weights, or a series of weights, among whatever else a checkpoint file holds."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interp.errors import UsageError, warn
from interp.importing import gpt
from interp.importing.pickles import CONVERT_ADVICE, PickledObject
from interp.models.weights.state_dict import Weights, precision
from interp.runs.checkpoint_steps import (
    UNITS,
    Counts,
    as_integer,
    counts_in_name,
    preferred_count,
    stated_counts,
)

_MARKER_TENSORS = ("embed.W_E", "embed.weight", "blocks.0.mlp.W_in", "W_x", *gpt.MARKER_TENSORS)
_PREFERRED = ("model", "state_dict", "model_state_dict", "model_state", "net", "weights", "module")
_SERIES = ("checkpoints", "state_dicts", "snapshots")
_STEP_LISTS = ("checkpoint_steps", "checkpoint_epochs", "steps", "iterations", "iters", "epochs")


class NoWeights(UsageError):
    """Raised for a file that can be read, but that holds no model."""


@dataclass(frozen=True)
class FoundModel:
    """One model's weights, as found in a file."""

    weights: Weights
    counts: Counts
    """The step and the epoch that the file states beside the weights."""


def checkpoints_in(
    content: Any, path: Path, given: list[int] | None = None
) -> tuple[dict[int, Weights], Counts | None]:
    """Return the weights at each step in a file's `content`, and any counts of a single model.

    For a series the counts are None. For a single model they are the step and epoch that the file
    states, and its key in the first result is only a placeholder. `given` holds the user's steps
    for a list of checkpoints, which replace any that the file states.
    """
    if series := _series(content, content, path, given):
        return series, None
    record = content if isinstance(content, Mapping) else {}
    lists = {key: own for key in record if (own := _series(record[key], record, path, given, key))}
    key = _choose_key(lists, _SERIES, path)
    rest = {k: v for k, v in record.items() if k not in lists} if lists else content
    final = _single_model(rest, path)
    if key is None:
        if final is None:
            raise _no_weights(content, path)
        if given is not None:
            raise UsageError(f"{path} holds one model and no series, so remove file.steps.")
        return {_steps_logged(record): final.weights}, final.counts
    series = lists[key]
    if final and not any(_are_equal(final.weights, weights) for weights in series.values()):
        if (step := _final_step(final, record, max(series))) is not None:
            series[step] = final.weights
        else:
            warn(
                f"The final model in {path} has no step after those of the series, so it is left "
                'out. To include it, save its step under "step".'
            )
    return series, None


def state_dict(content: Any, path: Path) -> Weights | None:
    """Return the tensors of `content` if it is a state dict that we know, and otherwise None.

    Prefixes that wrappers such as DataParallel and `torch.compile` add to names are removed.
    """
    if not isinstance(content, Mapping):
        return None
    named = {k.replace("_orig_mod.", ""): v for k, v in content.items() if isinstance(k, str)}
    for marker in _MARKER_TENSORS:
        marked = (n.removesuffix(marker) for n in named if f".{n}".endswith(f".{marker}"))
        prefixes = {prefix.partition(".")[0]: prefix for prefix in sorted(marked, key=len)[::-1]}
        if (key := _choose_key(prefixes, ("", *_PREFERRED), path)) is None:
            continue
        prefix = prefixes[key]
        inside = {n.removeprefix(prefix): v for n, v in named.items() if n.startswith(prefix)}
        for name, value in inside.items():
            if isinstance(value, PickledObject) and re.search(
                r"\.([Wb]_\w+|[wb]|weight|bias)$", name
            ):
                raise UsageError(
                    f"{name} in {path} is {value}, not a plain tensor. {CONVERT_ADVICE}"
                )
        return {n: torch.as_tensor(v).detach() for n, v in inside.items() if _is_tensor(v)}
    return None


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    )


def is_module(value: Any) -> bool:
    """Return whether `value` is a whole pickled `nn.Module`, whose code we can't see."""
    return isinstance(value, PickledObject) and "_modules" in value


def _single_model(content: Any, path: Path, depth: int = 3) -> FoundModel | None:
    """Return the single model nested in `content`, with any step or epoch stored around it."""
    if isinstance(content, list | tuple):
        content = {f"item {i}": x for i, x in enumerate(content) if isinstance(x, Mapping)}
    if not isinstance(content, Mapping) or is_module(content):
        return None
    if weights := state_dict(content, path):
        return FoundModel(weights, stated_counts(content))
    keys = [key for key in content if depth and not re.search("optim", str(key))]
    inside: dict[Any, FoundModel] = {}
    for group in ([key for key in _PREFERRED if key in keys], keys):
        inside = inside or {
            k: own for k in group if (own := _single_model(content[k], path, depth - 1))
        }
    if (key := _choose_key(inside, _PREFERRED, path)) is None:
        return None
    return FoundModel(inside[key].weights, stated_counts(content) | inside[key].counts)


def _choose_key(options: Mapping[Any, Any], preferred: Sequence[str], path: Path) -> Any:
    """Return the key of the only option, or the first `preferred` key among several.

    Several options with no preferred key are a `UsageError`.
    """
    usual = [key for key in preferred if key in options]
    if len(options) > 1 and not usual:
        names = ", ".join(map(str, list(options)[:6]))
        raise UsageError(f"{path} holds several models ({names}); save the one you want alone.")
    return next(iter(usual or options), None)


def _series(
    items: Any, record: Any, path: Path, given: list[int] | None, key: Any = "checkpoints"
) -> dict[int, Weights]:
    """Return the weights at each step, if `items` is a list of checkpoints or maps steps to them.

    Anything else gives an empty result. `record` is the container that holds `items` under `key`.
    """
    steps: list[int] | None = None
    if re.search("seed|ensemble|optim", str(key)) or not _items(items):
        return {}
    if isinstance(items, Mapping):
        keyed = [_step_of_key(own) for own in items]
        if None in keyed:
            return {}
        steps = [step for step in keyed if step is not None]
    elements = _items(items)
    # A tuple of a model and its optimiser is one checkpoint, and no series.
    may_be_other = key not in _SERIES or items is record
    if may_be_other and not all(_single_model(element, path) for element in elements):
        return {}
    checkpoints = [own for element in elements if (own := _single_model(element, path))]
    if not checkpoints:
        return {}
    if given is not None and len(given) != len(elements):
        raise UsageError(
            f"file.steps has {len(given)} steps, and {path} has {len(elements)} checkpoints."
        )
    if given is None and steps and key not in _SERIES and _are_consecutive(items):
        raise _no_steps(f"The numbers under {key} in {path} may be seeds and not steps")
    if len(checkpoints) == len(elements):
        steps = given or steps or _listed_steps(elements, checkpoints, record, key, path)
        if steps is None:
            return {}
    if not steps or not len(set(steps)) == len(checkpoints) == len(elements) or min(steps) < 0:
        raise UsageError(
            f"{path} has a checkpoint with no weights, or with a repeated or negative step."
        )
    return dict(sorted(zip(steps, (c.weights for c in checkpoints), strict=True)))


def _are_consecutive(keys: Iterable[Any]) -> bool:
    """Return whether the keys are consecutive bare numbers, such as 0, 1 and 2."""
    numbers = [number for key in keys if (number := as_integer(key)) is not None]
    return len(numbers) > 1 and max(numbers) - min(numbers) == len(numbers) - 1


def _no_steps(problem: str) -> UsageError:
    return UsageError(
        f"{problem}. If its checkpoints are of one training, give the step of each, as in "
        "--set file.steps=0,100,200."
    )


def _step_of_key(key: Any) -> int | None:
    step = as_integer(key)
    return preferred_count(counts_in_name(str(key))) if step is None else step


def _items(container: Any) -> Sequence[Any]:
    if isinstance(container, Mapping):
        return list(container.values())
    return container if isinstance(container, list | tuple) else ()


def _listed_steps(
    elements: Sequence[Any], checkpoints: list[FoundModel], record: Any, key: Any, path: Path
) -> list[int] | None:
    """Return the step of each checkpoint in a list, or None if nothing shows it to be a series.

    The steps come from a parallel list, from (step, weights) pairs, or from the checkpoints.
    """
    beside = [record.get(name) for name in _STEP_LISTS] if isinstance(record, Mapping) else []
    lists = [own.tolist() if isinstance(own, Tensor | np.ndarray) else own for own in beside]
    lists = [[as_integer(step) for step in own] for own in lists if isinstance(own, list | tuple)]
    if all(isinstance(element, list | tuple) for element in elements):
        counts = [[as_integer(x) for x in element if type(x) is not float] for element in elements]
        paired = [[count for count in own if count is not None] for own in counts]
        if any(paired):
            lists.insert(0, [own[0] if len(own) == 1 else None for own in paired])
    for listed in lists:
        if listed and len(listed) == len(elements) and None not in listed:
            return list(listed)
    if any(checkpoint.counts for checkpoint in checkpoints):
        return _own_steps(checkpoints, path)
    if key not in _SERIES:
        return None
    if lists or len(elements) > 1:
        raise _no_steps(f"{path} doesn't give one step for each of its {len(elements)} checkpoints")
    return [0]


def _own_steps(checkpoints: list[FoundModel], path: Path) -> list[int]:
    """Return the steps or epochs that the checkpoints themselves state."""
    for unit in UNITS:
        steps = [c.counts[unit] for c in checkpoints if unit in c.counts]
        if len(set(steps)) == len(checkpoints):
            break
    else:
        raise UsageError(f"The checkpoints in {path} don't each state a step of their own.")
    if steps not in (sorted(steps), sorted(steps, reverse=True)):
        warn(f"The checkpoints in {path} are not listed in the order of their {unit}s.")
    return steps


def _final_step(final: FoundModel, record: Mapping[Any, Any], last: int) -> int | None:
    """Return the step of a final model saved beside a series, or None if none is after `last`."""
    for step in (preferred_count(final.counts), _steps_logged(record)):
        if step is not None and step > last:
            return step
    return None


def _steps_logged(record: Mapping[Any, Any]) -> int:
    """Return the number of steps that the file's logged losses cover, or 0 if it has none."""

    def length(losses: Any) -> int:
        if isinstance(losses, Mapping):
            return max((int(step) for step in losses if str(step).isdecimal()), default=0)
        is_array = isinstance(losses, Tensor | np.ndarray) and losses.ndim > 0
        return len(losses) if is_array or isinstance(losses, list | tuple) else 0

    return max(length(record.get(key)) for key in ("train_losses", "test_losses"))


def _are_equal(first: Weights, second: Weights) -> bool:
    """Return whether two sets of weights are equal at the coarser of their precisions.

    A series is often stored in half precision.
    """

    def equal(one: Tensor, other: Tensor) -> bool:
        kinds = (precision(one), precision(other))
        return any(torch.equal(one.to(kind), other.to(kind)) for kind in kinds)

    return all(name in second and equal(tensor, second[name]) for name, tensor in first.items())


def _no_weights(content: Any, path: Path) -> UsageError:
    """Return the error that explains what a file holds instead of weights."""
    if model := next((own for own in (content, *_items(content)) if is_module(own)), None):
        return UsageError(
            f"{path} holds pickled code ({model.name}), which is never run. {CONVERT_ADVICE}"
        )
    if isinstance(content, PickledObject) or not isinstance(content, Mapping | list | tuple):
        what = content if isinstance(content, PickledObject) else f"a {type(content).__name__}"
        return NoWeights(f"{path} holds {what}, not a state dict. {CONVERT_ADVICE}")
    keys = ", ".join(map(str, list(content)[:4])) if isinstance(content, Mapping) else "a list"
    return NoWeights(
        f"{path} holds no weights of TransformerLens, nanoGPT or minGPT, such as embed.W_E; it has "
        f"{keys or 'nothing'}."
    )
