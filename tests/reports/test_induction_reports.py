"""The whole story, from training at the defaults to the report."""

import re

import pytest

import interp

pytestmark = pytest.mark.slow


def test_the_report_on_recall_names_both_heads_and_the_edge_between_them():
    run = interp.train("recall", "recall", seed=1)
    assert run.history[-1]["test_accuracy"] >= 0.99
    written = interp.report("recall@0,onset,last")
    told = " ".join(written.summary)
    assert re.search(r"plateau near 2\d%", told) and "No pairs reach" not in told
    assert re.search(r"previous-token role is held by heads? 0\.", told)
    assert re.search(r"prefix-matching role is held by heads? 1\.", told)
    assert re.search(r"robust head.*, on the [a-z, ]+ pairs", told)
    assert re.search(r"key pairs, .* the edge 0\.\d→1\.\d\.k", written.path.read_text())


def test_one_layer_stays_on_the_plateau():
    run = interp.train("recall", "recall", {"model.layers": 1}, steps=1000)
    assert 0.2 < run.metrics["test_accuracy"].max() < 0.35
    assert {row["verdict"] for row in interp.heads(run, pairs="value").rows} == {"none"}
    assert all(row["formed_step"] is None for row in interp.roles(run).where(role="prefix"))


def test_a_head_that_goes_by_position_is_not_taken_for_prefix_matching():
    run = interp.train("repeat", "repeat", {"task.offsets": 1}, steps=300)
    assert run.events["saturation"] is not None
    scores = [
        max(row["score"] for row in interp.roles(run, split=split).where(role="prefix"))
        for split in ("consistent", None)
    ]
    assert scores[0] > 0.8 and scores[1] < 0.1
