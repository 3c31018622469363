"""Arms with grids of their own, and the other ways in which a study's file varies settings."""

from pathlib import Path

import numpy as np
import pytest
from planted import TINY, column

import interp
from interp.config import assignments
from interp.runs.choice import chosen_checkpoints
from interp.studies.design import read_design

SETTINGS = "\n".join(f"{key} = {value!r}" for key, value in TINY.items())
ARMS = f"""
seeds = 2
{SETTINGS}
train.steps = 2
[arms.adamw]
grid."train.lr" = [0.001, 0.003]
[arms.adam]
train.optimiser = "adam"
grid.train.lr = [0.003, 0.1]
[arms.plain]
train.weight_decay = 0
"""
CELLS = [("adamw", 0.001), ("adamw", 0.003), ("adam", 0.003), ("adam", 0.1), ("plain", None)]


def cells(text, *changes, quick=False, file="s.toml"):
    Path(file).write_text(text)
    return read_design(Path(file), quick, assignments(changes)).cells(Path(file).parent)


def labels(*arguments, **options):
    return [tuple(cell.labels.values()) for cell in cells(*arguments, **options)]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arms")
    (folder / "s.toml").write_text(ARMS)
    return interp.run_study(folder / "s.toml", {"train.device": "cpu"}, workers=1, root=folder)


def test_an_arms_grid_is_crossed_with_the_studys():
    found = cells(ARMS + '[grid]\n"task.ratio" = [0.5, 0.9]')
    assert list(found[0].labels) == ["arm", "train.lr", "task.ratio"]
    assert [tuple(cell.labels.values()) for cell in found] == [
        (*cell, ratio) for cell in CELLS for ratio in (0.5, 0.9)
    ]
    for cell in found:
        assert cell.settings["train"].get("lr") == cell.labels["train.lr"]
        assert cell.settings["task"]["ratio"] == cell.labels["task.ratio"]


def test_an_arm_that_sets_a_key_which_others_vary_is_labelled_with_its_value():
    assert labels(ARMS + "train.lr = 0.5")[-1] == ("plain", 0.5)
    assert str(cells(ARMS)[-1]) == "arm=plain"


def test_overrides_reach_the_arms_grids():
    assert labels(ARMS, "train.lr=0.5") == [("adamw",), ("adam",), ("plain",)]
    assert {cell.settings["train"]["lr"] for cell in cells(ARMS, "train.lr=0.5")} == {"0.5"}
    assert labels(ARMS, "arms.adam.grid.train.lr=[1.0]")[2:] == [("adam", 1.0), ("plain", None)]
    assert labels(ARMS, "arms.adam.train.lr=0.5")[2:] == [("adam", 0.5), ("plain", None)]
    assert labels(ARMS, "arms.plain.grid.train.weight_decay=[1, 2]")[-1] == ("plain", None, 2)
    assert labels(ARMS + "[grid]\ntask.ratio = [0.5]", "grid.task.ratio=[0.7]")[0][-1] == 0.7
    assert labels(ARMS, quick=True) == CELLS
    assert len(labels(ARMS + "[quick]\ntrain.lr = 0.5", quick=True)) == 3


def test_a_grid_of_tables_varies_settings_together():
    text = 'grid.train = [{optimiser = "adam", lr = 0.1}, {optimiser = "adamw", lr = 0.001}]'
    assert labels(text) == [("optimiser adam, lr 0.1",), ("optimiser adamw, lr 0.001",)]
    assert cells(text)[0].settings["train"] == {"optimiser": "adam", "lr": 0.1}
    assert labels(text, "train.lr=1") == [("optimiser adam",), ("optimiser adamw",)]
    assert labels(text, "train.lr=1", "train.optimiser=adam") == [()]


