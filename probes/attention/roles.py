"""`interp roles`: scores heads for the roles of Olsson et al. (arXiv:2209.11895)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.analysis.data import in_chunks
from interp.analysis.options import Heads, Layers, MostExamples, Seed, Split
from interp.analysis.own_data import OwnData
from interp.analysis.probe import Probe
from interp.analysis.rows import optional
from interp.analysis.selection import Head, by_layer
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.errors import NotApplicable
from interp.models.clamps import overridden_circuits
from interp.models.model import Model
from interp.models.roles import ROLES, role_keys, visible
from interp.models.sites import Site, head_name
from interp.probes import definitions
from interp.probes.attention.weight_scores import HeadMatrices, ScoreWithNull
from interp.results import Record
from interp.runs.series import Series
from interp.tasks.data import Batch
from interp.text.column import Column

CLEAR = 1 / 3
"""A head has a role once its score is this far along the way from `uniform` to 1. A task may need
the role at only half of the queries, as `recall` does, and the head then gets under halfway."""
NAMES = {
    "previous": "previous-token", "duplicate": "duplicate-token", "prefix": "prefix-matching",
    "first": "first-position",
}  # fmt: skip
"""What plots and reports call each attention role."""
_RANDOM_INPUTS = 16
_RANDOM_TOKENS = 32
_ROUNDING = 1e-9
"""A score that ties with its null, as both often do at 1, may differ from it by this much."""
SOME_STEPS = "`formed_step` counts only the steps measured. Give --ckpt RUN@all to search them all."


@dataclass(frozen=True)
class RoleScore:
    """One head's score for one role."""

    layer: Annotated[int, Column(definitions.LAYER)]
    head: Annotated[int, Column(definitions.HEAD)]
    role: str
    """The behaviour that is scored. A head may attend to the `previous` token, to an earlier
    `duplicate` of the current token, to the token after such a duplicate (`prefix`, as an induction
    head does), or to the `first` position. `copying` is raising the logit of the token attended to.
    """
    score: Annotated[float, Column(main=True, sorts=True)]
    """How fully the head plays the role, where 1 is perfect. For a role of attention, it is the
    mean share of attention that goes to the role's tokens."""
    uniform: float
    """The `score` to expect by chance, from a head with uniform attention or with random weights.
    """
    sender: str | None = optional()
    """The earlier head whose output this head reads, for Q-, K- or V-composition."""
    null: float | None = optional()
    """The 95th percentile of a copying or composition score when the weights are randomly rotated.
    A lower `score` could be chance."""
    formed_step: Annotated[int | None, Column(shown_with="step")] = optional()
    """The earliest of the measured steps at which the head has the role. Its `score` must be at
    least a third of the way from `uniform` to 1.

    The score must also be above `null`, where there is one.
    """


