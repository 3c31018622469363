"""Each optimiser and schedule gives PyTorch's steps, and resumes and forks to the bit."""

import math
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from einops import rearrange
from projects import study, trained, write
from torch.optim import lr_scheduler

import interp
from interp.models.spec import ModelSpec
from interp.models.weights import components
from interp.models.weights.state_dict import flatten, is_matrix, views
from interp.training import orthogonal_steps
from interp.training.settings import Training
from interp.training.update_rules import Muon, StepSettings

OWN = """
import torch

def rmsprop(named):
    matrices = [p for name, p in named if ".W_" in name]
    others = [p for name, p in named if ".W_" not in name]
    groups = [{"params": matrices, "weight_decay": 0.01}, {"params": others, "lr": 0.001}]
    return torch.optim.RMSprop(groups, lr=0.002, momentum=0.5, eps=1e-2)

class Langevin(torch.optim.Optimizer):
    def __init__(self, named):
        super().__init__(named, {"lr": 0.05})

    def step(self):
        for p in self.param_groups[0]["params"]:
            if p.grad is not None:
                self.state[p]["last"] = (p.grad, self.state[p].get("last", (p.grad,))[0])
                step = self.param_groups[0]["lr"] * sum(self.state[p]["last"])
                p.data = p.data - step + 1e-3 * torch.randn_like(p)
"""
RATES = {"adamw": 1e-3, "adam": 1e-3, "sgd": 0.05, "muon": 2e-3}
EVERY = [*RATES, "own.py:rmsprop", "own.py:Langevin"]


@pytest.fixture(autouse=True)
def own_file(own_folder):
    write("own.py", OWN)


def settings_for(optimiser, **more):
    rate = {"train.lr": RATES[optimiser]} if optimiser in RATES else {}
    return {"train.optimiser": optimiser, "train.save_every": 5, **rate, **more}


class PlainMuon:
    """Muon on a HookedTransformer's block matrices, with each layer's heads side by side."""

    def __init__(self, named, lr):
        self.hidden = {k: p for k, p in named if k.startswith("blocks") and is_matrix(k)}
        self.flat = {k: self.matrix(k, p.detach()).clone() for k, p in self.hidden.items()}
        self.parts = [
            torch.optim.Muon(self.flat.values(), lr, 0.1, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW([p for k, p in named if k not in self.hidden], lr, weight_decay=0.1),
        ]

    @staticmethod
    def matrix(name, weight):
        if weight.ndim == 2 or name.endswith("W_O"):
            return weight.flatten(0, -2)
        return torch.cat(list(weight), dim=1)

    def step(self):
        for name, matrix in self.flat.items():
            matrix.grad = self.matrix(name, self.hidden[name].grad)
        for part in self.parts:
            part.step()
        for name, matrix in self.flat.items():
            weight = self.hidden[name].data
            if weight.ndim == 3 and not name.endswith("W_O"):
                matrix = rearrange(matrix, "d (h w) -> h d w", h=len(weight))
            weight.copy_(matrix.view_as(weight))


def plain_optimiser(name, named):
    parameters = [p for _, p in named]
    if name == "muon":
        return PlainMuon(named, RATES[name])
    if name == "sgd":
        return torch.optim.SGD(parameters, RATES[name], momentum=0.9, weight_decay=0.1)
    if name in RATES:
        kind = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam}[name]
        return kind(parameters, RATES[name], weight_decay=0.1, amsgrad=name == "adam")
    exec(OWN, own := {})
    return own["rmsprop"](named)


def plain_schedule(name, optimiser, warmup):
    rest = {
        "constant": lambda: lr_scheduler.ConstantLR(optimiser, 1.0),
        "cosine": lambda: lr_scheduler.CosineAnnealingLR(optimiser, 50 - warmup),
        "linear": lambda: lr_scheduler.LinearLR(optimiser, 1.0, 0.0, 50 - warmup),
    }[name]
    rising = lr_scheduler.LinearLR(optimiser, 1 / warmup, 1.0, warmup - 1)
    return lr_scheduler.SequentialLR(optimiser, [rising, rest()], [warmup])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("schedule", ["constant", "cosine", "linear"])
