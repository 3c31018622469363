"""What a Trainer's state says of its curves, and of which training a checkpoint comes from."""

import json
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import interp
from interp.runs import trainer_log
from interp.runs.checkpoint_steps import names_by_step
from interp.runs.trainer_lineage import why_not_one_training
from interp.runs.trainer_log import held_out_set, read_history

SUMMARY = {"train_runtime": 9.0, "total_flos": 1.0, "train_loss": 1.5, "step": 20}


def checkpoint(name, log=(), seed=0, written=0, **state):
    folder = Path("out", name)
    folder.mkdir(parents=True)
    file = folder / "trainer_state.json"
    file.write_text(json.dumps({"log_history": list(log)} | state))
    os.utime(file, (written, written))
    (folder / "config.json").write_text("{}")
    matrix = torch.randn(64, 64, generator=torch.Generator().manual_seed(seed))
    save_file({"matrix": matrix + 0.1 * written}, folder / "model.safetensors")
    return folder


def test_a_loss_counts_though_its_line_has_timings():
    log = [{"loss": 1 / step, "train_runtime": 0.1, "step": step} for step in (10, 20)]
    rows = read_history(checkpoint("a", [*log, SUMMARY]))
    assert rows == [{"step": 10, "train_loss": 0.1}, {"step": 20, "train_loss": 0.05}]


@pytest.mark.parametrize(
    ("own", "best", "expected"),
    [(0.9, 10, 0.9), (0.9, None, 0.9), (None, 10, None), (None, 20, 0.2), (None, None, 0.2)],
)
def test_a_closing_evaluation_counts_only_if_it_is_of_the_last_step(own, best, expected):
    last = {"loss": 0.5, "step": 20} | ({"eval_loss": own} if own else {})
    log = [last, SUMMARY, {"eval_loss": 0.2, "step": 20}]
    folder = checkpoint("a", log, best_model_checkpoint=best and f"out/checkpoint-{best}")
    assert read_history(folder)[-1].get("eval_loss") == expected


def test_numbers_that_are_stored_as_text_are_read():
    entry = {"loss": "2.5e-1", "eval_accuracy": "0.5%", "note": "warm", "grad": None, "step": "7"}
    expected = {"step": 7, "train_loss": 0.25, "eval_accuracy": 0.005}
    assert read_history(checkpoint("a", [entry])) == [expected]


@pytest.mark.parametrize(
    ("sets", "goal"),
    [
        ("eval", "eval"),
        ("eval_train eval_validation", "eval_validation"),
        ("eval_TrainSubset eval_ood", "eval_ood"),
        ("eval_seen eval_unseen", "eval_unseen"),
        ("eval_sample eval_test", "eval_test"),
        ("eval_train eval", "eval"),
        ("eval_constrained eval_free", "eval_constrained"),
        ("eval_train", "eval"),
    ],
)
def test_training_data_never_dates_the_events(sets, goal):
    row = {f"{name}_{metric}": 0.5 for name in sets.split() for metric in ("accuracy", "loss")}
    assert held_out_set([row]) == goal


@pytest.mark.parametrize(
    ("earlier", "reason"),
    [
        ({"max_steps": 8, "written": 1}, None),
        ({"max_steps": 4, "written": 1}, None),
        ({"max_steps": 8, "written": 3}, None),
        ({"max_steps": 4, "written": 3}, "written last"),
        ({"max_steps": 8, "written": 1, "seed": 1}, "unrelated"),
    ],
    ids=["one training", "resumed", "copied", "a second training", "another seed"],
)
def test_trainings_that_logged_nothing_are_told_apart(earlier, reason):
    later = checkpoint("checkpoint-8", max_steps=8, written=2)
    found = why_not_one_training(checkpoint("checkpoint-4", **earlier), later)
    assert reason in found if reason else found is None


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        ("step_500 step_1k step_1.5k best", [500, 1000, 1500]),
        ("iter_1_000 iter_1_500", [1000, 1500]),
        ("epoch=3-step=400 epoch=4-step=500", [400, 500]),
        ("100 200", [100, 200]),
    ],
)
@pytest.mark.filterwarnings("ignore:These folders")
def test_folders_and_revisions_take_their_steps_as_imported_files_do(names, steps):
    for name in names.split():
        checkpoint(name)
    assert interp.pretrained("out").steps == list(names_by_step(names.split(), "here")) == steps


def test_a_folder_that_is_named_by_its_epoch_has_the_trainers_step():
    for epoch in (1, 2):
        checkpoint(f"epoch_{epoch}", global_step=50 * epoch)
    assert interp.pretrained("out").steps == [50, 100]


@pytest.mark.parametrize(
    ("value", "number"),
    [
        ({"accuracy": 0.5}, 0.5),
        ([0.5], 0.5),
        ("tensor(0.5000, device='cuda:0')", 0.5),
        ("np.float64(0.5)", 0.5),
        ("1,234.5", 12.345),
        (1.0000001, 1.0),
        ("0,500", None),
        ({"first": 0.5, "second": 0.7}, None),
    ],
)
def test_an_accuracy_however_it_was_logged(value, number, tmp_path):
    state = {"log_history": [{"step": 5, "eval_accuracy": value}]}
    (tmp_path / trainer_log.TRAINER_STATE).write_text(json.dumps(state))
    (row,) = trainer_log.with_accuracies_as_fractions(trainer_log.read_history(tmp_path))
    assert row.get("eval_accuracy") == pytest.approx(number)
