"""A run holds its latest checkpoints in memory for a moment, and loses none that it could keep."""

import shutil

import pytest
from planted import TINY, same_files

import interp
from interp.training import saving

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
