"""Reading a folder of checkpoint files as a series, and finding the step of each."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from interp.errors import InterpWarning, UsageError, warn
from interp.importing import gpt
from interp.importing.contents import NoWeights
from interp.importing.files import read_checkpoint, read_config
from interp.runs.checkpoint_steps import (
    SPECIAL_CHECKPOINT,
    Counts,
    assign_steps,
    counts_in_name,
    distinguishing_count,
    numbered_names,
    preferred_count,
    step_of_only_file,
    without_thousands_marks,
)

_SUFFIXES = (".pt", ".pth", ".safetensors", ".bin", ".ckpt")
_UNREAD_SUFFIXES = (".yaml", ".yml", ".toml", ".txt", ".pkl", ".pickle")
_NOT_WEIGHTS = re.compile(r"\.|optim|sched|rng|data\.|training_args\.", re.I)
_CONFIG = re.compile(r"(model_)?(config|cfg|args|hparams)", re.I)


def refuse_hugging_face(source: Path) -> None:
    """Raise `UsageError` for a Hugging Face folder, which is opened in place and not imported.

    A folder that looks like one but holds TransformerLens weights is allowed.
    """
    folder = source if source.is_dir() else source.parent
    for place in [folder, *(sorted(folder.glob("checkpoint-*")) if source.is_dir() else ())]:
        if not (source.exists() and _has_model_type(place)):
            continue
        for file in _files(place)[:1] if source.is_dir() else [source]:
            # Hugging Face's own pickles can be large, so they are recognised by name alone.
            if not file.name.startswith("pytorch_model"):
                with suppress(UsageError):
                    if not gpt.is_gpt(read_checkpoint(file).last):
                        return
        raise UsageError(
            f"{folder} is a Hugging Face folder, which needs no import. Open it in place, as in "
            f"`interp report --ckpt {folder} --pairs pairs.csv`."
        )


def _has_model_type(folder: Path) -> bool:
    with suppress(UsageError):
        config = read_config(folder / "config.json")
        return isinstance(config, Mapping) and "model_type" in config and not _is_of_mingpt(config)
    return False


def _is_of_mingpt(config: Mapping[str, Any]) -> bool:
    """Return whether a config is minGPT's, which has a `model_type` too but also a `block_size`."""
    return "block_size" in config and "transformers_version" not in config


def config_files(file: Path, source: Path) -> list[Path]:
    """Return the readable files beside a checkpoint that are named like configs."""
    suffixes = (".json", *_SUFFIXES)
    beside = _beside(file, source)
    return [p for p in beside if _CONFIG.fullmatch(p.stem) and p.suffix.lower() in suffixes]


def warn_of_unread(files: Iterable[Path], source: Path, read: set[Path]) -> None:
    """Warn of JSON files and other configs beside the checkpoints that were not `read`."""
    one_of_each_folder = {file.parent: file for file in files}.values()
    beside = sorted({path for file in one_of_each_folder for path in _beside(file, source)} - read)
    unread = {
        path.name: None
        for path in beside
        if path.suffix.lower() == ".json"
        or (_CONFIG.fullmatch(path.stem) and path.suffix.lower() in _SUFFIXES + _UNREAD_SUFFIXES)
    }
    if unread:
        warn(
            f"{', '.join(unread)} {'are' if len(unread) > 1 else 'is'} not read. If such a file "
            "says what the model computes, give those settings with --set, or save them as "
            "config.json beside the checkpoint."
        )


def _beside(file: Path, source: Path) -> list[Path]:
    places = {file.parent, source} if source.is_dir() else {file.parent}
    return sorted(path for place in places for path in place.glob("*.*") if path != file)


def numbered_files(folder: Path) -> dict[int, Path]:
    """Return a folder's checkpoint files by step. A file with `init` in its name is step 0."""
    stated = _counts_of_models(_candidates(folder), folder)
    relative = [path.relative_to(folder).with_suffix("").as_posix() for path in stated]
    names = dict(zip(stated, without_thousands_marks(relative), strict=True))
    if len(stated) == 1:
        ((path, counts),) = stated.items()
        return {step_of_only_file(names[path], folder.resolve().name, counts): path}
    in_series = numbered_names(list(names.values()))
    series = [path for path, name in names.items() if name in in_series]
    if not series and all(stated.values()):
        series = list(stated)
    if not series:
        raise UsageError(f"{folder} holds no numbered checkpoints, such as step_100.pt.")
    in_series = [names[path] for path in series]
    numbers = assign_steps(in_series, [stated[path] for path in series], folder)
    steps = dict(zip(numbers, series, strict=True))
    # Other files are placed by the unit that the series counts in, either steps or epochs.
    units = [u for u in ("step", "epoch") if [stated[path].get(u) for path in series] == numbers]
    others = [path for path in stated if path not in series]
    for path in sorted(others, key=lambda p: ("init" not in p.stem.lower(), names[p])):
        step = preferred_count({unit: stated[path][unit] for unit in units if unit in stated[path]})
        _add_at_step(
            path, distinguishing_count(names[path], in_series) if step is None else step, steps
        )
    return dict(sorted(steps.items()))


def _add_at_step(path: Path, step: int | None, steps: dict[int, Path]) -> None:
    """Add `path` to `steps`, or warn that it is left out if its step is unknown or taken."""
    if step is None and "init" in path.stem.lower():
        step = 0
    if step is not None and step not in steps:
        steps[step] = path
        return
    fate = f"has the same step as {steps[step].name}" if step is not None else "has no number"
    advice = " To include it, put its step in its name." if step is None else ""
    warn(f"{path.name} {fate}, so it is left out.{advice}")


def _candidates(folder: Path) -> list[Path]:
    """Return the files that may be checkpoints.

    If the folder has no numbered ones, those in subfolders such as `checkpoint-500` are added.
    """
    files = _files(folder)
    if len(files) > 1 and any(re.search(r"\d", path.stem) for path in files):
        return files
    inner = [p for p in sorted(folder.iterdir()) if p.name.isdecimal() or counts_in_name(p.name)]
    return files + [file for place in inner if place.is_dir() for file in _files(place)]


def _files(folder: Path) -> list[Path]:
    files = [p for p in sorted(folder.iterdir()) if p.suffix.lower() in _SUFFIXES and p.is_file()]
    return [p for p in files if not _NOT_WEIGHTS.match(p.name) and not _CONFIG.fullmatch(p.stem)]


def _counts_of_models(files: list[Path], folder: Path) -> dict[Path, Counts]:
    """Return the step and epoch that each file states, for the files that hold a model.

    Files are read one at a time, and their weights are not kept.
    """
    stated = {}
    failed = {}
    for path in files:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", InterpWarning)
                stated[path] = read_checkpoint(path).counts or {}
        except UsageError as error:
            failed[path] = error.with_traceback(None)
    patterns = {_pattern(path) for path in stated}
    for path, failure in failed.items():
        is_other = isinstance(failure, NoWeights)
        may_matter = not is_other and (
            re.search(r"\d", path.stem) or SPECIAL_CHECKPOINT.search(path.stem)
        )
        if not stated or _pattern(path) in patterns or may_matter:
            raise failure
        if not is_other:
            warn(f"{path.name} is left out: {failure}")
    if not stated:
        raise UsageError(f"{folder} holds no numbered checkpoints, such as step_100.pt.")
    return stated


def _pattern(path: Path) -> str:
    return re.sub(r"\d+", "0", path.name)
