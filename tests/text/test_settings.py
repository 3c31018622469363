"""A setting that may mean two things is never read as one in silence."""

import warnings
from pathlib import Path
from typing import Literal

import pytest

import interp
from interp.config import assignments
from interp.studies.runner import prepare_study


def test_a_setting_given_twice_gets_a_warning_if_its_values_differ():
    with pytest.warns(interp.InterpWarning, match="k is set to both a and b"):
        assert assignments(["k=a", "k=b"]) == {"k": "b"}
    with warnings.catch_warnings(action="error"):
        assignments(["k=a", "k = a"])


def first_job(text):
    Path("s.toml").write_text(text)
    return prepare_study("s.toml", False, None, None)[1].jobs[0]


@pytest.mark.parametrize(
    "text",
    [
        "train.steps = 2.000",
        "seeds = 2.000",
        "grid.'train.steps' = [2.000]",
        "arms.a.train.steps = 2.000",
        "intervention = [{at = 2.000, freeze = 'E'}]",
    ],
)
def test_a_count_with_a_point_and_three_zeros_is_refused_in_toml(text):
    with pytest.raises(interp.UsageError, match="2.000, which may be 2 or 2000"):
        first_job(text)


def test_other_floats_keep_their_meaning_and_their_hash():
    plain = first_job("train = {steps = 2000, weight_decay = 1.0}")
    for steps in ("2e3", "2000.0"):
        assert (
            first_job(f"train = {{steps = {steps}, weight_decay = 1.000}}").cell_key
            == plain.cell_key
        )


def test_a_value_is_not_dropped_for_a_group_of_settings_under_its_name():
    with pytest.raises(interp.UsageError, match="task is a group of settings"):
        interp.train("a", settings={"task": "group", "task.fraction": 0.5})


def test_the_text_none_is_none_except_in_a_setting_that_takes_text_and_not_none():
    class Noisy(interp.SequenceTask):
        note: str = ""
        noise: Literal["none", "flip"] | float = "flip"
        level: str | None = "high"

    task = Noisy.parse({"note": "None", "noise": "none", "level": "none"}, "task")
    assert (task.note, task.noise, task.level) == ("None", "none", None)
