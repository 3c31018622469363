"""Activations that training holds fixed."""

import json

import pytest
import torch
from planted import TINY, column, same_files, study_of

import interp
from interp import Edit, InterpWarning, NotApplicable, UsageError
from interp.models.forward.tensors import pick
from interp.models.network import Network

SMALL = {"task.held_out": 32, "train.batch": 16, "train.eval_every": 5, "train.engine": "torch"}
SMALL |= {"train.save_every": 5, "model.d_mlp": 16}
CLAMPS = [
    "0.0.pattern=previous", "1.1.pattern=prefix", "mlp0=zero", "0.1=mean", "0.1.pattern=mean",
    "1.0.v@scored=mean", "mlp1.n3@-1=mean", "0.0.pattern=donor", "resid1=donor",
]  # fmt: skip


def train(name, clamp, steps=15, at=5, **more):
    settings = SMALL | {"intervention.clamp": clamp, "intervention.at": at} | more
    return interp.train(name, "recall", settings, steps=steps)


@pytest.fixture
def donor():
    return interp.train("donor", "recall", SMALL, steps=5, seed=7)


@pytest.mark.slow
@pytest.mark.parametrize("clamp", CLAMPS)
def test_a_clamped_run_resumes_to_the_bit_and_is_analysed_as_it_was_scored(clamp, donor):
    more = {"start.donor": "donor"} if "donor" in clamp else {}
    whole = train("whole", clamp, **more)
    train("parts", clamp, steps=5, **more)
    interp.train("parts", steps=10, resume=True)
    assert same_files(whole, interp.train("parts", steps=15, resume=True))
    for row in whole.history:
        result = interp.ablate(whole, step=int(row["step"]), metric="loss", split="test")
        assert result.rows[0]["baseline"] == pytest.approx(row["test_loss"], rel=1e-5)
        assert any("so does this analysis" in note for note in result.notes) == (row["step"] > 5)


@pytest.mark.slow
def test_the_steps_before_it_are_untouched_and_no_gradient_passes_through():
    plain = interp.train("plain", "recall", SMALL | {"train.weight_decay": 0}, steps=15)
    late = train("late", "0.0.pattern=previous", **{"train.weight_decay": 0})
    assert plain.digest(5) == late.digest(5) and plain.digest(10) != late.digest(10)
    run = train("early", "0.0.pattern=previous", at=0, **{"train.weight_decay": 0})
    first, last = run.weights(0), run.weights()
    for part, is_cut_off in {"Q": True, "K": True, "V": False}.items():
        name = f"blocks.0.attn.W_{part}"
        assert torch.equal(first[name][0], last[name][0]) == is_cut_off
        assert not torch.equal(first[name][1], last[name][1])


@pytest.mark.parametrize("role", ["previous", "duplicate", "prefix", "first"])
def test_a_pattern_held_at_a_role_scores_1(role):
    run = train("run", f"1.0.pattern={role}", steps=10)
    before, after = column(interp.roles(run, step=[5, 10], head="1.0"), "score", role=role)
    assert before < 0.6 and after == pytest.approx(1)


def test_each_value_is_the_edit_that_it_names(donor):
    run = train("run", "0.0=mean,0.1=donor,mlp1=zero", **{"start.donor": "donor"})
    batch, trained = run.data("test"), run.data("train")
    mean = run.load(5).model.run(trained, keep=["0.0"])["0.0"].mean(0, keepdim=True)
    given = donor.load().model.run(batch, keep=["0.1"])["0.1"]
    edits = [Edit("0.0", mean), Edit("0.1", given), Edit("mlp1", 0.0)]
    expected = Network(run.spec, run.weights()).trace(batch.inputs, batch.positions, edits).logits
    for backend in ("fast", "lens"):
        found = run.load(backend=backend).model.run(batch).logits
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_it_begins_at_an_event():
    easy = TINY | {"task.ratio": 1, "train.lr": 0.01, "intervention.at": "memorisation"}
    run = interp.train("run", "first-parity", easy | {"intervention.clamp": "mlp1=zero"}, steps=80)
    step = run.events["memorisation"]
    assert 0 < step < 80 and run.clamps(step) == [] and run.clamps() == ["mlp1=zero"]


@pytest.mark.parametrize("step", [5, 10])
def test_a_fork_goes_on_with_its_parents_clamp(step):
    parent = train("parent", "0.1=mean", steps=step)
    fork = interp.train("fork", settings={"start.fork": f"parent@{step}"}, steps=15)
    assert fork.digest() == interp.train(parent.name, steps=15, resume=True).digest()


def test_an_engine_that_cannot_clamp_is_never_chosen():
    with pytest.warns(InterpWarning, match="can't clamp mlp0=zero.* slower torch engine"):
        run = train("auto", "mlp0=zero", **{"train.engine": "auto"})
    assert run.record["engine"] == "torch"
    for engine in ("cpu", "lens"):
        with pytest.raises(UsageError, match=f"{engine} engine can't clamp"):
            train(engine, "mlp0=zero", **{"train.engine": engine})


@pytest.mark.slow
@pytest.mark.parametrize("clamp", ["0.0.pattern=previous", "0.1=mean", "1.0.pattern=donor"])
def test_the_cpu_engine_clamps_for_a_window_and_resumes_and_replays_to_the_bit(clamp, donor):
    more = {"intervention.until": 15} | ({"start.donor": "donor"} if "donor" in clamp else {})
    on_torch = train("torch", clamp, steps=20, **more)
    more |= {"train.engine": "auto"}
    whole = train("whole", clamp, steps=20, **more)
    assert whole.record["engine"] == "cpu"
    for found, expected in zip(whole.history, on_torch.history, strict=True):
        assert found["test_loss"] == pytest.approx(expected["test_loss"], rel=1e-4)
    train("parts", clamp, steps=10, **more)
    assert same_files(whole, interp.train("parts", steps=20, resume=True))
    fork = interp.train("fork", settings={"start.fork": "whole@10"}, steps=20)
    assert fork.digest() == whole.digest()


