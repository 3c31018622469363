"""The runs that a design needs: checked before any trains, then trained one by one."""

from __future__ import annotations

import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from interp.config import Settings, merged
from interp.errors import UsageError
from interp.runs.locate import find_run
from interp.studies.design import Cell
from interp.studies.outcomes import is_measured
from interp.training.origin import beginning, check_fit
from interp.training.plan import Plan
from interp.training.session import planned


@dataclass(frozen=True)
class Job:
    folder: str
    """Within the study. It follows from the settings and the seed, so a run is made only once."""
    settings: Settings
    seed: int
    measure: tuple[str, ...] = ()
    donor: Job | None = None


@dataclass(frozen=True)
class Workload:
    members: list[tuple[dict[str, Any], Job]]
    """Each run's labels and its job."""
    plans: dict[str, Plan]
    """One plan per distinct cell or donor, under the first part of its jobs' folders."""

    @property
    def jobs(self) -> list[Job]:
        """Donors first, then seed by seed, so that a study cut short is even across its cells."""
        runs = sorted((job for _, job in self.members), key=lambda job: job.seed)
        donors = [job.donor for job in runs if job.donor]
        return list({job.folder: job for job in donors + runs}.values())


def workload(cells: list[Cell], measure: tuple[str, ...], root: Path) -> Workload:
    """Resolve every cell, so that a misspelt key or an impossible cell is refused at once."""
    members, plans = [], {}
    owners: dict[str, Cell] = {}
    for cell in cells:
        try:
            settings = _with_absolute_start(cell.settings, root)
            plan, donor = planned(settings, cell.seeds[0], root), None
            if cell.donor is not None:
                donor = planned(cell.donor, cell.seeds[0], root)
                check_fit(plan.spec, donor.spec, plan.start)
            else:
                beginning(plan, root)
        except UsageError as error:
            raise UsageError(
                f"In the cell {cell}: {error}" if cell.labels else str(error)
            ) from error
        own = "runs/" + _key(plan, donor)
        if own in owners:
            raise UsageError(f"The cells ({owners[own]}) and ({cell}) have the same settings.")
        plans[own], owners[own] = plan, cell
        for seed in cell.seeds:
            source = None
            if donor is not None and cell.donor is not None:
                plans["donors/" + _key(donor)] = donor
                source = Job(f"donors/{_key(donor)}-seed{seed}", cell.donor, seed)
            job = Job(f"{own}-seed{seed}", settings, seed, measure, source)
            members.append((cell.labels | {"seed": seed}, job))
    return Workload(members, plans)


def _key(*plans: Plan | None) -> str:
    text = json.dumps([plan.identity() for plan in plans if plan], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def _with_absolute_start(settings: Settings, root: Path) -> Settings:
    start = settings["start"] if isinstance(settings["start"], dict) else {}
    for key in ("fork", "donor"):
        if start.get(key):
            run, step = find_run(str(start[key]), root)
            settings = merged(
                settings, {f"start.{key}": f"{run.path.resolve()}@{run.one_step(step)}"}
            )
    return settings


def is_done(job: Job, study: Path) -> bool:
    return is_measured(study / job.folder, job.measure)


def clear_drafts(study: Path) -> None:
    """Remove what a killed process was putting together. Only the study's owner may call this."""
    for draft in study.glob("*/.new-*"):
        shutil.rmtree(draft, ignore_errors=True)
