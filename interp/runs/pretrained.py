"""Hugging Face models as a series, read in place from a folder or from revisions on the hub."""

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
from interp.models.lens import LensAdapter, listed
from interp.models.lens.saved import TOKENIZER_FILES, HuggingFaceModel, set_tokenizer
from interp.models.shape import ModelShape
from interp.runs import trainer_folder, trainer_log
from interp.runs.checkpoint_steps import names_by_step, step_in_name
from interp.runs.in_memory import InMemory, model_on_backend
from interp.runs.series import Backend, Checkpoint, Series, Steps
from interp.runs.trainer_lineage import why_not_one_training
from interp.storage import file_stamp

_IGNORED_CONFIG_FIELDS = (
    "_name_or_path",
    "transformers_version",
    "use_cache",
    "dtype",
    "torch_dtype",
)
"""The config fields that may differ between checkpoints of one model."""


class Pretrained(Series):
    """A series of Hugging Face checkpoints, which are loaded one at a time.

    The files may change while the series is open, so each load reads them afresh.
    """

    learns_a_rule = False

    def __init__(self, name: str, saved: Mapping[Any, HuggingFaceModel]) -> None:
        self.name = name
        self._saved = saved
        self._preloaded: tuple[Any, Checkpoint] | None = None
        """The checkpoint that `shape` loaded, after its `content`. The next `load` may reuse it."""
        self._latest_tokenizer: tuple[str, Any] | None = None
        """The digest of the tokenizer's files, and the tokenizer that was last loaded from them."""

    @cached_property
    def steps(self) -> list[Any]:
        return list(self._saved)

    @cached_property
    def shape(self) -> ModelShape:
        content = self.content(None)
        checkpoint = self.load()
        self._preloaded = (content, checkpoint)
        return checkpoint.model.shape

    def load(self, step: Steps = None, backend: Backend = "auto") -> Checkpoint:
        step = self.one_step(step)
        content = self.content(step)
        if preloaded := self._take_preloaded(step, backend, content):
            return preloaded
        bridge = self.model(step)
        if self.content(step) != content:
            raise Interrupted(f"{self._saved[step]} was written to while it was read; try again.")
        # Different files may hold the same weights, so the digest is of the weights themselves.
        digest = tensor_digest(LensAdapter(bridge).state())
        return Checkpoint(model_on_backend(bridge, backend), None, step, digest)

    def _take_preloaded(self, step: Any, backend: Backend, content: Any) -> Checkpoint | None:
        """Return the preloaded checkpoint if it is the one asked for.

        It is forgotten either way.
        """
        preloaded = self._preloaded
        self._preloaded = None
        if preloaded and (preloaded[0], preloaded[1].step, backend) == (content, step, "auto"):
            return preloaded[1]
        return None

    def model(self, step: Steps = None) -> Any:
        step = self.one_step(step)
        self._check_fits_series(step)
        self._preloaded = None
        # TransformerLens' modules form reference cycles, so the previous model may still be in
        # memory.
        gc.collect()
        bridge = self._saved[step].model(self.name)
        if (tokenizer := self._tokenizer()) is not None:
            set_tokenizer(bridge, tokenizer)
        return bridge

    def content(self, step: Steps) -> list[Any]:
        """Return values that identify the config, weights and tokenizer of this step's model."""
        self._check_fits_series(self.one_step(step))
        return [self._config(), self.digest(step), self._tokenizer_digest()]

    def about(self) -> dict[str, Any]:
        return {"model": self.name, "weights": "as given", "config": self._config()}

    def _check_fits_series(self, step: Any) -> None:
        """Raise `UsageError` if this checkpoint's config differs from the last checkpoint's."""
        saved = self._saved[step]
        last = self._saved[self.steps[-1]]
        config = _comparable_config(saved.config())
        expected = self._config()
        for field in sorted(config.keys() & expected.keys()):
            if config[field] != expected[field]:
                raise UsageError(
                    f"{saved} and {last} are not checkpoints of one model: their {field} is "
                    f"{config[field]!r} and {expected[field]!r}."
                )

    def _config(self) -> dict[str, Any]:
        return _comparable_config(self._saved[self.steps[-1]].config())

    def _tokenizer(self) -> Any:
        """Return the tokenizer.

        The whole series shares one, so that all steps read the same tokens.
        """
        digest = self._tokenizer_digest()
        if self._latest_tokenizer is None or self._latest_tokenizer[0] != digest:
            self._latest_tokenizer = (digest, self._tokenizer_source().tokenizer())
        return self._latest_tokenizer[1]

    def _tokenizer_source(self) -> HuggingFaceModel:
        return self._saved[self.steps[-1]]

    def _tokenizer_digest(self) -> str:
        return self.digest()


class HubSeries(Pretrained):
    """A model on the Hugging Face hub. The names of its `revisions` give the steps."""

    def __init__(self, name: str, revisions: list[str]) -> None:
        revisions = list(dict.fromkeys(revisions))
        by_step: dict[Any, str | None] = {None: None}
        if len(revisions) == 1:
            by_step = {step_in_name(revisions[0]): revisions[0]}
        elif revisions:
            by_step = dict(names_by_step(revisions, f"the revisions of {name}"))
        if unnumbered := [revision for revision in revisions if revision not in by_step.values()]:
            raise UsageError(
                f"The revision {unnumbered[0]!r} names no step, as step1000 does, so it has no "
                "place in a series. Analyse it alone."
            )
        super().__init__(name, {step: HuggingFaceModel(name, one) for step, one in by_step.items()})
        self.default_steps = "all"

    def digest(self, step: Steps = None) -> str:
        """Return a digest of the step's commit, which needs no download of the weights."""
        return tensor_digest({}, [self.name, self._saved[self.one_step(step)].commit])

    def about(self) -> dict[str, Any]:
        revisions = [saved.revision or "main" for saved in self._saved.values()]
        return super().about() | {"revisions": revisions}


