import sys
import types
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from planted import TINY, column, random_batch, random_network
from safetensors.torch import save_file

import interp
from interp.models.lens import to_lens
from interp.models.weights.folding import folded
from interp.tasks.data import Batch

pytestmark = pytest.mark.filterwarnings("ignore:Nothing checks")
RELU = {"model.activation": "relu"}


def same_logits(run, network, step=None):
    batch = random_batch(network.spec)
    return torch.allclose(
        run.network(step)(batch.inputs, batch.positions),
        network(batch.inputs, batch.positions),
        atol=1e-5,
    )


@pytest.mark.parametrize(
    "wrap",
    [
        lambda w: w,
        lambda w: {
            "model_state_dict": w,
            "optimizer": {"state": {0: {"exp_avg": torch.ones(2)}}},
            "loss": np.float64(1),
        },
        lambda w: {"state_dict": {f"module.{k}": t.double() for k, t in w.items()}},
        lambda w: w | {"blocks.0.attn.mask": torch.ones(6, 6), "x_embed": torch.ones(3)},
    ],
)
def test_state_dicts_as_people_save_them(wrap):
    network = random_network()
    torch.save(wrap(network.weights), "model.pth")
    assert same_logits(interp.import_run("model.pth", "mine", None, RELU), network)


def test_tensors_saved_on_a_gpu(monkeypatch):
    network = random_network()
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        torch.save(network.weights, "model.pt")
    assert b"cuda:0" in Path("model.pt").read_bytes()
    assert same_logits(interp.import_run("model.pt", "mine", None, RELU), network)


def test_the_early_grokking_layout():
    network, early = random_network(norm=None, layers=1, outputs=11), {}
    for name, tensor in network.weights.items():
        if ".attn.b_" in name or name.endswith("b_U"):
            tensor.zero_()
        elif name.endswith("W_O"):
            early[name] = tensor.flatten(0, 1).T
        else:
            early[name] = (
                tensor.mT if name.endswith(("_E", "_Q", "_K", "_V", "W_in", "W_out")) else tensor
            )
    torch.save({"model": early, "epoch": 400}, "model.pth")
    assert same_logits(interp.import_run("model.pth", "mine", None, RELU), network, 400)


def test_the_native_layout_needs_its_head_count(cli):
    network, native = random_network(), {}
    for name, tensor in network.weights.items():
        parent, _, leaf = name.rpartition(".")
        module = parent if "embed" in parent or "ln" in parent else f"{parent}.{leaf[2:].lower()}"
        if leaf in ("W_Q", "W_K", "W_V"):
            tensor = tensor.transpose(0, 1).flatten(1)
        tensor = (
            tensor.flatten()
            if leaf[0] != "W"
            else tensor
            if leaf in ("W_E", "W_pos")
            else tensor.flatten(0, -2).T
        )
        native[f"{module}.{'bias' if leaf[0] == 'b' else 'weight'}"] = tensor.contiguous()
    save_file(native, "model.safetensors")
    cli("import model.safetensors --name mine").refuses("model.heads")
    assert same_logits(
        interp.import_run("model.safetensors", "mine", None, RELU | {"model.heads": "2"}), network
    )


def test_a_folder_is_a_series_in_numeric_order():
    Path("saved").mkdir()
    for step in (2, 10, 100):
        torch.save(random_network(step).weights, f"saved/l2_{step}_v1.pt")
    torch.save({"state": {}}, "saved/optimizer_100.pt")
    run = interp.import_run("saved", "mine", None, RELU)
    assert run.steps == [2, 10, 100]
    assert all(same_logits(run, random_network(step), step) for step in run.steps)
    Path("saved/l2_10_v1.pt").write_bytes(Path("saved/l2_10_v1.pt").read_bytes()[:900])
    with pytest.raises(interp.DamagedFile, match="l2_10_v1"):
        interp.import_run("saved", "mine", overwrite=True)
    assert interp.load("mine").steps == [2, 10, 100]
    assert [path.name for path in Path("checkpoints").iterdir()] == ["mine"]


