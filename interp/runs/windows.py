"""The stretches of training over which a run's interventions held."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from interp.config import flattened


@dataclass(frozen=True)
class Window:
    """The steps over which one intervention held."""

    start: int
    """The step at which it began. The checkpoint of this step was saved just before that."""
    end: int | None
    """The step at which it ended, if it did. That checkpoint was saved just before it ended."""
    description: str
    """What it did, as in `freeze 0.1, 1.0; weight decay 0.4`."""
    clamps: tuple[str, ...] = ()

    def holds_at(self, step: int) -> bool:
        """Whether the intervention was in force in the checkpoint of this step."""
        return self.start < step and (self.end is None or step <= self.end)


def windows_in(record: Mapping[str, Any]) -> list[Window]:
    """Return a window for each intervention that a run's record lists as begun."""
    settings = record["config"].get("intervention", [])
    return [
        Window(
            entry["step"],
            entry.get("end"),
            "; ".join(_actions(settings[entry["index"]], entry["frozen"])),
            tuple(entry.get("clamps", ())),
        )
        for entry in record.get("begun", [])
    ]


def _actions(settings: Mapping[str, Any], frozen: Sequence[str]) -> Iterator[str]:
    """Yield a phrase for each thing that an intervention does. `frozen` names what it froze."""
    if settings.get("freeze"):
        yield f"freeze {', '.join(frozen) or 'nothing, since no such head was found'}"
    if clamps := settings.get("clamp"):
        yield f"clamp {', '.join(clamps)}"
    numbers = {"pin": "pin", "remove_layer": "remove layer", "lr": "learning rate"}
    for key, words in (numbers | {"weight_decay": "weight decay"}).items():
        if settings.get(key) is not None:
            yield f"{words} {settings[key]:g}"
    for group, factor in settings.get("reweight", {}).items():
        yield f"reweight {group} by {factor:g}"
    if group := settings.get("project"):
        yield f"project {group}"
    for key, value in flattened(settings.get("task", {})).items():
        yield f"task.{key}={value}"
    if dropped := settings.get("drop"):
        count = f"{len(dropped):,} example{'s' * (len(dropped) > 1)}"
        yield f"drop {dropped if isinstance(dropped, str) else count}"
    switches = {"closed_loop": "closed-loop learning rate", "amsgrad": "AMSGrad"}
    yield from (words for key, words in switches.items() if settings.get(key))
