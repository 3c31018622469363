"""Chooses the folder names for a cell's runs, and so decides whether stored runs are reused.

A stored run is reused only if training it again now would give the same run.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from interp.config import Settings
from interp.digests import tensor_digest
from interp.errors import CodeFailed, DamagedFile, InterpWarning, UsageError
from interp.models.weights.state_dict import flatten
from interp.plugins import is_plugin
from interp.runs import format1
from interp.runs.run import Run
from interp.tasks.dependencies import Dependencies, stored_digest
from interp.tasks.registry import TASKS, is_in_memory
from interp.training.clamping import clamps_of
from interp.training.origin import start_source
from interp.training.plan import Plan
from interp.training.session import new_run_state
from interp.training.task_changes import describe_task_change, draw_data, draws_same_data


@dataclass(frozen=True)
class CellRuns:
    """The runs that one cell calls for, or their donors, to be matched with runs on disk."""

    folder: Path
    """The study's subfolder that holds the runs, which is `runs` or `donors`."""
    seeds: Sequence[int]
    plan_for: Callable[[int], Plan]
    """Returns the plan for a seed, with its data drawn afresh."""
    plans: Sequence[tuple[Plan, str | None]]
    """The first seed's plan, followed by its donor's if the study trains one. Each comes with the
    digest of its parent or donor from outside the study, or with None."""
    donor_key: str | None = None
    """The `key` of the cell's donors, if the study trains any."""

    def key(self) -> str:
        """Return the hash that begins the folder names of the cell's runs.

        The hash covers all that is known to determine the runs. But a task can also read files that
        it doesn't list. If the runs stored under a hash turn out to be stale, a counter is added to
        what is hashed. The old runs stay on disk, and are reused if the change is undone.
        """
        identities = [plan.identity(start) for plan, start in self.plans]
        if not self._stored_runs(_hashed(identities)) and (former := self._former_key(identities)):
            return former
        return next(
            key
            for key in _numbered_keys(identities)
            if all(map(self._is_reusable, self._stored_runs(key)))
        )

    def data_check(self) -> Callable[[], bool]:
        """Return a function that says whether the task's data has changed since this call."""
        plan = self.plans[0][0]
        if plan.task_name in TASKS:
            return lambda: False
        # The function holds a digest and not the plan, so that a study keeps no cell's data.
        return partial(
            _data_changed, partial(self.plan_for, plan.seed), plan.data.digest(), plan.files
        )

    def _former_key(self, identities: list[Settings]) -> str | None:
        """Return the key under which an earlier release stored these runs, if they are reusable."""
        names = [self._start_name(plan, start) for plan, start in self.plans]
        has_file = any(is_plugin(plan.task_name) for plan, _ in self.plans)
        clamped = [bool(clamps_of(plan.interventions)) for plan, _ in self.plans]
        formers = format1.former_identities(identities, clamped, names, self.folder, has_file)
        for former, knew_start in formers:
            for key in _numbered_keys(former):
                if not (runs := self._stored_runs(key)):
                    break
                if all(
                    self._is_reusable(r) and (knew_start or self._has_same_start(r)) for r in runs
                ):
                    return key
        return None

    def _start_name(self, plan: Plan, digest: str | None) -> str | None:
        """Return the plan's parent or donor from outside the study as `NAME@STEP`, or None."""
        if digest is None:
            return None
        source, step = start_source(plan, self.folder.parent.parent)
        return f"{source.path.resolve().name}@{step}"

    def _stored_runs(self, key: str) -> list[Run]:
        """Return the readable runs that are stored under `key` for the cell's seeds."""
        runs = []
        for path in (self.folder / f"{key}-seed{seed}" for seed in self.seeds):
            with suppress(DamagedFile):
                runs += [Run(path)] if path.is_dir() else []
        return runs

    def _is_reusable(self, run: Run) -> bool:
        """Whether a stored run has the donor, files, data and metrics that it would have now."""
        plan = self.plans[0][0]
        seed = run.record["seed"]
        if self.donor_key and run.lineage.get("donor") != f"{self.donor_key}-seed{seed}":
            return False
        # Seeds that were added under a former key may have used another engine than it names.
        if (plan.train.engine, run.record.get("engine")) == ("torch", "cpu"):
            return False
        if plan.files.differing(run.record["checksums"]):
            return False
        draws = run.config["train"].get("fresh_draws", "auto")
        if plan.data.facts.get("fresh") and draws != plan.train.fresh_draws:
            return False
        if any(b.has_several_answers for b in plan.data.splits.values()) and (
            run.scored_only_last_answers
        ):
            return False
        if plan.task_name in TASKS and not (plan.start.fork or plan.start.donor):
            return True
        try:
            # All the forks of one parent have the same data, whatever their seeds.
            plan = plan if seed == plan.seed or plan.start.fork else self.plan_for(seed)
            if not self._has_same_data(run, plan):
                return False
            if plan.task_name in TASKS:
                return True
            assert run.dataset is not None
            return describe_task_change(run, replace(plan, data=run.dataset)) is None
        except (CodeFailed, DamagedFile):
            return False

    def _has_same_data(self, run: Run, plan: Plan) -> bool:
        """Whether a stored run's data is what the plan's task draws now.

        If the task draws other data at each call, this warns and returns True, or raises
        `UsageError` for a task with no file.
        """
        # With a parent or an outside donor, the plan's held-out splits already lack the examples
        # that it trained on. So the whole dataset can be compared.
        if plan.start.fork or plan.start.donor:
            if run.dataset and stored_digest(plan.data) == run.dataset.digest():
                return True
            if draw_data(plan).digest() == draw_data(plan).digest():
                return False
        elif (is_same := draws_same_data(run, plan, plan.data)) is not None:
            return is_same
        if is_in_memory(plan.task_name):
            raise UsageError(
                f"{plan.task_name} has no file, and draws other data each time, so nothing shows "
                "whether its stored runs are still its own. Draw only from the `rng` that the task "
                "is given, or give the study another name."
            )
        message = (
            f"{Path(plan.task_name).name} draws other data each time, so stored runs are known "
            "only by its files and their metrics. Draw only from the `rng` that the task is given."
        )
        warnings.warn(message, InterpWarning, stacklevel=2)
        return True

    def _has_same_start(self, run: Run) -> bool:
        """Whether a stored run's first checkpoint is what its donor or parent would give it now."""
        if self.plans[0][1] is None:
            return True
        plan = self.plan_for(run.record["seed"])
        origin = new_run_state(plan, self.folder.parent.parent)
        with suppress(DamagedFile):
            return (
                origin.step in run.steps
                and flatten(plan.spec, run.weights(origin.step)).equal(origin.weights)
                and (origin.optimiser is None or run.lineage["optimiser"] == "kept")
                and run.history[: len(origin.history)] == origin.history
            )
        return False


def _numbered_keys(identities: Sequence[Any]) -> Iterator[str]:
    """Yield the hash of `identities`, and then their hashes with the counter 1, 2 and so on."""
    yield _hashed(identities)
    yield from (_hashed([identities, number]) for number in itertools.count(1))


def _hashed(identities: Sequence[Any]) -> str:
    return tensor_digest({}, identities)[:10]


def _data_changed(plan_again: Callable[[], Plan], digest: str, files: Dependencies) -> bool:
    """Whether a task now draws data with another digest, although its known `files` are unchanged.

    A change to those files gives False, since each job checks them itself. So does a task that
    draws other data at each call.
    """
    try:
        files.check_unchanged()
        now = plan_again().data.digest()
        return now != digest and now == plan_again().data.digest()
    except UsageError:
        return False
