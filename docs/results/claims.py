"""Every claim of the four papers, beside our figure from the CSV files here, and our verdict."""

from __future__ import annotations

from functools import partial

import boolean_findings
from cells import Row, contrast_of, figure_of

Claim = tuple[str, str, str]


def table() -> list[Row]:
    papers = {
        "[Chou and Hoang](imbalance.md)": shortcuts,
        "[Lintilhac and Shaikh](boolean.md)": boolean,
        "[Carvalho et al.](subclasses.md)": subclasses,
        "[Jia](transfer.md)": transfer,
    }
    return [
        {"paper": "" if index else paper, "claim": claim, "ours": ours, "verdict": verdict}
        for paper, claims in papers.items()
        for index, (claim, ours, verdict) in enumerate(claims())
    ]


def shortcuts() -> list[Claim]:
    ever = partial(figure_of, column="ever")
    gain = partial(contrast_of, measure="ever", baseline="task.ratio=0.5", ratio=0.9)
    rise = partial(contrast_of, "modulo-3", "ever", "task.ratio=0.3333", name="max-mod3")
    return [
        (
            "A more reliable shortcut takes two layers from 0/30 seeds to 23/30",
            f"{gain('imbalance', layers=2)}; from larger initial weights, "
            f"{ever('imbalance-forecast', layers=2, ratio=0.5, init_scale=0.08)} need no shortcut",
            "**Agrees** from small initial weights. A smaller gain from larger ones is "
            "**undecided**, and would take 26 seeds",
        ),
        (
            "One layer is trapped on the shortcut",
            f"{ever('imbalance', layers=1, ratio=0.9)} escape; from larger initial weights, "
            f"{ever('imbalance-forecast', layers=1, ratio=0.9, init_scale=0.08)}",
            "**Agrees** at our defaults. Scale, decay and task can each undo it",
        ),
        (
            "With decay 0.4, 21/30 succeed, and 15 of those fall back",
            f"{ever('imbalance-decay', layers=2, ratio=0.9)}; all six relapse, and five recover",
            "**Agrees**, if a passing relapse counts",
        ),
        (
            "On the modulo-3 tasks, success is U-shaped around chance",
            f"over chance, `max-mod3` gains {rise(ratio=0.1)} at a ratio of 0.1, and "
            f"{rise(ratio=0.7)} at 0.7. `first-mod3` gains more",
            "**Agrees**, but success falls again at 0.9",
        ),
        (
            "The minority's gradient is 9 to 17 times the majority's",
            figure_of("imbalance", "gradient_ratio", ".1f", layers=2, ratio=0.9),
            "**Disagrees** a little. Trapped models have the same ratio",
        ),
        (
            "The way to the rule leads through the gradients' conflict",
            "with it [projected out](controls.md), "
            + contrast_of("pathway", "ever", "arm=untouched", arm="project minority"),
            "**Agrees**, in part",
        ),
    ]


def boolean() -> list[Claim]:
    times = partial(boolean_findings.times_the_trained, indicator=True)
    sam = partial(contrast_of, "boolean-gap", "generalisation_gap", "train.sam=0.0")
    return [
        (
            "Few terms of low degree allow flat minima",
            "the trace grows {} with each degree, and {} with twice the terms".format(
                *boolean_findings.growth()
            ),
            "**Agrees**, by a fit chosen afterwards, on the 28 functions that were learned",
        ),
        (
            "Flatter minima generalise better",
            f"ρ of trace and gap {boolean_findings.pooled('trace', 0.0)}. Flattening changes the "
            f"gap by {sam(examples=128)} with 128 examples, and {sam(examples=256)} with 256",
            "**Agrees** as a prediction and, as a cause, with 128 examples. With 256 that is "
            "**undecided**, and would take 85 functions",
        ),
        (
            "The construction is about 100 times sharper than a trained model",
            f"{times('rough', 'trace')} times, at the paper's attention logit",
            "**Agrees** in direction, and **disagrees** in size",
        ),
        (
            "Its norm is about 100 times larger",
            f"its square is {times('rough', 'squared_norm')} times a trained model's",
            "**Disagrees**",
        ),
        (
            "Its PAC-Bayes bound limits the test loss",
            "it holds for all 60 functions with 8,192 examples. Our own certificate, with a "
            "learned prior, is "
            f"{figure_of('learned-prior', 'certificate', '.3f', arm='learned')}; the best constant "
            f"has {figure_of('learned-prior', 'bounded_constant_loss', '.3f', arm='learned')}",
            "**Agrees** at the paper's sample size, though it rests on an assumed constant",
        ),
        (
            "A chain of thought helps at high degree",
            "share of seeds, at degree 12: "
            + contrast_of("chain-of-thought", "ever", "task.chain=False", degree=12),
            "**Agrees**",
        ),
        (
            "Degree and sparsity can be estimated from queries",
            "[`spectrum --queries`](../boolean.md#the-spectrum) does so, with intervals",
            "Not studied, beyond the tests of those intervals",
        ),
    ]


