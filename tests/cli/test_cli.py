import errno
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from planted import TINY, TINY_FLAGS
from printed import check_printed

import interp
from interp.cli.main import app

COMMANDS = typer.main.get_command(app).commands


@pytest.fixture
def example(run42):
    return Path(shutil.copytree(run42.path, "checkpoints/run42"))


@pytest.mark.slow
def test_help_and_patch_import_only_what_they_need(example):
    def imported(*arguments):
        code = f"import sys; from interp.cli.main import run; run({arguments}); print(*sys.modules)"
        return set(
            subprocess.run(
                [sys.executable, "-c", code], capture_output=True, text=True, check=True
            ).stdout.split()
        )

    assert not {"torch", "numpy"} & imported("--help")
    patching = imported("patch", "--ckpt", "run42", "--layer", "1")
    assert {"denoise", "noise", "effect"} <= patching
    assert not {"transformer_lens", "pandas", "matplotlib", "scipy"} & patching


@pytest.mark.slow
def test_every_command_has_an_example_and_options_mean_one_thing(cli):
    meanings = {}
    for name, command in COMMANDS.items():
        assert f"Example: interp {name}" in cli(f"{name} --help").out
        for option in command.params:
            first_sentence = (option.help or "").partition(". ")[0].rstrip(".")
            meanings.setdefault(option.opts[0], set()).add(first_sentence)
    for shared in (
        "--root",
        "--json",
        "--csv",
        "--plot",
        "--backend",
        "--layer",
        "--head",
        "--data",
        "--split",
        "--seed",
        "--set",
        "--mode",
    ):
        assert len(meanings[shared]) == 1


@pytest.mark.slow
def test_naming_checkpoints(example, cli, monkeypatch):
    def steps(name):
        return sorted(
            {row["step"] for row in cli(f"logit-lens --split iid --ckpt {name} --json").rows}
        )

    assert steps("run42") == steps(f"{example}@last") == [2000]
    assert steps("run42@first") == steps(f"{example}/step-000000.safetensors") == [0]
    assert steps("run42@0:1000:500") == [0, 576]
    assert steps("run42@saturation") == [96]
    Path("checkpoints").rename("moved")
    assert steps("run42 --root moved") == [2000]
    monkeypatch.setenv("INTERP_ROOT", "moved")
    assert [row["name"] for row in cli("runs --json").rows] == ["run42"]


@pytest.mark.slow
def test_outputs(example, cli):
    for ending, mark in (("png", b"PNG"), ("svg", b"<svg"), ("pdf", b"%PDF")):
        outcome = cli(
            f"patch --ckpt run42@0,last --layer 1 --json --csv out/t.csv --plot p.{ending}"
        )
        assert mark in Path(f"p.{ending}").read_bytes()[:400]
    assert len(Path("out/t.csv").read_text().splitlines()) == 1 + len(outcome.rows) == 9
    assert outcome.rows[0]["effect"] is None
    method = json.loads(outcome.out)["method"]
    again = interp.patch(
        method["run"],
        step=method["steps"],
        **{k: method[k] for k in ("pairs", "site", "layer", "seed")},
    )
    assert again.rows == outcome.rows
    assert len(cli("patch --ckpt run42 --layer 1 --backend lens --json").rows) == 4


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("patch --ckpt run24", "run42"),
        ("patch --ckpt run42@257", "nearest is 256"),
        ("patch --ckpt run42@x", "'x'"),
        ("patch --ckpt run42@2,000", "one number or a list"),
        ("patch --ckpt run42 --layer 2", "layer 2"),
        ("ablate --ckpt run42 --head -1", "head -1"),
        ("patch --ckpt run42 --site attn_scores", "attn_scores"),
        ("ablate --ckpt run42 --mode average", "average"),
        ("patch --ckpt run42 --pairs rules", "rule?"),
        ("ablate --ckpt run42 --data none.csv", "none.csv"),
        ("patch --ckpt run42 --plot p.gif", ".png"),
        ("patch", "--ckpt"),
        ("patch --ckpt run42 --layer one", "--layer"),
        ("patch --ckpt run42 --backend slow", "slow"),
        ("spectrum --ckpt run42", "group"),
        ("pach", "pach"),
        ("export --ckpt run42@all", "one step"),
        ("train --name a --task min-parity", "min-parity"),
        ("train --name a --set task.ratio=1.5", "1.5"),
        ("train --name a --set model.layer=1", "model.layers?"),
        ("train --name a --set lr=1", "train.lr?"),
        ("train --name a --set task.ratio", "task.ratio"),
        ("train --name a --set task.length=2 --set task.examples=999", "too few examples"),
        ("train --name ../a", "../a"),
        ("train --name a --seed -1", "-1"),
        ("train --name a --set model.heads=3", "divide"),
        ("train --name a --set model.d_model=1000000", "limit"),
        ("train --name a --set task.examples=999999999", "task.examples"),
        ("train --name a --task group --set task.group=S7", "720"),
        ("train --name a --device tpu", "tpu"),
        ("train --name a --set intervention.at=never --set intervention.pin=1", "saturation"),
        ("train --name a --resume", "no run a"),
    ],
)
def test_a_mistake_gets_a_short_message(example, cli, line, words):
    cli(line).refuses(words)
    assert os.listdir("checkpoints") == ["run42"]