class Roles(OwnData, Probe):
    """Score each head as a previous-token, duplicate, induction, first-position or copying head.

    The score for a role of attention is the mean share of attention that goes to the role's tokens,
    from all positions that have such a token. A model that comes with no data is measured on
    sequences of random tokens that are repeated once.
    """

    name = "roles"
    layer: Layers = None
    head: Heads = None
    split: Split = None
    examples: MostExamples = 512
    composition: bool = False
    """Also score how strongly each head's queries, keys and values read the output of each earlier
    head (Q-, K- and V-composition)."""
    seed: Seed = 0

    def depends_on(self, series: Series, asked: Sequence[int | None]) -> Any:
        return bool(set(series.steps) - set(asked))

    @torch.no_grad()
    def measure(self, subject: Subject) -> list[RoleScore]:
        heads = subject.chosen_heads(self.layer, self.head)
        batch = self._inputs(subject)
        scores, uniform = attention_scores(subject.checkpoint.model, batch, list(by_layer(heads)))
        if lacking := [role for role in ROLES if math.isnan(uniform[role])]:
            subject.note(
                f"The score for {' or '.join(lacking)} is undefined, since these inputs have no "
                "token for such a head to attend to."
            )
        if self.depends_on(subject.series, subject.asked):
            subject.note(SOME_STEPS)
        of_weights = self._of_weights(subject, heads)
        return [
            row
            for layer, head in heads
            for row in (
                *(
                    RoleScore(layer, head, r, float(scores[r][layer, head]), uniform[r])
                    for r in ROLES
                ),
                *of_weights.get((layer, head), [RoleScore(layer, head, "copying", math.nan, 0.0)]),
            )
        ]

    def _inputs(self, subject: Subject) -> Batch:
        """Return the examples to measure on: the data if any, or repeated random tokens."""
        if any(given is not None for given in (self.data, self.pairs, self.split, subject.dataset)):
            # The default split is where the shortcut is wrong, so that the shortcut can't look like
            # a role.
            return subject.held_out(self, self.split)[: self.examples]
        shape = subject.shape
        tokenizer = subject.checkpoint.model.tokenizer
        first = tokenizer.encode("", starts=self.first_token) if tokenizer else []
        # A bidirectional model's tokenizer also adds an end token, which must not go in front.
        first = first if shape.causal else first[:1]
        tokens = np.setdiff1d(np.arange(shape.vocabulary), first)
        tokens = tokens[tokens != shape.pad_token]
        length = min(_RANDOM_TOKENS, len(tokens), (shape.context - len(first)) // 2)
        if subject.format.vectors or length < 2:
            raise NotApplicable("This model can't read repeated tokens; give inputs with --data.")
        rng = np.random.default_rng(self.seed)
        count = min(self.examples or math.inf, _RANDOM_INPUTS)
        halves = [rng.choice(tokens, length, replace=False).tolist() for _ in range(int(count))]
        subject.note(
            f"With no data, each input is {length} random tokens, and then the same again."
        )
        inputs = torch.tensor([first + half + half for half in halves])
        return Batch.of(inputs, torch.zeros(len(inputs), dtype=torch.long))

    def _of_weights(self, subject: Subject, heads: list[Head]) -> dict[Head, list[RoleScore]]:
        """Return each head's rows for copying and composition, from the weights alone."""
        try:
            matrices = HeadMatrices(subject.network, self.seed)
        except NotApplicable as error:
            if self.composition:
                raise
            subject.note(f"`copying` is undefined. {error}")
            return {}
        if matrices.no_copying:
            subject.note(f"`copying` is undefined, since {matrices.no_copying}.")
        if self.composition and not any(layer for layer, _ in heads):
            subject.note("Composition needs an earlier layer, and heads of layer 0 have none.")
        if self.composition and matrices.spec.rotary_width:
            subject.note(
                "With rotary positions, Q- and K-composition are for tokens at one position."
            )

        def row(
            head: Head, role: str, score: ScoreWithNull, sender: Head | None = None
        ) -> RoleScore:
            needed = [(head, "qk" if role in ("q-composition", "k-composition") else "ov")]
            needed += [] if sender is None else [(sender, "ov")]
            clamps = subject.checkpoint.model.clamps
            if any(circuit in overridden_circuits(clamps, *one) for one, circuit in needed):
                subject.note(
                    "A score is undefined where training clamped the head's pattern or output."
                )
                score = ScoreWithNull(math.nan, math.nan)
            null = None if math.isnan(score.null) else score.null
            if sender is None:
                return RoleScore(*head, role, score.value, 0.0, null=null)
            return RoleScore(*head, role, score.value, matrices.chance, head_name(*sender), null)

        rows = {one: [row(one, "copying", matrices.copying(*one))] for one in heads}
        for one in heads if self.composition else ():
            rows[one] += [
                row(one, f"{part}-composition", score, sender)
                for part in "qkv"
                for sender, score in matrices.composition(part, *one).items()
            ]
        return rows

    def over_series(self, rows: list[Record]) -> list[Record]:
        def place(row: Record) -> tuple[Any, ...]:
            return row["layer"], row["head"], row["role"], row.get("sender")

        formed: dict[tuple[Any, ...], int] = {}
        clear = [row for row in rows if row["step"] is not None and is_clear(row)]
        for row in sorted(clear, key=lambda row: row["step"]):
            formed.setdefault(place(row), row["step"])
        return [row | {"formed_step": formed.get(place(row))} for row in rows]

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        step = rows[-1]["step"]
        last, when = ({}, "") if step is None else ({"step": step}, f" at step {step:,}")
        composed = (
            View("score", f"{part.upper()}-composition{when}", ("layer", "head", "sender"),
                 where={"role": f"{part}-composition"} | last, reference="uniform")
            for part in "qkv"
        )  # fmt: skip
        copying = View("score", "copying score", where={"role": "copying"}, limits=(-1, 1))
        return (*map(role_view, ROLES), copying, *composed)


def role_view(role: str) -> View:
    """Return the chart of one attention role's scores."""
    label = f"{NAMES[role]} score"
    return View("score", label, where={"role": role}, reference="uniform", limits=(0, 1))


def is_clear(row: Record) -> bool:
    """Whether a row's head clearly has its role. No head does if uniform attention scores 1 too."""
    score = row["score"]
    uniform = row["uniform"]
    null = row.get("null")
    if score is None or (null is not None and score <= null + _ROUNDING):
        return False
    return bool(uniform < 1 and score - uniform >= CLEAR * (1 - uniform))


def attention_scores(
    model: Model, batch: Batch, layers: list[int]
) -> tuple[dict[str, Float[Tensor, "layer head"]], dict[str, float]]:
    """Return every head's score for each attention role, and the score of uniform attention."""
    shape = model.shape
    sites = [Site("pattern", layer) for layer in layers]
    masses = torch.zeros(len(ROLES), shape.layers, shape.heads, dtype=torch.float64)
    even, queries = masses.new_zeros(2, len(ROLES))
    for chunk in in_chunks(batch, shape):
        trace = model.run(chunk, keep=sites)
        keys = torch.stack([role_keys(role, chunk.inputs, shape) for role in ROLES]).float()
        queries += keys.amax(-1).sum((1, 2))
        even += (keys.sum(-1) / visible(chunk.inputs, shape).sum(-1).clamp(min=1)).sum((1, 2))
        for site in sites:
            pattern = trace[site].float().cpu()
            masses[:, site.layer] += torch.einsum("rbqk,bhqk->rh", keys, pattern)
    scores = dict(zip(ROLES, masses / queries[:, None, None], strict=True))
    return scores, dict(zip(ROLES, (even / queries).tolist(), strict=True))
