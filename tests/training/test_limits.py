"""What is too large is refused before it is built."""

import subprocess
import sys
from pathlib import Path

import pytest
from planted import TINY, TINY_FLAGS
from projects import study, write

import interp
from interp.studies.dispatch import worker_count
from interp.studies.jobs import StudyJob
from interp.training.plan import resolve_plan


@pytest.fixture
def nothing_is_drawn(monkeypatch):
    monkeypatch.setenv("INTERP_MEMORY_GB", "16")
    for name in ("sequence.dataset.split_distinct", "groups.task.GroupTask._dataset"):
        monkeypatch.setattr(f"interp.tasks.{name}", lambda *_: pytest.fail("Data was drawn."))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("model.layers=97", "model.layers"),
        ("model.d_model=100000", "parameter count"),
        ("task.values=2000000 model.d_model=512", "parameter count"),
        ("task.length=999 train.batch=4096", "activations"),
        ("task.name=group task.group=Z700 model.layers=8", "activations"),
        ("model.d_model=2048 model.d_mlp=8192 model.layers=9", "about 28.0 GB"),
    ],
)
def test_a_run_is_refused_before_its_data_is_drawn(cli, nothing_is_drawn, settings, words):
    cli("train --name a " + " ".join(f"--set {one}" for one in settings.split())).refuses(words)


def test_a_studys_last_cell_is_refused_before_its_first_is_drawn(cli, nothing_is_drawn):
    write("s.toml", '[grid]\n"model.layers" = [1, 97]')
    cli("study s.toml").refuses("model.layers=97")
    write("s.toml", "[arms.a]\nseeds = 10001\n[arms.b]\nseeds = 10000\ntrain.lr = 1")
    cli("study s.toml --dry-run").refuses("20,001")
    write("s.toml", 'seeds = 10001\ndonor.train.lr = 1\nstart.components = "E"')
    cli("study s.toml --dry-run").refuses("20,002")


def test_data_and_evaluation_must_fit_too(cli, monkeypatch):
    monkeypatch.setenv("INTERP_MEMORY_GB", "0.4")
    with pytest.raises(interp.UsageError, match="Drawing the data would take about 5.1 GB"):
        interp.Recorder("a", "first-parity", {"task.length": 100, "task.examples": 10**6 + 10**4})
    line = "train --name a --task group --set task.group=Z400 --set train.batch=4 --steps 0"
    cli(line).refuses("about 0.5 GB")
    cli("train --name a --task digits --set task.examples=2000000").refuses("GB")


def test_workers_share_the_memory(monkeypatch):
    monkeypatch.setenv("INTERP_MEMORY_GB", "10")
    monkeypatch.setattr("loky.cpu_count", lambda: 8)
    jobs = [StudyJob(f"runs/a-seed{seed}", {}, seed, memory=3 * 10**9) for seed in range(5)]
    with pytest.warns(interp.InterpWarning, match="holds 3"):
        assert worker_count(None, jobs) == 3
    assert worker_count(4, jobs[:2]) == 4
    with pytest.raises(interp.UsageError, match="13.2 GB.*--workers 3"):
        worker_count(4, jobs)
    monkeypatch.setenv("INTERP_MEMORY_GB", "0.5")
    with pytest.raises(interp.UsageError, match="--workers 1"):
        study(seeds=2, name="max-parity", workers=2)
    assert not Path("checkpoints").exists()


def test_pytorch_running_out_of_memory_gets_the_plain_message(cli, monkeypatch):
    import torch

    monkeypatch.setattr("interp.training.optimiser.Optimiser.step", lambda *_: torch.empty(2**50))
    cli(f"train --name a {TINY_FLAGS}").refuses("Out of memory")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    ("settings", "most"),
    [
        ({"model.d_model": 768, "model.d_mlp": 3072, "train.batch": 4}, 1.3),
        # How much of the activations' memory the allocator holds on to varies twofold.
        ({"task.length": 99, "model.layers": 3, "train.batch": 512}, 2.2),
    ],
)
def test_the_estimate_is_near_the_measured_peak(settings, most):
    settings = settings | {"task.examples": 512, "task.held_out": 8, "train.engine": "torch"}
    settings |= {"task.name": "first-parity", "train.eval_examples": 8}
    code = f"""
import interp.studies.training as training, pathlib, re, torch
torch.set_num_threads(1)
def peak():
    status = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", status)[1])
# PyTorch's first step takes some 20 MB, whatever the model.
training.train("first", None, {TINY}, steps=1)
before = peak()
training.train("a", None, {settings}, steps=2)
print(peak() - before)
"""
    measured = int(subprocess.check_output([sys.executable, "-c", code]))
    assert 0.85 < resolve_plan(settings, 0).memory / measured < most
