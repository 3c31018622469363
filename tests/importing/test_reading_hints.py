"""A hint names the changes that the data supports, and no others."""

import pytest
import torch
from planted import random_network

from interp.importing.setting_search import search_settings
from interp.models.network import Network
from interp.tasks.data import Batch

TRUTH = {"attention": "bidirectional", "readout": 0, "pad_token": 1}


def padded_task(seed, **truth):
    """A model read with the usual assumptions, and its own clear answers under the `truth`."""
    sizes = {"vocabulary": 5, "outputs": 2, "context": 10, "init_scale": 0.4}
    network, rng = random_network(seed, **sizes, **truth), torch.Generator().manual_seed(seed)
    inputs = torch.randint(2, 5, (300, 10), generator=rng)
    inputs[torch.arange(10) >= torch.randint(3, 10, (300, 1), generator=rng)] = 1
    margins = network(inputs, torch.full((300, 1), network.spec.readout % 10))[:, 0].diff()[:, 0]
    network.weights["unembed.b_U"][1] -= margins.median()
    margins = margins - margins.median()
    for name in ("unembed.W_U", "unembed.b_U"):
        network.weights[name] *= 12 / margins.std()
    sure = margins.abs() > 0.5 * margins.std()
    assumed = Network(random_network(**sizes).spec, network.weights)
    return assumed, Batch.of(inputs[sure], (margins[sure] > 0).long())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_settings_that_hide_one_another_are_found_with_no_others(seed):
    readings = search_settings(*padded_task(seed, **TRUTH))
    assert readings.changes.items() <= TRUTH.items() and readings.best.accuracy > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_right_reading_gets_no_hint_and_nor_do_random_labels(seed):
    network, batch = padded_task(seed)
    assert search_settings(network, batch).changes == {}
    noise = torch.randint(2, (len(batch),), generator=torch.Generator().manual_seed(seed))
    assert search_settings(network, Batch.of(batch.inputs, noise)).changes == {}


@pytest.mark.parametrize("seed", range(4))
def test_a_few_examples_support_no_hint(seed):
    network, batch = padded_task(seed)
    answers = torch.cat([1 - batch.answers[:1], batch.answers[1:5]])
    assert search_settings(network, Batch.of(batch.inputs[:5], answers)).changes == {}
