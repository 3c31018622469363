"""A job that is sent with its files needs nothing else from the sender's disk."""

import pickle
import shutil
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from projects import FIRST, position_learnt, statuses, study, task, trained, write

import interp
from interp import parallel, sending

pytestmark = pytest.mark.filterwarnings("error::interp.InterpWarning")


def sent(function, *paths):
    files = {Path(path): Path(path) for path in paths}
    return partial(sending.call, sending.packed(function, files))


def test_each_spelling_of_a_sent_file_leads_to_its_copy(monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    write("data/my.csv", "content")
    whole = Path("data/my.csv").resolve()
    spellings = [*map(Path, ["data/my.csv", "./data/../data/my.csv", "~/data/my.csv"]), whole]
    folder = Path("data")
    call = sent(lambda: [p.read_text() for p in (*spellings, folder / "my.csv")], whole, folder)
    shutil.rmtree("data")
    assert call() == ["content"] * 5


def test_text_and_other_paths_are_left_alone():
    write("data/my.py", "")
    whole = str(Path("data/my.py").resolve())
    values = ["data/my.py", whole, f"{whole}:Name", Path("my.py"), Path.cwd(), Path("data")]
    assert sent(lambda: values, "data/my.py")() == values


def test_the_copies_are_private_and_are_deleted_even_after_an_error():
    write("my.csv", "")
    path = Path("my.csv").resolve()
    depth = len(path.parts) - 2

    def fail():
        raise ValueError(path.parents[depth], path.parents[depth].stat().st_mode & 0o777)

    with pytest.raises(ValueError, match="interp-") as caught:
        sent(fail, path)()
    scratch, mode = caught.value.args
    assert mode == 0o700 and not scratch.exists()


class WithoutOurDisk:
    """Stands in for a Dask client. The project's folder is hidden while each job runs."""

    bytes_sent = 0

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def nthreads(self):
        return {"worker": 1}

    def get_executor(self, pure):
        return self

    def submit(self, function, content, *arguments, pure=None):
        if function is bytes:
            self.bytes_sent += len(content)
            return SimpleNamespace(kept=content)
        pickled = pickle.dumps(arguments)
        self.bytes_sent += len(pickled)
        Path("project").rename("hidden")
        try:
            call = partial(function, content.kept, *pickle.loads(pickled))
            return parallel._attempt(lambda: pickle.loads(pickle.dumps(call())))
        finally:
            Path("hidden").rename("project")


@pytest.fixture
def client():
    return WithoutOurDisk()


@pytest.fixture
def cluster(monkeypatch, client):
    Path("project").mkdir()
    monkeypatch.setattr(parallel, "_connect", lambda address: client)
    monkeypatch.setenv("INTERP_ROOT", "project/runs")
    return "elsewhere"


@pytest.mark.slow
def test_a_study_and_an_analysis_need_no_shared_disk(cluster, monkeypatch):
    write("project/library/rules.py", FIRST)
    write("project/code/t.py", task("rule(x)", inside="from rules import rule"))
    write("project/my.csv", "tokens,answer\n1 2 3,1\n")
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path("project/library").resolve())])
    trained("d")
    more = 'start.donor = "d"\nstart.components = "E"\n'
    more += 'measure = ["inheritance", {analysis = "logit_lens", data = "project/my.csv"}]'
    finished = study(more, name="project/code/t.py:T", cluster=cluster)
    (run,) = finished.runs
    assert statuses(finished) == ["complete"] and position_learnt(run) == 0
    assert "unmeasured" not in finished.members[0].outcomes
    assert (run.task_name, run.config["start"]["donor"]) == ("code/t.py:T", "d@2")

    ablate = partial(interp.ablate, "s@all", data="project/my.csv")
    assert ablate(cluster=cluster).to_json() == ablate().to_json()


