"""Weights are found however they are wrapped, and whatever is saved beside them."""

import argparse
import collections
import dataclasses
import datetime
import enum
import functools
import json
import os
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from planted import random_network
from safetensors.torch import save_file

import interp
from interp.importing.pickles import PickledObject, load_plain
from interp.importing.rotary import rotary_settings
from interp.models.weights.layouts import rotary_tables

pytestmark = pytest.mark.filterwarnings("ignore::interp.InterpWarning")
WEIGHTS, EARLY = random_network().weights, random_network(1).weights
RELU = {"model.activation": "relu"}


@dataclasses.dataclass
class Plain:
    value: object = 1

    class Inner:
        pass


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    value: int = 1


class Attributes(dict):
    pass


class Losses(list):
    pass


class Colour(enum.Enum):
    RED = 1


class Tripwire:
    def __init__(self):
        self.armed = True

    def __setstate__(self, state):
        Path("ran").touch()


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


Point = collections.namedtuple("Point", "x y")
OBJECTS = [
    argparse.Namespace(rate=1), types.SimpleNamespace(rate=1), Path("out"), Plain(), Plain.Inner(),
    Slotted(), Attributes(a=1), Colour.RED, Point(1, 2), range(3), frozenset([1]), Plain,
    collections.defaultdict(list, a=[1]), collections.deque([1, 2], 5), datetime.date(2020, 1, 1),
    functools.partial(int, "1"), np.random.get_state(), np.random.default_rng(0), np.array(["a"]),
    torch.relu, torch.optim.Adam([torch.zeros(1)]), Tripwire(), Call(open, "ran", "w"),
    Call(exec, "open('ran', 'w')"), {Colour.RED: 1, Path("a"): {Path("b")}},
    np.array([Tripwire(), 1]), np.datetime64("2020"), np.zeros(2, [("a", "f4")]),
]  # fmt: skip


def imported(content, settings=None, **options):
    torch.save(content, "model.pt")
    settings = RELU | (settings or {})
    return interp.import_run("model.pt", "mine", None, settings, overwrite=True, **options)


def holds(run, weights, step=None):
    return all(torch.equal(run.weights(step)[name], tensor) for name, tensor in weights.items())


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("thing", OBJECTS, ids=lambda thing: type(thing).__name__)
def test_an_object_beside_the_weights_is_skipped_and_not_run(thing, is_zip):
    before = set(torch.serialization.get_safe_globals())
    torch.save({"x": thing, "model": WEIGHTS}, "model.pt", _use_new_zipfile_serialization=is_zip)
    assert holds(interp.import_run("model.pt", "mine", None, RELU), WEIGHTS)
    assert not Path("ran").exists() and set(torch.serialization.get_safe_globals()) == before


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"model": WEIGHTS, "x": Call(os.mkdir, "ran")}, "mkdir.*never run"),
        ({"model": torch.nn.Linear(1, 1)}, "Linear.*never run"),
        ({"model": WEIGHTS, "x": Losses([1])}, "list of a class of its own"),
        (WEIGHTS | {"unembed.b_U": Plain()}, "b_U .* not a plain tensor"),
        ({"model": WEIGHTS, "train_losses": Plain(2)}, "not plain lists"),
        ({f"{m}.{k}": t for m in ("student", "ema") for k, t in WEIGHTS.items()}, "several models"),
        ([WEIGHTS, {"ema": EARLY}, 3], "several models"),
        (WEIGHTS | {"mlp_blocks.0.W_in": torch.ones(2)}, "mlp_blocks"),
    ],
)
def test_what_cannot_be_skipped_is_refused(content, words):
    with pytest.raises(interp.UsageError, match=words):
        imported(content)
    assert not Path("ran").exists()


def test_a_newer_pickle_protocol_is_named():
    torch.save(WEIGHTS, "model.pt", pickle_protocol=4)
    with pytest.raises(interp.UsageError, match="pickle_protocol"):
        interp.import_run("model.pt", "mine")


@pytest.mark.parametrize(
    "content",
    [
        Plain(WEIGHTS),
        (WEIGHTS, {"state": {}}, 3),
        {"ema": EARLY, "model": WEIGHTS},
        {f"ema.{k}": t for k, t in EARLY.items()} | {f"model.{k}": t for k, t in WEIGHTS.items()},
        {k.replace(".", "._orig_mod.", 1): t for k, t in WEIGHTS.items()},
        {"model": WEIGHTS, "seeds": {0: EARLY, 1: EARLY}, "donors": [EARLY, EARLY]},
    ],
)
def test_the_model_is_found(content):
    run = imported(content)
    assert run.steps == [0] and holds(run, WEIGHTS)


def test_a_module_outside_the_model_is_named():
    with pytest.warns(interp.InterpWarning, match="left out: classifier.weight"):
        imported(WEIGHTS | {"classifier.weight": torch.ones(2, 5)})


def test_the_early_attention_only_layout():
    network = random_network(norm=None, d_mlp=0)
    matrices = {name: tensor for name, tensor in network.weights.items() if ".W_" in name}
    early = {}
    for name, tensor in matrices.items():
        tensor = tensor.flatten(0, 1) if name.endswith("W_O") else tensor
        early[name.replace("blocks", "attn_blocks")] = tensor if "W_pos" in name else tensor.mT
    assert holds(imported(early), matrices)


