import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from planted import EASY_TASK, TINY, column

import interp
from interp.studies.design import built_in_studies
from interp.studies.presets import take_preset

SETTINGS = "\n".join(f"{key} = {value!r}" for key, value in TINY.items())
STUDY = f'seeds = 2\n{SETTINGS}\ntrain.steps = 20\n[grid]\n"task.ratio" = [0.5, 0.9]\n'


def study(name="s", text=STUDY, **options):
    Path(f"{name}.toml").write_text(text)
    return interp.run_study(f"{name}.toml", **{"workers": 1} | options)


def table(name):
    return interp.per_seed(name).rows


@pytest.mark.slow
def test_a_seed_is_the_same_alone_or_in_a_study_and_only_what_is_new_is_trained(cli):
    first = study()
    assert (
        first.runs[3]
        .weights()["embed.W_E"]
        .equal(interp.train("alone", None, TINY, steps=20, seed=1).weights()["embed.W_E"])
    )
    stamps = {path: path.stat().st_mtime_ns for path in first.path.glob("runs/*/*.safetensors")}
    totals = []
    larger = study(
        text=STUDY.replace("seeds = 2", "seeds = 3") + '"model.layers" = [2, 1]',
        progress=lambda done, total: totals.append(total),
    )
    assert (len(larger.runs), totals[0]) == (12, 8)
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}
    rows = cli("patch --ckpt s --layer 0 --head 0 --json --plot p.png").rows
    assert len(rows) == 24 and {"seed", "task.ratio", "model.layers"} <= set(rows[0])
    assert len(cli("diff s@first s@last --json").rows) > 100
    cli("summarise s --per-seed --csv seeds.csv")
    for flags in ("", "--compare"):
        assert (
            cli(f"summarise seeds.csv {flags} --json").rows
            == cli(f"summarise s {flags} --json").rows
        )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (("task.ratio", "task.ration"), "task.ratio?"),
        (("0.9]", "1.5]"), "task.ratio=1.5"),
        (("[grid]", "[gird]"), "grid?"),
        (("0.9]", "0.5]"), "same settings"),
        (("seeds = 2", "seeds = 99999999"), "limit"),
        (("seeds = 2", "seeds = [1, 1]"), "twice"),
        (("[grid]", "intervention.freeze = ['5.0']\n[grid]"), "5.0"),
        (("[0.5, 0.9]", "0.5"), "list"),
        (("seeds = 2", "seeds = "), "line 1"),
    ],
)
def test_a_bad_study_is_refused_before_anything_trains(cli, change, words):
    Path("s.toml").write_text(STUDY.replace(*change))
    cli("study s.toml").refuses(words)
    assert not Path("checkpoints").exists()


def test_a_dry_run_estimates_and_writes_nothing(cli):
    Path("s.toml").write_text(STUDY)
    rows = cli("study s.toml --dry-run --json").rows
    assert [row["runs"] for row in rows] == [2, 2] and all(
        row["seconds"] > 0 < row["megabytes"] for row in rows
    )
    assert not Path("checkpoints").exists()


def test_a_failed_run_is_counted_and_stops_nothing():
    result = interp.summarise(
        study(text=STUDY.replace('"task.ratio" = [0.5, 0.9]', '"train.lr" = [1e30, 1e-3]'))
    )
    assert [(row["seeds"], row["failed"]) for row in result.rows] == [(2, 2), (2, 0)]
    assert "diverged" in result.notes[0]


ARMS = f"""
seeds = 2
{SETTINGS}
train.steps = 10
task.name = "own.py:Easy"
donor.train.lr = 0.01
[arms.scratch]
[arms.E]
start.components = ["E"]
[arms.U]
start.components = ["U"]
"""


@pytest.mark.slow
def test_donors_are_shared_and_a_real_cluster_gives_the_same_table():
    distributed = pytest.importorskip("distributed")
    Path("own.py").write_text(EASY_TASK)
    local = study("local", ARMS)
    assert len(list(local.path.glob("donors/*"))) == 2
    assert local.runs[0].path.joinpath("data.safetensors").stat().st_nlink == 4
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        remote = study("remote", ARMS, cluster=cluster.scheduler_address)
    assert table("remote") == table("local")
    assert set(column(interp.per_seed(remote), "status")) == {"complete"}
    assert remote.runs[0].task_name == local.runs[0].task_name


@pytest.mark.slow
def test_killing_a_worker_and_then_the_parent_loses_nothing():
    text = STUDY.replace("steps = 20", "steps = 150\ntrain.save_every = 5")
    Path("cut.toml").write_text(text)
    parent = subprocess.Popen(
        [sys.executable, "-m", "interp", "study", "cut.toml", "--workers", "2"],
        stderr=subprocess.DEVNULL,
    )

    def workers_once_saved(count):
        while len(list(Path().glob("checkpoints/cut/runs/*/step-*"))) < count:
            assert parent.poll() is None
            time.sleep(0.02)
        return [
            child
            for child in psutil.Process(parent.pid).children()
            if "LokyProcess" in " ".join(child.cmdline())
        ]

    workers_once_saved(4)[0].kill()
    orphans = workers_once_saved(70)
    parent.kill()
    parent.wait()
    study("cut", text)
    study("whole", text)
    assert table("cut") == table("whole")
    assert all(
        not child.is_running() or child.status() == psutil.STATUS_ZOMBIE for child in orphans
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", built_in_studies())
def test_every_built_in_study_runs_at_its_quick_size(name, cli):
    assert name in cli("study --list").out
    Path("copy.toml").write_text(cli(f"study {name} --print").out)

    rows = cli("study copy.toml --quick --workers 1 --json").rows
    assert rows and all(row["seeds"] >= 1 and row["failed"] == 0 for row in rows)


@pytest.mark.slow
def test_early_accuracy_and_what_is_kept_of_the_donor():
    Path("own.py").write_text(EASY_TASK)
    arms = '[arms.copied]\nstart.components = ["B"]\n[arms.scaled]\nstart.rescale = ["B"]\n'
    text = 'measure = ["early", "inheritance"]\n' + ARMS.partition("[arms.E]")[0] + arms
    found = study(text=text, settings={"seeds": 1, "train.steps": 40})
    assert column(interp.per_seed(found), "donor_heads_kept") == [None, 1, 0]
    first_quarter = found.runs[0].metrics.query("step <= 10").test_accuracy
    assert table("s")[0]["early_accuracy"] == pytest.approx(first_quarter.mean())


def test_the_shift_is_measured():
    small = {"train.steps": 0, "train.engine": "torch", "seeds": 1}
    small["grid"] = {"task.fraction": [0.0, 1.0]}
    small["arms"] = {"equidistant": {"task.name": "equidistant"}}
    found = interp.per_seed(interp.run_study("subclass-shift", small, quick=True, workers=1))
    assert column(found, "total_variation") == pytest.approx([0.5, 0])
    assert column(found, "shift_kl") == pytest.approx([np.log(2), 0])


def test_fingerprints_at_saturation_are_means_over_the_heads(run42):
    figures = take_preset("fingerprints", run42)
    rows = interp.fingerprint(run42, step="saturation").where(circuit="qk", feature="value")
    assert figures["qk_rho_value"] == pytest.approx(np.mean([abs(row["rho"]) for row in rows]))
    start = interp.fingerprint(run42, step=0).where(circuit="qk", feature="value")
    assert figures["qk_displacement"] == pytest.approx(np.mean([r["displacement"] for r in start]))
