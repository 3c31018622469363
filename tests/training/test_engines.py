import json
import platform
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from engine_cases import CASES, assert_same_step, cpu_engine, drawn_batch, drawn_widths
from planted import TINY, TINY_FLAGS, random_batch, random_network, same_files

import interp
from interp.models import devices
from interp.models.network import Network
from interp.models.weights.state_dict import flatten
from interp.tasks.data import Batch
from interp.tasks.scoring import losses
from interp.training import autograd_engines
from interp.training.autograd_engines import LensEngine, TorchEngine
from interp.training.cpu_engine import why_unsupported

WIDE_HEADS = {"heads": 2, "d_head": 37, "d_model": 50, "vocabulary": 3}
"""With few tokens, the first block then looks up its scores and values, even in long inputs."""
SEEDS = [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 20))]


def drawn_cases(seed):
    for layers, attention, context, count, scored, is_ragged in CASES:
        widths = drawn_widths(seed) | (WIDE_HEADS if seed % 4 == 0 else {})
        pad_token = 0 if is_ragged and widths["input"] == "tokens" else None
        network = random_network(
            seed, layers=layers, attention=attention, context=context, pad_token=pad_token, **widths
        )
        batch = drawn_batch(network.spec, count, scored, is_ragged)
        yield network, batch, (torch.arange(count).flip(0), torch.linspace(0.5, 2, count))


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_every_engine_equals_transformer_lens(seed):
    for network, batch, step in drawn_cases(seed):
        flat = flatten(network.spec, network.weights)
        assert why_unsupported(network.spec, [batch]) is None
        reference = LensEngine(network.spec, flat, batch)
        for engine in (TorchEngine(network.spec, flat, batch), cpu_engine(network, batch)):
            assert_same_step(engine, reference, batch, step)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are flags for x86")
@pytest.mark.parametrize("flag", ["-mno-avx512f", "-mno-avx"])
def test_the_kernel_is_right_with_narrower_vectors(flag, monkeypatch):
    monkeypatch.setenv("CXX", f"c++ {flag}")
    for network, batch, step in drawn_cases(0):
        reference = TorchEngine(network.spec, flatten(network.spec, network.weights), batch)
        assert_same_step(cpu_engine(network, batch, 2), reference, batch, step)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_the_kernel_gives_the_same_bits_on_any_number_of_threads(seed):
    for network, batch, step in drawn_cases(seed):
        alone = cpu_engine(network, batch)
        loss = alone.differentiate(*step)
        for threads in (2, 3, 16):
            team = cpu_engine(network, batch, threads)
            # Which thread takes which tile differs from call to call, and so does what it held.
            for _ in range(5):
                team.differentiate(step[0][::2], step[1])
                assert team.differentiate(*step) == loss
                assert team.gradient.equal(alone.gradient)
            assert team.predict(batch).equal(alone.predict(batch))


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_the_mlp_kernel_equals_autograd_on_any_number_of_threads(activation):
    network = random_network(kind="mlp", layers=3, d_mlp=37, activation=activation)
    batch, step = random_batch(network.spec, 1500), (torch.arange(1500), torch.ones(1500))
    reference = TorchEngine(network.spec, flatten(network.spec, network.weights), batch)
    engines = [cpu_engine(network, batch, threads) for threads in (1, 4)]
    for engine in engines:
        assert_same_step(engine, reference, batch, step)
    assert engines[0].gradient.equal(engines[1].gradient)


def test_a_margin_of_25_leaves_a_loss_and_a_gradient():
    logits = torch.tensor([[25.0, 0.0]], requires_grad=True)
    loss = losses(logits, torch.tensor([0]))
    loss.backward()
    assert loss.item() == pytest.approx(np.exp(-25), rel=1e-4, abs=0)
    assert logits.grad[0].tolist() == pytest.approx([-np.exp(-25), np.exp(-25)], rel=1e-4, abs=0)

    network = random_network(kind="mlp", layers=3, d_mlp=37)
    batch = random_batch(network.spec, 1)
    network.weights["unembed.W_U"][:], network.weights["unembed.b_U"][:] = 0, 0
    network.weights["unembed.b_U"][batch.answers] = 25
    engine = cpu_engine(network, batch)
    assert engine.differentiate(torch.arange(1), torch.ones(1)) == pytest.approx(
        4 * np.exp(-25), rel=1e-3, abs=0
    )
    assert engine.gradient[-5:][batch.answers] < 0


