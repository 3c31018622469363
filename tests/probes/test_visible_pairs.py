"""Pairs that differ only after the scored position say nothing of a causal model."""

from dataclasses import replace

import pytest
import torch
from planted import TINY, column, random_network, random_pairs

import interp
from interp.tasks.data import Pairs
from interp.tasks.pairing import visible_to_causal_model


class NextToken(interp.SequenceTask):
    length: int = 6
    values: int = 4

    def label(self, x):
        return dict(enumerate(x[1:]))


def test_only_answers_from_the_first_difference_on_are_scored():
    clean = torch.zeros(3, 5, dtype=torch.long)
    corrupt = clean.clone()
    corrupt[[0, 1, 2], [1, 3, 4]] = 1
    positions = torch.tensor([[1, 3]] * 3)
    seen = visible_to_causal_model(
        "rule", Pairs(clean, corrupt, positions, 0 * positions, positions)
    )
    assert seen.mask.tolist() == [[True, True], [False, True]] and seen.corrupt.equal(corrupt[:2])


def test_pairs_that_a_causal_model_cannot_see_do_not_dilute_the_gap():
    network = random_network()
    pairs = replace(random_pairs(network, 40), positions=torch.full((40,), 4))
    pairs.corrupt[20:, :5] = pairs.clean[20:, :5]
    pairs.corrupt[20:, 5] = (pairs.clean[20:, 5] + 1) % 11
    whole, seen = (interp.patch(network, pairs=some) for some in (pairs, pairs[:20]))
    assert column(whole, "gap") == pytest.approx(column(seen, "gap"))
    assert any("20 of 40 pairs are left out" in note for note in whole.notes)
    both_ways = interp.patch(random_network(attention="bidirectional"), pairs=pairs[20:])
    assert both_ways.rows[0]["gap"] != 0


@pytest.mark.slow
def test_a_next_token_task_has_no_automatic_pairs():
    settings = TINY | {"task.length": 6}
    causal = interp.train("causal", NextToken, settings, steps=1)
    for analysis in (interp.heads, interp.patch, interp.path_patch, interp.circuit):
        with pytest.raises(interp.NotApplicable, match="no causal model can tell them apart"):
            analysis(causal)
    page = interp.report("causal@last").path.read_text()
    assert "no causal model" in page and "nothing to explain" not in page
    assert "Ablation: the accuracy drop" in page
