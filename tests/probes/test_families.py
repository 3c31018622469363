"""What a task's `Dataset.family` adds: spectra, study measures and report sections."""

from dataclasses import replace

import pytest

import interp
from interp.studies.presets import take_preset


def test_a_familys_measure_applies_to_that_family_only(families):
    assert set(take_preset("shift", families["mlp"])) == {"total_variation", "shift_kl"}
    with pytest.raises(interp.NotApplicable, match="family subclasses"):
        take_preset("shift", families["group"])


def test_the_family_chooses_the_spectrum_and_an_unknown_one_has_none(families):
    assert "irrep" in interp.spectrum(families["group"]).rows[0]
    assert "term" in interp.spectrum(families["boolean"]).rows[0]
    run = families["group"]
    unknown = interp.InMemory({0: run.network()}, replace(run.dataset, family="toy"))
    with pytest.raises(interp.NotApplicable, match="group or the boolean task"):
        interp.spectrum(unknown)
