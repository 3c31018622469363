"""Singling out a study's run by its labels, as in `seed=3,task.ratio=0.9`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from interp.errors import UsageError, one_of, unknown
from interp.text.numerals import number


def title_in(study: str, labels: Mapping[str, Any]) -> str:
    return f"{study}/{','.join(f'{key}={value}' for key, value in labels.items())}"


def singled_out(
    study: str, labels: Sequence[Mapping[str, Any]], wanted: str | Mapping[str, Any]
) -> int:
    """The place among `labels` of the one run that has all that is `wanted`."""
    places = having(study, labels, wanted)
    if len(places) > 1:
        open_keys = [key for key in labels[0] if len({labels[p][key] for p in places}) > 1]
        raise UsageError(
            f"That is {len(places)} runs of {study}; also give {' and '.join(open_keys)}, as in "
            f"{open_keys[0]}={labels[places[0]][open_keys[0]]}."
        )
    return places[0]


def having(
    study: str, labels: Sequence[Mapping[str, Any]], wanted: str | Mapping[str, Any]
) -> list[int]:
    """The places of all such runs, of which there must be one."""
    places = list(range(len(labels)))
    for key, value in _assignments(wanted) if isinstance(wanted, str) else wanted.items():
        one_of(f"key of {study}:", key, labels[0])
        values = dict.fromkeys(labels[place][key] for place in places)
        exact = [place for place in places if str(labels[place][key]) == str(value)]
        places = exact or [place for place in places if _means(str(value), labels[place][key])]
        if not places:
            raise unknown(f"{key} in {study}:", str(value), values)
    return places


def _assignments(text: str) -> list[tuple[str, str]]:
    """A comma separates two only where a key follows, since an arm's name may hold one."""
    parts = [part.partition("=") for part in re.split(r",\s*(?=[\w.]+\s*=)", text)]
    if not all(equals for _, equals, _ in parts):
        raise UsageError(f"Can't read {text!r}; write it like seed=3,task.ratio=0.9.")
    return [(key.strip(), value.strip()) for key, _, value in parts]


def _means(text: str, label: Any) -> bool:
    if isinstance(label, bool):
        return text.lower() == str(label).lower()
    return isinstance(label, int | float) and number(text) == label
