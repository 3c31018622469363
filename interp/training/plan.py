"""Turns a user's settings into a plan for training, which is checked before anything is written."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from interp.config import Settings, flattened, merged
from interp.errors import UsageError, unknown
from interp.models.spec import ModelSpec
from interp.plugins import is_plugin
from interp.runs.prior import in_prior
from interp.tasks.base import Task, running
from interp.tasks.data import Dataset
from interp.tasks.dependencies import (
    OPTIMISER,
    OPTIMISER_MODULE,
    Dependencies,
    built_with_dependencies,
)
from interp.tasks.registry import make_task
from interp.tasks.seeds import STREAMS, check_seed, stream
from interp.training.autograd_engines import ENGINE_VERSION
from interp.training.clamping import clamps_of, with_engine_for_clamps
from interp.training.engines import check_engine
from interp.training.interventions import check_intervention
from interp.training.memory import check_fits, training_bytes
from interp.training.optimiser_settings import check_optimiser, with_own_optimiser
from interp.training.own_optimiser import OwnOptimiser
from interp.training.settings import Intervention, Start, Training, read_interventions

SECTIONS = ("task", "model", "train", "start", "intervention")
RECIPIENT_STREAM = 1
"""The random sub-stream for the initial weights of a run that takes components from a donor.

A trained model stays near its initial weights. With the donor's seed and stream, the recipient's
other weights would therefore be correlated with the donor's.
"""


@dataclass(frozen=True)
class Plan:
    """All that is needed to train one run: the checked settings, the task and its data."""

    task_name: str
    task: Task
    data: Dataset
    spec: ModelSpec
    train: Training
    start: Start
    interventions: tuple[Intervention, ...]
    seed: int
    pinned: dict[str, int]
    """The seeds set by `task.seed`, `model.seed` or `train.seed`, which override `seed`."""
    files: Dependencies
    """The source and data files of the task and of the user's own optimiser, with checksums."""
    memory: int
    """About how many bytes of main memory training takes."""
    own_optimiser: OwnOptimiser | None = None
    derived: frozenset[str] = frozenset()
    """The settings that follow from the seed and a fork's parent. `identity` leaves them out."""
    engine_version: int = ENGINE_VERSION
    """How a new run's engine rounds. A fork has its parent's version."""

    @property
    def clamps_to_donor(self) -> bool:
        """Whether an intervention clamps an activation to its value in the donor."""
        return any(clamp.value == "donor" for clamp in clamps_of(self.interventions))

    @property
    def needs_donor(self) -> bool:
        """Whether `start.donor` must be given. A fork's clamps get their donor from its parent."""
        return self.start.needs_donor or (self.clamps_to_donor and not self.start.fork)

    @property
    def seeds(self) -> dict[str, int]:
        """The seeds of the data (`task`), initial weights (`model`) and batch order (`train`)."""
        return dict.fromkeys(STREAMS, self.seed) | self.pinned

    def rng(self, section: str, *more: int) -> np.random.Generator:
        """Return a new generator for `task`, `model` or `train`. `more` selects a sub-stream."""
        return stream(section, self.seeds[section], *more)

    def config(self, **options: Any) -> Settings:
        """Return the full settings, from which `resolve_plan` would make this plan again.

        The `options` are passed to pydantic's `model_dump`.
        """
        parts = {"task": self.task, "model": self.spec, "train": self.train, "start": self.start}
        config: Settings = {k: p.model_dump(mode="json", **options) for k, p in parts.items()}
        config["task"] = {"name": self.task_name} | config["task"]
        config["intervention"] = [i.model_dump(mode="json", **options) for i in self.interventions]
        return merged(config, {f"{section}.seed": seed for section, seed in self.pinned.items()})

    def identity(self, start: str | None) -> Settings:
        """Return all that determines the run apart from its seed, which a study hashes to name it.

        Settings at their default are left out, and files appear as checksums and not as paths.
        `start` is the digest of the run that `start.donor` or `start.fork` names.
        """
        flat = flattened(self.config(exclude_defaults=True))
        flat = {key: value for key, value in flat.items() if key not in self.derived}
        # Studies stored before this setting existed have the other value, and must keep their
        # names. `reuse.py` compares it with that of each stored run instead.
        flat.pop("train.fresh_draws", None)
        flat |= dict.fromkeys({"start.donor", "start.fork"} & set(flat), start)
        if self.needs_donor:
            flat["start.stream"] = RECIPIENT_STREAM
        flat["task.class"] = self.task_name.rpartition(":")[2]
        if self.own_optimiser:
            flat["train.optimiser_name"] = self.own_optimiser.name
        return flat | self.files.checksums


@dataclass(frozen=True)
class TrainingRequest:
    """Parsed settings, which have passed all the checks that need no data."""

    task_name: str
    task: Task
    model: Settings
    train: Training
    start: Start
    interventions: tuple[Intervention, ...]
    pinned: dict[str, int]
    train_keys: frozenset[str]
    """The `train.*` settings that were given, and so are not defaults of ours or of the task's."""


