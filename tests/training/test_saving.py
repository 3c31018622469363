"""Writing checkpoints together, and evaluating splits together, change nothing that is stored."""

import shutil
from pathlib import Path

import pytest
from planted import TINY, same_files

import interp
from interp.tasks.base import evaluate
from interp.training import saving
from interp.training.engines import make_engine
from interp.training.evaluation import Evaluator
from interp.training.forks import plan_new
from interp.training.session import new_run_state

OFTEN = TINY | {"train.eval_every": 1, "train.save_every": 2}


def copy_at(step, name, copy):
    """Return a `watch` that copies a run's folder at a step, which is what a kill would leave."""

    def watch(row, _):
        if row["step"] == step:
            shutil.copytree(f"checkpoints/{name}", f"checkpoints/{copy}")

    return watch


@pytest.mark.parametrize(("seconds", "last_step"), [(0, 6), (1000, 4)])
def test_a_killed_run_has_what_was_due_and_resumes_to_the_same_files(
    seconds, last_step, monkeypatch
):
    monkeypatch.setattr(saving, "SECONDS_BETWEEN_WRITES", seconds)
    monkeypatch.setattr(saving, "_MOST_HELD_FILES", 3)
    settings = OFTEN | {"train.keep_optimiser": False}
    whole = interp.train("whole", None, settings, steps=10, watch=copy_at(7, "whole", "killed"))
    assert interp.load("killed").steps[-1] == last_step
    assert same_files(whole, interp.train("killed", resume=True))


@pytest.mark.slow
def test_ctrl_c_writes_the_checkpoints_that_are_held(monkeypatch):
    monkeypatch.setattr(saving, "SECONDS_BETWEEN_WRITES", 1000)

    def interrupt(row, _):
        if row["step"] == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interp.train("stopped", None, OFTEN, steps=10, watch=interrupt)
    assert interp.load("stopped").steps == [0, 2, 4]
    whole = interp.train("whole", None, OFTEN, steps=10)
    assert same_files(whole, interp.train("stopped", resume=True))


@pytest.mark.parametrize("task", ["max-parity", "repeat"])
def test_splits_evaluated_as_one_batch_score_as_they_do_apart(task):
    settings = {"task.name": task, "task.held_out": 16, "task.examples": 64}
    plan = plan_new(settings | {"train.eval_examples": 40}, 0, Path())
    engine = make_engine(plan.train, plan.spec, new_run_state(plan, Path()).weights, plan.data)
    apart = evaluate(plan.task, plan.data, engine.predict, 40)
    sizes = []
    predict = engine.predict
    engine.predict = lambda batch: sizes.append(len(batch)) or predict(batch)
    assert Evaluator(plan, engine).row() == pytest.approx(apart, rel=1e-5)
    assert len(sizes) == (1 if engine.name == "cpu" else len(plan.data.splits))
