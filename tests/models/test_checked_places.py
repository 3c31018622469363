"""A place on someone else's model is what its name says, or is refused with the reason."""

from pathlib import Path

import hugging
import pytest
import torch
from planted import random_batch, random_network

import interp
from interp import Batch, Edit, NotApplicable, Site
from interp.models.lens import LensModel, to_lens

TOKENS = torch.randint(len(hugging.WORDS), (6, 7), generator=torch.Generator().manual_seed(0))
BATCH = Batch.of(TOKENS, TOKENS[:, 0])
POST_NORM = {"do_layer_norm_before": False, "word_embed_proj_dim": 16}


def through_hooks(kind, **changes):
    made = hugging.model(kind, **changes).requires_grad_(False)
    made.save_pretrained(Path(kind))
    return made, interp.pretrained(kind).load(backend="lens").model


def patched(model, *places):
    """A pass in which each example has the places' values from the next one."""
    edits = [Edit(place, lambda value: value.roll(1, 0)) for place in places]
    return model.run(BATCH, edits, keep=["0.*"])


@pytest.mark.slow
def test_a_head_of_latent_attention_is_its_slice_of_the_output_projection():
    made, model = through_hooks("deepseek_v3")
    projection = made.model.layers[0].self_attn.o_proj
    projection.weight[:, 6:12] = 0
    found = model.run(BATCH, [Edit("0.1", 0.0)]).logits[:, 0]
    assert model.shape.d_head == 6
    assert torch.allclose(found, made(TOKENS).logits[:, -1], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["olmo2", "qwen3", "gemma2", "deepseek_v3", "gptj", "opt"])
def test_patching_what_a_head_reads_equals_patching_its_output(kind):
    """Heads 0 and 1 share keys and values in the first three kinds."""
    _, model = through_hooks(kind)
    own, expected = model.run(BATCH, keep=["0.*"]), patched(model, "0.1")
    assert not torch.allclose(own.logits, expected.logits, atol=1e-2)
    for places in (("0.1.q", "0.1.k", "0.1.v"), ("0.1.pattern", "0.1.v")):
        found = patched(model, *places)
        assert torch.allclose(found["0.*"], expected["0.*"], atol=1e-4)
        assert torch.allclose(found.logits, expected.logits, atol=1e-3)


def test_shared_keys_in_two_layers_at_once_equal_our_own_pass():
    network = random_network(heads=4, kv_heads=2)
    batch = random_batch(network.spec)
    edits = [Edit("0.1.k", 0.5), Edit("0.2.v@1", 0.0), Edit("1.3.k", lambda keys: keys.roll(1, 0))]
    found = LensModel(to_lens(network)).run(batch, edits, keep=["1.*.pattern"])
    expected = network.trace(batch.inputs, batch.positions, edits, [Site.parse("1.*.pattern")])
    assert torch.allclose(found.logits, expected.logits, atol=1e-4)
    assert torch.allclose(found["1.*.pattern"], expected["1.*.pattern"], atol=1e-4)


@pytest.mark.slow
def test_the_neurons_are_counted_on_the_model_and_experts_have_none():
    assert through_hooks("opt")[1].shape.d_mlp == 48
    _, model = through_hooks("mixtral")
    with pytest.raises(NotApplicable, match="mlp0.n.* not its neurons"):
        model.run(BATCH, [Edit("mlp0.n3", 0.0)])
    assert not torch.allclose(model.run(BATCH, [Edit("mlp0", 0.0)]).logits, model.run(BATCH).logits)


def mix_the_heads(hook):
    """The model's own code, which follows the hook."""
    call = hook._call_impl
    hook._call_impl = lambda value: call(value).roll(1, 2)


def ignore_the_edits(hook):
    call = hook._call_impl
    hook._call_impl = lambda value: (call(value.clone()), value)[1]


def square_what_follows(hook):
    call = hook._call_impl
    hook._call_impl = lambda value: call(value).square()


@pytest.mark.parametrize(
    ("place", "rewire", "reason"),
    [
        ("0.1.v", mix_the_heads, "changes other heads"),
        ("0.1", ignore_the_edits, "ignores edits"),
        ("0.1", square_what_follows, "don't add up"),
        ("mlp0.n3", square_what_follows, "don't add up"),
        ("resid1", ignore_the_edits, "other input's logits"),
    ],
)
def test_a_hook_that_is_not_what_its_name_says_is_refused(place, rewire, reason):
    network = random_network()
    model, batch = to_lens(network), random_batch(network.spec)
    # With this feature in its config, our own pass can't serve in the hook's place.
    model.cfg.output_logits_soft_cap = 500.0
    LensModel(model).run(batch, [Edit(place, 0.0)])
    rewire(model.hook_dict[Site.parse(place).hook(2)])
    with pytest.raises(NotApplicable, match=reason):
        LensModel(model).run(batch, [Edit(place, 0.0)])


@pytest.mark.slow
def test_the_direct_path_has_the_gains_that_gemma_applies():
    made, model = through_hooks("gemma2")
    layer = made.model.layers[1]
    gains = (1 + layer.post_attention_layernorm.weight) * (1 + made.model.norm.weight)
    expected = layer.self_attn.o_proj.weight.T.reshape(4, 8, 32) * gains
    assert torch.allclose(model.direct_path(1).writes, expected, atol=1e-3)


@pytest.mark.slow
def test_a_model_with_norms_after_its_blocks_has_attention_and_no_ov_circuit():
    through_hooks("opt", **POST_NORM)
    result = interp.fingerprint("opt", data=BATCH, layer=0, permutations=20)
    is_defined = {(row["circuit"], row["rho"] is not None) for row in result.where(feature="value")}
    assert is_defined == {("qk", True), ("ov", False)}
    assert any("no direct path" in note for note in result.notes)


@pytest.mark.parametrize("as_lens", [False, True])
@pytest.mark.parametrize("probe", [interp.ablate, interp.logit_lens, interp.sharpness])
def test_logits_that_are_not_numbers_give_no_figure(probe, as_lens):
    network = random_network()
    network.weights["blocks.1.mlp.W_out"][0, 0] = torch.nan
    with pytest.raises(NotApplicable, match="not numbers"):
        probe(to_lens(network) if as_lens else network, data=random_batch(network.spec))
