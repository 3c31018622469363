"""Interventions that end, and those that change the weight decay or the training examples."""

from pathlib import Path

import pytest
import torch
from projects import trained, write

import interp
from interp.models.weights import components
from interp.models.weights.state_dict import flatten
from interp.tasks.sequence.labels import token_rows
from interp.training.autograd_engines import TorchEngine

FRESH = {"task.examples": "fresh"}
CHANGES = {
    "freeze": {"freeze": "0.1,E"},
    "remove": {"remove_layer": 0},
    "clamp": {"clamp": "mlp0=mean"},
    "rates": {"weight_decay": 2.0, "lr": 0.01, "amsgrad": True},
    "groups": {"reweight": {"adversarial": 3}, "project": "adversarial"},
    "mixture": {"task": {"ratio": 0.5}},
    "group": {"drop": "adversarial"},
    "indices": {"drop": list(range(40))},
}


def windowed(name, *changes, steps=16, **options):
    settings = {"train.save_every": 2, "intervention": list(changes)} | options.pop("more", {})
    return trained(name, options.pop("task", None), steps, settings, **options)


def window(change, at=4, until=10):
    return {"at": at, "until": until, **change}


@pytest.fixture
def batches(monkeypatch):
    """The examples of each step that the torch engine takes."""
    seen = []
    differentiate = TorchEngine.differentiate

    def watched(engine, chosen, importance):
        seen.append(engine.train[chosen])
        return differentiate(engine, chosen, importance)

    monkeypatch.setattr(TorchEngine, "differentiate", watched)
    return seen


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("kind", CHANGES)
def test_a_window_acts_within_it_and_survives_a_kill_and_forks_to_the_bit(kind):
    change = window(CHANGES[kind], 4, 12)
    plain = windowed("plain")
    whole = windowed("whole", change)
    assert whole.digest(4) == plain.digest(4) and whole.digest(6) != plain.digest(6)
    held = [bool(whole.interventions(step)) for step in (4, 6, 12, 14)]
    assert held == [False, True, True, False]

    def kill(row, last):
        if row["step"] == 10:
            raise Killed

    with pytest.raises(Killed):
        windowed("killed", change, watch=kill)
    resumed = interp.train("killed", resume=True)
    assert (resumed.digest(), resumed.history) == (whole.digest(), whole.history)
    for step in (2, 8, 12, 14):
        fork = interp.train(f"fork{step}", None, {"start.fork": f"whole@{step}"})
        assert (fork.digest(), fork.windows()) == (whole.digest(), whole.windows())


@pytest.mark.parametrize("kind", CHANGES)
def test_after_a_window_training_is_as_if_there_had_been_no_intervention(kind):
    whole = windowed("whole", window(CHANGES[kind]))
    freed = interp.train(
        "freed", None, {"start.fork": "whole@12", "start.interventions": "dropped"}
    )
    assert freed.digest() == whole.digest() and whole.stored().keys() == whole.weights().keys()


@pytest.mark.parametrize("more", [{}, FRESH, {"train.optimiser": "muon"}, {"train.engine": "cpu"}])
def test_a_window_that_changes_nothing_gives_the_bits_of_a_run_without_it(more):
    idle = {"weight_decay": 0.1, "lr": 1e-3, "reweight": {"consistent": 1}, "task": {"ratio": 0.9}}
    run = windowed("a", window(idle, 3, 9), more=more)
    assert run.digest() == windowed("plain", more=more).digest()
    assert [(one.start, one.end) for one in run.windows()] == [(3, 9)]


def test_a_window_of_weight_decay_equals_three_chained_runs():
    more = {"train.weight_decay": 0}
    run = windowed("a", window({"weight_decay": 1.5}), more=more)
    windowed("first", steps=4, more=more)
    interp.train("second", None, {"start.fork": "first", "train.weight_decay": 1.5}, steps=10)
    third = interp.train("third", None, {"start.fork": "second", "train.weight_decay": 0}, steps=16)
    assert run.digest() == third.digest()
    assert run.windows()[0].description == "weight decay 1.5"


