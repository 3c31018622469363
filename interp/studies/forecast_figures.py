"""The figures that a forecast chooses among: those of analyses, and those of the loss curve."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from interp.analysis import passes
from interp.analysis.metrics import SCORERS
from interp.config import assignments
from interp.errors import NotApplicable, UsageError
from interp.parallel import Job
from interp.probes.registry import ANALYSES
from interp.results import Record
from interp.runs import events
from interp.runs.paths import without_paths
from interp.runs.run import Run
from interp.studies.branches.parents import Parent
from interp.studies.measure_checks import names_one_head
from interp.studies.measures import Measure, errors_naming_measure, read_measures

_USUAL_PROBES = (
    {"analysis": "ablate"},
    {"analysis": "patch"},
    {"analysis": "fingerprint", "permutations": 20, "reduce": ["max_abs", "mean_abs"]},
    {"analysis": "roles", "examples": 128, "reduce": ["max", "mean"]},
    {"analysis": "conflict"},
)


def read_probes(given: Any) -> tuple[Measure, ...]:
    """Parse `--probe` into measures of one checkpoint, which don't depend on heads' numbers."""
    entries = given if isinstance(given, list | tuple) else [given]
    measures = read_measures(_USUAL_PROBES if given is None else map(_as_table, entries))
    if not measures:
        raise UsageError("Name at least one probe, or leave `probe` out for the usual analyses.")
    for measure in measures:
        if measure.call is None or measure.when != ("last",):
            raise UsageError(
                f"A forecast measures one checkpoint, at the steps after the study's @. The probe "
                f"{measure.name} names a step of its own, or needs several checkpoints."
            )
        if names_one_head(measure):
            raise UsageError(
                f"The probe {measure.name} picks heads by their numbers, which mean nothing across "
                "seeds. Leave the head out, for the maximum, mean and minimum over heads."
            )
    return measures


def _as_table(entry: Any) -> Any:
    """Read a table that is written as text. A name means the analysis sooner than the preset."""
    if isinstance(entry, str) and entry.lstrip().startswith("{"):
        return assignments([f"probe={entry}"])["probe"]
    return {"analysis": entry} if isinstance(entry, str) and entry in ANALYSES else entry


@dataclass
class SeedFigures:
    """What was measured in one run."""

    by_step: dict[int, Record] = field(default_factory=dict)
    """The probes' figures at each step."""
    of_curve: dict[int, Record] = field(default_factory=dict)
    """The figures of the loss curve up to each step."""
    gaps: list[str] = field(default_factory=list)
    """Why some of the probes gave no figures."""


@dataclass(frozen=True)
class SeedJob:
    """The measuring of one run at some steps."""

    path: Path
    steps: list[int]
    measures: tuple[Measure, ...]
    scratch: Path
    """A folder for the checkpoints that have to be replayed."""
    are_usual: bool
    """Whether the measures are our defaults. The user is not told if one of those doesn't apply."""

    def as_job(self) -> Job:
        """Return the job for `Workers.map`. Only built-in analyses may go to a worker."""
        are_built_in = all(measure.call and measure.call.built_in for measure in self.measures)
        return Job(self.run, self.run if are_built_in else None)

    def run(self) -> SeedFigures:
        run = Run(self.path)
        parent = Parent(run, {})
        # Each probe sees the run as it was at the step, so that nothing later can leak in.
        needs_replay = any(step not in run.steps for step in self.steps)
        plan = parent.plan() if needs_replay else None
        figures = SeedFigures()
        for step, path in parent.checkpoints(self.steps, self.scratch, plan, False).items():
            figures.by_step[step] = {}
            figures.of_curve[step] = _curve_figures(Run(path))
            for measure in self.measures:
                try:
                    with errors_naming_measure(measure.name):
                        figures.by_step[step] |= _numbers(measure, Run(path), self.are_usual)
                except NotApplicable as error:
                    reason = without_paths(str(error)).replace(path.name, "a run")
                    figures.gaps += [] if self.are_usual else [reason]
        return figures


def _numbers(measure: Measure, run: Run, is_usual: bool) -> Mapping[str, Any]:
    """Return a measure's figures, which may be any number of them, apart from times."""
    reduction = measure.reduction.model_copy(update={"skip_undefined": True} if is_usual else {})
    measure = replace(measure, reduction=reduction)
    values = measure.figures_of(measure.result(run), most=None).values
    return {name: value for name, value in values.items() if not name.endswith("_step")}


def _curve_figures(run: Run) -> Record:
    """Describe each split's loss up to the run's end: its last value, its mean and its fall."""
    history = run.history
    if history[-1]["step"] < run.steps[-1]:
        # The probes see this very step, so the loss curve must too.
        model = run.load().model
        row: dict[str, float] = {"step": run.steps[-1]}
        for split in events.splits(history):
            most = run.config["train"]["eval_examples"] if split == "train" else None
            scores = passes.scores(model, run.data(split)[:most], (), SCORERS["loss"])
            row[f"{split}_loss"] = float(scores.mean())
        history = [*history, row]
    figures = {}
    for split in events.splits(history):
        steps, losses = events.curve(history, f"{split}_loss")
        halfway = np.interp(steps[-1] / 2, steps, losses)
        figures[f"{split}_loss"] = losses[-1]
        figures[f"mean_{split}_loss"] = losses.mean()
        figures[f"fall_in_{split}_loss"] = halfway - losses[-1]
    return figures
