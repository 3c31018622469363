"""Finding the weights, or a series of them, among whatever else a checkpoint holds."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interp.errors import UsageError
from interp.models.weights import Weights

_LANDMARKS = ("embed.W_E", "embed.weight", "blocks.0.mlp.W_in")
_PREFERRED = ("model", "state_dict", "model_state_dict", "model_state", "net", "weights")


def series_in(content: Mapping[Any, Any], path: Path) -> dict[int, Weights]:
    """The weights at each step: a list of checkpoints, a final model, or both."""
    if content and all(type(key) is int for key in content):
        content = {"checkpoints": list(content.values()), "epochs": list(content)}
    series = _listed(content, path)
    final = _nested(content, path)
    if final and not (series and _are_equal(final, series[max(series)])):
        series[_final_step(content, series)] = final
    if not series:
        keys = ", ".join(map(str, list(content)[:4])) or "nothing"
        raise UsageError(
            f"{path} holds no TransformerLens weights, such as embed.W_E; it has {keys}."
        )
    return dict(sorted(series.items()))


def state_dict(content: Any) -> Weights | None:
    """The tensors, without any prefix that a wrapper such as DataParallel gave their names."""
    names = [key for key in content if isinstance(key, str)] if isinstance(content, Mapping) else []
    for landmark in _LANDMARKS:
        if marked := [name for name in names if f".{name}".endswith(f".{landmark}")]:
            prefix = min(marked, key=len).removesuffix(landmark)
            return {
                name.removeprefix(prefix): torch.as_tensor(content[name]).detach()
                for name in names
                if name.startswith(prefix) and isinstance(content[name], Tensor | np.ndarray)
            }
    return None


def _nested(content: Any, path: Path, depth: int = 3) -> Weights | None:
    if (found := state_dict(content)) or not depth or not isinstance(content, Mapping):
        return found
    inside = {key: own for key in content if (own := _nested(content[key], path, depth - 1))}
    preferred = [key for key in _PREFERRED if key in inside]
    if len(inside) > 1 and not preferred:
        names = ", ".join(map(str, inside))
        raise UsageError(f"{path} holds several models ({names}); save the one you want alone.")
    return inside[preferred[0]] if preferred else next(iter(inside.values()), None)


def _listed(content: Mapping[Any, Any], path: Path) -> dict[int, Weights]:
    lists = (content.get(key) for key in ("checkpoints", "state_dicts"))
    states = next((found for found in lists if isinstance(found, list | tuple)), [])
    if not states:
        return {}
    stated = (content[key] for key in ("checkpoint_epochs", "epochs") if key in content)
    try:
        numbered = zip(map(int, next(stated, range(len(states)))), states, strict=True)
        series = {step: own for step, state in numbered if (own := _nested(state, path))}
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"{path} doesn't give one epoch for each of its {len(states)} checkpoints."
        ) from error
    if len(series) < len(states) or min(series) < 0:
        raise UsageError(
            f"{path} has a checkpoint with no weights, or with a repeated or negative epoch."
        )
    return series


def _final_step(content: Mapping[Any, Any], series: Mapping[int, Weights]) -> int:
    """A lone model has the step that the file states. Otherwise it comes after all the rest."""
    stated = [content[k] for k in ("step", "global_step", "epoch") if type(content.get(k)) is int]
    if stated and not series:
        return int(max(stated[0], 0))
    logged = [_steps_logged(content.get(key)) for key in ("train_losses", "test_losses")]
    return max(*logged, max(series, default=-1) + 1)


def _steps_logged(losses: Any) -> int:
    if isinstance(losses, Mapping):
        return max((int(step) for step in losses if str(step).isdecimal()), default=0)
    is_array = isinstance(losses, Tensor | np.ndarray) and losses.ndim > 0
    return len(losses) if is_array or isinstance(losses, list | tuple) else 0


def _are_equal(first: Weights, second: Weights) -> bool:
    return all(name in second and torch.equal(t, second[name]) for name, t in first.items())
