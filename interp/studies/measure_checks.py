"""Checks a study's measures against its cells, so that a mistake is found before any training."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from interp.analysis.resources import without_workers_or_cache
from interp.errors import CodeFailed, NotApplicable, UsageError, warn
from interp.models.network import Network
from interp.models.weights.state_dict import initial_weights
from interp.runs.in_memory import InMemory
from interp.studies.axes import given_labels
from interp.studies.jobs import Workload
from interp.studies.measures import Measure, When
from interp.studies.outcomes import has_figures
from interp.studies.reduction import NAMES_A_HEAD
from interp.studies.table_columns import RESERVED_COLUMNS, RUN_COLUMNS
from interp.training import schedule
from interp.training.forks import plan_new
from interp.training.plan import Plan

_KEPT_FIRST = 6
"""How many checkpoints `train.keep` may spend on a run's two ends and its events."""


def check_measures(workload: Workload, study: Path, is_quick: bool, trains_here: bool) -> None:
    """Refuse a measure that can work in no cell, and warn of one that will miss some runs.

    A `--quick` trial is often too short for a measure's step, so there that is only a warning.
    """
    cells = {job.cell_key: (labels, job) for labels, job in reversed(workload.members)}
    faults: dict[str, dict[str, UsageError]] = {}
    doubts: dict[str, None] = {}
    tried: dict[str, UsageError | None] = {}
    for labels, job in reversed(cells.values()):
        path = study / job.folder
        if not (new := [m for m in job.measure if m.call and not has_figures(path, m)]):
            continue
        plan = plan_new(job.settings, job.seed, study.parent, trains_here)
        cell = ", ".join(f"{k}={v}" for k, v in given_labels(labels).items() if k != "seed")
        for measure in new:
            _refuse_taken_name(measure, plan)
            # Cells with the same model and kinds of data would give the same trial.
            alike = repr((measure.key, plan.task_name, plan.spec, *plan.data.splits))
            if alike not in tried:
                tried[alike] = _fault_in_trial(measure, plan)
            if fault := tried[alike] or _fault_in_steps(measure, plan, doubts.setdefault):
                faults.setdefault(measure.name, {})[cell] = fault
            if names_one_head(measure) and not _has_shared_heads(plan):
                doubts[
                    f"The measure {measure.name} picks heads by their numbers, which mean nothing "
                    "across seeds: each seed gives a job to another head. Leave the head out, for "
                    "the maximum, mean and minimum over heads."
                ] = None
    for name, by_cell in faults.items():
        cell, fault = next(iter(by_cell.items()))
        if len(by_cell) == len(cells) and not (is_quick and isinstance(fault, NotApplicable)):
            raise UsageError(f"In the measure {name}: {fault}") from fault
        where = f"{len(by_cell)} of {len(cells)} cells" + f", such as {cell}" * bool(cell)
        warn(f"The measure {name} will be undefined in {where}: {fault}")
    for doubt in doubts:
        warn(doubt)


def _refuse_taken_name(measure: Measure, plan: Plan) -> None:
    """Refuse a name that a column has already. A measure of one number is called by just that."""
    logged = [f"{split}_{metric}" for split in plan.data.splits for metric in ("accuracy", "loss")]
    if measure.name in (*RESERVED_COLUMNS, *RUN_COLUMNS, *logged, "weight_norm"):
        raise UsageError(
            f"A study already has a column {measure.name}. Give the measure another name, as in "
            f'{{analysis = ..., name = "my_{measure.name}"}}.'
        )


def _fault_in_trial(measure: Measure, plan: Plan) -> UsageError | None:
    """Apply a built-in analysis to an untrained model, and return any error in how it was asked.

    The user's own code is not tried, since it may rely on a trained run.
    """
    assert measure.call is not None
    if not measure.call.built_in or len(measure.when) != 1:
        return None
    network = Network(plan.spec, initial_weights(plan.spec, plan.rng("model")))
    untrained = InMemory({0: network}, plan.data)
    untrained.config = plan.config()
    try:
        with warnings.catch_warnings(), without_workers_or_cache():
            warnings.simplefilter("ignore")
            measure.figures_of(replace(measure, when=(0,)).result(untrained))
    except Exception as error:
        # Any other error may come from the model's being untrained.
        if isinstance(error, UsageError) and not isinstance(error, NotApplicable | CodeFailed):
            return error
    return None


