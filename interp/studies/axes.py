"""What a study varies: its grid, its arms, and the arms' own grids."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from interp.config import Settings, flattened, merged
from interp.errors import UsageError

Grid = dict[str, list[Any]]
"""The values to try for each dotted setting."""
SECTIONS = ("task", "model", "train", "start", "intervention")
"""The groups of settings. A grid may list whole tables for one, to vary settings together."""


@dataclass(frozen=True)
class Arm:
    """A named set of settings, which may have a grid of its own."""

    name: str
    """The arm's name. A study without arms has one arm, whose name is empty."""
    settings: Settings
    """The settings that all of the arm's cells share, and perhaps its `seeds`."""
    grid: Grid

    @classmethod
    def read(cls, name: str, table: Mapping[str, Any]) -> Arm:
        """Return the arm that the table `[arms.NAME]` describes."""
        grid, settings = _split_off_grid(table)
        if not isinstance(grid, Mapping):
            raise UsageError(
                f'The grid of the arm {name} must be a table, as in grid."train.lr" = [0.01, 0.1].'
            )
        return cls(name, merged(settings), read_grid(grid, name))

    def refuse_overlap(self, study_grid: Grid) -> None:
        """Raise `UsageError` if two of the study's grid, this arm and its grid set one setting."""
        setters = [(f"the arm {self.name}", set(flattened(self.settings)))]
        for owner, grid in (("the grid", study_grid), (f"the grid of {self.name}", self.grid)):
            for key, values in grid.items():
                inner = {name for value in values for name in flattened({key: value})}
                setters.append((owner if inner == {key} else f"{owner}'s {key}", {key, *inner}))
        for (first, ours), (second, theirs) in itertools.combinations(setters, 2):
            if clash := ours & theirs:
                raise UsageError(f"{min(clash)} is set by both {second} and {first}; keep one.")


def read_grid(table: Mapping[str, Any], arm: str = "") -> Grid:
    """Return a grid with dotted keys. `arm` is the name of the arm that it belongs to, if any."""
    grid = flattened(table)
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            owner = f"In the arm {arm}, the" if arm else "The"
            raise UsageError(f"{owner} grid's {key} must be a list of values, not {values!r}.")
    return grid


def points_of(grid: Grid) -> list[Settings]:
    """Return every combination of a grid's values. An empty grid has one, which sets nothing."""
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def label_of(key: str, value: Any) -> Any:
    """Return the label of a grid's value. A table of settings reads as `optimiser sgd, lr 0.1`."""
    if key in SECTIONS and isinstance(value, Mapping) and value:
        return ", ".join(f"{name} {inner}" for name, inner in flattened(value).items())
    return value if isinstance(value, str | int | float) else str(value)


def given_labels(labels: Mapping[str, Any]) -> dict[str, Any]:
    """Return the labels that have a value. A key that only other arms vary has none."""
    return {key: value for key, value in labels.items() if value is not None}


def with_overrides(design: Settings, overrides: Mapping[str, Any]) -> Settings:
    """Return the content of a study's file, changed by `--set` or by its `[quick]` table.

    `grid` and `arms` replace the file's as a whole. A dotted key such as `grid.train.lr` or
    `arms.sgd.train.momentum` changes one entry. A setting that is given a single value leaves
    every grid that varied it.
    """
    plain = {key: value for key, value in overrides.items() if not _is_axis(key)}
    # `merged` would reorder a grid's keys, and split an arm's name at its dots.
    result = merged({key: value for key, value in design.items() if not _is_axis(key)}, plain)
    axes = {key: value for key, value in design.items() if _is_axis(key)}
    axes |= {key: overrides[key] for key in ("grid", "arms") if key in overrides}
    grid, arms = _split_off_grid(axes)
    if not isinstance(grid, Mapping) or not _are_tables(arms.get("arms", {})):
        return result | axes
    tables: dict[str, Settings] = dict(arms.get("arms", {}))
    fixed = set(flattened(plain))
    grid = _without(grid, fixed)
    for name, table in tables.items():
        tables[name] = _changed_arm(table, {}, fixed)
    for key, value in ({**arms, **overrides}).items():
        if key.startswith("grid."):
            grid |= flattened({key.removeprefix("grid."): value})
        elif key.startswith("arms."):
            name, changes = _arm_and_changes(key.removeprefix("arms."), value, tables)
            tables[name] = _changed_arm(tables.get(name, {}), changes, set())
    return result | {"grid": grid, "arms": tables}


def _is_axis(key: str) -> bool:
    return key.partition(".")[0] in ("grid", "arms")


def _are_tables(arms: Any) -> bool:
    return isinstance(arms, Mapping) and all(isinstance(arm, Mapping) for arm in arms.values())


def _split_off_grid(table: Mapping[str, Any]) -> tuple[Any, Settings]:
    """Return a table's grid, whether that is nested or dotted, and the rest of the table."""
    dotted = {k.removeprefix("grid."): v for k, v in table.items() if k.startswith("grid.")}
    rest = {key: value for key, value in table.items() if key.partition(".")[0] != "grid"}
    grid = table.get("grid", {})
    return flattened({**grid, **dotted}) if isinstance(grid, Mapping) else grid, rest


def _arm_and_changes(path: str, value: Any, arms: Mapping[str, Any]) -> tuple[str, Settings]:
    """Split a path such as `sgd.train.lr` into the arm's name, which may have dots, and a table."""
    known = [name for name in arms if f"{path}.".startswith(f"{name}.")]
    name = max(known, key=len, default=path.partition(".")[0])
    if key := path[len(name) + 1 :]:
        return name, {key: value}
    if not isinstance(value, Mapping):
        raise UsageError(f"arms.{name} is a group of settings: write arms.{name}.KEY=VALUE.")
    return name, dict(value)


def _changed_arm(table: Settings, changes: Settings, fixed: set[str]) -> Settings:
    """Return an arm's table with `changes`, and with a grid that no longer varies `fixed`."""
    grid, settings = _split_off_grid(table)
    new_grid, new_settings = _split_off_grid(changes)
    if not (isinstance(grid, Mapping) and isinstance(new_grid, Mapping)):
        return table | changes
    if new_grid:
        settings = {key: value for key, value in flattened(settings).items() if key not in new_grid}
    grid = _without(grid, fixed | set(flattened(new_settings))) | dict(new_grid)
    return merged(settings, new_settings) | ({"grid": grid} if grid else {})


def _without(grid: Mapping[str, Any], fixed: set[str]) -> Settings:
    """Return a grid that no longer varies the settings `fixed`, even within its tables."""
    result = {}
    for key, values in grid.items():
        inside = {name.removeprefix(f"{key}.") for name in fixed if name.startswith(f"{key}.")}
        if inside and isinstance(values, list):
            trimmed = [_trimmed(value, inside) for value in values]
            values = [value for index, value in enumerate(trimmed) if value not in trimmed[:index]]
        if key not in fixed and not (inside and values == [{}]):
            result[key] = values
    return result


def _trimmed(value: Any, keys: set[str]) -> Any:
    if not isinstance(value, Mapping) or not keys & set(flattened(value)):
        return value
    return {key: inner for key, inner in flattened(value).items() if key not in keys}
