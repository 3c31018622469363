"""A config is used or refused field by field, wherever and however the file keeps it."""

import argparse
import dataclasses
import json
from pathlib import Path

import numpy as np
import pydantic
import pytest
import torch
from planted import random_network
from safetensors.torch import save_file

import interp
from interp.models.lens import to_lens

pytestmark = [
    pytest.mark.filterwarnings("ignore:Nothing checks"),
    pytest.mark.filterwarnings("error:(?!Nothing checks):interp.InterpWarning"),
]
WEIGHTS = random_network().weights
RELU = {"model.activation": "relu"}


@dataclasses.dataclass
class Own:
    pass


class Validated(pydantic.BaseModel):
    act_fn: str = "relu"
    clip_qkv: float | None = None


def own(fields):
    config = Own()
    vars(config).update(fields)
    return config


def imported(more, settings=None, weights=WEIGHTS):
    torch.save({"model": weights} | more, "model.pt")
    return interp.import_run("model.pt", "mine", None, settings, overwrite=True)


@pytest.mark.parametrize(
    "keep",
    [
        lambda fields: fields,
        lambda fields: {"model_args": fields},
        lambda fields: {"anything": own(fields)},
        lambda fields: {"args": argparse.Namespace(**fields, lr=0.1, batch_size=8)},
        lambda fields: {"hyper_parameters": {"model": fields, "optim": {"eps": 1e-8}}},
        lambda fields: {"config": json.dumps(fields)},
        lambda fields: {"config": Validated(**fields)},
        lambda fields: {"config": {"lr": 0.1}, "cfg": fields},
    ],
)
def test_a_config_is_read_under_any_key(keep):
    assert imported(keep({"act_fn": "gelu"})).spec.activation == "gelu"
    with pytest.raises(interp.UsageError, match="clip_qkv=1.0"):
        imported(keep({"clip_qkv": 1.0}))


@pytest.mark.parametrize(
    "notes",
    [{"model_config": '{"act_fn": "gelu", "eps": 0.01}'}, {"act_fn": "gelu", "eps": "0.01"}],
)
def test_a_config_and_a_step_in_safetensors_metadata(notes):
    save_file(WEIGHTS, "model.safetensors", notes | {"step": "70", "use_local_attn": "False"})
    run = interp.import_run("model.safetensors", "mine")
    assert (run.spec.activation, run.spec.eps, run.steps) == ("gelu", 0.01, [70])


def test_other_usual_names_for_fields():
    fields = {"act_type": "GeLU", "layer_norm_eps": np.float64(0.01), "causal": False}
    spec = imported({"config": fields}).spec
    assert (spec.activation, spec.eps, spec.attention) == ("gelu", 0.01, "bidirectional")


def test_rotary_fields_count_without_the_field_that_turns_them_on():
    weights = random_network(positions="rotary").weights
    fields = {"rope_theta": 500, "rotary_dim": 4, "rotary_adjacent_pairs": True, "n_ctx": 6}
    spec = imported({"config": fields}, RELU, weights).spec
    assert (spec.rotary_base, spec.rotary_dim, spec.rotary_pairs) == (500, 4, "adjacent")


def test_an_optimisers_eps_is_not_the_norms():
    assert imported({"opt": torch.optim.Adam([torch.zeros(1)]).state_dict()}, RELU).spec.eps == 1e-5
    assert imported({"config": {"lr": 0.1, "eps": 1e-8}}, RELU).spec.eps == 1e-5
    with pytest.raises(interp.UsageError, match="optimiser's or the norms'.*--set model.eps="):
        imported({"config": {"lr": 0.1, "eps": 1e-3}}, RELU)
    assert imported({"config": {"lr": 0.1, "eps": 1e-3}}, RELU | {"model.eps": 1}).spec.eps == 1


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"flavour": 30, "lr": 0.1, "max_norm": 1}, "not used: cfg.flavour, cfg.max_norm\\. "),
        ({"d_vocab": 999}, "cfg.d_vocab is 999, and the weights have"),
        (range(3), "can't be read"),
        ("act_fn: gelu", "text but not JSON"),
        ({"a": {"d_vocab": 999, "act_fn": "gelu"}, "b": {"n_layers": 2}}, "another model's"),
    ],
)
def test_what_is_not_used_is_named(config, words):
    with pytest.warns(interp.InterpWarning, match=words):
        imported({"cfg": config}, RELU)


@pytest.mark.parametrize(
    ("config", "fields"),
    [
        ({"softcap": 30, "lr": 0.1}, "cfg.softcap"),
        ({"n_layers": 5, "d_model": 999}, "cfg.n_layers,cfg.d_model"),
        ({"scale_scores": False, "use_alibi": True}, "cfg.scale_scores,cfg.use_alibi"),
        ({"activation_name": "gelu", "attn_dropout": 0.1}, "cfg.activation_name"),
        ({"activation": "relu", "hidden_act": "gelu"}, "cfg.hidden_act"),
        ({"attention": {"kind": "linear"}, "data": {"rows": 5}}, "cfg.attention.kind"),
    ],
)
def test_a_field_that_may_change_the_logits_is_refused_until_it_is_ignored(config, fields):
    with pytest.raises(interp.UsageError, match=f"--set file.ignore={fields}[.,]"):
        imported({"cfg": config}, RELU)
    imported({"cfg": config}, RELU | {"file.ignore": fields})


