"""`interp branch`: what its branches are trained on, and what it makes of their outcomes."""

import json
import tracemalloc
from pathlib import Path

import pytest
import torch
from planted import EASY_TASK, TINY, column, random_batch, random_network
from printed import check_printed

import interp
from interp.models.weights.state_dict import flatten
from interp.runs.run import Run
from interp.studies.branches.siblings import loss_barrier

SMALL = TINY | {"train.batch": 16, "train.eval_every": 4, "train.save_every": 8}
OWN = """
import interp

class Norm(interp.Probe):
    def measure(self, subject):
        return [{"value": float(subject.run.weights()["embed.W_E"].norm())}]
"""


def parent(name="p", steps=24, seed=3, **more):
    return interp.train(name, settings=SMALL | more, steps=steps, seed=seed)


def branch(source, **options):
    return interp.branch(source, **{"outcome": "iid_loss", "branches": 2, "workers": 1} | options)


def stored(name="p-branches", **labels):
    return [run for run in interp.load_study(name) if labels.items() <= run.labels.items()]


def bits(run, step=None):
    return flatten(run.spec, run.weights(step))


def stamps():
    return {path: path.stat().st_mtime_ns for path in Path().glob("*/*-branches/*/*/step-*")}


def parents_study(seeds=6, more=""):
    lines = "\n".join(f"{key} = {value!r}" for key, value in SMALL.items())
    Path("s.toml").write_text(f"seeds = {seeds}\n{lines}\ntrain.steps = 16\n{more}")
    return interp.run_study("s.toml", workers=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "more",
    [
        {},
        {"task.examples": "fresh", "train.optimiser": "sgd"},
        {"intervention": [{"at": 3, "until": 14, "clamp": "mlp0=mean", "remove_layer": 1}]},
        {"train.keep": 1, "train.keep_optimiser": False, "train.schedule": "cosine"},
    ],
)
def test_a_branch_on_its_parents_order_repeats_it_from_saved_and_unsaved_steps(more):
    run = parent(**more)
    result = branch(run, step=[0, 3, 8, 13], vary="nothing", branches=None)
    assert column(result, "value") == [run.history[-1]["iid_loss"]] * 4
    assert all(bits(one).equal(bits(run)) and one.history == run.history for one in stored())


@pytest.mark.slow
def test_each_variation_changes_one_thing():
    run = parent()
    result = branch("p@0,8", vary="order,noise,weights,data", settings={"train.keep": 9})
    assert [(row["step"], row["vary"]) for row in result.rows] == [
        *((0, vary) for vary in ("order", "noise", "weights", "data")),
        (8, "order"),
        (8, "noise"),
    ]
    for vary, differing in {"order": "train", "weights": "model", "data": "task"}.items():
        for one in stored(vary=vary, start=0):
            assert bits(one, 0).equal(bits(run, 0)) == (differing != "model")
            assert (one.dataset.digest() == run.dataset.digest()) == (differing != "task")
            assert (one.seeds["train"] == run.seeds["train"]) == (differing != "train")
    first, second = stored(vary="noise", start=8)
    assert first.seeds["train"] == run.seeds["train"] and not bits(first, 8).equal(bits(second, 8))
    moved = (bits(first, 8) - bits(run, 8)).norm() / bits(run, 8).norm()
    assert moved == pytest.approx(0.001, rel=0.3)


@pytest.mark.slow
def test_noise_leaves_frozen_weights_alone():
    run = parent(**{"intervention.freeze": "E"})
    branch("p@8", vary="noise", noise=0.1)
    assert stored()[0].weights()["embed.W_E"].equal(run.weights(0)["embed.W_E"])


@pytest.mark.slow
def test_a_full_batch_run_is_told_that_it_has_no_order():
    parent(**{"train.batch": None})
    with pytest.raises(interp.UsageError, match=r"no order of batches.*--vary noise"):
        branch("p@8")
    assert len(set(column(branch("p@8", vary="noise", view="branches"), "value"))) == 2


