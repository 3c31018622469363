"""Modern blocks, in and out, against models that the installed TransformerLens builds itself."""

import json
from importlib import metadata

import pytest
import torch
from planted import TINY, random_batch, random_network, saved
from safetensors import safe_open
from safetensors.torch import load_file

import interp

pytestmark = pytest.mark.filterwarnings("ignore:Nothing checks", "ignore::DeprecationWarning")
IS_HOOKED = metadata.version("transformer-lens").startswith("3.")
hooked_only = pytest.mark.skipif(not IS_HOOKED, reason="version 4 has no HookedTransformer")
native_only = pytest.mark.skipif(IS_HOOKED, reason="needs version 4's native models")

ROTARY = {"positional_embedding_type": "rotary"}
LLAMA = ROTARY | {"gated_mlp": True, "act_fn": "silu", "normalization_type": "RMS"}
BLOCKS = {
    "llama": LLAMA | {"n_key_value_heads": 2, "rotary_base": 500_000},
    "gptj": ROTARY | {"rotary_dim": 4, "rotary_adjacent_pairs": True, "parallel_attn_mlp": True},
    "one-pair": ROTARY | {"rotary_dim": 2, "attn_only": True, "n_key_value_heads": 1},
    "odd-base": ROTARY | {"rotary_dim": 6, "rotary_base": 1234.5, "normalization_type": None},
    "learned": {"gated_mlp": True, "act_fn": "gelu", "n_key_value_heads": 4},
    "all": LLAMA | {"n_key_value_heads": 1, "parallel_attn_mlp": True, "rotary_dim": 4},
}
if not IS_HOOKED:
    BLOCKS = {name: fields | {"parallel_attn_mlp": False} for name, fields in BLOCKS.items()}
INPUTS = torch.randint(13, (64, 20), generator=torch.Generator().manual_seed(0))
TASK = {key: value for key, value in TINY.items() if key.startswith("task")}


def library_model(**fields):
    import transformer_lens as library

    sizes = {"n_layers": 2, "d_model": 16, "d_head": 8, "n_heads": 4, "d_mlp": 24, "n_ctx": 20}
    fields = sizes | {"d_vocab": 13, "act_fn": "relu", "device": "cpu"} | fields
    torch.manual_seed(0)
    if IS_HOOKED:
        model = library.HookedTransformer(library.HookedTransformerConfig(**fields))
    else:
        model = library.TransformerBridge.boot_native(library.TransformerBridgeConfig(**fields))
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return model.requires_grad_(False)


def error(run, model):
    """Of the run's logits at every position, as a share of the model's."""
    theirs = model(INPUTS).float()
    ours = run.network()(INPUTS, torch.arange(20).expand(64, -1))
    return float((ours - theirs).norm() / theirs.norm())


def imported(content, settings=None, **options):
    torch.save(content, "model.pt")
    return interp.import_run("model.pt", "mine", None, settings, overwrite=True, **options)


def bases(run):
    return {row["setting"][6:]: row["from"] for row in run.record["assumptions"]}


def own_answers(model):
    answers = model(INPUTS)[:, -8:].argmax(-1)
    rows = zip(INPUTS, answers, strict=True)
    return [{"tokens": x, "answer": y, "position": range(12, 20)} for x, y in rows]


@pytest.mark.parametrize("as_dict", [False, True])
@pytest.mark.parametrize("block", BLOCKS)
def test_with_its_config_a_model_needs_no_settings(block, as_dict):
    model = library_model(**BLOCKS[block])
    config = model.cfg.to_dict() if as_dict else model.cfg
    run = imported({"model": model.state_dict(), "cfg": config})
    assert error(run, model) < 1e-4 and run.spec.context == 20


@hooked_only
@pytest.mark.parametrize("block", BLOCKS)
def test_a_bare_state_dict_shows_all_but_a_parallel_block(block):
    model = library_model(**BLOCKS[block])
    settings = {"model.activation": model.cfg.act_fn}
    if model.cfg.normalization_type not in ("LN", "RMS"):
        settings["model.norm"] = model.cfg.normalization_type
    run = imported(model.state_dict(), settings)
    assert model.cfg.attn_only or bases(run)["parallel"] == "assumed"
    if model.cfg.parallel_attn_mlp:
        assert error(run, model) > 0.05
        run = imported(model.state_dict(), settings | {"model.parallel": "true"})
    assert error(run, model) < 1e-4 and run.spec.context == 20
    assert bases(run)["positions"] == ("assumed" if block == "learned" else "its rotary tables")


