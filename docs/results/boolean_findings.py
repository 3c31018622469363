"""The tables of boolean.md that set one figure against another."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd
from cells import Row, contrast_of, saved
from scipy import stats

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
    """The mean ρ of the gap with `column`, with its interval and p.

    A function comes at every sample size, so whole functions are resampled, and permuted.
    """
    gaps, values = (grid.to_numpy() for grid in _grids(column, sam))
    functions = np.tile(np.arange(gaps.shape[1]), (RESAMPLES, 1))
    random = np.random.default_rng(0)
    drawn, shuffled = (
        random.choice(functions[0], functions.shape),
        random.permuted(functions, axis=1),
    )
    rho = float(_mean_rho(gaps, values))
    resampled = _mean_rho(*(one[:, drawn].swapaxes(0, 1) for one in (gaps, values)))
    null = _mean_rho(gaps[None], values[:, shuffled].swapaxes(0, 1))
    p = (1 + np.sum(np.abs(null) >= abs(rho))) / (1 + RESAMPLES)
    low, high = np.quantile(resampled, [0.025, 0.975])
    return f"{rho:.2f} [{low:.2f}, {high:.2f}], p {p:.1g}"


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
    """A geometric mean, with Student's interval."""
    logs = np.log(ratios)
    ends = np.exp([logs.mean(), *stats.ttest_1samp(logs, 0).confidence_interval()])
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

    They come from one least-squares fit to its logarithm, over the learned functions.
    """
    runs = saved("boolean").query("test_loss < @LEARNED")
    causes = np.c_[runs["task.degree"], np.log2(runs["task.sparsity"]), np.ones(len(runs))]
    slopes, (residual,), *_ = np.linalg.lstsq(causes, np.log(runs.trace))
    spare = len(runs) - causes.shape[1]
    errors = np.sqrt(residual / spare * np.diag(np.linalg.inv(causes.T @ causes)))
    factors = np.exp([slopes, *stats.t.interval(0.95, spare, slopes, errors)]).T
    degree, terms, _ = ("{:.2f}× [{:.2f}, {:.2f}]".format(*factor) for factor in factors)
    return degree, terms
