"""Permuted copies, untrained models, and planted kinds of solution."""

import gc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from planted import TINY, column, maximum_reader, random_batch, random_network, tabulated

import interp
from interp.models.clamps import Clamp
from interp.models.lens import to_lens
from interp.models.network import Network
from interp.models.weights.state_dict import initial_weights
from interp.probes.circuits.alignment import UntrainedNull
from interp.probes.seeds.heads import _contrast, _groups
from interp.tasks.data import Dataset


def permuted(network, layers):
    """With the two heads of these layers swapped."""
    per_head = tuple(
        f"blocks.{i}.attn.{name}" for i in layers for name in ("W_", "b_Q", "b_K", "b_V")
    )
    weights = {k: w.flip(0) if k.startswith(per_head) else w for k, w in network.weights.items()}
    return replace(network, weights=weights)


@pytest.mark.slow
def test_a_permuted_copy_matches_exactly(run42):
    network = run42.network(256)
    both = [
        interp.InMemory(one, run42.dataset) for one in (to_lens(network), permuted(network, [0]))
    ]
    heads = interp.align(*both, examples=64)
    matched = heads.where(matched=True)
    assert len(heads.rows) == 16 and 0 < heads.rows[0]["null"] < 0.6
    assert [row["head_b"] for row in matched] == ["0.1", "0.0", "1.0", "1.1"]
    assert [row["similarity"] for row in matched] == pytest.approx([1] * 4, abs=1e-4)
    tried = interp.align(both, view="transfer", pairs="shortcut", examples=64)
    assert column(tried, "overlap") == [1] * 4 and len(tried.where(a="consensus")) == 2
    assert column(tried, "faithfulness") == pytest.approx(column(tried, "own"))
    layers = interp.align(both, view="layers", examples=64)
    assert column(layers, "cka", layer_a="L1", layer_b="L1") == pytest.approx([1], abs=1e-4)


@pytest.mark.slow
def test_untrained_models_match_as_often_as_the_null_allows(run42):
    rng = np.random.default_rng(99)
    fresh = [Network(run42.spec, initial_weights(run42.spec, rng)) for _ in range(24)]
    result = interp.align(fresh, data=run42.data("iid"), examples=64)
    assert 0.005 < 4 * np.mean(column(result, "matched")) < 0.06
    kinds = interp.align(fresh[:12], data=run42.data("iid"), examples=64, view="kinds")
    assert set(column(kinds, "seeds")) == {1} and "no more alike" in kinds.notes[-1]
    unrelated = interp.diff(*fresh[:2], data=run42.data("iid")[:64]).rows[1:]
    assert all((row["match"] is None) == (row["similarity"] <= row["null"]) for row in unrelated)
    assert None in [row["match"] for row in unrelated]


@pytest.mark.slow
def test_a_clamp_is_no_likeness_whichever_run_comes_first():
    networks = [random_network(seed, d_mlp=0, layers=1) for seed in range(7)]
    clamps = (Clamp.parse("0.*.pattern=previous"),)
    models = [networks[0], *(replace(network, clamps=clamps) for network in networks[1:])]
    batch = random_batch(networks[0].spec, 48)
    assert set(column(interp.align(models, data=batch, view="kinds"), "seeds")) == {1}
    heads = interp.align(models, data=batch)
    assert min(column(heads, "null", a="custom #2")) > 0.5
    assert 2 * np.mean(column(heads, "matched")) < 0.15


def test_a_table_that_would_be_too_large_is_refused_at_once():
    network = random_network(layers=8, heads=16, d_head=1, d_mlp=0)
    with pytest.raises(interp.UsageError, match=r"1,081,344 rows.*--view kinds"):
        interp.align([network] * 12)


def test_cells_that_share_their_seeds_are_exchanged_seed_by_seed():
    rng, seeds = np.random.default_rng(0), np.tile(np.arange(7), 2)

    def p(shift):
        points = rng.normal(size=(7, 8))[seeds] + 0.3 * rng.normal(size=(14, 8))
        points[:7, 0] += shift
        likeness = np.where(seeds[:, None] == seeds, np.nan, np.corrcoef(points))
        return _contrast(likeness, list(range(7)), list(range(7, 14)), rng, seeds)[2]

    assert np.mean([p(0) <= 0.05 for _ in range(200)]) < 0.08
    assert p(8) == pytest.approx(2 / 2**7, abs=0.01)


