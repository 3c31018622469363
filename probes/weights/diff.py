"""`interp diff`: finds what changed between two checkpoints, and which weights caused it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Annotated, Any

import numpy as np
import torch
from jaxtyping import Float

from interp.analysis.data import in_chunks
from interp.analysis.options import Seed, SmallestGap, Split
from interp.analysis.own_data import OwnData
from interp.analysis.probe import Probe
from interp.analysis.rows import optional
from interp.analysis.subject import Subject
from interp.analysis.survey import survey
from interp.charts.views import View
from interp.errors import NotApplicable, UsageError
from interp.models.model import Model
from interp.models.network import Network
from interp.models.weights import components
from interp.models.weights.state_dict import Weights
from interp.probes import definitions
from interp.probes.causal.effects import SMALLEST_GAP, Effect, effects
from interp.probes.circuits.alignment import (
    HeadSignatures,
    Matching,
    UntrainedNull,
    count_attention_examples,
)
from interp.probes.weights.relatedness import are_related, circuit_changes
from interp.results import Record, Result
from interp.runs.layout import Folder
from interp.runs.locate import Source, each_series, open_source
from interp.runs.series import Backend, Series
from interp.runs.study import Study
from interp.tasks import scoring
from interp.tasks.data import Batch
from interp.text.column import Column

_LISTED = 20
_MATCHED_ON = 256


@dataclass(frozen=True)
class SwapEffect(Effect):
    """The effect of swapping weights, where the two models stand for patching's two runs."""

    direction: str
    """`denoise` copies the component's weights from the second model into the first. `noise` copies
    them from the first model into the second."""
    raw: Annotated[float, Column(spare=True)]
    """How far the swap moves the logit difference from one model's value towards the other's, in
    logits."""
    gap: float
    """The second model's mean logit difference, minus the first model's."""
    effect: Annotated[float, Column(main=True, sorts=True)]
    """The share of the gap between the two models that is closed by swapping this component's
    weights. 0 is none of it, and 1 is all of it."""


@dataclass(frozen=True)
class SwappedComponent:
    """If the two models share part of their training, a row gives the effect of swapping one
    component's weights in one direction."""

    component: Annotated[str, Column(definitions.COMPONENT)]
    weight_change: float
    """The norm of the change in the component's weights, divided by their norm in the first model.
    """
    qk_change: float | None
    """How much a head's QK matrix differs between the two models, as 1 minus their cosine
    similarity."""
    ov_change: float | None
    """How much a head's OV matrix differs between the two models, as 1 minus their cosine
    similarity."""
    outcome: SwapEffect
    fixed: Annotated[int, Column(out_of="examples")]
    """How many examples turn from wrong to right when this component has the second model's
    weights instead of the first's. The other weights are the first model's for `denoise`, and the
    second's for `noise`."""
    broken: Annotated[int, Column(out_of="examples")]
    """How many examples turn from right to wrong when this component has the second model's
    weights instead of the first's. The other weights are the first model's for `denoise`, and the
    second's for `noise`."""
    examples: Annotated[int, Column(implied_by="fixed")]
    """The number of examples that were measured."""
    token_accuracy_change: float | None = optional()
    """The share of right answer tokens with the second model's weights for this component, minus
    that with the first model's."""


@dataclass(frozen=True)
class MatchedHead:
    """If the two models were trained independently, a row matches one head with a head of the other
    model. The first row, `all`, compares the whole models."""

    component: str
    """A head of the first model, or `all` for the whole model."""
    direction: None = None
    """Always empty, since no weights are swapped."""
    raw: None = None
    """Always empty, since no weights are swapped."""
    gap: float | None = None
    """The second model's mean logit difference, minus the first model's."""
    effect: None = None
    """Always empty, since no weights are swapped."""
    fixed: Annotated[int | None, Column(out_of="examples")] = optional()
    """How many examples only the second model gets right."""
    broken: Annotated[int | None, Column(out_of="examples")] = optional()
    """How many examples only the first model gets right."""
    match: str | None = None
    """The head of the second model that behaves like this one. There is none unless `similarity`
    exceeds `null`."""
    similarity: Annotated[float | None, Column(main=True)] = None
    """How alike this head and its partner in the second model are, in their attention patterns and
    in the effects of ablating them. 1 is identical."""
    null: float | None = None
    """The 95th percentile of `similarity` between untrained models. A lower value could be chance.
    """
    examples: Annotated[int | None, Column(implied_by="fixed")] = optional()
    """The number of examples that were measured."""


