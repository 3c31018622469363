"""`interp import`, which stores checkpoints from elsewhere as an ordinary run."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from interp.config import Settings, merged
from interp.errors import UsageError, hide_traceback, unknown, warn
from interp.importing.architecture import (
    ASSUMED,
    check_same_config,
    infer_spec,
    resolved,
)
from interp.importing.configs import configs_in, without_fields
from interp.importing.data import check_data_fits, history_row, own_data, task_data
from interp.importing.file_settings import FileSettings
from interp.importing.files import CheckpointFile, read_checkpoint, read_config
from interp.importing.folders import (
    config_files,
    numbered_files,
    refuse_hugging_face,
    warn_of_unread,
)
from interp.importing.losses import with_logged
from interp.importing.open_settings import (
    decide,
    low_accuracy_advice,
    warn_if_stated_settings_misfit,
)
from interp.importing.setting_search import fit
from interp.importing.tensors import (
    in_our_layout,
    outside_the_model,
    parametrisation_of,
    weights_for,
)
from interp.models.network import Network
from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import Weights
from interp.outputs import files_among
from interp.runs import layout
from interp.runs.checkpoint_steps import step_of_lone_checkpoint, without_thousands_marks
from interp.runs.run import Run
from interp.runs.writer import refuse_existing, staged_folder, start_run
from interp.tables.examples import Table
from interp.tasks.base import Task
from interp.tasks.data import Dataset
from interp.tasks.registry import with_task_names

_BLOCK = re.compile(r"(?:\w*blocks|layers|transformer\.h)\.(\d+)\.")


@hide_traceback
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
    """Import a checkpoint file, or a folder of them, as a run.

    Settings that the tensors' shapes don't reveal are listed in the run's `record["assumptions"]`.
    With a `task` or `data`, other values of them are tried, and any that fit clearly better are
    used. A setting that has no default, such as the activation, is asked for unless the config, the
    tensors or the data decide it.

    Args:
        source: A checkpoint file, or a folder of them with steps in them or in their names.
        name: The new run's name.
        task: The task that the model was trained on: a built-in one's name, `FILE.py:Name` or
            a class.
        settings: `model.*` settings that replace what is assumed, `file.*` ones that say how to
            read the file, and the task's `task.*` ones.
        data: Your own examples, in place of a task: a CSV file, a DataFrame or a list of rows.
        pairs: Your own pairs, in the same forms. They are stored as the run's `rule` pairs.
        overwrite: Whether to replace a run of that name.
        root: The run folder; else INTERP_ROOT, or ./checkpoints.
    """
    source = Path(source).expanduser()
    path = layout.path_for_name(name, root)
    refuse_existing(path, overwrite, [source, *files_among([data, pairs])])
    given = _import_settings(settings or {}, task)
    reading = FileSettings.parse(given["file"], "file")
    if reading.steps is not None and source.is_dir():
        raise UsageError(
            f"file.steps is for one file that holds a series, and {source} is a folder. Name that "
            "file, or put each checkpoint's step in its name."
        )
    refuse_hugging_face(source)
    files = numbered_files(source) if source.is_dir() else {0: source}
    saved = _read(files[max(files)], source, reading)
    beside = {one for file in files.values() for one in config_files(file, source)}
    warn_of_unread(files.values(), source, beside if _reads_beside(saved, source) else set())
    heads = _stated_heads(saved, given["model"])
    last = in_our_layout(saved.last, heads)
    spec, basis = infer_spec(saved, last, given["model"], source)
    if others := outside_the_model(last):
        warn(f"These tensors are no part of the model, and are left out: {', '.join(others[:6])}.")
    network = Network(spec, weights_for(spec, last, source))

    assumptions: list[Settings] = []
    if not given["task"] and data is None and (order := _modulus(saved, spec.vocabulary)):
        given["task"] = {"name": "group", "group": f"Z{order}"}
        assumptions.append(_assumption("task.group", f"Z{order}", "assumed, from the split's size"))
    is_group = given["task"] and given["task"].get("name", "group") == "group"
    if is_group and spec.context == 2 and "form" not in given["task"]:
        given["task"]["form"] = "ab"
        assumptions.append(_assumption("task.form", "ab", "the model's two positions"))

    def data_for(spec: ModelSpec) -> tuple[Settings, Task, Dataset | None]:
        config, built, of_task = task_data(given["task"], spec, saved.trained, path)
        if (dataset := own_data(spec, of_task, data, pairs)) is not None:
            check_data_fits(spec, dataset)
        return config, built, dataset

    config, built, dataset = data_for(spec)
    decisions = decide(network, dataset, basis)
    spec = spec.model_copy(update=decisions.found)
    network = Network(spec, network.weights)
    if decisions.found.keys() & {"readout", "pad_token"}:
        config, built, dataset = data_for(spec)
    for key in basis.keys() & decisions.ties.keys():
        basis[key] += f"; the data can't rule out {decisions.ties[key]}"
    basis |= dict.fromkeys(decisions.found, "the data")
    assumptions[:0] = [_assumption(f"model.{k}", _shown(network, k), v) for k, v in basis.items()]

    record: Settings = {"status": "imported", "source": source.resolve().name}
    record["assumptions"] = assumptions
    record["config"] = {"task": config, "model": spec.model_dump(mode="json")}
    record |= (saved.parametrisation or parametrisation_of(spec, saved.last, last)).as_record()
    if dataset is None:
        _warn_of_unchecked(assumptions)
    else:
        record["fit"] = _checked_fit(network, dataset, basis)

    history: dict[int, dict[str, float]] = {}
    with staged_folder(path, overwrite) as draft:
        writer = start_run(draft, record, dataset)
        for step, tensors, file, holder in _checkpoints(files, saved, source, reading):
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
    """Return the user's settings in the groups `model`, `task` and `file`, refusing any other."""
    groups = ("model", "task", "file")
    named = {"task.name": with_task_names(task)} if task else {}
    given = merged({group: {} for group in groups}, settings, named)
    for key, value in given.items():
        if key not in groups or not isinstance(value, dict):
            raise unknown("setting for an import:", key, [f"{group}.*" for group in groups])
    return given


