"""Reads a study's TOML file, and expands its grid into cells."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, field_serializer, field_validator

from interp import limits
from interp.analysis.provenance import described_options
from interp.config import (
    Config,
    Settings,
    flattened,
    listed,
    merged,
    refuse_unclear_commas,
    refuse_unclear_count,
)
from interp.errors import UsageError
from interp.plugins import is_plugin, split_plugin
from interp.results import plain
from interp.studies.axes import (
    SECTIONS,
    Arm,
    Grid,
    given_labels,
    label_of,
    points_of,
    read_grid,
    with_overrides,
)
from interp.tasks.registry import (
    IN_MEMORY,
    is_in_memory,
    task_files,
    with_file_paths,
    with_task_names,
)
from interp.tasks.seeds import check_seed
from interp.text.decoding import read_toml
from interp.text.numerals import number
from interp.training.settings import read_interventions

BUILT_IN = Path(__file__).parent / "builtin"
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class Cell:
    """One combination of a study's grid values and arm, which is trained with several seeds."""

    labels: dict[str, Any]
    """The name of the arm, if there are arms, and the value of each grid key. A key that only other
    arms vary is None, unless the file sets it for this arm too."""
    settings: Settings
    """The settings for training the cell's runs."""
    donor: Settings | None
    """The settings of the donor, if the runs take weights from one. Each seed has its own donor."""
    seeds: tuple[int, ...]

    @property
    def drop_files(self) -> list[Path]:
        """The files that list the examples which the cell's interventions drop."""
        given = self.settings.get("intervention", [])
        named = map(_drop_file, given if isinstance(given, list) else [given])
        return [Path(file) for file in named if file]

    def __str__(self) -> str:
        labels = given_labels(self.labels)
        return ", ".join(f"{key}={value}" for key, value in labels.items()) or "the study"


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
    grid: Grid = Field(default_factory=dict)
    """The values to try for each dotted setting. Every combination is a cell."""
    arms: dict[str, Settings] = Field(default_factory=dict)
    """Named sets of settings, each of which is crossed with the grid. An arm may have its own
    `seeds`, and its own `grid`."""
    donor: Settings | None = None
    """The settings in which donors differ from their recipients. Each seed gets its own donor."""
    measure: tuple[Any, ...] = ()
    """What to measure in every run, in the forms that `read_measures` takes. The figures are added
    to the run's row."""

    @field_validator("measure", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        entries = listed(given)
        return entries if isinstance(entries, list | tuple) else [entries]

    @field_serializer("measure")
    def _without_objects(self, entries: tuple[Any, ...]) -> list[Any]:
        """Describe the measures for `study.json`, which can't hold a function or a probe."""
        return [_described_measure(entry) for entry in entries]

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_or_list(cls, seeds: Any) -> tuple[int, ...]:
        return _parse_seeds(seeds)

    @field_validator("grid", mode="before")
    @classmethod
    def _dotted(cls, grid: Any) -> Any:
        return read_grid(grid) if isinstance(grid, Mapping) else grid

    @property
    def keys(self) -> list[str]:
        """The labels that distinguish the cells.

        These are `arm` if there are arms, then the keys of the arms' grids and of the study's.
        """
        own = [key for arm in self._arms() for key in arm.grid]
        return list(dict.fromkeys([*(["arm"] if self.arms else []), *own, *self.grid]))

    def cells(self, beside: Path) -> list[Cell]:
        """Return a cell for every combination of arm and grid values.

        The files that settings name are looked for in the folder `beside` first, and then in the
        working directory.
        """
        arms = self._arms()
        runs = sum(len(self._seeds_of(arm)) * _size(arm.grid) for arm in arms) * _size(self.grid)
        limits.check("The study's number of runs", runs, limits.STUDY_RUNS)
        for arm in arms:
            arm.refuse_overlap(self.grid)
        keys = self.keys
        cells = [
            self._cell(arm, own_point, point, keys, beside)
            for arm in arms
            for own_point in points_of(arm.grid)
            for point in points_of(self.grid)
        ]
        # Recipients share a donor's run if they have the same settings for it, and the same seed.
        donors = {(repr(cell.donor), seed) for cell in cells if cell.donor for seed in cell.seeds}
        limits.check("The study's number of runs", runs + len(donors), limits.STUDY_RUNS)
        return cells

    @contextmanager
    def explaining_lists(self) -> Iterator[None]:
        """If the block refuses a list as a setting's value, say how to try each of its values."""
        try:
            yield
        except UsageError as error:
            tables = [(f" under [arms.{arm.name}]", arm.settings) for arm in self._arms()]
            for place, table in [*tables, ("", self._shared_settings())]:
                for key, value in flattened(table).items():
                    if isinstance(value, list) and len(value) > 1 and str(value) in str(error):
                        advice = f'To try several values, write grid."{key}" = {value}{place}.'
                        raise UsageError(f"{error} {advice}") from error
            raise

    def _arms(self) -> list[Arm]:
        return [Arm.read(name, table) for name, table in (self.arms or {"": {}}).items()]

    def _seeds_of(self, arm: Arm) -> tuple[int, ...]:
        seeds = _parse_seeds(arm.settings.get("seeds", self.seeds))
        return tuple(check_seed(self.first_seed + seed) for seed in seeds)

    def _shared_settings(self) -> Settings:
        shared = {section: getattr(self, section) for section in SECTIONS}
        if not self.intervention:
            del shared["intervention"]
        return shared

    def _cell(
        self, arm: Arm, own_point: Settings, point: Settings, keys: list[str], beside: Path
    ) -> Cell:
        """Return the cell of an arm, at one point of its own grid and one of the study's."""
        of_arm = merged(arm.settings, own_point)
        of_arm.pop("seeds", None)
        written = merged(self._shared_settings(), point, of_arm)
        settings = _with_absolute_files(written, beside)
        donor = None
        if self.donor is not None and _needs_donor(settings):
            inherited: Settings = {key: of_arm[key] for key in ("task", "model") if key in of_arm}
            fresh: Settings = merged(self._shared_settings(), point, inherited) | {"start": {}}
            fresh.pop("intervention", None)
            donor = _with_absolute_files(merged(fresh, self.donor), beside)
        varied = {key: label_of(key, value) for key, value in (own_point | point).items()}
        fixed = {key: _fixed_label(key, value) for key, value in flattened(written).items()}
        known = fixed | varied | {"arm": arm.name}
        return Cell({key: known.get(key) for key in keys}, settings, donor, self._seeds_of(arm))


def built_in_studies() -> dict[str, Path]:
    """Return the TOML file of each built-in study, by name."""
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}


