import numpy as np
import pytest
import torch
from planted import TINY, random_batch, random_network, same_files

import interp
from interp.models import devices
from interp.models.network import Network
from interp.models.weights import flatten
from interp.tasks.scoring import losses
from interp.training.compiler import NoKernel
from interp.training.cpu_engine import CpuEngine
from interp.training.engines import LensEngine, TorchEngine


def cpu_engine(network, batch):
    try:
        return CpuEngine(network.spec, flatten(network.spec, network.weights), batch)
    except NoKernel as error:
        if "no C++ compiler" in str(error):
            pytest.skip(str(error))
        raise


def drawn_architecture(seed):
    rng = np.random.default_rng(seed)
    sizes = {
        "heads": (1, 4),
        "d_model": (3, 70),
        "d_head": (1, 40),
        "context": (1, 9),
        "vocabulary": (2, 30),
    }
    return {key: int(rng.integers(*span)) for key, span in sizes.items()} | {
        "d_mlp": int(rng.integers(1, 300)) * (seed % 4 != 1),
        "outputs": 1 if seed % 5 == 2 else int(rng.integers(2, 40)),
        "norm": [None, "LN", "LN"][seed % 3],
        "input": "vectors" if seed % 4 == 3 else "tokens",
        "init_scale": 0.1,
    }


@pytest.mark.parametrize(
    "seed", [*range(5), *(pytest.param(s, marks=pytest.mark.slow) for s in range(5, 25))]
)
def test_every_engine_equals_transformer_lens(seed):
    for layers, attention, count in [
        (1, "causal", 210),
        (2, "causal", 67),
        (3, "bidirectional", 1),
        (3, "causal", 40),
    ]:
        network = random_network(
            seed, layers=layers, attention=attention, **drawn_architecture(seed)
        )
        batch, flat = random_batch(network.spec, count), flatten(network.spec, network.weights)
        chosen, importance = torch.arange(count).flip(0), torch.linspace(0.5, 2, count)
        reference = LensEngine(network.spec, flat, batch)
        expected = reference.differentiate(chosen, importance)
        for engine in (TorchEngine(network.spec, flat, batch), cpu_engine(network, batch)):
            assert engine.differentiate(chosen, importance) == pytest.approx(expected, rel=1e-4)
            assert (engine.gradient - reference.gradient).norm() < 1e-4 * reference.gradient.norm()
            assert torch.allclose(
                engine.predict(batch), reference.predict(batch), atol=1e-3, rtol=1e-3
            )


def test_the_mlp_kernel_equals_autograd():
    network = random_network(kind="mlp", layers=3, d_mlp=37)
    batch = random_batch(network.spec, 300)
    engines = (
        cpu_engine(network, batch),
        TorchEngine(network.spec, flatten(network.spec, network.weights), batch),
    )
    found = [engine.differentiate(torch.arange(300), torch.ones(300)) for engine in engines]
    assert found[0] == pytest.approx(found[1], rel=1e-5)
    assert (engines[0].gradient - engines[1].gradient).norm() < 1e-4 * engines[1].gradient.norm()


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
