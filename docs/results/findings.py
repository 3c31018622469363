"""The tables that draw on more than one summary. Their figures come from the CSV files here."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd
from cells import Row, contrast, figure
from scipy import stats

import interp

HERE = Path(__file__).parent
LEARNED = 0.05
"""The test loss under which a Boolean function counts as learned."""


def _of(study: str, arm: str, column: str, style: str = ".1%") -> str:
    (row,) = interp.summarise(HERE / f"{study}.csv").where(arm=arm)
    return figure(row, column, style)


def _against(study: str, arm: str, base: str, measure: str, style: str = ".2f") -> str:
    result = interp.compare(HERE / f"{study}.csv", key="arm", against=base, measures=[measure])
    return contrast(result.where(arm=arm)[0], style)


def _arms(study: str, start: str) -> list[str]:
    return [arm for arm in pd.read_csv(HERE / f"{study}.csv").arm.unique() if arm.startswith(start)]


def recall() -> list[Row]:
    untouched, *others = _arms("induction", "recall")
    speedups = {arm: _against("induction", arm, untouched, "onset_step") for arm in others}
    return [
        {"arm": arm, "onset_step": _of("induction", arm, "onset_step")}
        | {"speed-up": speedups.get(arm, "")}
        | {
            column: _of("induction", arm, column, ".2f")
            for column in ("test_accuracy", "previous_score", "prefix_score")
        }
        for arm in (untouched, *others)
    ]


def repeat() -> list[Row]:
    distances = pd.read_csv(HERE / "induction-distances.csv")

    def favourites(arm: str) -> str:
        counts = distances[distances.arm == arm].distance.value_counts().sort_index()
        return ", ".join(f"{distance} in {seeds}" for distance, seeds in counts.items())

    return [
        {
            "offsets": arm.split()[1],
            "onset_step": _of("induction", arm, "onset_step"),
            "seen offsets": _of("induction", arm, "consistent_token_accuracy", ".2f"),
            "unseen offsets": _of("induction", arm, "adversarial_token_accuracy", ".2f"),
            "prefix_score": _of("induction", arm, "prefix_score", ".2f"),
            "distance, in so many seeds": favourites(arm),
        }
        for arm in _arms("induction", "repeat")
    ]


def transfer() -> list[Row]:
    one, two, three, s5 = "transfer-z113", "transfer-z31", "stability-z31", "conjugation-small"
    wide = "aba, wide"
    pinned = [_of(three, arm, "drawdown") for arm in ("continued", "pin 0", "pin 1", "pin 2")]
    lines = [
        (
            "B on top of E and U (Z113, one layer)",
            "early accuracy +5.46 points; confirmation 617 ± 129 steps sooner",
            f"early accuracy {_against(one, 'EUB', 'EU', 'early_accuracy')}; "
            f"confirmation {_against(one, 'EUB', 'EU', 'confirmation_step')}",
            "**Agrees** in direction on early accuracy. The time is **undecided**. Our early "
            "window and step counts are not the paper's",
        ),
        (
            "full transfer (Z31, two layers)",
            "onset 8.1 times sooner",
            f"onset {_against(two, 'EUB', 'scratch', 'onset_step')}; "
            f"integral {_against(two, 'EUB', 'scratch', 'integral')}",
            "**Agrees** that it helps, by the integral. The time is **undecided**, though its "
            "interval lies under the paper's figure",
        ),
        (
            "leaving out E (Z31, two layers)",
            "far worse than scratch",
            f"integral {_against(two, 'B', 'scratch', 'integral')} for B, and "
            f"{_against(two, 'UB', 'scratch', 'integral')} for U and B",
            "**Undecided**: the same direction, but not significant. At one layer U and B help",
        ),
        (
            "conjugation from `[a, b]` (S5, one layer)",
            "stalls at 34.5% ± 6.2%, within b's class",
            f"{_of(s5, 'ab, narrow', 'test_accuracy')} at width 64, and "
            f"{_of(s5, 'ab, wide', 'test_accuracy')} at 128, with "
            f"{_of(s5, 'ab, wide', 'test_in_class', '.2%')} in b's class",
            "The shortcut **agrees**. The stall **disagrees** at width 128, where three seeds pass "
            "97%, and is **undecided** at 64",
        ),
        (
            "from `[a, b, a]`, wider than the group",
            "98.0% ± 1.0%; 80.1% at equal size",
            f"{_of(s5, wide, 'test_accuracy')}; at equal size "
            f"{_against(s5, f'{wide}, equal size', wide, 'test_accuracy', '.1%')}",
            "The order **agrees**. The levels are **undecided**: ours are still rising",
        ),
        (
            "the same, against scratch",
            "onset 3.2 times sooner",
            _against(s5, wide, f"{wide}, scratch", "onset_step"),
            "**Undecided**: we see no gain, but seeds of both arms never reach onset",
        ),
        (
            "continued AdamW",
            "drawdown 11.9% to 80.6%",
            f"{_of(one, 'EUB', 'drawdown')}, {_of(two, 'EUB', 'drawdown')} and {pinned[0]} at one "
            "layer (Z113), two and three (Z31)",
            "Relapse **agrees** on our deeper models, and is deeper",
        ),
        (
            "pinning longer prefixes (Z31, three layers)",
            "drawdown 76.0%, 31.3%, 0.32%, 0.04%",
            ", ".join(pinned),
            "The trend **agrees**. We take the four to be no pinning, then 0, 1 and 2 blocks",
        ),
        (
            "the closed-loop rate (Z31, three layers)",
            "drawdown 0.00% to 0.12%",
            _of(three, "closed loop", "drawdown"),
            "**Agrees**, as far as 97 validation pairs can tell",
        ),
        (
            "the same, against a small rate (S5, one layer)",
            "87.1% against 81.7%",
            _against(s5, f"{wide}, closed loop", f"{wide}, small rate", "test_accuracy", ".1%"),
            "**Undecided**: the same direction, but not significant",
        ),
    ]
    return [dict(zip(("finding", "the paper", "ours", "verdict"), x, strict=True)) for x in lines]


def construction() -> list[Row]:
    learned = pd.read_csv(HERE / "boolean.csv").query(f"test_loss < {LEARNED}")

    def ratio(kind: str, column: str) -> str:
        ratios = learned[f"{kind}_{column}"] / learned[column]
        ends = (ratios.median(), ratios.min(), ratios.max())
        return "{} ({} to {})".format(*(f"{float(f'{end:.2g}'):,g}" for end in ends))

    return [
        {"construction": f"`{kind}`"}
        | {column: ratio(kind, column) for column in ("trace", "squared_norm", "paper_bound")}
        for kind in ("rough", "built")
    ]


def excluded_loss() -> list[Row]:
    progress, seeds = (
        pd.read_csv(HERE / f"{name}.csv").query("arm == 'Z113'")
        for name in ("grokking-progress", "grokking")
    )
    rows = []
    for seed, steps in progress.groupby("seed"):
        later = steps.loc[steps.excluded_loss.idxmin() :]
        risen = later.query("excluded_loss > 1").iloc[0]
        rows.append(
            {
                "seed": seed,
                "key frequencies": risen.key_irreps,
                "lowest excluded loss": f"{steps.excluded_loss.min():.2f}",
                "next checkpoint with it over 1": f"step {risen.step:,}",
                "held-out accuracy then": f"{risen.held_out_accuracy:.0%}",
                "onset": f"step {seeds.set_index('seed').onset_step[seed]:,.0f}",
            }
        )
    return rows


def circuits() -> list[Row]:
    found = pd.read_csv(HERE / "run42-circuits.csv").dropna(subset="sender")
    return [
        {
            "step": f"{row.step:,}",
            "pairs": row.pairs,
            f"edges, of {row.of:.0f}": f"{row.edges:.0f}",
            "faithfulness on held-out pairs": f"{row.faithfulness:.2f} "
            f"[{row.low:.2f}, {row.high:.2f}]",
            "20 random circuits: mean, best": f"{row.random:.2f}, {row.random_best:.2f}",
        }
        for row in found.drop_duplicates(["step", "pairs"]).itertuples()
    ]


def changed_weights() -> list[Row]:
    swaps = pd.read_csv(HERE / "run42-diff.csv").set_index("component")
    swaps = swaps[~swaps.index.str.match("all|attn")]
    denoised, noised = (swaps.query(f"direction == '{way}'") for way in ("denoise", "noise"))
    columns = {
        "its new weights in the old model give": denoised.effect,
        "its old weights in the new model lose": noised.effect,
        "QK change": noised.qk_change,
        "OV change": noised.ov_change,
    }
    shown = pd.DataFrame(columns).map(lambda x: "" if pd.isna(x) else f"{round(x, 2) + 0:.2f}")
    return shown.reset_index().to_dict("records")


def foretelling() -> list[Row]:
    """Each figure at saturation by its area under the ROC curve, and one test of the best."""
    seeds = pd.read_csv(HERE / "escape.csv").sort_values("seed")
    names = {
        "gradient_cosine": "cosine of the two gradients",
        "gradient_ratio": "ratio of their norms",
        "qk_displacement": "QK displacement since step 0",
        "ov_displacement": "OV displacement since step 0",
        "qk_rho_value": "QK fingerprint of the value",
        "qk_rho_residue-0": "QK fingerprint of parity",
        "ov_rho_value": "OV fingerprint of the value",
        "ov_rho_residue-0": "OV fingerprint of parity",
    }

    def area(half: pd.DataFrame, column: str) -> tuple[float, list[pd.Series]]:
        sides = [half[column][half.onset_step.notna() == escapes] for escapes in (True, False)]
        return _area(*sides), sides

    areas = {column: area(seeds[:60], column)[0] for column in names}
    best, *others = sorted(areas, key=lambda column: -abs(areas[column] - 0.5))
    value, sides = area(seeds[60:], best)
    low, high = stats.bootstrap(
        sides, _area, vectorized=False, n_resamples=2000, random_state=0
    ).confidence_interval
    tested = f"{value:.2f} [{low:.2f}, {high:.2f}], p {stats.mannwhitneyu(*sides).pvalue:.2g}"
    rest = [areas[column] for column in others[1:]]
    lines = [
        (names[best], f"{areas[best]:.2f}", tested),
        (names[others[0]], f"{areas[others[0]]:.2f}", ""),
        (
            "the other six: conflict, displacements, fingerprints",
            f"{min(rest):.2f} to {max(rest):.2f}",
            "",
        ),
    ]
    return [
        dict(zip(("figure at saturation", "first 60 seeds", "other 60"), x, strict=True))
        for x in lines
    ]


def _area(above: pd.Series, below: pd.Series) -> float:
    return float((np.sign(np.subtract.outer(np.asarray(above), np.asarray(below))).mean() + 1) / 2)


def same_circuit() -> list[Row]:
    rows = []
    for task, name in (("parity", "`max-parity`"), ("recall", "`recall`")):
        kinds, tried = (
            pd.read_csv(HERE / f"same-circuit-{task}-{view}.csv") for view in ("kinds", "transfer")
        )
        tried = tried[tried.a != "consensus"]
        rows.append(
            {
                "task": name,
                "seeds": len(kinds),
                "seeds of each kind": ", ".join(map(str, kinds.groupby("kind").size())),
                "overlap of two seeds": _over_pairs(tried, "overlap"),
                "floor, ceiling": f"{tried['floor'].mean():.2f}, {tried.ceiling.mean():.2f}",
                "faithfulness in another seed": _over_pairs(tried, "faithfulness"),
                "in its own": f"{tried.own.mean():.2f}",
            }
        )
    return rows


def _over_pairs(pairs: pd.DataFrame, column: str) -> str:
    """Pairs share their seeds, so the interval is the jackknife's, which leaves out one seed."""
    runs = pairs.b.unique()
    without = np.array([pairs[column][(pairs.a != run) & (pairs.b != run)].mean() for run in runs])
    reach = stats.t.ppf(0.975, len(runs) - 1) * np.sqrt((len(runs) - 1) * without.var())
    return f"{pairs[column].mean():.2f} ± {reach:.2f}"


