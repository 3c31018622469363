"""The mixture of algorithms, on planted predictions."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from interp.statistics.mixture import Predictions, best_weights, fit_mixture
from interp.tasks.algorithms import numbered, predictions_of
from interp.tasks.data import Batch

COUNT = 600


def soft(seed, classes=4):
    return np.random.default_rng(seed).dirichlet([0.6] * classes, COUNT)


def hard(seed, classes=4):
    return np.random.default_rng(seed).integers(classes, size=COUNT)


def predictions(model, *algorithms):
    answers = {str(i): torch.tensor(one)[:, None] for i, one in enumerate(algorithms)}
    zeros = torch.zeros(COUNT, 1, dtype=torch.long)
    (batch,) = numbered([Batch(zeros, zeros, zeros, algorithms=answers)])
    return predictions_of(torch.tensor(model).log()[:, None], batch)


def fitted(model, *algorithms):
    return fit_mixture(predictions(model, *algorithms))


def weights_of(mixture):
    return [mixture.weight(index) for index in range(len(mixture.divergences))]


def softened(classes, confidence, count=4):
    return confidence * np.eye(count)[classes] + (1 - confidence) / count


@pytest.mark.parametrize("planted", [(0.2, 0.7, 0.1), (0, 1, 0), (0.5, 0, 0.5), (0.02, 0.03, 0.95)])
def test_a_planted_mixture_is_recovered_also_through_noise(planted):
    algorithms = [soft(0), soft(1), np.full((COUNT, 4), 0.25)]
    model = np.tensordot(planted, algorithms, 1)
    exact = fitted(model, *algorithms)
    assert weights_of(exact) == pytest.approx(planted, abs=1e-3)
    assert exact.residual < 1e-5
    noisy = model * np.exp(np.random.default_rng(2).normal(0, 0.1, model.shape))
    assert weights_of(fitted(noisy, *algorithms)) == pytest.approx(planted, abs=0.02)


@pytest.mark.parametrize("classes", [2, 3, 50])
def test_one_class_algorithms_get_their_planted_weights_and_confidence(classes):
    first, second = hard(0, classes), hard(1, classes)
    model = 0.75 * softened(first, 0.8, classes) + 0.25 * softened(second, 0.8, classes)
    mixture = fitted(model, first, second)
    assert weights_of(mixture) == pytest.approx([0.75, 0.25], abs=1e-3)
    assert mixture.confidence == pytest.approx(0.8, abs=1e-3)
    assert mixture.leaders == [0]


def test_soft_and_one_class_algorithms_mix():
    mixture = fitted(0.4 * soft(0) + 0.6 * softened(hard(1), 0.9), soft(0), hard(1))
    assert weights_of(mixture) == pytest.approx([0.4, 0.6], abs=1e-3)
    assert mixture.confidence == pytest.approx(0.9, abs=1e-3)


def test_binning_classes_changes_no_figure():
    model = 0.5 * soft(3, 9) + 0.5 * softened(hard(0, 9), 0.9, 9)
    classes = [hard(0, 9), hard(1, 9)]
    binned = predictions(model, *classes)
    assert binned.model.shape[1] == 3
    few, every = fit_mixture(binned), fitted(model, *(np.eye(9)[one] for one in classes))
    assert weights_of(few) == pytest.approx(weights_of(every), abs=1e-4)
    assert few.divergences == pytest.approx(every.divergences, abs=1e-6)
    assert (few.residual, few.unexplained) == pytest.approx(
        (every.residual, every.unexplained), 1e-4
    )


def test_the_divergence_is_the_plain_formula_and_the_weights_beat_a_grid():
    model, first, second = soft(0) / 2 + soft(1) / 2, soft(1), soft(2)

    def plain(other):
        return (model * np.log(model / other)).sum(1)

    smooth = 0.9 * first + 0.025
    assert predictions(model, first).divergence(smooth) == pytest.approx(plain(smooth), abs=1e-4)
    grid = np.linspace(0.001, 0.999, 999)
    best = min(grid, key=lambda share: plain(share * first + (1 - share) * second).mean())
    assert best_weights(model, np.stack([first, second]))[0] == pytest.approx(best, abs=1e-3)


def test_algorithms_that_agree_get_only_a_joint_weight():
    twin = hard(0)
    twin[0] = (twin[0] + 1) % 4
    model = 0.8 * softened(hard(0), 0.9) + 0.2 * softened(hard(1), 0.9)
    mixture = fitted(model, hard(0), hard(1), twin)
    assert mixture.groups == [[0, 2], [1]]
    assert weights_of(mixture) == pytest.approx([np.nan, 0.2, np.nan], abs=0.01, nan_ok=True)
    assert mixture.group_weights[0] == pytest.approx(0.8, abs=0.01)
    assert mixture.leaders == [0, 2]


def test_an_algorithm_that_is_a_mixture_of_others_gets_no_arbitrary_weight():
    algorithms = [soft(0), soft(1), (soft(0) + soft(1)) / 2, soft(2)]
    mixture = fitted(0.7 * algorithms[2] + 0.3 * algorithms[3], *algorithms)
    assert weights_of(mixture) == pytest.approx([np.nan] * 3 + [0.3], abs=1e-3, nan_ok=True)
    assert mixture.leaders == []
    # At a corner there is only one way to make the model's predictions.
    assert weights_of(fitted(soft(0), *algorithms)) == pytest.approx([1, 0, 0, 0], abs=0.02)


@pytest.mark.parametrize("model", [soft(9), softened(hard(9), 0.99), softened(hard(9), 0.3)])
@pytest.mark.parametrize("algorithms", [(soft(0), soft(1)), (hard(0), hard(1))])
def test_a_model_that_follows_none_has_no_leader(model, algorithms):
    mixture = fitted(model, *algorithms)
    assert mixture.leaders == []
    assert mixture.residual > 0.9 * predictions(model, *algorithms).from_guess.mean()


def test_a_third_rule_is_not_hidden_by_the_inputs_on_which_all_agree():
    count = hard(0, 2)
    differs = np.arange(COUNT) < COUNT // 10
    nested = np.where(differs, 1 - count, count)
    third = np.where(differs & (np.arange(COUNT) % 3 == 0), nested, count)
    mixture = fitted(softened(third, 0.999, 2), count, nested)
    assert mixture.residual < 0.1
    assert mixture.unexplained > 0.5
    assert mixture.leaders == []


def test_a_guessing_model_gives_one_class_algorithms_no_weights():
    mixture = fitted(softened(hard(0), 0.03), hard(0), hard(1))
    assert np.isnan(weights_of(mixture)).all()
    assert mixture.leaders == []
    assert fitted(softened(hard(0), 0.3), hard(0), hard(1)).leaders == []


def test_confidence_is_judged_against_that_of_the_best_predictor():
    noisy = predictions(softened(hard(0), 0.2), hard(0), hard(1))
    assert fit_mixture(noisy).why_no_leader == "low confidence"
    assert fit_mixture(replace(noisy, best_confidence=np.full(COUNT, 0.2))).leaders == [0]
    assert fitted(soft(0) / 2 + soft(1) / 2, soft(0), soft(1)).why_no_leader == "close"


def test_too_few_examples_or_a_diverged_model_cant_be_fitted():
    whole = predictions(soft(0), soft(1))
    assert whole.can_be_fitted()
    assert not whole.select(np.arange(COUNT) < 7).can_be_fitted()
    assert not Predictions(**vars(whole) | {"model": whole.model * np.nan}).can_be_fitted()
