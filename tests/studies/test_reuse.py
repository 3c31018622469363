"""A stored run is reused only if all that it rests on is unchanged."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from projects import FIRST, LAST, position_learnt, statuses, study, task, trained, write

import interp
from interp.studies.training import train_demo

pytestmark = pytest.mark.filterwarnings("ignore::interp.InterpWarning")

CACHED = "import functools\nplace = functools.cache(lambda: int(open('rule.txt').read()[22]))"
ADDED = "import sys; sys.path.append('lib'); from helper import rule"
RESOURCE = "from importlib.resources import files; exec((files('lab') / 'rule.txt').read_text())"
COMPUTED = "importlib.import_module('hel' + 'per').rule(x)"
# The file that holds the rule, the task's text, and any other files.
LAYOUTS = {
    "beside": ("helper.py", task("helper.rule(x)", "import helper"), {}),
    "nested": ("b.py", task("rule(x)", "from a import *"), {"a.py": "from b import rule"}),
    "package": (
        "lab/rules.py",
        task("lab.rule(x)", "import lab"),
        {"lab/__init__.py": "from .rules import rule"},
    ),
    "namespace": ("lab/rules.py", task("rules.rule(x)", "from lab import rules"), {}),
    "lazy": ("helper.py", task("rule(x)", inside="from helper import rule"), {}),
    "computed": ("helper.py", task(COMPUTED, "import importlib"), {}),
    "added path": ("lib/helper.py", task("rule(x)", ADDED), {}),
    "opened": ("rule.txt", task("rule(x)", "exec(open('rule.txt').read())"), {}),
    "resource": ("lab/rule.txt", task("rule(x)", RESOURCE), {"lab/__init__.py": ""}),
    "opened late": ("rule.txt", task("x[place()] % 2", CACHED), {}),
}


def project(layout):
    helper, text, others = LAYOUTS[layout]
    for name, content in {helper: FIRST, "t.py": text, **others}.items():
        write(name, content)
    return helper


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_edited_helper_gives_new_runs_and_the_old_ones_count_again(layout):
    helper = project(layout)
    (before,) = study().runs
    trained("alone", "t.py:T")
    write(helper, LAST)
    (after,) = study().runs
    assert (position_learnt(before), position_learnt(after)) == (0, 2)
    with pytest.raises(interp.UsageError, match="has changed since"):
        interp.train("alone", steps=4, resume=True)
    write(helper, FIRST)
    totals = []
    assert study(progress=lambda done, total: totals.append(total)).runs[0].path == before.path
    assert totals == [0] and after.path.is_dir()
    assert interp.train("alone", steps=4, resume=True).steps[-1] == 4


def test_helpers_of_one_name_stay_apart(monkeypatch):
    for folder, rule in (("a", FIRST), ("b", LAST)):
        write(f"{folder}/helper.py", rule)
        write(f"{folder}/t.py", LAYOUTS["lazy"][1])
    monkeypatch.syspath_prepend("a")
    monkeypatch.setitem(sys.modules, "helper", "the notebook's own")
    runs = [trained(f"r{i}", f"{folder}/t.py:T") for i, folder in enumerate("aba")]
    assert [position_learnt(run) for run in runs] == [0, 2, 0]
    assert sys.modules["helper"] == "the notebook's own"


def test_a_probes_helper_is_reloaded_and_blamed():
    run = trained("a", steps=0)
    write("p.py", "def size(model):\n    import helper\n    return helper.VALUE\n")
    for value in (1, 2):
        write("helper.py", f"VALUE = {value}")
        assert interp.over_steps(run, "p.py:size").rows[0]["value"] == value
    write("helper.py", "\nVALUE = 1 / 0")
    with pytest.raises(interp.UsageError, match="helper.py, line 2: ZeroDivisionError"):
        interp.over_steps(run, "p.py:size")


def test_a_task_without_helpers_keeps_its_released_hash():
    write("t.py", task(top="import json, numpy"))
    write("json.py", "raise SystemExit('a neighbour shadows no library')")
    assert study().runs[0].name == "afdcafe7f0-seed0"


@pytest.mark.slow
@pytest.mark.parametrize(("file", "text"), [("helper.py", LAST), ("t.py", "half written (")])
def test_an_edit_during_a_study_leaves_its_seeds_pending(file, text):
    project("beside")
    with pytest.warns(interp.InterpWarning, match=f"2 of s's 3 runs are pending.*{file} changed"):
        cut = study(seeds=3, progress=lambda done, total: done == 1 and write(file, text))
    assert statuses(cut) == ["complete", "pending", "pending"]
    project("beside")
    assert [position_learnt(run) for run in study(seeds=3).runs] == [0, 0, 0]


@pytest.mark.slow
def test_an_edit_during_a_study_to_a_file_that_is_not_listed_leaves_its_cell_pending():
    project("opened")
    with pytest.warns(interp.InterpWarning, match="3 of s's 3 runs are pending.*data changed"):
        cut = study(seeds=3, progress=lambda done, total: done == 1 and write("rule.txt", LAST))
    assert statuses(cut) == ["pending"] * 3
    assert [position_learnt(run) for run in study(seeds=3).runs] == [2, 2, 2]


@pytest.mark.slow
def test_a_fork_notices_an_edit_to_a_file_that_is_not_listed():
    project("opened")
    parent = trained("p", "t.py:T", steps=0)
    assert (
        interp.train("a", None, {"start.fork": "p"}, steps=2).dataset.digest()
        == parent.dataset.digest()
    )
    write("rule.txt", LAST)
    with pytest.raises(interp.UsageError, match="start.data=kept.*start.data=redrawn"):
        interp.train("b", None, {"start.fork": "p"}, steps=2)
    for choice, position in (("kept", 0), ("redrawn", 2)):
        interp.train(choice, None, {"start.fork": "p", "start.data": choice}, steps=2)
        assert position_learnt(interp.train(choice, steps=4, resume=True)) == position


@pytest.mark.slow
def test_a_run_that_was_filed_under_another_files_name_is_not_reused():
    write("t.py", task())
    (right,) = study().runs
    write("t.py", task("x[2] % 2"))
    shutil.rmtree(right.path)
    study().runs[0].path.rename(right.path)
    write("t.py", task())
    assert position_learnt(study().runs[0]) == 0
    assert len(list(right.path.parent.iterdir())) == 2


def test_an_older_run_with_a_helper_resumes_only_if_its_data_is_the_same():
    project("beside")
    run = trained("a", "t.py:T")
    older = run.record | {"checksums": {"task.name": run.record["checksums"]["task.name"]}}
    (run.path / "run.json").write_text(json.dumps(older))
    write("helper.py", LAST)
    with pytest.raises(interp.UsageError, match="data has changed"):
        interp.train("a", steps=4, resume=True)
    write("helper.py", FIRST)
    assert interp.train("a", steps=4, resume=True).steps[-1] == 4


@pytest.mark.parametrize(
    "start", ['start.donor = "{}"\nstart.components = "E"', 'start.fork = "{}@0"']
)
def test_the_run_that_a_study_starts_from_is_known_by_content(start):
    def member(source):
        return study(start.format(source), name="max-parity").runs[0]

    trained("d").path.rename("checkpoints/first")
    before = member("first")
    Path("checkpoints/first").rename("checkpoints/d")
    assert member("d").path == before.path
    again = trained("d", seed=1, overwrite=True)
    taken = again.weights(before.lineage["step"])["embed.W_E"]
    assert member("d").weights(0)["embed.W_E"].equal(taken)


def test_a_retrained_donor_is_noticed_and_a_renamed_one_is_found():
    from interp.probes.weights.inheritance import Inheritance

    trained("d")
    run = trained("a", settings={"start.donor": "d", "start.components": "E"})
    shutil.copytree("checkpoints/d", "kept")
    trained("d", seed=1, overwrite=True)
    with pytest.raises(interp.NotApplicable, match="trained again"):
        Inheritance.of(run)
    with pytest.raises(interp.UsageError, match="not what a began from"):
        interp.train("a", steps=4, resume=True)
    Path("kept").rename("checkpoints/renamed")
    assert Inheritance.of(run).donor.name == "renamed"
    assert interp.train("a", steps=4, resume=True).steps[-1] == 4


def test_a_fork_is_no_kin_of_its_parents_namesake():
    from interp.analysis.subject import Subject
    from interp.probes.weights.relatedness import are_related

    trained("p")
    fork = Subject(interp.train("f", None, {"start.fork": "p"}, steps=4), 4)
    assert are_related(fork, Subject(interp.load("p"), 0))
    assert not are_related(fork, Subject(trained("p", seed=1, overwrite=True), 2))


@pytest.mark.slow
def test_the_demo_reuses_only_a_demo(cli, monkeypatch):
    monkeypatch.setattr(
        "interp.studies.training._DEMO", {"train.steps": 0, "train.engine": "torch"}
    )
    interp.train("demo", None, {"task.ratio": 0.5, "train.engine": "torch"}, steps=0)
    cli("demo").refuses("is no demo")
    first = train_demo("real", False, None, None)
    assert train_demo("real", False, None, None).record == first.record


THREAD = "import concurrent.futures as c, pathlib\npool = c.ThreadPoolExecutor()\n"
UNFOLLOWED = {
    "runpy": "import runpy; rule = runpy.run_path('helper.py')['rule']",
    "exec": "exec(open('helper.py').read())",
    "r+": "exec(open('helper.py', 'r+').read())",
    "thread": THREAD + "exec(pool.submit(pathlib.Path('helper.py').read_text).result())",
}


@pytest.mark.slow
@pytest.mark.parametrize("way", UNFOLLOWED)
def test_a_helper_that_is_not_followed_shows_in_the_data(way):
    write("t.py", task("rule(x)", UNFOLLOWED[way]))
    paths = []
    for rule, position, seeds in ((FIRST, 0, "[0, 1]"), (LAST, 2, "[2, 1]"), (FIRST, 0, "[0, 1]")):
        write("helper.py", rule)
        runs = study(seeds=seeds).runs
        assert [position_learnt(run) for run in runs] == [position] * 2
        paths.append([run.path for run in runs])
    assert paths[0] == paths[2]


@pytest.mark.slow
def test_a_donor_with_other_data_gives_new_recipients():
    write("t.py", task())
    write("d.py", task("rule(x)", UNFOLLOWED["exec"]))
    runs = []
    for rule in (FIRST, LAST, FIRST):
        write("helper.py", rule)
        runs += study('start.components = "E"\ndonor.task.name = "d.py:T"').runs
    assert runs[0].path == runs[2].path != runs[1].path
    assert position_learnt(interp.load(f"checkpoints/s/donors/{runs[1].lineage['donor']}")) == 2


def test_a_task_that_never_draws_the_same_data_is_not_trained_for_ever():
    write("t.py", task("hash((salt, *x)) % 2", "import secrets; salt = secrets.randbits(30)"))
    before = study().runs[0].path
    with pytest.warns(interp.InterpWarning, match="draws other data each time"):
        assert study().runs[0].path == before


NOTEBOOK = """
class T(interp.SequenceTask):
    examples: object = "fresh"
    def label(self, x): return x[0] % 2
    def more_metrics(self, data, batch, logits): return {"score": SCORE}
    def fresh_batches(self, data):
        draw = super().fresh_batches(data)
        return lambda rng, count: draw(rng, count - FEWER)
