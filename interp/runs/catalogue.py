"""Tables about stored runs: the list of them all, and what `train` and `import` print of one."""

from __future__ import annotations

from interp.errors import UsageError
from interp.results import Record, Result
from interp.runs import layout
from interp.runs.events import SCORE_COLUMNS, split_column, splits
from interp.runs.locate import open_folder, stored_folders
from interp.runs.paths import without_paths
from interp.runs.run import Run
from interp.runs.study import Study
from interp.text.column import Column

_COLUMNS = {
    "name": Column("The name by which --ckpt and other commands find the run or study."),
    "kind": Column(
        "A `run` is one model's training. A `study` is many runs over seeds and settings."
    ),
    "status": Column("Whether training is complete, or else what state it was left in."),
    "task": Column("The task that the run was trained on."),
    "checkpoints": Column("The number of checkpoints that the run has saved."),
    "step": Column("The training step of the run's last checkpoint."),
    "accuracy": Column(
        "The run's last held-out accuracy. If the task has a shortcut, it is measured on examples "
        "where the shortcut is wrong."
    ),
    "excess_loss": Column(
        "The run's last held-out loss, minus the lowest that any model can have."
    ),
    "runs": Column("How many of the study's runs have finished.", out_of="planned_runs"),
    "planned_runs": Column("The number of runs in the study's design.", implied_by="runs"),
}
_ASSUMPTION_COLUMNS = {
    "setting": Column("A setting that the shapes of the saved tensors don't reveal."),
    "value": Column("The value that the imported run has for it."),
    "from": Column("The evidence for that value. `assumed` means that it is a guess."),
}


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
    return Result.of({"root": layout.run_folder(root)}, rows, notes=notes, columns=_COLUMNS)


def last_scores(run: Run) -> Result:
    """Return a table with each split's scores at the run's last evaluation."""
    last = run.history[-1]
    rows = [
        {"split": split} | {name: last.get(f"{split}_{name}") for name in SCORE_COLUMNS}
        for split in splits([last])
    ]
    columns = SCORE_COLUMNS | {"split": split_column(splits([last]))}
    return Result.of({"run": run.title}, rows, columns=columns)


def assumptions(run: Run) -> Result:
    """Return a table of the settings that had to be inferred when a run was imported."""
    return Result.of({"run": run.title}, run.record["assumptions"], columns=_ASSUMPTION_COLUMNS)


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
    counts = {"runs": len(study.finished), "planned_runs": len(study.members)}
    return {"name": study.name, "kind": "study", "status": status} | counts
