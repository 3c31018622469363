"""Which files a study's job needs on a cluster, and how its trained run is brought back."""

from __future__ import annotations

import json
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from interp.config import flattened, merged
from interp.errors import UsageError
from interp.outputs import is_stored_name
from interp.plugins import split_plugin
from interp.runs import layout
from interp.runs.inputs import portable_optimiser, portable_task_settings
from interp.runs.paths import portable_path
from interp.runs.run import Run
from interp.runs.writer import locked, staged_folder
from interp.sending import Files
from interp.storage import write_atomically, write_json
from interp.studies.jobs import StudyJob
from interp.studies.work import JobFailure, run_job
from interp.tasks.dependencies import OPTIMISER
from interp.tasks.registry import TASKS, with_file_paths
from interp.training.forks import plan_new
from interp.training.task_changes import draws_same_data

Returned = tuple[JobFailure | None, dict[str, bytes]]
"""A job's failure if it had one, and the content of its run's files by name."""


def files_read(job: StudyJob, study: Path) -> Files:
    """Return the files of a job's task and measures, its donor or parent, and its run so far."""
    runs = [study / job.folder, *starts_of(job, study).values()]
    listed = [job.files, *(measure.files for measure in job.measure)]
    paths = [path for one in listed for path in one.paths.values()]
    paths += [file for path in paths if path.is_dir() for file in path.iterdir()]
    paths += [path for run in runs for path in (run, *_stored_files(run))]
    helpers = {place: path for one in listed for place, path in one.beside_code.items()}
    return helpers | {path: path for path in (study, *paths)}


def train_on_cluster(job: StudyJob, study: Path, starts: dict[str, Path]) -> Returned:
    """Train and measure one run on a cluster's worker, and return any failure and the run's files.

    By now each `Path` among the arguments points at the worker's copy of a file or folder. The
    job's settings still name the originals, as text, so they are changed here to name the copies.
    """
    flat = flattened(job.settings)
    moved = {
        f"start.{key}": f"{run}@{flat[f'start.{key}'].rpartition('@')[2]}"
        for key, run in starts.items()
        if flat.get(f"start.{key}")
    }
    if OPTIMISER in job.files.paths:
        moved[OPTIMISER] = f"{job.files.paths[OPTIMISER]}:{split_plugin(flat[OPTIMISER])[1]}"
    task = with_file_paths(job.settings["task"], job.files.settings)
    failure = run_job(replace(job, settings=merged(job.settings | {"task": task}, moved)), study)
    return failure, {file.name: file.read_bytes() for file in _stored_files(study / job.folder)}


def receive_run(job: StudyJob, study: Path, returned: Returned) -> JobFailure | None:
    """Store what a worker trained, unless the task drew other data there. Return any failure."""
    failure, files = returned
    path = study / job.folder
    if layout.RECORD not in files:
        return failure
    is_new = not path.exists()
    _store(files, job, study)
    # A task may read a file that it doesn't list, and that differs on the worker.
    if is_new and (run := Run(path)).task_name not in TASKS:
        with suppress(UsageError):
            plan = plan_new(job.settings, job.seed, study.parent, trains_here=False)
            if draws_same_data(run, plan, plan.data) is False:
                shutil.rmtree(path)
                return JobFailure(
                    "On the cluster the task draws other data than here. List every file that it "
                    "reads in `files`, and draw only from the `rng` that it is given."
                )
    return failure


def starts_of(job: StudyJob, study: Path) -> dict[str, Path]:
    """Return the folder of the job's parent or donor, under the key `fork` or `donor`."""
    flat = flattened(job.settings)
    named = {key: flat.get(f"start.{key}") for key in ("fork", "donor")}
    starts = {key: Path(text.rpartition("@")[0]) for key, text in named.items() if text}
    return starts | ({"donor": study / job.donor.folder} if job.donor else {})


def _store(files: dict[str, bytes], job: StudyJob, study: Path) -> None:
    """Write a returned run, with the paths in its `run.json` as they are on this machine."""
    path = study / job.folder
    record = json.loads(files.pop(layout.RECORD))
    config = record["config"]
    config["task"] = portable_task_settings(config["task"], job.files.settings, path)
    if OPTIMISER in job.files.paths:
        config["train"]["optimiser"] = portable_optimiser(flattened(job.settings)[OPTIMISER], path)
    for key, run in starts_of(job, study).items():
        config["start"][key] = f"{portable_path(run.resolve(), path)}@{record['lineage']['step']}"
    if not (path / layout.RECORD).exists():
        with staged_folder(path) as draft:
            _unpack(files, draft)
            write_json(draft / layout.RECORD, record)
        return
    # The folder may hold the user's own files, so it is updated in place. The files are written in
    # the order that training writes them.
    last = [name for name in (layout.STATE, layout.OUTCOMES) if name in files]
    with locked(path):
        _unpack({name: files[name] for name in files if name not in last}, path)
        write_json(path / layout.RECORD, record)
        _unpack({name: files[name] for name in last}, path)
        for name in {file.name for file in _stored_files(path)} - {*files, layout.RECORD}:
            (path / name).unlink()


def _stored_files(run: Path) -> list[Path]:
    return [file for file in run.glob("[!.]*") if is_stored_name(file.name)]


def _unpack(files: dict[str, bytes], folder: Path) -> None:
    """Write `files` into `folder`. Unchanged ones are skipped, so a loaded `Run` stays valid."""
    for name, content in files.items():
        path = folder / name
        if not (path.is_file() and path.read_bytes() == content):
            write_atomically(path, content)
