"""The losses that a checkpoint's own training loop logged, at the steps they belong to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from interp.errors import warn

Logged = list[float] | dict[int, float]
"""A plain list, which doesn't say when it was logged; or the loss at each step."""
Rows = dict[int, dict[str, float]]


def with_logged(computed: Rows, logged: Mapping[str, Logged]) -> Rows:
    """Each checkpoint's row of metrics, joined by the logged losses.

    Where the file logs a loss that we computed too, ours is called `checkpoint_*`. The two may
    differ in data and in definition, so they never share a column.
    """
    curves = {name: log for name, log in logged.items() if isinstance(log, dict)}
    curves |= _placed({k: v for k, v in logged.items() if isinstance(v, list)}, sorted(computed))
    rows = {
        step: {f"checkpoint_{name}" if name in curves else name: v for name, v in row.items()}
        for step, row in computed.items()
    }
    for name, losses in curves.items():
        for step, loss in losses.items():
            rows.setdefault(step, {})[name] = loss
    return rows


def _placed(lists: Mapping[str, list[float]], saved: Sequence[int]) -> dict[str, dict[int, float]]:
    if not lists:
        return {}
    longest = max(lists, key=lambda name: len(lists[name]))
    timeline = _timeline(longest, len(lists[longest]), saved)
    if timeline is None:
        return {}
    placed = {}
    for name, losses in lists.items():
        lengths = f"{name}es has {len(losses):,} values and {longest}es has {len(timeline):,}"
        steps: Sequence[int]
        if len(losses) == len(timeline):
            steps = timeline
        elif len(losses) == len(saved) > 2 and _covers(len(timeline), saved):
            steps = saved
            warn(f"{lengths}. The first is read as one value for each checkpoint.")
        elif stride := _stride(len(timeline), len(losses)):
            spacing = stride * (timeline[1] - timeline[0])
            is_even = isinstance(timeline, range)
            steps = range(0, len(losses) * spacing, spacing) if is_even else timeline[::stride]
            warn(f"{lengths}. The first is read as logged at {_first_of(steps)}. {_advice(name)}")
        else:
            warn(f"{lengths}, so the first has no known steps and is left out. {_advice(name)}")
            continue
        placed[name] = dict(zip(steps, losses, strict=False))
    return placed


def _timeline(name: str, count: int, saved: Sequence[int]) -> Sequence[int] | None:
    """The steps of the longest list, or None if the checkpoints' steps don't tell them."""
    if count == len(saved) > 1:
        return saved
    if _covers(count, saved) and saved[-1] != count:
        return range(count)
    # A final model that follows a series was given its step by us, so that step is no evidence.
    if len(saved) > 2 and saved[-1] in (count, saved[-2] + 1):
        saved = saved[:-1]
    if count == len(saved) > 1:
        return saved
    if _covers(count, saved):
        return range(count)
    mismatch = f"{name}es has {count:,} values, and the checkpoints reach step {saved[-1]:,}"
    spans = (saved[-1], saved[-1] + 1, saved[-1] + _last_gap(saved))
    if stride := next(filter(None, (_stride(span, count) for span in spans)), None):
        steps = range(0, count * stride, stride)
        warn(f"{mismatch}. They are read as logged at {_first_of(steps)}. {_advice(name)}")
        return steps
    warn(f"{mismatch}, so the losses have no known steps and are left out. {_advice(name)}")
    return None


def _covers(count: int, saved: Sequence[int]) -> bool:
    """Whether one loss a step would end between the last checkpoint and the next one due."""
    return saved[-1] <= count <= saved[-1] + _last_gap(saved) + 1


def _last_gap(saved: Sequence[int]) -> int:
    return saved[-1] - saved[-2] if len(saved) > 1 else 0


def _stride(span: int, count: int) -> int | None:
    """The spacing at which `count` values fill `span` steps, with or without one at the end."""
    if not 1 < count < span:
        return None
    for steps, gaps in ((span, count), (span, count - 1), (span - 1, count - 1), (span - 1, count)):
        if steps % gaps == 0:
            return steps // gaps
    stride = round(span / count)
    return stride if count in (span // stride, span // stride + 1) else None


def _first_of(steps: Sequence[int]) -> str:
    return f"steps {', '.join(map(str, steps[:3]))} and so on"


def _advice(name: str) -> str:
    return f"To state the steps, save {name}es as a dictionary from step to loss."
