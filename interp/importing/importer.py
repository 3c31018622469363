"""`interp import`: checkpoints from elsewhere, as an ordinary run."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from interp.config import Settings, merged
from interp.errors import UsageError, briefly, unknown, warn
from interp.importing.architecture import (
    ASSUMED,
    TABLES,
    as_flags,
    check_same_config,
    infer_spec,
    resolved,
)
from interp.importing.data import check_data_fits, history_row, own_data, task_data
from interp.importing.files import Saved, read_checkpoint
from interp.importing.folders import configs_beside, numbered_files, refuse_hugging_face
from interp.importing.losses import with_logged
from interp.importing.readings import compare_readings, fit
from interp.importing.tensors import in_our_layout, outside_the_model, weights_for
from interp.models.network import Network
from interp.models.weights import Weights
from interp.outputs import files_among
from interp.runs import layout
from interp.runs.run import Run
from interp.runs.steps import step_of_one, without_thousands_marks
from interp.runs.writer import refuse_existing, staged, start_run
from interp.tasks.base import Task
from interp.tasks.data import Dataset
from interp.tasks.examples import Table
from interp.tasks.registry import with_task_names


@briefly
def import_run(
    source: str | os.PathLike[str],
    name: str,
    task: str | type[Task] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    data: Table | None = None,
    pairs: Table | None = None,
    overwrite: bool = False,
    root: layout.Folder = None,
) -> Run:
    """Import a file, or a folder as a series.

    What shapes don't tell is listed in the run's `record["assumptions"]`. With a `task` or `data`,
    other readings are tried, and one that does better is warned of.

    Args:
        source: A checkpoint file, or a folder of them with steps in them or in their names.
        name: The new run's name.
        task: The task that the model was trained on: a built-in one's name, `FILE.py:Name` or
            a class.
        settings: `model.*` settings that replace what is assumed, and the task's `task.*` ones.
        data: Your own examples, in place of a task: a CSV file, a DataFrame or a list of rows.
        pairs: Your own pairs, in the same forms. They are stored as the run's `rule` pairs.
        overwrite: Whether to replace a run of that name.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
    """
    source, path = Path(source).expanduser(), layout.place_for(name, root)
    refuse_existing(path, overwrite, [source, *files_among([data, pairs])])
    given = _import_settings(settings or {}, task)
    refuse_hugging_face(source)
    files = numbered_files(source) if source.is_dir() else {0: source}
    saved = _read(files[max(files)], source)
    heads = _stated_heads(saved, given["model"])
    last = in_our_layout(saved.last, heads)
    spec, basis = infer_spec(saved, last, given["model"], source)
    if others := outside_the_model(last):
        warn(f"These tensors are no part of the model, and are left out: {', '.join(others[:6])}.")
    network = Network(spec, weights_for(spec, last, source))

    assumptions = [_assumption(f"model.{k}", _shown(network, k), v) for k, v in basis.items()]
    if not given["task"] and data is None and (order := _modulus(saved, spec.vocabulary)):
        given["task"] = {"name": "group", "group": f"Z{order}"}
        assumptions.append(_assumption("task.group", f"Z{order}", "assumed, from the split's size"))
    is_group = given["task"] and given["task"].get("name", "group") == "group"
    if is_group and spec.context == 2 and "form" not in given["task"]:
        given["task"]["form"] = "ab"
        assumptions.append(_assumption("task.form", "ab", "the model's two positions"))
    config, opened, built, dataset = task_data(given["task"], spec, saved.trained, path)
    dataset = own_data(spec, dataset, data, pairs)
    record: Settings = {"status": "imported", "source": source.resolve().name} | opened
    record["assumptions"] = assumptions
    record["config"] = {"task": config, "model": spec.model_dump(mode="json")}
    if dataset is None:
        _warn_of_unchecked(assumptions)
    else:
        check_data_fits(spec, dataset)
        record["fit"] = _check_reading(network, dataset, assumptions)

    history: dict[int, dict[str, float]] = {}
    with staged(path, overwrite) as draft:
        writer = start_run(draft, record, dataset)
        for step, tensors, file, holder in _checkpoints(files, saved, source):
            renamed = in_our_layout(tensors, heads)
            if holder is not saved:
                check_same_config(holder, renamed, spec, given["model"], file)
            weights = weights_for(spec, renamed, file)
            writer.checkpoint(step, weights)
            history[step] = history_row(built, dataset, Network(spec, weights))
        history = with_logged(history, saved.curves)
        writer.metrics([{"step": step} | history[step] for step in sorted(history)])
        writer.update()
    return Run(path)


def _import_settings(settings: Mapping[str, Any], task: str | type[Task] | None) -> Settings:
    given = merged(
        {"model": {}, "task": {}}, settings, {"task.name": with_task_names(task)} if task else {}
    )
    for key, value in given.items():
        if key not in ("model", "task") or not isinstance(value, dict):
            raise unknown("setting for an import:", key, ["model.*", "task.*"])
    return given


def _read(file: Path, source: Path) -> Saved:
    saved = read_checkpoint(file)
    if source.is_dir() or not (saved.configs or saved.spec):
        saved.configs += configs_beside(file, source)
    return saved


def _stated_heads(saved: Saved, given: Settings) -> int | None:
    stated = {c.fields["n_heads"] for c in saved.configs if type(c.fields.get("n_heads")) is int}
    only = stated.pop() if len(stated) == 1 else ""
    heads = str((saved.spec | given).get("heads", only))
    return int(heads) if heads.isdecimal() else None


def _assumption(setting: str, value: str, basis: str) -> Settings:
    return {"setting": setting, "value": value, "from": basis}


def _warn_of_unchecked(assumptions: list[Settings]) -> None:
    guessed = ", ".join(r["setting"] for r in assumptions if r["from"].startswith(ASSUMED))
    if guessed:
        warn(f"Nothing checks these assumptions: {guessed}. Give --task or --data to test them.")


def _checkpoints(
    files: dict[int, Path], last: Saved, source: Path
) -> Iterator[tuple[int, Weights, Path, Saved]]:
    """One file at a time, so that a long series needs no more memory than a short one."""
    for step, file in files.items():
        saved = last if step == max(files) else _read(file, source)
        series = saved.series
        if len(files) > 1 and len(series) > 1:
            raise UsageError(f"{file} is a series in itself; import it alone.")
        if source.is_dir() and (len(files) > 1 or (step and saved.counts is not None)):
            series = {step: saved.last}
        elif saved.counts is not None:
            own = step_of_one(without_thousands_marks([file.stem])[0], saved.counts)
            series = series if own is None else {own: saved.last}
        for inner_step, tensors in series.items():
            yield inner_step, tensors, file, saved


def _modulus(saved: Saved, vocabulary: int) -> int | None:
    """The grokking demo's file names no task, but its split and vocabulary give the modulus."""
    order = math.isqrt(saved.examples)
    return order if order * order == saved.examples and vocabulary == order + 1 else None


