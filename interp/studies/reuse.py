"""The key that names a cell's runs: that of stored runs, if they would be trained alike now."""

from __future__ import annotations

import hashlib
import itertools
import json
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from interp.errors import CodeFailed, DamagedFile, InterpWarning, UsageError
from interp.models.weights.state_dict import flatten
from interp.runs.run import Run
from interp.tasks.dependencies import stored_digest
from interp.tasks.registry import TASKS, is_in_memory
from interp.training.origin import start_source
from interp.training.plan import Plan
from interp.training.recognition import is_data_of, what_changed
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
        """A hash of all that is known to decide the runs.

        A task's code can rest on more than we can follow. Where runs under the hash turn out to
        have other data, it is therefore numbered, and those runs count again after a change back.
        """
        identities = [plan.identity(start) for plan, start in self.plans]
        key = _hashed(identities)
        # Runs of version 0.1.0 have a hash that knew less, so their start must be checked too.
        older = _hashed(
            [plan.identity(self._start_name(plan, start), False) for plan, start in self.plans]
        )
        runs = [] if self._stored(key) else self._stored(older)
        if runs and all(self._is_current(run) and self._began_alike(run) for run in runs):
            return older
        numbered = (_hashed([identities, number]) for number in itertools.count(1))
        keys = itertools.chain([key], numbered)
        return next(key for key in keys if all(map(self._is_current, self._stored(key))))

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
        if plan.files.differing(run.record.get("checksums", {})):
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
        drawn = stored_digest(plan.data)
        if run.dataset and drawn == run.dataset.digest():
            return True
        # A donor from within the study is not in the plan, which so keeps all held-out examples.
        if self.donor_key and is_data_of(run, plan.data):
            return True
        if drawn == stored_digest(self.plan_for(plan.seed).data):
            return False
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


def _hashed(identities: Sequence[Any]) -> str:
    return hashlib.sha256(json.dumps(identities, sort_keys=True).encode()).hexdigest()[:10]
