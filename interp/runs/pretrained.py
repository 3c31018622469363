"""Hugging Face models as a series, read where they lie: a folder, or revisions on the hub."""

from __future__ import annotations

import gc
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from interp.errors import Interrupted, UsageError, briefly
from interp.models.lens import listed
from interp.models.lens.saved import TOKENIZER_FILES, Saved, give_tokenizer
from interp.models.shape import ModelShape
from interp.runs import events, trainer_folder
from interp.runs.in_memory import InMemory, model_of
from interp.runs.series import Backend, Checkpoint, Series, Steps
from interp.storage import content_digest, stamp

_INCIDENTAL = ("_name_or_path", "transformers_version", "use_cache", "dtype", "torch_dtype")
"""Fields of a config in which the checkpoints of one model may differ."""


class Pretrained(Series):
    """Checkpoints are loaded one at a time, and none is kept."""

    learns_a_rule = False
    _is_listed = False

    def __init__(self, name: str, saved: Mapping[Any, Saved]) -> None:
        self.name, self._saved = name, saved
        self._spare: dict[Any, Checkpoint] = {}
        """The checkpoint that was loaded for its shape, until the next is asked for."""

    @cached_property
    def steps(self) -> list[Any]:
        return list(self._saved)

    @cached_property
    def shape(self) -> ModelShape:
        checkpoint = self.load()
        self._spare[checkpoint.step, "auto"] = checkpoint
        return checkpoint.model.shape

    def load(self, step: Steps = None, backend: Backend = "auto") -> Checkpoint:
        step = self.one_step(step)
        if spare := self._spare.pop((step, backend), None):
            return spare
        digest, model = self.digest(step), model_of(self.model(step), backend)
        if self.digest(step) != digest:
            raise Interrupted(f"{self._saved[step]} was written to while it was read; try again.")
        return Checkpoint(model, None, step, digest)

    def model(self, step: Steps = None) -> Any:
        step = self.one_step(step)
        self._check_belongs(step)
        self._spare.clear()
        # TransformerLens' modules refer to each other, so the model before this one may linger.
        gc.collect()
        bridge = self._saved[step].model(self.name)
        if self._tokenizer is not None:
            give_tokenizer(bridge, self._tokenizer, self._is_listed)
        return bridge

    def content(self, step: Steps) -> list[Any]:
        """All that the model of this step is made from."""
        self._check_belongs(self.one_step(step))
        return [self._config, self.digest(step), self._tokenizer_digest, self._is_listed]

    def about(self) -> dict[str, Any]:
        return {"model": self.name, "weights": "as given", "config": self._config}

    def _check_belongs(self, step: Any) -> None:
        saved, last = self._saved[step], self._saved[self.steps[-1]]
        config = _essential(saved.config())
        for field in sorted(config.keys() & self._config.keys()):
            if config[field] != self._config[field]:
                raise UsageError(
                    f"{saved} and {last} are not checkpoints of one model: their {field} is "
                    f"{config[field]!r} and {self._config[field]!r}."
                )

    @cached_property
    def _config(self) -> dict[str, Any]:
        return _essential(self._saved[self.steps[-1]].config())

    @cached_property
    def _tokenizer(self) -> Any:
        """One for the whole series, so that every checkpoint reads the same tokens."""
        return self._tokenizer_source.tokenizer()

    @property
    def _tokenizer_source(self) -> Saved:
        return self._saved[self.steps[-1]]

    @cached_property
    def _tokenizer_digest(self) -> str:
        return self.digest()


class OnHub(Pretrained):
    def __init__(self, name: str, revisions: list[str], is_listed: bool) -> None:
        steps = list(map(trainer_folder.step_named, revisions))
        if len(revisions) > 1 and None in steps:
            raise UsageError(
                f"The revision {revisions[steps.index(None)]!r} names no step, as step1000 does, "
                "so it has no place in a series. Analyse it alone."
            )
        saved = [Saved(name, revision) for revision in revisions] or [Saved(name)]
        named: Any = zip(steps or [None], saved, strict=True)
        super().__init__(name, trainer_folder.by_step(named))
        self._is_listed, self.default_steps = is_listed, "all"
        self._commits: dict[Any, str] = {}

    def digest(self, step: Steps = None) -> str:
        """The hub's cache keeps a revision's files in a folder named after its commit."""
        if (step := self.one_step(step)) not in self._commits:
            saved = self._saved[step]
            saved.config()
            self._commits[step] = Path(saved.file("config.json") or "").parent.name
        return content_digest({}, [self.name, self._commits[step]])

    def about(self) -> dict[str, Any]:
        revisions = [saved.revision or "main" for saved in self._saved.values()]
        return super().about() | {"revisions": revisions}


