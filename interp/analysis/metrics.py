"""The metrics by which ablation, patching and circuit search score a model's output."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import CodeFailed, NotApplicable, UsageError, unknown
from interp.plugins import Plugin, is_plugin, split_plugin
from interp.tasks import scoring
from interp.tasks.data import Batch, Pairs


@dataclass(frozen=True)
class Scorer:
    """A metric, which gives each example one number."""

    name: str
    score: Callable[[Tensor, Batch, Tensor], Tensor]
    """Takes the logits, their batch, and the unedited model's logits on the clean inputs."""
    sense: Literal[1, -1, 0] = 1
    """1 if a better answer raises the metric, -1 if it lowers it, and 0 if that is unknown."""
    scale: float = 1.0
    """The metric's typical size relative to a logit difference. `smallest_gap` is multiplied by it.
    """
    compares: bool = False
    """Whether the metric is a distance from the unedited logits. Its gradient is then 0 at the
    unedited model."""

    def __call__(self, logits: Tensor, batch: Batch, clean: Tensor) -> Float[Tensor, " example"]:
        return self.score(logits, batch, clean)

    @torch.enable_grad()
    def has_gradient(self, batch: Batch, clean: Tensor) -> bool:
        """Whether the metric is differentiable. Accuracy is not, nor is one that uses NumPy."""
        try:
            return self(clean.detach().clone().requires_grad_(), batch, clean).requires_grad
        except (RuntimeError, CodeFailed):
            return False


def _divergence(logits: Tensor, batch: Batch, clean: Tensor) -> Tensor:
    if logits.shape[-1] == 1:
        raise NotApplicable("A regression has no distribution for kl; use --metric loss.")
    return scoring.divergence(logits, clean, batch)


def _of_answers(name: str, **about: Any) -> Scorer:
    """Wrap one of `scoring.METRICS`, which need only the logits and the batch."""
    return Scorer(name, lambda logits, batch, _: scoring.METRICS[name](logits, batch), **about)


LOGIT_DIFF = _of_answers("logit-diff")
SCORERS = {
    scorer.name: scorer
    for scorer in (
        LOGIT_DIFF,
        _of_answers("prob", scale=0.1),
        _of_answers("prob-diff", scale=0.1),
        _of_answers("loss", sense=-1),
        _of_answers("accuracy", scale=0.1),
        _of_answers("token-accuracy", scale=0.1),
        Scorer("kl", _divergence, sense=-1, scale=0.1, compares=True),
    )
}
_LONGER_NAMES = {"probability": "prob", "logit-difference": "logit-diff"}


@dataclass(frozen=True)
class OwnMetric:
    """A user's function of logits and their batch, whose output is checked at each call."""

    function: Callable[[Tensor, Batch], Any]
    name: str
    plugin: Plugin | None = None

    def __call__(self, logits: Tensor, batch: Batch, clean: Tensor | None = None) -> Tensor:
        with self.plugin.running() if self.plugin else nullcontext():
            given = self.function(logits.clone(), batch)
        try:
            values = torch.as_tensor(given).cpu().double()
        except (TypeError, ValueError, RuntimeError):
            raise UsageError(f"The metric {self.name} gave {given!r:.60}, not numbers.") from None
        if values.shape == batch.positions.shape:
            return scoring.over_scored(values, batch)
        if values.shape != (len(batch),):
            raise UsageError(
                f"The metric {self.name} gave the shape {tuple(values.shape)} for {len(batch)} "
                "examples. Give one number for each, and leave the mean to interp; the logits are "
                "(example, scored position, output)."
            )
        return values


def read_metric(given: Any) -> str | OwnMetric:
    """Parse the option `metric` into a built-in metric's canonical name, or a user's function."""
    if isinstance(given, OwnMetric):
        return given
    if callable(given):
        return OwnMetric(given, getattr(given, "__name__", "function").strip("<>"))
    if is_plugin(text := str(given).strip()):
        file, member = split_plugin(text)
        if not callable(function := (plugin := Plugin(file)).member(member)):
            raise UsageError(f"{text} is not a function of logits and a batch.")
        return OwnMetric(function, member, plugin)
    name = text.lower().replace("_", "-").replace(" ", "-")
    if (name := _LONGER_NAMES.get(name, name)) not in ("auto", *SCORERS):
        raise unknown("metric", text, ["auto", *SCORERS, "FILE.py:NAME"])
    return name


def scorer_for(metric: Any, rows: Batch | Pairs, note: Callable[[str], None]) -> Scorer:
    """Return the scorer that the option `metric` names.

    `auto` is the logit difference, or the probability difference if the answers in `rows` are sets.
    """
    if isinstance(metric := read_metric(metric), OwnMetric):
        return Scorer(metric.name, metric, sense=0)
    if metric != "auto":
        return SCORERS[metric]
    if rows.answer_set is None and rows.wrong_set is None:
        return LOGIT_DIFF
    note(
        "Each example has a set of right answers, so the metric is the probability difference. "
        "With --metric logit-diff, each set's mean logit is used instead."
    )
    return SCORERS["prob-diff"]
