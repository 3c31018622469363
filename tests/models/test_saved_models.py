"""Models that transformers saved: the same logits as its own, or a refusal that says why."""

import json
from pathlib import Path

import hugging
import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers.processors import TemplateProcessing
from transformers import AutoModelForCausalLM
from transformers.utils.import_utils import is_env_variable_true

import interp
from interp import Batch, Edit, NotApplicable, Site, UsageError

TOKENS = torch.randint(len(hugging.WORDS), (5, 9), generator=torch.Generator().manual_seed(0))
BATCH = Batch.of(TOKENS, TOKENS[:, 0])
ROPE = {"rope_type": "default", "rope_theta": 500.0}
OURS = [
    ("gpt2", {}),
    ("gpt2", {"n_inner": 40, "activation_function": "relu"}),
    ("gpt_neox", {}),
    ("gpt_neox", {"use_parallel_residual": False}),
    ("llama", {"rope_parameters": ROPE, "head_dim": 12}),
    ("qwen2", {}),
    ("opt", {}),
    ("gptj", {}),
    ("phi", {}),
]
OTHERS = [(kind, {}) for kind in ("gemma2", "qwen3", "mistral", "bloom")]
OUTPUT_PROJECTIONS = ("attn.c_proj", "attention.dense", "o_proj", "out_proj", "self_attn.dense")


def saved(kind="gpt2", **changes):
    made = hugging.model(kind, **changes).requires_grad_(False)
    return made, hugging.save(made, Path(kind))


def logits(folder, edits=(), backend="auto"):
    return interp.pretrained(folder).load(backend=backend).model.run(BATCH, edits).logits[:, 0]


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "changes"), OURS + OTHERS)
def test_logits_and_an_ablation_equal_transformers_own(kind, changes):
    made, folder = saved(kind, **changes)
    whole = made(TOKENS).logits[:, -1]
    first = next(m for name, m in made.named_modules() if name.endswith(OUTPUT_PROJECTIONS))

    def without_head_1(module, given):
        return given[0].unflatten(-1, (4, -1)).index_fill(-2, torch.tensor(1), 0).flatten(-2)

    first.register_forward_pre_hook(without_head_1)
    ablated = made(TOKENS).logits[:, -1]
    assert not torch.allclose(ablated, whole, atol=1e-2)
    for backend in ("auto", "lens"):
        assert torch.allclose(logits(folder, backend=backend), whole, atol=1e-4)
        edits = [Edit(Site.parse("0.1"), 0)]
        assert torch.allclose(logits(folder, edits, backend), ablated, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "changes"), OURS)
def test_attributions_sum_to_transformers_logit_difference(kind, changes):
    made, folder = saved(kind, **changes)
    last, lines = made(TOKENS).logits[:, -1], [" ".join(map(str, row)) for row in TOKENS.tolist()]
    Path("data.csv").write_text("tokens,answer,wrong\n" + "".join(f"{x},6,7\n" for x in lines))
    result = interp.attribute(folder, data="data.csv", prompts="ids", answers="ids")
    expected = float((last[:, 6] - last[:, 7]).mean())
    assert sum(row["direct"] for row in result.rows) == pytest.approx(expected, abs=1e-4)
    assert result.method["backend"] == "fast"


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "changes"), OTHERS)
def test_other_architectures_get_a_plain_word_on_the_rest(kind, changes):
    with pytest.raises(NotApplicable, match="needs our own forward pass"):
        interp.attribute(saved(kind, **changes)[1], data=BATCH)


@pytest.mark.slow
def test_stretched_rotation_is_refused_by_name_though_short_inputs_hardly_show_it():
    rope = ROPE | {"rope_type": "linear", "factor": 1.0001}
    with pytest.raises(NotApplicable, match="rope_scaling=linear"):
        interp.attribute(saved("llama", rope_parameters=rope)[1], data=BATCH)


@pytest.mark.slow
def test_a_setting_that_transformer_lens_overlooks_gives_no_wrong_number():
    made, folder = saved(scale_attn_weights=False)
    try:
        assert torch.allclose(logits(folder), made(TOKENS).logits[:, -1], atol=1e-4)
    except NotApplicable as refusal:
        assert "other logits" in str(refusal)


@pytest.mark.slow
def test_a_hook_of_the_users_does_not_hide_that_an_edit_is_ignored():
    model = interp.pretrained(saved("opt")[1]).load(backend="lens").model
    model.lens.model.add_hook("blocks.0.hook_resid_pre", lambda value, hook: value[:5, :9] + 0)
    plain = model.run(BATCH).logits
    assert not torch.allclose(model.run(BATCH, [Edit(Site("z", 0), 0)]).logits, plain)
    no_pattern, no_output = (model.run(BATCH, [Edit(Site(k, 0), 0)]) for k in ("pattern", "z"))
    assert torch.allclose(no_pattern.logits, no_output.logits, atol=1e-5)


