import json
import os
import shlex
from dataclasses import dataclass

import pytest
import torch
from hypothesis import settings
from planted import REFERENCE, REPOSITORY, TINY

import interp
from interp.cli.main import run

# Cached rows would hide what a test means to run. Those of the cache turn on one of their own.
os.environ["INTERP_CACHE_GB"] = "0"
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Every test works in an empty folder, on the CPU."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("INTERP_ROOT", raising=False)
    monkeypatch.setenv("INTERP_DEVICE", "cpu")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.status == 0, self.err
        printed = json.loads(self.out, parse_constant=pytest.fail)
        assert set(printed) == {"method", "rows"}
        return printed["rows"]

    def refuses(self, *words):
        message = self.err[self.err.index("Error: ") :]
        assert self.status == 2
        assert len(message.splitlines()) <= 2
        for word in words:
            assert word in message


@pytest.fixture
def cli(capsys):
    def call(line):
        status = run(shlex.split(line))
        return Outcome(status, *capsys.readouterr())

    return call


@pytest.fixture
def shown_results(monkeypatch):
    """The results that commands have printed as JSON during the test."""
    results = []
    to_json = interp.Result.to_json
    monkeypatch.setattr(interp.Result, "to_json", lambda own: results.append(own) or to_json(own))
    return results


@pytest.fixture(scope="session")
def run42():
    return interp.load(REPOSITORY / "checkpoints" / "run42")


@pytest.fixture(scope="session")
def trainer_folder(tmp_path_factory):
    """What transformers' Trainer leaves of a tiny GPT-NeoX that learns to name the other person."""
    import hugging

    return hugging.train(tmp_path_factory.mktemp("trainer") / "trainer_out")


@pytest.fixture
def reference():
    if not REFERENCE.is_dir():
        pytest.skip("other people's models are not in ../shared/reference")
    return REFERENCE


@pytest.fixture(scope="session")
def families(tmp_path_factory):
    """A small run of each task family."""
    root = tmp_path_factory.mktemp("families")
    small = {"model.d_model": 16, "model.d_mlp": 32, "train.engine": "torch", "train.keep": 3}
    small |= {"train.eval_every": 10, "train.device": "cpu"}
    vectors = {"task.examples": 80, "task.held_out": 64, "model.init_scale": 1}
    bits = {"task.bits": 6, "task.sparsity": 2, "train.batch": 32}
    settings = {
        "shortcut": ("max-parity", TINY),
        "group": (
            "group",
            {"task.group": "S3", "task.fraction": 0.5, "task.target": "conjugation"},
        ),
        "boolean": ("boolean", bits),
        "chain": ("boolean", bits | {"task.function": "parity", "task.chain": True}),
        "mlp": ("equidistant", vectors),
        "vectors": ("equivariant", vectors | {"model.kind": "transformer", "train.batch": 16}),
    }
    return {
        name: interp.train(name, task, small | own, steps=40, root=root)
        for name, (task, own) in settings.items()
    }