def _fault_in_steps(
    measure: Measure, plan: Plan, doubt: Callable[[str], object]
) -> NotApplicable | None:
    """Return why no run of this plan can have the measure's checkpoints, or None.

    If only some runs may lack one, `doubt` is called with a warning.
    """
    for when in measure.when:
        if when in ("last", plan.train.steps) or when == plan.train.stop_at != "confirmation":
            continue
        if reason := _why_never_saved(when, plan):
            return NotApplicable(reason)
        if advice := _how_to_be_sure(when, plan):
            moment = f"step {when}" if isinstance(when, int) else when
            doubt(
                f"Some runs may have no checkpoint at {moment}, and so no figure for the measure "
                f"{measure.name}. To be sure of one, {advice}."
            )
    return None


def _first_step(plan: Plan) -> int:
    """Return the step at which a run begins. A study's jobs name a parent as `PATH@STEP`."""
    return int(plan.start.fork.rpartition("@")[2]) if plan.start.fork else 0


def _forced_steps(plan: Plan) -> list[int]:
    """Return the steps that are saved whatever the schedule, such as an intervention's start."""
    changes = [change.model_dump() for change in plan.interventions]
    ends = [change.get(key) for change in changes for key in ("at", "until")]
    return [_first_step(plan), plan.train.prior_steps, *(e for e in ends if isinstance(e, int))]


def _why_never_saved(when: When, plan: Plan) -> str | None:
    train = plan.train
    first = _first_step(plan)
    is_first = when in ("first", first)
    if isinstance(when, int) and not first <= when <= train.steps:
        return f"Step {when} is outside the run, which goes from step {first} to {train.steps}."
    if when == "saturation" and "adversarial" not in plan.data.splits:
        return "The task has no shortcut, so no run reaches saturation."
    if train.keep and train.keep < (2 if is_first else 3):
        kept = "its first and last checkpoints" if train.keep == 2 else "its last checkpoint"
        return f"With train.keep = {train.keep}, a run keeps only {kept}. Keep more."
    if isinstance(when, str) or when in _forced_steps(plan):
        return None
    may_be_evaluated = schedule.is_evaluated(when, train) and (
        not train.save_every or bool(plan.interventions)
    )
    if may_be_evaluated or _is_scheduled(when, plan):
        return None
    every = train.save_every or train.eval_every
    setting = "train.save_every" if train.save_every else "train.eval_every"
    return (
        f"Step {when} is never saved, since {setting} is {every}. Choose a multiple of {every}, or "
        f"set train.save_every to a divisor of {when}."
    )


def _is_scheduled(step: int, plan: Plan) -> bool:
    """Whether the schedule saves a step even if nothing changes, and the last save was recent."""
    latest = {"step": max(step - plan.train.eval_every, 0)}
    return schedule.is_saved(step, plan.train, {}, latest)


def _how_to_be_sure(when: When, plan: Plan) -> str | None:
    """Return the settings under which every run that gets that far keeps the checkpoint.

    The result is None if the plan has such settings.
    """
    train = plan.train
    if when in ("first", _first_step(plan)):
        return None
    if isinstance(when, int):
        is_forced = when in _forced_steps(plan)
        is_saved = is_forced or _is_scheduled(when, plan)
        advice = f"set train.save_every to a divisor of {when}"
    else:
        # Confirmation is recognised only some evaluations after its step.
        is_forced = when != "confirmation"
        is_saved = train.eval_every % train.save_every == 0 if train.save_every else is_forced
        advice = f"set train.save_every to train.eval_every, which is {train.eval_every}"
    needed = _KEPT_FIRST + 2 * len(plan.interventions) + bool(train.prior_steps)
    if not is_forced:
        needed += train.steps // (train.save_every or train.eval_every)
    changes = [advice] * (not is_saved)
    if train.keep and train.keep < needed:
        changes.append(f"set train.keep to {needed} or more" if is_forced else "unset train.keep")
    return " and ".join(changes) or None


def names_one_head(measure: Measure) -> bool:
    """Whether a measure's figures depend on the numbers that a model gives its heads."""
    assert measure.call is not None
    reduction = measure.reduction
    places = [reduction.where.get(key) for key in ("component", "sender", "receiver")]
    if measure.call.built_in:
        if measure.call.given("head") is not None:
            return True
        places += [measure.call.given(key) for key in ("at", "sender", "receiver", "component")]
    return "head" in (*reduction.by, *reduction.where) or bool(NAMES_A_HEAD.search(str(places)))


def _has_shared_heads(plan: Plan) -> bool:
    """Whether a head's number may mean the same in every seed, as in the forks of one parent."""
    is_set_apart = any(NAMES_A_HEAD.search(str(c.freeze + c.clamp)) for c in plan.interventions)
    return bool(plan.start.fork or plan.start.donor or "model" in plan.pinned or is_set_apart)
