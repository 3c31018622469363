"""Finds what `interp study NAME` means: a TOML file, a built-in study or a stored study."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from interp.config import Settings, flattened
from interp.errors import DamagedFile, UsageError, unknown, warn
from interp.plugins import is_plugin
from interp.results import Result
from interp.runs import layout
from interp.runs.inputs import task_inputs
from interp.runs.locate import stored_folders
from interp.runs.paths import candidate_paths
from interp.runs.run import Run
from interp.runs.study import Study
from interp.studies.design import Design, built_in_studies, parse_design, read_design
from interp.tasks.registry import is_in_memory
from interp.text.column import Column
from interp.text.decoding import read_text
from interp.text.toml_writing import to_toml

BUILT_IN_PREFIX = "builtin:"
"""Written before a name, this chooses the built-in study over a stored one of that name."""
_NOT_FILES = ("name", "description")


@dataclass(frozen=True)
class StudyFile:
    """A study's TOML file, which may be a built-in one."""

    path: Path
    root: layout.Folder
    """The run folder in which the study is to be stored."""

    @property
    def beside(self) -> Path:
        """The folder in which the files that the design names are looked for first."""
        return self.path.parent

    def design(self, quick: bool = False, changes: Mapping[str, Any] | None = None) -> Design:
        return read_design(self.path, quick, changes)

    def text(self) -> str:
        return read_text(self.path)


@dataclass(frozen=True)
class StoredDesign:
    """The design that a stored study recorded when it last ran, with any `--set` in it."""

    path: Path
    """The study's `study.json`."""
    written: Settings
    """The design, in the form of a TOML file's content."""
    root: layout.Folder
    files: list[Path] = field(default_factory=list)
    """The user's files that the study is known to have read, wherever they are now."""

    @classmethod
    def of(cls, study: Study, root: layout.Folder) -> StoredDesign:
        if (study.path / layout.BRANCHES).exists():
            raise UsageError(
                f"{study.name} holds the work of `interp branch`, and has no study file. Give that "
                "command again to go on with it."
            )
        stored = study.record["design"] | {"name": study.name}
        written = {
            key: value for key, value in stored.items() if value not in (None, "", [], {}, 0)
        }
        # An empty [donor] table is not the same as none: it asks for donors like their recipients.
        written |= {"donor": {}} if stored.get("donor") == {} else {}
        if "measure" in written:
            written["measure"] = [_without_digests(entry) for entry in written["measure"]]
        return cls(study.path / layout.STUDY, written, root, list(dict.fromkeys(_files_of(study))))

    @property
    def beside(self) -> Path:
        """The folder from which the design's relative paths lead to its files."""
        folders = (
            file.parents[len(_parts(text)) - 1]
            for text in _texts(self.written)
            if (file := self._file_named(text))
        )
        return next(folders, Path())

    def design(self, quick: bool = False, changes: Mapping[str, Any] | None = None) -> Design:
        beside = self.beside

        def located(text: str) -> str:
            file = self._file_named(text)
            is_found = file is None or (beside / _file_part(text)).resolve() == file
            return text if is_found else _moved(text, str(file))

        if "measure" not in (changes or {}):
            self._refuse_python_measures()
        written = _with_texts(self.written, located)
        return parse_design(written, self.path, quick, changes)

    def text(self) -> str:
        """Return the design as a TOML file whose paths hold in the working directory."""

        def relative(text: str) -> str:
            file = self._file_named(text)
            with suppress(ValueError):  # On Windows, no relative path leads to another drive.
                return _moved(text, Path(os.path.relpath(file)).as_posix()) if file else text
            return _moved(text, str(file))

        comment = "# The design of this study as it was last run, with any --set and --quick.\n"
        if code := [text for text in _texts(self.written) if _stands_for_code(text)]:
            comment += f"# Passed from Python, and not stored: {', '.join(code)}.\n"
        return comment + to_toml(_with_texts(self.written, relative))

    def _file_named(self, text: str) -> Path | None:
        """Return the study's file that a setting's value names, or None if it names none."""
        parts = _parts(text)
        found = [file for file in self.files if parts and file.parts[-len(parts) :] == parts]
        if len(found) > 1:
            # An absolute path is stored as its last part alone, so that a study can be shared.
            found = [file for file in found if file == Path(_file_part(text)).resolve()] or found
        if len(found) > 1:
            raise UsageError(
                f"The study {self.written['name']} read several files called {parts[-1]}, and its "
                "stored design doesn't say which is which. Use its own TOML file."
            )
        return next(iter(found), None)

    def _refuse_python_measures(self) -> None:
        measures = {"measure": self.written.get("measure", [])}
        if code := next(filter(_stands_for_code, _texts(measures)), None):
            name = self.written["name"]
            raise UsageError(
                f"The study {name} measures with {code}, which was passed from Python and is not "
                f'stored. Pass it again, as in interp.run_study("{name}", {{"measure": [...]}}), '
                "or give --set measure=FILE.py:NAME."
            )


def built_in_table() -> Result:
    """Return a table of the built-in studies."""
    files = built_in_studies().items()
    rows = [{"study": name, "about": read_design(path).description} for name, path in files]
    columns = {
        "study": Column("The name to give to `interp study`."),
        "about": Column("The question that the study asks."),
    }
    return Result.of({}, rows, columns=columns)


