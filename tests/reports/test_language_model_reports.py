"""Reports on models that come with a tokenizer and no task."""

import itertools
import json
import re
import shutil
from pathlib import Path

import hugging
import pytest

import interp
from interp.charts.circuit import circuit_figure
from interp.charts.draw import draw
from interp.charts.views import View
from interp.reports.training import CURVES, curve_rows

pytestmark = pytest.mark.slow


def titles(page):
    return re.findall("<h2>(.*)</h2>", page)


def test_a_trainer_folder_and_pairs_are_enough(trainer_folder, cli):
    hugging.pairs_file(Path("p.csv"), 24)
    outcome = cli(f"report --ckpt {trainer_folder}@100,300,600 --pairs p.csv")
    assert outcome.status == 0, outcome.err
    page = Path("report.html").read_text()
    assert titles(page) == [
        "Explore", "Training", "Your data", "Behaviour", "Heads", "Circuits",
        "How the circuits changed", "Linear probes", "Which weights changed",
    ]  # fmt: skip
    rows = interp.patch(trainer_folder, pairs="p.csv").where(direction="denoise")
    best = max(rows, key=lambda row: row["effect"])
    assert f"{best['gap']:.3g} at step 600" in outcome.out
    assert f"are {best['layer']}.{best['head']} ({best['effect']:.0%})" in outcome.out
    assert "rule" not in outcome.out and "rule pairs" not in page and "held-out input" not in page
    assert "&#39; thanked&#39;" in page and str(trainer_folder) not in page


def test_examples_are_enough_and_another_architecture_keeps_its_heads(cli):
    hugging.save(hugging.model("gemma2"), Path("gemma2"))
    lines = [f"{clean},{answer}\n" for clean, _, answer, _ in hugging.stories()]
    Path("d.csv").write_text("prompt,answer\n" + "".join(lines[:24]))
    outcome = cli("report --model ./gemma2 --data d.csv")
    assert outcome.status == 0, outcome.err
    page = Path("report.html").read_text()
    assert {"Explore", "Heads"} <= set(titles(page)) and "Circuits" not in titles(page)
    assert "pairs were made" in page and "Circuits: This needs our own forward pass" in page


def test_of_many_heads_the_leading_ones_are_shown():
    for step in (1, 2):
        made = hugging.model("llama", step, num_hidden_layers=5, num_attention_heads=8)
        hugging.save(made, Path(f"out/step{step}"))
    page = interp.report("out", pairs=hugging.pairs_file(Path("p.csv"), 8)).path.read_text()
    rows = interp.patch("out@all", pairs="p.csv").rows
    largest = max(rows, key=lambda row: abs(row["raw"]))
    shown = set(re.findall(r"<td>(\d\.\d)</td><td>none</td>", page))
    assert len(shown) == 12 and f"{largest['layer']}.{largest['head']}" in shown
    assert "Each table has the 12 heads" in page


def test_a_map_of_many_heads_names_each_of_the_largest():
    rows = [
        {"step": step, "layer": layer, "head": head, "effect": step * (10 * layer + head)}
        for step in (1, 2)
        for layer in range(10)
        for head in range(10)
    ]
    table = interp.Result.of({}, rows).table
    ax = draw(table, [View("effect", "effect", style="map")]).axes[0]
    assert [label.get_text() for label in ax.get_yticklabels()] == [
        f"{number / 10:.1f}" for number in range(84, 100)
    ]
    assert "16 of 100" in ax.get_title("left")


def test_a_lone_model_is_given_no_step_in_words(trainer_folder):
    pairs = hugging.pairs_file(Path("p.csv"), 8)
    written = interp.report(trainer_folder / "model.safetensors", pairs=pairs)
    curve, *on_the_model = written.summary
    assert "train loss went" in curve and on_the_model and "step" not in " ".join(on_the_model)
    page = written.path.read_text()
    assert "has no training step" in page and "too few examples to say whether" in page
    assert "too few for an interval" in page


def test_the_summary_names_a_diverged_checkpoint_and_needs_no_evaluation(trainer_folder):
    shutil.copytree(trainer_folder / "checkpoint-600", "out/checkpoint-600")
    state = Path("out/checkpoint-600/trainer_state.json")
    logged = [entry for entry in json.loads(state.read_text())["log_history"] if "loss" in entry]
    state.write_text(json.dumps({"log_history": logged}))
    hugging.model("gpt_neox", spread=float("nan")).save_pretrained("out/checkpoint-300")
    written = interp.report("out", pairs=hugging.pairs_file(Path("p.csv"), 8))
    curve, lacking = written.summary
    assert f"train loss went from {logged[0]['loss']:.3g}" in curve
    assert "Heads: The logits of checkpoint-300 are not numbers" in lacking
    assert "Loss on each split" in written.path.read_text()


def test_a_split_has_one_colour_though_only_some_log_an_accuracy(trainer_folder):
    table = interp.Result.of({}, curve_rows(interp.pretrained(trainer_folder))).table
    accuracy, loss = (
        {line.get_label(): line.get_color() for line in ax.lines} for ax in draw(table, CURVES).axes
    )
    assert accuracy["eval"] == loss["eval"] != loss["train"]


def test_the_nodes_of_a_wide_and_deep_circuit_stand_apart_and_in_order():
    wide = [f"0.{head}" for head in range(16)]
    deep = [name for layer in range(1, 12) for name in (f"{layer}.10", f"mlp{layer}")]
    edge = {"receiver": "logits", "effect": 0.1, "faithfulness": 0.9}
    rows = [{"step": step, "sender": name} | edge for step in (1, 2) for name in wide + deep]
    figure = circuit_figure(rows)
    figure.draw_without_rendering()
    nodes = [text for text in figure.axes[0].texts if text.get_text()]
    boxes = {node.get_text(): node.get_bbox_patch().get_window_extent() for node in nodes}
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes.values(), 2))
    assert sorted(wide, key=lambda name: boxes[name].x0) == wide
