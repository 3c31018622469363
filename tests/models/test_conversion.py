"""Models that TransformerLens itself built: converted rightly, or refused by name."""

from importlib.metadata import version

import pytest
import torch
from planted import column

import interp
from interp.models.lens import LensModel

library = pytest.importorskip("transformer_lens")
pytestmark = pytest.mark.skipif(version("transformer-lens") >= "4", reason="needs version 3")

PAIRS = [{"clean": [1, 2, 3, 4, 5], "corrupt": [1, 7, 9, 4, 5], "answer": 1, "wrong": 2}]


def built(**settings):
    sizes = {
        "n_layers": 2,
        "d_model": 16,
        "d_head": 4,
        "n_ctx": 24,
        "d_vocab": 12,
        "act_fn": "gelu",
    }
    config = library.HookedTransformerConfig(**sizes | settings, device="cpu", seed=0)
    model = library.HookedTransformer(config).requires_grad_(False)
    for weight in model.parameters():
        weight += 0.2 * torch.randn_like(weight)
    return model


def rows(length):
    tokens = torch.randint(12, (8, length), generator=torch.Generator().manual_seed(0))
    return tokens, [{"tokens": row, "answer": 1, "wrong": 2} for row in tokens.tolist()]


def margin(model, tokens):
    logits = model(tokens)[:, -1].float()
    return float((logits[:, 1] - logits[:, 2]).mean())


@pytest.mark.parametrize(
    "settings",
    [
        {"positional_embedding_type": "rotary", "rotary_dim": 2, "parallel_attn_mlp": True},
        {"positional_embedding_type": "rotary", "rotary_adjacent_pairs": True, "rotary_base": 100},
        {"normalization_type": "RMS", "gated_mlp": True, "act_fn": "silu", "n_key_value_heads": 2},
        {"normalization_type": "RMS", "final_rms": True, "use_attn_scale": False},
        {"use_attn_result": True, "use_split_qkv_input": True, "use_hook_mlp_in": True},
    ],
    ids=str,
)
def test_attributions_sum_to_the_models_own_logit_difference(settings):
    model, (tokens, data) = built(**settings), rows(22)
    direct = column(interp.attribute(model, data=data), "direct")
    assert sum(direct) == pytest.approx(margin(model, tokens), abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        (
            {"use_local_attn": True, "window_size": 12, "attn_types": ["local"] * 2},
            "use_local_attn",
        ),
        ({"positional_embedding_type": "alibi"}, "positional_embedding_type"),
        ({"positional_embedding_type": "shortformer"}, "positional_embedding_type"),
        ({"attn_scores_soft_cap": 500.0}, "attn_scores_soft_cap"),
        ({"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ({"final_rms": True}, "final_rms"),
        ({"original_architecture": "Olmo2ForCausalLM"}, "original_architecture"),
    ],
    ids=str,
)
def test_a_feature_that_we_lack_is_refused_by_name_and_hooks_still_serve(settings, field):
    model, (tokens, data) = built(**settings), rows(22)
    with pytest.raises(interp.NotApplicable, match=field):
        interp.attribute(model, data=data)
    baseline = interp.ablate(model, data=data).rows[0]["baseline"]
    assert baseline == pytest.approx(margin(model, tokens), abs=1e-4)


def test_a_field_that_we_do_not_know_is_refused_unless_it_has_its_default(monkeypatch):
    from interp.models.lens import config

    monkeypatch.setattr(config, "_HARMLESS", config._HARMLESS - {"use_attn_result"})
    assert LensModel(built()).network()
    with pytest.raises(interp.NotApplicable, match="use_attn_result=True"):
        LensModel(built(use_attn_result=True)).network()


def test_the_check_is_on_inputs_as_long_as_the_data():
    """This window is in a hook, so the config doesn't show it."""
    model = built()
    model.add_hook("blocks.0.attn.hook_pattern", lambda pattern, hook: pattern.triu(-14))
    tokens, data = rows(14)
    direct = column(interp.attribute(model, data=data), "direct")
    assert sum(direct) == pytest.approx(margin(model, tokens), abs=1e-3)
    for probe in (interp.attribute, interp.logit_lens, interp.sharpness):
        with pytest.raises(interp.NotApplicable, match="inputs of 22 tokens"):
            probe(model, data=rows(22)[1])
    with pytest.raises(interp.NotApplicable, match="inputs of 22 tokens"):
        interp.ablate(model, data=rows(22)[1], backend="fast")


def test_a_hook_that_random_inputs_would_miss_is_found_on_the_data():
    model, data = built(), rows(6)[1]
    plain = interp.attribute(model, data=data)
    model.add_hook("blocks.1.hook_mlp_out", lambda x, hook: None)
    watched = interp.attribute(model, data=data)
    assert watched.rows == plain.rows and watched.method != plain.method

    def steer(x, hook):
        x[:, 5, 0] += 1

    model.add_hook("blocks.1.hook_mlp_out", steer)
    for options in ({}, {"backend": "fast"}):
        with pytest.raises(interp.NotApplicable, match="hooks of its own"):
            (interp.ablate if options else interp.attribute)(model, data=data, **options)


def test_the_method_tells_configs_apart_and_ignores_compiling():
    models = (built(), torch.compile(built(), backend="eager"), built(act_fn="relu"))
    plain, compiled, other = (interp.ablate(model, data=rows(6)[1]).method for model in models)
    assert plain == compiled != other


@pytest.mark.slow
@pytest.mark.parametrize("kind", [torch.bfloat16, torch.float16, "compiled"], ids=str)
@pytest.mark.parametrize("positions", ["standard", "rotary"])
def test_half_precision_and_compiled_models(kind, positions):
    plain, model = (built(positional_embedding_type=positions) for _ in range(2))
    model = torch.compile(model, backend="eager") if kind == "compiled" else model.to(kind)
    data = rows(6)[1]
    model(rows(6)[0])
    for probe, figure in ((interp.attribute, "direct"), (interp.ablate, "ablated")):
        expected = column(probe(plain, data=data), figure)
        assert column(probe(model, data=data), figure) == pytest.approx(expected, abs=0.06)
    assert kind == "compiled" or next(model.parameters()).dtype == kind


@pytest.mark.parametrize("site", ["k", "v"])
def test_a_shared_key_is_patched_for_one_head_only(site):
    """Heads 2 and 3 share the second set of keys, and only head 2 writes anything."""
    model = built(n_key_value_heads=2)
    model.blocks[0].attn.W_O[[0, 1, 3]] = 0
    result = interp.patch(model, pairs=PAIRS, site=site, layer=0, backend="lens")
    raw = column(result, "raw", direction="noise")
    assert [abs(value) > 1e-5 for value in raw] == [False, False, True, False]
