"""How far a model prefers the answer to `wrong`: by its logits, or by its probabilities."""

from __future__ import annotations

from interp.probes.subject import Subject
from interp.tasks.data import Batch, Pairs
from interp.tasks.scoring import METRICS, Score, prob_diff


def chosen_margin(subject: Subject, metric: str, rows: Batch | Pairs) -> Score:
    """The score that the option `metric` names. For sets of answers, `auto` takes probabilities."""
    if metric != "auto":
        return METRICS[metric]
    if rows.answer_set is None and rows.wrong_set is None:
        return METRICS["logit-diff"]
    subject.note(
        "The answers are sets, so effects are on the probability difference; --metric logit-diff "
        "takes their mean logits."
    )
    return prob_diff


def smallest_gap_for(score: Score, smallest_gap: float) -> float:
    """The option is in logits, which range about ten times as far as probabilities."""
    return smallest_gap / 10 if score is prob_diff else smallest_gap
