"""The seeds that tools/results/power.py asks for, against simulated studies."""

import runpy

import numpy as np
import pytest
from planted import REPOSITORY
from scipy import stats

from interp.statistics.over_seeds import fisher, sign_flip_test

power = runpy.run_path(REPOSITORY / "tools" / "results" / "power.py")


@pytest.mark.slow
def test_rates():
    def found(seeds):
        studies = np.random.default_rng(0).random((500, 2, seeds)) < np.array([[0.8], [0.1]])
        return np.mean([fisher(*study.tolist()) < 0.05 for study in studies])

    seeds = power["rates"](0.8, 0.1)
    assert found(seeds - 2) < 0.75 < found(seeds) < 0.9


def test_correlation():
    seeds = power["correlation"](0.5)
    pearson = 2 * np.sin(np.pi * 0.5 / 6)
    rng = np.random.default_rng(0)
    studies = rng.multivariate_normal([0, 0], [[1, pearson], [pearson, 1]], (500, seeds))
    assert 0.75 < np.mean([stats.spearmanr(study).pvalue < 0.05 for study in studies]) < 0.9


@pytest.mark.slow
def test_paired():
    studies = np.random.default_rng(0).normal(1, 1, (1000, power["paired"](1)))
    assert 0.77 < np.mean([sign_flip_test(study) < 0.05 for study in studies]) < 0.87
