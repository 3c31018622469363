"""A checkpoint's step is the one that it or its name gives, and a doubt is a message."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from planted import random_network

import interp
from interp.runs.checkpoint_steps import names_by_step

pytestmark = pytest.mark.filterwarnings("ignore:Nothing checks")
MODELS = [random_network(seed, layers=1, d_mlp=0).weights for seed in range(4)]
A, B = MODELS[:2]


def outcome(source):
    """The steps, once the weights are seen to be in the order of MODELS, and what was said."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", interp.InterpWarning)
        run = interp.import_run(source, "mine")
    for step, weights in zip(run.steps, MODELS, strict=False):
        assert torch.equal(run.weights(step)["embed.W_E"], weights["embed.W_E"])
    said = [str(w.message) for w in caught if w.category is interp.InterpWarning]
    return run.steps, " ".join(text for text in said if not text.startswith("Nothing checks"))


def folder(names, **counts):
    for place, name in enumerate(names.split()):
        path = Path("saved", f"{name}.pt")
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save({"model": MODELS[place]} | {k: v[place] for k, v in counts.items()}, path)
    return "saved"


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        ("model_100_loss0.93 model_200_loss0.41 model_300_loss0.07", [100, 200, 300]),
        ("weights.02-0.93 weights.10-0.41", [2, 10]),
        ("model_100_acc97 model_200_acc12", [100, 200]),
        ("m_100_lr1e-3 m_200_lr5e-4", [100, 200]),
        ("step_500 step_1k step_1.5K step_2M", [500, 1000, 1500, 2_000_000]),
        ("step_500 step_1,000 step_1e4", [500, 1000, 10_000]),
        ("step_500 step_1_000 step_1_500", [500, 1000, 1500]),
        ("step_500 step_1.000 step_1.500", [500, 1000, 1500]),
        ("epoch=0-step=100 epoch=3-step=400", [100, 400]),
        ("epoch1_step50 epoch2_step50", [1, 2]),
        ("100steps_9 200steps_8", [100, 200]),
        ("100_steps_seed9 200_steps_seed8", [100, 200]),
        ("pythia_70m_iter_0000100 pythia_70m_iter_0000200", [100, 200]),
        ("steps1000_ckpt100 steps1000_ckpt200", [100, 200]),
        ("step100_20240302 step200_20240301", [100, 200]),
        ("l2_init l2_100 l2_best_150 l2_200", [0, 100, 150, 200]),
        ("init_scale8_100 init_scale8_200", [100, 200]),
        ("100/model 200/model", [100, 200]),
        ("model_100", [100]),
        ("step_900k step_1M step_1B", [900_000, 10**6, 10**9]),
        ("s1e1 s1e2 s1e20", [1, 2, 20]),
    ],
)
def test_steps_from_names(names, steps):
    assert outcome(folder(names)) == (steps, "")


@pytest.mark.parametrize(
    ("names", "counts", "steps", "words"),
    [
        ("a b", {"step": [5, 70]}, [5, 70], ""),
        ("step_5 step_70", {"epoch": [0, 1]}, [5, 70], ""),
        ("epoch_1 epoch_2", {"global_step": torch.tensor([50, 100])}, [50, 100], ""),
        ("m_5 last", {"iter_num": np.array([5, 70])}, [5, 70], ""),
        ("m_5 m_70 last", {"step": [5, 70, 70]}, [5, 70], "same step as m_70.pt"),
        ("m_2 m_1", {"step": [5, 70]}, [5, 70], "m_1 states step 70, against its name"),
        ("step_5 step_70", {"step": [9, 9]}, [5, 70], "names are used"),
        ("l2_100 l2_200 l2_final", {}, [100, 200], "put its step in its name"),
    ],
)
def test_stated_steps_come_first_and_doubts_are_said(names, counts, steps, words):
    got, said = outcome(folder(names, **counts))
    assert got == steps and words in said and bool(said) == bool(words)


@pytest.mark.parametrize(
    "names",
    [
        "m_100_93 m_200_41",
        "m_1_100 m_2_200",
        "m_20240301 m_20240302",
        "step9_1 step9_2 step50_3",
        "low_lr_100 low_lr_200",
        "loss0.93 loss0.41",
        "step100_seed1 step100_seed2",
        "model_seed_1 model_seed_2",
        "epoch0_step500 epoch1_step200",
        "model-00001-of-00002 model-00002-of-00002",
    ],
)
def test_names_that_give_no_one_order_are_refused(names):
    with pytest.raises(interp.UsageError, match="step_100.pt"):
        interp.import_run(folder(names), "mine")


