"""Our models against TransformerLens. These run on versions 3 and 4."""

import json
from importlib.metadata import version

import pytest
import torch
from planted import TINY, column, random_batch, random_network, random_pairs
from safetensors import safe_open
from safetensors.torch import load_file

import interp
from interp.models.lens import LensAdapter, LensModel, to_lens
from interp.models.weights.state_dict import flatten
from interp.tasks.data import Batch
from interp.training.engines import LensEngine, TorchEngine

BACKENDS = ("fast", "lens")
KINDS = [
    {},
    {"layers": 1, "heads": 1, "d_mlp": 0},
    {"layers": 3, "norm": None, "activation": "gelu", "attention": "bidirectional"},
    {"norm": "LNPre", "attn_scale": 1.0, "d_head": 3, "activation": "gelu_new"},
    {"norm": "RMS", "activation": "silu"},
    {"pad_token": 2, "attention": "bidirectional"},
    {"positions": "rotary", "norm": "RMS", "gated": True, "activation": "silu", "kv_heads": 1},
    {"positions": "rotary", "rotary_dim": 4, "rotary_base": 50, "parallel": True},
    {"positions": "rotary", "rotary_pairs": "adjacent", "heads": 4, "kv_heads": 2, "d_mlp": 0},
    {"gated": True, "parallel": True, "norm": "RMSPre", "attn_scale": 2.0},
    {"input": "vectors", "outputs": 1},
]


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_logits_gradients_and_conversion_agree(kind):
    network = random_network(**kind)
    batch, lens = random_batch(network.spec), LensAdapter(to_lens(network))
    expected = network(batch.inputs, batch.positions)
    torch.testing.assert_close(
        lens.logits(batch.inputs, batch.positions), expected, atol=1e-4, rtol=1e-4
    )
    torch.testing.assert_close(
        LensModel(lens.model).network()(batch.inputs, batch.positions),
        expected,
        atol=1e-4,
        rtol=1e-4,
    )
    flat = flatten(network.spec, network.weights)
    ours, theirs = (engine(network.spec, flat, batch) for engine in (TorchEngine, LensEngine))
    found = [engine.differentiate(torch.arange(24), torch.ones(24)) for engine in (ours, theirs)]
    assert found[0] == pytest.approx(found[1], rel=1e-4)
    assert (ours.gradient - theirs.gradient).norm() < 1e-4 * theirs.gradient.norm()


def test_loading_into_another_model_gives_the_saved_logits():
    network, lens = random_network(0), LensAdapter(to_lens(random_network(1)))
    batch = random_batch(network.spec)
    expected = network(batch.inputs, batch.positions)
    assert not torch.allclose(lens.logits(batch.inputs, batch.positions), expected, atol=1e-2)
    lens.load(network)
    assert torch.allclose(lens.logits(batch.inputs, batch.positions), expected, atol=1e-4)


@pytest.mark.parametrize("site", [*"zqkv", "resid_pre", "resid_post", "attn_out", "mlp_out"])
def test_every_site_changes_the_logits_alike_in_both_backends(site):
    network = random_network()
    pairs = random_pairs(network)
    options = {"pairs": pairs, "site": site, "by_position": site in ("z", "resid_pre", "mlp_out")}
    fast, lens = (column(interp.patch(network, **options, backend=b), "raw") for b in BACKENDS)
    assert fast == pytest.approx(lens, abs=1e-4)
    assert max(map(abs, fast)) > 1e-3


@pytest.mark.parametrize("attention", ["causal", "bidirectional"])
@pytest.mark.parametrize("mode", ["resample", "mean", "zero"])
def test_rows_of_different_lengths(attention, mode):
    network = random_network(attention=attention)
    rows = [{"tokens": [1, 2, 3, 4, 5][:n], "answer": n % 3} for n in (2, 5, 3, 4)]
    fast, lens = (interp.ablate(network, data=rows, mode=mode, backend=b) for b in BACKENDS)
    assert column(fast, "ablated") == pytest.approx(column(lens, "ablated"), abs=1e-4)
    alone = [interp.ablate(network, data=[row], mode="zero").rows[0]["baseline"] for row in rows]
    assert fast.rows[0]["baseline"] == pytest.approx(sum(alone) / 4, abs=1e-5)


@pytest.mark.parametrize("failure", [None, RuntimeError, KeyboardInterrupt])
def test_the_users_model_is_left_as_it_was(failure):
    network = random_network()
    model, batch, calls = to_lens(network), random_batch(network.spec), []

    def own_hook(activation, hook):
        calls.append(1)
        if failure and len(calls) == 3:
            raise failure

    model.add_hook("blocks.1.attn.hook_z", own_hook)
    model.train()
    before = model(batch.inputs)
    if failure:
        with pytest.raises(failure):
            interp.ablate(model, data=batch, mode="zero")
    else:
        interp.ablate(model, data=batch, mode="zero")
    calls[:] = [1] * 10
    assert model.training
    assert torch.equal(model(batch.inputs), before)
    assert len(calls) == 11


def test_a_model_with_its_own_edits_is_not_silently_converted():
    network = random_network()
    model = to_lens(network)
    model.add_hook("blocks.0.attn.hook_z", lambda z, hook: 0 * z)
    with pytest.raises(interp.NotApplicable, match="computes something else"):
        interp.attribute(model, data=random_batch(network.spec))


