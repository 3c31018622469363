"""The runs that are branched or forecast, the steps asked of them, and their states there."""

from __future__ import annotations

import re
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from interp import limits
from interp.config import Settings, flattened, merged, refuse_unclear_commas
from interp.digests import tensor_digest
from interp.errors import NotApplicable, UsageError
from interp.runs import events, layout
from interp.runs.inputs import portable_optimiser, portable_task_settings
from interp.runs.labels import matching_indices
from interp.runs.run import Run
from interp.runs.series import Steps
from interp.runs.study import Study
from interp.runs.writer import RunWriter, deduplicate_data, staged_folder
from interp.storage import write_tensors
from interp.tasks.dependencies import is_of_optimiser
from interp.tasks.registry import TASKS
from interp.training.forks import inherited
from interp.training.interventions import entries_before
from interp.training.plan import Plan, resolve_plan
from interp.training.replay import TrainingState, first_step, states_at
from interp.training.task_changes import describe_task_change, draws_same_data

Moment = int | str
"""A step, or the name of an event, whose step differs from one run to another."""
_STRIDED = re.compile(r"(\d{0,18}):(\d{0,18}):(0*[1-9]\d{0,17})")
_CURVE_POINTS = 200
_USUAL_SHARES = (0, 1 / 32, 1 / 16, 1 / 8, 1 / 4)


def runs_of(source: Run | Study, cell: str | None, most: int | None) -> tuple[list[Run], list[str]]:
    """Return the finished runs that match `cell`, at `most` so many of each cell, and any note."""
    if isinstance(source, Run):
        if cell or most:
            raise UsageError("--cell and --parents choose among the runs of a study; name one.")
        return [source], []
    members = source.members
    if cell:
        members = [
            members[i] for i in matching_indices(source.name, [m.labels for m in members], cell)
        ]
    seen: Counter[tuple[Any, ...]] = Counter()
    chosen = []
    for member in members:
        seen[own := tuple(member.labels[key] for key in source.keys)] += 1
        chosen += [member] if most is None or seen[own] <= most else []
    runs = [Run(one.path, one.labels) for one in chosen if not one.error and one.outcomes]
    if not runs:
        raise UsageError(f"The study {source.name} has no finished runs yet.")
    missing = len(chosen) - len(runs)
    note = f"{missing} of the {len(chosen)} runs are left out, since they failed or are unfinished."
    return runs, [note] if missing else []


def planned_end(run: Run) -> int:
    """Return the step to which a run was to train, even if `train.stop_at` ended it sooner."""
    if "engine" not in run.record:
        raise UsageError(f"{run.title} was not trained by interp, so its training can't be rerun.")
    return int(run.config["train"]["steps"])


def read_moments(wanted: Steps, example: Run, end: int, of_study: bool) -> list[Moment]:
    """Parse the steps after `@`, which need not have been saved and must lie before `end`.

    An event stays a name if the runs are a study's. The default is 0, 1/32, 1/16, 1/8 and 1/4 of
    the way to `end`.
    """
    first = first_step(example)
    if wanted is None:
        every = example.config["train"]["eval_every"]
        steps = (first + round(share * (end - first) / every) * every for share in _USUAL_SHARES)
        return list(dict.fromkeys(steps))
    if isinstance(wanted, str):
        refuse_unclear_commas(wanted, lambda step: step < end)
        parts = [part.strip() for part in wanted.split(",")]
    else:
        parts = [str(one) for one in (wanted if isinstance(wanted, Iterable) else [wanted])]
    moments: list[Moment] = []
    for part in parts:
        if part in events.EVENTS and of_study:
            moments.append(part)
        elif part in events.EVENTS:
            if (step := example.events[part]) is None:
                raise NotApplicable(f"{example.title} never reached {part}.")
            moments.append(step)
        elif part == "first" or re.fullmatch(r"\d{1,18}", part):
            moments.append(first if part == "first" else int(part))
        elif strided := _STRIDED.fullmatch(part):
            low, high = int(strided[1] or first), min(int(strided[2] or end), end - 1)
            steps_in_range = range(low, high + 1, int(strided[3]))
            limits.check("The number of steps", len(steps_in_range), limits.STUDY_RUNS)
            moments += steps_in_range
        elif of_study and (part in ("all", "last") or ":" in part):
            raise UsageError(
                f"@{part} means saved steps, which differ among a study's seeds. List the steps, "
                "or write A:B:STRIDE."
            )
        else:
            moments += [step for step in example.select(part) if step < end or part == "last"]
    if late := [step for step in moments if isinstance(step, int) and step >= end]:
        raise UsageError(f"The outcome is taken at step {end:,}, so step {late[0]:,} is too late.")
    if not moments:
        raise UsageError(f"Name at least one step before step {end:,}.")
    return sorted(set(moments), key=lambda moment: (isinstance(moment, str), moment))


