"""Only what belongs to a seed counts against it."""

import errno
import json
import os
import shutil
import warnings
from pathlib import Path

import pytest
from projects import FIRST, LAST, contents, position_learnt, statuses, study, task, trained, write

import interp
from interp.runs.writer import FolderLocked

pytestmark = pytest.mark.filterwarnings("ignore::interp.InterpWarning")
DONOR = 'donor.train.lr = 0.01\nstart.components = "E"'


@pytest.mark.slow
@pytest.mark.parametrize("more", ["", DONOR])
@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)),
        MemoryError(),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
        FolderLocked("Another process is writing it."),
    ],
)
def test_trouble_with_the_machine_leaves_a_seed_pending(monkeypatch, error, more):
    def failing(*arguments):
        raise error

    with monkeypatch.context() as patch, pytest.warns(interp.InterpWarning, match="pending"):
        patch.setattr("interp.training.optimiser.Optimiser.step", failing)
        cut = study(more, name="max-parity")
    assert statuses(cut) == ["pending"] and cut.members[0].error is None
    assert statuses(study(more, name="max-parity")) == ["complete"]


@pytest.mark.parametrize("more", ["", DONOR])
@pytest.mark.parametrize(("raised", "status"), [("KeyError", "failed"), ("MemoryError", "pending")])
def test_an_error_in_the_tasks_own_code_is_a_failure(raised, status, more, tmp_path):
    write("t.py", task() + f"    def more_metrics(self, *_): raise {raised}(__file__)\n")
    finished = study(more)
    assert statuses(finished) == [status]
    assert str(tmp_path) not in (finished.path / "study.json").read_text()


def test_an_older_records_errors_are_read_for_what_they_were():
    finished = study(seeds=5, name="max-parity")
    record = finished.record
    errors = [
        "The spectrum needs a group.",
        "The cluster lost this run: KilledWorker: x",
        "Its donor failed. Can't write /home/ada/x: No space left on device.",
        "The loss diverged at step 3.",
        "/home/ada/my work/t.py, line 4: KeyError: 3",
    ]
    for entry, error in zip(record["members"], errors, strict=True):
        entry.pop("interruption", None)
        entry["error"] = error
    for member in finished.members[1:]:
        shutil.rmtree(member.path)
    (finished.path / "study.json").write_text(json.dumps(record))
    assert statuses("s") == ["complete", "pending", "pending", "failed", "failed"]
    assert interp.load_study("s").members[-1].error == "t.py, line 4: KeyError: 3"


@pytest.mark.parametrize("left", [None, "", '{"format": 1}', "[]"])
def test_a_lost_record_is_rebuilt_without_training(cli, left):
    record = study(name="max-parity").path / "study.json"
    before = contents()
    record.unlink() if left is None else record.write_text(left)
    cli("summarise s").refuses("Run the study again")
    totals = []
    study(name="max-parity", progress=lambda done, total: totals.append(total))
    assert totals == [0] and contents() == before


def local_cluster(workers):
    distributed = pytest.importorskip("distributed")
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


@pytest.mark.slow
def test_a_cluster_without_workers_is_announced_and_a_lost_job_is_pending():
    with local_cluster(0) as cluster, warnings.catch_warnings():
        said = []

        def lose_the_job(message, *where):
            said.append(str(message))
            if "no workers" in str(message):
                cluster.close()

        warnings.simplefilter("always", interp.InterpWarning)
        warnings.showwarning = lose_the_job
        finished = study(name="max-parity", cluster=cluster.scheduler_address)
    assert statuses(finished) == ["pending"]
    assert "The cluster lost" in said[-1]


@pytest.mark.slow
def test_helpers_and_an_outside_donor_go_to_the_cluster(tmp_path):
    write("code/lab/rules.py", FIRST)
    write("code/lab/__init__.py", "")
    write("code/t.py", task("rule(x)", inside="from lab.rules import rule"))
    trained("d")
    start = 'start.donor = "d"\nstart.components = "E"\n'
    with local_cluster(1) as cluster:
        options = {"name": "code/t.py:T", "cluster": cluster.scheduler_address}
        (run,) = study(start, **options).runs
        write(run.path / "notes.md", "mine")
        measured = study(start + 'measure = ["inheritance"]', **options)
    assert position_learnt(run) == 0 and (run.path / "notes.md").exists()
    assert "donor_heads_kept" in measured.members[0].outcomes
    assert (run.task_name, run.config["start"]["donor"]) == ("code/t.py:T", "d@2")
    assert "/tmp" not in Path(run.path, "run.json").read_text()


@pytest.mark.slow
def test_a_run_that_a_cluster_trained_on_other_data_is_not_kept():
    write("rule.txt", FIRST)
    with local_cluster(1) as cluster:
        write("ours/rule.txt", LAST)
        os.chdir("ours")
        write("t.py", task("rule(x)", "exec(open('rule.txt').read())"))
        with pytest.warns(interp.InterpWarning, match="cluster the task draws other data"):
            finished = study(cluster=cluster.scheduler_address)
    assert statuses(finished) == ["pending"] and not list(finished.path.glob("runs/*"))


WAITS_FOR_THE_OTHER = """
    def more_metrics(self, *_):
        deadline = time.monotonic() + 120
        while self.ratio == 0.5 and not glob.glob(RUNS + "/*/outcomes.json"):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        return {}
"""


@pytest.mark.slow
def test_a_cluster_stores_each_run_as_it_ends_and_takes_your_optimiser_and_dropped_examples():
    runs = Path("checkpoints/s/runs").resolve()
    write("t.py", task(top=f"import glob, time; RUNS = {str(runs)!r}") + WAITS_FOR_THE_OTHER)
    write("o/own.py", "from rules import sgd")
    write("o/rules.py", "import torch\ndef sgd(named): return torch.optim.SGD(named, lr=0.1)")
    write("drop.csv", "example\n3\n")
    more = 'grid."task.ratio" = [0.5, 0.9]\ntrain.optimiser = "o/own.py:sgd"\n'
    with local_cluster(2) as cluster:
        finished = study(more + 'intervention.drop = "drop.csv"', cluster=cluster.scheduler_address)
    assert statuses(finished) == ["complete"] * 2
    assert finished[0].config["train"]["optimiser"] == "o/own.py:sgd"
    assert finished[0].config["intervention"][0]["drop"] == [3]
