"""The key that names a cell's runs: that of stored runs, if they would be trained alike now."""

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
from interp.training.origin import start_source
from interp.training.plan import Plan
from interp.training.recognition import draw, draws_data_of, what_changed
from interp.training.session import beginning


@dataclass(frozen=True)
class WantedRuns:
    """The runs of one cell, or their donors."""

    place: Path
    """The study's folder `runs` or `donors`."""
    seeds: Sequence[int]
    plan_for: Callable[[int], Plan]
    """Draws a seed's data afresh."""
    plans: Sequence[tuple[Plan, str | None]]
    """The first seed's plan, then any donor's. Each has its start's digest."""
    donor_key: str | None = None

    def key(self) -> str:
        """Return the hash that begins the folder names of the cell's runs.

        It covers all that is known to decide them. A task can also read files that it doesn't list.
        Where stored runs turn out to have other data, the hash is therefore numbered, and those
        runs count again if the change is undone.
        """
        identities = [plan.identity(start) for plan, start in self.plans]
        if not self._stored(_hashed(identities)) and (former := self._former_key(identities)):
            return former
        return next(
            key
            for key in _numbered_keys(identities)
            if all(map(self._is_current, self._stored(key)))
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
        """The key under which an earlier release stored these runs, if they are still current."""
        names = [self._start_name(plan, start) for plan, start in self.plans]
        has_file = any(is_plugin(plan.task_name) for plan, _ in self.plans)
        for former, knew_start in format1.former_identities(
            identities, names, self.place, has_file
        ):
            for key in _numbered_keys(former):
                if not (runs := self._stored(key)):
                    break
                if all(self._is_current(r) and (knew_start or self._began_alike(r)) for r in runs):
                    return key
        return None

    def _start_name(self, plan: Plan, digest: str | None) -> str | None:
        if digest is None:
            return None
        source, step = start_source(plan, self.place.parent.parent)
        return f"{source.path.resolve().name}@{step}"

    def _stored(self, key: str) -> list[Run]:
        runs = []
        for path in (self.place / f"{key}-seed{seed}" for seed in self.seeds):
            with suppress(DamagedFile):
                runs += [Run(path)] if path.is_dir() else []
        return runs

    def _is_current(self, run: Run) -> bool:
        plan, seed = self.plans[0][0], run.record["seed"]
        if self.donor_key and run.lineage.get("donor") != f"{self.donor_key}-seed{seed}":
            return False
        if plan.files.differing(run.record["checksums"]):
            return False
        if any(b.has_several_answers for b in plan.data.splits.values()) and (
            run.scored_only_last_answers
        ):
            return False
        if plan.task_name in TASKS and not (plan.start.fork or plan.start.donor):
            return True
        try:
            plan = plan if seed == plan.seed else self.plan_for(seed)
            if not self._has_the_data(run, plan):
                return False
            if plan.task_name in TASKS:
                return True
            assert run.dataset is not None
            return what_changed(run, replace(plan, data=run.dataset)) is None
        except (CodeFailed, DamagedFile):
            return False

    def _has_the_data(self, run: Run, plan: Plan) -> bool:
        # The plan of a fork, or of a recipient of an outside donor, has its final held-out splits.
        if plan.start.fork or plan.start.donor:
            if run.dataset and stored_digest(plan.data) == run.dataset.digest():
                return True
            if draw(plan).digest() == draw(plan).digest():
                return False
        elif (is_same := draws_data_of(run, plan, plan.data)) is not None:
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

    def _began_alike(self, run: Run) -> bool:
        """Whether its first checkpoint is what its donor or parent would give it now."""
        if self.plans[0][1] is None:
            return True
        plan = self.plan_for(run.record["seed"])
        origin = beginning(plan, self.place.parent.parent)
        with suppress(DamagedFile):
            return (
                origin.step in run.steps
                and flatten(plan.spec, run.weights(origin.step)).equal(origin.weights)
                and (origin.optimiser is None or run.lineage["optimiser"] == "kept")
                and run.history[: len(origin.history)] == origin.history
            )
        return False


def _numbered_keys(identities: Sequence[Any]) -> Iterator[str]:
    yield _hashed(identities)
    yield from (_hashed([identities, number]) for number in itertools.count(1))


def _hashed(identities: Sequence[Any]) -> str:
    return tensor_digest({}, identities)[:10]


def _data_changed(plan_again: Callable[[], Plan], digest: str, files: Dependencies) -> bool:
    """Whether a task now draws other data, though none of its known `files` has changed.

    Each job checks those files itself. A task that draws other data at each call shows no change.
    """
    try:
        files.check_unchanged()
        now = plan_again().data.digest()
        return now != digest and now == plan_again().data.digest()
    except UsageError:
        return False