@pytest.mark.slow
def test_weight_level_probes_take_a_lens_model(run42):
    model, own = run42.model(), {"data": run42.data("adversarial")[:64]}
    for probe, figure, options in [
        (interp.path_patch, "raw", {"pairs": run42.pairs()[:32], "receiver": "1.0"}),
        (
            interp.circuit,
            "faithfulness",
            {"pairs": run42.pairs()[:16], "controls": 1, "search": "gradients"},
        ),
        (interp.attribute, "direct", own),
        (interp.logit_lens, "logit_diff", own),
        (interp.decode, "score", own | {"feature": "label"}),
        (interp.heads, "accuracy_drop", own | {"pairs": run42.pairs()[:32]}),
    ]:
        expected = column(probe(run42, **options), figure)
        assert column(probe(model, **options), figure) == pytest.approx(expected, abs=2e-3)
    fast, lens = (interp.fingerprint(run42, backend=name) for name in BACKENDS)
    assert column(fast, "rho") == pytest.approx(column(lens, "rho"), abs=1e-6)
    assert interp.diff(run42.model(256), model, **own).notes


@pytest.mark.parametrize("kind", KINDS[:-1], ids=str)
def test_attention_scores_are_scores_in_every_layer(kind):
    """Version 4 calls their hook with the pattern. These are sharp enough for that to underflow."""
    network = random_network(**kind | {"init_scale": 1.0})
    data = random_batch(network.spec, 64)
    fast, lens = (interp.fingerprint(network, data=data, backend=b) for b in BACKENDS)
    assert column(lens, "rho", circuit="qk") == pytest.approx(column(fast, "rho", circuit="qk"))


def test_training_on_the_lens_engine_follows_the_torch_engine():
    runs = [interp.train(e, None, TINY | {"train.engine": e}, steps=10) for e in ("torch", "lens")]
    assert [run.record["engine"] for run in runs] == ["torch", "lens"]
    assert runs[0].history[-1]["train_loss"] == pytest.approx(
        runs[1].history[-1]["train_loss"], rel=1e-3
    )


def test_a_models_own_state_dict_imports_to_the_same_logits():
    """On version 4 this is the native layout."""
    network = random_network()
    batch = random_batch(network.spec)
    torch.save(to_lens(network).state_dict(), "model.pt")
    with pytest.warns(interp.InterpWarning, match="Nothing checks"):
        run = interp.import_run(
            "model.pt", "mine", settings={"model.heads": 2, "model.activation": "relu"}
        )
    assert torch.allclose(
        run.network()(batch.inputs, batch.positions),
        network(batch.inputs, batch.positions),
        atol=1e-5,
    )


def test_probes_equal_hand_written_hooks_on_the_exported_model(run42):
    library = pytest.importorskip("transformer_lens")
    if not version("transformer-lens").startswith("3."):
        pytest.skip("TransformerLens 4 has no HookedTransformer")
    interp.export(run42, "model.safetensors")
    with safe_open("model.safetensors", "pt") as file:
        config = library.HookedTransformerConfig(
            **json.loads(file.metadata()["config"]), device="cpu"
        )
    model = library.HookedTransformer(config).requires_grad_(False)
    model.load_state_dict(load_file("model.safetensors"))
    pairs, site = run42.pairs("rule"), "blocks.0.attn.hook_z"

    def metric(inputs, replacement=None):
        def hook(z, hook):
            z[:, :, 1] = replacement[:, :, 1]

        logits = model.run_with_hooks(
            inputs, fwd_hooks=[] if replacement is None else [(site, hook)]
        )[:, -1]
        rows = torch.arange(len(logits))
        return (logits[rows, pairs.answer] - logits[rows, pairs.wrong]).mean().item()

    clean_z, corrupt_z = (model.run_with_cache(x)[1][site] for x in (pairs.clean, pairs.corrupt))
    clean, corrupt = metric(pairs.clean), metric(pairs.corrupt)
    raw = [metric(pairs.corrupt, clean_z) - corrupt, clean - metric(pairs.clean, corrupt_z)]
    result = interp.patch(run42, layer=0, head=1)
    assert column(result, "raw") == pytest.approx(raw, abs=1e-4)
    assert column(result, "effect") == pytest.approx([r / (clean - corrupt) for r in raw], abs=1e-4)
    for mode, z in (("zero", 0 * clean_z), ("mean", clean_z.mean(0, keepdim=True))):
        found = interp.ablate(
            run42, layer=0, head=1, mode=mode, data=Batch.of(pairs.clean, pairs.answer)
        )
        assert found.rows[0]["ablated"] == pytest.approx(metric(pairs.clean, z), abs=1e-4)
    # With two answers among them, each example is the other's source example.
    chosen = torch.stack([pairs.answer.argmin(), pairs.answer.argmax()])
    two = pairs = pairs[chosen]
    found = interp.ablate(run42, layer=0, head=1, data=Batch.of(two.clean, two.answer))
    assert found.rows[0]["ablated"] == pytest.approx(
        metric(two.clean, clean_z[chosen].flip(0)), abs=1e-4
    )
