"""Any series goes into any analysis: a run, a study, one model, or {step: model}."""

import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from planted import REPOSITORY, TINY, column, random_batch, random_network

import interp

STEPS = [256, 2000]


@pytest.fixture
def study():
    shutil.copytree(REPOSITORY / "tests" / "stored" / "format-1" / "study", "checkpoints/study")
    return interp.load_study("study")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["network", "model"])
def test_models_by_step_give_the_runs_figures(run42, kind):
    models = {step: getattr(run42, kind)(step) for step in reversed(STEPS)}
    data, pairs = {"data": run42.data("iid")[:48]}, {"pairs": run42.pairs()[:32]}
    for probe, figure, options in [
        (interp.ablate, "ablated", data),
        (interp.patch, "raw", pairs),
        (interp.heads, "first_robust_step", data | pairs),
        (interp.attribute, "direct", data),
        (interp.sharpness, "trace", data | {"draws": 2, "eigenvalue": False}),
    ]:
        ours, stored = probe(models, **options), probe(run42, step=STEPS, **options)
        assert column(ours, "step") == column(stored, "step")
        assert column(ours, figure) == pytest.approx(column(stored, figure), rel=1e-3, abs=1e-3)
    assert set(column(interp.ablate(models, step="first", **data), "step")) == {256}
    assert column(interp.over_steps(models, lambda model, step: step + 1), "value") == [257, 2001]
    gaps = column(interp.diff(models, models[2000], **data), "gap", component="all")
    assert abs(gaps[0]) > 0.5 and gaps[-1] == 0
    assert len(interp.attention(models, [3, 11, 4, 0, 7, 12]).frames) == 2


def test_models_in_memory_can_be_given_a_tasks_data(run42):
    series = interp.InMemory({step: run42.network(step) for step in STEPS}, run42.dataset)
    assert (
        interp.conflict(series, examples=8).rows
        == interp.conflict(run42, step=STEPS, examples=8).rows
    )


@pytest.mark.slow
def test_a_report_takes_models_in_memory(run42):
    own = {"data": run42.data("iid")[:48], "pairs": run42.pairs()[:32]}
    for source in ({step: run42.network(step) for step in STEPS}, run42.model()):
        page = interp.report(source, **own).path.read_text(encoding="utf-8")
        assert all(f">{title}<" in page for title in ("Explore", "Heads", "Circuits"))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (lambda net: {}, "is empty"),
        (lambda net: {"early": net}, "a step is a whole number"),
        (lambda net: {0: net, 10: net}, "same model object"),
        (lambda net: {0: net, 10: random_network(layers=1)}, "one shape"),
        (lambda net: {0: net.weights}, "not a dict"),
        (lambda net: [net], "not a list"),
    ],
)
def test_what_is_no_series_is_refused(source, words):
    network = random_network()
    with pytest.raises(interp.UsageError, match=words):
        interp.ablate(source(network), data=random_batch(network.spec))


def test_curves_need_a_series_that_has_some():
    for analysis in (interp.grok, interp.milestones):
        with pytest.raises(interp.NotApplicable, match="has no"):
            analysis({0: random_network()})


@pytest.mark.slow
def test_a_study_is_iterated_indexed_and_its_runs_are_named(study, cli):
    labels = [run.labels for run in study]
    assert len(study) == len(labels) > 1 and study[-1].labels == labels[-1]
    assert [run.labels for run in study[:1]] == labels[:1]
    for run in study:
        assert study[run.labels].path == run.path == interp.load(run.title).path
        whole = interp.ablate(study, step="first").where(**run.labels)
        rows = cli(f"ablate --ckpt '{run.title}@first' --json").rows
        assert [row["ablated"] for row in rows] == [row["ablated"] for row in whole]
    cli("ablate --ckpt study/seed=99").refuses("seed in study", "99")
    cli("ablate --ckpt study/sed=0").refuses("sed", "seed")


