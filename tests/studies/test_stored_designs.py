"""A stored study is printed and rerun by its name."""

import json
import shutil
import tomllib
from contextlib import nullcontext
from pathlib import Path

import pytest
from planted import REPOSITORY

import interp
from interp.studies.design import built_in_studies, parse_design, read_design
from interp.studies.sources import StudyFile, find_design
from interp.text.toml_writing import to_toml

STORED = REPOSITORY / "tests" / "stored"
SMALL = """
seeds = 1
task = { length = 3, examples = 32, held_out = 8 }
model = { layers = 1, d_model = 4, d_mlp = 4 }
train = { steps = 2, engine = "torch" }
"""


def runs_to_do(name, settings=None):
    totals = []
    interp.run_study(name, settings, workers=1, progress=lambda _, total: totals.append(total))
    return totals[0]


@pytest.mark.parametrize(
    ("release", "name"),
    [
        ("format-1", "study"),
        *(
            pytest.param(file.parts[-3], file.parts[-2], marks=pytest.mark.slow)
            for file in sorted(STORED.glob("release-*/*/study.json"))
        ),
    ],
)
def test_a_study_of_an_earlier_release_is_printed_and_rerun_without_its_file(cli, release, name):
    shutil.copytree(STORED / release, "checkpoints", ignore=shutil.ignore_patterns("*.toml"))
    Path("printed.toml").write_text(cli(f"study {name} --print").out)
    # The forks of that release had their own seeds, and so are trained again, even from their file.
    is_outdated = name == "forks"
    with pytest.warns(interp.InterpWarning) if is_outdated else nullcontext():
        assert runs_to_do(name) == 2 * is_outdated
    shutil.copy(STORED / release / f"{name}.toml", "checkpoints")
    assert runs_to_do("printed.toml") == runs_to_do(f"checkpoints/{name}.toml") == 0


@pytest.mark.slow
def test_a_study_finds_its_own_files_from_another_folder(cli, monkeypatch, tmp_path):
    Path("project/code").mkdir(parents=True)
    shutil.copy(STORED / "release-8a5a0b4" / "own.py", "project/code")
    Path("project/code/size.py").write_text("def size(model):\n    return 1.5\n")
    Path("project/mine.toml").write_text(SMALL + 'grid."task.name" = ["code/own.py:Own"]')
    Path("project/code/few.csv").write_text("tokens,answer\n1 2 3 12,0\n2 2 3 12,1\n")
    on_own_data = {"analysis": "logit_lens", "data": f"{tmp_path}/project/code/few.csv"}
    measure = {"measure": [f"{tmp_path}/project/code/size.py:size", on_own_data], "train.steps": 3}
    assert runs_to_do("project/mine.toml", measure) == 1
    record = Path("checkpoints/mine/study.json").read_text()
    Path("project/mine.toml").unlink()
    monkeypatch.chdir("project/code")
    assert runs_to_do("../../checkpoints/mine") == 0
    assert (tmp_path / "checkpoints/mine/study.json").read_text() == record
    printed = tomllib.loads(cli("study mine --print --root ../../checkpoints").out)
    assert printed["measure"] == ["size.py:size", on_own_data | {"data": "few.csv"}]
    assert printed["train"]["steps"] == 3
    assert printed["grid"] == {"task.name": ["own.py:Own"]}


def test_a_function_from_python_is_asked_for_again_and_never_taken_for_a_preset(cli):
    def early(model):
        return 1.0

    Path("mine.toml").write_text(SMALL)
    runs_to_do("mine.toml", {"measure": [early]})
    assert "not stored: python:early" in cli("study mine --print").out
    cli("study mine").refuses("python:early", "Pass it again")
    runs_to_do("mine", {"measure": [early]})
    assert interp.per_seed("mine").rows[0]["early"] == 1.0


def store(name, design):
    Path("checkpoints", name).mkdir(parents=True)
    record = {"format": 1, "design": design.model_dump(mode="json"), "keys": [], "members": []}
    Path("checkpoints", name, "study.json").write_text(json.dumps(record))


def test_a_name_that_is_both_built_in_and_stored_must_be_told_apart(cli):
    Path("recall.toml").write_text(SMALL)
    store("recall", read_design(Path("recall.toml")))
    cli("study recall").refuses("builtin:recall", "checkpoints/recall")
    assert cli("study recall --print").out == built_in_studies()["recall"].read_text()
    assert cli("study builtin:recall --print").out == built_in_studies()["recall"].read_text()
    assert "d_model = 4" in cli("study checkpoints/recall --print").out
    with pytest.warns(interp.InterpWarning, match="built-in one is used"):
        assert isinstance(find_design("recall", quick=True), StudyFile)
    cli("study recal").refuses("Did you mean recall")


def test_a_built_in_study_is_resumed_with_the_changes_that_it_began_with():
    changes = {"train.steps": "7"}
    store("imbalance", read_design(built_in_studies()["imbalance"], changes=changes))
    assert isinstance(find_design("imbalance", changes=changes), StudyFile)
    with pytest.warns(interp.InterpWarning, match=r"differ in train\.steps"):
        assert isinstance(find_design("imbalance"), StudyFile)


def test_a_built_in_study_that_an_earlier_release_stored_is_not_refused():
    earlier = {"measure": ["heads", "conflict", "fingerprints"]}
    store("escape", read_design(built_in_studies()["escape"], changes=earlier))
    with pytest.warns(interp.InterpWarning, match="built-in one is used"):
        assert find_design("escape").design().measure == ("heads",)


def test_every_built_in_design_is_the_same_once_stored_and_printed():
    for name, file in built_in_studies().items():
        store(name, design := read_design(file))
        assert isinstance(find_design(name), StudyFile)
        printed = parse_design(tomllib.loads(find_design(f"checkpoints/{name}").text()), file)
        assert printed == design and printed.keys == design.keys, name


def test_toml_keeps_odd_keys_and_text():
    table = {"a": 'x"\n\x7fé', "arms": {"b.c d": {}, "e": {"f": [1e-05, True], "g": {"h": 1}}}}
    assert tomllib.loads(to_toml(table)) == table
