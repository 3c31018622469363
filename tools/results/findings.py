"""The tables that draw on more than one summary. Their figures come from the saved CSV files."""

from __future__ import annotations

import pandas as pd
from cells import Row, contrast_of, figure_of, interval, saved

from interp.statistics import over_seeds


def _arms(study: str, start: str) -> list[str]:
    return [arm for arm in saved(study).arm.unique() if arm.startswith(start)]


def recall() -> list[Row]:
    untouched, *others = _arms("induction", "recall")
    speedups = {
        arm: contrast_of("induction", "onset_step", f"arm={untouched}", arm=arm) for arm in others
    }
    return [
        {"arm": arm, "onset_step": figure_of("induction", "onset_step", arm=arm)}
        | {"speed-up": speedups.get(arm, "")}
        | {
            column: figure_of("induction", column, ".2f", arm=arm)
            for column in ("test_accuracy", "previous_score", "prefix_score")
        }
        for arm in (untouched, *others)
    ]


def repeat() -> list[Row]:
    distances = saved("induction-distances")

    def favourites(arm: str) -> str:
        counts = distances[distances.arm == arm].distance.value_counts().sort_index()
        return ", ".join(f"{distance} in {seeds}" for distance, seeds in counts.items())

    return [
        {
            "offsets": arm.split()[1],
            "onset_step": figure_of("induction", "onset_step", arm=arm),
            "seen offsets": figure_of("induction", "consistent_token_accuracy", ".2f", arm=arm),
            "unseen offsets": figure_of("induction", "adversarial_token_accuracy", ".2f", arm=arm),
            "prefix_score": figure_of("induction", "prefix_score", ".2f", arm=arm),
            "distance, in so many seeds": favourites(arm),
        }
        for arm in _arms("induction", "repeat")
    ]


def regions() -> list[Row]:
    """Gains in `ever` over r = 0.5. The decays share their seeds, so each seed counts once."""
    by = ["model.init_scale", "model.layers", "seed"]
    shares = saved("imbalance-map").pivot_table("ever", by, "task.ratio")

    def gain(seeds: pd.DataFrame, ratio: float) -> str:
        mean, *ends = over_seeds.bounded_mean((seeds[ratio] - seeds[0.5]).tolist(), -1, 1)
        return f"{mean:+z.2f}{interval(*ends, '.2f')}"

    return [
        {"init scale": scale, "layers": layers, "balanced": f"{seeds[0.5].mean():.2f}"}
        | {f"gain at r = {ratio}": gain(seeds, ratio) for ratio in (0.7, 0.9)}
        for (scale, layers), seeds in shares.groupby(by[:2])
    ]


def forecast() -> list[Row]:
    study = "imbalance-forecast"
    return [
        setting
        | {
            "balanced": figure_of(study, "ever", ratio=0.5, **setting),
            "imbalanced": figure_of(study, "ever", ratio=0.9, **setting),
            "difference": contrast_of(study, "ever", "task.ratio=0.5", **setting),
        }
        for setting in ({"layers": n, "init_scale": s} for n in (1, 2) for s in (0.01, 0.08))
    ]


def modulo_3() -> list[Row]:
    return [
        {"ratio": ratio}
        | {
            f"`{task}`": contrast_of(
                "modulo-3", "ever", "task.ratio=0.3333", name=task, ratio=ratio
            )
            for task in ("max-mod3", "first-mod3")
        }
        for ratio in (0.05, 0.1, 0.2, 0.5, 0.7, 0.9)
    ]


def excluded_loss() -> list[Row]:
    progress, seeds = (
        saved(name).query("arm == 'Z113'") for name in ("grokking-progress", "grokking")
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
    found = saved("run42-circuits").dropna(subset="sender")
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
    swaps = saved("run42-diff").set_index("component")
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


def optimiser_rates() -> list[Row]:
    """For each optimiser, the tuning runs that reach onset at each rate, and their integral."""
    seeds = saved("optimiser-rates")
    cells = seeds.groupby(["train.lr", "arm"]).apply(
        lambda own: f"{own.onset_step.notna().sum()}/{len(own)}, {own.integral.mean():.3f}"
    )
    table = cells.unstack(fill_value="")[["adamw", "sgd", "muon"]]
    return [{"rate": f"{rate:.5f}".rstrip("0")} | dict(row) for rate, row in table.iterrows()]


def optimiser_likeness() -> list[Row]:
    def arm(cell: str) -> str:
        return cell.removeprefix("arm=").partition(",task")[0]

    return [
        {"one": arm(row.a), "other": arm(row.b), "within": f"{row.within:.2f}"}
        | {"between": f"{row.between:.2f}", "Holm's p": f"{row.p_holm:.2g}"}
        for row in saved("optimisers-cells").itertuples()
    ]
