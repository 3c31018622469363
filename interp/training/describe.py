"""The table of all settings, with their defaults and meanings, that `interp settings` prints."""

from __future__ import annotations

from contextlib import nullcontext

from interp.config import Config, flattened
from interp.models.spec import ModelSpec
from interp.results import Result
from interp.tasks.registry import DEFAULT_TASK, load_task_class
from interp.text.column import Column
from interp.text.docstrings import declared_fields
from interp.training.settings import Intervention, Start, Training

_COLUMNS = {
    "setting": Column("The name to give to --set, as in --set train.lr=0.01."),
    "default": Column("The value that is used for this task if you set none."),
    "meaning": Column("What the setting controls."),
}


def describe_settings(task: str | None = None) -> Result:
    """Return a row for each setting, with its meaning and the default that holds for `task`."""
    kind, plugin = load_task_class(task or DEFAULT_TASK)
    with plugin.running() if plugin else nullcontext():
        preferred = flattened(kind.model_construct().defaults(None))
    sections: dict[str, type[Config]] = {"task": kind, "model": ModelSpec, "train": Training}
    sections |= {"start": Start, "intervention": Intervention}
    rows = []
    for section, config in sections.items():
        docs = {
            name: " ".join(field.doc.split()) for name, field in declared_fields(config).items()
        }
        for name, field in config.model_fields.items():
            own = "" if field.is_required() else field.get_default(call_default_factory=True)
            default = preferred.get(f"{section}.{name}", own)
            shown = "none" if default in (None, (), {}) else str(default)
            rows.append(
                {"setting": f"{section}.{name}", "default": shown, "meaning": docs.get(name, "")}
            )
    return Result.of({"task": task or DEFAULT_TASK}, rows, columns=_COLUMNS)