@pytest.mark.filterwarnings("ignore::interp.InterpWarning")
@pytest.mark.parametrize("old_module", [False, True])
def test_the_grokking_demos_file(monkeypatch, old_module):
    from transformer_lens import HookedTransformerConfig

    config = HookedTransformerConfig(
        n_layers=1,
        d_model=16,
        n_ctx=3,
        d_head=8,
        d_vocab=8,
        act_fn="gelu",
        normalization_type=None,
        device="cpu",
    )
    if old_module:
        module = types.ModuleType("transformer_lens.HookedTransformerConfig")
        module.HookedTransformerConfig = type(
            "HookedTransformerConfig", (), {"__module__": module.__name__}
        )
        monkeypatch.setitem(sys.modules, module.__name__, module)
        config, attributes = module.HookedTransformerConfig(), vars(config)
        vars(config).update(attributes)
    models = [
        random_network(
            i, vocabulary=8, outputs=7, context=3, layers=1, norm=None, activation="gelu"
        )
        for i in (0, 1)
    ]
    indices = torch.randperm(49)
    content = {
        "model": models[1].weights,
        "config": config,
        "checkpoints": [m.weights for m in models],
        "checkpoint_epochs": [9, 19],
    }
    content |= {
        "train_losses": [2.0] * 20,
        "test_losses": [3.0] * 20,
        "train_indices": indices[:15],
        "test_indices": indices[15:],
    }
    torch.save(content, "demo.pth")
    run = interp.import_run("demo.pth", "mine")
    assert run.steps == [9, 19] and same_logits(run, models[0], 9)
    assert run.metrics.test_loss.tolist() == [3.0] * 20
    assert torch.equal(run.data("train").inputs[:, :2] @ torch.tensor([7, 1]), indices[:15])


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_pickled_code_is_never_run(cli):
    torch.save({"model": random_network().weights, "extra": Trap()}, "model.pt")
    assert cli("import model.pt --name mine --set model.activation=relu").status == 0
    torch.save(Trap(), "alone.pt")
    cli("import alone.pt --name other").refuses("pickled", "state_dict")
    assert not Path("ran").exists() and not Path("checkpoints/other").exists()


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"blocks.1.attn.W_V": None}, "blocks.1.attn.W_V"),
        ({"blocks.0.mlp.W_gate": torch.ones(2)}, "W_gate"),
        ({"blocks.0.attn.b_Q": None}, "b_Q"),
        ({"unembed.b_U": torch.full((5,), torch.nan)}, "not numbers"),
    ],
)
def test_missing_and_foreign_tensors_are_errors(cli, change, word):
    torch.save(
        {k: t for k, t in (random_network().weights | change).items() if t is not None}, "model.pt"
    )
    cli("import model.pt --name mine").refuses(word)