@pytest.mark.slow
def test_branches_keep_one_checkpoint_and_are_resumed_and_shared():
    def stop_after_three(done, total):
        if (done, total) == (3, 6):
            raise KeyboardInterrupt

    parent()
    with pytest.raises(KeyboardInterrupt):
        branch("p@0,5", branches=3, progress=stop_after_three)
    before = stamps()
    assert column(branch("p@0,5", branches=3, dry_run=True), "runs") in ([1, 2], [2, 1])
    resumed = branch("p@0,5", branches=3)
    assert resumed.rows == branch("p@0,5", branches=3, name="whole").rows
    assert before.items() <= stamps().items() and {len(one.steps) for one in stored()} == {1}
    before = stamps()
    branch("p@0,5", branches=2, outcome="weight_norm")
    branch("p@0,5", branches=2)
    assert stamps() == before and len(stored()) == 6
    branch("p@5", branches=3, change="freeze=E")
    assert len(stamps()) == len(before) + 3


@pytest.mark.slow
def test_a_parent_that_is_trained_anew_is_not_mixed_with_the_old_one():
    parent()
    branch("p@0,8")
    run = interp.train("p", settings=SMALL, steps=24, seed=4, overwrite=True)
    assert column(branch("p@8", vary="nothing", branches=1), "value") == [
        run.history[-1]["iid_loss"]
    ]
    assert len(stored()) == 1


@pytest.mark.slow
def test_a_change_that_does_nothing_shows_nothing_and_a_planted_window_is_found():
    # The run's own freeze leaves only steps 8 to 16 in which the embedding can change at all.
    frozen = [{"at": 0, "until": 8, "freeze": "E"}, {"at": 16, "until": 24, "freeze": "E"}]
    parent(**{"intervention": frozen, "train.lr": 0.01})
    Path("own.py").write_text(OWN)
    asked = {"outcome": "own.py:Norm", "branches": 8, "window": 8}
    result = branch("p@0,8,16", change={"intervention.freeze": "E"}, **asked)
    assert [row["p_holm"] < 0.05 for row in result.rows] == [False, True, False]
    assert [row["difference"] != 0 for row in result.rows] == [False, True, False]
    assert "The change freeze=E for 8 steps lowers norm if it begins at step 8." in result.notes
    idle = branch("p@8", change="weight_decay=0.1", **asked)
    check_printed(idle)
    check_printed(branch("p@8", change="weight_decay=0.1", view="branches", **asked))
    assert (idle.rows[0]["difference"], idle.rows[0]["p"]) == (0, 1)
    assert idle.rows[0]["value"] == idle.rows[0]["control"] and "not shown" in idle.notes[0]


@pytest.fixture
def easy():
    Path("easy.py").write_text(EASY_TASK)
    settings = {"train.lr": 0.01, "train.batch": 8, "train.eval_every": 4}
    run = interp.train("p", "easy.py:Easy", settings, steps=80)
    assert 4 < run.events["onset"] < 60
    return run


@pytest.mark.slow
def test_a_branch_stops_at_its_event_and_none_is_trained_once_that_has_come(easy):
    onset = easy.events["onset"]
    early, late = branch("p", step=[0, onset], outcome="onset").rows
    assert (early["already"], late["already"], late["value"], late["low"]) == (0, 1, 1, 1)
    assert [one.steps for one in stored()] == [[one.events["onset"]] for one in stored(start=0)]
    times = branch("p", step=[0, onset], outcome="onset_step", view="branches")
    assert column(times, "value") == [one.events["onset"] for one in stored()] + [onset] * 2
    assert branch("p@0", outcome="onset", steps=2).rows[0]["value"] == 0
    at_onset = branch("p", step=[0, 70], outcome="test_loss@onset", vary="nothing", branches=1)
    expected = next(row["test_loss"] for row in easy.history if row["step"] == onset)
    assert column(at_onset, "value") == [expected] * 2
    missed = branch("p@0", outcome="test_loss@onset", steps=2)
    assert (
        missed.rows[0]["value"] is None and "2 of the 2 branches don't have it" in missed.notes[0]
    )