def read_design(
    path: Path, quick: bool = False, changes: Mapping[str, Any] | None = None
) -> Design:
    """Read a study's file. The other arguments are those of `parse_design`."""
    if not (written := read_toml(path)):
        raise UsageError(f"{path} is empty. `interp study imbalance --print` shows an example.")
    return parse_design(written, path, quick, changes)


def parse_design(
    written: Settings, path: Path, quick: bool = False, changes: Mapping[str, Any] | None = None
) -> Design:
    """Return the design that is `written` in the file at `path`.

    With `quick`, the file's `[quick]` table overrides its other settings, and `-quick` is added to
    the name. `changes` override both; see `with_overrides`.
    """
    changes = dict(changes or {})
    if dotted := [key for key in changes if key.startswith("measure.")]:
        raise UsageError(
            f"{dotted[0]} can't be set alone. Give the whole list, as in "
            """--set 'measure=[{analysis = "patch", layer = 1}]'."""
        )
    # A class among the measures is a probe, and no task.
    changes |= with_task_names({key: value for key, value in changes.items() if key != "measure"})
    has_own_task = _names_own_task(written) or _names_own_task(changes)
    given: Settings = {"name": path.stem} | _with_lowercase_keys(written, has_own_task)
    quick_settings = given.pop("quick", {"seeds": 2, "train": {"steps": 64}})
    if not isinstance(quick_settings, dict):
        raise UsageError(f"In {path}, quick must be a table of the settings that --quick changes.")
    if quick:
        given["name"] = f"{given['name']}-quick"
        for arm in given["arms"].values() if isinstance(given.get("arms"), dict) else ():
            if isinstance(arm, dict):
                arm.pop("seeds", None)
    measure = given.pop("measure", ())
    for overrides in (quick_settings if quick else {}, changes):
        measure = overrides.get("measure", measure)
        given = with_overrides(given, {k: v for k, v in overrides.items() if k != "measure"})
    return Design.parse(given | {"measure": measure}, "")


def _described_measure(entry: Any) -> Any:
    if isinstance(entry, Mapping):
        tables = {key: value for key, value in entry.items() if isinstance(value, Mapping)}
        described = described_options(entry) | {k: described_options(v) for k, v in tables.items()}
        return plain(described | {"analysis": _described_measure(entry.get("analysis"))})
    if isinstance(entry, str):
        return entry
    return IN_MEMORY + getattr(entry, "__name__", type(entry).__name__)


