"""What a probe is asked about: layers, heads or places, each one value or several."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from numbers import Integral
from typing import Any

from interp.config import listed
from interp.errors import UsageError
from interp.models.places import Place

Head = tuple[int, int]
"""A layer, and a head's number within it."""


def _each(given: Any) -> list[Any]:
    plain = given.tolist() if hasattr(given, "tolist") else given
    return list(plain) if isinstance(plain, Iterable) and not isinstance(plain, str) else [plain]


def _head(given: Any) -> int | str:
    if isinstance(given, float):
        raise ValueError(f'Write a head\'s name as text, "{given}", or its number as an integer')
    text = str(given).strip()
    if re.fullmatch(r"\d+\.\d+", text):
        return ".".join(str(int(part)) for part in text.split("."))
    if isinstance(given, Integral) or re.fullmatch(r"[-+]?\d+", text):
        return int(given)
    together = f", and ablate or patch them together with --at {text}" * ("," in text)
    raise ValueError(f"Write a name such as 1.0, or a number; for several, repeat --head{together}")


def _one_or_several(values: list[Any]) -> Any:
    if not values:
        raise ValueError("Name at least one, or leave it out for all")
    return values[0] if len(values) == 1 else tuple(values)


def read_layers(given: Any) -> Any:
    return None if given is None else _one_or_several(_each(given))


def read_heads(given: Any) -> Any:
    """A name such as `1.0` is that head. A bare number is the head of that number in each layer."""
    return None if given is None else _one_or_several([*map(_head, _each(given))])


def read_dimensions(given: Any) -> tuple[int, ...]:
    counts = [str(count) for count in _each(listed(given))]
    if not counts or not all(count.isdecimal() and int(count) for count in counts):
        raise ValueError("Give whole numbers from 1 up, such as 1,2,4")
    return tuple(sorted(set(map(int, counts))))


def read_places(given: Any) -> Any:
    """One entry for each row of a result. An entry of names alone is kept as their text."""
    if given is None:
        return None
    entries = [together(entry) for entry in _each(given)]
    if not entries:
        raise ValueError("Name at least one, or leave it out")
    return tuple(
        ",".join(place.label for place in entry) if all(map(_is_a_name, entry)) else entry
        for entry in entries
    )


def together(entry: Any) -> tuple[Place, ...]:
    """Places that are edited at once: a `Place`, names with commas between, or a list of those."""
    names = [x for one in _each(entry) for x in (one.split(",") if isinstance(one, str) else [one])]
    places = tuple(one if isinstance(one, Place) else Place(one) for one in names)
    plain = [place.label for place in places if _is_a_name(place)]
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


def entries_of(option: Any) -> list[tuple[Place, ...]]:
    """What `read_places` gave, as each row's places."""
    return [together(entry) for entry in option or ()]


def places_in(option: Any) -> tuple[Place, ...]:
    """All that an option names, however it groups them."""
    return tuple(place for entry in entries_of(option) for place in entry)


def told_apart(labels: list[str]) -> list[str]:
    """Two directions at one site have one description, and a figure would merge their rows."""
    totals = Counter(labels)
    seen = Counter[str]()

    def numbered(label: str) -> str:
        seen[label] += 1
        return f"{label} #{seen[label]}" if totals[label] > 1 else label

    return [*map(numbered, labels)]


def _is_a_name(place: Place) -> bool:
    return place.basis is None and not place.has_own_value and place.label == str(place.site)


def numbered(kind: str, wanted: int | Iterable[int] | None, count: int) -> list[int]:
    """The layers, or the heads' numbers, that are `wanted`; by default all `count`."""
    chosen = sorted(set(range(count) if wanted is None else _each(wanted)))
    if missing := [index for index in chosen if not 0 <= index < count]:
        raise UsageError(f"The model has no {kind} {missing[0]}; its {kind}s are 0 to {count - 1}.")
    return chosen


def chosen_heads(layer: Any, head: Any, layers: int, heads: int) -> list[Head]:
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
    layers: dict[int, list[int]] = {}
    for layer, head in heads:
        layers.setdefault(layer, []).append(head)
    return layers
