"""A study's setting `measure`, with any analysis or the user's own code."""

import json
import re
import threading
from pathlib import Path

import pytest
from planted import TINY, column

import interp
from interp.errors import InterpWarning
from interp.studies import presets
from interp.studies.measures import read_measures

SETTINGS = "\n".join(f"{key} = {value!r}" for key, value in TINY.items())
STUDY = f"seeds = 2\n{SETTINGS}\ntrain.steps = 20\ntrain.save_every = 10\n"
MINE = """
from pathlib import Path
import interp
import helper

class Planted(interp.Probe):
    table: str = "factor.txt"

    def measure(self, subject):
        factor = float(Path(self.table).read_text())
        return [{"value": helper.BASE + factor * subject.step + subject.series.record["seed"]}]

class Fussy(interp.Probe):
    by: int = 0

    def measure(self, subject):
        return [{"value": self.by / subject.series.record["seed"]}]

def scaled(model, step, factor):
    return factor * step
"""
PLANTED = '{analysis = "mine.py:Planted", table = "factor.txt"}'


@pytest.fixture(autouse=True)
def project():
    """The study and its code lie in a folder that is not the working directory."""
    Path("p").mkdir()
    Path("p/mine.py").write_text(MINE)
    Path("p/helper.py").write_text("BASE = 100")
    Path("p/factor.txt").write_text("2")
    Path("p/s.toml").write_text(STUDY)


def study(measure, more="", settings=None, **options):
    is_text = isinstance(measure, str)
    Path("p/s.toml").write_text(f"measure = [{measure}]\n" * is_text + STUDY + more)
    given = (settings or {}) | ({} if is_text else {"measure": measure})
    return interp.run_study("p/s.toml", given, **{"workers": 1} | options)


def figure(name, source="s"):
    return column(interp.per_seed(source), name)


def stamps(pattern):
    return {path: path.stat().st_mtime_ns for path in Path("checkpoints/s/runs").glob(pattern)}


class Facts(interp.Probe):
    """Gives a figure of each kind, which is planted by the seed and the rate."""

    def measure(self, subject):
        seed = subject.series.record["seed"]
        is_fast = subject.series.config["train"]["lr"] > 0.005
        figures = {"size": seed + 10.0 * is_fast, "is_fast": is_fast, "own_accuracy": 0.5}
        return [figures | {"escape_step": 5 if is_fast else None}]


@pytest.mark.slow
def test_edits_are_noticed_and_nothing_is_trained_or_measured_needlessly(monkeypatch):
    calls = []
    monkeypatch.setitem(presets.PRESETS, "early", lambda run: calls.append(run) or {"early": 1.0})
    study(f'"early", {PLANTED}')
    assert figure("planted") == [140, 141]
    weights = stamps("*/step-*")
    rows = stamps("*/outcomes.json")
    study(f'{PLANTED}, "early"')
    assert stamps("*/outcomes.json") == rows
    edits = [("helper.py", "BASE = 200", 240), ("factor.txt", "3", 260)]
    for file, text, expected in [*edits, ("mine.py", MINE.replace("BASE +", "BASE -"), 140)]:
        Path("p", file).write_text(text)
        study(f'"early", {PLANTED}')
        assert figure("planted") == [expected, expected + 1]
    study('"early", {analysis = "mine.py:Planted", table = "factor.txt", at_step = [0, 10]}')
    assert (figure("planted_at_0"), figure("planted_at_10")) == ([200, 201], [170, 171])
    assert "planted" not in interp.per_seed("s").rows[0]
    study("")
    assert not {"early", "planted_at_0"} & set(interp.per_seed("s").rows[0])
    assert len(calls) == 2 and stamps("*/step-*") == weights


def test_a_study_stored_with_only_the_names_of_its_measures_is_left_as_it_is():
    stored = study('"early"')
    expected = interp.per_seed(stored).rows
    for file in (stored.path / "study.json", *stored.path.glob("runs/*/outcomes.json")):
        record = json.loads(file.read_text())
        del record["measures"]
        file.write_text(json.dumps(record))
    before = stamps("*/*.*")
    assert interp.per_seed("s").rows == interp.per_seed(study('"early"')).rows == expected
    assert stamps("*/*.*") == before


@pytest.mark.slow
def test_an_interrupted_change_of_measure_mixes_no_definitions():
    def stop_after_one(done, total):
        if done:
            raise KeyboardInterrupt

    study(PLANTED)
    Path("p/factor.txt").write_text("3")
    with pytest.raises(KeyboardInterrupt):
        study(PLANTED, progress=stop_after_one)
    assert figure("planted") == [160, None]
    assert "runs, the measure planted has not been taken" in interp.summarise("s").notes[0]