def find_design(
    name: str | Path,
    root: layout.Folder = None,
    quick: bool = False,
    changes: Mapping[str, Any] | None = None,
    *,
    only_reading: bool = False,
) -> StudyFile | StoredDesign:
    """Return the design that `name` stands for.

    That is a TOML file, a built-in study's name, or a stored study's name or folder. A name that
    is both built in and stored means the built-in study; see `_check_against_stored`.
    """
    text = os.fspath(name)
    path = Path(text).expanduser()
    built_in = built_in_studies()
    if path.is_file() or path.suffix.lower() == ".toml":
        return StudyFile(path, root)
    if text.startswith(BUILT_IN_PREFIX):
        if (bare := text.removeprefix(BUILT_IN_PREFIX)) not in built_in:
            raise unknown("built-in study", bare, built_in)
        return StudyFile(built_in[bare], root)
    folders = (layout.run_folder(root) / path, path)
    folder = next((one for one in folders if layout.holds_study(one)), None)
    if text in built_in:
        ours = StudyFile(built_in[text], root)
        if folder:
            is_replaced = not (only_reading or quick) and (changes or {}).get("name", text) == text
            _check_against_stored(ours, folder, changes or {}, is_replaced)
        return ours
    if folder is None:
        stored = (one.name for one in stored_folders(root) if layout.holds_study(one))
        raise unknown("study", text, dict.fromkeys([*stored, *built_in]))
    is_copy = quick or "name" in (changes or {})
    return StoredDesign.of(Study(folder), root if is_copy else folder.resolve().parent)


def _check_against_stored(
    ours: StudyFile, folder: Path, changes: Mapping[str, Any], is_replaced: bool
) -> None:
    """Warn if a built-in study differs from the one that is stored in `folder` under its name.

    A stored study with the same description is the built-in one, run with `--set` or by an earlier
    release. Any other is the user's own, and is refused if its design `is_replaced`.
    """
    try:
        stored = StoredDesign.of(Study(folder), ours.root)
    except DamagedFile:
        return  # Running the study is how a lost record is rebuilt.
    path = stored.path
    designs = (ours.design(False, changes), parse_design(stored.written, path, False, changes))
    first, second = (flattened(one.model_dump(mode="json")) for one in designs)
    keys = [key for key in first | second if first.get(key) != second.get(key)]
    if not (keys := [key for key in keys if key != "description"]):
        return
    name = ours.path.stem
    stored_as = os.path.join(folder.parent, name)
    clash = (
        f"{name} names both a built-in study and a stored one, which differ in {keys[0]}. Write "
        f"{BUILT_IN_PREFIX}{name} for the first, or {stored_as} for the second."
    )
    if is_replaced and stored.written.get("description") != ours.design().description:
        raise UsageError(clash)
    warn(f"{clash} The built-in one is used.")


def _files_of(study: Study) -> Iterator[Path]:
    """Yield the files that the study's tasks, optimisers, measures and interventions read."""
    stored = [
        (file, study.path) for key in ("inputs", "files") for file in study.record.get(key, ())
    ]
    if "files" not in study.record:
        # An earlier release recorded a task's files only in its runs.
        yield from (file.resolve() for file in task_inputs(study))
        for member in {one.path.name[:10]: one for one in study.finished}.values():
            run = Run(member.path)
            code = (run.task_name, run.config["train"].get("optimiser", ""))
            stored += [(_file_part(one), run.path) for one in code if is_plugin(one)]
    for file, folder in stored:
        if found := next(candidate_paths(file, folder), None):
            yield found.resolve()


def _without_digests(measure: Any) -> Any:
    """Drop the digests that `study.json` records beside a measure's files."""
    if not isinstance(measure, Mapping):
        return measure
    digests = {f"{key}_digest" for key in measure}
    return {key: _without_digests(value) for key, value in measure.items() if key not in digests}


def _stands_for_code(text: str) -> bool:
    """Whether a stored value is only the description of an object that was passed from Python."""
    return is_in_memory(text) or (text.startswith("<") and text.endswith(">"))


def _file_part(text: str) -> str:
    """Return the path in a value such as `data.csv` or `mine.py:Task`."""
    return text.rpartition(".py:")[0] + ".py" if ".py:" in text else text


def _parts(text: str) -> tuple[str, ...]:
    return tuple(part for part in Path(_file_part(text)).parts if part not in ("..", "~"))


def _moved(text: str, path: str) -> str:
    return path + text.removeprefix(_file_part(text))


def _with_texts(design: Settings, change: Callable[[str], str]) -> Settings:
    """Return a design with `change` applied to each text in it that could name a file."""

    def changed(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: changed(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(changed, value))
        return change(value) if isinstance(value, str) else value

    return {key: value if key in _NOT_FILES else changed(value) for key, value in design.items()}


def _texts(design: Settings) -> list[str]:
    """List the texts in a design that could name a file."""
    found: dict[str, str] = {}
    _with_texts(design, lambda text: found.setdefault(text, text))
    return list(found)
