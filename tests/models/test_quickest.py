"""A TransformerLens model runs on our pass where that computes the same, and else on its hooks."""

from types import SimpleNamespace

import pytest
import torch
from planted import random_batch, random_network, random_pairs

import interp
from interp import Edit
from interp.errors import NotApplicable
from interp.models.lens import AutoBackendModel, ConvertedModel, LensModel, to_lens

EDITS = [Edit("0.1", 0.5)]


def backend_of(wrapped, model, batch):
    """Whichever runs, the logits are those of the model's own hooks."""
    expected = LensModel(model).run(batch, EDITS).logits
    torch.testing.assert_close(wrapped.run(batch, EDITS).logits, expected, atol=1e-4, rtol=1e-3)
    return wrapped.name


def add_a_hook(model):
    model.add_hook("blocks.1.hook_mlp_out", lambda x, hook: x + (len(x) == 24))


def add_a_pytorch_hook(model):
    model.blocks[1].mlp.register_forward_hook(lambda module, given, x: x + (len(x) == 24))


def replace_a_method(model):
    forward = model.blocks[1].mlp.forward
    vars(model.blocks[1].mlp)["forward"] = lambda x, *rest, **named: (
        forward(x, *rest, **named) + (len(x) == 24)
    )


def replace_the_activation(model):
    """No unedited pass takes a neuron so far."""
    model.blocks[1].mlp.act_fn = lambda x: x.relu().clamp(max=100)


def ask_for_a_feature(model):
    model.cfg.output_logits_soft_cap = 500.0


def double_the_precision(model):
    model.to(torch.float64)


def test_a_plain_model_takes_our_pass():
    network = random_network()
    model = to_lens(network)
    assert backend_of(AutoBackendModel(model), model, random_batch(network.spec)) == "fast"


@pytest.mark.parametrize(
    "change",
    [
        add_a_hook,
        add_a_pytorch_hook,
        replace_a_method,
        replace_the_activation,
        ask_for_a_feature,
        double_the_precision,
    ],
)
def test_a_changed_model_keeps_to_its_hooks(change):
    """No check on random inputs finds the first four."""
    network = random_network()
    model = to_lens(network)
    change(model)
    assert backend_of(AutoBackendModel(model), model, random_batch(network.spec)) == "lens"


def test_a_result_says_which_backend_ran():
    network = random_network()
    model, pairs = to_lens(network), random_pairs(network)
    results = [interp.patch(model, pairs=pairs, backend=name) for name in ("auto", "lens")]
    add_a_hook(model)
    results.append(interp.patch(model, pairs=pairs))
    assert [result.method["backend"] for result in results] == ["fast", "lens", "lens"]


def test_a_hook_that_comes_between_passes_is_obeyed():
    network = random_network()
    model, batch = to_lens(network), random_batch(network.spec)
    wrapped = AutoBackendModel(model)
    assert backend_of(wrapped, model, batch) == "fast"
    add_a_hook(model)
    assert backend_of(wrapped, model, batch) == "lens"


def test_a_model_that_departs_only_on_long_inputs_goes_back_to_its_hooks():
    network = random_network(context=20, positions="rotary")
    model, batch = to_lens(network), random_batch(network.spec)
    if not hasattr(model.blocks[0].attn, "rotary_cos"):
        pytest.skip("TransformerLens 4 keeps its rotary tables elsewhere")
    model.blocks[0].attn.rotary_cos[14:] = 0
    wrapped = AutoBackendModel(model)
    assert wrapped.name == "fast"
    assert backend_of(wrapped, model, batch) == "lens"


def test_a_patched_class_and_a_global_hook_keep_a_model_to_its_hooks(monkeypatch):
    network = random_network()
    model, batch = to_lens(network), random_batch(network.spec)
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert backend_of(AutoBackendModel(model), model, batch) == "lens"
    monkeypatch.setattr(type(model.blocks[0].attn), "helper", lambda self: None, raising=False)
    assert backend_of(AutoBackendModel(model), model, batch) == "lens"


def test_padding_on_the_left_is_masked_as_transformerlens_masks_it():
    network = random_network(vocabulary=5000)
    model, batch = to_lens(network), random_batch(network.spec)
    if LensModel(model).lens.is_bridge:
        pytest.skip("TransformerLens 4 takes a tokenizer only as it is built")
    model.tokenizer = SimpleNamespace(padding_side="left", pad_token_id=0, bos_token_id=1)
    wrapped = AutoBackendModel(model)
    assert backend_of(wrapped, model, batch) == "fast"
    batch.inputs[:, :3] = 0
    assert backend_of(wrapped, model, batch) == "lens"
    with pytest.raises(NotApplicable, match="computes something else"):
        ConvertedModel(model).run(batch)


@pytest.mark.parametrize("kind", [AutoBackendModel, ConvertedModel])
@pytest.mark.parametrize(
    "change",
    [
        lambda weight: weight.data[0].zero_(),
        lambda weight: weight.data.copy_(weight.data.flip(-1)),
        lambda weight: setattr(weight, "data", 2 * weight.data),
    ],
    ids=["zeroed", "permuted", "replaced"],
)
def test_weights_that_change_between_passes_are_followed(kind, change):
    network = random_network()
    model, batch = to_lens(network), random_batch(network.spec)
    wrapped = kind(model)
    wrapped.run(batch)
    change(next(model.blocks[0].attn.parameters()))
    assert backend_of(wrapped, model, batch) == "fast"
    change(next(model.parameters()))
    (found,), (expected,) = (one.run_each(batch, [EDITS]) for one in (wrapped, LensModel(model)))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


def test_a_setting_that_changes_between_passes_is_obeyed():
    network = random_network()
    model, batch = to_lens(network), random_batch(network.spec)
    wrapped = AutoBackendModel(model)
    assert backend_of(wrapped, model, batch) == "fast"
    ask_for_a_feature(model)
    assert backend_of(wrapped, model, batch) == "lens"
