"""`interp heads`: says which heads carry the rule, and which the shortcut. The definitions are
ours.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from interp.analysis.options import Data, Heads, Layers, Mode, MorePairs, Seed, SmallestGap
from interp.analysis.own_data import OwnData, OwnPairs
from interp.analysis.probe import Probe
from interp.analysis.rows import optional
from interp.analysis.selection import Head
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.errors import NotApplicable
from interp.models.network import Network
from interp.models.sites import head_name
from interp.probes import definitions
from interp.probes.causal.ablation import AblatedHead, Ablation, other_examples
from interp.probes.causal.effects import DIRECTIONS, SMALLEST_GAP
from interp.probes.causal.patching import Patching
from interp.probes.causal.source_examples import exceptions_to_layout
from interp.results import Record
from interp.runs.in_memory import InMemory
from interp.tasks.data import Batch, Dataset, Pairs
from interp.tasks.scoring import with_dominant_answer
from interp.text.column import Column

CARRIES = {"rule": ("robust", "mixed"), "shortcut": ("shortcut", "mixed")}
"""The verdicts under which a head carries the rule, and those under which it carries the shortcut.
"""


@dataclass(frozen=True, kw_only=True)
class HeadVerdict:
    """One head's verdict, with the evidence from ablation and patching."""

    layer: Annotated[int, Column(definitions.LAYER)]
    head: Annotated[int, Column(definitions.HEAD)]
    verdict: Annotated[str, Column(main=True, claim=True)]
    """What the head carries: the task's true rule (`robust`), a `shortcut` that is only usually
    right, both (`mixed`), or `none` of them."""
    redundant: bool
    """Whether a head whose verdict is `none` reaches --min-effect by denoising, but not by noising.
    Another head may back it up, or both effects may just be near that threshold."""
    unreached: bool = False
    """Whether ablating the head costs accuracy although patching it does almost nothing. The
    head then carries something that is the same in the clean and the corrupted input."""
    accuracy_drop: Annotated[float, Column(sorts=True)]
    """The held-out accuracy that the model loses when the head is ablated. If the task has a
    shortcut, this is measured on examples where the shortcut is wrong.

    If most examples have the same answer, this is the mean of two drops: on those examples, and on
    examples with other answers.
    """
    token_accuracy_drop: float | None = optional()
    """The share of right answer tokens that the model loses when the head is ablated."""
    rule_pairs: str | None = optional()
    """Which of the task's sets of rule pairs the row reports. It is the set on which the head has
    the clearest effect in both directions."""
    rule_denoise: Annotated[float, Column(shown_with="rule_gap")] = math.nan
    """The share of the gap in logit difference that is restored by patching the head's clean output
    into the corrupted run, on pairs of inputs where the right answer differs."""
    rule_noise: Annotated[float, Column(shown_with="rule_gap")] = math.nan
    """The share of the gap in logit difference that is removed by patching the head's corrupted
    output into the clean run, on pairs of inputs where the right answer differs."""
    rule_gap: Annotated[float, Column(spare=True)] = math.nan
    """The logit difference on clean inputs minus that on corrupted inputs, for rule pairs. In those
    pairs, the corruption changes the right answer."""
    shortcut_denoise: Annotated[float, Column(shown_with="shortcut_gap")] = math.nan
    """The share of the gap in logit difference that is restored by patching the head's clean output
    into the corrupted run, on pairs of inputs where only the shortcut's answer differs."""
    shortcut_noise: Annotated[float, Column(shown_with="shortcut_gap")] = math.nan
    """The share of the gap in logit difference that is removed by patching the head's corrupted
    output into the clean run, on pairs of inputs where only the shortcut's answer differs."""
    shortcut_gap: Annotated[float, Column(spare=True)] = math.nan
    """The logit difference on clean inputs minus that on corrupted inputs, for shortcut pairs. In
    those pairs, the corruption changes only the answer that the shortcut gives."""
    robust_share: Annotated[float, Column(spare=True)] = math.nan
    """The share of the model's heads whose verdict is `robust` or `mixed`."""
    why_none: str | None = None
    """The condition that failed, if the verdict is `none`: patching has a `small effect` (under
    --min-effect), ablation gives a `small drop` (under --min-drop), the task is `not learned`, or
    there is `no gap` to patch."""
    first_robust_step: int | None = optional()
    """The earliest of the measured steps at which some head carries the true rule. Give --ckpt
    RUN@all to search every checkpoint.

    It is undefined if only one step is measured.
    """


