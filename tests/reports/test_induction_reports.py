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
    assert re.search(r"uses an induction circuit.* heads? 0\.\d.* heads? 1\.\d", written.summary[0])
    assert re.search(r"0\.\d (is a|are) previous-token head", told)
    assert re.search(r"1\.\d (is a|are) prefix-matching head", told)
    assert re.search(r"a head carries the rule.*, on the [a-z, ]+ pairs", told)
    page = written.path.read_text()
    assert re.search(r"key pairs, .* the edge 0\.\d→1\.\d\.k", page)
    assert "shortcut" not in page.partition("</main>")[0].partition("<main>")[2]
    # The verdicts at onset have the roles of that step, and not only those at the end.
    at_onset = page.partition("(90% accuracy)")[2].partition("</table>")[0]
    assert "<td>previous-token</td>" in at_onset and "<td>prefix-matching</td>" in at_onset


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
