"""Workers and clusters give what one process gives."""

import os
import shutil
import signal
import subprocess
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import torch
from planted import REPOSITORY

import interp
from interp import parallel
from interp.analysis.resources import resources
from interp.analysis.survey import SeriesRequest
from interp.errors import DamagedFile, InterpWarning, UsageError
from interp.probes.attention.fingerprints import Fingerprints
from interp.probes.causal.verdicts import Verdicts
from interp.probes.representations.linear import Decoding
from interp.runs import layout

STEPS = [0, 96, 256, 864, 1056, 2000]
EXAMPLES = "tokens,answer\n1 2 3 4 5,1\n5 4 3 2 1,0\n"


@pytest.fixture
def eager(monkeypatch):
    """Any work repays a worker."""
    monkeypatch.setattr(parallel, "START_SECONDS", 1e-9)
    monkeypatch.setattr(parallel, "TRIAL_SECONDS", 0)


@pytest.fixture
def here(monkeypatch):
    """The steps that this process measures."""
    steps, measure = [], SeriesRequest.measure
    monkeypatch.setattr(
        SeriesRequest, "measure", lambda s, step: steps.append(step) or measure(s, step)
    )
    return steps


@pytest.fixture
def no_workers(monkeypatch):
    monkeypatch.setattr(
        parallel.Workers, "_start_worker", lambda self: pytest.fail("A worker was started.")
    )


def printed(results):
    return [(result.to_json(), result.views) for result in results]


def workers_alive(parent=None):
    children = psutil.Process(parent).children()
    return [child for child in children if "LokyProcess" in " ".join(child.cmdline())]


class Where(interp.Probe):
    def measure(self, subject):
        subject.note(f"Saw {subject.step}.")
        warnings.warn(f"At {subject.step}.", InterpWarning, stacklevel=1)
        return [{"process": os.getpid(), "threads": torch.get_num_threads()}]


@pytest.mark.slow
def test_rows_are_the_same_to_the_bit_on_any_number_of_workers(run42, eager, here):
    probes = (Verdicts(layer=0), Fingerprints(layer=0, permutations=20), Decoding(examples=64))
    torch.set_num_threads(2)
    try:
        alone = interp.survey(run42, *probes, step=STEPS[:4], workers=1)
        here.clear()
        shared = interp.survey(run42, *probes, step=STEPS[:4], workers=2)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert printed(shared) == printed(alone)
    assert 0 < len(here) < 4 and not workers_alive()


@pytest.mark.slow
def test_your_own_code_goes_to_workers_and_errors_come_as_in_one_process(families, run42, eager):
    Path("helper.py").write_text("import os\ndef process():\n    return os.getpid()\n")
    Path("own.py").write_text("import helper\ndef where(model):\n    return helper.process()\n")
    shutil.copytree(run42.path, "broken")
    for step in (96, 256):
        Path("broken", layout.checkpoint(step)).write_text("cut off")
    mlp = families["mlp"]
    with resources(workers=2):
        with pytest.warns(InterpWarning) as caught:
            result = interp.over_steps(run42, Where(), step=STEPS)
        assert [str(one.message) for one in caught] == [f"At {step}." for step in STEPS]
        assert result.notes == [f"Saw {step}." for step in STEPS]
        assert len({row["process"] for row in result.rows}) == 2

        for function in ("own.py:where", lambda model: os.getpid()):
            assert len({row["value"] for row in interp.over_steps(mlp, function).rows}) == 2

        numbers = (number for number in range(9))
        unsent = interp.over_steps(mlp, lambda model: next(numbers)).rows
        assert [row["value"] for row in unsent] == list(range(len(mlp.steps)))

        with pytest.raises(DamagedFile, match="step-000096"):
            interp.logit_lens("broken", step=STEPS)

        workers_alive()[0].kill()
        assert len(interp.logit_lens(run42, step=STEPS).where(step=96)) > 0


def test_unasked_your_own_code_stays_here(families, eager, no_workers, monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 8)
    seen = []
    interp.over_steps(families["mlp"], lambda model, step: seen.append(step) or 0)
    assert seen == families["mlp"].steps


@pytest.mark.slow
def test_a_job_that_would_not_repay_a_worker_starts_none(run42, no_workers, monkeypatch):
    monkeypatch.setattr(parallel, "START_SECONDS", 3600)
    monkeypatch.setattr(parallel, "TRIAL_SECONDS", 0)
    assert interp.logit_lens(run42, step=STEPS, workers=8).method["steps"] == STEPS


