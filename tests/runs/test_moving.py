"""A run shows no absolute path, and needs none."""

import json
import shutil
from pathlib import Path

import pytest
from projects import GROUP, Z4, contents, position_learnt, study, task, trained, write

import interp
from interp.probes.weights.inheritance import Inheritance
from interp.runs.paths import short_labels

BOOLEAN = "from interp.tasks.boolean import BooleanTask\nclass B(BooleanTask):\n    bits: int = 8\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "private").mkdir()
    monkeypatch.chdir(folder)
    write("code/t.py", task())
    write("z4.csv", Z4)
    return folder


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Another reading")
def test_a_moved_project_shows_no_path_and_goes_on(project, monkeypatch, cli):
    write("b.py", BOOLEAN)
    trained("a", f"{project}/code/t.py:T")
    start = {"start.donor": f"{project}/checkpoints/a", "start.components": "E"}
    trained("warm", "code/t.py:T", settings=start)
    interp.train("g", "group", GROUP | {"task.table": "z4.csv"}, steps=0)
    interp.train("b", "b.py:B", {"train.engine": "torch"}, steps=0)
    interp.construct("built", like="b")
    interp.import_run(interp.export("g", "g.safetensors"), "i", None, {"task.table": "z4.csv"})
    study('donor.train.lr = 0.1\nstart.components = "E"', name=f"{project}/code/t.py:T")
    assert not [path for path, content in contents("checkpoints").items() if b"private" in content]
    assert interp.Recorder("r", "code/t.py:T")._config["name"] == "code/t.py:T"

    moved = project.rename(project.with_name("moved"))
    monkeypatch.chdir(project.parent)
    monkeypatch.setenv("INTERP_ROOT", str(moved / "checkpoints"))
    for name in ("a", "warm", "g"):
        assert interp.train(name, steps=4, resume=True).steps[-1] == 4
    assert position_learnt(interp.train("fork", None, {"start.fork": "a"}, steps=6)) == 0
    assert interp.construct("again", like="b").history == interp.load("built").history
    assert Inheritance.of(interp.load("warm")).donor.name == "a"
    assert Inheritance.of(interp.load_study("s").runs[0]).donor.path.parent.name == "donors"

    shutil.move(moved / "code/t.py", "elsewhere.py")
    cli("train --name a --resume --steps 6").refuses("t.py", "--task")
    cli("train --name f --set start.fork=a --steps 6").refuses("--task")
    assert cli("train --name a --resume --steps 6 --task elsewhere.py:T").status == 0
    assert cli("train --name f --set start.fork=a --steps 8 --task elsewhere.py:T").status == 0
    assert interp.load("f").config["task"]["length"] == 3
    shutil.move(moved / "z4.csv", "table.csv")
    cli("train --name g --resume --steps 6").refuses("--set task.table=")
    shutil.move(moved / "b.py", "c.py")
    cli("construct --name c --ckpt b").refuses("--set task.name=")
    assert cli("construct --name c --ckpt b --set task.name=c.py:B").status == 0


@pytest.mark.slow
def test_an_older_runs_absolute_path_is_neither_shown_nor_needed(project, cli):
    run = trained("a", "code/t.py:T", steps=0)
    run.config["task"]["name"] = "/home/ada lovelace/project/code/t.py:T"
    (run.path / "run.json").write_text(json.dumps(run.record))
    assert cli("runs --json").rows[0]["task"] == "t.py:T"
    assert "lovelace" not in interp.report("a").path.read_text()
    assert interp.train("a", steps=2, resume=True).task_name == "code/t.py:T"


def test_a_file_outside_the_project_keeps_only_its_name():
    from interp.runs.paths import portable_path

    assert portable_path(Path("/home/ada/code/t.py"), Path("/home/bob/runs/a")) == "t.py"


def test_labels_stay_distinct_without_their_folders():
    paths = ["/home/ada/a/t.csv", "/home/ada/b/t.csv", "/data/u.csv", "v.csv"]
    labels = short_labels([{"task.table": path} for path in paths])
    assert [row["task.table"] for row in labels] == ["a/t.csv", "b/t.csv", "u.csv", "v.csv"]
