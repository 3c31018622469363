"""A study's summary as a map over two of its keys."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import TINY

import interp


@pytest.fixture
def seeds():
    """Of four seeds, a + b succeed, and the loss is a times b. One cell is absent."""
    cells = itertools.product(["x", "y"], [2, 0, 1], [0, 1], range(4))
    rows = [
        {"arm": arm, "task.a": a, "task.b": b, "seed": seed, "status": "complete"}
        | {"ever": seed < a + b, "final": False, "loss": a * b}
        for arm, a, b, seed in cells
        if (arm, a, b) != ("y", 0, 0)
    ]
    pd.DataFrame(rows).to_csv("seeds.csv", index=False)
    return "seeds.csv"


def cells(ax):
    return np.ma.filled(ax.images[0].get_array(), -1).tolist()


def test_each_cell_stands_where_its_labels_say(seeds):
    x, y, _ = interp.summarise(seeds, across="task.a").plot().axes
    assert (x.get_title("left"), x.get_xlabel(), x.get_ylabel()) == ("arm x", "task.a", "task.b")
    assert [tick.get_text() for tick in x.get_xticklabels()] == ["0", "1", "2"]
    assert cells(x) == [[0, 0.25, 0.5], [0.25, 0.5, 0.75]] and cells(y)[0] == [-1, 0.25, 0.5]
    assert {text.get_position(): text.get_text() for text in x.texts}[2, 1] == "3/4"


def test_any_two_keys_and_any_figure(seeds):
    *panels, _ = interp.summarise(seeds, across="arm", down="task.a", shade="loss").plot().axes
    assert cells(panels[1]) == [[0, 0], [1, 1], [2, 2]]
    assert {ax.images[0].get_clim() for ax in panels} == {(0, 2)}


def test_a_map_that_cannot_be_drawn_says_why(seeds, cli):
    cli(f"summarise {seeds} --across task.c --plot m.png").refuses("task.c", "task.a")
    cli(f"summarise {seeds} --across arm --down arm --plot m.png").refuses("both")
    cli(f"summarise {seeds} --shade los --plot m.png").refuses("loss")
    cli(f"summarise {seeds} --across arm").refuses("--plot")
    assert cli(f"summarise {seeds} --down arm --plot m.png").status == 0 and Path("m.png").exists()


@pytest.mark.slow
def test_a_studys_report_has_the_map_and_its_seeds_start_where_asked(cli):
    settings = "\n".join(f"{key} = {value!r}" for key, value in TINY.items())
    grid = '[grid]\n"task.ratio" = [0.5, 0.9]\n"train.lr" = [0.01]'
    Path("s.toml").write_text(f"seeds = 2\nfirst_seed = 70\ntrain.steps = 1\n{settings}\n{grid}")
    study = interp.run_study("s.toml", workers=1)
    assert [run.record["seed"] for run in study.runs] == [70, 71, 70, 71]
    assert cli("report --ckpt s --across task.ratio --shade iid_loss").status == 0
    assert "shows <code>iid_loss</code>" in Path("report.html").read_text(encoding="utf-8")
    cli(f"report --ckpt {study.runs[0].path} --shade ever").refuses("study")
