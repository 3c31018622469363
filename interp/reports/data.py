"""`ReportData`, which the sections of one chapter share: its checkpoints, data and results."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from interp.analysis.probe import Probe
from interp.analysis.survey import Progress, survey
from interp.errors import NotApplicable
from interp.reports.page import Chapter
from interp.results import Result
from interp.runs import events
from interp.runs.series import Backend, Series
from interp.tasks.data import Dataset
from interp.training.schedule import thinned

CIRCUIT_PAIRS = 128
"""The number of pairs on which a report patches edges."""


@dataclass
class ReportData:
    """One series and its chapter, with everything that the chapter's sections share."""

    series: Series
    asked: list[int]
    """The steps that the user asked for, from which `steps` are chosen."""
    most: int
    """The most checkpoints to analyse, so that a long series makes a report of bounded size."""
    chapter: Chapter
    data: Any = None
    pairs: Any = None
    backend: Backend = "auto"
    progress: Progress | None = None
    results: dict[str, Result] = field(default_factory=dict)
    """The results that earlier sections measured, by name, for later sections to draw."""
    reading: dict[str, Any] = field(default_factory=dict)
    """The options `prompts`, `answers` and `first_token`, which say how text is read."""
    is_text: bool = False
    """Whether the model has a tokenizer."""
    leading: list[str] | None = None
    """The names of the heads to show, or None if there are few enough to show all."""
    roles: dict[int, dict[str, str]] = field(default_factory=dict)
    """At each step, the role of each head that has a clear one."""
    _ahead: dict[type[Probe], Result] = field(default_factory=dict)

    @property
    def is_large(self) -> bool:
        """Whether the model has too many heads for every edge to be patched at every step."""
        return self.series.shape.layers * self.series.shape.heads > 8

    @property
    def on_examples(self) -> dict[str, Any]:
        """The data options for a probe of examples. If there are no examples, the user's pairs
        serve.
        """
        has_examples = self.data is not None or self.series.dataset is not None
        return {"data": self.data, "pairs": None if has_examples else self.pairs} | self.reading

    def on_pairs(self, kind: str = "rule") -> dict[str, Any]:
        """Return the data options for a probe of pairs.

        These name the user's pairs, or else the series' own of this `kind`, or else the user's
        examples, from which pairs are then derived.
        """
        if self.pairs is not None:
            return {"pairs": self.pairs} | self.reading
        if self.series.dataset and self.series.dataset.pairs:
            return {"pairs": kind}
        return {"data": self.data} | self.reading

    def has_rule_at(self, step: int) -> bool:
        """Whether the last evaluation up to this step shows that the model follows the rule."""
        goal = self.series.goal
        scored = [r for r in self.series.history if r["step"] <= step and events.is_scored(r, goal)]
        is_accurate = bool(scored) and events.rule_accuracy(scored[-1], goal) >= events.ONSET
        return self.series.learns_a_rule and is_accurate

    @property
    def task_data(self) -> Dataset:
        """The series' dataset. Asking for it raises NotApplicable if there is none."""
        if self.series.dataset is None:
            raise NotApplicable(f"{self.series.title} has no data of its own.")
        return self.series.dataset

    @cached_property
    def moments(self) -> dict[str, int]:
        """The steps of the run's events, under the names with which charts mark them."""
        first = self.series.events
        if first["saturation"] is not None:
            named = {"shortcut": first["saturation"], "rule": first["onset"]}
        else:
            named = {"memorised": first["memorisation"], "onset": first["onset"]}
            if (first["memorisation"] or 0) >= (first["onset"] or math.inf):
                del named["memorised"]
            if self.series.dataset and self.series.dataset.facts.get("fresh"):
                named.pop("memorised", None)
        named["relapse"] = events.relapse(self.series.history, self.series.goal)
        return {name: step for name, step in named.items() if step}

    @cached_property
    def turning_points(self) -> dict[str, int]:
        """One checkpoint for each phase of training, by the phase's name, ending with `end`.

        A phase is shown by its first checkpoint, but the shortcut phase by one from its middle.
        """
        points = {name: self._from(step) for name, step in self.moments.items()}
        if saturated := self._saturated_steps():
            points["shortcut"] = saturated[len(saturated) // 2]
        if "rule" in points:
            points["rule"] = self._from(self.series.events["generalisation"] or points["rule"])
        if self.series.dataset is None:
            # A series with no task has few events or none, so its start and middle are shown too.
            middle = {"middle": self.asked[len(self.asked) // 2]}
            points = points or middle
            points = (
                points if self.asked[0] in points.values() else {"start": self.asked[0]} | points
            )
        end = self.asked[-1]
        return {name: step for name, step in points.items() if step != end} | {"end": end}

    @cached_property
    def landmarks(self) -> dict[int, str]:
        """The analysed checkpoints that deserve a name, in order, each with what happened there.

        These are the turning points, and any checkpoint that was saved at the very step of an
        event. Only the latter is named for the event, so a name means one step on the whole page.
        """
        first = self.series.events
        is_accuracy = events.score_name(self.series.history, self.series.goal) == "accuracy"
        perfect = "100% accuracy" if is_accuracy else "99% of the loss explained"
        at_event = {
            "shortcut": "shortcut learned",
            "rule": "rule learned",
            "memorised": "training set memorised",
            "onset": "90% accuracy" if is_accuracy else "90% of the loss explained",
            "relapse": "worst relapse",
        }
        names = {}
        for moment, step in self.turning_points.items():
            if moment == "shortcut" and step in self._saturated_steps():
                names[step] = "using the shortcut"
            elif moment == "rule" and first["generalisation"] is not None:
                names[step] = perfect if step == first["generalisation"] else f"after {perfect}"
            else:
                names[step] = f"after {at_event[moment]}" if moment in at_event else moment
        names |= {step: at_event[moment] for moment, step in self.moments.items()}
        names[self.steps[-1]] = "end"
        return {step: names[step] for step in self.steps if step in names}

    def _saturated_steps(self) -> list[int]:
        """List the steps at which the model follows the shortcut, before it finds the rule."""
        bound = {
            row["step"] for row in self.series.history if events.occurs("saturation", [row], "")
        }
        rule = self.moments.get("rule", math.inf)
        return [step for step in self.asked if step in bound and step < rule]

    @cached_property
    def steps(self) -> list[int]:
        """The checkpoints to analyse: at most about `most`, and always the turning points."""
        return sorted(thinned(self.asked, self.most, self.turning_points.values()))

    def _from(self, step: int) -> int:
        """Return the first step asked for that is at least `step`, or else the last one."""
        return next((saved for saved in self.asked if saved >= step), self.asked[-1])

    def measure(self, *probes: Probe, steps: Any = None) -> list[Result]:
        """Apply probes at the given `steps`, which are by default all that the report analyses."""
        chosen = self.steps if steps is None else sorted(set(steps))
        results = survey(
            self.series, *probes, step=chosen, backend=self.backend, progress=self.progress
        )
        if steps is None:
            origin = results[0].origin
            digests = (key for key in ("weights_digest", "dataset_digest") if key in origin)
            self.chapter.origin |= {key: origin[key] for key in digests}
        return results

    def measure_ahead(self, *probes: Probe | None) -> None:
        """Apply several sections' probes in one pass over the checkpoints, which is quicker.

        If one of them doesn't apply, none is kept, and each section finds that out for itself.
        """
        if wanted := [probe for probe in probes if probe]:
            with suppress(NotApplicable):
                self._ahead = dict(zip(map(type, wanted), self.measure(*wanted), strict=True))

    def measured(self, probe: Probe) -> Result:
        """Return what `measure_ahead` found with this kind of probe, or else apply it now."""
        return self._ahead.pop(type(probe), None) or self.measure(probe)[0]


def listing(names: list[str], noun: str) -> str:
    """Write a phrase such as `head 0.0` or `heads 0.0, 0.1 and 1.0`."""
    if len(names) < 2:
        return f"{noun} {names[0]}" if names else f"no single {noun}"
    return f"{noun}s {', '.join(names[:-1])} and {names[-1]}"
