"""Hugging Face models as a series, read where they lie: a folder, or revisions on the hub."""

from __future__ import annotations

import gc
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from interp.digests import file_digest, tensor_digest
from interp.errors import Interrupted, UsageError, hide_traceback
from interp.models.lens import Lens, listed
from interp.models.lens.saved import TOKENIZER_FILES, Saved, give_tokenizer
from interp.models.shape import ModelShape
from interp.runs import trainer_folder, trainer_log
from interp.runs.checkpoint_steps import step_named, steps_named
from interp.runs.in_memory import InMemory, model_of
from interp.runs.series import Backend, Checkpoint, Series, Steps
from interp.runs.trainer_lineage import why_not_one_training
from interp.storage import stamp

_INCIDENTAL = ("_name_or_path", "transformers_version", "use_cache", "dtype", "torch_dtype")
"""Fields of a config in which the checkpoints of one model may differ."""


class Pretrained(Series):
    """Checkpoints are loaded one at a time, and none is kept.

    The files may change while the series is held, so each load reads them as they are then.
    """

    learns_a_rule = False

    def __init__(self, name: str, saved: Mapping[Any, Saved]) -> None:
        self.name, self._saved = name, saved
        self._spare: tuple[Any, Checkpoint] | None = None
        """The checkpoint that was loaded for its shape, and the content that it was made from."""
        self._latest_tokenizer: tuple[str, Any] | None = None
        """The tokenizer that was loaded last, and the digest of its files."""

    @cached_property
    def steps(self) -> list[Any]:
        return list(self._saved)

    @cached_property
    def shape(self) -> ModelShape:
        content = self.content(None)
        checkpoint = self.load()
        self._spare = (content, checkpoint)
        return checkpoint.model.shape

    def load(self, step: Steps = None, backend: Backend = "auto") -> Checkpoint:
        step = self.one_step(step)
        content = self.content(step)
        if spare := self._take_spare(step, backend, content):
            return spare
        bridge = self.model(step)
        if self.content(step) != content:
            raise Interrupted(f"{self._saved[step]} was written to while it was read; try again.")
        # Other files may hold the same weights, so a checkpoint is known by the weights themselves.
        digest = tensor_digest(Lens(bridge).state())
        return Checkpoint(model_of(bridge, backend), None, step, digest)

    def _take_spare(self, step: Any, backend: Backend, content: Any) -> Checkpoint | None:
        spare, self._spare = self._spare, None
        if spare and (spare[0], spare[1].step, backend) == (content, step, "auto"):
            return spare[1]
        return None

    def model(self, step: Steps = None) -> Any:
        step = self.one_step(step)
        self._check_belongs(step)
        self._spare = None
        # TransformerLens' modules refer to each other, so the model before this one may linger.
        gc.collect()
        bridge = self._saved[step].model(self.name)
        if (tokenizer := self._tokenizer()) is not None:
            give_tokenizer(bridge, tokenizer)
        return bridge

    def content(self, step: Steps) -> list[Any]:
        """All that the model of this step is made from."""
        self._check_belongs(self.one_step(step))
        return [self._config(), self.digest(step), self._tokenizer_digest()]

    def about(self) -> dict[str, Any]:
        return {"model": self.name, "weights": "as given", "config": self._config()}

    def _check_belongs(self, step: Any) -> None:
        saved, last = self._saved[step], self._saved[self.steps[-1]]
        config, expected = _essential(saved.config()), self._config()
        for field in sorted(config.keys() & expected.keys()):
            if config[field] != expected[field]:
                raise UsageError(
                    f"{saved} and {last} are not checkpoints of one model: their {field} is "
                    f"{config[field]!r} and {expected[field]!r}."
                )

    def _config(self) -> dict[str, Any]:
        return _essential(self._saved[self.steps[-1]].config())

    def _tokenizer(self) -> Any:
        """One for the whole series, so that every checkpoint reads the same tokens."""
        digest = self._tokenizer_digest()
        if self._latest_tokenizer is None or self._latest_tokenizer[0] != digest:
            self._latest_tokenizer = (digest, self._tokenizer_source().tokenizer())
        return self._latest_tokenizer[1]

    def _tokenizer_source(self) -> Saved:
        return self._saved[self.steps[-1]]

    def _tokenizer_digest(self) -> str:
        return self.digest()


