"""Head roles, against planted heads, their nulls and the obvious loops."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from planted import TINY, blank, column, random_batch, random_network, saved

import interp
from interp.models.clamps import Clamp
from interp.models.model import FastModel
from interp.models.network import Network
from interp.models.weights.folding import folded
from interp.tasks.data import Batch

TOKENS, LENGTH = 33, 9
OWN, PLACE, BEFORE, OUT = (slice(TOKENS * i, TOKENS * (i + 1)) for i in range(4))


def induction_circuit():
    """0.0 looks back one place, 0.1 at the first, 1.0 after a token's copy, and 1.1 at the copy."""
    sizes = {"vocabulary": TOKENS, "context": LENGTH, "outputs": TOKENS, "d_head": TOKENS + 1}
    net = blank(**sizes, layers=2, heads=2, d_model=4 * TOKENS, d_mlp=0)
    w, same = net.weights, torch.eye(TOKENS)
    q, k, v, o = ([w[f"blocks.{i}.attn.W_{part}"] for i in (0, 1)] for part in "QKVO")
    w["embed.W_E"][:, OWN], w["pos_embed.W_pos"][:, PLACE] = same, same[:LENGTH]
    q[0][0, PLACE, :-1], k[0][0, PLACE, :-1] = 50 * same, same.roll(1, 1)
    v[0][0, OWN, :-1], o[0][0, :-1, BEFORE] = same, same
    w["blocks.0.attn.b_Q"][1, 0], k[0][1, PLACE.start, 0] = 50, 1
    q[1][0, OWN, :-1], k[1][0, BEFORE, :-1] = 50 * same, same
    v[1][0, OWN, :-1], o[1][0, :-1, OUT], w["unembed.W_U"][OUT] = same, same, 10 * same
    # The first position has no token before it, and takes its own for that.
    w["blocks.1.attn.b_Q"][:, -1], k[1][0, PLACE.start, -1] = 1, -100
    q[1][1, OWN, :-1], k[1][1, OWN, :-1] = 500 * same, same
    k[1][1, PLACE, -1] = -20 * torch.arange(float(TOKENS))
    return net


@pytest.fixture
def planted():
    return saved(induction_circuit(), {"task": {"name": "recall"}})


def test_planted_heads_score_1_and_only_in_their_role(planted):
    result = interp.roles(planted)
    roles = {(0, 0): "previous", (0, 1): "first", (1, 0): "prefix", (1, 1): "duplicate"}
    for row in (row for row in result.rows if row["role"] != "copying"):
        has_it = roles[row["layer"], row["head"]] == row["role"]
        assert (row["score"] > 0.999) if has_it else (row["score"] < 0.5)
        assert row["formed_step"] == (0 if has_it else None)
    assert column(result, "score", layer=1, head=0, role="copying") == [pytest.approx(1)]


def test_the_planted_edge_is_the_one_composition(planted):
    rows = interp.roles(planted, composition=True, head="1.0").where(sender="0.0")
    scores = {row["role"]: row["score"] for row in rows}
    assert scores["k-composition"] > 0.1
    assert scores["q-composition"] == scores["v-composition"] == 0


@pytest.mark.slow
def test_only_key_pairs_reach_the_previous_token_head(planted):
    verdicts = {kind: interp.heads(planted, pairs=kind) for kind in ("query", "rule")}
    missed, found = (result.where(layer=0, head=0)[0] for result in verdicts.values())
    assert missed["unreached"] and missed["accuracy_drop"] > 0.5 and missed["verdict"] == "none"
    assert "The query pairs differ only at position 8." in verdicts["query"].notes
    assert (found["verdict"], found["rule_pairs"], found["unreached"]) == ("robust", "key", False)
    assert not any(column(verdicts["query"], "unreached", layer=0, head=1))
    told = " ".join(interp.report(planted, pairs="query").summary)
    assert "No pairs reach head 0.0" in told


@pytest.mark.slow
def test_an_untrained_head_scores_its_null():
    run = interp.train("new", "recall", {"model.init_scale": 0.02}, steps=1)
    for row in interp.roles(run, step=0).rows:
        assert row["role"] == "copying" or row["score"] == pytest.approx(row["uniform"], abs=1e-3)
        assert row["formed_step"] is None


