"""A cached result equals a fresh one, and anything that could change it makes it fresh."""

import copy
import shutil
import warnings
from pathlib import Path

import pandas as pd
import pytest
import torch
from planted import TINY

import interp
from interp.analysis import environment
from interp.analysis.cache_files import Cache
from interp.analysis.measuring import Sweep
from interp.errors import InterpWarning
from interp.probes.registry import ANALYSES
from interp.runs import layout
from interp.storage import read_tensors, write_tensors

EXAMPLES = "tokens,answer\n1 2 3 4 5,1\n5 4 3 2 {},0\n"


@pytest.fixture(autouse=True)
def measured(monkeypatch, tmp_path):
    """Turns on a cache of the test's own, and lists the steps that are really measured."""
    monkeypatch.setenv("INTERP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("INTERP_CACHE_GB", "1")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    steps, measure = [], Sweep.measure
    monkeypatch.setattr(Sweep, "measure", lambda s, step: steps.append(step) or measure(s, step))
    return steps


@pytest.fixture
def mine(run42):
    """The name of a copy of run42, which a test may change."""
    shutil.copytree(run42.path, "checkpoints/mine")
    return "mine"


def everything(result):
    return repr((result.to_json(), result.rows, result.views, result.notes, result.inputs))


def change_weights(name, step):
    path = Path("checkpoints", name, layout.checkpoint(step))
    weights, note = read_tensors(path)
    write_tensors(path, {key: tensor.flip(0) * 1.5 for key, tensor in weights.items()}, note)


QUICK = {
    "fingerprint": {"permutations": 20},
    "circuit": {"examples": 16, "controls": 1},
    "sharpness": {"examples": 8, "draws": 2, "eigenvalue": False},
    "bound": {"draws": 2},
    "decode": {"examples": 32},
    "subspace": {"examples": 128, "iterations": 3, "dims": "1"},
    "llc": {"burn_in": 0, "draws": 8},
    "evolution": {"examples": 16},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(ANALYSES) - {"grok", "diff", "align"}))
def test_every_analysis_is_kept_exactly(name, families, measured):
    run = families[{"spectrum": "group", "bound": "boolean"}.get(name, "shortcut")]
    options = {"step": "first,last", **QUICK.get(name, {})}
    fresh = getattr(interp, name)(run, cache=False, **options)
    once = [*measured]
    assert {*once} == {0, 40} and {path.name for path in Path().glob("cache/*")} <= {"kernels"}
    for _ in range(2):
        assert everything(getattr(interp, name)(run, **options)) == everything(fresh)
    assert measured == once * 2


@pytest.mark.slow
def test_the_circuits_of_an_alignment_are_kept_exactly(mine, measured):
    def aligned(cache):
        runs = [f"{mine}@onset", f"{mine}@last"]
        return everything(interp.align(runs, view="consensus", examples=32, cache=cache))

    fresh, kept = aligned(False), aligned(True)
    assert len({*measured}) == 2
    measured.clear()
    assert aligned(True) == kept == fresh and not measured


def test_a_grown_series_costs_only_its_new_checkpoints(measured):
    settings = TINY | {"train.engine": "torch", "train.save_every": 10}
    before = interp.train("a", "max-parity", settings, steps=20).steps
    interp.patch("a@all")
    after = interp.train("a", steps=40, resume=True).steps
    measured.clear()
    grown = interp.patch("a@all")
    assert measured == sorted(set(after) - set(before)) and len(measured) < len(after)
    assert everything(grown) == everything(interp.patch("a@all", cache=False))