def _shown(network: Network, key: str) -> str:
    value = resolved(network.spec, key)
    if key == "rotary_base":
        return f"{value:.10g}"
    return f"{value:.4g}" if isinstance(value, float) else "none" if value is None else str(value)


def _check_reading(network: Network, data: Dataset, assumptions: list[Settings]) -> Settings:
    batch = data.splits[data.goal][:20_000]
    measured = fit(network, batch)
    figures = {"accuracy": measured.accuracy, "loss": measured.loss}
    if batch.has_several_answers:
        figures["token_accuracy"] = measured.token_accuracy
    settled = [r["setting"].removeprefix("model.") for r in assumptions if r["from"] == TABLES]
    readings = compare_readings(network, batch, settled)
    best, present, ties = readings.best, readings.present, readings.ties
    for row in assumptions:
        key = row["setting"].removeprefix("model.")
        if row["from"].startswith(ASSUMED) and key in ties:
            row["from"] += f"; the data can't rule out {ties[key]}"
    if readings.changes:
        doubts = "".join(
            f"The data can't tell its model.{key} from {value}. "
            for key, value in readings.rivals.items()
        )
        if best.token_accuracy < 0.9:
            doubts += "That is too low to show that the reading is right. "
        warn(
            f"Another reading does better: accuracy {best.accuracy:.1%} and loss {best.loss:.3g}, "
            f"against {present.accuracy:.1%} and {present.loss:.3g}. {doubts}To use it, import "
            f"again with --overwrite {as_flags(readings.changes)}"
        )
    elif not data.is_regression and measured.accuracy < 0.9:
        advice = "If you expect more, check the assumptions and the data."
        if data.family == "group":
            advice += " A group's elements may be in another order: give task.table=FILE."
        warn(f"Accuracy is only {measured.accuracy:.1%}. {advice}")
    return figures
