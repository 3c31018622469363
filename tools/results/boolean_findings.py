"""The tables of boolean.md that set one figure against another."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd
from cells import Row, contrast_of, saved
from scipy import stats

from interp.statistics import over_seeds

LEARNED = 0.05
"""The test loss under which a function counts as learned."""
PREDICTORS = {"trace": "trace", "squared_norm": "squared norm", "paper_bound": "paper's bound"}
RESAMPLES = 9999


def _mean_rho(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Spearman's ρ over the last axis, of functions, averaged over the sample sizes before it."""
    ranks = (stats.rankdata(values, axis=-1) for values in (first, second))
    return stats.pearsonr(*ranks, axis=-1).statistic.mean(-1)


def _grids(column: str, sam: float) -> list[pd.DataFrame]:
    """The gap and `column`, with a row for each sample size and a column for each function."""
    runs = saved("boolean-gap").query("`train.sam` == @sam")
    return [
        runs.pivot(index="task.examples", columns="seed", values=name)
        for name in ("generalisation_gap", column)
    ]


def _by_size(column: str, sam: float) -> Row:
    gaps, values = _grids(column, sam)
    rhos = gaps.corrwith(values, axis=1, method="spearman")
    return {f"{size} examples": f"{rho:.2f}" for size, rho in rhos.items()}


def pooled(column: str, sam: float) -> str:
    """The mean ρ of the gap with `column`, with the p of a permutation test.

    A function comes at every sample size, so whole functions are permuted.
    """
    gaps, values = (grid.to_numpy() for grid in _grids(column, sam))
    functions = np.tile(np.arange(gaps.shape[1]), (RESAMPLES, 1))
    shuffled = np.random.default_rng(0).permuted(functions, axis=1)
    rho = float(_mean_rho(gaps, values))
    null = _mean_rho(gaps[None], values[:, shuffled].swapaxes(0, 1))
    p = (1 + np.sum(np.abs(null) >= abs(rho))) / (1 + RESAMPLES)
    return f"{rho:.2f}, p {p:.1g}"


def correlations() -> list[Row]:
    return [
        {"ρ of the gap with": name, "training": training}
        | _by_size(column, sam)
        | {"their mean": pooled(column, sam)}
        for column, name in PREDICTORS.items()
        for sam, training in ((0.0, "plain"), (0.05, "SAM"))
    ]


def flattened() -> list[Row]:
    """What sharpness-aware training does to the trace and the gap of the same function."""
    (gaps, traces), (sam_gaps, sam_traces) = (_grids("trace", sam) for sam in (0.0, 0.05))
    change = partial(contrast_of, "boolean-gap", "generalisation_gap", "train.sam=0.0", ".3f")
    return [
        {
            "examples": size,
            "trace, as a factor": _factor(sam_traces.loc[size] / traces.loc[size]),
            "plain gap": f"{gaps.loc[size].mean():.3f}",
            "its change": change(examples=size),
            "as a factor": _factor(sam_gaps.loc[size] / gaps.loc[size]),
        }
        for size in gaps.index
    ]


def times_the_trained(kind: str, column: str, indicator: bool) -> str:
    """The construction's figure over the trained model's."""
    runs = saved("boolean-indicator").query("`task.indicator` == @indicator")
    return _factor(runs[f"{kind}_{column}"] / runs[column])


def _factor(ratios: pd.Series) -> str:
    """The median ratio, with the sign test's interval."""
    ends = over_seeds.median(ratios.tolist())
    return "{} [{}, {}]".format(*(f"{float(f'{end:.2g}'):,g}" for end in ends))


def construction() -> list[Row]:
    return [
        {"χ": chi, "construction": f"`{kind}`"}
        | {name: times_the_trained(kind, column, indicator) for column, name in PREDICTORS.items()}
        for indicator, chi in ((False, "±1"), (True, "1 or 0"))
        for kind in ("rough", "built")
    ]


def learned() -> list[Row]:
    """For each degree and sparsity: how many functions are learned, and their mean trace."""

    def cell(runs: pd.DataFrame) -> str:
        traces = runs.trace[runs.test_loss < LEARNED]
        return f"{len(traces)}/{len(runs)}" + (f", {traces.mean():.0f}" if len(traces) else "")

    return [
        {"degree": degree}
        | {f"sparsity {n}": cell(own) for n, own in runs.groupby("task.sparsity")}
        for degree, runs in saved("boolean").groupby("task.degree")
    ]


def growth() -> tuple[str, str]:
    """The factors by which the trace grows with one more degree, and with twice the terms.

    They come from one least-squares fit to its logarithm, over the learned functions. The study's
    three seeds are too few for an interval.
    """
    runs = saved("boolean").query("test_loss < @LEARNED")
    causes = np.c_[runs["task.degree"], np.log2(runs["task.sparsity"]), np.ones(len(runs))]
    degree, terms, _ = np.exp(np.linalg.lstsq(causes, np.log(runs.trace))[0])
    return f"{degree:.2f}×", f"{terms:.2f}×"


def growth_factors() -> list[Row]:
    changes = ("one more degree", "twice as many terms")
    return [
        {"change to the function": change, "factor on the trace": factor}
        for change, factor in zip(changes, growth(), strict=True)
    ]


def bound_holds() -> str:
    """Count the functions of the study `boolean` whose test loss is under the paper's bound."""
    runs = saved("boolean")
    return f"{(runs.test_loss < runs.paper_bound).sum()}/{len(runs)}"