class DiffOptions(OwnData):
    """Find which weights are responsible for the difference between two checkpoints.

    Each component's weights are copied from one model into the other, and the effect on the logit
    difference is measured on held-out examples. Weights can't be swapped between independently
    trained models, so those get their heads matched by behaviour instead.
    """

    split: Split = None
    swap: bool | None = None
    """Whether to swap weights, or only to match heads by their behaviour. By default, weights are
    swapped if the two models share part of their training."""
    smallest_gap: SmallestGap = SMALLEST_GAP
    seed: Seed = 0


class Difference(DiffOptions, Probe):
    """Compare each checkpoint with `other_step` of the series `other`, or else of its own."""

    name = "diff"
    other: Any = None
    other_step: Any = None
    other_is_first: bool = False
    """Whether the fixed checkpoint is the first model of the comparison, rather than the second."""

    def measure(self, subject: Subject) -> list[SwappedComponent] | list[MatchedHead]:
        first, second = self._sides(subject)
        with_data = first if first.dataset and not second.dataset else second
        batch = with_data.held_out(self, self.split)
        networks = [one.network_for(batch) for one in (first, second)]
        margins, by_token = np.stack([_scores(network, batch) for network in networks], axis=1)
        before, after = np.floor(by_token)
        fixed = after > before
        broken = after < before
        if len(subject.asked) == 1 and not subject.series.labels:
            subject.note(_listed("fixed", fixed))
            subject.note(_listed("broken", broken))
        other, side = (first, "first") if self.other_is_first else (second, "second")
        if other.step is not None:
            varying = "second" if self.other_is_first else "first"
            subject.note(
                f"The {side} model is that of step {other.step:,}. `step` is the {varying} model's."
            )
        related = are_related(first, second)
        if related and self.swap is not False:
            return self._swaps(subject, networks[0], networks[1], batch)
        if self.swap:
            raise UsageError(
                "These models share no history, so swapping their weights would mean nothing."
            )
        why = "" if related else " The models are unrelated, so no weights are swapped."
        subject.note(f"Each head is matched with the head that behaves most like it.{why}")
        gap = margins[1].mean() - margins[0].mean()
        return [
            MatchedHead(
                "all",
                gap=gap,
                fixed=int(fixed.sum()),
                broken=int(broken.sum()),
                examples=len(batch),
            ),
            *self._matches(subject, first.checkpoint.model, second.checkpoint.model, batch),
        ]

    def depends_on(self, series: Series, asked: Sequence[int | None]) -> Any:
        facts = [series.lineage, series.history[:1], bool(series.labels)]
        return [len(asked) == 1, self.other is series, *facts]

    def other_checkpoints(self, series: Series) -> list[tuple[Series, list[Any]]]:
        """List the fixed checkpoint, and those that show whether the two models are related."""
        other = self.other if isinstance(self.other, Series) else series
        forked_at = {one.lineage.get("step") for one in (series, other)}
        return [(other, other.select(self.other_step))] + [
            (one, [step for step in one.steps if step == one.steps[0] or step in forked_at])
            for one in (series, other)
        ]

    def _matches(
        self, subject: Subject, first: Model, second: Model, whole: Batch
    ) -> list[MatchedHead]:
        """Match the two models' heads by what they do, as `align` does."""
        if not (first.shape.heads and second.shape.heads):
            return []
        models = (first, second)
        batch = whole[:_MATCHED_ON]
        attention_examples = count_attention_examples(batch, first.shape, second.shape)
        key = ("null", self, *(clamp.digest for model in models for clamp in model.clamps))
        null = subject.once(
            key, lambda: UntrainedNull.of(models, batch, attention_examples, self.seed)
        )[0]
        if np.isnan(null):
            subject.note(
                "`match` is undefined: untrained models of this architecture can't be run."
            )
        partners = Matching(
            *(HeadSignatures.of(model, batch, attention_examples) for model in models)
        ).partners
        return [
            MatchedHead(head, match=other if value > null else None, similarity=value, null=null)
            for head, other, value in partners
        ]

    def _sides(self, subject: Subject) -> tuple[Subject, Subject]:
        """Return the first and the second model of the comparison."""
        series = self.other if isinstance(self.other, Series) else subject.series
        step = series.one_step(self.other_step)
        backend = subject.backend_name
        other = subject.once(("other", self), lambda: Subject(series, step, backend))
        for size in ("vocabulary", "outputs", "context"):
            if len(sizes := {getattr(one.shape, size) for one in (subject, other)}) > 1:
                raise NotApplicable(
                    f"The two models differ in {size} ({sorted(sizes)}), so they share no inputs."
                )
        return (other, subject) if self.other_is_first else (subject, other)

    def _swaps(
        self, subject: Subject, first: Network, second: Network, batch: Batch
    ) -> list[SwappedComponent]:
        """Swap each component's weights in both directions, and score the swaps."""
        spec = first.spec
        names = ["all", *components.parts(first.spec)]
        if [one.digest for one in first.clamps] != [one.digest for one in second.clamps]:
            raise NotApplicable(
                "The two models have different clamps, so weights alone don't turn one into the "
                "other. Compare steps with the same clamps, or give --no-swap."
            )
        old = first.weights
        new = second.to(first.device).weights
        if spec.key_heads < spec.heads:
            subject.note("A head is swapped with the keys and values that it shares with others.")
        if first.parametrisation.tied:
            subject.note(
                "A tied weight, such as a shared embedding, is swapped in one use at a time."
            )
        if why := first.parametrisation.why_unknown:
            subject.note(f"`weight_change` is undefined, since {why}.")
        changes = []
        swapped = []
        for name in names:
            part = components.rows_of(spec, name)
            qk, ov = circuit_changes(first, second, name)
            changes.append((name, _relative_change(first, new, part), qk, ov))
            mixtures = (_mixed(old, new, part), _mixed(new, old, part))
            sides = zip((first, second), mixtures, strict=True)
            swapped.append([_scores(replace(one, weights=w), batch) for one, w in sides])
        (denoised, noised), by_token = np.array(swapped).transpose(2, 1, 0, 3)
        # With everything swapped, each model has become the other.
        runs = (denoised[0], noised[0], denoised, noised)
        outcomes = effects(subject.note, *runs, self.smallest_gap, self.seed, sense=0)
        exact_moves = _moves(np.floor(by_token))
        token_moves = _moves(by_token).mean(-1)
        rows = []
        for index, change in enumerate(changes):
            for way, outcome in enumerate(outcomes[index]):
                fixed, broken = (int((exact_moves[way, index] == sign).sum()) for sign in (1, -1))
                tokens = token_moves[way, index] if batch.has_several_answers else None
                effect = SwapEffect(**vars(outcome))
                rows.append(SwappedComponent(*change, effect, fixed, broken, len(batch), tokens))
        return rows

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        if "similarity" in rows[-1]:
            heads = {"component": [row["component"] for row in rows if row["component"] != "all"]}
            label = "similarity to its partner"
            return (View("similarity", label, ("component",), where=heads, reference="null"),)
        series = ("component",)
        once = {"direction": "noise"}
        return (
            View("effect", "share of the gap", series, ("direction",), interval=("low", "high")),
            View("weight_change", "relative change in weights", series, where=once),
        )

    def options(self) -> Record:
        digest = isinstance(self.other, Series) and self.other.digest(self.other_step)
        return super().options() | ({"other_digest": digest} if digest else {})