class FolderSeries(Pretrained):
    """The models in a folder that `save_pretrained` or a Hugging Face Trainer wrote.

    With `ignore_subfolders`, only the model in the folder itself is taken.
    """

    def __init__(self, folder: Path, ignore_subfolders: bool = False) -> None:
        self.path = folder = folder.absolute()
        find = (
            trainer_folder.lone_checkpoint if ignore_subfolders else trainer_folder.checkpoints_in
        )
        self._folders = find(folder)
        saved = {step: HuggingFaceModel(str(path)) for step, path in self._folders.items()}
        super().__init__(folder.resolve().name, saved)
        self._hashes: dict[Any, str] = {}
        self._checked_neighbours: set[Any] = set()
        """The neighbouring checkpoints that are known to be of one training, with their files'
        stamps."""

    def digest(self, step: Steps = None) -> str:
        """Return a digest of the step's config and weight files, without loading the model."""
        folder = self._folders[self.one_step(step)]
        return self._digest_of([folder / "config.json", *trainer_folder.weight_files(folder)])

    def files(self) -> Iterator[Path]:
        """Yield the files that the series may read, so that no output replaces one."""
        for folder in dict.fromkeys([self.path, *self._folders.values()]):
            yield from trainer_folder.weight_files(folder)
            yield from (
                folder / n for n in ("config.json", trainer_log.TRAINER_STATE, *TOKENIZER_FILES)
            )

    def _digest_of(self, files: Iterable[Path]) -> str:
        """Return one digest of those `files` that exist.

        A file is read again only if it has changed.
        """
        hashes = []
        for path in filter(os.path.isfile, files):
            if (state := (path, file_stamp(path))) not in self._hashes:
                self._hashes[state] = file_digest(path)
            hashes.append([path.name, self._hashes[state]])
        return tensor_digest({}, hashes)

    @cached_property
    def history(self) -> list[dict[str, float]]:
        folders = [*reversed(list(self._folders.values())), self.path]
        return trainer_log.with_accuracies_as_fractions(
            next(filter(None, map(trainer_log.read_history, folders)), [])
        )

    @cached_property
    def goal(self) -> str:
        return trainer_log.held_out_set(self.history)

    def _check_fits_series(self, step: Any) -> None:
        """Also refuse a checkpoint that comes from another training than the later ones do."""
        super()._check_fits_series(step)
        folders = list(self._folders.values())[self.steps.index(step) :]
        with_state = [folder for folder in folders if (folder / trainer_log.TRAINER_STATE).exists()]
        for pair in itertools.pairwise(with_state):
            stamps = tuple(
                (folder, file_stamp(folder / trainer_log.TRAINER_STATE)) for folder in pair
            )
            if stamps not in self._checked_neighbours and (why := why_not_one_training(*pair)):
                raise UsageError(
                    f"{pair[0]} and {pair[1].name} come from two trainings: {why}. Move the "
                    "checkpoints of one training elsewhere, or name a single checkpoint's folder."
                )
            self._checked_neighbours.add(stamps)

    def _tokenizer_source(self) -> HuggingFaceModel:
        """Return the latest checkpoint that has a tokenizer, or else the folder above them all.

        People save the tokenizer there if the Trainer was not given it.
        """
        folders = list(reversed(list(self._folders.values())))
        folders += [] if self.steps == [None] else [folders[0].resolve().parent]
        holders = (one for one in folders if any((one / n).is_file() for n in TOKENIZER_FILES[:3]))
        return HuggingFaceModel(str(next(holders, folders[0])))

    def _tokenizer_digest(self) -> str:
        return self._digest_of(Path(self._tokenizer_source().place, n) for n in TOKENIZER_FILES)


def _comparable_config(config: Mapping[str, Any]) -> dict[str, Any]:
    return {field: value for field, value in config.items() if field not in _IGNORED_CONFIG_FIELDS}


def series_in_folder(path: Path) -> FolderSeries | None:
    """Open the Hugging Face models at `path` as a series, or return None if there are none.

    If `path` is the config or a weight file of a model, the series has only that model.
    """
    if trainer_folder.holds_models(path):
        return FolderSeries(path)
    own_files = [path.parent / "config.json", *trainer_folder.weight_files(path.parent)]
    if path in own_files and trainer_folder.holds_model(path.parent):
        return FolderSeries(path.parent, ignore_subfolders=True)
    return None


@hide_traceback
def pretrained(name: str | os.PathLike[str]) -> Series:
    """Open a Hugging Face model, or a series of its checkpoints, for use in any analysis.

    The files are read in place, and nothing is copied into the run folder.

    Args:
        name: A model's name on the hub or in TransformerLens, or the path of a folder. A name may
            list revisions, as in `EleutherAI/pythia-70m@step1000,step2000`. A path may end in
            `@STEP`.
    """
    text = os.fspath(name)
    before, after = text.rsplit("@", 1) if "@" in text else (text, None)
    for place, steps in ((text, None), (before, after)):
        if series := series_in_folder(Path(os.path.expanduser(place))):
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
    if official and not revisions and "model_type" not in HuggingFaceModel(official).config():
        return InMemory(listed.load_in_lens_format(official))
    return HubSeries(official or before, revisions)