def test_frozen_weights_thaw_a_clamp_lifts_and_a_removed_layer_returns():
    changes = [window({"freeze": "E"}), window({"clamp": "mlp1=zero"}), window({"remove_layer": 0})]
    run = windowed("a", *changes, more={"train.save_every": 1})

    def part(step, name):
        return flatten(run.spec, run.weights(step))[components.mask(run.spec, [name])]

    assert part(4, "E").equal(part(10, "E")) and not part(10, "E").equal(part(11, "E"))
    assert [run.clamps(step) for step in (4, 5, 10, 11)] == [[], ["mlp1=zero"], ["mlp1=zero"], []]
    assert not run.weights(10)["blocks.0.mlp.W_out"].any()
    assert (part(11, "L0") - part(4, "L0")).abs().max() < 0.01 < part(4, "L0").abs().median()
    for row in run.history:
        measured = interp.ablate(run, step=row["step"], split="iid", metric="loss", head="1.0")
        assert measured.rows[0]["baseline"] == pytest.approx(row["iid_loss"], rel=1e-4)


def test_a_mean_clamp_that_begins_again_takes_a_new_mean():
    clamp = {"clamp": "mlp0=mean"}
    run = windowed(
        "a", window(clamp, 2, 6), window(clamp, 6, 12), more={"train.keep_optimiser": False}
    )
    first, second = (run.stored(step)["clamp/mlp0=mean"] for step in (6, 8))
    assert not first.equal(second)
    assert interp.train("fork", None, {"start.fork": "a@14"}).digest() == run.digest()


def test_a_window_ends_at_an_event_and_never_opens_if_that_came_first():
    write(
        "t.py", "import interp\nclass T(interp.SequenceTask):\n    def label(s, x): return x[0] % 2"
    )
    changes = [{"weight_decay": 0, "until": "onset"}, {"freeze": "E", "at": 59, "until": "onset"}]
    run = windowed(
        "a", *changes, task="t.py:T", steps=60, more={"train.lr": 0.02, "train.save_every": 30}
    )
    assert 0 < run.events["onset"] < 59
    assert [(one.start, one.end) for one in run.windows()] == [(0, run.events["onset"])]


@pytest.mark.parametrize("more", [{"task.examples": 400}, FRESH])
def test_a_mixture_changes_the_training_examples_and_never_takes_a_held_out_one(more, batches):
    more = more | {"task.length": 4, "task.values": 8, "task.held_out": 64, "train.batch": 200}
    run = windowed("a", window({"task": {"ratio": 0.3}}), more=more)
    shares = torch.tensor([batch.groups.float().mean() for batch in batches])
    inside = torch.arange(4, 10)
    assert (shares[inside] - 0.7).abs().max() < 0.12
    assert (shares.index_fill(0, inside, 0.1) - 0.1).abs().max() < 0.08
    data = run.dataset
    held = [batch.inputs for name, batch in data.splits.items() if name != "train"]
    held += [side for pairs in data.pairs.values() for side in (pairs.clean, pairs.corrupt)]
    used = token_rows(torch.cat([batch.inputs for batch in batches]))
    assert not used & token_rows(torch.cat(held))
    assert data.digest() == windowed("plain", steps=0, more=more).dataset.digest()


def test_a_curriculum_of_shorter_inputs_and_fewer_tokens_keeps_the_runs_read_out_token(batches):
    more = {"task.length": 4, "task.held_out": 8}
    run = windowed("a", {"task": {"length": 3, "values": 9}, "until": 2}, steps=4, more=more)
    assert [batch.length for batch in batches] == [4, 4, 5, 5]
    assert batches[0].inputs[:, :3].max() == 8
    assert (batches[0].inputs[:, 3] == run.dataset.readout_token).all()


@pytest.mark.parametrize("more", [{}, FRESH, {"train.batch": None}])
def test_a_dropped_group_is_not_trained_on_while_the_window_lasts(more, batches):
    windowed("a", window({"drop": "consistent"}), more=more)
    assert [bool(batch.groups.all()) for batch in batches] == [4 <= i < 10 for i in range(16)]


