"""What released programs and stored work rely on. Add to `stored/`; never change or remove."""

import dataclasses
import inspect
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
import typer

import interp
from interp.cli.main import app
from interp.runs import format1
from interp.training.describe import describe_settings

STORED = Path(__file__).parent / "stored"
SPELLED_OUT = {
    "over_steps": {"common": ["backend", "root", "progress"]},
    "diff": {"options": ["data", "split", "swap", "smallest_gap", "seed"]},
    "grok": {"thresholds": ["gap", "close", "rise", "delay", "hold", "patience"]},
}
"""The keywords that a released `**parameter` took."""


def public_names():
    """Each name's parameters in order, or for a class those and its public members."""
    names = {}
    for name in interp.__all__:
        value = getattr(interp, name)
        is_class = inspect.isclass(value)
        own = (
            [key for key in vars(value) if not key.startswith(("_", "model_"))] if is_class else []
        )
        opaque = is_class and (issubclass(value, Exception) or hasattr(value, "model_fields"))
        names[name] = {
            "parameters": [] if opaque else list(inspect.signature(value).parameters),
            "members": own,
        }
    return names


def options():
    commands = typer.main.get_command(app).commands
    return {
        name: [flag for option in command.params for flag in option.opts]
        for name, command in commands.items()
    }


@pytest.fixture(scope="module")
def promised():
    return json.loads((STORED / "interface.json").read_text())


@pytest.mark.slow
def test_names_parameters_options_and_settings_are_kept(promised):
    now = public_names()
    for name, then in promised["python"].items():
        kept = [key for key in then["parameters"] if key not in SPELLED_OUT.get(name, ())]
        assert [key for key in now[name]["parameters"] if key in kept] == kept
        for keywords in SPELLED_OUT.get(name, {}).values():
            assert set(keywords) <= set(now[name]["parameters"])
        assert all(hasattr(getattr(interp, name), member) for member in then["members"])
    for command, flags in promised["commands"].items():
        assert set(flags) <= set(options()[command])
    for task, keys in promised["settings"].items():
        assert set(keys) <= {row["setting"] for row in describe_settings(task).rows}


@pytest.mark.slow
def test_json_columns_are_kept(promised, cli, run42):
    shutil.copytree(STORED / "format-1", "checkpoints")
    shutil.copytree(run42.path, "checkpoints/run42")
    for line, columns in promised["columns"].items():
        assert set(columns) <= set(cli(f"{line} --json").rows[0]), line


def test_format_1_opens_whole_and_goes_on():
    shutil.copytree(STORED / "format-1", "checkpoints")
    study = interp.load_study("study")
    for run in [*map(interp.load, ("shortcut", "group", "boolean")), *study.runs]:
        for step in run.steps:
            batch, logged = (
                run.data(run.goal),
                next(row for row in run.history if row["step"] == step),
            )
            found = interp.ablate(run, step=step, data=batch, metric="loss").rows[0]["baseline"]
            assert found == pytest.approx(logged[f"{run.goal}_loss"], rel=1e-4)
    assert interp.train("shortcut", steps=20, resume=True).steps == [0, 10, 20]
    todo = []
    interp.run_study("checkpoints/study.toml", progress=lambda done, total: todo.append(total))
    assert todo == [0]


@pytest.mark.slow
def test_what_release_8a5a0b4_stored_opens_whole_and_goes_on():
    shutil.copytree(STORED / "release-8a5a0b4", "checkpoints")
    forks = interp.load_study("forks").runs
    for run in [*map(interp.load, ("clamped", "parent")), *interp.load_study("study").runs, *forks]:
        found = interp.ablate(run, data=run.data(run.goal), metric="loss").rows[0]["baseline"]
        assert found == pytest.approx(run.history[-1][f"{run.goal}_loss"], rel=1e-4)
    assert interp.summarise("study").rows[0]["early_accuracy_seeds"] == 2
    assert interp.train("clamped", steps=20, resume=True).clamps() == ["0.0=mean"]
    fork = forks[1].path
    assert interp.train(fork.name, steps=15, resume=True, root=fork.parent).steps == [5, 10, 15]
    todo = []
    interp.run_study("checkpoints/study.toml", progress=lambda done, total: todo.append(total))
    assert todo == [0]
    # Its last optimiser state is stored, so this fork needs no replay on another processor.
    from_the_end = {"start.fork": "parent@10", "train.steps": 12}
    with pytest.warns(interp.InterpWarning, match="runs of forks are outside the design"):
        again = interp.run_study("checkpoints/forks.toml", from_the_end, workers=1)
    parent = interp.load("parent")
    assert again.runs[1].dataset.digest() == parent.dataset.digest()


