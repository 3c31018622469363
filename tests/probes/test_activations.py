"""`interp.activations`, and the methods by which a user's probe runs a model."""

import numpy as np
import pytest
import torch
from planted import TINY, column, random_batch, random_network, study_of
from tiny_text import text_model

import interp
from interp import limits
from interp.models.lens import to_lens
from interp.models.shape import ModelShape
from interp.tasks.data import Batch


@pytest.mark.parametrize("backend", ["fast", "lens"])
def test_activations_are_the_cache_with_named_axes(backend, monkeypatch):
    monkeypatch.setattr(ModelShape, "chunk", lambda *given, **named: 5)
    network = random_network(layers=2, heads=2)
    model, batch = to_lens(network).requires_grad_(False), random_batch(network.spec)
    cache, way = model.run_with_cache(batch.inputs)[1], torch.arange(16.0)
    along = interp.Place("resid2", direction=way, label="along")
    expected = {
        "1.*": (cache["z", 1], ("position", "head", "unit")),
        "0.1.pattern@-2": (cache["pattern", 0][:, [1]][:, :, [-2]], ("head", "position", "key")),
        "mlp0.n7": (cache["post", 0][..., [7]], ("position", "neuron")),
        "resid1@scored": (cache["resid_pre", 1][:, [-1]], ("position", "unit")),
        "along": (cache["resid_post", 1] @ way[:, None] / way.norm(), ("position", "direction")),
    }
    found = interp.activations(model, [*list(expected)[:-1], along], data=batch, backend=backend)
    assert list(found) == list(expected)
    for name, (values, axes) in expected.items():
        assert found[name].dims == ("example", *axes)
        np.testing.assert_allclose(found[name], values, atol=1e-5)
    pattern = found["0.1.pattern@-2"].sel(head=1, position=-2)
    assert pattern["token"].values.tolist() == batch.inputs[:, -2].tolist()
    assert found["mlp0.n7"]["neuron"].values.tolist() == [7]


def test_padding_is_nan_and_a_negative_position_counts_from_each_end():
    network = random_network()
    found = interp.activations(network, "resid1,resid1@-1,0.0.pattern", tokens=[[1, 2, 3], [4, 5]])
    stream, last, pattern = found.values()
    assert stream.isnull().any("unit").values.tolist() == [[False] * 3, [False, False, True]]
    np.testing.assert_allclose(last[1, 0], stream[1, 1], atol=1e-6)
    assert last["token"].values.tolist() == [[3], [5]] and "answer" not in last.coords
    assert pattern[1].isnull().sum() == 5 and pattern[0].notnull().all()


def test_text_is_labelled_with_its_tokens():
    found = interp.activations(text_model("words"), "resid1", tokens=["The pilot said", "he ran"])
    assert [text.strip() for text in found["text"].values[1]][1:] == ["he", "ran", ""]


@pytest.mark.slow
def test_steps_runs_and_features_are_labelled(run42):
    stream = interp.activations(run42, "resid2@-1", step=[0, 256])
    assert stream.dims == ("step", "example", "position", "unit")
    assert stream["shortcut"].values.tolist() == run42.data("iid").features["shortcut"].tolist()
    np.testing.assert_array_equal(
        stream.sel(step=[256]), interp.activations(run42, "resid2@-1", step=256)
    )
    study = study_of(TINY | {"train.steps": 10})
    both = interp.activations(study, "1.0", step="all", examples=4)
    assert both.dims[:3] == ("run", "step", "example") and both["seed"].values.tolist() == [0, 1]
    own = interp.activations(study.runs[1], "1.0", step="all", examples=4)
    np.testing.assert_array_equal(both[1], own)
    np.testing.assert_array_equal(both["token"][1], own["token"])


def test_too_many_values_are_refused_at_once(run42, monkeypatch):
    monkeypatch.setattr(limits, "DATA_NUMBERS", 10**6)
    with pytest.raises(interp.UsageError, match="the limit is 1,000,000"):
        interp.activations(run42, "resid1", step="all")


class Swapped(interp.OwnData, interp.Probe):
    def measure(self, subject):
        batch = subject.held_out(self)
        mean = subject.read(batch, "0.1").mean(0, keepdim=True)
        own = subject.read(batch, "mlp0")
        edits = [interp.Edit("0.1", mean), interp.Edit("mlp0", own)]
        assert torch.equal(subject.read(batch, "mlp0", edits), own)
        assert subject.logits(batch, edits).shape == (len(batch), 1, 5)
        change = subject.score(batch, edits) - subject.score(batch)
        kl = subject.score(batch, edits, "kl").mean().item()
        return [subject.interval(change, "change") | {"kl": kl}]


@pytest.mark.parametrize("backend", ["fast", "lens"])
def test_a_probe_of_public_parts_equals_ablate(backend, monkeypatch):
    monkeypatch.setattr(ModelShape, "chunk", lambda *given, **named: 30)
    network = random_network(heads=2)
    model, batch = to_lens(network), random_batch(network.spec, 100)
    (ours,) = interp.survey(model, Swapped(data=batch), backend=backend)[0].rows
    options = {"data": batch, "at": "0.1", "hold": "mlp0", "mode": "mean"}
    (built_in,) = interp.ablate(network, **options).rows
    assert ours["change"] == pytest.approx(built_in["change"], abs=1e-6)
    width = built_in["change_high"] - built_in["change_low"]
    assert ours["change_high"] - ours["change_low"] == pytest.approx(width, rel=0.15)
    assert [ours["kl"]] == pytest.approx(
        column(interp.ablate(network, metric="kl", **options), "ablated"), abs=1e-6
    )


def test_a_value_for_other_examples_is_refused(run42):
    subject, batch = (
        interp.Subject(run42, 2000),
        Batch.of(run42.data("iid").inputs[:8], torch.zeros(8).long()),
    )
    with pytest.raises(interp.UsageError, match="of 3 examples, not 8"):
        subject.logits(batch, interp.Edit("resid1", torch.zeros(3, 6, 64)))


def test_the_places_that_tables_print_can_be_read(run42, families):
    last = interp.activations(run42, "resid2", examples=4).values
    assert (interp.activations(run42, "logits", examples=4).values == last).all()
    site = interp.decode(families["mlp"], feature="label", examples=32).rows[-1]["site"]
    assert interp.activations(families["mlp"], site, examples=4).sizes["example"] == 4
