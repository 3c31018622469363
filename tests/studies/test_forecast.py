"""`interp forecast`, on studies whose figures and outcomes are planted."""

import json
from pathlib import Path

import pytest
from planted import TINY, column
from printed import check_printed

import interp

OWN = """
import numpy as np
import interp

def seed_of(subject):
    return subject.series.record["seed"]

class Odd(interp.Probe):
    def measure(self, subject):
        return [{"value": seed_of(subject) % 2 == 1}]

class Fast(interp.Probe):
    def measure(self, subject):
        return [{"value": subject.series.config["train"]["lr"] > 0.005}]

class Noise(interp.Probe):
    def measure(self, subject):
        draws = np.random.default_rng([seed_of(subject), subject.step]).normal(size=200)
        return [{f"n{index}": float(value) for index, value in enumerate(draws)}]

class Hint(interp.Probe):
    def measure(self, subject):
        assert subject.series.steps == [subject.step] >= [subject.series.history[-1]["step"]]
        return [{"value": -(seed_of(subject) % 2) * (subject.step > 4) + seed_of(subject) / 99}]
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecast")
    lines = "\n".join(f"{key} = {value!r}" for key, value in TINY.items())
    grid = "grid.train.lr = [0.001, 0.01]"
    (folder / "s.toml").write_text(
        f"seeds = 20\n{lines}\ntrain.steps = 8\ntrain.save_every = 2\n{grid}"
    )
    (folder / "own.py").write_text(OWN)
    interp.run_study(folder / "s.toml", workers=1, root=folder)
    return folder


@pytest.fixture
def forecast(project):
    def of(step, outcome, *probes, **more):
        named = [f"{project}/own.py:{name}" for name in probes] or None
        outcome = f"{project}/own.py:{outcome}" if outcome.istitle() else outcome
        return interp.forecast(project / "s", step=step, outcome=outcome, probe=named, **more)

    return of


@pytest.mark.slow
def test_a_planted_predictor_is_found_among_noise_from_the_step_at_which_it_appears(forecast):
    result = forecast([2, 5], "Odd", "Noise", "Hint", cell="train.lr=0.01")
    before, after = result.where(source="figures")
    assert (after["feature"], after["direction"]) == ("hint", "lower") and after["auroc"] > 0.95
    assert after["p_holm"] < 0.05 and after["candidates"] == 201 and after["low"] > 0.5
    # One draw of noise may pass by chance. The tests of the statistics check how often it does.
    assert before["feature"] != "hint" and before["auroc"] < after["auroc"] - 0.1
    assert any(note.startswith("At step 5, a lower hint predicts odd") for note in result.notes)
    assert column(result, "source") == ["figures", "loss curve", "settings"] * 2


@pytest.mark.slow
def test_a_figure_that_only_reveals_the_settings_is_told_from_one_that_adds_to_them(forecast):
    result = forecast(6, "Fast", "Fast")
    check_printed(result)
    figures, _, settings, in_cells = result.rows
    assert figures["auroc"] == settings["auroc"] == 1 and settings["p"] < 0.05
    assert in_cells["auroc"] is None and "The settings alone give 1.00" in result.notes[0]
    assert result.notes[1].endswith("better than the settings alone do.")
    assert "among seeds with the same settings" in forecast(6, "Odd", "Fast", "Hint").notes[1]


@pytest.mark.slow
def test_the_usual_analyses_forecast_a_number(forecast):
    result = forecast(0, "weight_norm", cell="train.lr=0.001")
    assert result.rows[0]["candidates"] > 20 and result.rows[0]["reached"] == 10
    assert any("above the median" in note for note in result.notes)


@pytest.mark.slow
def test_the_command_refuses_what_cannot_be_forecast(cli, project):
    line = f"forecast --ckpt {project}/s@4 --probe {project}/own.py:Hint"
    odd = f"{line} --outcome {project}/own.py:Odd"
    rows = json.loads(cli(f"{odd} --json --plot f.png").out)["rows"]
    assert {"step", "feature", "auroc", "low", "high", "p"} <= set(rows[0]) and Path(
        "f.png"
    ).exists()
    cli(line).refuses("Of the 40 runs, 0 reach it")
    cli(f"{line} --outcome onset_step").refuses("a time or a head")
    cli(f"{odd} --probe patch@onset").refuses("a step of its own")
    cli(f"""{odd} --probe '{{analysis = "patch", head = "1.0"}}'""").refuses("mean nothing")
    cli(f"{odd} --csv {project}/own.py").refuses("own.py")
    cli("forecast --ckpt run42@4").refuses("Name a study")