@pytest.mark.slow
def test_only_the_keys_that_single_out_a_run_are_needed():
    Path("s.toml").write_text('name = "s"\nseeds = 2\n[grid]\n"task.ratio" = [0.5, 0.9]')
    study = interp.run_study("s.toml", TINY | {"train.steps": 1}, workers=1)
    assert interp.load("s/task.ratio=0.90,seed=1").labels == {"task.ratio": 0.9, "seed": 1}
    with pytest.raises(interp.UsageError, match="2 runs of s; also give task.ratio"):
        study["seed=1"]


@pytest.mark.slow
def test_a_figure_does_not_depend_on_the_other_steps_asked_for(run42, families):
    for probe, run, options in [
        (interp.fingerprint, run42, {"layer": 0}),
        (interp.circuit, run42, {"examples": 32, "controls": 2, "search": "gradients"}),
        (interp.spectrum, families["boolean"], {"queries": 64}),
    ]:
        step = run.steps[-2]
        together = probe(run, step=[run.steps[0], step], **options)
        assert probe(run, step=step, **options).rows == together.where(step=step)


def test_the_method_tells_data_and_weights_apart_by_their_content():
    network = random_network()
    batch, rows = random_batch(network.spec), [{"tokens": "1 2 3", "answer": 1}]

    def method(data, model=network):
        return interp.ablate(model, data=data, mode="zero").method

    def from_file(answer):
        Path("mine.csv").write_text(f"tokens,answer\n1 2 3,{answer}")
        return method("mine.csv")

    assert method(batch) == method(replace(batch)) and batch.digest() in method(batch)["data"]
    assert method(pd.DataFrame(rows)) == method(pd.DataFrame(rows)) and from_file(1) == from_file(1)
    changed = [rows[0] | {"answer": 2}]
    sources = [batch, batch[1:], {"a": batch}, {"a": batch[1:]}, rows, changed]
    sources += [pd.DataFrame(rows), pd.DataFrame(changed)]
    methods = [*map(method, sources), from_file(1), from_file(2), method(batch, random_network(1))]
    assert len(set(map(str, methods))) == len(methods)


class Halved(interp.Probe):
    """A probe that names a place as TransformerLens does."""

    hook: str

    def measure(self, subject):
        assert subject.heads() == subject.layers() == [0, 1] and len(subject.pairs()["rule"])
        assert subject.held_out() is subject.splits()["adversarial"]
        batch = subject.splits()["iid"][:16]
        activation = subject.read(batch, self.hook)
        edits = ([], *(interp.Edit(self.hook, activation * factor) for factor in (1, 0.5)))
        whole, same, half = (subject.logits(batch, edit)[:, 0] for edit in edits)
        hooks = [(self.hook, lambda activation, hook: activation / 2)]
        expected = subject.model.run_with_hooks(batch.inputs, fwd_hooks=hooks)[:, -1]
        errors = (same - whole, half - expected, half - same)
        return [
            dict(
                zip(("same", "error", "moved"), (e.abs().max().item() for e in errors), strict=True)
            )
        ]


@pytest.mark.parametrize("backend", ["fast", "lens"])
@pytest.mark.parametrize("hook", ["blocks.1.attn.hook_z", "blocks.0.hook_resid_post"])
def test_a_probe_written_on_hook_names_matches_transformer_lens(run42, backend, hook):
    (row,) = interp.over_steps(run42, Halved(hook=hook), step="last", backend=backend).rows
    assert max(row["same"], row["error"]) < 1e-3 < row["moved"]


@pytest.mark.parametrize(
    "step",
    ["9" * 400, "0:" + "9" * 5000, float("nan"), float("inf")],
    ids=["long", "range", "nan", "inf"],
)
def test_an_absurd_step_is_refused(run42, step):
    with pytest.raises(interp.UsageError):
        run42.select(step)
    with pytest.raises(interp.UsageError):
        interp.ablate(f"{run42.path}@{step}")


@pytest.mark.parametrize("name", ["x" * 400, "x" * 400 + "/model", "~nobody-here/run"], ids=len)
def test_a_name_that_cannot_be_a_path_is_an_unknown_run(name):
    with pytest.raises(interp.UsageError, match="Unknown run"):
        interp.load(name)
