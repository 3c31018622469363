"""`interp.branch`, which trains the branches of a run or a study and sums up their outcomes."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from interp.analysis.calls import records_call
from interp.analysis.survey import Progress
from interp.config import flattened
from interp.digests import tensor_digest
from interp.errors import UsageError, hide_traceback
from interp.outputs import check_outputs, files_among
from interp.parallel import cores
from interp.results import Result, plain
from interp.runs import layout
from interp.runs.inputs import task_inputs
from interp.runs.locate import Name, find_run_or_study
from interp.runs.paths import portable_path, without_paths
from interp.runs.run import Run
from interp.runs.series import Steps
from interp.runs.study import Member, Study
from interp.runs.writer import locked, staged_folder
from interp.statistics.decided_share import FEWEST_BRANCHES, FEWEST_PARENTS
from interp.studies.branches.estimate import estimate_branches
from interp.studies.branches.outcome import Outcome, OutcomeLike
from interp.studies.branches.parents import held_out_curve, held_out_label, runs_of
from interp.studies.branches.planning import BranchPlanner
from interp.studies.branches.record import Asked, BranchRecord, Experiment, ParentRecord
from interp.studies.branches.request import BranchRequest, View
from interp.studies.branches.siblings import compare_siblings
from interp.studies.branches.views import result_of
from interp.studies.measure_checks import check_measures
from interp.studies.outcomes import is_measured, saved_outcomes
from interp.studies.runner import run_workload, study_folder
from interp.studies.work import JobFailure


@hide_traceback
@records_call
def branch(
    source: Name | Run | Study,
    *,
    step: Steps = None,
    branches: int | None = None,
    outcome: OutcomeLike = "onset",
    steps: int | None = None,
    vary: str | Sequence[str] = "order",
    noise: float | None = None,
    change: Mapping[str, Any] | str | Sequence[str] | None = None,
    window: int | None = None,
    view: View = "auto",
    parents: int | None = None,
    cell: str | None = None,
    settings: Mapping[str, Any] | None = None,
    name: str | None = None,
    dry_run: bool = False,
    workers: int | None = None,
    cluster: str | None = None,
    stack: bool | None = None,
    root: layout.Folder = None,
    progress: Progress | None = None,
    outputs: Iterable[Path | None] = (),
) -> Result:
    """Train several branches from each of some steps of a run, and give the chance of an outcome.

    The branches are stored as a study, so a call that was interrupted goes on where it stopped, and
    later calls reuse them.

    Args:
        source: A run or a study, or its name, perhaps with `@STEPS`. Each run is a parent.
        step: The steps to branch from, which need not have been saved: numbers, events, or
            `A:B:STRIDE`. The default is 0, 1/32, 1/16, 1/8 and 1/4 of training.
        branches: The number of branches from each parent at each step. The default is 8.
        outcome: An event such as `onset`; its time, such as `onset_step`; a final figure, such as
            `test_loss`; the head with a role, such as `previous_head`; or an analysis, function or
            `Probe`, as a study's `measure` takes it. With `@STEP` or `@EVENT` it is taken there.
        steps: The step at which the branches end. The default is the parent's `train.steps`.
        vary: What differs among the branches: the `order` of batches, `noise` on the weights, or
            `nothing`. At step 0 it may also be the initial `weights` or the `data`. Several give a
            row each.
        noise: The size of that noise, as a share of each tensor's root mean square. The default is
            0.001.
        change: The settings of an intervention, such as `{"freeze": "1.0"}`. It begins where each
            branch does, and each such branch gets a control with the same seed.
        window: The number of steps for which the change holds. By default it never ends.
        view: `outcome` gives the chance at each step, and `parents` gives it for each seed of a
            study. `decided` gives a study's decided share, `siblings` compares the branches'
            weights and circuits, and `branches` lists each branch. With `auto`, a study without a
            change gets `decided` if it has enough seeds.
        parents: Branch only this many seeds of each cell of a study.
        cell: Branch only the study's runs with these labels, as in `task.ratio=0.9`.
        settings: Further settings for all the branches, such as `train.keep` or `train.device`.
        name: The name of the study that stores the branches. The default is `SOURCE-branches`.
        dry_run: Whether only to estimate the time and the disk space.
        workers: How many branches train at once, as for `run_study`.
        cluster: The address of a Dask scheduler, to train there.
        stack: Whether to train siblings as one batched model. By default this is done on a GPU.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number done and the total: first of parents, then of branches.
        outputs: Files that you mean to write afterwards. If one is an input, it is refused before
            anything trains.
    """
    given = {"branches": branches, "steps": steps, "vary": vary, "noise": noise, "change": change}
    given |= {"window": window, "view": view, "parents": parents, "settings": settings or {}}
    request = BranchRequest.parse(given, "")
    opened, in_name = (
        (source, None) if isinstance(source, Run | Study) else find_run_or_study(source, root)
    )
    runs, notes = runs_of(opened, cell, request.parents)
    read = Outcome.read(outcome, runs[0])
    planner = BranchPlanner(runs, in_name if step is None else step, request, read)
    view = _chosen_view(request, read, opened, runs)
    inputs = [*task_inputs(opened), *files_among([flattened(request.change).get("drop")])]
    inputs += [file for measure in read.measures for file in measure.files.paths.values()]
    check_outputs(outputs, inputs)
    folder = _folder_for(opened, name, root)
    record = _new_record(opened, cell, planner, inputs, folder)
    asked = Asked(record, record.experiments[0])
    method = {"source": opened.title, "study": folder.name, "outcome": read.name}
    method |= without_paths(plain(request.model_dump())) | {"noise": request.noise_size}
    method["parents_digest"] = tensor_digest({}, [run.digest() for run in runs])
    if dry_run:
        stored = _stored_experiment(folder, asked.experiment)
        return estimate_branches(planner, stored, folder, workers or cores(), method)

    write_record = partial(_write_record, record, read)
    with _created_unless_refused(folder, record):
        workload = planner.workload(folder, not cluster, progress)
        check_measures(workload, folder, is_quick=False, trains_here=not cluster)
    run_workload(workload, folder, write_record, workers, cluster, stack, progress)
    if view == "siblings":
        compare_siblings(asked.experiment.families, folder, workers, progress)
        with locked(folder):
            _with_stored(record, folder).write(folder)
    notes += [*planner.notes, *_reasons_for_gaps(asked, folder)]
    return result_of(asked, view, method, notes=notes, inputs=inputs)


def _chosen_view(
    request: BranchRequest, outcome: Outcome, source: Run | Study, runs: list[Run]
) -> View:
    """Resolve the view `auto`, and refuse `decided` where there are too few parents or branches."""
    keys = source.keys if isinstance(source, Study) else []
    cells = [tuple(run.labels[key] for key in keys) for run in runs]
    has_enough = max(map(cells.count, cells)) >= FEWEST_PARENTS and request.count >= FEWEST_BRANCHES
    if request.view == "decided" and not has_enough:
        raise UsageError(
            f"The decided share needs a study with at least {FEWEST_PARENTS} seeds in a cell, and "
            f"at least {FEWEST_BRANCHES} branches of each."
        )
    if request.view != "auto":
        return request.view
    if has_enough and not request.change:
        return "decided"
    return "parents" if outcome.names_a_head else "outcome"


def _folder_for(source: Run | Study, name: str | None, root: layout.Folder) -> Path:
    """Return the folder for the source's branches, unless it holds something else."""
    folder = study_folder(name or f"{source.title.replace('/', '-')[:90]}-branches", root)
    if (folder / layout.BRANCHES).exists():
        if (other := BranchRecord.read(folder).source) != source.title:
            raise UsageError(f"{folder} holds the branches of {other}. Choose another --name.")
    elif (folder / layout.STUDY).exists() and "name" in Study(folder).record["design"]:
        raise UsageError(f"{folder} is a study of another kind. Choose another --name.")
    return folder