def test_dropped_examples_are_replaced_and_the_others_keep_their_places(batches):
    Path("drop.csv").write_text(
        "Top examples\nScore;Example\n" + "\n".join(f"0,5;{i}" for i in range(30))
    )
    run = windowed("a", {"drop": "drop.csv"}, steps=8)
    windowed("plain", steps=8)
    assert run.config["intervention"][0]["drop"] == list(range(30))
    assert run.windows()[0].description == "drop 30 examples"
    dropped = token_rows(run.data("train").inputs[:30])
    for ours, theirs in zip(batches[:8], batches[8:], strict=True):
        was_dropped = [bool(token_rows(row[None]) & dropped) for row in theirs.inputs]
        assert (ours.inputs != theirs.inputs).any(1).tolist() == was_dropped
        assert any(was_dropped) and not token_rows(ours.inputs) & dropped
    Path("drop.csv").unlink()
    assert interp.train("a", steps=10, resume=True).steps[-1] == 10


@pytest.mark.parametrize(
    ("changes", "more", "words"),
    [
        ([window({"lr": 1}, 5, 5)], {}, "must come after"),
        ([window({"lr": 1}, "onset", "onset")], {}, "must come after"),
        ([{"until": 5}], {}, "needs something to do"),
        ([{"drop": "rare"}], {}, "Unknown group 'rare'"),
        ([{"drop": [128]}], {}, "0 to 127"),
        ([{"drop": "-1"}], {}, "counted from 0"),
        ([{"drop": list(range(128))}], {}, "no example to train on"),
        ([{"drop": "missing.csv"}], {}, "missing.csv"),
        ([{"drop": [1]}], FRESH, "only a group"),
        ([{"drop": [1]}, {"task": {"ratio": 0.5}}], {}, "don't overlap"),
        ([{"task": {"ration": 0.5}}], {}, "Did you mean intervention.task.ratio"),
        ([{"task": {"seed": 1}}], {}, "can't change within a run"),
        ([{"task": {"examples": "fresh"}}], {}, "fresh and stored"),
        ([{"task": {"length": 4}}], {}, "5 positions"),
        ([{"task": {"values": 20}}], {}, "Begin the run with the larger task"),
    ],
)
def test_an_impossible_window_is_refused_before_anything_is_stored(changes, more, words):
    with pytest.raises(interp.UsageError, match=words):
        windowed("a", *changes, more=more)
    assert not list(Path().glob("checkpoints/*"))


def test_a_mixture_that_only_adds_held_out_inputs_is_refused():
    settings = {"task.group": "Z7", "task.fraction": 0.6, "intervention.task.fraction": 0.8}
    with pytest.raises(interp.UsageError, match="fraction=0.8 can have no effect"):
        interp.train("a", "group", settings, steps=2)


def test_a_fork_refuses_a_window_that_is_over_and_may_repeat_one_of_its_parents():
    windowed("p", window({"freeze": "E"}, 2, 6))
    again = {"start.fork": "p@8", "intervention.freeze": "E"}
    with pytest.raises(interp.UsageError, match="until=8 has passed"):
        interp.train("a", None, again | {"intervention.until": 8})
    fork = interp.train("a", None, again | {"intervention.until": 12})
    assert [(one.start, one.end) for one in fork.windows()] == [(2, 6), (8, 12)]


def test_a_fork_with_other_data_holds_out_nothing_that_a_mixture_may_have_shown_its_parent():
    windowed("p", window({"task": {"ratio": 0.5}}))
    with pytest.raises(interp.UsageError, match="may have trained on"):
        interp.train("a", None, {"start.fork": "p@12", "task.seed": 5})


def test_the_record_of_an_intervention_is_on_disk_before_any_checkpoint_under_it():
    def watch(row, last):
        if row["step"] == 10:
            seen.append(interp.load("a").windows())

    seen = []
    windowed("a", {"at": 4, "clamp": "mlp0=mean"}, watch=watch)
    assert [one.start for one in seen[0]] == [4]