def test_workers_are_bounded_by_memory(run42, eager, no_workers, monkeypatch):
    monkeypatch.setenv("INTERP_MEMORY_GB", "0.01")
    assert interp.logit_lens(run42, step=STEPS, workers=8).method["steps"] == STEPS


@pytest.mark.slow
def test_an_analysis_within_a_measurement_starts_no_workers(run42, eager, no_workers, monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 8)

    class Nested(interp.Probe):
        def measure(self, subject):
            return [{"rows": len(interp.logit_lens(run42, step=STEPS).rows)}]

    assert interp.survey(run42, Nested())[0].rows[0]["rows"] >= len(STEPS)


def test_transformer_lens_runs_here_where_it_may_be_patched(run42, eager, here, monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 8)
    interp.ablate(run42, step=STEPS[:3], data=run42.data("iid")[:4], head="1.0", backend="lens")
    assert here == STEPS[:3]


@pytest.mark.slow
def test_activations_and_alignments_are_the_same_on_workers(run42, eager, here):
    def both(workers):
        with resources(workers=workers):
            read = interp.activations(run42, "resid1", step=STEPS, examples=8)
            runs = [f"{run42.path}@{step}" for step in STEPS]
            return read, interp.align(runs, examples=16).to_json()

    alone = both(1)
    here.clear()
    shared = both(2)
    assert shared[0].identical(alone[0]) and shared[1] == alone[1]
    assert len(here) < 2 * len(STEPS)


def test_bad_resources_are_refused(run42, cli):
    line = f"patch --ckpt {run42.path}"
    cli(f"{line} --workers 0").refuses("--workers", "at least 1")
    cli(f"{line} --workers 2 --cluster tcp://127.0.0.1:1").refuses("not both")
    with pytest.raises(UsageError, match="cache is True"):
        interp.patch(run42, cache="folder")


class Forgiving(interp.Probe):
    def measure(self, subject):
        try:
            return [{"has_start": bool(subject.at(0).network)}]
        except Exception:
            return [{"has_start": False}]


@contextmanager
def cluster_elsewhere():
    """Its worker starts in another folder, so relative names mean nothing to it."""
    distributed = pytest.importorskip("distributed")
    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs=options,
    ) as cluster:
        Path("ours").mkdir()
        os.chdir("ours")
        yield cluster.scheduler_address


@pytest.mark.slow
def test_a_cluster_is_sent_files_and_the_other_checkpoints_that_a_probe_reads(run42, here):
    with cluster_elsewhere() as address:
        Path("my.csv").write_text(EXAMPLES)
        Path("../my.csv").write_text(EXAMPLES.replace("1 2 3", "7 7 7"))
        probes = (Fingerprints(layer=0, permutations=20), Verdicts(layer=1, data="my.csv"))
        remote = interp.survey(run42, *probes, step=STEPS, cluster=address)
        assert here == []
        assert printed(remote) == printed(interp.survey(run42, *probes, step=STEPS, workers=1))

        pair = (f"{run42.path}@256", run42)
        here.clear()
        changed = interp.diff(*pair, data="my.csv", cluster=address)
        assert here == [] and changed.rows == interp.diff(*pair, data="my.csv").rows

        with pytest.warns(InterpWarning, match="step 0, which its `other_checkpoints` doesn't"):
            forgiving = interp.over_steps(run42, Forgiving(), step=[96, 256], cluster=address)
        assert [row["has_start"] for row in forgiving.rows] == [True, True]

        with pytest.raises(UsageError, match="no layer 7"):
            interp.patch(run42, layer=7, cluster=address)
        with pytest.warns(InterpWarning, match="cluster could not: only stored runs"):
            assert interp.patch(run42.network(), pairs=run42.pairs(), cluster=address).rows


SCRIPT = """
import signal, sys, time
import interp
from interp import parallel

# A shell's background job ignores interrupts, and so would its children.
signal.signal(signal.SIGINT, signal.default_int_handler)
parallel.START_SECONDS, parallel.TRIAL_SECONDS = 1e-9, 0

def wait(done, total):
    if done == 3:
        print("working", flush=True)
        time.sleep(600)

interp.logit_lens(sys.argv[1], step="all", workers=2, progress=wait)
"""


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_script_without_a_guard_leaves_no_worker_behind(ending):
    Path("script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", REPOSITORY / "checkpoints" / "run42"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as script:
        try:
            assert script.stdout.readline() == "working\n"
            (worker,) = workers_alive(script.pid)
            script.send_signal(ending)
            script.wait(60)
        finally:
            script.kill()
    _, alive = psutil.wait_procs([worker], timeout=10)
    assert all(one.status() == psutil.STATUS_ZOMBIE for one in alive)