def subclasses() -> list[Claim]:
    full = partial(figure_of, "subclass-causes", "full")
    change = partial(contrast_of, "subclass-causes", "full", "arm=thinned")
    sweep = partial(figure_of, "subclass-shift")
    return [
        (
            "Thinning subclasses brings a late rise in test accuracy",
            f"{full(arm='thinned')} grok, on `equidistant`",
            "**Agrees**",
        ),
        (
            "The shift is its cause",
            f"with no shift, {full(arm='balanced 40')} grok. With the shift but no decay, or "
            f"smaller initial weights, the share changes by {change(arm='no decay')}",
            "**Disagrees**: it is neither needed nor enough",
        ),
        (
            "It comes on `equivariant` data too",
            "test accuracy is 95% by step 100, even with half of the subclasses unseen, and later "
            f"rises to {sweep('test_accuracy', arm='equivariant', fraction=0.0)}",
            "**Agrees** that it rises late, but by our thresholds none of nine runs groks",
        ),
        (
            "It comes in a transformer; digits are announced",
            "a partial rise in "
            f"{figure_of('subclass-controls', 'partial', arm='transformer')} transformers, and in "
            f"{sweep('partial', arm='digits', fraction=0.01)} models of the digits at f = 0.01",
            "**Agrees** that a late rise occurs, though mostly it stops short",
        ),
    ]


def transfer() -> list[Claim]:
    one, two, three, s5 = "transfer-z113", "transfer-z31", "stability-z31", "conjugation-small"
    wide = "aba, wide"
    pinned = [_of(three, arm, "drawdown") for arm in ("continued", "pin 0", "pin 1", "pin 2")]
    return [
        (
            "B on top of E and U (Z113, one layer): early accuracy +5.46 points; "
            "confirmation 617 ± 129 steps sooner",
            f"early accuracy {_against(one, 'EUB', 'EU', 'early_accuracy')}; "
            f"confirmation {_against(one, 'EUB', 'EU', 'confirmation_step')}",
            "**Agrees** in direction on early accuracy. The time is **undecided**. Our early "
            "window and step counts are not the paper's",
        ),
        (
            "Full transfer (Z31, two layers): onset 8.1 times sooner",
            f"onset {_against(two, 'EUB', 'scratch', 'onset_step')}; "
            f"integral {_against(two, 'EUB', 'scratch', 'integral')}",
            "**Agrees** that it helps, by the integral. The time is **undecided**, though its "
            "interval lies under the paper's figure",
        ),
        (
            "Leaving out E (Z31, two layers): far worse than scratch",
            f"integral {_against(two, 'B', 'scratch', 'integral')} for B, and "
            f"{_against(two, 'UB', 'scratch', 'integral')} for U and B",
            "**Undecided**: the same direction, but not significant. At one layer U and B help",
        ),
        (
            "Conjugation from `[a, b]` (S5, one layer): stalls at 34.5% ± 6.2%, within b's class",
            f"{_of(s5, 'ab, narrow', 'test_accuracy')} at width 64, and "
            f"{_of(s5, 'ab, wide', 'test_accuracy')} at 128, with "
            f"{_of(s5, 'ab, wide', 'test_in_class', '.2%')} in b's class",
            "The shortcut **agrees**. The stall **disagrees** at width 128, where three seeds pass "
            "97%, and is **undecided** at 64",
        ),
        (
            "From `[a, b, a]`, wider than the group: 98.0% ± 1.0%; 80.1% at equal size",
            f"{_of(s5, wide, 'test_accuracy')}; at equal size "
            f"{_against(s5, f'{wide}, equal size', wide, 'test_accuracy', '.1%')}",
            "The order **agrees**. The levels are **undecided**: ours are still rising",
        ),
        (
            "The same, against scratch: onset 3.2 times sooner",
            _against(s5, wide, f"{wide}, scratch", "onset_step"),
            "**Undecided**: we see no gain, but seeds of both arms never reach onset",
        ),
        (
            "Continued AdamW: drawdown 11.9% to 80.6%",
            f"{_of(one, 'EUB', 'drawdown')}, {_of(two, 'EUB', 'drawdown')} and {pinned[0]} at one "
            "layer (Z113), two and three (Z31)",
            "Relapse **agrees** on our deeper models, and is deeper",
        ),
        (
            "Pinning longer prefixes (Z31, three layers): drawdown 76.0%, 31.3%, 0.32%, 0.04%",
            ", ".join(pinned),
            "The trend **agrees**. We take the four to be no pinning, then 0, 1 and 2 blocks",
        ),
        (
            "The closed-loop rate (Z31, three layers): drawdown 0.00% to 0.12%",
            _of(three, "closed loop", "drawdown"),
            "**Agrees**, as far as 97 validation pairs can tell",
        ),
        (
            "The same, against a small rate (S5, one layer): 87.1% against 81.7%",
            _against(s5, f"{wide}, closed loop", f"{wide}, small rate", "test_accuracy", ".1%"),
            "**Undecided**: the same direction, but not significant",
        ),
    ]


def _of(study: str, arm: str, column: str, style: str = ".1%") -> str:
    return figure_of(study, column, style, arm=arm)


def _against(study: str, arm: str, base: str, measure: str, style: str = ".2f") -> str:
    return contrast_of(study, measure, f"arm={base}", style, arm=arm)
