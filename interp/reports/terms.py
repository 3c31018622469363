"""Definitions of the terms that several sections of a report use, so that all say the same."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from interp.probes.causal.verdicts import Verdicts

Terms = dict[str, str]
"""Definitions, each under the term as the page shows it."""

HEAD_NAMES = "Layers and heads are counted from 0. The name 1.0 is head 0 of layer 1."
PAIRS = (
    "Two inputs that are alike except for a change that is meant to alter the model's answer. One "
    "is called clean and the other corrupt. Patching runs the model on one of them, with an "
    "activation copied from the other."
)
GAP = (
    "The logit difference on a pair's clean input, minus that on its corrupt input. The logit "
    "difference is the logit of the clean input's answer minus that of the corrupt input's answer. "
    "Patching effects are shares of the gap: 0 is none of it, and 1 is all."
)
GAP_OF_SETS = " Where an answer is a set of tokens, probabilities take the place of logits."
NO_GAP = "the model does not clearly tell the two inputs of a pair apart"
FAITHFULNESS = (
    "The share of the gap that a circuit keeps when every edge outside it is patched from the "
    "corrupt input."
)
OVERLAP = (
    "The number of edges that two circuits share, divided by the number that are in either of them."
)
DRAWDOWN = "The largest fall in the held-out score after it had settled at 95% or more."
DIRECTIONS: Terms = {
    "denoise": "The share of the gap that is restored when the head's clean output is patched into "
    "the corrupt run. A high figure means that this head alone can bring back the clean answer.",
    "noise": "The share of the gap that is lost when the head's corrupt output is patched into the "
    "clean run. A high figure means that the head is needed.",
}
SPLITS: Terms = {
    "train": "The training examples.",
    "consistent": "Held-out examples on which the shortcut gives the right answer.",
    "adversarial": "Held-out examples on which the shortcut gives a wrong answer.",
    "iid": "Held-out examples that are drawn at random, whatever the shortcut says.",
    "test": "Held-out examples.",
}
"""The splits that built-in tasks have."""
ROLES: Terms = {
    "previous-token": "attends to the token just before the current one",
    "duplicate-token": "attends to earlier copies of the current token",
    "prefix-matching": "attends to the token that followed an earlier copy of the current token",
    "first-position": "attends to the first position",
}
"""What a head of each role does."""
CIRCUITS_OF_A_HEAD: Terms = {
    "QK": "The attention score that the head gives to each token, when it attends from the "
    "position at which the model answers.",
    "OV": "What the head adds to one answer's logit when it attends to each token.",
}


def among(terms: Terms, shown: Iterable[str]) -> Terms:
    """Keep the definitions of the terms that are `shown`, in the order in which they are."""
    return {name: terms[name] for name in shown if name in terms}


def of_a_study(meanings: Terms, keys: Collection[str]) -> Terms:
    """Adapt a command's definitions of its columns to a study's report.

    The report's opening explains the varied `keys`, and how a shortcut affects accuracy.
    """
    return {
        name: re.sub(r" If the task has a shortcut, [^.]*\.", "", meaning)
        for name, meaning in meanings.items()
        if name not in keys
    }


def of_nodes(has_mlps: bool) -> str:
    """Say what the nodes and the edges of a circuit are."""
    mlps = ", `mlp0` is the MLP of layer 0," if has_mlps else ""
    return (
        f"`embed` is the embedding{mlps} and `logits` is the output. An edge is the direct path, "
        "through the residual stream, from one part's output to a later part's input."
    )


def of_roles(names: Iterable[str]) -> str:
    """Define the column `role`, for a table in which these roles appear."""
    each = (f"A {name} head {does}." for name, does in among(ROLES, names).items())
    return " ".join(["The head's attention pattern, if it has a known one.", *each])


def of_verdicts(kinds: Collection[str]) -> str:
    """Define the column `verdict`, for a model that was patched on these kinds of pairs."""
    limits = Verdicts()
    pairs = "rule pairs" if "rule" in kinds else "the pairs"
    pairs = "some kind of pairs" if len(set(kinds) - {"shortcut"}) > 1 else pairs
    said = (
        f"A `robust` head carries the task's rule: both of its patching effects on {pairs} are at "
        f"least {limits.min_effect}, ablating it costs at least {limits.min_drop} of accuracy, and "
        "the model gets most of those pairs right."
    )
    if "shortcut" in kinds:
        said += (
            f" A `shortcut` head has both effects at {limits.min_effect} or more on shortcut "
            "pairs. A `mixed` head passes both tests."
        )
    return (
        f"{said} Any other head gets `none`. If its patching effects are large, the reason "
        "follows: ablating it gives only a `small drop`, or the task is `not learned`. These "
        "thresholds are interp's own."
    )


def of_features(names: Iterable[str]) -> Terms:
    """Define the features of tokens that built-in tasks have, among these `names`."""
    terms = {}
    for name in names:
        kind, _, remainder = name.partition("-")
        if name == "value":
            terms[name] = "The token's number."
        elif name == "is-key":
            terms[name] = "Whether the token is one of the task's keys."
        elif kind == "residue":
            terms[name] = (
                f"Whether the token's number leaves the remainder {remainder} when it is divided "
                "by the task's modulus. For parity, `residue-0` means that the number is even."
            )
    return terms
