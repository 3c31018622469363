"""Reports on models that come with a tokenizer and no task."""

import re
from pathlib import Path

import hugging
import pytest

import interp
from interp.charts.draw import draw
from interp.charts.views import View


def titles(page):
    return re.findall("<h2>(.*)</h2>", page)


def test_a_trainer_folder_and_pairs_are_enough(trainer_folder, cli):
    hugging.pairs_file(Path("p.csv"), 24)
    outcome = cli(f"report --ckpt {trainer_folder}@100,300,600 --pairs p.csv")
    assert outcome.status == 0, outcome.err
    page = Path("report.html").read_text()
    assert titles(page) == [
        "Training", "Your data", "Behaviour", "Heads", "Attention", "Circuits", "What can be read",
        "Which weights changed",
    ]  # fmt: skip
    rows = interp.patch(trainer_folder, pairs="p.csv").where(direction="denoise")
    best = max(rows, key=lambda row: row["effect"])
    assert f"{best['gap']:.3g} at step 600" in outcome.out
    assert f"are {best['layer']}.{best['head']} ({best['effect']:.0%})" in outcome.out
    assert "rule" not in outcome.out
    assert "&#39; thanked&#39;" in page and str(trainer_folder) not in page


@pytest.mark.slow
def test_examples_are_enough_and_another_architecture_keeps_its_heads(cli):
    hugging.save(hugging.model("opt"), Path("opt"))
    lines = [f"{clean},{answer}\n" for clean, _, answer, _ in hugging.stories()]
    Path("d.csv").write_text("prompt,answer\n" + "".join(lines[:24]))
    outcome = cli("report --model ./opt --data d.csv")
    assert outcome.status == 0, outcome.err
    page = Path("report.html").read_text()
    assert {"Heads", "Attention"} <= set(titles(page)) and "Circuits" not in titles(page)
    assert "pairs were made" in page and "Circuits: This needs our own forward pass" in page


@pytest.mark.slow
def test_of_many_heads_the_leading_ones_are_shown():
    for step in (1, 2):
        made = hugging.model("llama", step, num_hidden_layers=5, num_attention_heads=8)
        hugging.save(made, Path(f"out/step{step}"))
    page = interp.report("out", pairs=hugging.pairs_file(Path("p.csv"), 8)).path.read_text()
    rows = interp.patch("out@all", pairs="p.csv").rows
    largest = max(rows, key=lambda row: abs(row["raw"]))
    shown = set(re.findall(r"<td>(\d\.\d)</td><td>none</td>", page))
    assert len(shown) == 12 and f"{largest['layer']}.{largest['head']}" in shown
    assert "each of the 12 leading heads" in page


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
