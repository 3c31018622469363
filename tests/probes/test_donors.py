"""Which examples stand in for an ablated activation, and which pairs a model can tell apart."""

from dataclasses import replace

import pytest
import torch
from planted import column, maximum_reader, random_batch, random_network

import interp
from interp.probes.causal.donors import by_layout, donor_groups
from interp.tasks.data import Batch, Dataset, Pairs

MODES = pytest.mark.parametrize("mode", ["resample", "mean"])


def maximum_task(odd_share):
    """`maximum_reader` is right on all of it, and its goal split has this share of odd maxima."""
    values = torch.randint(12, (2000, 5), generator=torch.Generator().manual_seed(0))
    inputs = torch.cat([values % 6 * 2, torch.full((2000, 1), 12)], dim=1)
    odd = inputs[1000:]
    odd[:, 0] = 11
    network = maximum_reader()
    network.weights["embed.W_E"][12, 0] = -20
    everyone = Batch.of(inputs, (torch.arange(2000) >= 1000).long())
    count = round(200 * odd_share)
    splits = {
        "adversarial": everyone[800 + count : 1000 + count],
        "iid": everyone[torch.arange(0, 2000, 10)],
    }
    corrupt = inputs[:64].clone()
    corrupt[:, 0] = 11
    pairs = Pairs.of(inputs[:64], corrupt, torch.zeros(64).long(), torch.ones(64).long())
    return network, Dataset(splits, 13, 2, "adversarial", {"rule": pairs})


@pytest.mark.parametrize("odd_share", [0, 0.03, 0.5])
def test_a_head_that_carries_the_answer_costs_half_whatever_the_splits_answers(odd_share):
    model = interp.InMemory(*maximum_task(odd_share))
    ablated = interp.ablate(model, split="adversarial", metric="accuracy")
    assert column(ablated, "change") == pytest.approx([-0.5, 0], abs=0.12)
    assert any("every answer equally" in note for note in ablated.notes) == (odd_share < 0.5)
    assert column(interp.heads(model), "verdict") == ["robust", "none"]
    assert column(interp.attribute(model), "total", component="0.0") == pytest.approx([4], abs=1)


def test_the_mean_of_a_one_answer_split_is_no_longer_that_answer():
    model = interp.InMemory(*maximum_task(0))
    (row,) = interp.ablate(model, split="adversarial", mode="mean", head="0.0").rows
    assert row["baseline"] == pytest.approx(4) and abs(row["ablated"]) < 0.6


@pytest.mark.parametrize("mode", ["resample", "mean", "zero"])
def test_a_model_that_falls_back_on_the_splits_one_answer_has_still_lost_its_head(mode):
    network, data = maximum_task(0)
    network.weights["unembed.b_U"][0] = 2
    row = interp.heads(interp.InMemory(network, data), mode=mode).rows[0]
    assert row["verdict"] == "robust" and row["accuracy_drop"] == pytest.approx(0.5, abs=0.1)


def test_verdicts_on_the_users_one_answer_examples_take_donors_from_the_pairs():
    network, data = maximum_task(0)
    result = interp.heads(network, data=data.splits["adversarial"], pairs=data.pairs["rule"])
    assert column(result, "verdict") == ["robust", "none"]


def test_no_head_is_robust_in_a_model_that_is_mostly_wrong():
    network, data = maximum_task(0.5)
    network.weights["unembed.W_U"] = torch.cat(
        [network.weights["unembed.W_U"], torch.zeros(4, 1)], 1
    )
    network.weights["unembed.b_U"] = torch.zeros(3)
    network = replace(network, spec=network.spec.model_copy(update={"outputs": 3}))
    batch = data.splits["iid"]
    unreachable = batch.targets.where(torch.arange(200)[:, None] % 2 == 0, 2)
    result = interp.heads(
        network, data=replace(batch, targets=unreachable), pairs=data.pairs["rule"]
    )
    row = result.rows[0]
    assert row["accuracy_drop"] > 0.1 and row["rule_noise"] > 0.9 and row["verdict"] == "none"
    assert any("has not learned the rule" in note for note in result.notes)


@MODES
@pytest.mark.parametrize("count", [3, 20])
def test_answers_give_the_same_in_one_row_as_in_a_row_each(mode, count):
    network = random_network()
    inputs = random_batch(network.spec, count).inputs
    positions = torch.tensor([2, 3, 5]).expand(count, -1)
    together = Batch(inputs, inputs[:, :3] % 5, positions)
    apart = Batch(
        inputs.repeat_interleave(3, 0), together.targets.reshape(-1, 1), positions.reshape(-1, 1)
    )
    for site in ("z", "mlp_out", "pattern"):
        one, other = (
            column(interp.ablate(network, data=data, mode=mode, site=site), "change")
            for data in (together, apart)
        )
        assert one == pytest.approx(other, abs=1e-5)


def test_donors_share_a_layout_where_enough_examples_do():
    inputs = torch.arange(21)[:, None].repeat(1, 6)
    inputs[10:, 4:] = -1
    inputs[20, 2:] = -1
    batch = Batch.of(inputs, torch.arange(21))
    assert sorted(map(len, by_layout(batch, None))) == [1, 10, 10]
    (group,) = donor_groups(batch, "resample", 0, None)
    assert sorted(group.examples.answers.tolist()) == list(range(21))
    assert (group.examples.answers != group.donors.answers).all()
    assert group.examples.answers[group.examples.readout != group.donors.readout].tolist() == [20]
    means = donor_groups(batch, "mean", 0, None)
    assert [(len(one.examples), len(one.donors)) for one in means] == [(10, 10), (10, 10), (1, 21)]
