"""Reads a study's TOML file, and expands its grid into cells."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from interp import limits
from interp.config import (
    Config,
    Names,
    Settings,
    flattened,
    merged,
    refuse_unclear_commas,
    refuse_unclear_count,
)
from interp.errors import UsageError, one_of
from interp.tasks.registry import task_files, with_file_paths, with_task_names
from interp.tasks.seeds import check_seed
from interp.text.decoding import read_toml
from interp.training.settings import read_interventions

BUILT_IN = Path(__file__).parent / "builtin"


@dataclass(frozen=True)
class Cell:
    """One combination of a study's grid values and arm, which is trained with several seeds."""

    labels: dict[str, Any]
    """The name of the arm, if there are arms, and the value of each grid key."""
    settings: Settings
    """The settings for training the cell's runs."""
    donor: Settings | None
    """The settings of the donor, if the runs take weights from one. Each seed has its own donor."""
    seeds: tuple[int, ...]

    def __str__(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.labels.items()) or "the study"


class Design(Config):
    """The content of a study's file.

    `task`, `model`, `train`, `start` and `intervention` hold the training settings that all cells
    share.
    """

    name: str
    """The name of the study's folder. The default is the name of its file."""
    description: str = ""
    """A line that describes the study in lists and reports."""
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    """The seeds of each cell. A single number N stands for the seeds 0 to N - 1."""
    first_seed: int = Field(default=0, ge=0)
    """An offset for every seed, to avoid the seeds that were used to choose the settings."""
    task: Settings = Field(default_factory=dict)
    model: Settings = Field(default_factory=dict)
    train: Settings = Field(default_factory=dict)
    start: Settings = Field(default_factory=dict)
    intervention: Settings | list[Settings] = Field(default_factory=list)
    grid: dict[str, list[Any]] = Field(default_factory=dict)
    """The values to try for each dotted setting. Every combination is a cell."""
    arms: dict[str, Settings] = Field(default_factory=dict)
    """Named sets of settings, each of which is crossed with the grid. An arm may set `seeds`."""
    donor: Settings | None = None
    """The settings in which donors differ from their recipients. Each seed gets its own donor."""
    measure: Names = ()
    """The names of analyses to apply to every run. Their figures are added to the run's row."""

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_or_list(cls, seeds: Any) -> tuple[int, ...]:
        return _parse_seeds(seeds)

    @field_validator("grid", mode="before")
    @classmethod
    def _dotted(cls, grid: Any) -> Any:
        grid = flattened(grid) if isinstance(grid, Mapping) else grid
        for key, values in grid.items() if isinstance(grid, Mapping) else ():
            if not isinstance(values, list) or not values:
                raise UsageError(f"The grid's {key} must be a list of values, not {values!r}.")
        return grid

    @property
    def keys(self) -> list[str]:
        """The labels that distinguish the cells: `arm` if there are arms, and the grid's keys."""
        return [*(["arm"] if self.arms else []), *self.grid]

    def cells(self, beside: Path) -> list[Cell]:
        """Return a cell for every combination of arm and grid values.

        A task's files are looked for in the folder `beside` first, and then in the working
        directory.
        """
        arms = self.arms or {"": {}}
        seeds_in_all = sum(len(_parse_seeds(arm.get("seeds", self.seeds))) for arm in arms.values())
        count = math.prod(map(len, self.grid.values())) * seeds_in_all
        limits.check("The study's number of runs", count, limits.STUDY_RUNS)
        base = {key: getattr(self, key) for key in ("task", "model", "train", "start")}
        base |= {"intervention": self.intervention} if self.intervention else {}
        cells = []
        for (name, arm), *values in itertools.product(arms.items(), *self.grid.values()):
            point = dict(zip(self.grid, values, strict=True))
            arm_settings = merged(arm)
            arm_seeds = _parse_seeds(arm_settings.pop("seeds", self.seeds))
            seeds = tuple(check_seed(self.first_seed + seed) for seed in arm_seeds)
            if clash := set(flattened(arm_settings)) & set(point):
                raise UsageError(f"{min(clash)} is set by both the grid and the arm {name}.")
            settings = _with_absolute_task_files(merged(base, point, arm_settings), beside)
            donor = None
            if self.donor is not None and _needs_donor(settings):
                shared: Settings = {
                    key: arm_settings[key] for key in ("task", "model") if key in arm_settings
                }
                fresh: Settings = merged(base, point, shared) | {"start": {}}
                fresh.pop("intervention", None)
                donor = _with_absolute_task_files(merged(fresh, self.donor), beside)
            labels = ({"arm": name} if self.arms else {}) | {k: _label(v) for k, v in point.items()}
            cells.append(Cell(labels, settings, donor, seeds))
        # Recipients share a donor's run if they have the same settings for it, and the same seed.
        donors = {(repr(cell.donor), seed) for cell in cells if cell.donor for seed in cell.seeds}
        limits.check("The study's number of runs", count + len(donors), limits.STUDY_RUNS)
        return cells


