"""Every claim of the four papers, with our verdict and the one figure that it mainly rests on."""

from __future__ import annotations

from functools import partial

import boolean_findings
from cells import Row, contrast_of, figure_of


def _claim(claim: str, verdict: str, measured: str, figure: str) -> Row:
    return {
        "the paper's claim": claim,
        "verdict": f"**{verdict}**",
        "what we measured": measured,
        "figure": figure,
    }


def _without_p(contrast: str) -> str:
    return contrast.partition(", p ")[0]


def _difference(study: str, measure: str, baseline: str, style: str = ".2f", **cell: object) -> str:
    return _without_p(contrast_of(study, measure, baseline, style, **cell))


def _mean(study: str, column: str, style: str = ".1%", **cell: object) -> str:
    return figure_of(study, column, style, with_interval=False, **cell)


def shortcuts() -> list[Row]:
    ever = partial(figure_of, column="ever")
    return [
        _claim(
            "A more reliable shortcut helps a two-layer model find the rule",
            "Agrees at our default settings",
            "gain in the share of seeds that find the rule",
            _difference("imbalance", "ever", "task.ratio=0.5", ratio=0.9, layers=2),
        ),
        _claim(
            "A one-layer model stays trapped on the shortcut",
            "Agrees at our default settings",
            "seeds that find the rule",
            ever("imbalance", layers=1, ratio=0.9),
        ),
        _claim(
            "With a weight decay of 0.4, most seeds succeed, and many then relapse",
            "Agrees, if brief relapses count",
            "seeds that succeed, all of which relapse",
            ever("imbalance-decay", layers=2, ratio=0.9),
        ),
        _claim(
            "On the modulo-3 tasks, a shortcut that is reliably wrong helps too",
            "Agrees",
            "gain in the share of seeds, on `max-mod3` at a ratio of 0.1",
            _difference("modulo-3", "ever", "task.ratio=0.3333", name="max-mod3", ratio=0.1),
        ),
        _claim(
            "Examples that contradict the shortcut have 9 to 17 times the others' gradient",
            "Disagrees slightly",
            "mean ratio of the gradients' norms",
            _mean("imbalance", "gradient_ratio", ".1f", layers=2, ratio=0.9),
        ),
        _claim(
            "The conflict between those two gradients leads to the rule",
            "Agrees in part",
            "change in the share that succeed, if the conflict is removed",
            _difference("pathway", "ever", "arm=untouched", arm="project minority"),
        ),
    ]


def boolean() -> list[Row]:
    times = partial(boolean_findings.times_the_trained, "rough", indicator=True)
    return [
        _claim(
            "Functions with few terms of low degree allow flat minima",
            "Undecided",
            "growth of the Hessian's trace with each degree",
            boolean_findings.growth()[0],
        ),
        _claim(
            "Flatter minima generalise better",
            "Agrees as a prediction",
            "rank correlation of the trace and the generalisation gap",
            _without_p(boolean_findings.pooled("trace", 0.0)),
        ),
        _claim(
            "The hand-built transformer is about 100 times sharper than a trained one",
            "Disagrees in size",
            "ratio of their Hessians' traces, at the paper's attention logit",
            times("trace"),
        ),
        _claim(
            "The hand-built transformer has about 100 times the norm of a trained one",
            "Disagrees",
            "ratio of their squared norms, at that logit",
            times("squared_norm"),
        ),
        _claim(
            "The paper's PAC-Bayes bound lies above the test loss",
            "Agrees at the paper's sample size",
            "functions for which it does",
            boolean_findings.bound_holds(),
        ),
        _claim(
            "A chain of thought helps with parities of high degree",
            "Agrees",
            "gain in the share of seeds, at degree 12",
            _difference("chain-of-thought", "ever", "task.chain=False", degree=12),
        ),
        _claim("Degree and sparsity can be estimated from queries", "Not studied", "", ""),
    ]


def subclasses() -> list[Row]:
    full = partial(figure_of, "subclass-causes", "full")
    return [
        _claim(
            "Making some subclasses rare in training brings a late rise in test accuracy",
            "Agrees",
            "seeds that grok",
            full(arm="thinned"),
        ),
        _claim(
            "The shift between training and test data causes that rise",
            "Disagrees",
            "seeds that grok with no shift",
            full(arm="balanced 40"),
        ),
        _claim(
            "The rise also comes on the `equivariant` data",
            "Disagrees, by our thresholds",
            "seeds that grok",
            figure_of("subclass-shift", "full", arm="equivariant", fraction=0.01),
        ),
        _claim(
            "The rise also comes in a transformer",
            "Agrees in part",
            "seeds with a late rise that stops short",
            figure_of("subclass-controls", "partial", arm="transformer"),
        ),
    ]


def transfer() -> list[Row]:
    blocks = partial(_difference, "transfer-blocks", baseline="arm=scratch")
    drawdown = partial(_mean, "relapse", "drawdown")
    return [
        _claim(
            "At one layer, copying a donor's blocks adds to copying its embedding and read-out",
            "Agrees",
            "speed-up in reaching a steady 95%",
            _difference("transfer-parts", "confirmation_step", "arm=EU", arm="EUB"),
        ),
        _claim(
            "A full copy of a two-layer donor learns 8.1 times sooner",
            "Agrees",
            "speed-up in reaching 90%",
            blocks("onset_step", arm="EUB"),
        ),
        _claim(
            "Copying two layers without the embedding is worse than copying nothing",
            "Agrees in part",
            "change in mean accuracy, if only the blocks are copied",
            blocks("integral", arm="B"),
        ),
        _claim(
            "If training goes on after the task is learned, accuracy relapses",
            "Agrees",
            "mean of the largest fall in accuracy, with three layers",
            drawdown(arm="continued"),
        ),
        _claim(
            "Freezing more of the model reduces that relapse",
            "Agrees in direction",
            "that fall, with two of three blocks frozen",
            drawdown(arm="pin 2"),
        ),
        _claim(
            "A learning rate that falls as accuracy rises prevents the relapse",
            "Agrees",
            "that fall, with such a rate",
            drawdown(arm="closed loop"),
        ),
        *_conjugation(),
    ]


def _conjugation() -> list[Row]:
    wide = "aba, wide"
    accuracy = partial(_mean, "conjugation-long", "test_accuracy")
    difference = partial(_difference, "conjugation-long")
    return [
        _claim(
            "Conjugation in S5 stalls at 34.5% if the input is `[a, b]`",
            "Disagrees",
            "mean test accuracy, with one layer of width 128",
            accuracy(arm="ab, wide"),
        ),
        _claim(
            "With the input `[a, b, a]`, a model wider than the group reaches 98%",
            "Agrees",
            "mean test accuracy",
            accuracy(arm=wide),
        ),
        _claim(
            "A model of that width with fewer parameters reaches only 80%",
            "Undecided",
            "change in test accuracy",
            difference("test_accuracy", f"arm={wide}", ".1%", arm=f"{wide}, equal size"),
        ),
        _claim(
            "On conjugation, a copy of a donor learns 3.2 times sooner",
            "Undecided",
            "speed-up in reaching 90%",
            difference("onset_step", f"arm={wide}, scratch", arm=wide),
        ),
        _claim(
            "On conjugation, a rate that follows accuracy beats a fixed small rate",
            "Undecided",
            "gain in test accuracy",
            difference(
                "test_accuracy", f"arm={wide}, small rate", ".1%", arm=f"{wide}, closed loop"
            ),
        ),
    ]