def test_a_stacked_study_keeps_the_clamp():
    settings = SMALL | {"task.name": "recall", "train.steps": 10, "intervention.clamp": "0.0=zero"}
    study = study_of(settings, stack=True, workers=2)
    assert study[1].digest() == interp.train("alone", settings=settings, seed=1).digest()


@pytest.mark.slow
@pytest.mark.parametrize("clamp", [one for one in CLAMPS if "@scored" not in one])
def test_the_transformer_lens_model_keeps_the_clamp(clamp, donor):
    run = train("run", clamp, steps=10, **({"start.donor": "donor"} if "donor" in clamp else {}))
    batch, network, model = run.data("test")[:8], run.network(), run.model()
    expected = network(batch.inputs, batch.positions)
    bare = Network(network.spec, network.weights)(batch.inputs, batch.positions)
    assert (bare - expected).abs().max() > 2e-6
    model.reset_hooks()
    assert torch.allclose(pick(model(batch.inputs), batch.positions), expected, atol=1e-6)
    inputs = batch.inputs.clone()
    inputs[:4, -2:] = -1
    ragged = interp.Batch.of(inputs, batch.answers)
    through_hooks = interp.InMemory(model).load().model.run(ragged).logits
    assert torch.allclose(through_hooks, run.load().model.run(ragged).logits, atol=1e-6)


def test_a_clamp_that_no_hook_can_apply_is_refused():
    run = train("run", "1.0.v@scored=mean")
    with pytest.raises(NotApplicable, match="run.network"):
        run.model()


def test_only_the_circuit_that_a_clamp_overrides_has_no_fingerprint():
    table = interp.fingerprint(train("run", "0.1.pattern=previous"), permutations=20).table
    ranked = table[~table.feature.str.startswith("position")]
    undefined = ranked[ranked.rho.isna()]
    assert set(zip(undefined.layer, undefined["head"], undefined.circuit, strict=True)) == {
        (0, 1, "qk")
    }


def test_what_would_lose_the_clamp_is_refused(cli):
    run = train("run", "1.0.pattern=prefix")
    cli("export --ckpt run").refuses("1.0.pattern=prefix", "--without-clamps")
    assert cli("export --ckpt run --without-clamps").status == 0
    with pytest.raises(NotApplicable, match="what no edge carries"):
        interp.circuit(run)
    with pytest.raises(NotApplicable, match="different clamps"):
        interp.diff("run@0", "run@last")


@pytest.mark.parametrize("clamp", ["0.0.pattern=previous", "0.1=mean", "mlp0=zero"])
def test_attributions_sum_to_the_clamped_models_logit_difference(clamp):
    run = train("run", clamp)
    whole = interp.ablate(run, split="test").rows[0]["baseline"]
    assert sum(column(interp.attribute(run), "direct")) == pytest.approx(whole, abs=1e-4)


@pytest.mark.parametrize(
    ("clamp", "words"),
    [
        ("0.0.pattern", "Write it like"), ("0.0=previous", "whole pattern"),
        ("0.0.pattern=previus", "previous"), ("5.0=zero", "layer"), ("0.0@9=zero", "position"),
        ("0.0=donor", "start.donor"), ("0.0.scores=zero", "scores"),
    ],
)  # fmt: skip
def test_a_bad_clamp_is_refused_before_anything_is_written(clamp, words, cli, tmp_path):
    cli(f"train --task recall --name run --set intervention.clamp={clamp}").refuses(words)
    assert not (tmp_path / "checkpoints/run").exists()


def test_a_run_stored_before_a_kind_of_intervention_existed_resumes_and_forks():
    settings = TINY | {"intervention.freeze": "robust-heads,E", "intervention.at": 10}
    run = interp.train("run", settings=settings, steps=20)
    record = json.loads((run.path / "run.json").read_text())
    for key in ("clamp", "project"):
        del record["config"]["intervention"][0][key]
    (run.path / "run.json").write_text(json.dumps(record))
    fork = interp.train("fork", settings={"start.fork": "run"}, steps=30)
    assert fork.record["begun"] == record["begun"]
    assert fork.digest() == interp.train("run", steps=30, resume=True).digest()


@pytest.mark.parametrize("clamp", ["1.0.k_input=mean", "mlp1.input=zero"])
def test_no_edge_is_patched_through_a_clamped_input(clamp):
    with pytest.raises(NotApplicable, match="what no edge carries"):
        interp.path_patch(train("run", clamp), receiver="all")


def test_folding_keeps_the_clamped_models_loss_or_is_refused():
    run, options = train("run", "0.0.pattern=previous"), {"metric": "loss", "fold": True}
    folded = interp.ablate(run, split="test", **options).rows[0]["baseline"]
    assert folded == pytest.approx(run.history[-1]["test_loss"], rel=1e-5)
    with pytest.raises(NotApplicable, match="Folding moves biases"):
        interp.ablate(train("zero", "0.0.pattern=zero"), **options)


def test_weights_are_not_swapped_between_different_means():
    train("early", "0.1=mean"), train("late", "0.1=mean", at=10)
    assert interp.diff("early@10", "early@15", swap=True).rows
    with pytest.raises(NotApplicable, match="different clamps"):
        interp.diff("early", "late", swap=True)


def test_the_scored_position_is_clamped_only_where_there_is_one():
    with pytest.raises(UsageError, match="needs one answer an example"):
        interp.train("run", "repeat", SMALL | {"intervention.clamp": "0.0@scored=zero"})