@pytest.mark.parametrize("attention", ["causal", "bidirectional"])
def test_scores_are_those_of_a_plain_loop(attention):
    network = random_network(vocabulary=4, attention=attention, pad_token=3)
    inputs = random_batch(network.spec).inputs
    inputs[:, -1] = 0
    batch = Batch.of(inputs, inputs[:, -1])
    pattern = FastModel(network).run(batch, keep=["1.1.pattern"])["1.1.pattern"][:, 0]
    found = {role: [] for role in ("previous", "duplicate", "prefix", "first")}
    for x, attends in zip(inputs.tolist(), pattern, strict=True):
        real = [i for i, token in enumerate(x) if token != 3]
        for i in real:
            seen = [j for j in real if j <= i or attention == "bidirectional"]
            copies = [j for j in range(i) if x[j] == x[i]]
            wanted = ([i - 1], copies, [j + 1 for j in copies], real[:1])
            for own, keys in zip(found.values(), wanted, strict=True):
                if keys := [j for j in keys if j in seen]:
                    own.append((float(attends[i, keys].sum()), len(keys) / len(seen)))
    result = interp.roles(network, data=batch, head="1.1")
    for role, own in found.items():
        (row,) = result.where(role=role)
        assert (row["score"], row["uniform"]) == pytest.approx(tuple(np.mean(own, 0)), abs=1e-6)


def test_weight_scores_are_those_of_the_whole_matrices():
    network = random_network(norm=None, outputs=11)
    w, result = network.weights, interp.roles(network, composition=True, head="1.1")
    q, k, v, o = (w[f"blocks.1.attn.W_{part}"][1] for part in "QKVO")
    writes = w["blocks.0.attn.W_V"][0] @ w["blocks.0.attn.W_O"][0]
    for part, reads in {"q": q @ k.T, "k": k @ q.T, "v": v @ o}.items():
        expected = (writes @ reads).norm() / (writes.norm() * reads.norm())
        found = column(result, "score", role=f"{part}-composition", sender="0.0")
        assert found == [pytest.approx(float(expected), rel=1e-4)]
    circuit = (w["embed.W_E"] @ v @ o @ w["unembed.W_U"]).double()
    values = torch.linalg.eigvals(circuit - circuit.mean(1, keepdim=True))
    expected = float(values.sum().real / values.abs().sum())
    assert column(result, "score", role="copying") == [pytest.approx(expected, abs=1e-4)]


def test_folding_changes_no_score():
    network = random_network(outputs=11)
    both = (column(interp.roles(n, composition=True), "score") for n in (network, folded(network)))
    assert next(both) == pytest.approx(next(both), abs=1e-4)


def test_random_heads_compose_as_their_null_says():
    network = random_network(d_model=64, heads=8, layers=3)
    rows = [row for row in interp.roles(network, composition=True).rows if row["sender"]]
    assert np.sqrt(np.mean([row["score"] ** 2 for row in rows])) == pytest.approx(
        rows[0]["uniform"], rel=0.02
    )


def test_a_role_forms_at_the_first_step_that_shows_it(planted):
    whole = planted.network()
    steps = {
        step: Network(whole.spec, {name: share * w for name, w in whole.weights.items()})
        for step, share in {0: 0.0, 10: 0.1, 20: 1.0, 30: 1.0}.items()
    }
    result = interp.roles(steps, data=planted.data("test"))
    assert set(column(result, "formed_step", layer=1, head=0, role="prefix")) == {20}
    assert set(column(result, "formed_step", layer=1, head=0, role="first")) == {None}


def test_what_has_no_meaning_is_undefined_with_a_reason(families):
    result = interp.roles(families["vectors"])
    undefined = {row["role"] for row in result.rows if row["score"] is None}
    assert undefined == {"duplicate", "prefix", "copying"}
    assert "duplicate or prefix" in " ".join(result.notes)
    with pytest.raises(interp.NotApplicable):
        interp.roles(families["mlp"])


