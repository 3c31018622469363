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
from interp.analysis.cache_files import CacheFiles
from interp.analysis.survey import SeriesRequest
from interp.errors import InterpWarning
from interp.probes.causal.ablation import Ablation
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
    steps, measure = [], SeriesRequest.measure
    monkeypatch.setattr(
        SeriesRequest, "measure", lambda s, step: steps.append(step) or measure(s, step)
    )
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


@pytest.mark.slow
def test_a_grown_series_costs_only_its_new_checkpoints(measured):
    settings = TINY | {"train.engine": "torch", "train.save_every": 10}
    before = interp.train("a", "max-parity", settings, steps=20).steps
    interp.patch("a@all")
    after = interp.train("a", steps=40, resume=True).steps
    measured.clear()
    grown = interp.patch("a@all")
    assert measured == sorted(set(after) - set(before)) and len(measured) < len(after)
    assert everything(grown) == everything(interp.patch("a@all", cache=False))


@pytest.mark.slow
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
        lambda patch: patch.setattr(environment, "_code_digest", lambda: "edited"),
        lambda patch: patch.setattr(environment, "_processor_and_libraries", lambda: ["upgraded"]),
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
    assert "never relied on" in last.notes[0] and last.notes == both.notes
    assert measured == [0, 40]


@pytest.mark.slow
def test_the_other_side_of_a_diff_counts(mine, run42, measured):
    first = interp.diff(run42, "mine@0", swap=False).rows
    assert interp.diff(run42, "mine@0", swap=False).rows == first and len(measured) == 1
    change_weights(mine, 0)
    assert interp.diff(run42, "mine@0", swap=False).rows != first


class SinceTheStart(interp.Probe):
    version = 1

    def other_checkpoints(self, series):
        return [(series, 0)]

    def measure(self, subject):
        def start():
            subject.note("From step 0.")
            return subject.at(0).network.weights["embed.W_E"].norm()

        norm = subject.network.weights["embed.W_E"].norm()
        return [{"growth": norm / subject.once("start", start)}]


def test_what_was_worked_out_once_counts_for_every_checkpoint(mine, measured):
    def growth(step):
        result = interp.over_steps(mine, SinceTheStart(), step=step, cache=True)
        assert result.notes == ["From step 0."]
        return result.rows[-1]["growth"]

    first = growth([4, 16])
    assert growth([16]) == first and measured == [4, 16]
    change_weights(mine, 0)
    assert growth([4, 16]) == pytest.approx(first / 1.5)


OWN = """import interp
class P(interp.Probe):
    {version}
    scale: int = {scale}
    def measure(self, subject):
        return [{{"value": self.scale * {value}}}]
"""


def own_value(cli, version="version = 1", scale=1, value=1, flag="--cache", file="own.py"):
    Path(file).write_text(OWN.format(version=version, scale=scale, value=value))
    outcome = cli(f"probe {file}:P --ckpt mine@0 {flag} --json")
    return outcome.rows[0]["value"], outcome.err


def test_your_probe_is_kept_on_request_by_its_version_and_its_options(mine, cli, measured):
    assert [own_value(cli, flag=flag) for flag in ("", "", "--cache", "--cache")] == [(1, "")] * 4
    assert len(measured) == 3
    assert own_value(cli, value=2) == (1, "")
    assert own_value(cli, "version = 2", value=2) == (2, "")
    assert own_value(cli, "version = 2", scale=5, value=2) == (10, "")
    assert own_value(cli, value=7, file="namesake.py") == (7, "")


def test_without_a_version_your_probe_is_measured_afresh_and_told_so(mine, cli):
    for value in (1, 2):
        found, said = own_value(cli, version="", value=value)
        assert found == value and "P declares no `version`" in said
    assert own_value(cli, version="", flag="")[1] == ""


def test_a_version_may_be_written_with_a_type(mine, cli, measured):
    assert [own_value(cli, "version: int = 3") for _ in range(2)] == [(1, "")] * 2
    assert len(measured) == 1
    assert own_value(cli, "version: int = 4", value=2) == (2, "")


class Heir(SinceTheStart):
    pass