@pytest.mark.parametrize(
    ("addition", "words"),
    [
        ("train.lr = [0.1, 0.2]", 'grid."train.lr" = [0.1, 0.2] under [arms.plain]'),
        ("grid.train.lr = 0.1", "In the arm plain"),
        ("grid = [0.1]", "must be a table"),
        ("grid.train.weight_decay = [1]", "both the grid of plain and the arm plain"),
        ("[grid]\ntrain.lr = [1]", "both the grid of adamw and the grid"),
        ("[grid]\ntrain = [{lr = 1}]", "train.lr is set by both"),
        ("grid.train.rl = [1]", "train.rl"),
        (f"grid.train.lr = {[*range(1, 400)]}\ngrid.train.sam = {[*range(400)]}", "limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_arm_is_refused_before_anything_trains(cli, addition, words):
    Path("s.toml").write_text(ARMS + addition)
    cli("study s.toml").refuses(words)
    assert not Path("checkpoints").exists()


def test_files_are_found_beside_the_study_and_the_users_keys_keep_their_case():
    Path("sub").mkdir()
    Path("sub/opt.py").touch()
    Path("sub/rows.csv").touch()
    text = """
        Train.optimiser = "opt.py:make"
        Intervention.Task.myKey = 1
        arms.A.grid."intervention.drop" = ["rows.csv", "adversarial"]
        arms.B.intervention = [{drop = "rows.csv"}]
        arms.C.grid."Intervention.task.otherKey" = [2]
    """
    file, group, listed, other = (cell.settings for cell in cells(text, file="sub/s.toml"))
    assert file["train"]["optimiser"] == f"{Path('sub/opt.py').resolve()}:make"
    assert file["intervention"] == {
        "task": {"myKey": 1},
        "drop": str(Path("sub/rows.csv").resolve()),
    }
    assert group["intervention"]["drop"] == "adversarial"
    assert listed["intervention"] == [{"drop": file["intervention"]["drop"]}]
    assert other["intervention"]["task"] == {"myKey": 1, "otherKey": 2}
    with pytest.raises(interp.UsageError, match=r"no file gone\.csv"):
        cells('intervention.drop = "gone.csv"')


def test_a_dry_run_counts_each_arms_own_cells(cli):
    Path("s.toml").write_text(ARMS)
    rows = cli("study s.toml --dry-run --json").rows
    assert [(row["arm"], row["train.lr"], row["runs"]) for row in rows] == [(*c, 2) for c in CELLS]


def test_each_cell_trains_with_its_own_rate_and_is_found_by_its_labels(study):
    assert [run.config["train"]["lr"] for run in study][::2] == [0.001, 0.003, 0.003, 0.1, 0.001]
    assert interp.load(f"{study.path}/train.lr=0.1,seed=1").labels["arm"] == "adam"
    plain = study["arm=plain,seed=0"]
    assert interp.load(plain.title, study.path.parent).path == plain.path
    chosen = chosen_checkpoints(study, None, cell="arm=adam,train.lr=0.003")[0]
    assert [run.path for run, _ in chosen] == [run.path for run in study[4:6]]


def test_each_cell_has_a_baseline_in_its_own_arm_and_one_in_the_first(study):
    result = interp.compare(study, measures=["iid_loss"])
    assert [(row["arm"], row["train.lr"], row["against"]) for row in result.rows] == [
        ("adam", 0.003, "arm=adamw"),
        ("adam", 0.1, "arm=adamw, train.lr=0.001"),
        ("plain", None, "arm=adamw, train.lr=0.001"),
        ("adamw", 0.003, "train.lr=0.001"),
        ("adam", 0.1, "train.lr=0.003"),
    ]
    losses = np.reshape(column(interp.per_seed(study), "iid_loss"), (5, 2))
    assert result.rows[1]["difference"] == pytest.approx(np.median(losses[3] - losses[0]))
    assert any("more than the arm" in note for note in result.notes)
    against_plain = interp.compare(study, measures=["ever"], key="arm", against="plain")
    assert column(against_plain, "against") == ["arm=plain"] * 4


def test_saved_seeds_give_the_same_tables(study):
    interp.per_seed(study).to_csv("seeds.csv")
    for analysis in (interp.summarise, interp.compare):
        assert analysis("seeds.csv").rows == analysis(study).rows
    Path("seeds.csv").write_text(Path("seeds.csv").read_text().replace("adam,0.1,1", "adam,,1"))
    with pytest.raises(interp.UsageError, match=r"train\.lr is empty"):
        interp.summarise("seeds.csv")


def test_plots_leave_out_no_cell(study):
    bars = interp.summarise(study).plot().axes[0]
    assert [tick.get_text() for tick in bars.get_xticklabels()][-2:] == ["adam, 0.1", "plain"]
    panel = interp.summarise(study, shade="iid_loss").plot().axes[0]
    assert [x.get_text() for x in panel.get_xticklabels()] == ["not set", "0.001", "0.003", "0.1"]
    assert panel.images[0].get_array().count() == len(CELLS)


@pytest.mark.slow
def test_the_report_names_each_cell_by_the_keys_that_it_has(study, cli):
    assert cli(f"report --ckpt {study.path}").status == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert "s/arm=plain,seed=0" in page and "arm=adam, train.lr=0.1" in page
    assert "train.lr=None" not in page
