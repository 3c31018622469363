"""Lists the runs and studies in the run folder."""

from __future__ import annotations

from interp.errors import UsageError
from interp.results import Record, Result
from interp.runs import layout
from interp.runs.locate import open_folder, stored_folders
from interp.runs.paths import without_paths
from interp.runs.run import Run
from interp.runs.study import Study


def catalogue(root: layout.Folder = None) -> Result:
    """Return a table with one row for each run or study in the run folder.

    A folder that can't be read has the status `unreadable`, and a note gives the reason.
    """
    rows = []
    notes = []
    for path in stored_folders(root):
        try:
            found = open_folder(path)
            rows.append(_run_row(found) if isinstance(found, Run) else _study_row(found))
        except UsageError as error:
            rows.append({"name": path.name, "status": "unreadable"})
            notes.append(str(error))
    if not rows:
        notes.append(f"There are no runs in {layout.run_folder(root)}. Try `interp demo`.")
    return Result.of({"root": layout.run_folder(root)}, rows, notes=notes)


def _run_row(run: Run) -> Record:
    last = run.history[-1] if run.history else {}
    about = {"name": run.name, "kind": "run", "status": run.status}
    about["task"] = without_paths(run.task_name)
    series = {"checkpoints": len(run.steps), "step": max(run.steps, default=None)}
    scores = {"accuracy": last.get(f"{run.goal}_accuracy")}
    if f"{run.goal}_excess_loss" in last:
        scores["excess_loss"] = last[f"{run.goal}_excess_loss"]
    return about | series | scores


def _study_row(study: Study) -> Record:
    ended = len(study.finished) + sum(bool(member.error) for member in study.members)
    status = "complete" if ended == len(study.members) else "unfinished"
    return {"name": study.name, "kind": "study", "status": status, "runs": len(study.finished)}
