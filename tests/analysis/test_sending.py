"""A job that is sent with its files needs nothing else from the sender's disk."""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest
from projects import FIRST, position_learnt, statuses, study, task, trained, write

import interp
from interp import parallel, sending

pytestmark = pytest.mark.filterwarnings("error::interp.InterpWarning")


def sent(function, *paths):
    files = {Path(path): Path(path) for path in paths}
    return partial(sending.Call((), files).run, sending.pickled(function, files))


def test_each_spelling_of_a_sent_file_leads_to_its_copy(monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    write("data/my.csv", "content")
    whole = Path("data/my.csv").resolve()
    spellings = ["data/my.csv", "./data/../data/my.csv", "~/data/my.csv", str(whole), whole]
    folder = Path("data")
    call = sent(
        lambda: [Path(p).read_text() for p in (*spellings, folder / "my.csv")], whole, folder
    )
    shutil.rmtree("data")
    assert call() == ["content"] * 6


def test_other_text_is_left_alone_and_an_ending_is_kept():
    write("data/my.py", "")
    write("test", "")
    write("run.v2/run.json", "")
    words = ["data", "test", "run.v2", ".", "..", "/", "my.py", "a.\0", Path.cwd(), Path("data")]
    named = "data/my.py:Name"
    returned, moved = sent(lambda: (words, named), "data/my.py", "test", "run.v2")()
    assert returned == words
    assert moved.endswith(f"{Path.cwd()}/data/my.py:Name") and moved.startswith(
        tempfile.gettempdir()
    )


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

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def nthreads(self):
        return {"worker": 1}

    def get_executor(self, pure):
        return self

    def submit(self, function, content, pure=None):
        if function is bytes:
            return content
        Path("project").rename("hidden")
        try:
            return parallel._attempt(lambda: function(content))
        finally:
            Path("hidden").rename("project")


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(parallel, "_connect", lambda address: WithoutOurDisk())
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
