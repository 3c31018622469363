"""Planted histories: a hand-over, a circuit that grows, a flicker, and nothing at all."""

from pathlib import Path

import pytest
from planted import TINY, column, gate, gate_pairs, study_of

import interp
from interp.probes.circuits.changes import CircuitChanges
from interp.probes.circuits.tracking import FoundCircuit

PAIRS = gate_pairs(64)


def shared(first, second):
    """Two heads copy a bit straight to the logits, with these weights."""
    net = gate("or")
    net.weights["blocks.0.mlp.W_out"][:] = 0
    net.weights["unembed.W_U"][2:4, 1] = 4 * net.weights["unembed.W_U"].new_tensor([first, second])
    return net


def evolution(*models, **options):
    return interp.evolution(
        {10 * i: model for i, model in enumerate(models)}, pairs=PAIRS, **options
    )


def said(result, words):
    return [note for note in result.notes if words in note]


@pytest.mark.slow
def test_a_hand_over_is_dated():
    models = [shared(0, 0), *(shared(a, 1 - a) for a in (1, 1, 0.5, 0.5, 0, 0))]
    result = evolution(*models)
    assert said(result, "moved") == [
        "In the circuit, head 0.0's job moved to head 0.1 between steps 20 and 50."
    ]
    assert said(result, "grew between steps 20 and 30") and said(
        result, "shrank between steps 40 and 50"
    )
    assert column(result, "faithfulness", found_at=10) == pytest.approx(
        [None, 1, 1, 0.5, 0.5, 0, 0], abs=1e-5
    )
    assert column(result, "overlap", found_at=10) == [None, 1, 1, 0.5, 0.5, 0, 0]
    assert column(result, "change", found_at=10)[1:] == [
        None,
        None,
        "grew",
        "grew",
        *["was replaced"] * 2,
    ]
    assert set(column(result, "faithfulness", found_at=0)) == {None}

    edges = evolution(*models, edges=True)
    lives = {(r["sender"], r["receiver"]): (r["first_step"], r["last_step"]) for r in edges.rows}
    assert lives == {
        ("embed", "0.0.v"): (10, 40), ("0.0", "logits"): (10, 40),
        ("embed", "0.1.v"): (30, 60), ("0.1", "logits"): (30, 60),
    }  # fmt: skip
    effects = column(edges, "effect", sender="0.1")
    assert effects == pytest.approx([None, 0, 0, 0.5, 0.5, 1, 1], abs=1e-5)


def test_a_slow_drift_adds_up():
    result = evolution(*(shared(1 - part, part) for part in (0, 0.08, 0.16, 0.24)))
    assert said(result, "grew between steps 0 and 30, over several checkpoints")


def test_a_flicker_between_backups_is_no_change():
    models = [gate("or") for _ in range(4)]
    for index, model in enumerate(models):
        model.weights["unembed.W_U"][2 + index % 2, 1] = 0.1
    result = evolution(*models)
    assert min(column(result, "overlap")) < min(column(result, "ceiling"))
    assert set(column(result, "change")) == {None} and said(result, "shows no change")
    assert not said(result, "moved")


@pytest.mark.slow
def test_one_model_repeated_shows_no_change_and_agrees_with_circuit(run42):
    options = {"pairs": run42.pairs("shortcut"), "examples": 64}
    models = {step: run42.network(256) for step in (1, 2)}
    result, edges = (interp.evolution(models, edges=x, **options) for x in (False, True))
    alone = interp.circuit(run42, step=256, controls=1, integration_steps=1, **options)
    assert column(result, "overlap") == [1] * 4 and said(result, "shows no change")
    assert column(result, "faithfulness") == pytest.approx([alone.rows[0]["faithfulness"]] * 4)
    assert 0 < result.rows[0]["floor"] < result.rows[0]["ceiling"] <= 1
    effects = [
        {(r["sender"], r["receiver"]): r["effect"] for r in x}
        for x in (edges.where(step=2), alone.rows)
    ]
    assert effects[0] == pytest.approx(effects[1], abs=1e-6)


@pytest.mark.slow
def test_one_kinds_circuit_is_tried_on_another(cli, run42):
    line = f"evolution --ckpt {run42.path}@256,2000 --examples 32 --search gradients --json"
    rows = cli(f"{line} --found-on shortcut --plot matrix.svg").rows
    (row,) = (row for row in rows if row["faithfulness"] is not None)
    assert (row["step"], row["found_at"], row["pairs"], row["found_on"]) == (
        2000,
        256,
        "rule",
        "shortcut",
    )
    assert row["faithfulness"] < 0.3 and "overlap" in Path("matrix.svg").read_text()
    cli(f"{line} --found-on shortcut --edges").refuses("drop --found-on")


@pytest.mark.slow
def test_a_study_without_gaps_says_so_for_each_run():
    result = interp.evolution(study_of(TINY | {"train.steps": 10}), step=[0, 10])
    assert column(result, "seed") == [0] * 4 + [1] * 4 and result.plot().axes
    assert len(said(result, "no rule circuit at any")) == 2
    with pytest.raises(interp.UsageError, match="lone model"):
        interp.evolution(gate("or"), pairs=PAIRS)


def sentences(*circuits, shared=(), kept=lambda found_at, step: 0.1):
    """Each circuit is a path of heads, beside the edges `shared`. Every ceiling is 0.5 or less."""
    paths = [["embed", *heads.split(), "logits"] for heads in circuits]
    edges = [(*zip(path, path[1:], strict=False), *shared) for path in paths]
    found = {step: FoundCircuit(one, one[: len(one) // 2], 0) for step, one in enumerate(edges)}
    scores = {
        step: {one: (1.0 if one == own else kept(at, step),) * 3 for at, one in enumerate(edges)}
        for step, own in enumerate(edges)
    }
    return CircuitChanges("rule", found, scores).sentences()


def test_failures_are_told_though_most_edges_stay():
    shared = [(f"mlp{layer}", "logits") for layer in range(8)]
    replaced, moved = sentences("0.0", "1.1", shared=shared)
    assert (
        "was replaced between steps 0 and 1" in replaced and "0.0's job moved to head 1.1" in moved
    )
    (unclear,) = sentences("0.0", "1.1", shared=shared, kept=lambda found_at, step: found_at)
    assert "no clear change" in unclear and "step 0 keeps 0.00 of the gap at step 1" in unclear


@pytest.mark.parametrize(
    ("circuits", "moves"),
    [
        (["0.0 1.0", "0.1 1.1"], ["0.0 0.1 0 1", "1.0 1.1 0 1"]),
        (["0.0", "0.1", "0.2"], ["0.0 0.1 0 1", "0.1 0.2 1 2"]),
        (["0.0", "0.1", "0.0", "0.1"], ["0.0 0.1 0 1", "0.1 0.0 1 2", "0.0 0.1 2 3"]),
    ],
)
def test_each_hand_over_is_told_once(circuits, moves):
    told = "In the rule circuit, head {}'s job moved to head {} between steps {} and {}."
    expected = [told.format(*move.split()) for move in moves]
    assert [words for words in sentences(*circuits) if "moved" in words] == expected


def test_only_a_circuit_with_more_edges_grew():
    for circuits, verb in ((["0.0", "0.1 1.0"], "grew"), (["0.0 1.0", "0.1"], "changed")):
        (words,) = sentences(*circuits, kept=lambda found_at, step: found_at)
        assert f"circuit {verb} between" in words