class Parent:
    """A run whose training can be taken up again at any step."""

    def __init__(self, run: Run, settings: Mapping[str, Any]) -> None:
        self.run = run
        self._settings = flattened(merged(settings))

    @cached_property
    def key(self) -> str:
        """Identifies the run by its content, so that one that is trained anew is another parent."""
        run = self.run
        return tensor_digest({}, [run.digest(), run.config, run.seeds, run.labels])[:10]

    def step_of(self, moment: Moment) -> int | None:
        """Return the step of a moment in this run, or None for an event that it never reached."""
        step = moment if isinstance(moment, int) else self.run.events[moment]
        if step is not None and step < (first := first_step(self.run)):
            raise UsageError(
                f"{self.run.title} is a fork that begins at step {first:,}. For step {step:,}, "
                "name its parent."
            )
        return step

    def check_reached(self, step: int) -> None:
        """Refuse a step after the end of the run."""
        if step > (last := self.run.steps[-1]):
            stop = self.run.config["train"].get("stop_at")
            why = f", when it reached train.stop_at={stop}" * (self.run.status == "complete")
            raise UsageError(
                f"{self.run.title} ended at step {last:,}{why * bool(stop)}, so it has no state at "
                f"step {step:,}. Choose earlier steps, or train it further."
            )

    def settings_with(self, changes: Mapping[str, Any]) -> Settings:
        """Return all the settings of the run, with its files located and with some `changes`."""
        fork = {"start.fork": str(self.run.path.resolve())}
        settings = inherited(merged(self._settings, changes, fork), None, self.run.path.parent)[0]
        return {key: value for key, value in settings.items() if key != "start"}

    def plan(self) -> Plan:
        """Return the plan of the run, after checking that its task is still the same."""
        run = self.run
        plan = resolve_plan(self.settings_with({}), run.record["seed"], trains_here=False)
        if plan.task_name in TASKS or self._settings.get("start.data") == "kept":
            return plan
        assert run.dataset is not None
        is_comparable = plan.files.differing(run.record["checksums"]) or not run.record.get(
            "earlier_drawing"
        )
        draws_other = is_comparable and draws_same_data(run, plan, plan.data) is False
        change = "draws other data" if draws_other else None
        if change := change or describe_task_change(run, replace(plan, data=run.dataset), True):
            raise UsageError(
                f"The task of {run.title} now {change}, so its training can't be rerun. Restore "
                "the task's files, or train the run again."
            )
        return plan

    def checkpoints(
        self, steps: Collection[int], folder: Path, plan: Plan | None, with_optimiser: bool = True
    ) -> dict[int, Path]:
        """Store the run as it was at each of these steps in `folder`, and return those runs' paths.

        Each has one checkpoint and the metrics up to it. Those that are there already are kept.
        Without a `plan` the steps must be saved ones, and the stored runs can only be analysed.
        """
        kind = tensor_digest({}, [self.key, plan and plan.files.checksums, with_optimiser])[:10]
        paths = {step: folder / f"{kind}-step{step}" for step in steps}
        missing = [step for step, path in paths.items() if not (path / layout.RECORD).exists()]
        if plan:
            states = states_at(self.run, missing, plan, with_optimiser)
        else:
            states = {step: TrainingState(self.run.stored(step), None) for step in missing}
        for step, state in states.items():
            self._store(step, state, plan, paths[step])
        return paths

    def _store(self, step: int, state: TrainingState, plan: Plan | None, path: Path) -> None:
        run = self.run
        record = {key: value for key, value in run.record.items() if key != "error"}
        record["status"] = "complete"
        if plan:
            optimiser = portable_optimiser(plan.train.optimiser, path)
            record["config"] = config = merged(run.config, {"train.optimiser": optimiser})
            config["task"] = portable_task_settings(config["task"], plan.files.settings, path)
            # Any edit to the task's files has been found to change nothing, by `plan`.
            accepted = {k: v for k, v in plan.files.checksums.items() if not is_of_optimiser(k)}
            record["checksums"] = run.record["checksums"] | accepted
        record["begun"] = entries_before(run.record.get("begun", []), step)
        with staged_folder(path) as draft:
            shutil.copyfile(run.path / layout.DATA, draft / layout.DATA)
            deduplicate_data(draft, run.path)
            writer = RunWriter(draft, record)
            writer.metrics([row for row in run.history if row["step"] <= step])
            writer.checkpoint(step, state.stored)
            if state.optimiser is not None:
                write_tensors(draft / layout.optimiser(step), state.optimiser)
            writer.update()


def held_out_curve(run: Run) -> list[tuple[int, float]]:
    """Return some steps of a run, each with its held-out accuracy, or loss explained, there."""
    steps, accuracy = events.score_curve(run.history, run.goal)
    points = list(zip(steps.tolist(), accuracy.round(3).tolist(), strict=True))
    return points[:: len(points) // _CURVE_POINTS + 1]


def held_out_label(run: Run) -> str:
    """Return the name of what `held_out_curve` holds, for an axis."""
    return events.score_label(run.history, run.goal)