def test_an_interrupted_survey_goes_on(run42, measured):
    def stop(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interp.logit_lens(run42, step=[0, 4, 16], progress=stop)
    interp.logit_lens(run42, step=[0, 4, 16])
    assert measured == [0, 4, 16]


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: change_weights("mine", 2000),
        lambda patch: Path("my.csv").write_text(EXAMPLES.format(2)),
        lambda patch: patch.setattr(environment, "code_digest", lambda: "edited"),
        lambda patch: patch.setattr(environment, "_libraries", lambda: ["upgraded"]),
        lambda patch: patch.setattr(interp, "_IMPORTED_AT", 0),
        lambda patch: shutil.rmtree("cache"),
    ],
    ids=["weights", "file", "code", "library", "edited since the import", "deleted"],
)
def test_a_change_is_measured_anew(change, mine, measured, monkeypatch):
    Path("my.csv").write_text(EXAMPLES.format(1))
    for _ in range(2):
        interp.ablate(mine, data="my.csv")
    change(monkeypatch)
    interp.ablate(mine, data="my.csv")
    assert measured == [2000, 2000]


def test_options_and_data_count_by_their_content(run42, measured):
    def frame(last):
        return pd.DataFrame({"tokens": ["1 2 3 4 5", f"5 4 3 2 {last}"], "answer": [1, 0]})

    batch = copy.deepcopy(run42.data("iid")[:8])
    for count, options in enumerate([{"data": frame(1)}, {"data": frame(2)}, {"data": batch}], 1):
        for seed in (0, 1, 0):
            interp.ablate(run42, seed=seed, **copy.deepcopy(options))
        assert len(measured) == 2 * count
    batch.inputs[0, 0] = (batch.inputs[0, 0] + 1) % 5
    interp.ablate(run42, data=batch)
    assert len(measured) == 7


def test_a_file_that_changes_while_it_is_measured_leaves_nothing(mine, measured):
    def edit(done, total):
        Path("my.csv").write_text(EXAMPLES.format(2))

    Path("my.csv").write_text(EXAMPLES.format(1))
    interp.ablate(mine, step=[0, 4], data="my.csv", progress=edit)
    Path("my.csv").write_text(EXAMPLES.format(1))
    interp.ablate(mine, step=[0, 4], data="my.csv")
    assert measured == [0, 4, 4]


def test_a_declared_checkpoint_counts_and_no_other(mine, measured):
    def fingerprint():
        return interp.fingerprint(mine, layer=0, permutations=20).rows

    first = fingerprint()
    change_weights(mine, 4)
    assert fingerprint() == first and len(measured) == 1
    change_weights(mine, interp.load(mine).one_step("saturation"))
    assert fingerprint() != first


def test_a_note_made_once_for_a_series_is_kept_with_each_checkpoint(families, measured):
    both = interp.fingerprint(families["group"], step="first,last", permutations=20)
    last = interp.fingerprint(families["group"], step="last", permutations=20)
    assert "never saturated" in last.notes[0] and last.notes == both.notes
    assert measured == [0, 40]


@pytest.mark.slow
def test_the_other_side_of_a_diff_counts(mine, run42, measured):
    first = interp.diff(run42, "mine@0", swap=False).rows
    assert interp.diff(run42, "mine@0", swap=False).rows == first and len(measured) == 1
    change_weights(mine, 0)
    assert interp.diff(run42, "mine@0", swap=False).rows != first


class SinceTheStart(interp.Probe):
    def measure(self, subject):
        def start():
            subject.note("From step 0.")
            warnings.warn("Mind the start.", InterpWarning, stacklevel=1)
            return subject.at(0).network.weights["embed.W_E"].norm()

        norm = subject.network.weights["embed.W_E"].norm()
        return [{"growth": norm / subject.once("start", start)}]


def test_what_was_worked_out_once_counts_for_every_checkpoint(mine, measured):
    def growth(step):
        with pytest.warns(InterpWarning, match="Mind the start") as caught:
            result = interp.over_steps(mine, SinceTheStart(), step=step, cache=True)
        assert result.notes == ["From step 0."] and len(caught) == 1
        return result.rows[-1]["growth"]

    first = growth([4, 16])
    assert growth([4, 16]) == first and measured == [4, 16]
    change_weights(mine, 0)
    assert growth([4, 16]) == pytest.approx(first / 1.5)