@pytest.mark.slow
def test_a_task_may_be_edited_only_if_it_stays_the_same(easy):
    source = Path("easy.py").read_text()
    Path("easy.py").write_text(f"{source}\n# A remark.\n")
    with pytest.warns(interp.InterpWarning, match="has changed"):
        branch("p@5", outcome="test_loss", vary="nothing", branches=1)
    assert bits(stored()[0]).equal(bits(easy))
    Path("easy.py").write_text(f"{source}\nEasy.label = lambda self, x: x[1] % 2\n")
    with pytest.raises(interp.UsageError, match="can't be rerun"), pytest.warns():
        branch("p@5", outcome="test_loss")


@pytest.mark.slow
def test_a_diverged_branch_counts_as_missing_the_event():
    parent(**{"train.optimiser": "sgd"})
    result = branch("p@8", outcome="onset", change="lr=1e30")
    assert (result.rows[0]["branches"], result.rows[0]["value"]) == (2, 0)
    assert any("2 of the 2 changed branches diverged" in note for note in result.notes)
    assert "could be compared" in branch("p@8", change="lr=1e30").notes[0]
    (row,) = branch("p@8", outcome="onset", settings={"train.lr": 1e30}).rows
    assert (row["branches"], row["value"]) == (2, 0)


@pytest.mark.slow
def test_a_studys_decided_share_rises_to_one_and_its_report_has_every_experiment():
    parents_study()
    Path("own.py").write_text(OWN)
    result = branch("s@0,15", outcome="own.py:Norm", vary="order,weights")
    assert [(row["vary"], row["parents"]) for row in result.rows] == [
        ("order", 6), ("weights", 6), ("order", 6),
    ]  # fmt: skip
    check_printed(result)
    by_order, by_weights, late = column(result, "decided")
    assert by_weights < 0.5 < by_order < late and late > 0.99
    assert "By step 0, norm" in result.notes[0] and "the initial weights" in " ".join(result.notes)
    each = branch("s@15", outcome="own.py:Norm", view="parents", parents=2)
    assert column(each, "seed") == [0, 1]
    changed = branch("s@15", outcome="own.py:Norm", change="weight_decay=50")
    assert (changed.rows[0]["parents"], changed.rows[0]["p"]) == (6, 2 / 2**6)
    report = interp.report("s-branches")
    page = report.path.read_text(encoding="utf-8")
    assert "When is norm decided?" in page and "When does weight_decay=50 alter" in page
    assert {*result.notes, *changed.notes} <= set(report.summary)


def test_the_barrier_is_zero_between_copies_and_is_the_rise_of_the_loss():
    first, second = random_network(seed=0), random_network(seed=1)
    batch = random_batch(first.spec)
    assert loss_barrier(first, first, batch) == pytest.approx(0, abs=1e-6)

    def loss(share):
        mixed = first.flat_parameters().lerp(second.flat_parameters(), share)
        logits = first.with_parameters(mixed).trace(batch.inputs, batch.positions).logits
        return float(torch.nn.functional.cross_entropy(logits[:, -1], batch.answers))

    rises = [loss(i / 10) - (1 - i / 10) * loss(0) - i / 10 * loss(1) for i in range(11)]
    assert loss_barrier(first, second, batch) == pytest.approx(max(rises), abs=1e-5)


@pytest.mark.slow
def test_late_siblings_share_their_circuit_and_early_ones_have_a_barrier(run42):
    result = interp.branch(
        run42, step=[0, 1056], steps=1060, branches=2, view="siblings", workers=1
    )
    check_printed(result)
    early, late = result.where(pairs="rule")
    assert early["barrier"] > 0.1 and late["barrier"] < 0.001 and late["agreement"] == 1
    assert late["overlap"] > 0.6 > late["floor"]
    assert "from step 1,056" in result.notes[0] and len(result.plot().axes) > 3