def test_a_worker_remembers_nothing_from_an_earlier_analysis(cluster, run42):
    ablate = partial(interp.ablate, run42, head="1.0", data="project/my.csv")
    for answer in (0, 1):
        write("project/my.csv", f"tokens,answer\n1 2 3 4 5,{answer}\n")
        assert ablate(cluster=cluster).to_json() == ablate().to_json()


def test_a_probe_sees_its_own_file_under_its_name_and_never_reports_a_copy(cluster, run42):
    class Named(interp.OwnData, interp.Probe):
        shows_path: bool = False

        def measure(self, subject):
            file = str(self.data) if self.shows_path else "project/my.csv"
            return [{"is_mine": Path(self.data).name == "my.csv", "file": file}]

    write("project/my.csv", "tokens,answer\n1 2 3 4 5,0\n")
    expected = [{"step": run42.steps[-1], "is_mine": True, "file": "project/my.csv"}]
    measure = partial(interp.over_steps, run42, step="last", cluster=cluster)
    assert measure(Named(data=Path("project/my.csv"))).rows == expected
    with pytest.warns(interp.InterpWarning, match="give it as a Path"):
        assert measure(Named(data="project/my.csv")).rows == expected
    with pytest.warns(interp.InterpWarning, match="name a file by its path"):
        assert measure(Named(data=Path("project/my.csv"), shows_path=True)).rows == expected


def test_a_probe_that_catches_a_checkpoint_that_was_not_sent_is_measured_here(cluster, run42):
    class Forgiving(interp.Probe):
        def depends_on(self, series, asked):
            return series.digest(0)

        def measure(self, subject):
            try:
                return [{"tensors": len(subject.series.weights(0))}]
            except interp.UsageError:
                return [{"tensors": 0}]

    with pytest.warns(interp.InterpWarning, match="reads step 0"):
        (row,) = interp.over_steps(run42, Forgiving(), step="last", cluster=cluster).rows
    assert row["tensors"] == len(run42.weights(0))


def test_the_checkpoints_that_every_job_reads_are_sent_once(cluster, client, run42):
    class Everything(interp.Probe):
        def other_checkpoints(self, series):
            return [(series, "all")]

        def measure(self, subject):
            return [{"first": subject.at(0).step, "count": len(subject.series.steps)}]

    rows = interp.over_steps(run42, Everything(), step="all", cluster=cluster).rows
    assert [row["count"] for row in rows] == [len(run42.steps)] * len(run42.steps)
    assert client.bytes_sent < 3 * len(run42.steps) * 4 * run42.spec.parameters


@pytest.mark.slow
def test_a_run_that_was_replaced_after_it_was_loaded_is_refused(cluster):
    run = trained("d")
    _ = run.steps, run.metrics, run.dataset
    shutil.rmtree(run.path)
    trained("d", seed=5)
    with pytest.raises(interp.UsageError, match="was replaced"):
        interp.ablate(run, cluster=cluster)


@pytest.mark.slow
def test_a_setting_that_only_spells_a_sent_file_is_stored_as_it_is(cluster):
    write("project/words.txt", "")
    fields = '\n    files = ("words",)\n    words: str = ""\n    note: str = ""\n'
    write("project/t.py", task("x[0] % 2") + fields)
    words = str(Path("project/words.txt").resolve())
    more = f"task.words = {words!r}\ntask.note = {words!r}"
    (run,) = study(more, name="project/t.py:T", cluster=cluster).runs
    assert run.config["task"]["note"] == words


def test_a_probe_that_looks_into_its_runs_folder_is_measured_here(cluster, run42):
    class Looking(interp.Probe):
        def measure(self, subject):
            with suppress(interp.UsageError):
                return [{"is_there": (subject.series.path / "run.json").exists()}]
            return [{"is_there": False}]

    with pytest.warns(interp.InterpWarning, match="uses its run's folder"):
        (row,) = interp.over_steps(run42, Looking(), step="last", cluster=cluster).rows
    assert row["is_there"]