@hooked_only
@pytest.mark.parametrize("kind", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("base", "length"), [(100, 3), (10_000, 20), (500_000, 2048), (1e6, 64)])
def test_rounded_tables_give_the_exact_base(kind, base, length):
    state = library_model(**ROTARY, rotary_base=base, n_ctx=length).state_dict()
    rounded = {k: t.to(kind).float() if t.is_floating_point() else t for k, t in state.items()}
    assert imported(rounded, {"model.activation": "gelu"}).spec.rotary_base == base


@hooked_only
@pytest.mark.parametrize("is_dropped", [False, True])
def test_one_norm_per_block_is_taken_for_a_parallel_block(is_dropped):
    model = library_model(**BLOCKS["gptj"])
    for block in model.blocks:
        block.ln2 = block.ln1
    run = imported(
        {k: t for k, t in model.state_dict().items() if not is_dropped or "ln2" not in k},
        {"model.activation": model.cfg.act_fn},
    )
    assert error(run, model) < 1e-4 and "one norm" in bases(run)["parallel"]


@pytest.mark.slow
@hooked_only
def test_data_finds_the_block_that_a_file_hides():
    model = library_model(**BLOCKS["gptj"])
    state = {name: tensor for name, tensor in model.state_dict().items() if "rotary" not in name}
    with pytest.raises(interp.UsageError, match="model.context=N"):
        imported(state)
    given = {"model.context": 20, "model.activation": model.cfg.act_fn}
    with pytest.warns(interp.InterpWarning, match="does better: accuracy 100"):
        run = imported(state, given, data=own_answers(model))
    found = {key for key, basis in bases(run).items() if basis == "the data"}
    assert found == {"rotary_dim", "rotary_pairs", "parallel"} and error(run, model) < 1e-4


@native_only
def test_a_bare_native_state_dict_lists_its_rotary_settings_as_assumed():
    model = library_model(**LLAMA, n_key_value_heads=2)
    run = imported(
        model.state_dict(), {"model.heads": 4, "model.context": 20, "model.activation": "silu"}
    )
    assert error(run, model) < 1e-4
    assert {bases(run)[f"rotary_{key}"] for key in ("dim", "base", "pairs")} == {"assumed"}


@native_only
def test_what_a_native_model_ignores_in_its_config_is_ignored():
    model = library_model(**ROTARY, parallel_attn_mlp=True, use_attn_scale=False)
    assert error(imported({"model": model.state_dict(), "cfg": model.cfg}), model) < 1e-4


@hooked_only
@pytest.mark.parametrize(
    "fields",
    [
        {"use_local_attn": True, "window_size": 15, "attn_types": ["local", "global"]},
        {"use_qk_norm": True},
        {"attn_scores_soft_cap": 30.0},
        {"output_logits_soft_cap": 30.0},
        {"positional_embedding_type": "alibi"},
        {"positional_embedding_type": "shortformer"},
        {"rotary_scaling_factor": 2.0} | ROTARY,
        {"final_rms": True},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_config_that_we_cannot_compute_is_refused_by_name(fields):
    model, named = library_model(**fields), "{}={}".format(*next(iter(fields.items())))
    with pytest.raises(interp.UsageError, match=f"{named}|QK norm|final RMS"):
        imported({"model": model.state_dict(), "cfg": model.cfg})
    with pytest.raises(interp.NotApplicable, match=named):
        interp.Recorder("loop").save(0, model)


@hooked_only
@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"use_qk_norm": True}, "QK norm"),
        ({"post_embedding_ln": True}, "norm after the embedding"),
        ({"final_rms": True}, "final RMS norm"),
        (LLAMA | {"use_normalization_before_and_after": True}, "norm after each part"),
        (LLAMA | {"num_experts": 2, "experts_per_token": 1}, "mixture of experts"),
        (ROTARY | {"rotary_scaling_factor": 2.0}, "scaled rotary"),
        (ROTARY | {"use_NTK_by_parts_rope": True, "rotary_base": 5e5, "d_head": 32}, "scaled rot"),
    ],
)
def test_a_state_dict_that_we_cannot_compute_is_refused_by_name(fields, words):
    with pytest.raises(interp.UsageError, match=words):
        imported(library_model(**fields).state_dict())