def _names_own_task(table: Any, key: str = "") -> bool:
    """Whether a task of the user's own is named anywhere in a study's settings."""
    if isinstance(table, Mapping):
        return any(_names_own_task(value, f"{key}.{name}") for name, value in table.items())
    if isinstance(table, list):
        return any(_names_own_task(value, key) for value in table)
    return key.lower().endswith(".task.name") and (
        is_plugin(str(table)) or is_in_memory(str(table))
    )


def _with_lowercase_keys(
    table: Mapping[str, Any], has_own_task: bool, above: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Return a table with its keys in lower case, apart from those that the user chose.

    `above` is the path of keys that leads to the table.
    """
    result: dict[str, Any] = {}
    for key, value in table.items():
        path = above
        for part in [key] if above[-1:] == ("arms",) else key.strip().split("."):
            path += (part if _is_users_key(part, path, has_own_task) else part.lower(),)
        spelt = ".".join(path[len(above) :])
        if spelt in result:
            raise UsageError(f"The study file gives {spelt} twice; keep one.")
        is_table = isinstance(value, dict)
        result[spelt] = _with_lowercase_keys(value, has_own_task, path) if is_table else value
    return result


def _is_users_key(key: str, above: tuple[str, ...], has_own_task: bool) -> bool:
    """Whether a key names an arm, or may be a setting of the user's own task or measure."""
    if above[:1] == ("quick",):
        above = above[1:]
    if above[:1] == ("arms",):
        return len(above) == 1 or _is_users_key(key, above[2:], has_own_task)
    if above[:1] == ("measure",):
        return True
    if "task" not in above or (above[-1] == "task" and key.lower() == "name"):
        return False
    # A fork has its parent's task, which may be the user's even though the file names none.
    return has_own_task or "intervention" in above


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
    parsed = tuple(map(integer, seeds))
    if not parsed or len(set(parsed)) < len(parsed):
        raise UsageError(f"A study needs at least one seed, and none twice; it has {list(parsed)}.")
    return parsed


def _needs_donor(settings: Settings) -> bool:
    """Whether the settings copy components from a donor, rescale to one, or clamp to one."""
    flat = flattened(settings)
    clamps = [change.clamp for change in read_interventions(settings.get("intervention", []))]
    to_donor = any(name.endswith("=donor") for names in clamps for name in names)
    return to_donor or bool(flat.get("start.components") or flat.get("start.rescale"))


def find_file(name: str | Path, beside: Path) -> Path:
    """Return the absolute path of a file in the folder `beside`, or in the working directory."""
    for candidate in (beside / Path(name).expanduser(), Path(name)):
        if candidate.exists():
            return candidate.resolve()
    raise UsageError(f"There is no file {name}.")


def _with_absolute_files(settings: Settings, beside: Path) -> Settings:
    """Return the settings with absolute paths for the task, the optimiser and examples to drop."""
    result = dict(settings)
    if isinstance(task := settings["task"], dict):
        files = {key: path.resolve() for key, path in task_files(task, beside).items()}
        result["task"] = with_file_paths(task, files)
    optimiser = flattened(settings).get("train.optimiser")
    if isinstance(optimiser, str) and is_plugin(optimiser):
        file, member = split_plugin(optimiser)
        result["train"] = settings["train"] | {"optimiser": f"{find_file(file, beside)}:{member}"}
    if isinstance(interventions := settings.get("intervention"), list):
        result["intervention"] = [_with_absolute_drop(entry, beside) for entry in interventions]
    elif interventions is not None:
        result["intervention"] = _with_absolute_drop(interventions, beside)
    return result


def _with_absolute_drop(intervention: Any, beside: Path) -> Any:
    """Return an intervention in which `drop` is an absolute path, if it names a file."""
    file = _drop_file(intervention)
    return intervention | {"drop": str(find_file(file, beside))} if file else intervention


def _drop_file(intervention: Any) -> str | None:
    """Return the intervention's `drop` if that names a file, and not a group or some indices."""
    drop = intervention.get("drop") if isinstance(intervention, dict) else None
    is_file = isinstance(drop, str | Path) and str(drop).lower().endswith(_TABLE_SUFFIXES)
    return str(drop) if is_file else None


def _size(grid: Grid) -> int:
    return math.prod(map(len, grid.values()))


def _fixed_label(key: str, value: Any) -> Any:
    """Return the label of a setting that this arm doesn't vary. `--set` gives numbers as text."""
    if isinstance(value, str) and (parsed := number(value)) is not None:
        return int(value) if value.isdigit() else parsed
    return label_of(key, value)