def test_the_two_embedding_mlp_computes_the_same_and_takes_a_group():
    torch.manual_seed(0)
    shapes = {"W_x": (5, 8), "W_y": (5, 8), "W": (16, 10), "W_U": (10, 5)}
    state = {name: torch.randn(shape) for name, shape in shapes.items()}
    run = imported(state, {"task.group": "Z5"})
    batch = run.data("all")
    a, b = batch.inputs.T
    theirs = (torch.cat([state["W_x"][a], state["W_y"][b]], 1) @ state["W"]).relu() @ state["W_U"]
    assert torch.allclose(run.network()(batch.inputs, batch.positions)[:, 0], theirs, atol=1e-4)
    assert [r["setting"] for r in run.record["assumptions"]] == ["model.activation", "task.form"]
    # With no W, the same tensors are a bilinear network or a sum under a ReLU.
    with pytest.raises(interp.UsageError, match="don't show how they are combined"):
        imported({"W_x": state["W_x"], "W_y": state["W_y"], "W_U": torch.randn(8, 5)})


@pytest.mark.parametrize("kind", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("width", [16, 256])
def test_folding_is_seen_in_any_precision_and_only_where_it_was_done(kind, width):
    plain = random_network(d_model=width, norm=None).weights
    centred = {k: t - t.mean(1, keepdim=True) for k, t in plain.items() if k.endswith("W_Q")}
    folded, unfolded = (
        {k: t.to(kind).float() for k, t in w.items()} for w in (plain | centred, plain)
    )
    assert imported(folded).spec.norm == "LNPre"
    with pytest.raises(interp.UsageError, match="--set model.norm="):
        imported(unfolded)


def test_gains_that_only_decayed_are_no_sign_of_a_parallel_block():
    gains = {name: torch.full((16,), 0.9) for name in WEIGHTS if name.endswith(".w")}
    assert not imported(WEIGHTS | gains).spec.parallel


def test_a_final_model_is_not_repeated_for_its_half_precision_copy():
    halves = [{name: tensor.half() for name, tensor in w.items()} for w in (EARLY, WEIGHTS)]
    assert imported({"model": WEIGHTS, "checkpoints": halves, "steps": [5, 9]}).steps == [5, 9]


@pytest.mark.parametrize(
    ("more", "settings", "flag"),
    [
        ({}, {"model.norm": "none"}, "model.norm=LN"),
        ({"cfg": {"normalization_type": "RMS"}}, {}, "model.norm=LN"),
        ({"cfg": {"gated_mlp": True}}, {}, "model.gated=False"),
        ({}, {"model.positions": "rotary"}, "model.positions=learned"),
        ({}, {"model.layers": 3}, "model.layers=2"),
    ],
)
def test_an_error_names_the_setting_that_mends_it(more, settings, flag):
    with pytest.raises(interp.UsageError, match=f"fit with --set {flag}$"):
        imported({"model": WEIGHTS} | more, settings)
    assert holds(imported({"model": WEIGHTS} | more, dict([flag.split("=")])), WEIGHTS)


def trainer_folder(weights, **config):
    for step in (500, 1000):
        folder = Path(f"out/checkpoint-{step}")
        folder.mkdir(parents=True)
        save_file({k: t + step for k, t in weights.items()}, folder / "model.safetensors")
        for name in ("optimizer.pt", "training_args.bin", "scaler.pt"):
            torch.save({}, folder / name)
        (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("config", [{}, {"model_type": "mine"}])
def test_a_trainers_folder_of_transformer_lens_weights(config):
    trainer_folder(WEIGHTS, act_fn="gelu", **config)
    run = interp.import_run("out", "all")
    assert run.steps == [500, 1000] and run.spec.activation == "gelu"
    assert holds(run, {name: tensor + 500 for name, tensor in WEIGHTS.items()}, 500)
    assert interp.import_run("out/checkpoint-500", "one").steps == [500]


@pytest.mark.parametrize(
    ("source", "folder"),
    [
        ("out", "out"),
        ("out/checkpoint-500", "out/checkpoint-500"),
        ("out/checkpoint-500/model.safetensors", "out/checkpoint-500"),
    ],
)
def test_a_hugging_face_folder_needs_no_import(cli, source, folder):
    trainer_folder({"transformer.wte.weight": torch.ones(3, 2)}, model_type="gpt2")
    cli(f"import {source} --name mine").refuses("needs no import", f"--ckpt {folder} ")
    cli("import out/checkpoint-500/missing.pt --name mine").refuses("There is no file")


def test_a_files_bytes_never_become_an_array_of_addresses():
    torch.save([Call(np.ndarray, (1,), "O", bytes(8)), np.array([1.5], ">f4")], "arrays.pt")
    addresses, numbers = load_plain(Path("arrays.pt"))
    assert isinstance(addresses, PickledObject) and numbers.tolist() == [1.5]


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("base", [100, 12_345, 5e6, 1e8])
@pytest.mark.parametrize("is_adjacent", [False, True])
def test_a_rotary_base_shows_in_half_precision(kind, base, is_adjacent):
    sin, cos = rotary_tables(512, 64, base, is_adjacent).to(kind)
    found = rotary_settings({"attn.rotary_sin": sin, "attn.rotary_cos": cos})
    assert found["rotary_base"] == base