def test_a_whole_config_can_be_ignored():
    config = {"cfg": {"n_layers": 5, "eps": 0.1}}
    assert imported(config, RELU | {"file.ignore": "cfg"}).spec.eps == 1e-5
    assert imported(config, RELU | {"file.ignore": "n_layers"}).spec.eps == 0.1


@pytest.mark.parametrize(
    "more",
    [
        {"cfg": {"act_fn": "relu"}, "args": {"activation": "gelu"}},
        {"cfg": {"act_fn": torch.nn.GELU()}},
        {"cfg": {"act_fn": torch.nn.GELU}},
        {"cfg": {"act_fn": "mine"}},
    ],
)
def test_a_field_with_no_one_reading_needs_its_setting(more):
    with pytest.raises(interp.UsageError, match="--set model.activation="):
        imported(more)
    assert imported(more, {"model.activation": "gelu"}).spec.activation == "gelu"


def test_the_models_own_config_comes_before_others():
    model = to_lens(random_network(activation="gelu"))
    teacher = vars(model.cfg) | {"n_layers": 9, "n_heads": 4, "clip_qkv": 1.0}
    more = {"teacher": teacher, "sae_cfg": {"act_fn": "topk"}, "student": model.cfg}
    assert imported(more, weights=model.state_dict()).spec.activation == "gelu"


def test_an_earlier_checkpoints_config_is_not_passed_over():
    Path("saved").mkdir()
    torch.save({"model": WEIGHTS, "cfg": {"act_fn": "gelu"}}, "saved/step_1.pt")
    torch.save({"model": WEIGHTS, "cfg": {"act_fn": "relu"}}, "saved/step_2.pt")
    with pytest.raises(interp.UsageError, match="step_1.pt gives model.activation=gelu"):
        interp.import_run("saved", "mine")
    torch.save({"model": WEIGHTS}, "saved/step_2.pt")
    torch.save({"act_fn": "gelu"}, "saved/config.pt")
    assert interp.import_run("saved", "mine").spec.activation == "gelu"


@pytest.mark.parametrize("no", [False, 0, np.False_, "False", "no", "0"])
def test_a_switch_however_it_is_spelled(no):
    spec = imported({"cfg": {"use_attn_scale": no, "causal": no}}, RELU).spec
    assert (spec.attn_scale, spec.attention) == (1, "bidirectional")


def test_a_switch_that_is_neither_on_nor_off_is_refused():
    with pytest.raises(interp.UsageError, match="not true or false.*model.attn_scale"):
        imported({"cfg": {"use_attn_scale": "maybe"}})


def test_fields_under_a_key_that_names_no_config():
    assert imported({"shape": {"layer_norm_eps": 0.1}}, RELU).spec.eps == 0.1
    with pytest.warns(interp.InterpWarning, match="not used: flavour\\. "):
        imported({"act_fn": "gelu", "flavour": 30, "losses": [1.0]})


@pytest.mark.parametrize("source", ["", "step_1.pt"])
@pytest.mark.parametrize("name", ["hparams.yaml", "step_1.json", "Settings.JSON"])
def test_a_file_that_is_not_read_is_named(name, source):
    Path("saved").mkdir()
    torch.save(WEIGHTS, "saved/step_1.pt")
    Path("saved", name).write_text('{"act_fn": "gelu"}')
    with pytest.warns(interp.InterpWarning, match=f"^{name} is not read"):
        interp.import_run(Path("saved", source), "mine", None, RELU)


def test_a_config_beside_a_lone_file_is_read_unless_it_is_another_models():
    Path("config.json").write_text('{"act_fn": "gelu", "n_layers": 2}')
    assert imported({}).spec.activation == "gelu"
    with pytest.warns(interp.InterpWarning, match="config.json is not read"):
        assert imported({"cfg": {"act_fn": "silu"}}).spec.activation == "silu"
    Path("config.json").write_text('{"act_fn": "gelu", "n_layers": 7}')
    with (
        pytest.warns(interp.InterpWarning, match="another model's"),
        pytest.raises(interp.UsageError, match="model.activation"),
    ):
        imported({})


def test_a_field_that_is_no_number_is_refused():
    with pytest.raises(interp.UsageError, match="model.eps"):
        imported({"cfg": {"eps": float("nan")}})


def test_a_models_buffers_are_no_fields():
    assert imported({"params": to_lens(random_network()).state_dict()}, RELU).steps == [0]