class OnHub(Pretrained):
    def __init__(self, name: str, revisions: list[str]) -> None:
        revisions = list(dict.fromkeys(revisions))
        by_step: dict[Any, str | None] = {None: None}
        if len(revisions) == 1:
            by_step = {step_named(revisions[0]): revisions[0]}
        elif revisions:
            by_step = dict(steps_named(revisions, f"the revisions of {name}"))
        if unnumbered := [revision for revision in revisions if revision not in by_step.values()]:
            raise UsageError(
                f"The revision {unnumbered[0]!r} names no step, as step1000 does, so it has no "
                "place in a series. Analyse it alone."
            )
        super().__init__(name, {step: Saved(name, one) for step, one in by_step.items()})
        self.default_steps = "all"

    def digest(self, step: Steps = None) -> str:
        """Of the step's commit, which is known without downloading its weights."""
        return tensor_digest({}, [self.name, self._saved[self.one_step(step)].commit])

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
        self._related: set[Any] = set()
        """The pairs of neighbouring checkpoints that passed the check, with their files' stamps."""

    def digest(self, step: Steps = None) -> str:
        """Of the step's files, which is known without loading them."""
        folder = self._folders[self.one_step(step)]
        return self._digest_of([folder / "config.json", *trainer_folder.weight_files(folder)])

    def files(self) -> Iterator[Path]:
        """Those that are read, which no output may replace."""
        for folder in dict.fromkeys([self.path, *self._folders.values()]):
            yield from trainer_folder.weight_files(folder)
            yield from (folder / n for n in ("config.json", trainer_log.STATE, *TOKENIZER_FILES))

    def _digest_of(self, files: Iterable[Path]) -> str:
        hashes = []
        for path in filter(os.path.isfile, files):
            if (state := (path, stamp(path))) not in self._hashes:
                self._hashes[state] = file_digest(path)
            hashes.append([path.name, self._hashes[state]])
        return tensor_digest({}, hashes)

    @cached_property
    def history(self) -> list[dict[str, float]]:
        folders = [*reversed(list(self._folders.values())), self.path]
        return trainer_log.with_shares(next(filter(None, map(trainer_log.logged, folders)), []))

    @cached_property
    def goal(self) -> str:
        return trainer_log.held_out_set(self.history)

    def _check_belongs(self, step: Any) -> None:
        super()._check_belongs(step)
        folders = list(self._folders.values())[self.steps.index(step) :]
        with_state = [folder for folder in folders if (folder / trainer_log.STATE).exists()]
        for pair in itertools.pairwise(with_state):
            stamps = tuple((folder, stamp(folder / trainer_log.STATE)) for folder in pair)
            if stamps not in self._related and (why := why_not_one_training(*pair)):
                raise UsageError(
                    f"{pair[0]} and {pair[1].name} come from two trainings: {why}. Move the "
                    "checkpoints of one training elsewhere, or name a single checkpoint's folder."
                )
            self._related.add(stamps)

    def _tokenizer_source(self) -> Saved:
        """Where a Trainer was not given the tokenizer, people save it beside the checkpoints."""
        folders = list(reversed(list(self._folders.values())))
        folders += [] if self.steps == [None] else [folders[0].resolve().parent]
        holders = (one for one in folders if any((one / n).is_file() for n in TOKENIZER_FILES[:3]))
        return Saved(str(next(holders, folders[0])))

    def _tokenizer_digest(self) -> str:
        return self._digest_of(Path(self._tokenizer_source().place, n) for n in TOKENIZER_FILES)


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


@hide_traceback
def pretrained(name: str | os.PathLike[str]) -> Series:
    """Open a Hugging Face model, or a series of them, for any analysis. Nothing is copied.

    Args:
        name: A name on the hub or in TransformerLens, perhaps with revisions, as in
            `EleutherAI/pythia-70m@step1000,step2000`; or a folder, perhaps with `@STEP`.
    """
    text = os.fspath(name)
    before, after = text.rsplit("@", 1) if "@" in text else (text, None)
    for place, steps in ((text, None), (before, after)):
        if series := in_place(Path(os.path.expanduser(place))):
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
    if official and not revisions and "model_type" not in Saved(official).config():
        return InMemory(listed.in_own_format(official))
    return OnHub(official or before, revisions)