def reader(sign, seed):
    """It reads the parity of the largest value, or of the smallest, in either head, with noise."""
    net, rng = maximum_reader(), torch.Generator().manual_seed(seed)
    net.weights["blocks.0.attn.b_Q"][0] *= sign
    net.weights["embed.W_E"][12, 0] = -20 * sign
    for weight in net.weights.values():
        weight += 0.01 * torch.randn(weight.shape, generator=rng)
    return permuted(net, [0] * (seed % 2))


@pytest.mark.slow
def test_a_mix_of_two_solutions_gives_two_kinds_and_one_gives_one(run42):
    options = {"view": "kinds", "data": run42.data("iid")}
    mixed = interp.align([reader(1 if i < 5 else -1, i) for i in range(8)], **options)
    assert (
        column(mixed, "kind") == [1] * 5 + [2] * 3 and column(mixed, "seeds") == [5] * 5 + [3] * 3
    )
    assert column(mixed, "run") == [f"custom #{i + 1}" for i in range(8)]
    assert any("2 kinds" in note for note in mixed.notes) and mixed.plot().axes
    odd = interp.align([reader(1 if i else -1, i) for i in range(5)], **options)
    assert "is one kind" in odd.notes[-1] and "For 1 of the 5 runs" in odd.notes[-1]
    same = interp.align([reader(1, seed) for seed in range(8)], **options)
    assert set(column(same, "kind")) == {1} and any("one kind" in note for note in same.notes)


@pytest.mark.slow
def test_runs_with_like_heads_but_unlike_accuracy_are_not_one_kind(run42):
    models = [reader(1, 1) for _ in range(4)]
    models[0].weights["unembed.b_U"][0] = 100
    result = interp.align(models, view="kinds", data=run42.data("consistent"))
    assert {row["run"]: row["seeds"] for row in result.rows} == {
        "custom #1": 1, "custom #2": 3, "custom #3": 3, "custom #4": 3,
    }  # fmt: skip


@pytest.mark.slow
def test_the_consensus_counts_edges_under_the_matching(run42):
    models = [interp.InMemory(reader(1, seed), run42.dataset) for seed in range(4)]
    result = interp.align(models, view="consensus", pairs="shortcut", examples=64)
    head = next(row["sender"] for row in result.rows if row["receiver"] == "logits")
    shares = {(row["sender"], row["receiver"]): row["share"] for row in result.rows}
    assert shares == dict.fromkeys([("embed", f"{head}.k"), (head, "logits")], 1)
    # Once heads are matched, every circuit of two edges has a head that writes to the logits.
    assert column(result, "random", receiver="logits") == [1]
    assert column(result, "random", sender="embed")[0] < 0.6 and result.plot().axes


def test_kinds_that_share_a_part_are_told_apart_and_noise_is_not():
    rng, kind = np.random.default_rng(0), np.arange(20) % 2

    def counts(within, between):
        noise = rng.normal(0, 0.03, (20, 20))
        likeness = np.where(kind[:, None] == kind, within, between) + noise + noise.T
        return [len(group) for group in _groups(likeness, UntrainedNull(0.3, 0.2, 0.13))]

    assert counts(0.9, 0.6) == [10, 10] and counts(0.4, 0.1) == [10, 10]
    assert all(counts(0.6, 0.6) == [20] for _ in range(20)) and counts(0, 0) == [1] * 20


def test_the_test_of_cells_is_calibrated_and_sees_a_difference():
    rng, cells = np.random.default_rng(0), (list(range(6)), list(range(6, 12)))

    def contrast(shift):
        points = rng.normal(size=(12, 5)) + shift * (np.arange(12) < 6)[:, None]
        return _contrast(
            np.corrcoef(np.c_[points, np.zeros((12, 5))]) + np.diag([np.nan] * 12), *cells, rng
        )

    assert np.mean([contrast(0)[2] <= 0.05 for _ in range(200)]) < 0.09
    within, between, p = contrast(3)
    assert within > between and p < 0.01


