"""Every interval and test against its nominal level, at the smallest size that gets one."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy import stats

from interp.analysis.subject import Subject
from interp.models.sites import Site
from interp.probes.causal.ablation import Ablation
from interp.probes.causal.effects import effects
from interp.probes.causal.pass_plan import PassPlan
from interp.probes.causal.patching import patched_margins
from interp.probes.representations.linear import cross_validated
from interp.probes.spectra.degrees import estimated_weights
from interp.statistics import event_times, intervals, over_seeds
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


@pytest.mark.parametrize("seeds", [1, 3, 8])
def test_rates_and_their_differences(seeds):
    """Counts are discrete, so coverage is summed exactly, and must hold at every true rate."""
    counts = range(seeds + 1)
    chances = {rate: stats.binom.pmf(counts, seeds, rate) for rate in RATES}
    alone = [over_seeds.rate(k, seeds) for k in counts]
    assert min(chances[rate] @ [holds(one, rate) for one in alone] for rate in RATES) >= 0.95

    tables = [(outcomes(a, seeds), outcomes(b, seeds)) for a in counts for b in counts]
    apart = [over_seeds.rate_difference(*table) for table in tables]
    covered = [
        np.outer(chances[a], chances[b]).ravel() @ [holds(one, a - b) for one in apart]
        for a, b in itertools.product(RATES, RATES)
    ]
    assert min(covered) >= 0.95
    assert all(-1 <= low <= value <= high <= 1 and low < high for value, low, high in apart)
    rejected = [over_seeds.fisher(*table) <= 0.05 for table in tables]
    assert all(np.outer(chance, chance).ravel() @ rejected <= 0.05 for chance in chances.values())


@pytest.mark.parametrize("seeds", [3, 8, 30])
def test_the_mean_of_a_bounded_figure(rng, seeds):
    """Student's interval covers the second of these 48% of the time, at three seeds."""
    size = (500, seeds)
    draws = {
        0.5: rng.random(size),
        0.6: np.where(rng.random(size) < 0.2, 1, rng.normal(0.5, 0.005, size)),
        0.95: (rng.random(size) < 0.95).astype(float),
        1 / 11: rng.beta(0.3, 3, size),
    }
    for truth, studies in draws.items():
        assert np.mean([holds(over_seeds.bounded_mean(one), truth) for one in studies]) >= 0.94


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seeds", [over_seeds.FEWEST_FOR_MEDIANS, 12])
def test_paired_differences_where_the_setting_changes_nothing(rng, shape, seeds):
    draws = SHAPES[shape](rng, (1500, 2, seeds))
    differences = draws[:, 0] - draws[:, 1]
    assert 0.015 < np.mean([over_seeds.sign_flip_test(one) <= 0.05 for one in differences]) < 0.062
    assert 0.945 < np.mean([holds(over_seeds.median(one), 0) for one in differences]) < 0.985


def test_unpaired_tests_hold_where_cells_share_their_seeds_luck(rng):
    """A seed's luck carries over from one cell to the other, which only makes p larger."""
    fisher, log_rank = [], []
    for _ in range(300):
        steps = rng.lognormal(size=6) * rng.lognormal(0, 0.5, (2, 6))
        times = [[(t if t <= 1 else None, 1) for t in cell] for cell in steps]
        fisher.append(over_seeds.fisher(*(steps <= 1).tolist()))
        log_rank.append(event_times.log_rank(*times))
    assert np.mean(np.array([fisher, log_rank]) <= 0.05, axis=1).max() <= 0.05


@pytest.mark.parametrize("budget", [1.5, 4, 999])
def test_a_speedup_holds_the_true_ratio_whatever_is_censored(rng, budget):
    def times(scale):
        return [(t if t <= budget else None, budget) for t in scale * rng.lognormal(size=8)]

    assert (
        np.mean([holds(event_times.median_speedup(times(1), times(3)), 3) for _ in range(500)])
        >= 0.95
    )


@pytest.mark.parametrize("budget", [0.9, 2, 99])
def test_the_median_time(rng, budget):
    def times(count):
        return [(t if t <= budget else None, budget) for t in rng.exponential(size=count)]

    found = [event_times.median_time(times(over_seeds.FEWEST_FOR_MEDIANS)) for _ in range(400)]
    # An end that lies past the end of watching is open, and claims nothing.
    assert np.mean([not (low > np.log(2) or high < np.log(2)) for _, low, high in found]) >= 0.95
    assert np.mean([np.isfinite(low) for _, low, _ in found]) > 0.9
    assert np.isnan(event_times.median_time(times(over_seeds.FEWEST_FOR_MEDIANS - 1))[1:]).all()


@pytest.mark.parametrize(("seeds", "budgets"), [(4, (99, 99)), (5, (1.5, 1.5)), (5, (1, 3))])
def test_the_log_rank_test(rng, seeds, budgets):
    def times(budget):
        return [(t if t <= budget else None, budget) for t in rng.exponential(size=seeds).round(1)]

    p = np.array([event_times.log_rank(*map(times, budgets)) for _ in range(400)])
    assert np.mean(p <= 0.05) < 0.06 and np.mean(p <= 0.5) > 0.25


def test_patching_effects_of_a_real_model(run42, rng):
    """Against each effect on all 512 pairs. A few pairs carry most of some of these."""
    covered = []
    for step, kind in ((256, "shortcut"), (1056, "rule"), (2000, "rule")):
        model, sites = run42.load(step).model, Site.parse_several("0.0,0.1,1.0,1.1")
        trials = PassPlan.of_sites(sites, lambda site: site)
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