class Verdicts(OwnPairs, Probe):
    """Say which heads carry a task's true rule, and which carry a shortcut.

    A head is robust if ablating it lowers held-out accuracy by at least --min-drop, and patching it
    has at least --min-effect in both directions on rule pairs. Those are pairs of inputs whose
    right answers differ. The model must also have learned the task; see --min-accuracy.

    A head carries the shortcut if it passes the same patching test on shortcut pairs, in which only
    the shortcut's answer differs. If you give your own --data, use examples on which the shortcut
    is wrong.
    """

    name = "heads"
    min_drop: float = Field(default=0.1, ge=0, le=1)
    """A head counts as robust only if ablating it lowers held-out accuracy by at least this much.
    """
    min_effect: float = Field(default=0.2, ge=0)
    """A head gets a verdict only if patching it moves at least this share of the gap between clean
    and corrupted inputs, in both directions."""
    min_accuracy: float = Field(default=0.5, ge=0, le=1)
    """No head counts as robust unless the model answers both inputs correctly in more than this
    share of the rule pairs, by a margin of two standard errors."""
    mode: Mode = "resample"
    layer: Layers = None
    head: Heads = None
    data: Data = None
    """Your own examples, as a CSV file with the columns tokens and answer. In Python, a DataFrame
    or a Batch works too. The heads are ablated on these examples. If there are no pairs to patch,
    pairs are made from them too."""
    shortcut_pairs: MorePairs = None
    """A CSV file of your own pairs whose two inputs differ only in the shortcut's answer. It has
    the same columns as a file for --pairs."""
    smallest_gap: SmallestGap = SMALLEST_GAP
    seed: Seed = 0

    def measure(self, subject: Subject) -> list[HeadVerdict]:
        if subject.dataset and subject.dataset.has_uncertain_answers:
            raise NotApplicable(
                "Verdicts rest on accuracy, and this task's answers are uncertain. Use `interp "
                "algorithms --each-head`, `interp ablate --metric loss` or `interp patch`."
            )
        where: dict[str, Any] = {"layer": self.layer, "head": self.head, "seed": self.seed}
        evidence = self._patched(subject, where)
        has_own_examples = self.data is None and subject.dataset is not None
        examples = subject.held_out(None if has_own_examples else self)
        heads = subject.chosen_heads(self.layer, self.head)
        ablated = self._ablated(subject, examples, where)
        follows_rule = self._follows_the_rule(subject)
        rows = [
            self._judge(head, row, evidence[head], follows_rule)
            for head, row in zip(heads, ablated, strict=True)
        ]
        if not follows_rule and any(r.rule_noise >= self.min_effect for r in rows):
            subject.note(
                "No head counts as robust where the model has not learned the task. It must get "
                f"both inputs right in clearly over {self.min_accuracy:.0%} of the rule pairs."
            )
        share = sum(row.verdict in CARRIES["rule"] for row in rows) / len(rows)
        if any(row.unreached for row in rows):
            subject.note(
                "An `unreached` head matters, but not for the tokens that differ within these "
                "pairs. To judge it, give --pairs whose inputs differ at other positions."
            )
        if len(rows) < len(subject.chosen_heads()):
            subject.note("`robust_share` counts only the heads that you asked for.")
        return [replace(row, robust_share=share) for row in rows]

    def _pair_options(self, subject: Subject) -> dict[str, Any]:
        """Return the data options for patching. The user's examples are paired up only if the model
        has no other rule pairs.
        """
        has_own_pairs = subject.dataset is not None and subject.dataset.kinds_of("rule")
        unused = {"data": None} if has_own_pairs or not self.needs_pairs else {}
        return self.data_options() | unused

    def _ablated(
        self, subject: Subject, examples: Batch, where: dict[str, Any]
    ) -> list[AblatedHead]:
        """Ablate each head, and return its row of `ablate` with accuracy as the metric.

        On examples that mostly have one answer, or one answer for each length, a model that falls
        back on that answer loses nothing. Examples with other answers are then ablated too, and
        count for half.
        """

        def rows(batch: Batch, others: list[Batch]) -> list[AblatedHead]:
            ablation = Ablation(mode=self.mode, metric="accuracy", data=batch, **where)
            return ablation.ablated(subject, others)

        contrary: Batch | None
        if len(examples) > 1 and (is_dominant := with_dominant_answer(examples)) is not None:
            others = self._other_examples(subject, examples)
            dominant = examples.answers[is_dominant][0]
            contrary = max((batch[batch.answers != dominant] for batch in others), key=len)
        else:
            others = [examples]
            contrary = exceptions_to_layout(examples, subject.shape.pad_token)
        if contrary is None or len(contrary) < 2:
            return rows(examples, others)
        both = zip(rows(examples, others), rows(contrary[: len(examples)], others), strict=True)
        return [
            replace(a, baseline=(a.baseline + b.baseline) / 2, change=(a.change + b.change) / 2)
            for a, b in both
        ]

    def _other_examples(self, subject: Subject, examples: Batch) -> list[Batch]:
        """Return further examples that are sure to vary in their answers: both sides of rule pairs
        do.
        """
        others = other_examples(subject, self) or [examples]
        for pairs in subject.pairs(OwnData(**self._pair_options(subject))).values():
            clean, corrupt = pairs.sides
            others += [clean, _with_own_answers(corrupt)]
        return others

    def _follows_the_rule(self, subject: Subject) -> bool:
        """Whether the model gets both inputs right in clearly over `min_accuracy` of rule pairs.

        A model that ignores what differs within a pair gets none, and one that guesses gets at
        most a quarter, however many classes there are. All kinds of rule pairs are pooled.
        """
        options = self._pair_options(subject) | {"pairs": self.pairs}
        kinds = subject.pairs(OwnPairs(**options))
        rule = [pairs for kind, pairs in kinds.items() if kind != "shortcut" or len(kinds) == 1]
        of_the_task = subject.dataset.pairs if subject.dataset is not None else {}

        def right(batch: Batch) -> np.ndarray:
            return np.asarray(subject.score(batch, metric="accuracy")) == 1

        def both_right(pairs: Pairs) -> np.ndarray:
            clean, corrupt = pairs.sides
            is_given = self.pairs is not None and not (
                isinstance(self.pairs, str) and self.pairs in ("rule", *of_the_task)
            )
            if is_given or corrupt.usable_wrong is None:
                # A user's corrupt input may have no right answer. It only must not get the clean
                # answer.
                return np.asarray(right(clean) & ~right(corrupt))
            return np.asarray(right(clean) & right(_with_own_answers(corrupt)))

        solved = np.concatenate([both_right(pairs) for pairs in rule])
        error = solved.std() / math.sqrt(len(solved))
        return bool(solved.mean() - 2 * error > self.min_accuracy)

    def _patched(self, subject: Subject, where: dict[str, Any]) -> dict[Head, list[Record]]:
        """Return each head's rows of `patch`, with a column `kind` that is `rule` or `shortcut`."""
        sources = {"rule": self.pairs, "shortcut": self.shortcut_pairs}
        if self.shortcut_pairs is None and subject.dataset and "shortcut" in subject.dataset.pairs:
            sources["shortcut"] = "shortcut"
        options = self._pair_options(subject) | where | {"smallest_gap": self.smallest_gap}
        evidence: dict[Head, list[Record]] = defaultdict(list)
        for kind, pairs in sources.items():
            if pairs is None:
                continue
            try:
                rows = Patching.model_validate(options | {"pairs": pairs}).rows(subject)
            except NotApplicable as refusal:
                if kind == "rule" or self.shortcut_pairs is not None:
                    raise
                subject.note(str(refusal))
                continue
            for row in rows:
                evidence[row["layer"], row["head"]].append(row | {"kind": kind})
        return evidence

    def _judge(
        self, head: Head, ablated: AblatedHead, patched: list[Record], follows_rule: bool
    ) -> HeadVerdict:
        """Apply the thresholds to one head's ablation and patching."""
        evidence = _strongest(patched, "rule") | _strongest(patched, "shortcut")
        sizes = [abs(row["effect"]) for row in patched if math.isfinite(row["effect"])]
        passes = {
            kind: [evidence.get(f"{kind}_{way}", math.nan) >= self.min_effect for way in DIRECTIONS]
            for kind in CARRIES
        }
        drop = 0.0 - ablated.change
        robust = follows_rule and all(passes["rule"]) and drop >= self.min_drop
        shortcut = all(passes["shortcut"])
        verdict = ("none", "robust", "shortcut", "mixed")[int(robust) + 2 * int(shortcut)]
        if all(passes["rule"]):
            why_none = "small drop" if follows_rule else "not learned"
        else:
            why_none = "small effect" if sizes else "no gap"
        before, after = ablated.baseline_token_accuracy, ablated.token_accuracy
        return HeadVerdict(
            layer=head[0],
            head=head[1],
            verdict=verdict,
            redundant=verdict == "none" and [True, False] in passes.values(),
            unreached=drop >= self.min_drop > 0 and max(sizes, default=1) < self.min_effect / 4,
            accuracy_drop=drop,
            token_accuracy_drop=None if before is None or after is None else before - after,
            why_none=why_none if verdict == "none" else None,
            **evidence,
        )

    def over_series(self, rows: list[Record]) -> list[Record]:
        steps = [row["step"] for row in rows if row["robust_share"] and row["step"] is not None]
        is_series = len({row["step"] for row in rows}) > 1
        first = min(steps, default=None) if is_series else None
        return [row | {"first_robust_step": first} for row in rows]

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        kinds = [k for k in CARRIES if any(math.isfinite(row[f"{k}_gap"]) for row in rows)]
        patched = (View(f"{k}_{way}", f"{k} pairs, {way}") for k in kinds for way in DIRECTIONS)
        return (*patched, View("accuracy_drop", "accuracy drop, when ablated"))