@pytest.mark.slow
def test_code_with_no_file_is_measured_afresh_and_a_built_in_probe_is_not():
    level = [1.0]

    class Level(interp.Probe):
        def measure(self, subject):
            return [{"value": level[0]}]

    study([Level])
    level[0] = 2.0
    study([Level()])
    assert figure("level") == [2, 2]
    study(interp.Ablation(layer=1, split="iid"))
    rows = stamps("*/outcomes.json")
    first = study(interp.Ablation(layer=1, split="iid"))[0]
    assert stamps("*/outcomes.json") == rows
    changes = column(interp.ablate(first, layer=1, split="iid"), "change")
    assert figure("ablate_min_change")[0] == min(changes)


@pytest.mark.slow
def test_a_function_is_given_the_model_and_its_options():
    def embedding(model):
        return model.W_E.norm()

    finished = study([embedding, {"analysis": "mine.py:scaled", "factor": 3, "at_step": 10}])
    norms = [run.weights()["embed.W_E"].norm().item() for run in finished]
    assert figure("embedding") == pytest.approx(norms) and figure("scaled_at_10") == [30, 30]


@pytest.mark.slow
def test_an_error_in_a_measure_fails_no_seed_and_is_tried_again():
    result = interp.summarise(study('{analysis = "mine.py:Fussy", options = {by = 4}}'))
    assert (result.rows[0]["failed"], figure("fussy")) == (0, [None, 4])
    assert re.search(r"In 1 of \d runs, .*mine\.py, line 17: ZeroDivisionError", result.notes[0])
    totals = []
    interp.run_study("p/s.toml", workers=1, progress=lambda done, total: totals.append(total))
    assert totals[0] == 1


def test_a_missing_event_or_checkpoint_is_said_and_no_near_step_is_taken(run42):
    result = interp.summarise(study([{"analysis": Facts, "at_step": "onset"}]))
    assert result.rows[0]["seeds"] == 2 and not any("facts" in name for name in result.rows[0])
    assert result.notes == [
        "In 2 of 2 runs, the measure facts_at_onset is missing: The run never reached onset."
    ]
    (measure,) = read_measures([{"analysis": Facts, "at_step": "onset"}])
    thinned = interp.load(run42.path)
    assert measure.take(thinned).values["facts_at_onset_is_fast"] is False
    thinned.steps = [step for step in run42.steps if step != run42.events["onset"]]
    with pytest.raises(interp.NotApplicable, match="no checkpoint at the step of its onset"):
        measure.take(thinned)


@pytest.mark.slow
def test_each_kind_of_figure_gets_its_own_statistics():
    finished = study([Facts], "grid.train.lr = [0.001, 0.01]", {"seeds": 4, "train.steps": 10})
    interp.per_seed(finished).to_csv("seeds.csv")
    names = [f"facts_{name}" for name in ("size", "is_fast", "escape_step", "own_accuracy")]
    for source in (finished, "seeds.csv"):
        slow, fast = interp.summarise(source).rows
        assert (slow["facts_size"], fast["facts_size"], fast["facts_size_low"]) == (1.5, 11.5, None)
        assert (slow["facts_is_fast_rate"], fast["facts_is_fast_rate"]) == (0, 1)
        assert (slow["facts_escape_step"], fast["facts_escape_step"]) == (None, 5)
        assert 0 < fast["facts_own_accuracy_low"] < 0.5
        compared = interp.compare(source, measures=names)
        assert column(compared, "test") == ["sign-flip", "fisher", "log-rank", "sign-flip"]
        assert column(compared, "p") == pytest.approx([2 / 16, 2 / 70, 2 / 70, 1])


@pytest.mark.parametrize(
    ("rows", "name", "words"),
    [
        ({"loss": 1.0}, "iid", "already has a column iid_loss"),
        ({"budget": 1.0}, "onset", "already has a column onset_budget"),
        ({"x": 1.0, "x_sd": 2.0}, "m", "m_x_sd can't be a figure beside m_x"),
    ],
)
def test_a_figure_replaces_no_other_column(rows, name, words):
    class Clashing(interp.Probe):
        def measure(self, subject):
            return [rows]

    finished = study([{"analysis": Clashing, "name": name}], settings={"seeds": 1})
    (row,) = interp.per_seed(finished).rows
    assert words in row["unmeasured"] and row["iid_loss"] == finished[0].history[-1]["iid_loss"]


