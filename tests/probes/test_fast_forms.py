"""The quick forms of circuits, linear probes and ranks equal the obvious ones."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from planted import architectures, random_batch, random_network
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from interp.models.graph import Graph
from interp.probes.circuits import node_cache
from interp.probes.circuits.node_cache import NodeCache, can_cache_nodes
from interp.probes.representations.linear import cross_validated
from interp.statistics.ranks import spearman
from interp.tasks.data import Batch


def padded_sides(spec):
    """Clean and corrupt inputs that differ in length from row to row, with two answers each."""
    sides = []
    for seed in (1, 2):
        inputs = random_batch(spec, 6, seed).inputs
        inputs[:3, -1] = -1
        positions = torch.tensor([[1, -1]]).expand(6, 2)
        sides.append(Batch(inputs, torch.zeros_like(positions), positions))
    return sides


@settings(max_examples=12)
@given(architectures())
def test_cached_nodes_give_the_logits_of_a_whole_pass(kind):
    graph = Graph(random_network(**kind))
    clean, corrupt = padded_sides(graph.network.spec)
    base, other = graph.run(clean), graph.run(corrupt)
    rng = torch.Generator().manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:
        # So few are kept that some are dropped, and computed again.
        patch.setattr(node_cache, "_KEPT_ACTIVATIONS", 24)
        nodes = NodeCache(graph, clean, corrupt)
        for share in (0.9, 0.9, 0.5, 0.2):
            circuit = graph.edges & (torch.rand(graph.edges.shape, generator=rng) < share)
            expected = graph.swapped(clean, base, other.kept, graph.edges & ~circuit)
            torch.testing.assert_close(nodes.logits(circuit), expected, atol=1e-4, rtol=1e-3)


def test_nodes_are_not_cached_for_sides_that_are_padded_differently():
    graph = Graph(random_network())
    clean, corrupt = padded_sides(graph.network.spec)
    assert can_cache_nodes(graph, clean, corrupt)
    corrupt.inputs[4, -1] = -1
    assert not can_cache_nodes(graph, clean, corrupt)


@pytest.mark.parametrize("width", [5, 90])
@pytest.mark.parametrize("classes", [None, 2, 7])
def test_a_linear_probe_scores_as_scikit_learns_does(width, classes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(70, width)) * rng.uniform(0.1, 9, width)
    x[:, 1] = 0.3
    y = x[:, 0] / x[:, 0].std() + rng.normal(size=70)
    if classes:
        y = 3 * np.digitize(y, np.linspace(0, 2.5, classes - 1))
    model = make_pipeline(StandardScaler(), RidgeClassifier() if classes else Ridge())
    fit = cross_validated(x, y, 4)
    for labels, score in ((y, fit.score), (np.random.default_rng(4).permutation(y), fit.shuffled)):
        guess = cross_val_predict(model, x, labels, cv=KFold(4, shuffle=True, random_state=4))
        expected = (
            np.mean(guess == labels) if classes else 1 - np.mean((guess - labels) ** 2) / y.var()
        )
        assert score == pytest.approx(expected)


def test_spearman_ranks_ties_as_scipy_does_and_is_undefined_with_a_nan():
    rows = np.random.default_rng(0).integers(4, size=(5, 12)).astype(float)
    rows[0, 3] = np.nan
    feature = np.arange(12.0) // 2
    expected = [spearmanr(row, feature)[0] for row in rows]
    assert spearman(rows, feature) == pytest.approx(expected, nan_ok=True)
