"""A fork continues its parent exactly, except in what the user changes."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from planted import TINY

import interp
from interp.models.weights.state_dict import flatten
from interp.storage import write_tensors

SMALL = TINY | {"train.save_every": 3, "train.eval_every": 4}
GROUP = {"task.group": "Z13", "model.d_model": 8, "model.d_mlp": 8, "train.engine": "torch"}


def parent_with(settings=None, steps=12, task=None, seed=3):
    return interp.train("parent", task, SMALL | (settings or {}), steps=steps, seed=seed)


def fork_of(source, settings=None, name="fork", **options):
    return interp.train(name, None, {"start.fork": source} | (settings or {}), **options)


def weights(run, step):
    return flatten(run.spec, run.weights(step))


def inputs(run, split):
    return {tuple(row) for row in run.data(split).inputs.tolist()}


def held_out(run):
    return set().union(*(inputs(run, name) for name in run.dataset.splits if name != "train"))


PARENTS = {
    "plain": {},
    "fresh data": {"task.examples": "fresh"},
    "pinned seeds": {"task.seed": 7, "train.seed": 8, "model.seed": 9},
    "no stored state": {"train.keep_optimiser": False, "train.warmup": 8, "train.sam": 0.1},
    "closed loop": {"intervention": {"at": 2, "closed_loop": True, "amsgrad": True}},
    "interventions before, at and after": {
        "train.keep_optimiser": False,
        "intervention": [
            {"at": 1, "clamp": "mlp0=mean", "reweight": {"adversarial": 3}},
            {"at": 6, "remove_layer": 1},
            {"at": 8, "freeze": "0.1", "lr": 0.01},
        ],
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", PARENTS)
def test_a_fork_with_no_change_repeats_its_parent(kind):
    parent = parent_with(PARENTS[kind])
    for step in (0, 6, 9):
        fork = fork_of(f"parent@{step}", name=f"at{step}")
        assert fork.digest(12) == parent.digest(12)
        assert (fork.history, fork.record["begun"]) == (parent.history, parent.record["begun"])
        assert fork.lineage == {"fork": "parent", "step": step, "optimiser": "kept"}


@pytest.mark.slow
def test_the_cpu_engine_replays_too():
    parent = parent_with({"train.engine": "cpu"})
    assert fork_of("parent@9").digest(12) == parent.digest(12)


@pytest.mark.slow
@pytest.mark.parametrize("keeps_state", [True, False])
def test_a_fork_of_a_fork(keeps_state):
    parent_with({"train.keep_optimiser": keeps_state})
    fork = fork_of("parent@3", {"train.lr": 0.01}, seed=5)
    if keeps_state:
        shutil.rmtree("checkpoints/parent")
    for step in (3, 9):
        assert fork_of(f"fork@{step}", name=f"at{step}").digest(12) == fork.digest(12)


def test_a_run_that_kept_only_its_last_checkpoint_is_replayed_from_its_seed():
    parent_with({"train.keep": 1, "train.keep_optimiser": False}, steps=8)
    whole = interp.train("whole", None, SMALL, steps=12, seed=3)
    assert fork_of("parent", steps=12).digest(12) == whole.digest(12)


def test_a_replay_that_misses_the_stored_weights_is_refused(cli):
    parent = parent_with()
    rounded = {name: tensor * (1 + 1e-6) for name, tensor in parent.weights(6).items()}
    write_tensors(parent.path / "step-000006.safetensors", rounded)
    line = "train --name fork --set start.fork=parent@9"
    cli(line).refuses("start.optimiser=fresh")
    assert not Path("checkpoints/fork").exists()
    assert cli(f"{line} --set start.optimiser=fresh").status == 0
    fork = interp.load("fork")
    assert fork.lineage["optimiser"] == "fresh" and fork.digest(12) != parent.digest(12)
    assert fork_of("fork@9", name="again").digest(12) == fork.digest(12)


@pytest.mark.slow
def test_run42_has_its_own_optimiser_at_every_event(run42):
    for event in run42.events:
        step = run42.one_step(event)
        assert fork_of(f"{run42.path}@{event}", name=event, steps=step + 1).steps[0] == step
    moved = (weights(run42, 1056) - weights(run42, 1024)).norm()
    kept, fresh = (
        fork_of(f"{run42.path}@1024", {"start.optimiser": way}, name=way, steps=1056)
        for way in ("kept", "fresh")
    )
    # Processors round differently, so the example itself is not met to the bit.
    assert (weights(kept, 1056) - weights(run42, 1056)).norm() < 0.05 * moved
    assert (weights(fresh, 1056) - weights(run42, 1056)).norm() > 0.3 * moved


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "fresh data", "pinned seeds"])
def test_a_seed_changes_only_the_order_of_batches(kind):
    parent = parent_with(PARENTS[kind])
    forks = [fork_of("parent@6", name=f"s{seed}", seed=seed) for seed in (3, 7, 8)]
    assert {fork.dataset.digest() for fork in forks} == {parent.dataset.digest()}
    assert forks[0].digest(12) == parent.digest(12) != forks[1].digest(12) != forks[2].digest(12)
    whole = fork_of("parent@6", name="whole", seed=7, steps=15)
    assert interp.train("s7", steps=15, resume=True).digest() == whole.digest()


@pytest.mark.slow
def test_a_study_of_forks_shares_the_parents_data_and_is_reused():
    parent = parent_with({"intervention.freeze": "E"}, seed=1)

    def study(seeds):
        settings = 'start.fork = "parent@6"\nintervention = {at = 11, lr = 0.001}'
        Path("s.toml").write_text(f"seeds = {seeds}\n{settings}")
        return interp.run_study("s.toml", workers=1).runs

    runs = study([0, 1, 2])
    assert {run.dataset.digest() for run in runs} == {parent.dataset.digest()}
    assert [run.digest(12) == parent.digest(12) for run in runs] == [False, True, False]
    (runs[1].path / "outcomes.json").unlink()
    assert [run.path for run in study([1, 2])] == [run.path for run in runs[1:]]


@pytest.mark.slow
def test_a_study_does_not_reuse_a_fork_that_drew_its_own_data():
    parent_with(seed=0)
    Path("s.toml").write_text('seeds = 2\nstart.fork = "parent"\ntrain.steps = 13')
    leaky = interp.run_study("s.toml", workers=1).runs[1]
    other = interp.train("other", None, SMALL, steps=0, seed=1)
    (leaky.path / "data.safetensors").unlink()
    shutil.copy(other.path / "data.safetensors", leaky.path)
    with pytest.warns(interp.InterpWarning, match="outside the design"):
        assert interp.run_study("s.toml", workers=1).runs[1].path != leaky.path


def test_a_full_batch_has_no_order_for_a_seed_to_change():
    interp.train("parent", "group", GROUP, steps=2)
    with pytest.raises(interp.UsageError, match="order of its batches"):
        fork_of("parent", steps=4, seed=1)
    Path("s.toml").write_text('seeds = 2\nstart.fork = "parent"\ntrain.steps = 4')
    with pytest.raises(interp.UsageError, match="order of its batches"):
        interp.run_study("s.toml", workers=1)


@pytest.mark.parametrize("change", [{"task.seed": 1}, {"task.name": "first-parity"}])
def test_no_change_of_task_holds_out_what_the_parent_trained_on(change):
    sizes = {"task.length": 3, "task.values": 8, "task.examples": 100, "task.held_out": 40}
    parent = parent_with(sizes)
    fork = fork_of("parent@6", sizes | change)
    plain = interp.train("plain", None, SMALL | sizes | change, steps=0, seed=3)
    assert held_out(fork) == held_out(plain) - inputs(parent, "train")
    assert inputs(fork, "train") == inputs(plain, "train")
    assert fork.history[0]["step"] == 6
    sides = torch.cat([fork.pairs().clean, fork.pairs().corrupt])
    assert not inputs(parent, "train") & set(map(tuple, sides.tolist()))


def pairs_of_elements(run, split):
    return {row[:2] for row in inputs(run, split)}


def test_an_input_that_is_written_in_another_form_is_still_known():
    parent = interp.train("parent", "group", GROUP | {"task.fraction": 0.2}, steps=2)
    fork = fork_of("parent", {"task.form": "aba", "task.seed": 1}, steps=3)
    assert not pairs_of_elements(fork, "test") & pairs_of_elements(parent, "train")


@pytest.mark.parametrize(("target", "is_shared"), [("product", False), ("affine", True)])
def test_a_recipient_holds_out_nothing_whose_answer_its_donor_learned(target, is_shared):
    settings = GROUP | {"task.fraction": 0.2}
    donor = interp.train("donor", "group", settings, steps=2)
    settings |= {"start.donor": "donor", "start.components": "all", "task.target": target}
    recipient = interp.train("recipient", "group", settings, steps=0, seed=1)
    assert bool(inputs(recipient, "test") & inputs(donor, "train")) == is_shared


@pytest.mark.slow
def test_stopping_between_evaluations_does_not_move_a_closed_loop():
    settings = {"intervention.closed_loop": True, "train.lr": 0.05, "train.eval_every": 8}
    parent_with(settings, steps=7)
    whole = interp.train("whole", None, SMALL | settings, steps=12, seed=3)
    assert fork_of("parent", steps=12).digest() == whole.digest()
    assert interp.train("parent", steps=12, resume=True).digest() == whole.digest()


def test_a_change_that_keeps_the_held_out_examples_keeps_the_metrics():
    parent = parent_with({"task.examples": "fresh"})
    fork = fork_of("parent@6", {"task.ratio": 0.5})
    assert held_out(fork) == held_out(parent) and fork.history[:2] == parent.history[:2]


def test_where_the_trained_inputs_are_many_or_unknown_a_new_split_is_refused():
    interp.train("group", "group", GROUP | {"task.fraction": 0.8}, steps=2)
    parent_with({"task.examples": "fresh"})
    for source in ("group", "parent"):
        with pytest.raises(interp.UsageError, match="may have trained on"):
            fork_of(source, {"task.seed": 1}, steps=20)
    assert fork_of("parent@0", {"task.seed": 1}, steps=1).status == "complete"


@pytest.mark.slow
def test_a_fork_adds_its_interventions_to_its_parents():
    parent = parent_with({"intervention": {"at": 2, "clamp": "mlp0=mean", "freeze": "E"}})
    settings = {"start.fork": "parent@6", "intervention.lr": 1e-4}
    fork = interp.train("fork", None, settings)
    assert fork.clamps() == parent.clamps() == ["mlp0=mean"]
    assert fork.digest(6) == parent.digest(6) and fork.digest(12) != parent.digest(12)
    assert torch.equal(fork.weights()["embed.W_E"], parent.weights()["embed.W_E"])
    assert interp.train("fork", None, settings, steps=14, resume=True).clamps() == ["mlp0=mean"]
    freed = fork_of("parent@6", {"start.interventions": "dropped"}, name="freed")
    assert freed.clamps() == [] and freed.stored().keys() == freed.weights().keys()
    restated = fork_of("parent@6", {"intervention": parent.config["intervention"]}, name="same")
    assert restated.digest() == parent.digest()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model.init_scale": 0.5}, "model.init_scale can have no effect"),
        ({"model.seed": 1}, "model.seed can have no effect"),
        ({"train.warmup": 4}, "warm-up is over"),
        ({"train.prior_share": 0.3}, "train.prior_share can have no effect"),
        ({"train.lr": 0.1}, "give intervention.lr"),
        ({"train.fresh_seed": "train"}, "draws no fresh data"),
        ({"model.layers": 1}, "start.optimiser=fresh"),
        ({"start.components": "E"}, "can have no effect"),
        ({"intervention": []}, "start.interventions=dropped"),
        ({"intervention": {"at": 3, "freeze": "E"}}, "lies before step 6"),
        ({"intervention": {"at": 12, "freeze": "E"}}, "ends at step 12"),
        ({"intervention": {"at": 8, "lr": 0.01}}, "begins at 2"),
        ({"start.fork": None, "start.optimiser": "fresh"}, "need start.fork"),
    ],
)
def test_a_setting_that_can_have_no_effect_is_refused(settings, words):
    parent_with({"intervention": {"at": 2, "lr": 0.01}})
    with pytest.raises(interp.UsageError, match=words):
        fork_of("parent@6", settings)


def test_an_event_that_has_passed_is_refused(run42):
    for key in ("train.stop_at", "intervention.at"):
        settings = {key: "saturation", "intervention.freeze": "E"}
        with pytest.raises(interp.UsageError, match="before step 992"):
            fork_of(f"{run42.path}@onset", settings)


def test_a_model_trained_elsewhere_has_no_optimiser_to_keep():
    parent = parent_with()
    record = {key: value for key, value in parent.record.items() if key != "engine"}
    (parent.path / "run.json").write_text(json.dumps(record))
    with pytest.raises(interp.UsageError, match="not trained by interp.*start.optimiser=fresh"):
        fork_of("parent@6")