@pytest.mark.parametrize("name", EVERY[:-1])
def test_fifty_steps_are_those_of_a_plain_transformer_lens_loop(name, schedule):
    more = {"train.batch": None, "train.schedule": schedule, "train.warmup": 5, "train.clip": 0.3}
    more |= {"train.amsgrad": name == "adam", "train.engine": "auto", "train.save_every": 50}
    # A kink, as in ReLU, would turn a rounding error into a different gradient.
    more |= {"model.activation": "gelu", "model.init_scale": 0.2}
    run = trained("a", steps=50, settings=settings_for(name, **more))
    model = run.model(0)
    named = [(k, p.requires_grad_()) for k, p in model.named_parameters()]
    optimiser = plain_optimiser(name, named)
    schedules = [plain_schedule(schedule, o, 5) for o in getattr(optimiser, "parts", [optimiser])]
    batch = run.data("train")
    was_clipped = []
    for _ in range(50):
        model.zero_grad()
        F.cross_entropy(model(batch.inputs)[:, -1], batch.answers).backward()
        was_clipped.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3) > 0.3)
        optimiser.step()
        for one in schedules:
            one.step()
    assert any(was_clipped)
    # The bias of the keys has no gradient, so adaptive optimisers follow its rounding errors.
    names = [key for key, _ in named if "b_K" not in key]
    theirs, ours, first = (
        torch.cat([weights[key].detach().flatten() for key in names])
        for weights in (dict(named), run.weights(), run.weights(0))
    )
    # Muon orthogonalises in bfloat16, whose rounding is 30,000 times as coarse.
    assert (ours - theirs).norm() < (0.02 if name == "muon" else 1e-4) * (ours - first).norm()


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY)
def test_a_resume_and_a_replayed_fork_give_the_same_bits(name):
    more = {"train.schedule": "cosine", "train.decay_steps": 16, "train.clip": 0.5}
    whole = trained("whole", steps=16, settings=settings_for(name, **more))
    trained("cut", steps=7, settings=settings_for(name, **more))
    assert interp.train("cut", steps=16, resume=True).digest() == whole.digest()
    assert not (whole.path / "optimiser-000005.safetensors").exists()
    shorter = interp.train("fork", None, {"start.fork": "whole@5"}, steps=15)
    assert shorter.digest() == whole.digest(15) != whole.digest(10)


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY[2:])
def test_every_engine_and_a_stack_take_each_optimiser_with_freezing_sam_and_projection(name):
    more = {
        "train.sam": 0.05,
        "intervention.project": "adversarial",
        "intervention.freeze": "0.1,E",
    }
    runs = [
        trained(engine, steps=4, settings=settings_for(name, **more) | {"train.engine": engine})
        for engine in ("torch", "cpu", "lens")
    ]
    lines = "\n".join(f"{key} = {value!r}" for key, value in settings_for(name, **more).items())
    runs.append(
        study(lines, 2, "max-parity", settings={"train.steps": 4}, stack=True, workers=2)[0]
    )
    spec = runs[0].spec
    first, last = (flatten(spec, runs[0].weights(step)) for step in (0, 4))
    frozen = components.mask(spec, ["0.1", "E"])
    for run in runs:
        weights = flatten(spec, run.weights())
        assert weights[frozen].equal(first[frozen])
        assert (weights - last).norm() < 0.05 * (last - first).norm()


def test_a_frozen_heads_gradient_has_no_part_in_muons_step():
    settings = settings_for("muon", **{"intervention.freeze": "0.1", "train.weight_decay": 0})
    run = trained("a", steps=1, settings=settings)
    moved = (run.weights(1)["blocks.0.attn.W_V"] - run.weights(0)["blocks.0.attn.W_V"])[0]
    # The free head's part is orthogonal by itself. As half of a larger matrix it would not be.
    sizes = torch.linalg.svdvals(moved) / (RATES["muon"] * 0.2 * 16**0.5)
    assert sizes[0] > 0.65 and moved.any()