def _read(file: Path, source: Path, reading: FileSettings, is_last: bool = True) -> CheckpointFile:
    """Read a checkpoint file with any configs beside it, without the fields in `file.ignore`."""
    # Only the last file's losses are used, so an earlier one need not hold any.
    saved = read_checkpoint(file, reading if is_last else None)
    if _reads_beside(saved, source):
        for path in config_files(file, source):
            found = configs_in(read_config(path), path.stem)
            saved.configs += [replace(one, may_be_unrelated=not source.is_dir()) for one in found]
    saved.configs = without_fields(saved.configs, reading.ignore)
    return saved


def _reads_beside(saved: CheckpointFile, source: Path) -> bool:
    """Return whether to read the config files beside a checkpoint.

    If a single file has its own config, those beside it may belong to another model.
    """
    return not saved.spec and (source.is_dir() or not saved.has_own_config)


def _stated_heads(saved: CheckpointFile, given: Settings) -> int | None:
    """Return the number of heads, if the user gives it or the configs agree on it."""
    # nanoGPT also saves its command line, whose sizes are wrong after training was resumed.
    configs = [config for config in saved.configs if config.key == "model_args"] or saved.configs
    # A config with a different number of layers belongs to another model, such as a teacher.
    blocks = {found[1] for name in saved.last if (found := _BLOCK.match(name))}
    configs = [c for c in configs if c.fields.get("n_layers") in (None, len(blocks))]
    stated = {c.fields["n_heads"] for c in configs if type(c.fields.get("n_heads")) is int}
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
    files: dict[int, Path], last: CheckpointFile, source: Path, reading: FileSettings
) -> Iterator[tuple[int, Weights, Path, CheckpointFile]]:
    """Yield each checkpoint's step, weights, path and file contents.

    Files are read one at a time, so a long series needs no more memory than a short one.
    """
    for step, file in files.items():
        saved = last if step == max(files) else _read(file, source, reading, is_last=False)
        series = saved.series
        if len(files) > 1 and len(series) > 1:
            raise UsageError(f"{file} is a series in itself; import it alone.")
        if source.is_dir() and (len(files) > 1 or (step and saved.counts is not None)):
            series = {step: saved.last}
        elif saved.counts is not None:
            own = step_of_lone_checkpoint(without_thousands_marks([file.stem])[0], saved.counts)
            series = series if own is None else {own: saved.last}
        for inner_step, tensors in series.items():
            yield inner_step, tensors, file, saved


def _modulus(saved: CheckpointFile, vocabulary: int) -> int | None:
    """Infer the modulus of the grokking demo's file, which names no task, or return None.

    The modulus follows from the size of its split and its vocabulary.
    """
    order = math.isqrt(saved.examples)
    return order if order * order == saved.examples and vocabulary == order + 1 else None


def _shown(network: Network, key: str) -> str:
    value = resolved(network.spec, key)
    if key == "rotary_base":
        return f"{value:.10g}"
    return f"{value:.4g}" if isinstance(value, float) else "none" if value is None else str(value)


def _checked_fit(network: Network, data: Dataset, basis: dict[str, str]) -> Settings:
    """Return the model's accuracy and loss on the data, with a warning if they look too poor."""
    batch = data.splits[data.goal][:20_000]
    measured = fit(network, batch)
    figures = {"accuracy": measured.accuracy, "loss": measured.loss}
    if batch.has_several_answers:
        figures["token_accuracy"] = measured.token_accuracy
    if measured.accuracy == 1 or warn_if_stated_settings_misfit(network, data, basis):
        return figures
    if doubt := low_accuracy_advice(measured.accuracy, data):
        warn(doubt)
    return figures