def built_in_studies() -> dict[str, Path]:
    """Return the TOML file of each built-in study, by name."""
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}


def study_file(name: str | Path) -> Path:
    """Return the path of a study's file, given either that path or a built-in study's name."""
    path = Path(name).expanduser()
    if path.is_file() or path.suffix.lower() == ".toml":
        return path
    return built_in_studies()[one_of("study", str(name), built_in_studies())]


def read_design(
    path: Path, quick: bool = False, changes: Mapping[str, Any] | None = None
) -> Design:
    """Read a study's file.

    With `quick`, the file's `[quick]` table overrides its other settings, and `-quick` is added to
    the name. `changes` override both. A `grid` or `arms` in either replaces the file's as a whole.
    """
    if not (written := read_toml(path)):
        raise UsageError(f"{path} is empty. `interp study imbalance --print` shows an example.")
    given: Settings = {"name": path.stem} | _with_lowercase_keys(written)
    quick_settings = given.pop("quick", {"seeds": 2, "train": {"steps": 64}})
    if not isinstance(quick_settings, dict):
        raise UsageError(f"In {path}, quick must be a table of the settings that --quick changes.")
    if quick:
        given["name"] = f"{given['name']}-quick"
        for arm in given["arms"].values() if isinstance(given.get("arms"), dict) else ():
            if isinstance(arm, dict):
                arm.pop("seeds", None)
    axes = {key: given.pop(key) for key in ("grid", "arms") if key in given}
    for overrides in (quick_settings if quick else {}, with_task_names(changes or {})):
        axes |= {key: overrides[key] for key in ("grid", "arms") if key in overrides}
        rest = {key: value for key, value in overrides.items() if key not in ("grid", "arms")}
        if isinstance(grid := axes.get("grid"), dict):
            # A setting that is overridden with a single value is removed from the grid.
            axes["grid"] = {k: v for k, v in flattened(grid).items() if k not in flattened(rest)}
        given = merged(given, rest)
    return Design.parse(given | axes, "")


def _with_lowercase_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return the table with its keys in lower case, at every depth.

    The names of arms, and the settings of a user's own task, keep their case.
    """
    result: dict[str, Any] = {}
    own_task = any(key.lower() == "name" and ".py:" in str(value) for key, value in table.items())
    for key, value in table.items():
        plain = key.strip().lower()
        if plain in result:
            raise UsageError(f"The study file gives {plain} twice; keep one.")
        if plain == "arms" and isinstance(value, dict):
            value = {
                k: _with_lowercase_keys(arm) if isinstance(arm, dict) else arm
                for k, arm in value.items()
            }
        elif isinstance(value, dict):
            value = _with_lowercase_keys(value)
        result[key if own_task and plain != "name" else plain] = value
    return result


def _parse_seeds(seeds: Any) -> tuple[int, ...]:
    """Parse a count of seeds, a list of them, or text such as `0,1,5` into a tuple of seeds."""

    def integer(value: Any) -> int:
        refuse_unclear_count("seeds", value)
        return check_seed(int(value) if isinstance(value, float) and value.is_integer() else value)

    if isinstance(seeds, str) and "," in seeds:
        refuse_unclear_commas(seeds, lambda count: count <= limits.STUDY_RUNS)
        seeds = seeds.strip("[]").replace(",", " ").split()
    if not isinstance(seeds, list | tuple):
        limits.check("The number of seeds", integer(seeds), limits.STUDY_RUNS)
        seeds = range(integer(seeds))
    listed = tuple(map(integer, seeds))
    if not listed or len(set(listed)) < len(listed):
        raise UsageError(f"A study needs at least one seed, and none twice; it has {list(listed)}.")
    return listed


def _needs_donor(settings: Settings) -> bool:
    """Whether the settings copy components from a donor, rescale to one, or clamp to one."""
    flat = flattened(settings)
    clamps = [change.clamp for change in read_interventions(settings.get("intervention", []))]
    to_donor = any(name.endswith("=donor") for names in clamps for name in names)
    return to_donor or bool(flat.get("start.components") or flat.get("start.rescale"))


def _with_absolute_task_files(settings: Settings, beside: Path) -> Settings:
    if not isinstance(task := settings["task"], dict):
        return settings
    files = {key: path.resolve() for key, path in task_files(task, beside).items()}
    return settings | {"task": with_file_paths(task, files)}


def _label(value: Any) -> Any:
    return value if isinstance(value, str | int | float) else str(value)
