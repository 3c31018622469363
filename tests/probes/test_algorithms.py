"""`interp algorithms`, and `decode` on vectors and variables."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from planted import TINY, blank, column, random_batch, random_network, same_files, study_of

import interp
from interp.errors import NotApplicable, UsageError

SMALL = {"task.held_out": 48, "task.length": 12, "train.engine": "torch", "train.eval_every": 10}


def two_readers():
    """Head 0.0 votes for the first token, and head 0.1 votes more weakly for the second."""
    sizes = {"vocabulary": 2, "outputs": 2, "context": 3, "d_model": 8, "heads": 2, "layers": 1}
    net = blank(**sizes, d_mlp=0)
    weights = net.weights
    weights["embed.W_E"][:, 0] = torch.tensor([-1.0, 1.0])
    weights["pos_embed.W_pos"][:, 1:4] = torch.eye(3)
    for head, strength in enumerate((6, 3)):
        weights["blocks.0.attn.b_Q"][head, 0] = 100
        weights["blocks.0.attn.W_K"][head, 1 + head, 0] = 1
        weights["blocks.0.attn.W_V"][head, 0, 0] = 1
        weights["blocks.0.attn.W_O"][head, 0, 4] = strength
    weights["unembed.W_U"][4, 1] = 1
    return net


def rows_of_three_tokens():
    x = np.random.default_rng(0).integers(2, size=(200, 3)).tolist()
    return [{"tokens": row, "answer": row[0], "First": row[0], "second": row[1]} for row in x]


def test_ablation_ties_each_head_to_its_algorithm():
    options = {"data": rows_of_three_tokens(), "algorithms": "First,second"}
    whole = interp.algorithms(two_readers(), **options)
    assert column(whole, "leader") == ["First", "First"]
    ablated = interp.algorithms(two_readers(), each_head=True, **options)
    assert column(ablated, "leader", algorithm="First") == ["second", "First"]
    assert column(ablated, "change", at="0.0") == pytest.approx([-0.95, 0.95], abs=0.05)
    assert column(ablated, "change", at="0.1") == pytest.approx([0.05, -0.05], abs=0.02)
    assert "Ablating 0.0 takes First from 0.95 to 0.0" in ablated.notes[0]
    named = interp.algorithms(two_readers(), at=["0.1", "0.0"], **options)
    assert named.where(at="0.0") == ablated.where(at="0.0")


def test_a_planted_mixture_is_recovered_from_the_columns_of_a_file(cli, run42):
    batch = run42.data("iid")[:200]
    model = run42.load(step=896).model.run(batch).logits[:, 0].double().softmax(-1).numpy()
    model = model.clip(1e-9, 1 - 1e-9)
    # Two algorithms that lie on either side of the model, so that it is 0.3 and 0.7 of them.
    room = model.min(1) * np.random.default_rng(0).uniform(-1, 1, 200)
    first, second = model[:, 0] + 0.7 * room, model[:, 0] - 0.3 * room
    lines = [
        f'{" ".join(map(str, x[:-1]))};{answer};{a:.6f} {1 - a:.6f};"[{b:.6f}, {1 - b:.6f}]"'
        for x, answer, a, b in zip(
            batch.inputs.tolist(), batch.answers.tolist(), first, second, strict=True
        )
    ]
    Path("own.csv").write_text("\n".join(["Tokens;Answer;My rule;other", *lines]))
    rows = cli(
        "algorithms --ckpt run42@896 --data own.csv --algorithms 'My rule,other' --json"
    ).rows
    assert [row["weight"] for row in rows] == pytest.approx([0.3, 0.7], abs=0.02)
    cli("algorithms --ckpt run42 --data own.csv").refuses("--algorithms")
    cli("algorithms --ckpt run42 --data own.csv --algorithms othr").refuses("othr", "other")


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("0.9 0.9", "sum to 1"),
        ("0.7", "whole number"),
        ("5", "classes are 0 to 1"),
        ("1 0 1", "needs one class"),
    ],
)
def test_a_bad_cell_is_refused_with_its_row(cell, words):
    rows = rows_of_three_tokens()
    rows[7]["second"] = cell
    with pytest.raises(UsageError, match=f"row 7.*{words}"):
        interp.algorithms(two_readers(), data=rows, algorithms="first,second")


def test_a_rule_and_a_shortcut_are_the_case_of_two(run42):
    result = interp.algorithms(run42, step=[0, 256, 2000])
    assert column(result, "leader", algorithm="rule") == ["none", "shortcut", "rule"]
    assert column(result, "weight", step=0) == [None, None]
    assert column(result, "weight", step=256) == pytest.approx([0, 1], abs=0.02)
    assert "At step 2,000, rule leads, with a weight of 1.00." in result.notes
    agreeing = interp.algorithms(run42, split="consistent")
    assert column(agreeing, "weight") == [None, None]
    assert column(agreeing, "agrees_with") == ["shortcut", "rule"]
    assert column(agreeing, "joint_weight") == pytest.approx([1, 1])


def test_a_task_with_no_rivals_is_told_how_to_name_some():
    network = random_network()
    with pytest.raises(NotApplicable, match="--algorithms"):
        interp.algorithms(network, data=random_batch(network.spec))


@pytest.fixture(scope="module")
def markov(tmp_path_factory):
    root = tmp_path_factory.mktemp("markov")
    return interp.train("markov", "markov", SMALL | {"train.device": "cpu"}, steps=40, root=root)


def test_training_logs_the_mixture_and_the_excess_loss_that_the_analysis_finds(markov):
    rows = interp.algorithms(markov).rows
    last = markov.history[-1]
    for row in rows:
        assert row["weight"] == pytest.approx(last[f"{row['algorithm']}_weight"], abs=1e-3)
        assert row["excess_loss"] == pytest.approx(last["test_excess_loss"], abs=1e-5)
    outcome = interp.milestones(markov).rows[0]
    assert outcome["leader"] == rows[0]["leader"] == "unigram"
    assert outcome["uniform_lead_step"] == 0 < outcome["lead_step"] == outcome["unigram_lead_step"]
    assert outcome["bigram_lead_step"] is None


@pytest.mark.slow
def test_nothing_speaks_of_accuracy_where_answers_are_uncertain(cli, markov):
    flags = " ".join(f"--set {key}={value}" for key, value in SMALL.items())
    trained = cli(f"train --task markov --name m --steps 10 {flags}")
    assert "excess loss" in trained.out and "excess loss" in trained.err
    assert "accuracy" not in trained.out + trained.err + repr(interp.milestones(markov))
    cli("heads --ckpt m").refuses("uncertain", "interp algorithms")
    assert interp.attention(markov, [0, 2, 1]).frames[0]["tokens"] == ["a", "c", "b"]


@pytest.mark.slow
def test_a_run_with_uncertain_answers_resumes_to_the_bit(markov):
    interp.train("markov", "markov", SMALL, steps=20)
    resumed = interp.train("markov", resume=True, steps=40)
    assert resumed.digest() == markov.digest()
    assert resumed.history == markov.history
    again = interp.train("again", "markov", SMALL, steps=40)
    assert same_files(again, markov)


@pytest.mark.slow
def test_the_report_has_the_mixture_and_no_accuracy(markov):
    written = interp.report(f"{markov.path}@0,last", out="markov.html", workers=1)
    said = " ".join(written.summary)
    assert "best possible predictor" in said and "unigram leads" in said
    assert "accuracy" not in said and "never learned" not in said
    assert '"mixture": {"uniform": [[0, ' in written.path.read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_leader_is_a_figure_of_studies_and_an_outcome_of_branches():
    grid = {"grid.model.layers": [1, 2], "grid.train.steps": [1, 30]}
    study = study_of(SMALL | {"task.name": "markov"} | grid, workers=1)
    summary = interp.summarise(study, shade="leader")
    assert column(summary, "leader")[1::2] == ["unigram"] * 2
    assert column(summary, "unigram_is_leader") == [0, 2, 0, 2]
    assert [text.get_text() for text in summary.plot().axes[0].texts][1::2] == ["2/2"] * 2
    interp.per_seed(study).to_csv("seeds.csv")
    assert column(interp.summarise("seeds.csv"), "leader") == column(summary, "leader")
    assert "accuracy" not in " ".join(interp.report(study, out="study.html").summary)
    diagram = interp.algorithms(study.runs[1].path.parents[1], step="all")
    assert diagram.plot().axes
    parent = f"{study.runs[-1].path}@0"
    leaders = interp.branch(parent, outcome="leader", branches=2, workers=1)
    assert [(row["outcome"], row["value"]) for row in leaders.rows] == [("leader=unigram", 1)]
    (time,) = interp.branch(parent, outcome="lead_step", branches=2, workers=1).rows
    assert 0 < time["value"] <= 30


def test_decode_reads_a_planted_vector_at_every_position_and_not_noise():
    network = random_network(d_model=24)
    inputs = torch.randint(11, (120, 6), generator=torch.Generator().manual_seed(0))
    table = torch.rand(11, 3, generator=torch.Generator().manual_seed(1)).softmax(1)
    noise = torch.rand(120, 1, 4, generator=torch.Generator().manual_seed(2))
    batch = interp.Batch(inputs, inputs % 5, torch.arange(6).repeat(120, 1))
    batch = replace(batch, features={"belief": table[inputs], "noise": noise})
    result = interp.decode(network, data=batch, feature="belief,noise")
    (read,) = result.where(site="embed", feature="belief")
    assert read["score"] > 0.99 and read["untrained"] > 0.99 and read["shuffled"] < 0.05
    assert max(column(result, "score", feature="noise")) < 0.05
    assert "points" not in repr(result)
    beliefs = interp.decode(network, data=batch, feature="belief")
    true, decoded = np.hsplit(np.array(beliefs.rows[-1]["points"]), 2)
    r2 = 1 - ((true - decoded) ** 2).sum() / ((true - true.mean(0)) ** 2).sum()
    assert r2 == pytest.approx(beliefs.rows[-1]["score"], abs=0.01)
    assert [ax.get_title("left")[:7] for ax in beliefs.plot().axes] == ["true be", "decoded"]


def test_decode_takes_variables_and_tables_use_the_names_of_positions(run42):
    scores = column(interp.decode(run42, feature="x0", examples=256), "score")
    assert scores[0] < 0.6 < 0.7 < max(scores)
    settings = {"task.held_out": 64, "train.engine": "torch"}
    run = interp.train("sum", "addition", settings, steps=1)
    by_position = interp.decode(run, feature="carry1", by_position=True)
    assert column(by_position, "position_name", site="L0") == ["equals", "sum0", "sum1", "sum2"]
    patched = interp.patch(run, pairs="first", by_position=True, site="resid_pre", layer=0)
    assert patched.rows[0]["position_name"] == "a0"
    assert any("within positions a0 to a2" in note for note in patched.notes)
    assert interp.attention(run, [1, 2, 3, 4, 5, 6, 10]).frames[0]["tokens"][-2:] == [
        "b2: 6",
        "equals: =",
    ]


def test_decode_reads_each_of_several_labels_where_it_is_given():
    network = random_network(d_model=24)
    inputs = torch.randint(11, (120, 6), generator=torch.Generator().manual_seed(0))
    batch = interp.Batch(inputs, inputs % 5, torch.arange(6).repeat(120, 1))
    batch.features["label"] = batch.answers
    result = interp.decode(network, data=batch, feature="label", by_position=True)
    assert column(result, "score", site="embed") == [1] * 6


@pytest.mark.slow
def test_a_report_doesnt_call_it_the_rule_if_the_tasks_own_split_disagrees():
    class Vote(interp.SequenceTask):
        def sample(self, rng):
            return [first := rng.integers(12), *rng.integers(12, size=2), first]

        def label(self, x):
            return x[-1] % 2

        def held_out_inputs(self, rng):
            return {"free": rng.integers(12, size=4)}

    settings = TINY | {"task.length": 4, "train.lr": 0.01}
    run = interp.train("vote", Vote, settings, steps=60)
    said = " ".join(interp.report(f"{run.path}@last", workers=1).summary)
    assert "test accuracy passed 90%" in said and "% on free" in said
    assert "learned the task" not in said