def _with_own_answers(corrupt: Batch) -> Batch:
    """Return the corrupt side of pairs with its own answers as targets, instead of the clean
    side's.
    """
    own_answers: dict[str, Any] = {"targets": corrupt.usable_wrong, "answer_set": corrupt.wrong_set}
    return replace(corrupt, **own_answers, wrong=None, wrong_set=None)


def _strongest(patched: list[Record], kind: str) -> Record:
    """Return a head's effects and gap for the rule or the shortcut, as fields of `HeadVerdict`.

    Of several kinds of pairs, the one with the largest effect in its weaker direction counts.
    """
    sets: dict[str, list[Record]] = defaultdict(list)
    for row in (row for row in patched if row["kind"] == kind):
        sets[row["pairs"]].append(row)
    if kind == "rule" and len(sets) > 1:
        sets.pop("shortcut", None)
    if not sets:
        return {}

    def lesser(name: str) -> float:
        return min(
            row["effect"] if math.isfinite(row["effect"]) else -math.inf for row in sets[name]
        )

    rows = sets[best := max(sets, key=lesser)]
    figures = {f"{kind}_{row['direction']}": row["effect"] for row in rows}
    named = {"rule_pairs": best} if kind == "rule" and len(sets) > 1 else {}
    return figures | {f"{kind}_gap": rows[0]["gap"]} | named


def unreached(rows: list[Record]) -> list[str]:
    """Return the names of the heads that are marked `unreached` in `rows`."""
    return [head_name(row["layer"], row["head"]) for row in rows if row["unreached"]]


def carriers(rows: list[Record], kind: str) -> list[str]:
    """Return the names of the heads in `rows` that carry `kind`, which is `rule` or `shortcut`."""
    return [head_name(row["layer"], row["head"]) for row in rows if row["verdict"] in CARRIES[kind]]


def find_heads(name: str, network: Network, data: Dataset) -> list[str]:
    """Find the heads that an intervention means by `shortcut-heads` or `robust-heads`."""
    rows = Verdicts().rows(Subject(InMemory(network, data)))
    return carriers(rows, "shortcut" if name == "shortcut-heads" else "rule")
