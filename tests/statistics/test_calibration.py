"""Every interval and test against its nominal level, at the smallest size that gets one."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy import stats

from interp.models.sites import Site
from interp.probes.causal.ablation import Ablation
from interp.probes.causal.effects import effects
from interp.probes.causal.patching import patched_margins
from interp.probes.causal.trials import Trials
from interp.probes.representations.linear import cross_validated
from interp.probes.spectra.degrees import estimated_weights
from interp.probes.subject import Subject
from interp.statistics import intervals, over_seeds
from interp.statistics.ranks import spearman, spearman_null
from interp.tasks.boolean import evaluate_terms

pytestmark = pytest.mark.slow

FEWEST = intervals.FEWEST_EXAMPLES
RATES = np.linspace(0.02, 0.98, 25)
SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(size=size),
    "all or nothing": lambda rng, size: (rng.random(size) < 0.5) + rng.normal(0, 0.01, size),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def outcomes(successes, trials):
    return [True] * successes + [False] * (trials - successes)


def holds(interval, truth):
    """An interval with an undefined end holds nothing."""
    return interval[-2] <= truth <= interval[-1]


def width(estimates):
    return np.mean([one[-1] - one[-2] for one in estimates])


@pytest.mark.parametrize("seeds", [1, 3, 5])
def test_rates_and_their_differences(seeds):
    """Counts are discrete, so coverage is summed exactly, and averaged over the true rates."""
    counts = range(seeds + 1)
    chances = {rate: stats.binom.pmf(counts, seeds, rate) for rate in RATES}
    alone = [over_seeds.wilson(k, seeds) for k in counts]
    covered = [chances[rate] @ [holds(one, rate) for one in alone] for rate in RATES]
    assert np.mean(covered) >= 0.945 and min(covered) > 0.8

    tables = [(outcomes(a, seeds), outcomes(b, seeds)) for a in counts for b in counts]
    apart = [over_seeds.newcombe(*table) for table in tables]
    covered = [
        np.outer(chances[a], chances[b]).ravel() @ [holds(one, a - b) for one in apart]
        for a, b in itertools.product(RATES, RATES)
    ]
    assert np.mean(covered) >= 0.945
    assert all(-1 <= low <= value <= high <= 1 and low < high for value, low, high in apart)
    rejected = [over_seeds.fisher(*table) <= 0.05 for table in tables]
    assert all(np.outer(chance, chance).ravel() @ rejected <= 0.05 for chance in chances.values())


@pytest.mark.parametrize("shape", SHAPES)
def test_means_and_paired_differences(rng, shape):
    draws = SHAPES[shape](rng, (1500, 2, over_seeds.FEWEST_FOR_MEANS))
    differences = draws[:, 0] - draws[:, 1]
    assert 0.01 < np.mean([over_seeds.paired_test(one) <= 0.05 for one in differences]) < 0.06
    means = [over_seeds.mean_interval(one) for one in differences]
    assert 0.94 < np.mean([holds(one, 0) for one in means]) < 0.99
    assert width(means) < 5 * differences.std()
    speedups = [over_seeds.ratio_interval(np.exp(one.T)) for one in draws[:500]]
    assert 0.93 < np.mean([holds(one, 1) for one in speedups]) < 1


@pytest.mark.parametrize(
    ("rate", "coverages"), [(0.5, [0.75, 0.93, 0.94, 0.96]), (0.2, [0.48, 0.67, 0.88, 0.91])]
)
def test_a_paired_mean_falls_short_where_only_one_arm_is_all_or_nothing(rng, rate, coverages):
    """docs/studies.md quotes these figures. The other arm is steady, at the same mean."""
    for seeds, expected in zip((3, 5, 10, 20), coverages, strict=True):
        noise = rng.normal(0, 0.01, (2, 2000, seeds))
        differences = (rng.random((2000, seeds)) < rate) + noise[0] - (rate + noise[1])
        covered = np.mean([holds(over_seeds.mean_interval(one), 0) for one in differences])
        assert covered == pytest.approx(expected, abs=0.03)


def test_one_cells_mean_holds_only_where_seeds_scatter_around_one_value(rng):
    """docs/studies.md quotes the last two figures."""

    def coverage(shape, truth):
        draws = SHAPES[shape](rng, (1500, over_seeds.FEWEST_FOR_MEANS))
        return np.mean([holds(over_seeds.mean_interval(one), truth) for one in draws])

    assert coverage("normal", 0) == pytest.approx(0.95, abs=0.015)
    assert coverage("all or nothing", 0.5) == pytest.approx(0.75, abs=0.03)
    assert coverage("skewed", np.exp(0.5)) == pytest.approx(0.83, abs=0.03)


@pytest.mark.parametrize("budget", [0.9, 2, 99])
def test_the_median_time(rng, budget):
    def times(count):
        return [(t if t <= budget else None, budget) for t in rng.exponential(size=count)]

    found = [over_seeds.median_time(times(over_seeds.FEWEST_FOR_MEDIANS)) for _ in range(400)]
    # An end that lies past the end of watching is undefined, and claims nothing.
    assert np.mean([not (low > np.log(2) or high < np.log(2)) for _, low, high in found]) >= 0.95
    assert np.mean([np.isfinite(low) for _, low, _ in found]) > 0.9
    assert np.isnan(over_seeds.median_time(times(over_seeds.FEWEST_FOR_MEDIANS - 1))[1:]).all()


@pytest.mark.parametrize(("seeds", "budgets"), [(4, (99, 99)), (5, (1.5, 1.5)), (5, (1, 3))])
def test_the_log_rank_test(rng, seeds, budgets):
    def times(budget):
        return [(t if t <= budget else None, budget) for t in rng.exponential(size=seeds).round(1)]

    p = np.array([over_seeds.log_rank(*map(times, budgets)) for _ in range(400)])
    assert np.mean(p <= 0.05) < 0.06 and np.mean(p <= 0.5) > 0.25


def test_patching_effects_of_a_real_model(run42, rng):
    """Against each effect on all 512 pairs. A few pairs carry most of some of these."""
    covered = []
    for step, kind in ((256, "shortcut"), (1056, "rule"), (2000, "rule")):
        model, sites = run42.load(step).model, Site.parse_several("0.0,0.1,1.0,1.1")
        trials = Trials.of_sites(sites, lambda site: site)
        corrupt, clean = patched_margins(model, trials, run42.pairs(kind)).double().numpy()

        def rows(chosen, corrupt=corrupt, clean=clean):
            runs = (clean[0, chosen], corrupt[0, chosen], corrupt[1:, chosen], clean[1:, chosen])
            return [vars(effect) for both in effects([].append, *runs) for effect in both]

        truths = [row["effect"] for row in rows(slice(None))]
        samples = [rows(rng.integers(512, size=FEWEST)) for _ in range(200)]
        hits = [
            [row["low"] <= truth <= row["high"] for row, truth in zip(one, truths, strict=True)]
            for one in samples
        ]
        covered += list(np.mean(hits, axis=0))
    assert 0.95 <= np.mean(covered) < 0.985 and min(covered) > 0.88


def test_an_effects_interval_is_no_wider_than_it_must_be_and_flags_nothing_by_chance(rng):
    rows = []
    for _ in range(600):
        corrupt, gaps = rng.normal(0, 2, FEWEST), rng.normal(3, 2, FEWEST)
        moved = rng.normal(1.2, 2, (2, 1, FEWEST))
        runs = (corrupt + gaps, corrupt, corrupt + moved[0], corrupt + gaps - moved[1])
        rows.append(vars(effects([].append, *runs)[0][0]))
    for low, high, truth in (("low", "high", 0.4), ("gap_low", "gap_high", 3)):
        assert 0.94 <= np.mean([row[low] <= truth <= row[high] for row in rows]) <= 0.975
    assert np.mean([row["disagree"] for row in rows]) <= 0.06


@pytest.mark.parametrize("metric", ["logit-diff", "loss", "kl", "accuracy"])
def test_ablation_of_a_real_model(run42, rng, metric):
    """Each sample is ablated afresh, so that its donors come from within it."""
    probe, subject = Ablation(metric=metric), Subject(run42, 2000)
    data = run42.data("train")

    def estimates(rows):
        found = probe.model_copy(update={"data": data[rows]}).measure(subject)
        changes = [(row.change, row.change_low, row.change_high) for row in found]
        return [(row.ablated, row.low, row.high) for row in found] + changes

    truths = [value for value, _, _ in estimates(slice(None))]
    samples = [estimates(torch.from_numpy(rng.integers(4096, size=FEWEST))) for _ in range(120)]
    hits = [
        [low <= t <= high for (_, low, high), t in zip(s, truths, strict=True)] for s in samples
    ]
    assert np.mean(hits) >= 0.93


def test_accuracies_near_certainty(rng):
    for lost in (0.01, 0.05, 0.2):
        wrong = (rng.random((1000, FEWEST)) < lost).astype(float)
        shares = [intervals.share(1 - one) for one in wrong]
        changes = [intervals.share_change(-one) for one in wrong]
        for estimates, truth in ((shares, 1 - lost), (changes, -lost)):
            assert np.mean([holds(one, truth) for one in estimates]) > 0.92
            assert width(estimates) < 0.2 + lost


def test_fewer_examples_get_no_interval_and_a_note():
    notes, gaps = [], np.linspace(2, 3, FEWEST - 1)
    row = vars(effects(notes.append, gaps, 0 * gaps, gaps[None] / 2, gaps[None] / 2)[0][0])
    assert row["effect"] == 0.5 and np.isnan([row["low"], row["gap_high"]]).all()
    assert notes == [intervals.TOO_FEW]


def test_the_null_of_rho_with_the_fewest_permutations(rng):
    feature = np.arange(12.0)
    passed = [
        abs(spearman(row, feature)) > spearman_null(row, feature, 20, seed)
        for seed, row in enumerate(rng.normal(size=(1500, 1, 12)))
    ]
    assert 0.03 < np.mean(passed) < 0.06


@pytest.mark.parametrize("classes", [True, False])
def test_a_linear_probes_standard_error(rng, classes):
    readings = []
    for x in rng.normal(size=(60, FEWEST, 4)):
        y = x[:, 0] + 0.7 * rng.normal(size=len(x))
        readings.append(cross_validated(x, (y > 0).astype(int) if classes else y, 0))
    centre = np.mean([reading.score for reading in readings])
    assert np.mean([abs(one.score - centre) < 2 * one.error for one in readings]) > 0.9
    assert np.mean([one.error for one in readings]) < 2 * np.std([one.score for one in readings])


def test_weights_by_degree_with_the_fewest_queries(rng):
    terms = {(0,): 0.5, (1, 2): -0.6, (0, 3, 4): 0.4, tuple(range(7)): 0.3, (): 0.2}
    truths = [sum(c * c for s, c in terms.items() if len(s) == degree) for degree in range(9)]

    def function(bits):
        return evaluate_terms(terms, bits).double().numpy()

    samples = torch.from_numpy(rng.integers(2, size=(40, 64, 8)))
    fits = [estimated_weights(function, inputs, rng) for inputs in samples]
    assert np.mean([all(map(holds, weights, truths)) for weights in fits]) >= 0.95
    assert 0 < np.mean([width(weights) for weights in fits]) < 0.75 * sum(truths)


@pytest.mark.parametrize("queries", [64, 256])
def test_weights_by_degree_of_a_function_with_one_rare_value(rng, queries):
    """The AND of 8 bits, as ±1. Most samples never see it change."""
    truths = [(1 - 2 / 256) ** 2] + [math.comb(8, k) * (2 / 256) ** 2 for k in range(1, 9)]
    samples = torch.from_numpy(rng.integers(2, size=(40, queries, 8)))
    fits = [estimated_weights(lambda x: 1 - 2.0 * x.prod(1).numpy(), one, rng) for one in samples]
    assert np.mean([all(map(holds, weights, truths)) for weights in fits]) >= 0.95
    assert all(0 < width(weights) < 20 / queries for weights in fits)


def test_a_function_that_is_zero_on_every_query_has_no_weights(rng):
    inputs = torch.from_numpy(rng.integers(2, size=(64, 8)))
    assert np.isnan(estimated_weights(lambda x: np.zeros(len(x)), inputs, rng)).all()