class InFolder(Pretrained):
    def __init__(self, folder: Path, is_alone: bool = False) -> None:
        self.path = folder = folder.absolute()
        find = trainer_folder.lone_checkpoint if is_alone else trainer_folder.checkpoints_in
        self._folders = find(folder)
        saved = {step: Saved(str(path)) for step, path in self._folders.items()}
        super().__init__(folder.resolve().name, saved)
        self._hashes: dict[Any, str] = {}

    def digest(self, step: Steps = None) -> str:
        folder = self._folders[self.one_step(step)]
        return self._digest_of([folder / "config.json", *trainer_folder.weight_files(folder)])

    def files(self) -> Iterator[Path]:
        """Those that are read, which no output may replace."""
        for folder in dict.fromkeys([self.path, *self._folders.values()]):
            yield from trainer_folder.weight_files(folder)
            yield from (folder / n for n in ("config.json", trainer_folder.STATE, *TOKENIZER_FILES))

    def _digest_of(self, files: Iterable[Path]) -> str:
        hashes = []
        for path in filter(os.path.isfile, files):
            if (state := (path, stamp(path))) not in self._hashes:
                with open(path, "rb") as file:
                    self._hashes[state] = hashlib.file_digest(file, "sha256").hexdigest()
            hashes.append([path.name, self._hashes[state]])
        return content_digest({}, hashes)

    @cached_property
    def _logged(self) -> list[dict[str, float]]:
        latest_first = map(trainer_folder.logged, reversed(list(self._folders.values())))
        return next(filter(None, latest_first), None) or trainer_folder.logged(self.path)

    @cached_property
    def history(self) -> list[dict[str, float]]:
        return trainer_folder.with_shares(self._logged)

    @property
    def goal(self) -> str:
        """A Trainer with several evaluation sets names each, and the first stands for them."""
        return next(
            (name for name in events.splits(self.history) if name.startswith("eval")), "eval"
        )

    def _check_belongs(self, step: Any) -> None:
        super()._check_belongs(step)
        folder = self._folders[step]
        if not trainer_folder.is_beginning_of(trainer_folder.logged(folder), self._logged):
            raise UsageError(
                f"{folder} logged other losses than the later checkpoints beside it did, so two "
                "trainings have written to this folder. Move one's checkpoints elsewhere."
            )

    @cached_property
    def _tokenizer_source(self) -> Saved:
        """Where a Trainer was not given the tokenizer, people save it beside the checkpoints."""
        folders = list(reversed(list(self._folders.values())))
        folders += [] if self.steps == [None] else [folders[0].resolve().parent]
        saved = [Saved(str(folder)) for folder in folders]
        return next((one for one in saved if one.has_tokenizer), saved[0])

    @cached_property
    def _tokenizer_digest(self) -> str:
        return self._digest_of(Path(self._tokenizer_source.place, n) for n in TOKENIZER_FILES)


def _essential(config: Mapping[str, Any]) -> dict[str, Any]:
    return {field: value for field, value in config.items() if field not in _INCIDENTAL}


def in_place(path: Path) -> InFolder | None:
    """The series in a folder; or, for one of a model's own files, that model alone."""
    if trainer_folder.holds_models(path):
        return InFolder(path)
    own_files = [path.parent / "config.json", *trainer_folder.weight_files(path.parent)]
    if path in own_files and trainer_folder.holds_model(path.parent):
        return InFolder(path.parent, is_alone=True)
    return None


@briefly
def pretrained(name: str | os.PathLike[str]) -> Series:
    """Open a Hugging Face model, or a series of them, for any analysis. Nothing is copied.

    Args:
        name: A name on the hub or in TransformerLens, perhaps with revisions, as in
            `EleutherAI/pythia-70m@step1000,step2000`; or a folder, perhaps with `@STEP`.
    """
    text = os.fspath(name)
    before, after = text.rsplit("@", 1) if "@" in text else (text, None)
    for place, steps in ((text, None), (before, after)):
        if series := in_place(Path(place).expanduser()):
            series.default_steps = steps
            return series
    if os.path.exists(os.path.expanduser(before)) or before.startswith((".", "/", "~")):
        raise UsageError(
            f"{before} is not a folder that save_pretrained or a Trainer wrote. For a run, use "
            "--ckpt; for other checkpoints, `interp import`."
        )
    revisions = [] if after is None else [part.strip() for part in after.split(",")]
    if not (before and all(revisions)):
        raise UsageError(f"Can't read {text!r}. Write NAME, or NAME@REVISION,REVISION.")
    official = listed.listed_name(before)
    if official and os.path.isdir(official):
        raise UsageError(
            f"{before} is {official} on the hub, and transformers would load the folder of that "
            f"name in its place. Write ./{official} for the folder, or run this from elsewhere."
        )
    if official and not revisions and not listed.would_run_remote_code(official):
        return InMemory(listed.pretrained(official))
    return OnHub(official or before, revisions, is_listed=bool(official))
