"""Run a study, or go on with it."""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from interp.errors import InterpWarning, UsageError, one_of
from interp.probes.base import Progress
from interp.runs import layout
from interp.runs.study import Study
from interp.runs.writer import locked, share_data, staged
from interp.storage import write_json
from interp.studies import executors
from interp.studies.cluster import on_cluster
from interp.studies.design import Design, read_design, study_file
from interp.studies.jobs import Job, Workload, clear_drafts, is_done, workload
from interp.studies.measures import MEASURES


def prepared(
    file: str | Path, quick: bool, settings: Mapping[str, Any] | None, root: layout.Folder
) -> tuple[Design, Workload, Path]:
    """The design, its checked jobs and its folder. Nothing is written."""
    path = study_file(file)
    design = read_design(path, quick, settings)
    for name in design.measure:
        one_of("measure", name, MEASURES)
    folder = layout.place_for(design.name, root)
    if folder.exists() and not (folder / layout.STUDY).exists():
        raise UsageError(f"{folder} already exists and is not a study. Choose another --name.")
    return design, workload(design.cells(path.parent), design.measure, folder.parent), folder


def run_study(
    file: str | Path,
    settings: Mapping[str, Any] | None = None,
    *,
    quick: bool = False,
    workers: int | None = None,
    cluster: str | None = None,
    root: layout.Folder = None,
    progress: Progress | None = None,
) -> Study:
    """Train what a study file, or a built-in study, still lacks. `settings` override the file's."""
    execute = on_cluster(cluster) if cluster else executors.local(workers)
    design, load, folder = prepared(file, quick, settings, root)
    errors: dict[str, str] = {}
    if not folder.exists():
        with staged(folder) as draft:
            _record(draft, design, load, errors)
    with locked(folder):
        _warn_of_dropped(Study(folder), load)
        clear_drafts(folder)
        _record(folder, design, load, errors)
        todo = [job for job in load.jobs if not is_done(job, folder)]
        donors = [job for job in todo if job.folder.startswith("donors/")]
        done, first_with_data = 0, dict[int, Path]()
        if progress:
            progress(0, len(todo))
        for wave in (donors, [job for job in todo if job not in donors]):
            orphaned = [job for job in wave if job.donor and job.donor.folder in errors]
            errors |= {job.folder: _donor_failure(job, errors) for job in orphaned}
            for job, error in execute([job for job in wave if job not in orphaned], folder):
                if error:
                    errors[job.folder] = error
                    _record(folder, design, load, errors)
                else:
                    path = folder / job.folder
                    share_data(path, first_with_data.setdefault(_data_checksum(path), path))
                done += 1
                if progress:
                    progress(done, len(todo))
        _record(folder, design, load, errors)
    return Study(folder)


def _data_checksum(path: Path) -> int:
    return zlib.crc32((path / layout.DATA).read_bytes())


def _donor_failure(job: Job, errors: Mapping[str, str]) -> str:
    return f"Its donor failed. {errors[job.donor.folder] if job.donor else ''}"


def _record(folder: Path, design: Design, load: Workload, errors: Mapping[str, str]) -> None:
    members = [
        {"labels": labels, "folder": job.folder, "error": errors.get(job.folder)}
        for labels, job in load.members
    ]
    about = {"format": layout.FORMAT, "design": design.model_dump(mode="json"), "keys": design.keys}
    write_json(folder / layout.STUDY, about | {"members": members})


def _warn_of_dropped(before: Study, load: Workload) -> None:
    wanted = {before.path / job.folder for _, job in load.members}
    if dropped := [member for member in before.finished if member.path not in wanted]:
        message = (
            f"{len(dropped)} runs of {before.name} are outside the design as it is now. They stay "
            "on disk, and count again if you go back to their settings."
        )
        warnings.warn(message, InterpWarning, stacklevel=3)