"""


@pytest.mark.slow
@pytest.mark.parametrize("edit", [{"SCORE": 0.75}, {"FEWER": 1}])
def test_an_edit_to_a_class_with_no_file_is_noticed_though_its_data_is_the_same(edit):
    def defined(**values):
        cell = {"interp": interp, "__name__": "__main__", "SCORE": 0.25, "FEWER": 0} | values
        exec(NOTEBOOK, cell)
        return cell["T"]

    def member(kind):
        write("s.toml", "seeds = 1\ntask.held_out = 8\ntrain = {steps = 2, engine = 'torch'}")
        return interp.run_study("s.toml", {"task.name": kind}, workers=1).runs[0]

    before = member(defined())
    assert member(defined()).path == before.path
    with pytest.warns(interp.InterpWarning, match="outside the design"):
        assert member(defined(**edit)).path != before.path
    interp.train("a", defined(), {"task.held_out": 8, "train.engine": "torch"}, steps=2)
    with pytest.raises(interp.UsageError, match="than when a was trained"):
        interp.train("a", defined(**edit), steps=4, resume=True)


@pytest.mark.slow
def test_runs_filed_under_the_files_that_their_task_opened_count_until_the_data_changes():
    project("opened")
    path = study().runs[0].path
    # The name and the checksum that release 8a5a0b4 gave this run.
    path = path.rename(path.with_name("1c2af7d574-seed0"))
    record = json.loads((path / "run.json").read_text())
    record["checksums"]["file rule.txt"] = "98e24021"
    (path / "run.json").write_text(json.dumps(record))
    assert study().runs[0].path == path
    assert interp.train(path.name, steps=4, resume=True, root=path.parent).steps[-1] == 4
    write("rule.txt", LAST)
    assert position_learnt(study().runs[0]) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "name", "released"),
    [
        ("", "t.py:T", "7c45156be8"),
        ('start.donor = "d"\nstart.components = "E"', "max-parity", "c76f3020d3"),
        ('start.fork = "d@0"', "max-parity", "2cc3c94474"),
    ],
)
def test_runs_under_their_released_hash_count_until_something_changes(more, name, released):
    project("beside")
    trained("d")
    path = study(more, name=name).runs[0].path
    path = path.rename(path.with_name(f"{released}-seed0"))
    record = json.loads((path / "run.json").read_text())
    record["checksums"].pop("module helper.py", None)
    record.pop("start_weights", None)
    (path / "run.json").write_text(json.dumps(record))
    assert study(more, name=name).runs[0].path == path
    write("helper.py", LAST)
    trained("d", seed=1, overwrite=True)
    assert study(more, name=name).runs[0].path != path