def _new_record(
    source: Run | Study, cell: str | None, planner: BranchPlanner, inputs: list[Path], folder: Path
) -> BranchRecord:
    """Return a record of just this experiment."""
    request = planner.request
    measures = [measure.key for measure in planner.outcome.measures]
    change = request.intervention_from(0) if request.change else None
    experiment = Experiment(
        outcome=planner.outcome.name,
        change=request.change_text,
        cell=cell,
        stop_at=planner.stop_at,
        compares_siblings=request.view == "siblings",
        conditions=tensor_digest({}, plain([request.steps, request.settings])),
        definition=tensor_digest({}, [measures, change]),
        families=planner.families,
    )
    runs = {key: parent.run for key, parent in planner.parents.items()}
    of_study = isinstance(source, Study)
    return BranchRecord(
        source=source.title,
        source_path=portable_path(source.path.resolve(), folder),
        keys=source.keys if isinstance(source, Study) else [],
        curve_label=held_out_label(next(iter(runs.values()))),
        inputs=[portable_path(file, folder) for file in inputs],
        parents={
            key: ParentRecord(labels=run.labels if of_study else {}, curve=held_out_curve(run))
            for key, run in runs.items()
        },
        experiments=[experiment],
    )


def _stored_experiment(folder: Path, new: Experiment) -> Experiment | None:
    stored = BranchRecord.read(folder).experiments if (folder / layout.BRANCHES).exists() else []
    same = (one for one in stored if one.question == new.question)
    return next(same, None)


@contextmanager
def _created_unless_refused(folder: Path, record: BranchRecord) -> Iterator[None]:
    """Make the study's folder if there is none, and remove it again if the block is refused."""
    is_new = not (folder.exists() and any(folder.iterdir()))
    if is_new:
        with staged_folder(folder) as draft:
            record.write(draft)
    try:
        yield
    except UsageError:
        if is_new:
            shutil.rmtree(folder)
        raise


def _write_record(
    record: BranchRecord, outcome: Outcome, folder: Path, failures: Mapping[str, JobFailure]
) -> None:
    """Update the branches' outcomes in `record`, and store it with the earlier experiments."""
    keys = [measure.key for measure in outcome.measures]
    for one in (one for family in record.experiments[0].families for one in family.branches):
        failure = failures.get(one.folder)
        one.error = failure.reason if failure and failure.counts_against_seed else None
        one.interruption = failure.reason if failure and not one.error else None
        one.figures = None
        if not failure and is_measured(folder / one.folder, outcome.measures):
            row, columns = saved_outcomes(Member({}, folder / one.folder, None), keys)
            one.figures = outcome.figures_in(
                row, [name for own in columns.values() for name in own]
            )
    _with_stored(record, folder).write(folder)


def _with_stored(record: BranchRecord, folder: Path) -> BranchRecord:
    is_stored = (folder / layout.BRANCHES).exists()
    return record.with_earlier(BranchRecord.read(folder)) if is_stored else record


def _reasons_for_gaps(asked: Asked, folder: Path) -> list[str]:
    """Return the first few reasons for which branches failed, or could not be measured."""
    reasons = []
    for one in (one for family in asked.experiment.families for one in family.branches):
        if not one.figures:
            saved = Member({}, folder / one.folder, None).outcomes or {}
            reasons.append(one.error or saved.get("unmeasured"))
    return [f"In some branches: {why}" for why in dict.fromkeys(filter(None, reasons))][:3]
