"""Chooses the checkpoints to analyse, from one series or from all the runs of a study."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from interp.errors import NotApplicable, UsageError
from interp.runs.labels import matching_indices
from interp.runs.series import Series, Steps
from interp.runs.study import Study


def chosen_checkpoints(
    source: Series | Study, step: Steps, cell: str | None = None
) -> tuple[list[tuple[Series, list[Any]]], list[str]]:
    """Return each series of `source` with its chosen steps, and a note on any runs left out.

    For a study, `cell` takes only the runs with those settings, as in `task.ratio=0.9`.
    """
    if not isinstance(source, Study):
        return [(source, source.select(step))], []
    if not source.finished:
        raise UsageError(f"The study {source.name} has no finished runs yet.")
    chosen: list[tuple[Series, list[Any]]] = []
    members = [member.labels for member in source.members]
    members = (
        [members[i] for i in matching_indices(source.name, members, cell)] if cell else members
    )
    for series in (run for run in source if not cell or run.labels in members):
        with suppress(NotApplicable):
            chosen.append((series, series.select(step)))
    if not chosen:
        raise NotApplicable(f"No run of {source.name} reached {step}.")
    missing = len(members) - len(chosen)
    note = (
        f"{missing} of {len(members)} runs are left out: failed, unfinished, or without that step."
    )
    return chosen, [note] if missing else []