def test_what_had_to_train_on_the_torch_engine_stays_on_it_and_is_reused():
    """Release 8a5a0b4 had no kernel for rotary positions, gated MLPs or clamps."""
    shutil.copytree(STORED / "release-8a5a0b4-torch", "checkpoints")
    todo = []
    for name in ("clamps", "rotary-forks"):
        interp.run_study(f"checkpoints/{name}.toml", progress=lambda _, total: todo.append(total))
    assert set(todo) == {0}
    fork = interp.train("fork", settings={"start.fork": "rotary@10"}, steps=15)
    resumed = interp.train("rotary", steps=15, resume=True)
    assert fork.digest() == resumed.digest()
    path = interp.load_study("clamps")[0].path
    auto = {"train.engine": "auto"}
    clamped = interp.train(path.name, settings=auto, steps=10, resume=True, root=path.parent)
    assert [run.record["engine"] for run in (fork, resumed, clamped)] == ["torch"] * 3


class Margin(interp.Probe):
    pairs: object

    def measure(self, subject):
        (pairs,) = subject.pairs(self.pairs).values()
        logits = subject.logits(pairs.sides[0])[:, 0]
        rows = range(len(pairs))
        return [{"margin": (logits[rows, pairs.answer] - logits[rows, pairs.wrong]).mean().item()}]


def test_pairs_keep_their_shapes_wherever_they_come_from(run42):
    pairs = run42.pairs()
    table = {key: getattr(pairs, key).tolist() for key in ("clean", "corrupt", "answer", "wrong")}
    sources = ("rule", pairs, pd.DataFrame(table))
    margins = [interp.survey(run42, Margin(pairs=one))[0].rows[0]["margin"] for one in sources]
    assert margins == [margins[0]] * 3


def test_a_batchs_answer_is_its_last_column():
    inputs = torch.tensor([[5, 6, 7, 8]])
    batch = interp.Batch(inputs, inputs[:, [3, 1]], torch.tensor([[3, 1]]))
    assert (batch.answers.item(), batch.readout.item()) == (6, 1)


def test_only_data_stored_before_there_were_families_gets_one_from_its_keys():
    old = [interp.load(STORED / "format-1" / name).dataset for name in ("group", "boolean")]
    assert [data.family for data in old] == ["group", "boolean"]
    nameless = dataclasses.replace(old[0], family=None)
    nameless.save(Path("data.safetensors"))
    assert nameless.family is None and format1.dataset(Path("data.safetensors")).family is None


@pytest.mark.slow
def test_a_run_that_scored_only_last_answers_is_marked_and_goes_on_with_a_warning():
    chain = {"task.bits": 6, "task.function": "parity", "task.chain": True, "model.d_model": 16}
    run = interp.train("a", "boolean", chain, steps=2)
    assert "last_answer_only" not in interp.milestones(run).rows[0]
    older = run.metrics.drop(columns=run.metrics.filter(like="token_accuracy").columns)
    older.to_csv(run.path / "metrics.csv", index=False)
    with pytest.warns(interp.InterpWarning, match="last answer"):
        result = interp.milestones(interp.train("a", steps=4, resume=True))
    assert result.rows[0]["last_answer_only"] and "undefined" in result.notes[0]
    assert result.rows[0]["ever"] is None and "test_accuracy" not in result.rows[0]
