"""Selects a study's runs by their labels, which are written as in `seed=3,task.ratio=0.9`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from interp.errors import UsageError, one_of, unknown
from interp.text.numerals import number


def study_run_title(study: str, labels: Mapping[str, Any]) -> str:
    """Return the name by which users refer to a study's run, as in `imbalance/seed=3`."""
    return f"{study}/{','.join(f'{key}={value}' for key, value in labels.items())}"


def index_of_run(
    study: str, labels: Sequence[Mapping[str, Any]], wanted: str | Mapping[str, Any]
) -> int:
    """Return the index of the one run that matches `wanted`, or raise `UsageError`."""
    indices = matching_indices(study, labels, wanted)
    if len(indices) > 1:
        ambiguous_keys = [key for key in labels[0] if len({labels[i][key] for i in indices}) > 1]
        raise UsageError(
            f"That is {len(indices)} runs of {study}; also give {' and '.join(ambiguous_keys)}, "
            f"as in {ambiguous_keys[0]}={labels[indices[0]][ambiguous_keys[0]]}."
        )
    return indices[0]


def matching_indices(
    study: str, labels: Sequence[Mapping[str, Any]], wanted: str | Mapping[str, Any]
) -> list[int]:
    """Return the indices of the runs that match `wanted`.

    Raise `UsageError` if no run does.

    Args:
        study: The study's name, for error messages.
        labels: The labels of each run.
        wanted: Some labels, as a dictionary or as text such as `seed=3,task.ratio=0.9`.
    """
    indices = list(range(len(labels)))
    for key, value in _parse_labels(wanted) if isinstance(wanted, str) else wanted.items():
        one_of(f"key of {study}:", key, labels[0])
        values = dict.fromkeys(labels[index][key] for index in indices)
        exact = [index for index in indices if str(labels[index][key]) == str(value)]
        indices = exact or [
            index for index in indices if _spells_label(str(value), labels[index][key])
        ]
        if not indices:
            raise unknown(f"{key} in {study}:", str(value), values)
    return indices


def _parse_labels(text: str) -> list[tuple[str, str]]:
    """Split text such as `arm=a,seed=3` into keys and values.

    A comma is a separator only if `KEY=` follows, since the name of an arm may contain commas.
    """
    parts = [part.partition("=") for part in re.split(r",\s*(?=[\w.]+\s*=)", text)]
    if not all(equals for _, equals, _ in parts):
        raise UsageError(f"Can't read {text!r}; write it like seed=3,task.ratio=0.9.")
    return [(key.strip(), value.strip()) for key, _, value in parts]


def _spells_label(text: str, label: Any) -> bool:
    """Whether `text` spells a boolean or numeric label in another way, as `.90` does 0.9."""
    if isinstance(label, bool):
        return text.lower() == str(label).lower()
    return isinstance(label, int | float) and number(text) == label