@pytest.mark.slow
def test_your_optimiser_has_its_own_rate_and_decay_unless_they_are_given():
    own = trained("a", settings={"train.optimiser": "own.py:rmsprop"})
    assert (own.config["train"]["lr"], own.config["train"]["weight_decay"]) == (0.002, 0.01)
    same = {"train.optimiser": "own.py:rmsprop", "train.lr": 0.002, "train.weight_decay": 0.01}
    assert trained("b", settings=same).digest() == own.digest()
    write("twice.py", OWN.replace("0.002", "0.004").replace('"lr": 0.001', '"lr": 0.002'))
    faster = trained("c", settings=same | {"train.lr": 0.004})
    assert (
        faster.digest() == trained("d", settings={"train.optimiser": "twice.py:rmsprop"}).digest()
    )


BAD = """
import random, torch
SGD = torch.optim.SGD
def lbfgs(named): return torch.optim.LBFGS([p for _, p in named])
def nothing(named): return None
def copies(named): return SGD([p.detach().clone() for _, p in named], lr=0.1)
class Base(SGD):
    calls = 0
    def __init__(self, named):
        super().__init__(named, lr=0.1)
        self.group = self.param_groups[0]
class Holder(Base):
    def step(self):
        self.state[self.group["params"][0]]["rng"] = random.Random(0)
        super().step()
class Counter(Base):
    def step(self):
        self.calls += 1
        super().step()
class Noisy(Base):
    def step(self):
        super().step()
        self.group["params"][0].data.add_(random.random())
class Adaptive(Base):
    def step(self):
        self.group["lr"] *= 0.9
        super().step()
"""


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"train.optimiser": "bad.py:lbfgs"}, "lbfgs failed in a trial step.*closure"),
        ({"train.optimiser": "bad.py:nothing"}, "not a NoneType"),
        ({"train.optimiser": "bad.py:copies"}, "changes none of the model's weights"),
        ({"train.optimiser": "bad.py:Holder"}, "keeps a Random in its state"),
        ({"train.optimiser": "bad.py:Counter"}, "would not be exact"),
        ({"train.optimiser": "bad.py:Noisy"}, "would not be exact"),
        ({"train.optimiser": "bad.py:Adaptive"}, "changes the `lr`"),
        ({"train.optimiser": "own.py:Langevin", "train.weight_decay": 1}, "no `weight_decay`"),
        ({"train.optimiser": "moun"}, "Did you mean muon"),
        ({"train.optimiser": len}, "name it as FILE.py:NAME"),
        ({"train.momentum": 0.5}, "for sgd and muon, not for adamw"),
        ({"train.optimiser": "muon", "intervention.amsgrad": True}, "not for muon"),
        ({"train.decay_steps": 5}, "needs train.schedule"),
        ({"train.schedule": "linear", "train.warmup": 2}, "Shorten the warm-up"),
    ],
)
def test_what_cant_work_is_refused_before_anything_is_stored(settings, words):
    write("bad.py", BAD)
    with pytest.raises(interp.UsageError, match=words):
        trained("a", settings=settings)
    assert not list(Path().glob("checkpoints/*"))


@pytest.mark.slow
def test_a_fork_that_outlasts_a_decay_must_say_what_becomes_of_it():
    parent = trained("p", steps=20, settings=settings_for("sgd", **{"train.schedule": "linear"}))

    def fork(name, at, **more):
        return interp.train(name, None, {"start.fork": f"p@{at}", **more}, steps=40)

    with pytest.raises(
        interp.UsageError, match="decay_steps=40 to stretch.*decay_steps=20 to keep"
    ):
        fork("a", 10)
    with pytest.raises(interp.UsageError, match="more steps would change nothing"):
        interp.train("p", steps=40, resume=True)
    with pytest.raises(interp.UsageError, match="would never move"):
        fork("a", 20, **{"train.decay_steps": 20})
    kept = fork("kept", 10, **{"train.decay_steps": 20})
    assert kept.digest(40) == kept.digest(20) == parent.digest()
    stretched = fork("stretched", 10, **{"train.decay_steps": 40})
    rates = [row["lr"] / RATES["sgd"] for row in stretched.history]
    assert rates == pytest.approx([1, 0.75, 0.5, 0.25, 0])
    assert fork("level", 10, **{"train.schedule": "constant"}).history[-1]["lr"] == RATES["sgd"]