def test_a_diverged_loss_keeps_what_came_before(cli):
    cli(f"train --name a {TINY_FLAGS} --set train.lr=1e30").refuses("diverged", "train.lr")
    assert cli("runs --json").rows[0]["status"] == "diverged"
    assert cli("ablate --ckpt a --json").rows


@pytest.mark.parametrize(
    "file", ["step-002000.safetensors", "data.safetensors", "run.json", "metrics.csv"]
)
@pytest.mark.parametrize("harm", ["cut", "emptied"])
def test_a_damaged_file_is_named(example, cli, file, harm):
    content = (example / file).read_bytes()
    (example / file).write_bytes(content[: len(content) // 2 * (harm == "cut")])
    cli("fingerprint --ckpt run42").refuses(file)
    assert cli("runs").status == 0


def test_a_flipped_bit_a_missing_step_and_a_newer_format(example, cli):
    last = example / "step-002000.safetensors"
    content = last.read_bytes()
    last.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    cli("patch --ckpt run42").refuses("checksum", "remove")
    last.unlink()
    outcome = cli("patch --ckpt run42 --json")
    assert outcome.rows[0]["step"] == 1536 and last.name in outcome.err
    record = example / "run.json"
    record.write_text(record.read_text().replace('"format": 1', '"format": 2'))
    cli("patch --ckpt run42").refuses("Upgrade")


@pytest.mark.parametrize(("call", "code"), [("fsync", errno.ENOSPC), ("replace", errno.EROFS)])
def test_a_full_or_read_only_disk_loses_nothing(cli, monkeypatch, call, code):
    def failing(*arguments):
        raise OSError(code, os.strerror(code))

    run = interp.train("a", None, TINY, steps=10)
    Path("table.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with monkeypatch.context() as patch:
        patch.setattr(os, call, failing)
        for line in (
            "train --name a --resume --steps 20",
            f"train --name a --overwrite {TINY_FLAGS}",
            "ablate --ckpt a --csv table.csv",
        ):
            cli(line).refuses(os.strerror(code))
        assert cli("ablate --ckpt a").status == 0
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert interp.train("a", steps=20, resume=True).steps[-1] == 20 > run.history[0]["step"]


@pytest.mark.slow
def test_running_out_of_room_within_a_write_loses_nothing(cli):
    """The system itself stops each file short: at a size that the optimiser's state exceeds."""
    run = interp.train("a", None, TINY, steps=10)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    room = (run.path / "state.safetensors").stat().st_size // 2
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        outcome = cli("train --name a --resume --steps 30")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    outcome.refuses("state.safetensors", "intact")
    assert not list(run.path.glob(".*partial"))
    resumed = interp.train("a", steps=30, resume=True).weights()
    whole = interp.train("whole", None, TINY, steps=30).weights()
    assert all(resumed[name].equal(tensor) for name, tensor in whole.items())


ANALYSES = {
    "ablate": "",
    "patch": "",
    "fingerprint": "",
    "heads": "",
    "conflict": "",
    "path-patch": "",
    "attribute": "",
    "logit-lens": "",
    "decode": "--feature label",
    "spectrum": "",
    "circuit": "--examples 8 --controls 1 --search gradients --smallest-gap 0",
    "faithfulness": "--examples 8 --controls 1 --integration-steps 2",
    "sharpness": "--examples 4 --draws 2",
    "bound": "--draws 1",
    "roles": "",
    "subspace": "--iterations 2 --dims 1 --examples 128",
    "llc": "--burn-in 0 --draws 8",
    "grok": "",
    "milestones": "",
}
WITHOUT = {
    "shortcut": {"spectrum"},
    "group": {"conflict", "subspace"},  # S3 has too few examples to fit one.
    "boolean": {"conflict"},
    "chain": {"conflict"},
    "vectors": {"fingerprint", "spectrum"},
    "mlp": {
        "ablate",
        "patch",
        "fingerprint",
        "heads",
        "path-patch",
        "attribute",
        "logit-lens",
        "spectrum",
        "circuit",
        "faithfulness",
        "roles",
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("family", WITHOUT)
def test_every_probe_works_on_every_family_or_says_why_not(families, cli, family, shown_results):
    path = families[family].path
    for command, options in ANALYSES.items():
        outcome = cli(f"{command} --ckpt {path} {options} --json")
        if command in WITHOUT[family]:
            outcome.refuses()
        else:
            assert outcome.rows, command
            result = shown_results[-1]
            assert any(column.main for column in result.columns.values()), command
            check_printed(result)
    assert cli(f"diff {path}@first {path} --json").rows
