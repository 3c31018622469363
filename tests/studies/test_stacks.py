"""Seeds that train as one batched model, on the CPU, against the same seeds trained apart."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from planted import TINY, random_batch, random_network

import interp
from interp.models.weights.state_dict import flatten
from interp.runs.study import Study
from interp.studies.estimate import estimate
from interp.studies.jobs import StackSlot, StudyJob
from interp.studies.stacks import is_stacked, split_into_stacks
from interp.tasks.data import Batch
from interp.training import stack
from interp.training.autograd_engines import TorchEngine
from interp.training.coroutine import GradientRequest

TASK = """
import interp
class Easy(interp.SequenceTask):
    def label(self, x):
        return x[0] % 2
"""
STUDY = """
seeds = 4
task.name = "easy.py:Easy"
model.activation = "gelu"
train.steps = 60
train.lr = 0.01
train.eval_every = 2
train.save_every = 10
train.stop_at = "generalisation"
train.sam = 0.01
intervention = [{ at = "memorisation", freeze = ["E"] }, { at = 5, lr = 0.008, amsgrad = true }]
"""
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(
    not torch.cuda.is_available(), reason="there is no CUDA device"
))]  # fmt: skip


def study(name, **options):
    Path("easy.py").write_text(TASK)
    Path("s.toml").write_text(STUDY)
    settings = {k: v for k, v in TINY.items() if k != "train.eval_every"} | {"name": name}
    return interp.run_study("s.toml", settings | options.pop("settings", {}), **options)


@pytest.fixture
def heights(monkeypatch):
    """How many seeds each shared pass had."""
    seen = []
    differentiate = stack.EngineStack.differentiate

    def counted(self, requests):
        seen.append(len(requests))
        return differentiate(self, requests)

    monkeypatch.setattr(stack.EngineStack, "differentiate", counted)
    return seen


def assert_follows(stacked, lone):
    assert len(stacked) == len(lone) == 4
    for found, expected in zip(stacked, lone, strict=True):
        assert (found.status, found.steps) == ("complete", expected.steps)
        assert found.record["begun"] == expected.record["begun"]
        for key in ("train_loss", "lr"):
            curves = ([row[key] for row in run.history] for run in (found, expected))
            assert next(curves) == pytest.approx(next(curves), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_each_seed_follows_its_lone_run_with_its_own_events_and_stop(heights, device):
    lone = study("lone", workers=1)
    assert not heights
    assert len({run.steps[-1] for run in lone}) > 1
    assert all(len(run.record["begun"]) == 2 for run in lone)
    assert_follows(study("stacked", stack=True, settings={"train.device": device}), lone)
    assert heights[0] == 4 and heights[-1] < 4


@pytest.mark.slow
def test_an_interrupted_stack_goes_on(heights, monkeypatch):
    differentiate = stack.EngineStack.differentiate

    def interrupted(self, requests):
        if len(heights) == 25:
            raise KeyboardInterrupt
        return differentiate(self, requests)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stack.EngineStack, "differentiate", interrupted)
        study("parts", stack=True)
    assert not Study(Path("checkpoints/parts")).finished[3:]
    resumed = study("parts", stack=True)
    passes = len(heights) - 25
    whole = study("whole", stack=True)
    assert passes == len(heights) - 25 - passes - 20
    assert_follows(resumed, whole)


@pytest.mark.slow
def test_a_stack_that_memory_cannot_hold_is_halved(heights, monkeypatch):
    differentiate = stack.EngineStack.differentiate

    def cramped(self, requests):
        if len(requests) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return differentiate(self, requests)

    monkeypatch.setattr(stack.EngineStack, "differentiate", cramped)
    assert_follows(study("stacked", stack=True), study("lone", workers=1))
    assert set(heights) == {2}


def request_of(seed, count=24, **kind):
    network = random_network(seed, **kind)
    batch = random_batch(network.spec, count, seed)
    if network.spec.kind == "transformer":
        mask = torch.rand(count, 3, generator=torch.manual_seed(seed)) < torch.tensor([2, 0.5, 0.5])
        positions = torch.tensor([5, 1, 3]).expand(count, -1)
        batch = Batch(batch.inputs, batch.targets.expand(-1, 3), positions, mask=mask)
    engine = TorchEngine(network.spec, flatten(network.spec, network.weights), batch)
    return GradientRequest(
        engine, torch.arange(seed, seed + 16), torch.linspace(0.5, 2 + seed, count)
    )


@pytest.mark.parametrize(
    "kind",
    [
        {"pad_token": 0, "activation": "gelu"},
        {"positions": "rotary", "gated": True, "kv_heads": 1, "norm": "RMS", "parallel": True},
        {"input": "vectors", "outputs": 1, "d_mlp": 0, "norm": None},
        {"kind": "mlp"},
    ],
)
def test_a_shared_pass_gives_each_its_own_gradient_even_beside_one_that_diverged(kind):
    requests = {seed: request_of(seed, 24 + seed, **kind) for seed in range(3)}
    requests[1].engine.weights.fill_(torch.nan)
    requests[3] = request_of(3, **kind | {"layers": 1})
    losses = stack.StackScheduler(4).serve(requests)
    assert list(losses) == [0, 1, 2] and losses[1] != losses[1]
    for seed in (0, 2):
        engine, *arguments = requests[seed]
        shared = engine.gradient.clone()
        assert losses[seed] == pytest.approx(engine.differentiate(*arguments), rel=1e-5)
        assert (shared - engine.gradient).norm() < 1e-5 * engine.gradient.norm()


def test_runs_on_a_gpu_are_stacked_by_cell_as_far_as_memory_allows(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (4 * 10**9, 0))
    on_gpu = StudyJob("runs/a-seed0", {}, 0, memory=1, stack_slot=StackSlot("cuda", 10**9))
    on_cpu = replace(on_gpu, stack_slot=StackSlot("cpu", 1))
    unstackable = replace(on_gpu, stack_slot=None)
    assert [is_stacked(job, None) for job in (on_gpu, on_cpu, unstackable)] == [True, False, False]
    assert not is_stacked(on_gpu, False)
    other = replace(on_gpu, folder="runs/b-seed0")
    jobs = [job.with_seed(seed) for seed in range(6) for job in (on_gpu, other)]
    found = [[job.folder for job in seeds] for seeds in split_into_stacks(jobs, None)]
    assert found[1] == ["runs/a-seed3", "runs/a-seed4", "runs/a-seed5"] and len(found) == 4
    assert [len(seeds) for seeds in split_into_stacks(jobs, 2)] == [2] * 6


def test_stacking_what_cannot_be_stacked_is_refused():
    with pytest.raises(interp.UsageError, match=r"train\.engine=torch"):
        study("kernel", stack=True, settings={"train.engine": "auto"})
    with pytest.raises(interp.UsageError, match="--cluster or --stack"):
        study("far", stack=True, cluster="unused://")


def test_an_estimate_does_not_share_stacked_runs_among_processes(monkeypatch):
    Path("s.toml").write_text("seeds = 64\n")
    monkeypatch.setattr("interp.studies.estimate.seconds_per_step", lambda plan: 60 / 4800)
    monkeypatch.setattr("interp.limits.usable_memory", lambda: 10**9)
    assert "32.0 minutes on 2 workers" in estimate("s.toml", TINY, workers=2).notes[0]
    # Memory would not hold so many processes.
    note = estimate("s.toml", TINY, workers=64, stack=True).notes[0]
    assert "64.0 minutes," in note and "one by one" in note