@pytest.mark.parametrize(
    ("measure", "words"),
    [
        ('"ptach"', "Did you mean patch"),
        ('"early@onset"', "preset"),
        ('"patch@onsett"', "onset"),
        ('"patch@all"', "give at_step a list"),
        ('"patch@15"', "never saved"),
        ('"patch@30"', "outside the run"),
        ('"align"', "no figure of one seed"),
        ('"diff@last"', "two checkpoints"),
        ('"grok@10"', "takes no step"),
        ('"patch", {analysis = "patch", layer = 1}', "Two measures are called patch"),
        ("{layer = 1}", "name its analysis"),
        ('{analysis = "patch", layr = 1}', "Did you mean layer"),
        ('{analysis = "patch", layer = 5}', "no layer 5"),
        ('{analysis = "patch", step = 10}', "at_step = 10"),
        ('{analysis = "patch", at = "onset"}', "at_step = 'onset'"),
        ('{analysis = "patch", columns = "efect"}', "Did you mean effect"),
        ('{analysis = "patch", where = {direction = "nose"}}', "Did you mean noise"),
        ('{analysis = "patch", pairs = "gone.csv"}', "no file gone.csv"),
        ('{analysis = "patch", name = "a b"}', "letters"),
        ('{analysis = "patch", name = "integral"}', "already has a column"),
        ('{analysis = "roles", columns = "formed_step"}', "all of a run's checkpoints"),
        ('{analysis = "logit_lens", reduce = "max"}', "site and split"),
        ('"gone.py:f"', "no file gone.py"),
        ('"mine.py"', "mine.py:Name"),
        ('"mine.py:Plantd"', "Did you mean Planted"),
        ('"mine.py:Path"', "neither a function"),
        ('"mine.py:scaled"', "factor"),
        ('{analysis = "mine.py:Fussy", by = "layer"}', "options = {by"),
    ],
)
def test_a_bad_measure_is_refused_before_anything_trains(cli, measure, words):
    Path("p/s.toml").write_text(f"measure = [{measure}]\n{STUDY}")
    cli("study p/s.toml").refuses(words)
    assert not Path("checkpoints").exists()


@pytest.mark.parametrize(
    ("measure", "flags", "words"),
    [
        ("patch@20", "--set 'grid.train.steps=[10, 20]'", "undefined in 1 of 2 cells"),
        ("patch@100", "--quick --set train.steps=10", "undefined in 1 of 1 cells"),
        ("patch@onset", "--set train.save_every=20", "set train.save_every to train.eval_every"),
        ("patch@10", "--set train.keep=3", "unset train.keep"),
        ('{analysis = "patch", head = "1.0"}', "", "mean nothing across seeds"),
        ("patch@onset,patch@10", "", None),
    ],
)
def test_a_measure_that_may_miss_some_runs_gets_a_warning(cli, measure, flags, words):
    outcome = cli(f"study p/s.toml --dry-run --set 'measure={measure}' {flags}")
    assert outcome.status == 0
    assert words in " ".join(outcome.err.split()) if words else not outcome.err


@pytest.mark.slow
def test_the_command_shows_the_figures_and_overwrites_none_of_their_files(cli):
    line = f"study p/s.toml --workers 1 --set 'measure=[{PLANTED}]'"
    cli(f"{line} --csv p/factor.txt").refuses("is an input")
    printed = cli(line).out
    assert "140.5" in printed and "planted: the value of planted at the last step" in printed
    cli("summarise s --csv p/factor.txt").refuses("is an input")
    with pytest.raises(interp.UsageError, match="is an input"):
        interp.report("s", out="p/factor.txt")
    assert "2 more are trained" in cli("study p/s.toml --dry-run").out
    assert str(Path.cwd()) not in Path("checkpoints/s/study.json").read_text()
    cli("study p/s.toml --set measure.layer=1").refuses("whole list")


@pytest.mark.slow
def test_workers_stacks_and_a_cluster_give_the_same_figures():
    distributed = pytest.importorskip("distributed")
    source = MINE.replace("        factor =", "        assert CHECK\n        factor =")
    measures = [{"analysis": "mine.py:Planted", "table": "factor.txt"}, Facts]

    def check(name, assertion="True", **options):
        Path("p/mine.py").write_text(source.replace("CHECK", assertion))
        study(measures, settings={"name": name}, **options)
        assert (figure("planted", name), figure("facts_size", name)) == ([140, 141], [0, 1])

    check("workers", workers=2)
    check("stacked", stack=True, workers=2)
    lock = threading.Lock()
    with pytest.warns(InterpWarning, match="measure function could not be sent"):
        study([lambda model: lock.locked()], workers=2)
    options = {"host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        uses_copies = (
            f"not any(path.startswith({str(Path.cwd())!r}) "
            "for path in (__file__, helper.__file__, self.table))"
        )
        check("remote", uses_copies, cluster=cluster.scheduler_address)


@pytest.mark.slow
def test_the_report_has_each_figure_by_cell_and_by_seed():
    finished = study(f'"early", {PLANTED}', "grid.train.lr = [0.001, 0.01]")
    page = interp.report(finished).path.read_text(encoding="utf-8")
    assert all(text in page for text in ("Measures", "140.5", "141.0", "early accuracy"))
    assert "The value of planted at the last step" in page


@pytest.mark.slow
def test_a_file_of_examples_to_drop_is_never_overwritten(cli):
    Path("p/rows.csv").write_text("example\n1\n2\n")
    line = "study p/s.toml --workers 1 --set intervention.drop=rows.csv"
    cli(f"{line} --csv p/rows.csv").refuses("is an input")
    assert cli(line).status == 0
    cli("summarise s --csv p/rows.csv").refuses("is an input")
