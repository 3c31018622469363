"""For each command's table: its main column, and the line beneath it that says what it shows."""

from __future__ import annotations

from collections.abc import Collection

_SHARE = (
    "the share of the gap that it carries, where 1 is all. denoise: is it enough to restore the "
    "answer? noise: is it needed?"
)

CAPTIONS: dict[str, dict[str, str]] = {
    "ablate": {
        "change": "how the metric moves once that part is replaced; far from 0, it is needed."
    },
    "patch": {"effect": _SHARE},
    "path_patch": {"effect": _SHARE},
    "diff": {
        "similarity": "how alike the two heads' work is; above `null`, they match.",
        "effect": "the share of the change between the two models that a part's weights carry.",
    },
    "heads": {
        "verdict": "what a head carries: the rule (robust), the shortcut, both (mixed) or none. "
        "The other columns are the evidence."
    },
    "fingerprint": {
        "rho": "how well the feature ranks tokens as the head attends to them (qk), or writes for "
        "them (ov). Under `null`, chance does as well."
    },
    "roles": {"score": "how far a head does what that role does; 1 is a perfect one."},
    "conflict": {"cosine": "between the two groups' gradients; at -1 they pull opposite ways."},
    "circuit": {"effect": "the faithfulness that the circuit loses without this edge."},
    "faithfulness": {"faithfulness": "the share of the gap that only the top edges keep."},
    "evolution": {
        "faithfulness": "the share of the gap at `step` that the circuit `found at` another keeps.",
        "effect": "what the edge adds to the faithfulness of that step's circuit.",
    },
    "align": {
        "similarity": "how alike two heads' work is; partners above `null` are matched.",
        "likeness": "how alike a run's heads are to those of the typical run of its kind.",
        "faithfulness": "the share of the gap of run b that the circuit of run a keeps.",
        "cka": "how alike two layers' representations are, from 0 to 1.",
        "key": "the runs in which the irrep is key.",
        "share": "the runs whose circuit has this edge, once their heads are matched.",
        "between": "how alike runs from the two cells are; `within` is of runs from one cell.",
    },
    "attribute": {"direct": "what a part writes straight towards the answer, in logits."},
    "logit_lens": {"accuracy": "that of the read-out, applied to the stream after each layer."},
    "decode": {"score": "how well a linear probe reads the feature; `shuffled` is chance."},
    "subspace": {
        "accuracy": "how often swapping the subspace swaps the answer. `used` weighs that against "
        "the controls: no patch, the `whole` site, a shift by its means, a `random` subspace, "
        "`shuffled` answers and the best of eight `untrained` models. `read`: a linear probe finds "
        "the feature."
    },
    "spectrum": {
        "share": "the part of the squared norm that lies there.",
        "coefficient": "the model's weight on that parity.",
        "restricted_loss": "with only the key irreps; it falls as their circuit forms.",
        "accuracy_lost": "once that irrep is projected out.",
        "neurons": "how many belong to that irrep.",
        "concentration": "how nearly a neuron is constant on that subgroup's cosets.",
    },
    "sharpness": {"trace": "of the Hessian of the loss; the higher, the sharper the minimum."},
    "llc": {"llc": "about half the number of directions that the loss pins down here."},
    "bound": {"certificate": "an upper bound on the noisy model's test loss, with no assumption."},
    "grok": {
        "verdict": "whether the held-out curve rose (at step alpha1) long after the training curve "
        "had converged (at alpha0). `early stop lost` is how much lower early stopping leaves it."
    },
    "milestones": {"onset_step": "the first step at 90% held-out accuracy."},
    "summarise": {
        "difference": "for a count, this cell's rate minus its baseline's. For a number or a time, "
        "the median over seeds of this cell's value minus the baseline's. A `speedup` over 1 means "
        "sooner. `p holm` corrects over all comparisons of one measure.",
        "ever": "whether a seed reaches 100% held-out accuracy at any step. `final`: whether it "
        "has that at the last step. On a task with a shortcut, both mean 100% adversarial accuracy "
        "with at least 80% consistent accuracy. A cell counts such seeds, with their rate's "
        "interval.",
        "onset_step": "the first step at 90% held-out accuracy; for a cell, the median over seeds.",
    },
}
SPARE = {
    "heads": ("rule_gap", "shortcut_gap"),
    "circuit": ("of", "gap", "random_best", "completeness", "attribution"),
    "subspace": ("baseline", "readable", "first_used_step", "first_read_step"),
}
"""Columns that are left out where they would break a table in two."""


def caption_of(command: str, columns: Collection[str]) -> tuple[str | None, str]:
    """The first of its columns that the table has, with its sentence."""
    main = next((column for column in CAPTIONS.get(command, ()) if column in columns), None)
    return main, f"{main.replace('_', ' ')}: {CAPTIONS[command][main]}" if main else ""
