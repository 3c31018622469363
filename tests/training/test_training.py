import itertools
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import torch
from planted import TINY, TINY_FLAGS, same_files

import interp
from interp.models.network import Network
from interp.models.weights import components
from interp.models.weights.state_dict import flatten, views
from interp.probes.weights.gradients import mean_gradient
from interp.runs import events
from interp.runs.writer import locked


def trained(name, steps=30, seed=None, **settings):
    return interp.train(
        name, None, TINY | {"train.save_every": 10} | settings, steps=steps, seed=seed
    )


def part(run, step, *names):
    return flatten(run.spec, run.weights(step))[components.mask(run.spec, names)]


def test_sam_takes_the_gradient_uphill():
    run = trained("a", 1, **{"train.batch": None, "train.sam": 0.5, "train.weight_decay": 0})
    start, batch = flatten(run.spec, run.weights(0)), run.data("train")
    here = mean_gradient(run.network(0), batch)
    there = mean_gradient(
        Network(run.spec, views(run.spec, start + 0.5 * here / here.norm())), batch
    )
    moved, clear = start - flatten(run.spec, run.weights(1)), there.abs() > 1e-6
    assert torch.equal(moved[clear].sign(), there[clear].sign())
    assert not torch.equal(here[clear].sign(), there[clear].sign())


def test_the_run_records_its_initial_scale():
    run = trained("a", 0, **{"model.init_scale": 0.1, "model.d_model": 64})
    assert run.config["model"]["init_scale"] == 0.1
    assert run.weights(0)["blocks.1.attn.W_O"].std() == pytest.approx(0.1, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("most_held", "writes"), [(0, 15), (10**6, 10)])
def test_dying_at_any_write_resumes_to_the_same_bits(most_held, writes, monkeypatch):
    monkeypatch.setattr("interp.training.saving._MOST_HELD_PARAMETERS", most_held)
    changes = [
        {"at": 10, "freeze": ["0.1"], "closed_loop": True, "amsgrad": True},
        {"at": 15, "remove_layer": 1},
    ]
    whole, replace = trained("whole", 20, intervention=changes), os.replace
    for fatal in itertools.count():
        calls = itertools.count()

        def failing(*paths, fatal=fatal, calls=calls):
            if next(calls) >= fatal:
                raise KeyboardInterrupt
            replace(*paths)

        try:
            with monkeypatch.context() as patch:
                patch.setattr(os, "replace", failing)
                trained(f"cut{fatal}", 20, intervention=changes)
            break
        except KeyboardInterrupt:
            settings = TINY | {"train.save_every": 10, "intervention": changes}
            assert same_files(
                whole, interp.train(f"cut{fatal}", None, settings, steps=20, resume=True)
            )
    assert fatal > writes


