"""No output replaces an input, or a file of a run."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from planted import TINY, TINY_FLAGS
from projects import GROUP, Z4, contents, study, task, trained, write

import interp
from interp.outputs import is_stored_name
from interp.runs import layout

PAIRS = "clean,corrupt,answer,wrong\n3 1 4,3 1 5,1,0\n2 9 9,2 9 8,0,1\n"


@pytest.fixture
def project():
    trained("r")
    trained("other")
    write("p.csv", PAIRS)
    write("d.csv", "tokens,answer\n3 1 4,1\n2 9 9,0\n")
    write("curves.csv", "step,train_accuracy,test_accuracy\n0,0,0\n1,1,0\n2,1,1\n")
    write("seeds.csv", "seed,status,ever,final,budget\n0,complete,true,true,9\n")
    write("m.py", "def one(model): return 1")
    write("z4.csv", Z4)
    write("s.toml", 'seeds = 1\ntrain.steps = 0\ntask = {name = "group", table = "z4.csv"}')
    os.symlink("p.csv", "link.csv")
    os.link("p.csv", "hard.csv")
    os.symlink("checkpoints/other/run.json", "link.svg")
    os.symlink("checkpoints/other", "folder")
    os.link("checkpoints/other/metrics.csv", "metrics-too.csv")


@pytest.mark.slow
def test_no_command_replaces_an_input_or_a_runs_file(cli, project):
    interp.train("g", "group", GROUP | {"task.table": "z4.csv"}, steps=0)
    before = contents()
    for line in (
        "patch --ckpt r --pairs p.csv --csv checkpoints/../p.csv",
        "patch --ckpt r --pairs p.csv --csv link.csv",
        "patch --ckpt r --pairs link.csv --csv hard.csv",
        "heads --ckpt r --shortcut-pairs p.csv --csv p.csv",
        "diff r other --data d.csv --csv d.csv",
        "ablate --ckpt r --csv x.svg --plot ./x.svg",
        "ablate --ckpt r --plot link.svg",
        "ablate --ckpt r --csv folder/metrics.csv",
        "ablate --ckpt r --csv metrics-too.csv",
        "ablate --ckpt r --csv checkpoints/r/study.json",
        "milestones --ckpt g --csv z4.csv",
        "grok curves.csv --csv curves.csv",
        "summarise seeds.csv --csv seeds.csv",
        "probe m.py:one --ckpt r --csv m.py",
        "study s.toml --csv s.toml",
        "study s.toml --csv z4.csv",
        "study s.toml --dry-run --csv z4.csv",
        "runs --csv checkpoints/r/run.json",
        "report --ckpt r --data d.csv --out d.csv",
        "demo --out checkpoints/demo/metrics.csv",
        "export --ckpt r --overwrite --out checkpoints/other/step-000000.safetensors",
        "export --ckpt r --out checkpoints/r/step-000009.safetensors",
    ):
        cli(line).refuses("name")
        assert contents() == before, line
    for _ in range(2):
        assert cli("milestones --ckpt r --csv checkpoints/r/mine.csv").status == 0


def test_nor_does_python(project):
    before, stored = contents(), "checkpoints/other/data.safetensors"
    result = interp.patch("r", pairs="p.csv")
    for call in (
        lambda: result.to_csv("link.csv"),
        lambda: result.to_csv(stored),
        lambda: interp.report("r", pairs="p.csv", out="p.csv"),
        lambda: interp.export("r", stored, overwrite=True),
        lambda: interp.attention("r").save(stored),
    ):
        with pytest.raises(interp.UsageError, match="another name"):
            call()
    assert contents() == before


def test_every_name_in_the_layout_is_protected():
    constants = {key: value for key, value in vars(layout).items() if key.isupper()}
    names = [constants[key] for key in constants.keys() - {"FORMAT", "EXAMPLE"}]
    assert all(map(is_stored_name, [*names, layout.checkpoint(1), layout.optimiser(10**7)]))


def test_overwriting_a_run_deletes_nothing_else(cli):
    trained("r")
    line, before = f"train --name r --overwrite --steps 4 {TINY_FLAGS}", contents()
    cli(f"{line} --set start.fork=r").refuses("made from")
    cli(f"{line} --set start.donor=checkpoints/r@0 --set start.components=E").refuses("made from")
    cli("construct --name r --ckpt r --overwrite").refuses("made from")
    assert contents() == before
    write("checkpoints/r/t.py", task())
    cli(line).refuses("t.py", "Move it out")
    Path("checkpoints/r/t.py").unlink()
    assert cli(line).status == 0


@pytest.mark.slow
def test_a_reader_is_told_that_training_thinned_the_run(recwarn, monkeypatch):
    monkeypatch.setattr("interp.training.saving.SECONDS_BETWEEN_WRITES", 0)
    settings = {"train.save_every": 1, "train.keep": 2}
    readers = []

    def watch(row, last):
        if row["step"] == last:
            readers.extend(interp.load("r") for _ in range(2))
            assert len(readers[0].steps) == 6

    trained("r", steps=6, settings=settings, watch=watch)
    with pytest.raises(interp.UsageError, match="Training thinned r"):
        readers[0].weights(3)
    assert readers[1].steps == [0, 6] and not recwarn.list
    assert "2 of 2 checkpoints" in interp.report(readers[0]).path.read_text()


@pytest.mark.slow
def test_no_table_replaces_a_file_that_the_task_lists(cli):
    write("words/w.csv", "2")
    listed = "    files = ('words',)\n    words: str = 'words/w.csv'\n"
    write("t.py", task("x[0] % int(open(self.words).read())") + listed)
    run, finished = trained("a", "t.py:T"), study('grid."train.lr" = [0.1, 0.2]')
    interp.export(run, "a.safetensors")
    imported = interp.import_run("a.safetensors", "b", task="t.py:T", settings={"task.length": 3})
    for line in ("milestones --ckpt a", "milestones --ckpt b", "summarise s"):
        cli(f"{line} --csv words/w.csv").refuses("is an input")
    tables = (interp.milestones, interp.summarise, interp.compare, interp.per_seed)
    for result in (*map(interp.milestones, (run, imported)), *(f(finished) for f in tables)):
        with pytest.raises(interp.UsageError, match="is an input"):
            result.to_csv("words/w.csv")


@pytest.mark.skipif(os.name != "posix", reason="Windows has no such permissions.")
def test_what_is_replaced_keeps_its_permissions():
    Path("private.csv").touch(0o600)
    interp.Result.of({}, [{"a": 1}]).to_csv("private.csv")
    assert Path("private.csv").stat().st_mode & 0o777 == 0o600
    interp.train("r", None, TINY, steps=0).path.chmod(0o700)
    assert interp.train("r", None, TINY, steps=0, overwrite=True).path.stat().st_mode & 0o77 == 0


@pytest.mark.slow
def test_control_characters_reach_neither_the_terminal_nor_a_figure(cli):
    rows = [f"{arm},0,failed,,,\x1b[2J" for arm in ("plain", "\x1b[31mred\x07\u202e")]
    Path("s.csv").write_text("\n".join(["arm,seed,status,ever,final,error", *rows]), "utf-8")
    shown = cli("summarise s.csv --plot s.svg")
    assert r"\x1b[31mred\x07\u202e" in shown.out and shown.out.replace("\n", "").isprintable()
    assert r"\x1b[31mred" in "".join(ElementTree.parse("s.svg").getroot().itertext())
    refused = cli("summarise s.csv --compare --against blue")
    assert r"\x1b[31mred" in refused.err and "\x1b" not in refused.err


def test_help_survives_an_encoding_that_lacks_greek():
    command = [sys.executable, "-m", "interp", "llc", "--help"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert b"\\u03" in subprocess.run(command, env=environment, capture_output=True).stdout