@pytest.mark.slow
@pytest.mark.parametrize(
    "truth",
    [
        {"norm": "LNPre"},
        {"attention": "bidirectional", "pad_token": 0},
        {"activation": "gelu"},
        {"attn_scale": 1.0},
        {"attention": "bidirectional", "readout": 0},
    ],
    ids=str,
)
def test_a_wrong_reading_gives_way_to_the_right_one(truth):
    network = random_network(init_scale=0.3, **truth)
    inputs = random_batch(network.spec, 400).inputs
    inputs[::2, 3:5] = 0
    positions = torch.full((400, 1), network.spec.readout % 6)
    network.weights["unembed.b_U"] -= network(inputs, positions).mean((0, 1))
    answers = network(inputs, positions)[:, 0].argmax(1)
    rows = [{"tokens": x, "answer": y} for x, y in zip(inputs, answers, strict=True)]
    torch.save(network.weights, "model.pt")
    stated = {} if "activation" in truth else RELU
    with pytest.warns(
        interp.InterpWarning, match="Another reading does better: accuracy 100"
    ) as caught:
        run = interp.import_run("model.pt", "found", None, stated, data=rows)
    assert same_logits(run, network) and run.record["fit"]["accuracy"] == 1
    assert all(
        f"--set model.{key}={value}" in str(caught[0].message) for key, value in truth.items()
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error", interp.InterpWarning)
        run = interp.import_run(
            "model.pt", "right", None, {"model": {"activation": "relu"} | truth}, data=rows
        )
    assert same_logits(run, network) and run.record["fit"]["accuracy"] == 1


@pytest.mark.slow
def test_folding_by_transformer_lens_is_recognised(run42):
    model = run42.model()
    weights = model.fold_layer_norm(dict(model.state_dict()))
    torch.save({name: w for name, w in weights.items() if "ln" not in name}, "model.pt")
    run = interp.import_run("model.pt", "mine", "max-parity")
    assert run.spec.norm == "LNPre" and run.record["fit"]["accuracy"] == 1
    assert "train" not in run.dataset.splits


@pytest.mark.slow
@pytest.mark.parametrize("family", ["vectors", "mlp", "boolean"])
def test_export_then_import_is_the_same_model(families, family):
    run = families[family]
    assert (
        interp.import_run(interp.export(run, "model.safetensors"), "again").spec.shapes()
        == run.spec.shapes()
    )
    assert same_logits(interp.load("again"), run.network())


def test_a_recorder_saves_an_own_loop():
    recorder = interp.Recorder(
        "mine", "max-parity", {k: v for k, v in TINY.items() if k.startswith("task")}
    )
    network = random_network(vocabulary=13, context=4, outputs=2)
    for step in (0, 5):
        recorder.save(step, to_lens(folded(network)), mine=step / 2)
    assert recorder.run.metrics.mine.tolist() == [0, 2.5] and same_logits(recorder.run, network)
    assert len(interp.heads("mine@all").rows) == 8
    assert isinstance(recorder.dataset.splits["train"], Batch)


@pytest.mark.slow
def test_the_published_palindrome_table(reference):
    with warnings.catch_warnings():
        warnings.simplefilter("error", interp.InterpWarning)
        run = interp.import_run(
            reference / "palindromes.pt", "pal", data=reference / "palindromes.csv"
        )
    for options, expected in [
        ({"mode": "mean"}, [0.614, 6.642, 0.299, 6.815]),
        ({"mode": "zero", "fold": True}, [1.672, 3.477, 2.847, 7.274]),
        ({"mode": "zero"}, [1.459, 2.762, 2.968, 7.066]),
    ]:
        result = interp.ablate(run, **options)
        assert column(result, "ablated") == pytest.approx(expected, abs=0.01)
        assert result.rows[0]["baseline"] == pytest.approx(7.489, abs=0.01)


@pytest.mark.parametrize("gated", [False, True])
def test_the_activation_is_asked_for_unless_the_data_decides_it(gated):
    network = random_network(gated=gated)
    torch.save(network.weights, "model.pt")
    batch = random_batch(network.spec)
    rows = [{"tokens": x, "answer": y} for x, y in zip(batch.inputs, batch.answers, strict=True)]
    for data in (None, rows):
        with pytest.raises(interp.UsageError, match="--set model.activation="):
            interp.import_run("model.pt", "mine", data=data)
    assert not Path("checkpoints/mine").exists()


@pytest.mark.slow
def test_a_trained_models_data_decides_its_activation(run42):
    torch.save(run42.weights(), "model.pt")
    run = interp.import_run("model.pt", "mine", "max-parity")
    stated = {"setting": "model.activation", "value": "relu", "from": "the data"}
    assert stated in run.record["assumptions"]
    with pytest.warns(interp.InterpWarning, match="again with --overwrite .*activation=relu"):
        wrong = interp.import_run("model.pt", "wrong", "max-parity", {"model.activation": "gelu"})
    assert wrong.spec.activation == "gelu"