def read_request(settings: Mapping[str, Any], trains_here: bool = True) -> TrainingRequest:
    """Parse the settings and fill in defaults, without drawing data or building a model.

    Raise `UsageError` for a wrong setting. With `trains_here`, also refuse a run that can't fit in
    this machine's memory.
    """
    given = merged(settings)
    for key, value in given.items():
        if key not in SECTIONS:
            raise _unknown_setting(key, value)
        if key != "intervention" and not isinstance(value, dict):
            raise UsageError(f"{key} is a group of settings: write {key}.KEY=VALUE.")
    pins = {key: given[key].pop("seed") for key in STREAMS if "seed" in given.get(key, {})}
    pinned = {key: check_seed(value) for key, value in pins.items()}
    train_keys = frozenset(given.get("train", {}))
    name, task = make_task(given.get("task", {}))
    with running(task):
        given = merged(task.defaults(given.get("model", {}).get("kind")), given)
        sizes = task.least_sizes()
    train = Training.parse(given.get("train", {}), "train").with_decay_end()
    start = Start.parse(given.get("start", {}), "start")
    interventions = read_interventions(given.get("intervention", []))
    check_optimiser(train, interventions)
    clamps = clamps_of(interventions)
    if start.donor and not (start.needs_donor or any(one.value == "donor" for one in clamps)):
        raise UsageError("Say what to take from start.donor, as in start.components=E,U.")
    model = given.get("model", {})
    least = {"vocabulary": sizes.vocabulary, "context": sizes.context, "outputs": sizes.outputs}
    smallest = ModelSpec.parse(least | model | {"pad_token": None, "input": "vectors"}, "model")
    need = training_bytes(smallest, train, sizes.examples, None)
    if trains_here:
        check_fits(need, smallest, train)
    return TrainingRequest(name, task, model, train, start, interventions, pinned, train_keys)


def resolve_plan(
    settings: Mapping[str, Any], seed: int, data: Dataset | None = None, trains_here: bool = True
) -> Plan:
    """Return the plan for these settings and this seed, or raise `UsageError` if it can't train.

    The task's data is drawn unless `data` is given. This machine's memory is checked only with
    `trains_here`.
    """
    seed = check_seed(seed)
    request = read_request(settings, trains_here)
    task = request.task
    train = request.train
    rng = stream("task", request.pinned.get("task", seed))
    # A user's task is built even if its data is given, since it may import modules only then.
    ready = None if is_plugin(request.task_name) else data
    drawn, files = built_with_dependencies(task, lambda: ready or task.build(rng))
    drawn = data or drawn
    spec = spec_for_data(request.model, drawn)
    if spec.readout != -1:
        raise UsageError("model.readout is for imported models; a task sets its own positions.")
    for intervention in request.interventions:
        check_intervention(intervention, spec, drawn)
    train = with_engine_for_clamps(clamps_of(request.interventions), train, spec, drawn)
    memory = training_bytes(spec, train, len(drawn.splits["train"]), drawn)
    if trains_here:
        memory = check_fits(memory, spec, train)
    if drawn.facts.get("fresh") and (train.batch is None or train.prior_steps):
        raise UsageError("task.examples=fresh needs a train.batch, and takes no train.prior_steps.")
    _check_prior(train, request.interventions, len(drawn.splits["train"]))
    check_engine(train, spec, drawn)
    own = OwnOptimiser(train.optimiser) if is_plugin(train.optimiser) else None
    if own:
        train = with_own_optimiser(train, own, spec, request.train_keys, request.interventions)
        files.add_code(OPTIMISER, OPTIMISER_MODULE, own.plugin)
    return Plan(
        request.task_name, task, drawn, spec, train, request.start, request.interventions, seed,
        request.pinned, files, memory, own,
    )  # fmt: skip


def _check_prior(train: Training, interventions: Sequence[Intervention], examples: int) -> None:
    """Refuse a prior that has no examples, could depend on the others, or would not be kept."""
    if not train.prior_steps:
        return
    if not in_prior(examples, train.prior_share).any():
        raise UsageError(f"train.prior_share leaves none of the {examples} examples; raise it.")
    if any(not isinstance(i.at, int) or i.at < train.prior_steps for i in interventions):
        raise UsageError(
            f"With train.prior_steps={train.prior_steps}, intervention.at must be that step or a "
            "later one, so that nothing but its own examples shapes the prior."
        )
    if train.keep and train.keep < 3:
        raise UsageError("train.keep must be at least 3, to keep the step of train.prior_steps.")


def spec_for_data(settings: Mapping[str, Any], data: Dataset) -> ModelSpec:
    """Return the architecture that the `model.*` settings give, with its sizes taken from the data.

    Raise `UsageError` if a setting contradicts the data.
    """
    sizes = {"vocabulary": data.vocabulary, "context": data.context, "outputs": data.outputs}
    kind = "vectors" if data.has_vectors else "tokens"
    spec = ModelSpec.parse({**sizes, "input": kind, **settings}, "model")
    for key, size in sizes.items():
        # Spare tokens and positions do no harm, and let a donor fit a task with longer inputs.
        spare = spec.kind == "transformer" and kind == "tokens" and not data.is_regression
        if getattr(spec, key) < size or (getattr(spec, key) > size and not spare):
            raise UsageError(f"model.{key} is {getattr(spec, key)}, but the task needs {size}.")
    if spec.input != kind:
        raise UsageError(f"model.input is {spec.input}, but the task's inputs are {kind}.")
    if data.splits["train"].positions.shape[1] > 1 and (
        spec.kind == "mlp" or spec.attention != "causal"
    ):
        raise UsageError("A task scored at several positions needs a causal transformer.")
    return spec


def _unknown_setting(key: str, value: object) -> UsageError:
    """Return the error for a setting outside all sections, with a suggestion if there is one."""
    for section, kind in (("train", Training), ("model", ModelSpec)):
        if key in kind.model_fields:
            return UsageError(f"Unknown setting {key!r}. Did you mean {section}.{key}?")
    dotted = next(iter(flattened({key: value})), key)
    return unknown("setting", dotted, [f"{section}.*" for section in SECTIONS])
