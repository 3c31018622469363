"""`interp.influence`, which asks which training examples changed a figure of a run."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from torch import Tensor

from interp.analysis.calls import records_call
from interp.analysis.data import ExampleSource, PairSource
from interp.analysis.rows import as_record, declared_columns
from interp.analysis.subject import Subject
from interp.analysis.survey import Progress
from interp.charts.views import View
from interp.digests import tensor_digest
from interp.errors import NotApplicable, UsageError, hide_traceback
from interp.models.devices import outside_inference_mode
from interp.models.places import Place
from interp.models.roles import Role
from interp.models.weights import components
from interp.models.weights.state_dict import views
from interp.outputs import check_outputs, files_among
from interp.results import Record, Result
from interp.runs import events, layout
from interp.runs.inputs import task_inputs
from interp.runs.locate import Name, find_run
from interp.runs.run import Run
from interp.runs.series import Steps
from interp.studies.branches.outcome import OutcomeLike
from interp.studies.branches.parents import Parent, planned_end
from interp.studies.influence import findings, tables
from interp.studies.influence.attribution import Attribution, attribute
from interp.studies.influence.check import TARGET, CheckRow, Retraining, Sets, sets_to_drop
from interp.studies.influence.grouping import Grouping, grouping_by
from interp.studies.influence.request import InfluenceRequest, read_stretch
from interp.studies.influence.targets import Direction, InfluenceTarget, Target
from interp.studies.influence.trajectory import (
    Trajectory,
    check_splittable,
    interventions_between,
)
from interp.tasks.data import Batch, Dataset
from interp.training.coroutine import one_fast_thread
from interp.training.replay import states_at

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_USUAL_STRETCHES = 10


@hide_traceback
@records_call
def influence(
    source: Name | Run,
    *,
    step: Steps = None,
    data: ExampleSource | None = None,
    split: str | None = None,
    metric: str | Callable[[Tensor, Batch], Any] = "auto",
    at: str | Place | None = None,
    pairs: PairSource | None = None,
    direction: Direction | None = None,
    role: Role | Literal["copying"] | None = None,
    examples: int | None = None,
    by: str | Sequence[str] = (),
    component: str | Sequence[str] = (),
    stretches: int | None = None,
    top: int | None = None,
    check: bool = False,
    outcome: OutcomeLike | None = None,
    branches: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    name: str | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    stack: bool | None = None,
    root: layout.Folder = None,
    progress: Progress | None = None,
    outputs: Iterable[Path | None] = (),
) -> Result:
    """Split the change of a figure between two steps of a run among its training examples.

    The figure is called the target. By default it is the loss on the split that tests the rule. A
    positive score means that an example helped: it lowered a loss, or raised any other figure. The
    scores are an estimate, which `check` tests by retraining.

    Args:
        source: A run or its name, perhaps with `@FROM,TO`.
        step: The steps FROM and TO, as numbers or events. They need not have been saved. A single
            step is TO, and the default is the whole of training.
        data: Your own examples on which to measure the target: a CSV file, a DataFrame or a Batch.
        split: The split on which to measure a metric or a role.
        metric: `loss`, `logit-diff`, `prob`, `prob-diff`, or your own function of logits and batch,
            written in PyTorch. `auto` is the loss, or with `at` the logit difference.
        at: A place, such as `1.0`. The target is then the raw effect of patching it. Places that
            are joined by commas are patched together. With `role`, this names the head.
        pairs: The pairs to patch: a kind of the run's own, by default `rule`, or your own.
        direction: Whether the patch is `denoise`, the default, or `noise`.
        role: Make the target the score of the head `at` for this role, as `roles` gives it.
        examples: Measure the target on at most this many examples or pairs, which is faster.
        by: What a row is about: an `example`, a `group`, a `label`, a value of a named feature, a
            `component`, a stretch of steps (`step`), or a `part` of the change. `step` goes with a
            grouping too, as in `step,label`. The default is `example`, or for fresh data `group`.
        component: Score the examples only by what they did through these components' weights.
        stretches: How many stretches `by="step"` makes. The default is 10.
        top: How many examples count as the top, and as the bottom. The default is 5% of them.
        check: Whether to retrain from FROM without the top, the bottom, a random set, and a random
            set with the top's mix of groups. `by` may choose those groups.
        outcome: What the check compares: the target by default, or any outcome of `branch`.
        branches: The number of branches for each set, and of controls. The default is 8.
        steps: The step at which the branches end. The default is TO, or for an outcome that waits
            for an event, the run's `train.steps`.
        seed: The seed that draws the random sets.
        name: The name of the study that stores the branches. The default is `SOURCE-branches`.
        workers: How many branches train at once, as for `run_study`.
        cluster: The address of a Dask scheduler, to train the branches there.
        stack: Whether to train siblings as one batched model. By default this is done on a GPU.
        root: The run folder. The default is INTERP_ROOT, or else ./checkpoints.
        progress: Called with the number done and the total: first of steps, then of branches.
        outputs: Files that you mean to write afterwards. If one is an input, it is refused before
            anything is replayed.
    """
    of_target: Record = {"data": data, "split": split, "metric": metric, "at": at, "pairs": pairs}
    of_target |= {"direction": direction, "role": role, "examples": examples}
    options = InfluenceTarget.parse(of_target, "")
    given: Record = {"by": by, "component": component, "stretches": stretches, "top": top}
    given |= {"check": check, "branches": branches, "steps": steps, "seed": seed}
    request = InfluenceRequest.parse(given, "")
    running: Record = {"name": name, "workers": workers, "cluster": cluster, "stack": stack}
    for key, value in (
        running | {"outcome": outcome, "branches": branches, "steps": steps}
    ).items():
        if value is not None and not check:
            raise UsageError(f"--{key} is for the retraining of --check; give that too.")

    run, in_name = find_run(source, root)
    planned_end(run)
    parent = Parent(run, {})
    start, end = read_stretch(in_name if step is None else step, parent)
    check_splittable(run, start, end)
    dataset = run.dataset
    assert dataset is not None
    has_indices = _examples_have_indices(run, dataset, start, end, request)
    grouping = grouping_by(request.grouping_key, dataset)
    through = components.mask(run.spec, request.component) if request.component else None
    train_size = len(dataset.splits["train"]) if has_indices else 0
    request.size_of_top(train_size)
    inputs = [*task_inputs(run), *files_among([data, pairs]), *_metric_files(options)]
    check_outputs(outputs, inputs)
    subject = Subject(run, run.steps[-1], "fast")
    plan = parent.plan()

    with outside_inference_mode(), one_fast_thread(), tempfile.TemporaryDirectory() as folder:
        target = options.target(subject)
        retraining = None
        if check:
            asked = options if outcome is None or outcome == TARGET else outcome
            running |= {"root": root, "progress": progress, "outputs": outputs}
            retraining = Retraining(run, plan, tables.Stretch(start, end), request, asked, running)
        trajectory = Trajectory(run, plan, start, end, Path(folder))
        if check and trajectory.stray:
            # Branches need the exact state. This refuses now if they can't have it.
            states_at(run, [start], plan)
        found = attribute(trajectory, target, grouping, train_size, through, progress)

    size = request.size_of_top(len(tables.ranked_examples(found)))
    groups = tables.group_rows(found, grouping, dataset, size)
    notes = [*findings.about_the_change(found, target), *findings.about_the_top(groups, size)]
    notes += subject.notes
    if trajectory.stray:
        notes.append(
            f"The replay rounds differently from {run.title}. It missed its checkpoints by at most "
            f"{trajectory.stray:.1%} of the distance that the weights had moved."
        )
    method: Record = {"probe": "influence", "source": run.title}
    replayed = views(run.spec, trajectory.last.weights)
    at_the_end = run.digest(end) if end in run.steps else tensor_digest(replayed)
    method |= {"weights_digest": at_the_end, "dataset_digest": dataset.digest()}
    method |= {"from_step": start, "step": end} | options.options() | request.model_dump()
    method |= {"target": target.name, "target_from": found.values[0], "target_to": found.values[-1]}
    method |= {"change": found.change, "parts": found.parts, "is_estimate": True}
    if retraining:
        sets = sets_to_drop(
            found, grouping.of(dataset.splits["train"]), size, retraining.branches, seed
        )
        return _checked(retraining, sets, found, method, notes, inputs)

    notes.append(findings.ESTIMATE + " Add --check to test that by retraining." * has_indices)
    tables_by_view: dict[str, Callable[[], Sequence[Any]]] = {
        "example": lambda: tables.example_rows(found, dataset),
        "group": lambda: groups,
        "step": lambda: tables.step_rows(found, grouping, stretches or _USUAL_STRETCHES),
        "component": lambda: tables.component_rows(found, run.spec),
        "part": lambda: tables.part_rows(found),
    }
    rows = tables_by_view[request.view(has_indices)]()
    row_type: type = type(rows[0])
    return Result.of(
        method,
        map(as_record, rows),
        notes=notes,
        inputs=inputs,
        columns=declared_columns(row_type),
        figure=partial(_figure, run, found, target, grouping),
    )


def _examples_have_indices(
    run: Run, data: Dataset, start: int, end: int, request: InfluenceRequest
) -> bool:
    """Whether the steps train on the stored split. If not, refuse what needs single examples."""
    if data.facts.get("fresh"):
        reason = f"{run.title} draws fresh data, whose examples never recur"
    elif any(change.task for change in interventions_between(run, start, end)):
        reason = f"In these steps, intervention.task replaces the training split of {run.title}"
    else:
        return True
    if request.check:
        raise NotApplicable(
            f"{reason}, so --check has no examples to drop. To retrain without a group, use "
            "`interp branch --change drop=GROUP`."
        )
    if "example" in request.by or request.top:
        raise NotApplicable(f"{reason}, so they can't be ranked. Give --by group or --by step.")
    return False


def _metric_files(options: InfluenceTarget) -> list[Path]:
    plugin = getattr(options.metric, "plugin", None)
    return [plugin.path] if plugin else []


def _checked(
    retraining: Retraining,
    sets: Sets,
    found: Attribution,
    method: Record,
    notes: list[str],
    inputs: list[Path],
) -> Result:
    """Retrain without each of the `sets`, and return the table that compares the branches."""
    rows, results = retraining.compare(sets, found)
    notes = [*findings.about_the_check(rows, sets), *notes]
    notes += findings.about_censoring(results[0].rows)
    if is_estimate := not findings.is_supported(rows):
        notes.append(f"{findings.ESTIMATE} This check has not borne them out.")
    if retraining.vary == "noise":
        notes.append("The run has no batches to reorder, so a little noise tells branches apart.")
    for name, result in zip(sets, results, strict=True):
        notes += [f"Without the {name} set: {note}" for note in result.notes]
    chart = View(
        "difference",
        "dropped minus control",
        series=("dropped",),
        panels=("outcome",),
        interval=("difference_low", "difference_high"),
    )
    return Result.of(
        method
        | {
            "study": results[0].method["study"],
            "vary": retraining.vary,
            "dropped": sets,
            "is_estimate": is_estimate,
        },
        map(as_record, rows),
        notes=notes,
        inputs=[*inputs, *results[0].inputs],
        columns=declared_columns(CheckRow),
        views=(chart,),
    )


def _figure(run: Run, found: Attribution, target: Target, grouping: Grouping) -> Figure:
    from interp.charts.influence import running_contributions

    prefix = "" if grouping.key == "group" else f"{grouping.key} "
    return running_contributions(
        steps=range(found.start, found.end + 1),
        curve=list(zip(*events.score_curve(run.history, run.goal), strict=True)),
        curve_label=events.score_label(run.history, run.goal),
        target=found.values.numpy(),
        target_name=target.name,
        groups={
            prefix + name: found.by_step[:, index].numpy()
            for index, name in tables.used_groups(found, grouping).items()
        },
        decay=found.decay_by_step.numpy(),
    )