def test_outputs_are_scored_apart_and_average_to_the_whole():
    network = random_network()
    inputs = random_batch(network.spec, 40).inputs
    positions, mask = torch.tensor([[1, 3, 5]] * 40), torch.ones(40, 3, dtype=torch.bool)
    batch = Batch(inputs, inputs[:, :3] % 5, positions)
    for metric, mode in itertools.product(("loss", "kl", "logit-diff"), ("resample", "zero")):
        options = {"data": batch, "metric": metric, "mode": mode, "head": "0.1"}
        apart = interp.ablate(network, by_output=True, **options)
        assert column(apart, "output") == [0, 1, 2]
        whole = interp.ablate(network, **options).rows[0]["ablated"]
        assert np.mean(column(apart, "ablated")) == pytest.approx(whole, abs=1e-5)
    mask[10:, 2] = False
    ragged = Batch(inputs, batch.targets, positions, mask=mask)
    last = interp.ablate(network, data=ragged, mode="zero", by_output=True).where(output=2)
    alone = Batch(inputs[:10], batch.targets[:10, 2:], positions[:10, 2:])
    expected = column(interp.ablate(network, data=alone, mode="zero"), "ablated")
    assert [row["ablated"] for row in last] == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_shortcut_pairs_among_all_are_no_evidence_of_the_rule():
    run = interp.train("run", settings=TINY, steps=40)
    default, every = (interp.heads(run, pairs=kind).table for kind in ("rule", "all"))
    assert default.equals(every)


@pytest.mark.parametrize("sizes", [{"vocabulary": 3, "outputs": 2}, {"outputs": 11, "d_head": 1}])
def test_one_eigenvalue_is_no_copying_score(sizes):
    result = interp.roles(random_network(**sizes))
    assert all(row["score"] is row["formed_step"] is None for row in result.where(role="copying"))
    assert "one eigenvalue" in " ".join(result.notes)


@pytest.mark.slow
@pytest.mark.parametrize(
    "sizes",
    [
        {"outputs": 11, "d_head": 2},
        {"vocabulary": 4, "outputs": 4, "d_head": 8},
        {"outputs": 11, "d_model": 4, "d_head": 8},
    ],
)
def test_random_heads_pass_their_nulls_one_time_in_twenty(sizes):
    rows = [
        row
        for seed in range(8)
        for row in interp.roles(
            {0: random_network(seed, heads=12, **sizes)}, composition=True, seed=seed, cache=False
        ).rows
    ]
    for role in ("copying", "k-composition"):
        own = [row for row in rows if row["role"] == role]
        assert 0 < sum(row["score"] >= row["null"] - 1e-9 for row in own) / len(own) < 0.25
        assert sum(row["formed_step"] is not None for row in own) / len(own) < 0.09


def test_a_circuit_that_a_clamp_overrides_has_no_score():
    clamps = (Clamp.parse("0.0=zero"), Clamp.parse("1.1.pattern=previous"))
    result = interp.roles(replace(random_network(outputs=11), clamps=clamps), composition=True)
    undefined = {
        (row["layer"], row["head"], row["role"][0], row.get("sender"))
        for row in result.rows
        if row["score"] is None
    }
    of_the_sender = {(1, head, part, "0.0") for head in (0, 1) for part in "qkv"}
    assert undefined == {(0, 0, "c", None), (1, 1, "q", "0.1"), (1, 1, "k", "0.1")} | of_the_sender


def test_a_narrow_head_that_copies_beats_its_null():
    net = blank(vocabulary=4, context=4, outputs=4, layers=1, heads=2, d_model=4, d_head=4, d_mlp=0)
    for name in ("embed.W_E", "unembed.W_U", "blocks.0.attn.W_V", "blocks.0.attn.W_O"):
        net.weights[name][:] = torch.eye(4)
    net.weights["blocks.0.attn.W_O"][1] *= -1
    result = interp.roles({0: net})
    assert column(result, "score", role="copying") == pytest.approx([1, -1])
    assert column(result, "formed_step", role="copying") == [0, None]


def test_formed_step_says_when_steps_were_left_out():
    run = interp.train("new", "recall", {"task.held_out": 16}, steps=2)
    for step, is_said in (("last", True), ("all", False), ("last", True)):
        assert ("RUN@all" in " ".join(interp.roles(run, step=step).notes)) == is_said


def test_composition_names_both_heads_or_says_why_there_is_none(planted):
    axes = interp.roles(planted, composition=True, head="1.0").plot().axes
    bars = next(ax for ax in axes if ax.get_ylabel() == "K-composition at step 0")
    assert [tick.get_text() for tick in bars.get_xticklabels()] == ["0.0→1.0", "0.1→1.0"]
    assert "earlier layer" in " ".join(interp.roles(planted, composition=True, layer=0).notes)


def test_a_column_of_positions_is_not_dropped_in_silence():
    rows = [{"tokens": "1 2 3", "answer": 1, "Positions": 0}]
    notes = interp.ablate(random_network(), data=rows, mode="zero").notes
    assert "The column positions is not read; to use it as position, call it that." in notes
