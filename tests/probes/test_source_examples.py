"""Which examples stand in for an ablated activation, and which pairs a model can tell apart."""

from dataclasses import replace

import pytest
import torch
from planted import column, maximum_reader, random_batch, random_network

import interp
from interp.probes.causal import source_examples
from interp.probes.causal.source_examples import by_layout, source_groups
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
    assert any("all answers equally" in note for note in ablated.notes) == (odd_share < 0.5)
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


def test_verdicts_on_the_users_one_answer_examples_take_sources_from_the_pairs():
    network, data = maximum_task(0)
    result = interp.heads(network, data=data.splits["adversarial"], pairs=data.pairs["rule"])
    assert column(result, "verdict") == ["robust", "none"]


@pytest.mark.parametrize(("solved", "verdict"), [(24, "none"), (64, "robust")])
def test_a_head_is_robust_only_if_the_model_gets_most_pairs_right(solved, verdict):
    network, data = maximum_task(0.5)
    pairs = data.pairs["rule"]
    # The model gives the clean answer on both sides of the other pairs, so 69% of inputs are right.
    corrupt = pairs.corrupt.clone()
    corrupt[solved:] = pairs.clean[solved:].roll(1, 0)
    own = Pairs.of(pairs.clean, corrupt, torch.zeros(64).long(), torch.ones(64).long())
    of_the_task = interp.heads(interp.InMemory(network, replace(data, pairs={"rule": own})))
    for result in (of_the_task, interp.heads(network, data=data.splits["iid"], pairs=own)):
        row = result.rows[0]
        assert row["accuracy_drop"] > 0.1 and row["rule_noise"] > 0.9 and row["verdict"] == verdict
        assert any("not learned the task" in note for note in result.notes) == (verdict == "none")
        assert (result.rows[0]["why_none"] == "not learned") == (verdict == "none")


@pytest.mark.parametrize("exceptions", [0, 4])
def test_a_length_that_gives_away_the_answer_hides_no_head(exceptions):
    network, data = maximum_task(0.5)
    batch = data.splits["iid"]
    is_short = batch.answers == 1
    is_short[torch.arange(exceptions) * 50] ^= True
    inputs = batch.inputs.clone()
    inputs[is_short, 4:] = torch.tensor([12, -1])
    batch = Batch.of(inputs, batch.answers)
    (group,) = source_groups(batch, "resample", 0, None)
    handed_back = (group.examples.answers == group.sources.answers).double().mean()
    assert handed_back == pytest.approx(0.5, abs=0.1)
    result = interp.heads(network, data=batch, pairs=data.pairs["rule"])
    assert column(result, "verdict") == ["robust", "none"]
    assert column(result, "accuracy_drop") == pytest.approx([0.5, 0], abs=0.2)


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


def test_source_examples_share_a_layout_where_enough_examples_do():
    inputs = torch.arange(21)[:, None].repeat(1, 6)
    inputs[10:, 4:] = -1
    inputs[20, 2:] = -1
    batch = Batch.of(inputs, torch.arange(21))
    assert sorted(map(len, by_layout(batch, None))) == [1, 10, 10]
    (group,) = source_groups(batch, "resample", 0, None)
    assert sorted(group.examples.answers.tolist()) == list(range(21))
    assert (group.examples.answers != group.sources.answers).all()
    assert group.examples.answers[group.examples.readout != group.sources.readout].tolist() == [20]
    means = source_groups(batch, "mean", 0, None)
    assert [(len(one.examples), len(one.sources)) for one in means] == [(10, 10), (10, 10), (1, 21)]


@pytest.mark.parametrize("at", ["0.0", "0.0.pattern", "mlp0@2"])
@pytest.mark.parametrize("odd_share", [0.03, 0.5])
def test_sources_among_the_examples_give_what_a_pass_of_their_own_would(at, odd_share, monkeypatch):
    data = maximum_task(odd_share)[1]
    model = interp.InMemory(random_network(vocabulary=13, context=6, outputs=2), data)
    (group,) = source_groups(data.splits["adversarial"], "resample", 0, None)
    assert group.examples.inputs[group.source_rows].equal(group.sources.inputs)
    shared = column(interp.ablate(model, at=at), "change")
    monkeypatch.setattr(source_examples, "_rows_among", lambda *indices: None)
    apart = column(interp.ablate(model, at=at), "change")
    assert min(map(abs, shared)) > 1e-4 and apart == pytest.approx(shared, abs=1e-6)
