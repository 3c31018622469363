"""Works out which branches an experiment needs, and turns them into the jobs of a study."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from interp import limits
from interp.analysis.survey import Progress
from interp.config import Settings, merged
from interp.errors import NotApplicable, UsageError
from interp.results import Record
from interp.runs.run import Run
from interp.runs.series import Steps
from interp.studies.branches.outcome import Outcome
from interp.studies.branches.parents import Parent, planned_end, read_moments
from interp.studies.branches.record import Branch, Family
from interp.studies.branches.request import REDRAWN, BranchRequest
from interp.studies.design import Cell
from interp.studies.jobs import Workload, plan_workload
from interp.training.plan import Plan, resolve_plan

STARTS = "starts"
"""The folder of a study of branches that holds the parents' states."""


class BranchPlanner:
    """Lists the families of branches that a request calls for, and checks it without training."""

    def __init__(
        self, runs: Sequence[Run], wanted: Steps, request: BranchRequest, outcome: Outcome
    ) -> None:
        self.request = request
        self.outcome = outcome
        self.stop_at = None if request.view == "siblings" else outcome.event
        if request.view == "siblings" and outcome.needs_event:
            raise UsageError(
                f"Siblings all end at one step, so the outcome can't be taken at {outcome.event}."
            )
        if outcome.step is not None and request.steps not in (None, outcome.step):
            raise UsageError(f"The outcome is taken at step {outcome.step}; leave --steps out.")
        soonest_end = min(map(self._end_of, runs))
        self._moments = read_moments(wanted, runs[0], soonest_end, of_study=len(runs) > 1)
        most = len(runs) * len(self._moments) * len(request.vary) * (1 + bool(request.change))
        limits.check("The number of branches", most * request.count, limits.STUDY_RUNS)
        self.parents = {one.key: one for one in (Parent(run, request.settings) for run in runs)}
        self._check_once_for_each_cell()
        self.families = [family for one in self.parents.values() for family in self._of(one)]
        if not self.families:
            raise NotApplicable(f"No run reached {' or '.join(map(str, self._moments))} in time.")

    @property
    def notes(self) -> list[str]:
        """A sentence for each event at which only some of the parents can be branched."""
        notes = []
        for event in (moment for moment in self._moments if isinstance(moment, str)):
            having = {family.parent for family in self.families if family.event == event}
            if missing := len(self.parents) - len(having):
                notes.append(f"{missing} parents never reached {event}, and are left out there.")
        return notes

    def _end_of(self, run: Run) -> int:
        usual = planned_end(run)
        return self.outcome.step if self.outcome.step is not None else self.request.steps or usual

    def _of(self, parent: Parent) -> Iterator[Family]:
        end = self._end_of(parent.run)
        for moment in self._moments:
            if (step := parent.step_of(moment)) is None or step >= end:
                continue
            for vary in (name for name in self.request.vary if step == 0 or name not in REDRAWN):
                for is_changed in (False, True)[: 1 + bool(self.request.change)]:
                    family = Family(
                        parent=parent.key, step=step, vary=vary, is_changed=is_changed, end=end,
                        event=moment if isinstance(moment, str) else None, count=self.request.count,
                        noise=self.request.noise if vary == "noise" else None,
                    )  # fmt: skip
                    if self.needs_training(family):
                        parent.check_reached(step)
                    yield family

    def needs_training(self, family: Family) -> bool:
        """False if the parent's own outcome was known by the step at which the branches begin."""
        known = self.outcome.known_at(self.parents[family.parent].run) if self.stop_at else None
        return known is None or known > family.step or family.vary in REDRAWN

    def _check_once_for_each_cell(self) -> None:
        steps = [moment if isinstance(moment, int) else -1 for moment in self._moments]
        by_cell = {
            repr([value for key, value in parent.run.labels.items() if key != "seed"]): parent
            for parent in self.parents.values()
        }
        for parent in by_cell.values():
            self.outcome.check_applies(parent.run)
            self.request.check_applies(parent.run, self.trial_plan(parent), steps)

    def trial_plan(self, parent: Parent) -> Plan:
        """Return a plan with the parent's settings and the change, to check or to time them."""
        request = self.request
        changes = {"intervention": [request.intervention_from(0)]} if request.change else {}
        settings = parent.settings_with(merged(request.saving, request.settings, changes))
        return resolve_plan(settings, parent.run.record["seed"], trains_here=False)

    def workload(self, study: Path, trains_here: bool, progress: Progress | None) -> Workload:
        """Store the parents' states in the study's folder, and return the jobs of all the branches.

        This also fills in each family's `branches`, or its `already`.
        """
        members = []
        data_checks: dict[str, Callable[[], bool]] = {}
        by_parent = defaultdict(list)
        for family in self.families:
            by_parent[family.parent].append(family)
        for done, (key, families) in enumerate(by_parent.items(), start=1):
            parent = self.parents[key]
            plan = parent.plan()
            trained = list(filter(self.needs_training, families))
            if len(trained) < len(families):
                figures = self._own_figures(parent, plan, study)
                for family in families:
                    family.already = None if self.needs_training(family) else figures
            steps = {family.step for family in trained if family.vary not in REDRAWN}
            starts = parent.checkpoints(steps, study / STARTS, plan, self.request.keeps_optimiser)
            for family in trained:
                own = self._jobs(family, starts.get(family.step), study, trains_here)
                jobs = sorted((job for _, job in own.members), key=lambda job: job.seed)
                family.branches = [Branch(folder=job.folder, seed=job.seed) for job in jobs]
                members += own.members
                data_checks |= own.data_checks
            if progress:
                progress(done, len(by_parent))
        return Workload(members, data_checks)

    def _jobs(self, family: Family, start: Path | None, study: Path, trains_here: bool) -> Workload:
        """Plan one family's branches, which are the seeds of one cell of the study."""
        parent = self.parents[family.parent]
        start = None if family.vary in REDRAWN else start
        stop = {"train.steps": family.end, "train.stop_at": self.stop_at}
        settings = self.request.training(
            parent, start, family.step, family.vary, stop, family.is_changed
        )
        seeds = self.request.seeds_for(parent.run)
        cells = [Cell({}, settings, None, seeds)]
        if family.is_changed and self.request.differs_by_branch:
            cells = self._cells_by_change(settings, family.step, seeds)
        try:
            return plan_workload(cells, self.outcome.measures, study, trains_here)
        except UsageError as error:
            if start is None:
                raise
            raise UsageError(str(error).replace(start.name, parent.run.title)) from error

    def _cells_by_change(self, settings: Settings, step: int, seeds: Sequence[int]) -> list[Cell]:
        """Make a cell for each distinct change, with the seeds of the branches that have it."""
        cells: dict[str, Cell] = {}
        for branch, seed in enumerate(seeds):
            change = self.request.intervention_from(step, branch)
            earlier = cells[repr(change)].seeds if repr(change) in cells else ()
            own = settings | {"intervention": [change]}
            cells[repr(change)] = Cell({}, own, None, (*earlier, seed))
        return list(cells.values())

    def _own_figures(self, parent: Parent, plan: Plan, study: Path) -> Record:
        """Return the outcome of a parent itself, which has reached the outcome's event."""
        if not self.outcome.needs_event:
            return self.outcome.figures_of(parent.run)
        step = self.outcome.known_at(parent.run)
        assert step is not None
        paths = parent.checkpoints([step], study / STARTS, plan, with_optimiser=False)
        return self.outcome.figures_of(Run(paths[step]))
