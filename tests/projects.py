"""A user's project in miniature: a task, its helpers and a study."""

import os
from pathlib import Path

from planted import TINY

import interp

SETTINGS = "\n".join(f"{key} = {value!r}" for key, value in TINY.items())
FIRST, LAST = "def rule(x): return x[0] % 2\n", "def rule(x): return x[2] % 2\n"
Z4 = ",a,b,c,d\na,a,b,c,d\nb,b,c,d,a\nc,c,d,a,b\nd,d,a,b,c\n"
GROUP = {"task.fraction": 0.5, "model.d_model": 8, "model.d_mlp": 8, "train.engine": "torch"}


def write(name, text):
    """An edit keeps the file's time, as one within the same second would."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (10**9, 10**9))


def task(answer="x[0] % 2", top="", inside="pass"):
    head = f"import interp\n{top}\nclass T(interp.SequenceTask):\n"
    return f"{head}    def label(self, x):\n        {inside}\n        return {answer}\n"


def study(more="", seeds=1, name="t.py:T", **options):
    write("s.toml", f'seeds = {seeds}\n{SETTINGS}\ntrain.steps = 2\ntask.name = "{name}"\n{more}')
    return interp.run_study("s.toml", **{"workers": 1} | options)


def trained(name, task=None, steps=2, settings=None, **options):
    return interp.train(name, task, TINY | (settings or {}), steps=steps, **options)


def position_learnt(run):
    """The position whose parity gives the run's labels."""
    batch = run.data("train")
    (position,) = [i for i in range(3) if batch.answers.equal(batch.inputs[:, i] % 2)]
    return position


def statuses(finished):
    return [row["status"] for row in interp.per_seed(finished).rows]


def contents(folder="."):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if path.name != ".lock"}