def test_other_files_are_passed_by_but_not_a_hole_in_the_series():
    folder("model_5 model_70")
    torch.save({"state": {}}, "saved/opt_5.pt")
    assert outcome("saved") == ([5, 70], "")
    torch.save({"state": {}}, "saved/model_30.pt")
    with pytest.raises(interp.UsageError, match="model_30.pt holds no"):
        interp.import_run("saved", "other")


@pytest.mark.parametrize(
    ("content", "steps", "words"),
    [
        ({"checkpoints": [A, B], "steps": [5, 70]}, [5, 70], ""),
        ({"models": [B, A], "steps": torch.tensor([70, 5])}, [5, 70], ""),
        ({"checkpoints": [A, B], "steps": [1, 2, 3], "checkpoint_epochs": [5, 70]}, [5, 70], ""),
        ({"checkpoints": {70: B, 5: A}}, [5, 70], ""),
        ({"step_5": A, "step_70": {"model": B}}, [5, 70], ""),
        ({"5": A, "70": B}, [5, 70], ""),
        ([{"step": 5, "model": A}, {"step": 70, "model": B}], [5, 70], ""),
        ({"history": [(5, A, 0.9), (70, B, 1.0)]}, [5, 70], ""),
        ({"checkpoints": {5: A}, "model": B, "step": 70}, [5, 70], ""),
        ({"checkpoints": {5: A}, "model": B}, [5], "so it is left out"),
        ({"models": {0: A, 50: B}}, [0, 50], ""),
        ({"model": A, "meta": {"step": np.int64(70)}, "epoch": 2}, [70], ""),
    ],
)
def test_steps_inside_a_file(content, steps, words):
    torch.save(content, "model.pt")
    got, said = outcome("model.pt")
    assert got == steps and words in said and bool(said) == bool(words)


@pytest.mark.parametrize(
    "content",
    [
        {"checkpoints": [A, B], "steps": [5]},
        {"checkpoints": [A, B], "steps": [5, 5]},
        {"checkpoints": [A, None], "steps": [5, 70]},
        [{"step": 5, "model": A}, {"step": 5, "model": B}],
        [{"step": 5, "model": A}, {"model": B}],
        [(0, 5, A), (1, 70, B)],
    ],
)
def test_a_list_without_one_step_for_each_is_refused(content):
    torch.save(content, "model.pt")
    with pytest.raises(interp.UsageError, match="step"):
        interp.import_run("model.pt", "mine")


@pytest.mark.parametrize("content", [[A, B], {"checkpoints": [A, B]}, {"models": {0: A, 1: B}}])
def test_steps_that_a_file_lacks_are_asked_for(content, cli):
    torch.save(content, "model.pt")
    command = "import model.pt --name mine --set model.activation=relu"
    cli(command).refuses("--set file.steps=")
    cli(f"{command} --set file.steps=5").refuses("1 steps", "2 checkpoints")
    assert cli(f"{command} --set file.steps=5,70").status == 0
    assert interp.Run(Path("checkpoints/mine")).steps == [5, 70]


@pytest.mark.parametrize(("name", "step"), [("step_2k.pt", 2000), ("z113_seed1.pt", 0)])
def test_a_lone_file_has_only_a_step_that_is_called_one(name, step):
    torch.save(A, name)
    assert outcome(name) == ([step], "")


def test_a_version_is_no_step():
    steps, said = outcome(folder("step=100 step=200 last last-v1"))
    assert steps == [100, 200] and "last-v1.pt has no number" in said


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ("stage1-step9000 stage2-step1000", "one stage at a time"),
        ("step10-tokens42B step20-tokens5B", "by its tokens"),
    ],
)
def test_steps_that_start_again_are_refused(names, words):
    with pytest.raises(interp.UsageError, match=words):
        names_by_step(names.split(), "the revisions")


def test_stages_whose_steps_go_on_are_one_series():
    assert list(names_by_step(["seed3-stage2-step20", "seed3-stage1-step10"], "here")) == [10, 20]