@pytest.mark.slow
def test_the_head_with_a_role_is_an_outcome():
    settings = {"task.held_out": 16, "intervention.clamp": "0.1.pattern=previous"}
    interp.train("p", "recall", settings, steps=4)
    (row,) = branch("p@2", outcome="previous_head").rows
    assert (row["outcome"], row["value"]) == ("previous_head=0.1", 1)


@pytest.mark.slow
def test_workers_stacks_and_a_cluster_give_the_same_branches():
    distributed = pytest.importorskip("distributed")
    parent()
    expected = column(branch("p@5", view="branches"), "value")
    assert column(branch("p@5", view="branches", name="a", workers=2), "value") == expected
    stacked = branch("p@5", view="branches", name="b", stack=True, workers=2)
    assert column(stacked, "value") == pytest.approx(expected, rel=1e-3)
    options = {"host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        address = cluster.scheduler_address
        sent = branch("p@5", view="branches", name="c", workers=None, cluster=address)
    assert column(sent, "value") == expected


@pytest.mark.slow
def test_ten_times_the_branches_hold_no_more_models_or_data():
    def peak(count):
        tracemalloc.start()
        branch("p@23", branches=count, name=f"b{count}")
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    parent()
    peak(1)
    assert peak(20) - peak(2) < 18 * 20_000


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("p@24", "too late"),
        ("p@1,000", "one number or a list"),
        ("p@onsett", "Can't read the step"),
        ("p@onset", "never reached onset"),
        ("p@8 --vary weights", "only at step 0"),
        ("p@0,8 --vary data", "only at step 0"),
        ("p@8 --vary ordr", "Did you mean order"),
        ("p@8 --vary nothing --branches 2", "there is one"),
        ("p@8 --noise 0.1", "--vary noise"),
        ("p@8 --window 4", "needs --change"),
        ("p@8 --change freez=E", "Did you mean intervention.freeze"),
        ("p@8 --change freeze=9.9", "9"),
        ("p@8 --change freeze=E --change at=4", "lies before step 8"),
        ("p@8 --outcome onsett", "Did you mean onset"),
        ("p@8 --outcome onset@saturation", "is an event itself"),
        ("p@8 --outcome diff", "several checkpoints"),
        ("p@8 --outcome iid_loss@4", "too late"),
        ("p@8 --view decided", "at least 6 seeds"),
        ("p@8 --parents 3", "runs of a study"),
        ("p@8 --set train.steps=9", "--steps"),
        ("p@8 --branches 0", "branches can't be 0"),
        ("p@8 --branches 100000", "the limit is"),
        ("p@30 --steps 40", "no state at step 30"),
        ("p@8 --name p", "not a study"),
    ],
)
def test_a_bad_request_is_refused_and_leaves_nothing_behind(cli, flags, words):
    parent()
    cli(f"branch --workers 1 --ckpt {flags}").refuses(words)
    assert [path.name for path in Path("checkpoints").iterdir()] == ["p"]


@pytest.mark.slow
def test_the_command_prints_saves_and_keeps_other_studies_safe(cli):
    parent()
    line = "branch --ckpt p@0:9:8 --branches 2 --workers 1"
    rows = json.loads(cli(f"{line} --json --csv b.csv --plot b.png").out)["rows"]
    assert [(row["step"], row["outcome"], row["branches"]) for row in rows] == [
        (0, "onset", 2), (8, "onset", 2),
    ]  # fmt: skip
    assert Path("b.csv").exists() and Path("b.png").exists()
    assert Run(stored()[0].path).lineage["step"] == 0
    parents_study(1)
    cli(f"{line} --name s").refuses("of another kind")
    cli("branch --ckpt s@0 --name p-branches").refuses("holds the branches of p")
    cli("study s.toml --name p-branches").refuses("interp branch")
    Path("checkpoints/p-branches/branches.json").write_text("{")
    cli(line).refuses("Delete it")
    Path("checkpoints/p-branches/branches.json").unlink()
    before = stamps()
    assert json.loads(cli(f"{line} --json").out)["rows"] == rows and stamps() == before
