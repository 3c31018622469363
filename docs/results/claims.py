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
            f"{ever('imbalance-forecast', layers=2, ratio=0.5, init_scale=0.08)} succeed on "
            "balanced data",
            "**Agrees** from small initial weights, but not [at a tuned rate](optimisers.md). "
            "A smaller gain from larger weights is **undecided**, and would take 60 seeds",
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
    sam = {row["examples"]: row["as a factor"] for row in boolean_findings.flattened()}
    return [
        (
            "Few terms of low degree allow flat minima",
            "the trace grows {} with each degree, and {} with twice the terms".format(
                *boolean_findings.growth()
            ),
            "**Undecided**: the direction agrees, but the fit was chosen afterwards, and its 28 "
            "functions come from three seeds",
        ),
        (
            "Flatter minima generalise better",
            f"ρ of trace and gap {boolean_findings.pooled('trace', 0.0)}. Flattening multiplies "
            f"the gap by {sam[128]} with 128 examples, and by {sam[256]} with 256",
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
            "rises to "
            + sweep("test_accuracy", with_interval=False, arm="equivariant", fraction=0.0),
            "**Disagrees** by our thresholds: the late rise is too small in all nine runs",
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
    parts = partial(contrast_of, "transfer-parts", baseline="arm=EU", arm="EUB")
    blocks = partial(contrast_of, "transfer-blocks", baseline="arm=scratch")
    return [
        (
            "B on top of E and U, at one layer: early accuracy +0.055, and confirmation "
            "617 ± 129 steps sooner",
            f"early accuracy {parts('early_accuracy')}; confirmation {parts('confirmation_step')}",
            "**Agrees** on confirmation. Early accuracy is higher in all eight seeds, but is "
            "**undecided** after the planned correction, which would take 9 seeds",
        ),
        (
            "A full copy of two layers: onset 8.1 times sooner",
            blocks("onset_step", arm="EUB"),
            "**Agrees**",
        ),
        (
            "Without E, two layers are far worse than scratch",
            "with B alone, 2 seeds of 8 reach onset, against 7; the area under the accuracy "
            f"changes by {blocks('integral', arm='B')}",
            "**Agrees** that B alone is worse",
        ),
        *relapse(),
        *conjugation(),
    ]


def relapse() -> list[Claim]:
    drawdown = partial(figure_of, "relapse", "drawdown")
    change = partial(contrast_of, "relapse", "drawdown", "arm=continued", ".1%")
    return [
        (
            "Continued AdamW relapses, by 11.9% to 80.6%",
            f"{drawdown(arm='continued')} at three layers",
            "**Agrees** that three layers relapse. Ours, in minibatches, fall further",
        ),
        (
            "Pinning ever more of three layers cuts that: 76.0%, 31.3%, 0.32%, 0.04%",
            ", ".join(
                drawdown(with_interval=False, arm=arm)
                for arm in ("continued", "pin 0", "pin 1", "pin 2")
            ),
            "The trend **agrees**, but we need about one block more. Ours freeze nothing, then E "
            "and U, then one and two blocks as well; the paper's four may differ",
        ),
        (
            "A closed-loop rate holds it to 0.12% at most",
            "at most 0.03% once it is on. Against continued training, the drawdown changes by "
            + change(arm="closed loop"),
            "**Agrees**, but a fixed small rate does as well",
        ),
    ]


def conjugation() -> list[Claim]:
    wide = "aba, wide"
    accuracy = partial(figure_of, "conjugation-long", "test_accuracy")
    in_class = partial(figure_of, "conjugation-long", "test_in_class", ".2%", False)
    onset = partial(contrast_of, "conjugation-long", "onset_step")
    gain = partial(contrast_of, "conjugation-long", "test_accuracy", style=".1%")
    return [
        (
            "Conjugation in S5 from `[a, b]` stalls at 34.5% ± 6.2%, within b's class",
            f"{accuracy(arm='ab, narrow')} at width 64, and {accuracy(arm='ab, wide')} at 128, "
            f"with {in_class(arm='ab, wide')} in b's class",
            "The shortcut **agrees**, and the stall **disagrees**. Ours have one layer",
        ),
        (
            "From `[a, b, a]`, and wider than the group: 98.0% ± 1.0%, but 80.1% at equal size",
            f"{accuracy(arm=wide)}, and {accuracy(arm=f'{wide}, equal size')} at equal size, "
            f"where onset is {onset(f'arm={wide}', arm=f'{wide}, equal size')}",
            "The first level **agrees**. Equal size is slower, but that it ends lower is "
            "**undecided**, and would take 11 seeds",
        ),
        (
            "There a donor brings onset 3.2 times sooner",
            onset(f"arm={wide}, scratch", arm=wide),
            "**Undecided**: we find no gain, at one layer and half of the paper's width, but the "
            "interval holds 3.2. It would take 12 seeds",
        ),
        (
            "There the closed loop ends above a small rate: 87.1% against 81.7%",
            gain(f"arm={wide}, small rate", arm=f"{wide}, closed loop"),
            "**Undecided**: the same direction, but it would take 11 seeds",
        ),
    ]
