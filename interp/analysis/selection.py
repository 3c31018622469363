"""Parses the options that choose what a probe measures: layers, heads, dimensions and places."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from numbers import Integral
from typing import Any

from interp.config import listed
from interp.errors import UsageError
from interp.models.places import Place
from interp.models.shape import ModelShape
from interp.models.sites import Site, depends_on_model

Head = tuple[int, int]
"""A layer, and a head's number within it."""


def _each(given: Any) -> list[Any]:
    """List the items of an option that may be one value, a sequence or an array."""
    plain = given.tolist() if hasattr(given, "tolist") else given
    return list(plain) if isinstance(plain, Iterable) and not isinstance(plain, str) else [plain]


def _head(given: Any) -> int | str:
    if isinstance(given, float):
        raise ValueError(f'Write a head\'s name as text, "{given}", or its number as an integer')
    text = str(given).strip()
    if re.fullmatch(r"\d{1,9}\.\d{1,9}", text):
        return ".".join(str(int(part)) for part in text.split("."))
    if isinstance(given, Integral) or re.fullmatch(r"[-+]?\d+", text):
        return int(given)
    _entry_places = f", and ablate or patch them together with --at {text}" * ("," in text)
    raise ValueError(
        f"Write a name such as 1.0, or a number; for several, repeat --head{_entry_places}"
    )


def _one_or_several(values: list[Any]) -> Any:
    if not values:
        raise ValueError("Name at least one, or leave it out for all")
    return values[0] if len(values) == 1 else tuple(values)


def read_layers(given: Any) -> Any:
    """Normalise the option `layer` to None, one layer, or a tuple of layers."""
    return None if given is None else _one_or_several(_each(given))


def read_heads(given: Any) -> Any:
    """Normalise the option `head`. A name such as `1.0` stays text, and a bare number becomes an
    int.
    """
    return None if given is None else _one_or_several([*map(_head, _each(given))])


def read_dimensions(given: Any) -> tuple[int, ...]:
    """Parse sizes such as `1,2,4` into a sorted tuple."""
    counts = [str(count) for count in _each(listed(given))]
    if not counts or not all(re.fullmatch(r"\d{1,9}", count) and int(count) for count in counts):
        raise ValueError("Give whole numbers from 1 up, such as 1,2,4")
    return tuple(sorted(set(map(int, counts))))


def read_places(given: Any) -> Any:
    """Normalise the option `at` or `hold` to a tuple, with one entry for each row of the result.

    An entry is a group of places that are edited together. If it has only plain sites, it becomes
    their names joined by commas. If a name's meaning depends on the model, as that of `logits`
    does, the entry is left for `entries_of` to read.
    """
    if given is None:
        return None
    if not (entries := _each(given)):
        raise ValueError("Name at least one, or leave it out")
    return tuple(map(_normalised, entries))


def _normalised(entry: Any) -> str | tuple[Any, ...]:
    names = _names(entry)
    if any(isinstance(name, str) and depends_on_model(name) for name in names):
        return ",".join(names) if all(isinstance(name, str) for name in names) else tuple(names)
    places = _entry_places(entry, None)
    return ",".join(place.label for place in places) if all(map(_is_plain, places)) else places


def _names(entry: Any) -> list[Any]:
    """Split an entry into its single places. It is a `Place`, names with commas, or a list."""
    return [x for one in _each(entry) for x in (one.split(",") if isinstance(one, str) else [one])]


def _entry_places(entry: Any, shape: ModelShape | None) -> tuple[Place, ...]:
    """Read the places of one entry, and check that they can be edited together."""
    parsed = (Site.parse(one, shape) if isinstance(one, str) else one for one in _names(entry))
    places = tuple(one if isinstance(one, Place) else Place(one) for one in parsed)
    plain = [place.label for place in places if _is_plain(place)]
    if not places:
        raise UsageError("A list of places can't be empty.")
    for site in (place.site for place in places):
        if site.units and site.kind != "neurons":
            raise UsageError(f"Only neurons have names; for some units of {site}, give a basis.")
        if isinstance(site.positions, tuple) and len(site.positions) > 1:
            raise UsageError(f'A place has one position or all; for several, write "{site}".')
    if twice := [name for name in plain if plain.count(name) > 1]:
        raise UsageError(f"{twice[0]} is named twice among places that are edited together.")
    return places


def entries_of(option: Any, shape: ModelShape | None = None) -> list[tuple[Place, ...]]:
    """Return each row's places, from what `read_places` gave, for a model of this `shape`."""
    return [_entry_places(entry, shape) for entry in option or ()]


def places_in(option: Any, shape: ModelShape | None = None) -> tuple[Place, ...]:
    """Return all the places in what `read_places` gave, however it groups them."""
    return tuple(place for entry in entries_of(option, shape) for place in entry)


def made_unique(labels: list[str]) -> list[str]:
    """Append `#1`, `#2` and so on to labels that repeat, so that a plot keeps their rows apart."""
    totals = Counter(labels)
    seen = Counter[str]()

    def numbered(label: str) -> str:
        seen[label] += 1
        return f"{label} #{seen[label]}" if totals[label] > 1 else label

    return [*map(numbered, labels)]


def _is_plain(place: Place) -> bool:
    """Whether a place is only a site, with no subspace, value or label of its own."""
    return place.basis is None and not place.has_own_value and place.label == str(place.site)


def numbered(kind: str, wanted: int | Iterable[int] | None, count: int) -> list[int]:
    """Return the sorted layer or head numbers that are `wanted`, by default all `count` of them.

    `kind` is the word for them in the error about a number that the model lacks.
    """
    chosen = sorted(set(range(count) if wanted is None else _each(wanted)))
    if missing := [index for index in chosen if not 0 <= index < count]:
        raise UsageError(f"The model has no {kind} {missing[0]}; its {kind}s are 0 to {count - 1}.")
    return chosen


def chosen_heads(layer: Any, head: Any, layers: int, heads: int) -> list[Head]:
    """Return the heads that the options `layer` and `head` select, in a model of this size."""
    within = numbered("layer", layer, layers)
    chosen: set[Head] = set()
    for wanted in range(heads) if head is None else _each(head):
        if not isinstance(wanted, str):
            chosen |= {(index, numbered("head", wanted, heads)[0]) for index in within}
            continue
        index, number = map(int, wanted.split("."))
        if index >= layers or number >= heads:
            last = f"{layers - 1}.{heads - 1}"
            raise UsageError(f"The model has no head {wanted}; its heads are 0.0 to {last}.")
        if index not in within:
            raise UsageError(f"Head {wanted} is in layer {index}, which --layer leaves out.")
        chosen.add((index, number))
    return sorted(chosen)


def by_layer(heads: Iterable[Head]) -> dict[int, list[int]]:
    """Group heads into a dictionary from each layer to its heads' numbers."""
    layers: dict[int, list[int]] = {}
    for layer, head in heads:
        layers.setdefault(layer, []).append(head)
    return layers
