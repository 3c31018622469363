"""Matching the losses that a checkpoint's own training loop logged to their steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from interp.errors import warn

LoggedLosses = list[float] | dict[int, float]
"""Logged losses, either as a plain list whose steps are unknown or as a map from step to loss."""
MetricsByStep = dict[int, dict[str, float]]


def with_logged(computed: MetricsByStep, logged: Mapping[str, LoggedLosses]) -> MetricsByStep:
    """Merge the `logged` losses into the rows of metrics that we `computed` at each checkpoint.

    If the file logs a loss that we computed too, ours is renamed `checkpoint_*`. The two may differ
    in data and in definition, so they never share a column.
    """
    curves = {name: log for name, log in logged.items() if isinstance(log, dict)}
    curves |= _assign_steps(
        {k: v for k, v in logged.items() if isinstance(v, list)}, sorted(computed)
    )
    rows = {
        step: {f"checkpoint_{name}" if name in curves else name: v for name, v in row.items()}
        for step, row in computed.items()
    }
    for name, losses in curves.items():
        for step, loss in losses.items():
            rows.setdefault(step, {})[name] = loss
    return rows


def _assign_steps(
    lists: Mapping[str, list[float]], saved: Sequence[int]
) -> dict[str, dict[int, float]]:
    """Assign steps to the lists that hold one loss per step or one per checkpoint.

    Other lists are left out with a warning.
    """
    placed = {}
    longest = max(map(len, lists.values()), default=0)
    for name, losses in lists.items():
        steps = _timeline(len(losses), saved)
        if len(losses) < longest:
            # A shorter list can't have a value per step, and two values may match two checkpoints
            # by luck.
            steps = saved if len(losses) == len(saved) > 2 else None
        if steps is not None:
            placed[name] = dict(zip(steps, losses, strict=True))
        else:
            warn(
                f"{name}es has {len(losses):,} values, and the checkpoints reach step "
                f"{saved[-1]:,}. Their steps are unknown, so these losses are left out. If one was "
                f"logged every N steps from step 0, give --set file.{name}_every=N."
            )
    return placed


def _timeline(count: int, saved: Sequence[int]) -> Sequence[int] | None:
    """Return the steps of `count` losses, or None if the `saved` steps don't determine them."""
    if count == len(saved) > 1:
        return saved
    if _covers(count, saved) and saved[-1] != count:
        return range(count)
    # A final model may have got its step from this list's length, so that step is no evidence.
    if len(saved) > 2 and saved[-1] == count:
        saved = saved[:-1]
    return range(count) if _covers(count, saved) else None


def _covers(count: int, saved: Sequence[int]) -> bool:
    """Return whether one loss per step would end between the last checkpoint and the next due."""
    return saved[-1] <= count <= saved[-1] + _last_gap(saved) + 1


def _last_gap(saved: Sequence[int]) -> int:
    return saved[-1] - saved[-2] if len(saved) > 1 else 0