def test_without_a_compiler_training_goes_on_and_says_so(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.warns(interp.InterpWarning, match="torch engine"):
        assert (
            interp.train("a", None, TINY | {"train.engine": "auto"}, steps=2).record["engine"]
            == "torch"
        )
    with pytest.raises(interp.UsageError, match="compiler"):
        interp.train("b", None, TINY | {"train.engine": "cpu"}, steps=2)


@pytest.mark.slow
def test_the_cpu_engine_resumes_to_the_same_bits_whatever_the_threads():
    settings = TINY | {"train.engine": "auto", "train.save_every": 10}
    whole = interp.train("whole", None, settings, steps=40)
    torch.set_num_threads(2)
    try:
        interp.train("parts", None, settings, steps=20)
        assert same_files(whole, interp.train("parts", steps=40, resume=True))
    finally:
        torch.set_num_threads(1)


def test_mps_is_only_used_on_request_and_after_a_check(monkeypatch):
    monkeypatch.delenv("INTERP_DEVICE")
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    assert devices.choose_device().type != "mps"

    def on_a_device_that_scales_logits_by(factor):
        def moved(network, device):
            weights = network.weights | {"unembed.W_U": factor * network.weights["unembed.W_U"]}
            return Network(network.spec, weights)

        devices.agrees_with_cpu.cache_clear()
        monkeypatch.setattr(Network, "to", moved)
        monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: tensor)
        try:
            return devices.choose_device("mps")
        finally:
            devices.agrees_with_cpu.cache_clear()

    assert on_a_device_that_scales_logits_by(1).type == "mps"
    with pytest.raises(interp.UsageError, match="different logits"):
        on_a_device_that_scales_logits_by(-1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_follows_the_cpu(monkeypatch, run42):
    runs = [interp.train(d, None, TINY | {"train.device": d}, steps=10) for d in ("cpu", "cuda")]
    assert runs[1].history[-1]["train_loss"] == pytest.approx(
        runs[0].history[-1]["train_loss"], rel=1e-3
    )
    expected = interp.patch(run42).table.raw.tolist()
    monkeypatch.setenv("INTERP_DEVICE", "cuda")
    assert interp.patch(run42).table.raw.tolist() == pytest.approx(expected, abs=1e-3)


def test_the_torch_engine_gives_the_same_bits_on_any_number_of_threads(monkeypatch):
    network = random_network(positions="rotary")
    batch, step = random_batch(network.spec, 203), (torch.arange(203), torch.rand(203))
    engines = [
        TorchEngine(network.spec, flatten(network.spec, network.weights), batch, threads)
        for threads in (1, 1, 3)
    ]
    whole = engines[0].differentiate(*step)
    monkeypatch.setattr(autograd_engines, "_ACTIVATIONS_PER_TILE", 1)
    assert engines[1].tiles(203) > 3
    assert (
        engines[1].differentiate(*step) == engines[2].differentiate(*step) == pytest.approx(whole)
    )
    assert engines[1].gradient.equal(engines[2].gradient)
    torch.testing.assert_close(engines[1].gradient, engines[0].gradient)


@pytest.mark.slow
def test_a_run_on_the_first_version_of_the_torch_engine_resumes_and_forks_on_it(monkeypatch):
    settings = TINY | {"model.positions": "rotary", "train.save_every": 5}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(
            autograd_engines, "unedited_logits", lambda network, *batch: network(*batch)
        )
        whole = interp.train("whole", None, settings, steps=15)
        part = interp.train("part", None, settings, steps=10)
    record = json.loads((part.path / "run.json").read_text())
    del record["engine_version"]
    (part.path / "run.json").write_text(json.dumps(record))
    assert interp.train("new", None, settings, steps=15).digest() != whole.digest()
    # The fork's optimiser state has to be replayed.
    interp.train("fork", settings={"start.fork": "part@5"}, steps=10)
    for name in ("part", "fork"):
        assert interp.train(name, steps=15, resume=True).digest() == whole.digest()


def test_a_run_that_falls_to_the_slower_engine_names_the_setting(cli):
    setting = "model.d_mlp"
    flags = f"{TINY_FLAGS.replace('d_mlp=32', 'd_mlp=4100')} --steps 2"
    assert setting in cli(f"train --name a {flags} --engine auto").err
    assert "slower" not in cli(f"train --name b {flags} --engine torch").err
    cli(f"train --name c {flags} --engine cpu").refuses(setting)


def test_an_answer_with_nothing_to_read_is_left_to_the_torch_engine():
    spec = random_network(pad_token=0).spec
    batch = Batch(torch.tensor([[0, 0, 3]]), torch.tensor([[1]]), torch.tensor([[1]]))
    assert "only padding" in why_unsupported(spec, [batch])
    assert why_unsupported(spec.model_copy(update={"attention": "bidirectional"}), [batch]) is None


@pytest.mark.slow
def test_the_default_dtype_does_not_change_a_run_on_the_kernel():
    settings = TINY | {"train.engine": "auto"}
    expected = interp.train("single", None, settings, steps=10).history[-1]
    torch.set_default_dtype(torch.float64)
    try:
        found = interp.train("double", None, settings, steps=10).history[-1]
    finally:
        torch.set_default_dtype(torch.float32)
    assert found == pytest.approx(expected)


ODD_SPLITS = """
import torch
from interp.tasks.base import Task
from interp.tasks.data import Batch, Dataset
class Odd(Task):
    odd: str
    def build(self, rng):
        x, y = torch.ones(8, 3, 2), torch.zeros(8, 2, dtype=torch.long)
        test = {
            "shorter": Batch.of(x[:, :2], y[:, 0]),
            "several": Batch(x, y, y + 1),
            "tokens": Batch.of(y, y[:, 0]),
        }
        return Dataset({"test": test[self.odd], "train": Batch.of(x, y[:, 0])}, 2, 2, "train")
"""


@pytest.mark.parametrize(
    ("odd", "words"), [("shorter", "2 positions"), ("several", "several"), ("tokens", "vectors")]
)
def test_a_held_out_split_that_the_model_cannot_take_is_refused(odd, words):
    Path("odd.py").write_text(ODD_SPLITS)
    with pytest.raises(interp.UsageError, match=f"split 'test' has .*{words}"):
        interp.train("a", "odd.py:Odd", {"task.odd": odd, "model.kind": "mlp"}, steps=1)


@pytest.mark.slow
def test_the_kernel_answers_a_tasks_own_batch_as_the_network_does_or_refuses():
    network = random_network(d_mlp=32)
    engine = cpu_engine(network, random_batch(network.spec))
    inputs = torch.tensor([[-1, -1, 3, 4], [1, 2, -1, -1]])

    def scored_at(*positions, inputs=inputs):
        positions = torch.tensor(positions)[:, None]
        return Batch(inputs, torch.zeros_like(positions), positions)

    for batch in (scored_at(-1, -1), scored_at(1, 1)):
        torch.testing.assert_close(engine.predict(batch), network(batch.inputs, batch.positions))
    vectors = torch.ones(2, 4, 11)
    for batch in (
        scored_at(3, 4), scored_at(3, -3), scored_at(3, 1, 1), scored_at(3, 1, inputs=vectors)
    ):  # fmt: skip
        with pytest.raises(ValueError, match=r"outside|The batch has"):
            engine.predict(batch)


def test_a_watch_can_end_training_with_stop_iteration():
    rows = iter(range(2))
    with pytest.raises(StopIteration):
        interp.train("a", None, TINY, steps=30, watch=lambda row, end: next(rows))
    assert interp.train("a", resume=True).status == "complete"


def test_a_study_without_a_compiler_says_so_once(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    Path("s.toml").write_text("seeds = 2\ntrain.steps = 2\n")
    with pytest.warns(interp.InterpWarning, match="slower torch engine") as said:
        interp.run_study("s.toml", TINY | {"train.engine": "auto"}, workers=1)
    assert len(said) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error", interp.InterpWarning)
        interp.run_study("s.toml", TINY | {"name": "asked-for"}, workers=1)