class Undeclared(interp.Probe):
    version = 1

    def measure(self, subject):
        return [{"steps": subject.once("steps", lambda: len(subject.series.steps))}]


class Overreaching(SinceTheStart):
    version = 1

    def measure(self, subject):
        return [{"step": subject.at(0).step + subject.at(40).step}]


class Counting(SinceTheStart):
    version = 1

    def measure(self, subject):
        return [{"steps": len(subject.asked)}]


class Warns(interp.Probe):
    version = 1

    def measure(self, subject):
        subject.once("warn", lambda: warnings.warn("Mind it.", InterpWarning, stacklevel=1))
        return [{"value": 1}]


class Opaque(interp.Probe):
    version = 1
    held: object

    def measure(self, subject):
        return [{"value": 1}]


@pytest.mark.filterwarnings("ignore:Mind it")
@pytest.mark.parametrize(
    ("measurement", "reason"),
    [
        (lambda model: 1, "function has no `version`"),
        (Heir(), "Heir declares no `version`"),
        (Undeclared(), "beyond its `depends_on`"),
        (Overreaching(), "beyond its `depends_on`"),
        (Counting(), "beyond its `depends_on`"),
        (Opaque(held=["."]), "names the folder"),
        (Warns(), "gave a warning"),
        (Opaque(held=iter([])), "holds a list_iterator"),
        (Ablation(metric=lambda x, b: x[:, 0, 0]), "no `version`"),
    ],
)
def test_what_cant_be_kept_says_why_and_is_measured_afresh(measurement, reason, families, measured):
    for _ in range(2):
        with pytest.warns(InterpWarning, match=f"not cached: .*{reason}"):
            interp.over_steps(families["shortcut"], measurement, step="first,last", cache=True)
    assert measured == [0, 40] * 2


def test_a_file_that_an_option_of_yours_names_counts(families):
    class Reader(interp.Probe):
        version = 1
        files: tuple[str, ...] = ("number.txt",)

        def measure(self, subject):
            return [{"value": int(Path(self.files[0]).read_text())}]

    for number in (1, 2):
        Path("number.txt").write_text(str(number))
        assert interp.over_steps(families["mlp"], Reader, cache=True).rows[0]["value"] == number


def test_a_run_among_the_options_counts_by_its_weights(mine, run42):
    class Other(interp.Probe):
        version = 1
        other: object

        def measure(self, subject):
            return [{"norm": self.other.weights()["embed.W_E"].norm().item()}]

    def norm():
        return interp.survey(run42, Other(other=interp.load(mine)), cache=True)[0].rows[0]["norm"]

    first = norm()
    change_weights(mine, 2000)
    assert norm() == pytest.approx(1.5 * first)


def test_a_model_in_memory_is_never_cached(run42, measured):
    model = run42.model()
    data = run42.data("iid")[:16]

    def baseline():
        return interp.ablate(model, data=data, layer=1).rows[0]["baseline"]

    first = baseline()
    model.add_hook("hook_embed", lambda value, hook: value * 0, is_permanent=True)
    assert baseline() != first and not Path("cache/results").exists()


@pytest.mark.slow
def test_activations_and_alignments_are_kept_exactly(mine, measured):
    def read(cache):
        return interp.activations(mine, "1.0.pattern", step=[0, 4], examples=8, cache=cache)

    def aligned(cache):
        return everything(
            interp.align([f"{mine}@0", mine], view="layers", examples=16, cache=cache)
        )

    fresh = read(False), aligned(False)
    read(None), aligned(None)
    assert len(measured) == 2 * (2 + 3)
    measured.clear()
    assert read(None).identical(fresh[0]) and aligned(None) == fresh[1] and not measured


@pytest.mark.slow
def test_a_report_made_again_measures_and_draws_nothing(families, cli, measured, monkeypatch):
    line = f"report --ckpt {families['group'].path}@last --out"
    assert cli(f"{line} first.html").status == 0
    monkeypatch.setattr("interp.reports.pictures.picture_address", pytest.fail)
    monkeypatch.setattr(CacheFiles, "put", pytest.fail)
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