def descent() -> list[Row]:
    seeds = pd.read_csv(HERE / "same-circuit-descent.csv")

    def mean(values: pd.Series) -> str:
        return f"{values.mean():.2f} ± {stats.t.ppf(0.975, len(values) - 1) * values.sem():.2f}"

    same = stats.binomtest(int((seeds.shortcut_head == seeds.rule_head).sum()), len(seeds))
    lines = [
        (
            "overlap of the two circuits",
            mean(seeds.overlap),
            f"floor {seeds['floor'].mean():.2f}, ceiling {seeds.ceiling.mean():.2f}",
        ),
        (
            "share of the rule's gap that the shortcut's circuit keeps",
            mean(seeds.faithfulness),
            "0.9 for the rule's own",
        ),
        (
            "seeds whose main head of layer 0 is the same for both",
            f"{same.k} of {same.n}",
            f"half by chance, p {same.pvalue:.2g}",
        ),
        (
            "effect of layer 0's patterns: shortcut, then rule",
            f"{mean(seeds.shortcut_pattern)}, {mean(seeds.rule_pattern)}",
            "",
        ),
        (
            "effect of its values: the same",
            f"{mean(seeds.shortcut_values)}, {mean(seeds.rule_values)}",
            "",
        ),
    ]
    return [dict(zip(("figure", "over seeds", "beside"), line, strict=True)) for line in lines]