@pytest.mark.slow
@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_process_leaves_whole_checkpoints(sent):
    command = f"-m interp train --name cut --steps 99999 {TINY_FLAGS} --set train.save_every=1"
    reset = partial(signal.signal, signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(
        [sys.executable, *command.split()], stderr=subprocess.PIPE, text=True, preexec_fn=reset
    )
    while not Path("checkpoints/cut/step-000007.safetensors").exists():
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(sent)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == (130 if sent == signal.SIGINT else -sent)
    run = interp.load("cut")
    assert all(run.weights(step) for step in run.steps)
    end = run.steps[-1] + 3
    assert same_files(
        interp.train("cut", steps=end, resume=True),
        trained("whole", end, **{"train.save_every": 1}),
    )


@pytest.mark.slow
def test_a_name_is_never_overwritten_unasked(cli):
    before = part(trained("a"), 30, "all")
    cli(f"train --name a {TINY_FLAGS}").refuses("already exists")
    cli("train --name a --resume --set train.lr=1").refuses("train.lr")
    cli("train --name a --overwrite --set task.ratio=2").refuses("task.ratio")
    with locked(Path("checkpoints/a")):
        cli("train --name a --resume --steps 40").refuses("Another process")
        cli(f"train --name a --overwrite --steps 1 {TINY_FLAGS}").refuses("Another process")
    assert torch.equal(part(interp.load("a"), 30, "all"), before)
    assert cli(f"train --name a --overwrite --steps 1 {TINY_FLAGS}").status == 0
    assert interp.load("a").steps == [0, 1]


@pytest.mark.parametrize(
    ("change", "held", "free"),
    [({"freeze": "0.1,mlp1"}, ["0.1", "mlp1"], ["0.0"]), ({"pin": 1}, ["E", "U", "L0"], ["L1"])],
)
def test_frozen_weights_stay_the_same_to_the_bit(change, held, free):
    run = trained("a", intervention={"at": 10} | change)
    assert not torch.equal(part(run, 0, *held), part(run, 10, *held))
    assert torch.equal(part(run, 10, *held), part(run, 30, *held))
    assert not torch.equal(part(run, 10, *free), part(run, 30, *free))


def test_a_removed_layer_writes_nothing():
    lens = interp.logit_lens(trained("a", intervention={"at": 10, "remove_layer": 1}), split="iid")
    assert lens.rows[-1]["loss"] == lens.rows[-2]["loss"] != lens.rows[0]["loss"]


@pytest.mark.slow
def test_reweighting_steers_the_model():
    plain = trained("plain", 60, **{"train.lr": 0.01})
    turned = trained(
        "turned", 60, **{"train.lr": 0.01}, intervention={"reweight": {"consistent": 0}}
    )
    assert (
        turned.history[-1]["adversarial_accuracy"] > plain.history[-1]["adversarial_accuracy"] + 0.3
    )


def test_the_closed_loop_rate_follows_held_out_accuracy():
    for row in trained("a", intervention={"at": 5, "closed_loop": True}).history[1:]:
        assert row["lr"] == pytest.approx(1e-3 * (1 - row["adversarial_accuracy"]))


@pytest.mark.slow
def test_shortcut_heads_are_found_and_frozen_at_saturation():
    settings = {
        "intervention": {"at": "saturation", "freeze": "shortcut-heads"},
        "train.lr": 0.01,
        "task.ratio": 1,
        "task.examples": 400,
    }
    run = trained("a", 120, **settings)
    (begun,) = run.record["begun"]
    found = interp.heads(run, step=begun["step"]).where(verdict="shortcut")
    assert begun["step"] == run.events["saturation"]
    assert begun["frozen"] == [f"{row['layer']}.{row['head']}" for row in found] != []
    assert torch.equal(part(run, begun["step"], *begun["frozen"]), part(run, 120, *begun["frozen"]))


@pytest.mark.slow
def test_a_run_that_was_replaced_refuses_to_mix_its_files():
    held, growing = trained("a"), trained("b", 10)
    assert held.weights() and held.dataset
    interp.train("a", None, TINY, steps=30, seed=1, overwrite=True)
    for read in (held.weights, lambda: held.history):
        with pytest.raises(interp.UsageError, match="was replaced"):
            read()
    assert interp.train("b", steps=20, resume=True).digest(10) == growing.digest(10)


def test_a_donors_parts_are_copied_or_matched_in_scale():
    donor = trained("donor", **{"train.lr": 0.02})
    scratch = trained("scratch", 0, start={"donor": "donor", "components": "mlp1"})
    run = trained("a", 0, start={"donor": "donor", "components": "E,1.0", "rescale": "mlp0"})
    assert torch.equal(part(run, 0, "E", "1.0"), part(donor, 30, "E", "1.0"))
    assert torch.equal(part(run, 0, "U", "1.1"), part(scratch, 0, "U", "1.1"))
    own, theirs, fresh = (r.weights()["blocks.0.mlp.W_in"] for r in (run, donor, scratch))
    assert torch.allclose(own, fresh * theirs.norm() / fresh.norm())
    donors_first = donor.weights(0)["blocks.0.mlp.W_in"]
    assert torch.cosine_similarity(fresh.flatten(), donors_first.flatten(), 0).abs() < 0.2
    with pytest.raises(interp.UsageError, match=r"B doesn't fit: blocks\.0\.mlp\.W_in"):
        trained("b", start={"donor": "donor", "components": "B"}, **{"model.d_mlp": 8})


@pytest.mark.parametrize("section", ["task", "model", "train"])
def test_a_run_with_a_pinned_seed_opens_and_resumes(section):
    runs = [trained(f"r{seed}", 10, seed=seed, **{f"{section}.seed": 7}) for seed in (0, 1)]
    assert torch.equal(*(part(run, 0, "all") for run in runs)) == (section == "model")
    assert interp.train("r0", steps=20, resume=True).steps[-1] == 20


@pytest.mark.slow
def test_the_default_series_is_dense_early_and_at_the_transition(run42):
    assert run42.steps[:4] == [0, 4, 16, 32]
    assert sum(abs(step - run42.events["onset"]) < 200 for step in run42.steps) >= 5
    assert len(trained("a", 100, **{"train.keep": 4}).steps) == 4


@pytest.mark.slow
def test_the_bottom_of_a_relapse_is_saved_and_kept(monkeypatch):
    accuracies = iter([0.5] + [1] * 100 + [0.6, 0.3, 0.7] + [1] * 47)
    row = {"train_loss": 0}
    monkeypatch.setattr(
        "interp.training.evaluation.evaluate",
        lambda *_: row | {"adversarial_accuracy": next(accuracies)},
    )
    settings = {"train.eval_every": 1, "train.save_every": None, "train.keep": 4}
    assert trained("a", 150, **settings).steps == [0, 1, 102, 150]


def curve(*accuracies):
    return [{"step": 10 * i, "test_accuracy": a} for i, a in enumerate(accuracies)]


def test_milestones_of_hand_made_curves():
    history = curve(0, 0.5, 0.9, 0.96, 0.8, 0.95, 1, 1, 0.97, 0.98, 0.4, 1)
    assert events.first_occurrence("onset", history, "test") == 20
    assert events.first_occurrence("confirmation", history, "test") == 50
    assert events.drawdown(history, "test") == pytest.approx(0.6)
    assert events.relapse(history, "test") == 100
    assert events.integral(curve(0, 1, 1), "test") == 0.75
    assert events.integral(curve(0, 1, 1), "test", budget=5) == 0.25
    censored = curve(0, 0.5, 0.89)
    assert [
        events.first_occurrence("onset", censored, "test"),
        events.drawdown(censored, "test"),
    ] == [
        None,
        None,
    ]
    assert events.integral(censored, "test", budget=100) is None