def test_cka_is_the_textbooks():
    networks = [random_network(seed, kind="mlp") for seed in (0, 1)]
    batch = random_batch(networks[0].spec, 50)
    x, y = (interp.activations(one, "mlp1.n*", data=batch).values[:, 0] for one in networks)
    centre = np.eye(50) - 1 / 50
    k, m = (centre @ one @ one.T @ centre for one in (x, y))
    result = interp.align(networks, view="layers", data=batch)
    expected = np.sum(k * m) / np.linalg.norm(k) / np.linalg.norm(m)
    assert column(result, "cka", layer_a="L1", layer_b="L1") == pytest.approx([expected], abs=1e-4)
    with pytest.raises(interp.NotApplicable, match="--view layers"):
        interp.align(networks, data=batch)
    with pytest.raises(interp.NotApplicable, match="CKA is undefined"):
        interp.align(networks, view="layers", data=batch[:1])


@pytest.mark.slow
def test_a_studys_cells_and_seeds(cli):
    Path("grid.toml").write_text(
        'seeds = 3\n[grid]\n"task.ratio" = [0.5, 0.9]\n"model.layers" = [1, 2]'
    )
    interp.run_study("grid.toml", TINY | {"train.steps": 10})
    cli("align grid").refuses("differ in layers", "--cell")
    line = "align grid --cell model.layers=1 --json"
    heads = cli(f"{line} --step 0 --plot heads.svg").rows
    assert len(heads) == 15 * 4 and {row["step"] for row in heads} == {0}
    twins = [
        row for row in heads if row["a"][-6:] == row["b"][-6:] and row["head_a"] == row["head_b"]
    ]
    assert [row["similarity"] for row in twins] == pytest.approx([1] * 6, abs=1e-4)
    (cells,) = cli(f"{line} --view cells --step 0 --plot cells.svg").rows
    assert cells["between"] == pytest.approx(cells["within"])
    assert "Each run was trained on between 0 and" in cli("align grid --cell model.layers=2").out
    cli(f"{line} --view consensus").refuses("have no gap")
    cli(f"{line} --view irreps").refuses("group task")
    cli(f"{line} --view cells --step 0,10").refuses("one step of each")
    assert "began with the same weights" in cli(f"{line} --view kinds").out
    assert "same weights" not in cli("align grid --cell model.layers=1,task.ratio=0.5").out
    cli("align grid/seed=0,task.ratio=0.5,model.layers=1").refuses("two runs or more")


def test_seeds_that_have_other_tasks_are_refused(run42):
    batch = run42.data("iid")
    flipped = Dataset({"test": replace(batch, targets=1 - batch.targets)}, 13, 2, "test")
    with pytest.raises(interp.NotApplicable, match="don't share a task"):
        interp.align(interp.InMemory(run42.network(0), flipped), run42, examples=64)


def test_key_irreps_are_counted_beside_chance():
    def run(other):
        def waves(answers):
            angles = 2 * torch.pi * (answers[:, None] - torch.arange(13)) / 13
            return 30 * torch.cos(4 * angles) + 30 * torch.cos(other * angles)

        return tabulated({"task.name": "group", "task.group": "Z13"}, waves, name=f"with-{other}")

    result = interp.align([run(other) for other in (1, 2, 3, 5, 6)], view="irreps")
    assert column(result, "irrep") == [1, 2, 3, 4, 5, 6] and result.plot().axes
    assert column(result, "key") == [1, 1, 1, 5, 1, 1]
    assert column(result, "chance") == pytest.approx([1 / 3] * 6)
    assert column(result, "p", irrep=4) == pytest.approx([2 / 3**5])
    with pytest.raises(interp.UsageError, match="each run once"):
        interp.align("with-1", "with-1", view="irreps")


@pytest.mark.slow
def test_no_runs_model_or_data_is_held(run42):
    def count(done, total):
        gc.collect()
        held.append(sum(type(one) in (Dataset, Network) for one in gc.get_objects()))

    held = []
    interp.align(f"{run42.path}@0:400:1", examples=16, progress=count)
    assert len(held) > 6 and max(held[3:]) <= held[2]


def test_few_inputs_are_no_sign_of_another_task(run42):
    guessers = [interp.InMemory(run42.network(step), run42.dataset) for step in (96, 256)]
    for seed in range(6):
        assert interp.align(guessers, view="layers", examples=3, seed=seed).rows


@pytest.mark.slow
def test_two_studies_are_two_cells():
    for name, seeds in (("one", "[0, 1]"), ("other", "[2, 3]")):
        Path(f"{name}.toml").write_text(f"seeds = {seeds}")
        interp.run_study(f"{name}.toml", TINY | {"train.steps": 1}, workers=1)
    (row,) = interp.align("one", "other", view="cells").rows
    assert (row["a"], row["b"]) == ("one", "other") and row["p"] > 0.25