def test_an_older_versions_mask_shows_a_window():
    window = {"blocks.1.attn.mask": torch.ones(6, 6, dtype=torch.bool).tril().triu(-2)}
    with pytest.raises(interp.UsageError, match="local attention"):
        imported(random_network().weights | window)


@hooked_only
def test_settings_that_contradict_the_tables_are_refused():
    state = library_model(**ROTARY).state_dict()
    with pytest.raises(interp.UsageError, match="shows .*rotary_base=10000"):
        imported(state, {"model.rotary_base": 500})
    with pytest.raises(interp.UsageError, match="shows .*rotary_base=10000"):
        imported({"model": state, "config": ROTARY | {"rotary_base": 500}})


@pytest.mark.slow
@pytest.mark.parametrize("kind", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("block", BLOCKS)
def test_a_recorder_takes_any_block_in_any_precision(block, kind):
    model, recorder = library_model(**BLOCKS[block]), interp.Recorder("loop", "max-parity", TASK)
    recorder.save(0, model.to(kind))
    assert next(model.parameters()).dtype == kind
    exact = library_model(**BLOCKS[block])
    for rounded, weight in zip(model.parameters(), exact.parameters(), strict=True):
        weight.copy_(rounded)
    assert error(recorder.run, exact) < 1e-4


def test_a_compiled_model_is_recorded_under_autocast_and_imported():
    model, recorder = library_model(**BLOCKS["all"]), interp.Recorder("loop")
    compiled = torch.compile(model, backend="eager")
    with torch.autocast("cpu"):
        recorder.save(0, compiled)
    assert error(recorder.run, model) < 1e-4
    state = {f"_orig_mod.{name}": tensor for name, tensor in model.state_dict().items()}
    assert error(imported({"model": state, "cfg": model.cfg}), model) < 1e-4


def test_a_recorder_checks_inputs_as_long_as_the_tasks():
    def late(activation, hook):
        return activation * (torch.arange(activation.shape[1]) < 16)[:, None]

    model = library_model(**BLOCKS["llama"])
    model.add_hook("blocks.0.hook_attn_out", late, is_permanent=True)
    interp.Recorder("short", "max-parity", TASK).save(0, model)
    with pytest.raises(interp.NotApplicable, match="19 tokens"):
        interp.Recorder("long", "max-parity", TASK | {"task.length": 18}).save(0, model)


def test_a_recorder_refuses_a_second_architecture():
    recorder = interp.Recorder("loop")
    recorder.save(0, library_model(**ROTARY))
    with pytest.raises(interp.UsageError, match="model.rotary_base=50"):
        recorder.save(1, library_model(**ROTARY, rotary_base=50))
    assert recorder.run.steps == [0]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"positions": "rotary", "gated": True, "norm": "RMS", "kv_heads": 1},
        {"positions": "rotary", "rotary_dim": 4, "rotary_pairs": "adjacent", "parallel": True},
        {"positions": "rotary", "rotary_base": 77.7, "d_mlp": 0, "gated": True, "kv_heads": 2},
        {"heads": 4, "kv_heads": 2, "gated": True, "parallel": True, "norm": "RMSPre"},
    ],
    ids=str,
)
def test_an_export_loads_strictly_and_imports_as_itself(settings):
    network = random_network(vocabulary=13, outputs=2, **settings)
    path = interp.export(saved(network, TASK | {"task.name": "max-parity"}), "model.safetensors")
    batch = random_batch(network.spec)
    logits = network(batch.inputs, batch.positions)
    again = interp.import_run(path, "again")
    assert again.spec == network.spec and set(bases(again).values()) == {"the file's config"}
    assert torch.equal(again.network()(batch.inputs, batch.positions), logits)
    if IS_HOOKED:
        from transformer_lens import HookedTransformer, HookedTransformerConfig

        with safe_open(path, "pt") as file:
            config = json.loads(file.metadata()["config"])
        model = HookedTransformer(HookedTransformerConfig(**config, device="cpu"))
        model.load_state_dict(load_file(path), strict=True)
        assert torch.allclose(model(batch.inputs)[:, -1:], logits, atol=1e-5)