@pytest.mark.slow
def test_shards_half_precision_and_the_older_format_open():
    made = hugging.model("llama").requires_grad_(False).bfloat16()
    hugging.save(made, Path("shards"), max_shard_size="8KB")
    assert len(list(Path("shards").glob("*.safetensors"))) > 2
    hugging.save(made, Path("older"))
    torch.save(load_file("older/model.safetensors"), "older/pytorch_model.bin")
    Path("older/model.safetensors").unlink()
    # Its rotary tables were rounded with it, and those of a loaded model are not.
    expected = type(made).from_pretrained("shards", dtype=torch.float32)(TOKENS).logits[:, -1]
    for folder in ("shards", "older"):
        assert torch.allclose(logits(folder), expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"n_layer": 3}, "lacks transformer.h.2"),
        ({"n_layer": 1}, "has no use for transformer.h.1"),
        ({"n_inner": 7}, "another shape"),
        ({"architectures": ["GPT2ForSequenceClassification"]}, "predict the next token"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"model_type": "unheard-of"}, "unheard-of"),
    ],
)
def test_a_config_that_does_not_describe_the_weights_is_refused(changes, words):
    _, folder = saved()
    edit_config(folder, **changes)
    with pytest.raises(UsageError, match=words):
        logits(folder)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_cut_off_file_is_a_plain_error(name):
    file = saved()[1] / name
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(UsageError, match="Can't load the model"):
        logits(file.parent)


@pytest.mark.slow
def test_diverged_weights_and_adapters_are_named():
    _, folder = saved()
    weights = load_file(folder / "model.safetensors")
    save_file({k: v * torch.nan for k, v in weights.items()}, folder / "model.safetensors")
    with pytest.raises(UsageError, match="not numbers"):
        logits(folder)
    (folder / "adapter_config.json").write_text("{}")
    with pytest.raises(NotApplicable, match="merge_and_unload"):
        logits(folder)


class Marker:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


@pytest.mark.slow
def test_no_code_that_comes_with_a_model_is_run():
    made, folder = saved()
    (folder / "own.py").write_text(f"open({str(Path('ran').absolute())!r}, 'w')\n")
    own = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    edit_config(folder, auto_map=own)
    with pytest.raises(NotApplicable, match="code of its own .own.Model"):
        logits(folder)
    edit_config(folder, auto_map=own | {"AutoModelForCausalLM": "own.GPT2LMHeadModel"})
    with pytest.raises(NotApplicable, match="remove auto_map"):
        logits(folder)
    edit_config(folder, auto_map={"AutoTokenizer": ["own.Tokenizer", None]})
    assert torch.allclose(logits(folder), made(TOKENS).logits[:, -1], atol=1e-4)
    edit_config(folder, auto_map={"AutoConfig": "own.Config"})
    edit_config(folder, model_type="own")
    with pytest.raises(UsageError, match="code of its own"):
        logits(folder)
    edit_config(folder, model_type="gpt2", auto_map={})
    (folder / "model.safetensors").unlink()
    torch.save({"weights": Marker()}, folder / "pytorch_model.bin")
    with pytest.raises(UsageError, match="code of its own"):
        logits(folder)
    assert not Path("ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gpt2", "qwen2"])
@pytest.mark.parametrize("adds_first_token", [False, True])
def test_prompts_are_tokenized_as_in_training(kind, adds_first_token):
    _, folder = saved(kind)
    (words := hugging.tokenizer(adds_first_token)).save_pretrained(folder)
    tokenizer = interp.pretrained(folder).load().model.tokenizer
    assert tokenizer.encode("Ann and Bob", starts=True) == words("Ann and Bob")["input_ids"]


@pytest.mark.slow
@pytest.mark.parametrize("template", ["Hal $A", "Hal Gus $A", "Hal $A Gus", "$A Gus"])
def test_a_prefix_needs_no_name_and_is_never_doubled(template):
    _, folder = saved()
    words = hugging.tokenizer()
    marks = [(name, hugging.WORDS.index(name)) for name in ("Hal", "Gus")]
    words.backend_tokenizer.post_processor = TemplateProcessing(template, special_tokens=marks)
    words.save_pretrained(folder)
    written = template.partition("$A")[0] + "Ann and Bob"
    expected = [hugging.WORDS.index(word) for word in written.split()]
    found = interp.activations(folder, "resid0", tokens=["Ann and Bob", written])
    assert found["token"].values.tolist() == [expected, expected]


def test_a_model_goes_to_the_chosen_device(monkeypatch):
    _, folder = saved()
    monkeypatch.setattr("interp.models.lens.saved.choose_device", lambda: torch.device("meta"))
    bridge = interp.pretrained(folder).model()
    assert {tensor.device.type for tensor in (*bridge.parameters(), *bridge.buffers())} == {"meta"}


def test_transformers_may_not_ask_for_a_conversion_while_we_load(monkeypatch):
    _, folder = saved()
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    load, seen = AutoModelForCausalLM.from_pretrained, []

    def noting(*arguments, **named):
        seen.append(is_env_variable_true("DISABLE_SAFETENSORS_CONVERSION"))
        return load(*arguments, **named)

    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", noting)
    interp.pretrained(folder).model()
    assert seen == [True] and not is_env_variable_true("DISABLE_SAFETENSORS_CONVERSION")