def test_your_own_code_is_kept_only_on_request_and_by_all_that_it_reads(families, measured):
    def value(scale, cache=True):
        def function(model):
            return scale * float(Path("number" + str(1)).read_text())

        return interp.over_steps(families["mlp"], function, step=0, cache=cache).rows[0]["value"]

    Path("number1").write_text("3")
    assert [value(2, None), value(2, None), value(2), value(2)] == [6] * 4
    assert len(measured) == 3
    assert value(5) == 15
    Path("number1").write_text("4")
    assert value(5) == 20


def test_a_file_of_yours_counts_with_its_helpers(families, cli, measured):
    Path("own.py").write_text("import helper\ndef size(model):\n    return helper.size()\n")
    line = f"probe own.py:size --ckpt {families['mlp'].path} --cache --json"
    for size in (1, 1, 2):
        Path("helper.py").write_text(f"def size():\n    return {size}\n")
        assert cli(line).rows[0]["value"] == size
    assert len(measured) == 2


def test_code_that_cant_be_kept_says_so(families):
    numbers = (number for number in range(9))
    with pytest.warns(InterpWarning, match="not cached: a generator"):
        interp.over_steps(families["mlp"], lambda model: next(numbers), cache=True)


def test_a_model_in_memory_counts_with_its_weights_and_hooks(run42, measured):
    model, data = run42.model(), run42.data("iid")[:16]

    def baseline():
        return interp.ablate(model, data=data, layer=1).rows[0]["baseline"]

    first = baseline()
    assert baseline() == first and len(measured) == 1
    with torch.no_grad():
        model.W_U.mul_(2)
    assert (second := baseline()) != first
    model.add_hook("hook_embed", lambda value, hook: value * 0, is_permanent=True)
    assert baseline() != second


@pytest.mark.slow
def test_a_report_made_again_measures_and_draws_nothing(families, cli, measured, monkeypatch):
    line = f"report --ckpt {families['group'].path}@last --out"
    assert cli(f"{line} first.html").status == 0
    monkeypatch.setattr("interp.reports.pictures.picture_address", pytest.fail)
    monkeypatch.setattr(Cache, "put", pytest.fail)
    assert cli(f"{line} again.html").status == 0
    assert Path("again.html").read_bytes() == Path("first.html").read_bytes()


def test_no_cache_neither_reads_nor_writes(mine, cli, measured):
    line = "logit-lens --ckpt mine --json"
    assert cli(f"{line} --no-cache").rows and not Path("cache").exists()
    assert cli(line).rows == cli(f"{line} --no-cache").rows
    assert len(measured) == 3


@pytest.mark.parametrize("in_memory", [True, False])
def test_a_patched_class_and_a_global_hook_count(in_memory, run42, monkeypatch):
    model, data = run42.model(), run42.data("iid")[:8]
    source, mlp = model if in_memory else run42, type(model.blocks[0].mlp)

    def baseline():
        return interp.ablate(source, data=data, head="1.0", backend="lens").rows[0]["baseline"]

    def silence(module, given, output):
        return 0 * output if type(module) is mlp else None

    first = baseline()
    with torch.nn.modules.module.register_module_forward_hook(silence):
        assert baseline() != first
    monkeypatch.setattr(mlp, "forward", lambda self, x, *rest, **named: 0 * x)
    assert baseline() != first


def test_a_file_of_yours_that_changes_between_checkpoints_leaves_nothing_stale(families):
    def values(progress=None):
        def function(model):
            return float(Path("number" + str(1)).read_text())

        Path("number1").write_text("3")
        options = {"step": "first,last", "cache": True, "progress": progress}
        return [
            row["value"] for row in interp.over_steps(families["mlp"], function, **options).rows
        ]

    assert values(lambda done, total: Path("number1").write_text("4")) == [3, 4]
    assert values() == [3, 3]


def test_copies_of_a_run_have_their_own_files(families):
    def function(model, run):
        return float(next(run.path.glob("*.txt")).read_text())

    for number in (1, 2):
        path = shutil.copytree(families["mlp"].path, Path(str(number), "copy"))
        (path / "number.txt").write_text(str(number))
        assert interp.over_steps(path, function, step=0, cache=True).rows[0]["value"] == number