def compare_checkpoints(
    first: Source,
    second: Source,
    options: DiffOptions,
    *,
    backend: Backend = "auto",
    root: Folder = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> Result:
    """Compare two checkpoints, or a series with one checkpoint. This implements `interp.diff`.

    Args:
        first: The earlier checkpoint: a run's name with `@STEP`, a run or a model. Either this or
            `second` may be a series.
        second: The checkpoint to compare the first with. If both name one study, each run is
            compared with itself.
    """
    sides = [open_source(source, None, root) for source in (first, second)]
    studies = [source for source, _ in sides if isinstance(source, Study)]
    if studies and (len(studies) == 1 or studies[0].path != studies[1].path):
        raise UsageError(
            "A study is compared with itself, as in: interp diff NAME@first NAME@last."
        )
    later, steps = sides[1]
    flipped = any(len(series.select(steps)) > 1 for _, series in islice(each_series(later), 1))
    (source, step), (other, other_step) = sides[::-1] if flipped else sides
    against: Record = {"other": other, "other_step": other_step}
    probe = Difference(**vars(options), **against, other_is_first=flipped)
    return survey(
        source, probe, step=step, backend=backend, workers=workers, cluster=cluster, cache=cache
    )[0]


def _relative_change(first: Network, new: Weights, part: dict[str, int | slice]) -> float:
    """Return the norm of a component's change over its old norm. A tied parameter counts once."""
    if first.parametrisation.why_unknown:
        return np.nan
    old = first.weights
    own = {k: rows for k, rows in part.items() if first.parametrisation.tied.get(k) not in part}
    norms = [[(new[k][i] - old[k][i]).norm(), old[k][i].norm()] for k, i in own.items()]
    change, size = torch.tensor(norms).norm(dim=0)
    return float(change / size)


def _mixed(into: Weights, source: Weights, part: dict[str, int | slice]) -> Weights:
    """Return the weights `into`, with one component's `part` taken from `source`.

    Only a tensor that takes from both is copied, since a model may fill much of the memory.
    """
    mixed = into | {name: source[name] for name in part}
    for name, rows in part.items():
        if rows != slice(None):
            mixed[name] = into[name].clone()
            mixed[name][rows] = source[name][rows]
    return mixed


def _moves(right: Float[np.ndarray, "way part example"]) -> Float[np.ndarray, "way part example"]:
    """Return how each component's change alters each example's correctness, in both directions.

    `right` holds the correctness after each swap. Its first component is the whole model, so that
    swap gives the other model's own results.
    """
    denoised, noised = right
    return np.stack([denoised - noised[0], denoised[0] - noised])


def _listed(name: str, which: np.ndarray) -> str:
    """Write a note that counts and lists the examples that are `fixed` or `broken`."""
    rows = [str(row) for row in np.flatnonzero(which)]
    count = (
        f"From the first model to the second, {len(rows)} of {len(which)} predictions are {name}"
    )
    shown = rows if len(rows) <= _LISTED else [*rows[:_LISTED], "..."]
    return f"{count}: rows {' '.join(shown)}" if rows else f"{count}."


def _scores(network: Network, batch: Batch) -> Float[np.ndarray, "2 example"]:
    """Return each example's logit difference, and the share of its answers that are right."""
    parts = []
    for chunk in in_chunks(batch, network.shape):
        logits = network.predict(chunk.inputs, chunk.positions)
        scores = (scoring.logit_diff, scoring.token_accuracy)
        parts.append(torch.stack([score(logits, chunk) for score in scores]))
    return torch.cat(parts, dim=1).numpy()