def test_a_fork_to_another_optimiser_starts_it_afresh_and_only_when_told():
    trained("p", steps=5, settings=settings_for("sgd", **{"train.momentum": 0.5}))
    switch = {"start.fork": "p", "train.optimiser": "own.py:rmsprop"}
    with pytest.raises(interp.UsageError, match="trained with sgd.*start.optimiser=fresh"):
        interp.train("a", None, switch, steps=7)
    fork = interp.train("a", None, switch | {"start.optimiser": "fresh"}, steps=7)
    assert fork.config["train"]["lr"] == 0.002 and fork.steps == [5, 7]


@pytest.mark.slow
def test_your_optimisers_file_moves_with_the_project_and_an_edit_to_it_is_noticed(monkeypatch):
    write("lab/own.py", "from rules import rmsprop")
    write("lab/rules.py", OWN)
    monkeypatch.chdir("lab")
    trained("a", settings={"train.optimiser": "own.py:rmsprop"})
    before = study('train.optimiser = "own.py:rmsprop"', name="max-parity")[0].name
    monkeypatch.chdir("..")
    monkeypatch.chdir(shutil.move("lab", "moved"))
    assert interp.train("a", steps=4, resume=True).config["train"]["optimiser"] == "own.py:rmsprop"
    assert study('train.optimiser = "own.py:rmsprop"', name="max-parity")[0].name == before
    write("rules.py", OWN.replace("momentum=0.5", "momentum=0.6"))
    with pytest.raises(interp.UsageError, match="rules.py has changed since"):
        interp.train("a", steps=6, resume=True)
    with pytest.raises(interp.UsageError, match="edited optimiser"):
        interp.train("b", None, {"start.fork": "a"}, steps=6)
    with pytest.warns(interp.InterpWarning, match="outside the design"):
        assert study('train.optimiser = "own.py:rmsprop"', name="max-parity")[0].name != before


@pytest.mark.parametrize("more", [{}, {"kv_heads": 1, "gated": True, "d_mlp": 8}, {"kind": "mlp"}])
@pytest.mark.parametrize(("flags", "error"), [("avx512_bf16", 0.01), ("avx2", 0.03)])
def test_muons_batches_give_the_steps_of_pytorchs_muon(more, flags, error, monkeypatch):
    """Without bfloat16 we use float32, and then differ by the rounding of PyTorch's bfloat16."""
    monkeypatch.setattr(orthogonal_steps, "processor", lambda: [f"flags: {flags}"])
    is_float32 = orthogonal_steps.precision_on(torch.device("cpu")) == torch.float32
    assert is_float32 == (flags == "avx2")
    spec = ModelSpec(vocabulary=5, context=3, outputs=2, d_model=16, **{"d_mlp": 32} | more)
    ours = torch.randn(sum(math.prod(shape) for shape in spec.shapes().values()))
    start = ours.clone()
    named = [(key, weight.clone()) for key, weight in views(spec, ours).items()]
    plain = PlainMuon(named, 0.01)
    muon = Muon(spec, ours, Training(optimiser="muon"), {})
    for step in range(3):
        gradient = torch.randn_like(ours)
        for key, weight in named:
            weight.grad = views(spec, gradient)[key].clone()
        plain.step()
        muon.step(gradient, StepSettings(step, 0.01, 0.1, None))
    theirs = torch.cat([weight.flatten() for _, weight in named])
    assert (ours - theirs).norm() < error * (ours - start).norm()
