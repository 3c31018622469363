"""Planning and starting a fork, which continues its parent exactly except for what is changed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from interp.config import Settings, flattened, merged
from interp.digests import tensor_digest
from interp.errors import UsageError
from interp.models.clamps import CLAMP_PREFIX, DONOR_PREFIX, tensors_of_clamps
from interp.models.weights.state_dict import Weights, checked, flatten, views
from interp.plugins import is_plugin, split_plugin
from interp.runs.inputs import located_optimiser, located_task_settings
from interp.runs.locate import find_run
from interp.runs.run import Run
from interp.storage import checksum
from interp.tasks.data import Dataset
from interp.tasks.dependencies import is_of_optimiser
from interp.tasks.registry import is_in_memory
from interp.tasks.seeds import stream
from interp.training import schedule
from interp.training.clamping import clamps_of
from interp.training.engines import engine_for, stored_engine_version
from interp.training.examples import check_examples
from interp.training.fork_checks import check_fork, has_parents_optimiser
from interp.training.held_out import (
    has_same_held_out,
    without_donors_examples,
    without_parents_inputs,
)
from interp.training.interventions import combined_effects, entries_before
from interp.training.origin import StartingState, start_source, stored_interventions
from interp.training.plan import Plan, resolve_plan
from interp.training.replay import optimiser_at
from interp.training.settings import Intervention, read_interventions
from interp.training.stepper import REMOVED_PREFIX
from interp.training.task_changes import draws_same_data
from interp.training.update_rules import OptimiserState

_DERIVED_FROM_SEED = frozenset({"task.seed", "train.seed", "train.fresh_seed"})
"""The settings that a fork derives from its seed and its parent, unless the user gives them."""
_NOISE_STREAM = 2
"""The random sub-stream from which `start.noise` is drawn."""


def inherited(settings: Mapping[str, Any], seed: int | None, root: Path) -> tuple[Settings, int]:
    """Return a new run's settings and seed. A fork takes its parent's as its defaults."""
    given = merged(settings)
    if not (fork := flattened(given).get("start.fork")):
        return given, seed or 0
    parent = find_run(str(fork), root)[0]
    defaults = {key: value for key, value in parent.config.items() if key not in ("start", "task")}
    defaults["train"] = _inherited_training(parent, flattened(given))
    task = given.get("task", {})
    if isinstance(task, dict) and _is_task_of(parent, str(task.get("name", parent.task_name))):
        defaults["task"] = located_task_settings(parent, task, may_differ=True)
    parents_seed = parent.record.get("seed", 0)
    seed = parents_seed if seed is None else seed
    if seed != parents_seed:
        defaults["train"].pop("seed", None)
    if seed != parent.seeds["task"]:
        defaults = merged(defaults, {"task.seed": parent.seeds["task"]})
    return merged(defaults, given) | {"intervention": _interventions(given, parent)}, seed


def _inherited_training(parent: Run, given: Settings) -> Settings:
    """Return the parent's `train.*` settings, without those that don't carry over to this fork."""
    train: Settings = parent.config.get("train", {}) | {"stop_at": None, "keep": None}
    if given.get("train.schedule", train.get("schedule")) != train.get("schedule"):
        train.pop("decay_steps", None)
    theirs = str(train.get("optimiser"))
    if (chosen := given.get("train.optimiser")) is None:
        return train | merged(located_optimiser(parent, may_differ=True)).get("train", {})
    if str(chosen).rpartition(":")[2].lower() != theirs.rpartition(":")[2].lower():
        # The user's own optimiser brings its own rate and decay.
        for key in ("momentum", *(("lr", "weight_decay") if is_plugin(str(chosen)) else ())):
            train.pop(key, None)
    return train


def _is_task_of(run: Run, name: str) -> bool:
    """Return whether `name` is the task that `run` was trained on.

    A user's task counts as the same if its file was moved, renamed or edited in place.
    """
    if not (is_plugin(name) and is_plugin(run.task_name)):
        return name == run.task_name
    file, member = split_plugin(name)
    its_file, its_member = split_plugin(run.task_name)
    recorded = run.record["checksums"].get("task.name")
    is_copy = file.is_file() and checksum(file) == recorded
    return member == its_member and (file.name == its_file.name or is_copy)


def _interventions(given: Settings, parent: Run) -> list[Settings]:
    """Return a fork's interventions: the parent's, unless dropped, and then its own new ones."""
    choice = flattened(given).get("start.interventions")
    kept = () if choice == "dropped" else stored_interventions(parent)
    own = read_interventions(given.get("intervention", []))
    if choice == "dropped" and not stored_interventions(parent):
        raise UsageError(f"start.interventions can have no effect: {parent.name} has none.")
    if kept and "intervention" in given and not own and choice is None:
        raise UsageError(
            f"A fork keeps the interventions of {parent.name}, so an empty list can have no "
            "effect. Give start.interventions=dropped to go on without them, or =kept."
        )
    added = [change for change in own if change not in kept]
    for change in added:
        if twin := next((one for one in kept if _differ_only_in_time(one, change)), None):
            raise UsageError(
                f"The fork keeps this intervention from {parent.name}, where it begins at "
                f"{twin.at}. Leave it out, or move it with start.interventions=dropped."
            )
    return [change.model_dump(mode="json") for change in (*kept, *added)]


def _differ_only_in_time(first: Intervention, second: Intervention) -> bool:
    """Whether `second` repeats a `first` that never ends, and so would only seem to move it."""
    moved = first.model_copy(update={"at": second.at, "until": second.until})
    return first.until is None and moved == second


def plan_new(
    settings: Mapping[str, Any], seed: int | None, root: Path, trains_here: bool = True
) -> Plan:
    """Return the plan of a new run.

    A fork's plan takes its data, batch order and engine from its parent. If the run starts from a
    parent or a donor, the examples that the source trained on are removed from the held-out splits.
    """
    plan = resolve_plan(*inherited(settings, seed, root), trains_here=trains_here)
    plan = _adapted_to_source(plan, flattened(merged(settings)), root)
    check_examples(plan)
    return plan


def _adapted_to_source(plan: Plan, given: Settings, root: Path) -> Plan:
    """Return the plan with what it takes from its parent or donor. `given` has dotted keys."""
    if plan.start.donor and (plan.start.components or plan.clamps_to_donor):
        donor, step = start_source(plan, root)
        if not (step == 0 and donor.starts_untrained):
            return replace(plan, data=without_donors_examples(plan.data, donor))
    if not plan.start.fork:
        return plan
    parent, step = start_source(plan, root)
    data = _data(plan, parent, step)
    changes = {}
    if data.facts.get("fresh") and plan.seeds["train"] != parent.seeds["train"]:
        changes["fresh_seed"] = given.get("train.fresh_seed", "train")
    derived = _DERIVED_FROM_SEED - set(given)
    # A parent used the torch engine if it had no compiler, or if its release had no kernel for its
    # blocks. The fork must keep that engine's rounding.
    would_take = engine_for(plan.train, plan.spec, list(data.splits.values()))
    if (plan.train.engine, would_take, parent.record.get("engine")) == ("auto", "cpu", "torch"):
        changes["engine"] = "torch"
        if plan.spec.is_unlike_gpt2 and not clamps_of(plan.interventions):
            # That release named no engine in the hashes under which studies stored such forks.
            derived |= {"train.engine"}
    train = plan.train.model_copy(update=changes)
    plan = replace(plan, data=data, train=train, derived=derived)
    plan = replace(plan, engine_version=stored_engine_version(parent.record))
    check_fork(plan, parent, step, _history(plan, parent, step), given)
    return plan


def _data(plan: Plan, parent: Run, step: int) -> Dataset:
    """Return a fork's data, which is the parent's stored data if the task is unchanged.

    Otherwise it is the new data, without the held-out inputs that the parent may have trained on.
    """
    theirs = parent.dataset
    is_unchanged = theirs and "train" in theirs.splits and _has_parents_task(plan, parent)
    if plan.start.data == "kept" and (not is_unchanged or plan.data.facts.get("fresh")):
        raise UsageError(
            f"start.data=kept needs the unchanged task of {parent.name}, and data that is not "
            "fresh."
        )
    if theirs and is_unchanged and plan.start.data != "redrawn":
        needs_check = is_plugin(plan.task_name) and plan.start.data is None
        needs_check &= not parent.record.get("earlier_drawing")
        if needs_check and draws_same_data(parent, plan, plan.data) is False:
            raise UsageError(
                f"The task no longer draws the data of {parent.name}, though its code and settings "
                "are unchanged. Give start.data=kept to go on with the stored data, or "
                "start.data=redrawn to train on what it draws now."
            )
        return theirs
    if step == 0 and parent.starts_untrained:
        return plan.data
    return without_parents_inputs(plan.data, parent)


def _has_parents_task(plan: Plan, parent: Run) -> bool:
    """Return whether the task's code, files, settings and seed are all known to be the parent's."""
    if is_in_memory(plan.task_name) or not _is_task_of(parent, plan.task_name):
        return False
    fields = type(plan.task).model_fields.keys() - set(plan.task.files)
    own = plan.task.model_dump(mode="json", include=fields)
    # A setting that the parent's config lacks must be at its default.
    changed = plan.task.model_dump(include=fields, exclude_defaults=True)
    stored = parent.config["task"]
    return (
        all(stored[k] == value if k in stored else k not in changed for k, value in own.items())
        and plan.seeds["task"] == parent.seeds["task"]
        and _of_task(plan.files.checksums) == _of_task(parent.record["checksums"])
    )


def _of_task(checksums: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in checksums.items() if not is_of_optimiser(key)}


def _history(plan: Plan, parent: Run, step: int) -> list[dict[str, float]]:
    """Return the parent's metrics before `step`, or none if the fork has other held-out data."""
    if not has_same_held_out(plan.data, parent.dataset):
        return []
    return [row for row in parent.history if row["step"] < step]


def parents_optimiser(plan: Plan, root: Path) -> OptimiserState | None:
    """Return the optimiser state with which a fork begins, or None for a new optimiser."""
    if plan.start.optimiser == "fresh":
        return None
    parent, step = start_source(plan, root)
    if step == 0 and not has_parents_optimiser(plan, parent):
        return None
    return optimiser_at(parent, step, plan)


def fork_starting_state(plan: Plan, root: Path, optimiser: OptimiserState | None) -> StartingState:
    """Return a fork's starting state: its parent's state at the fork's step, with `optimiser`."""
    parent, step = start_source(plan, root)
    stored = parent.weights(step)
    weights = flatten(plan.spec, checked(plan.spec, stored, parent.name))
    # Training updates the state in place, and a study's forks share it, so it is copied.
    own_state = optimiser and {name: tensor.clone() for name, tensor in optimiser.items()}
    origin = StartingState(weights, step, own_state, _history(plan, parent, step))
    origin.begun = _begun_interventions(plan, parent, step)
    origin.clamp_tensors = _clamp_tensors(plan, parent, step, origin.begun)
    # An evaluation that the parent didn't have could move an event, or change the learning rate of
    # `closed_loop`.
    was_evaluated = any(row["step"] == step for row in parent.history)
    origin.is_evaluated = (
        was_evaluated or not origin.history or schedule.is_evaluated(step, plan.train)
    )
    origin.lineage = {"fork": parent.name, "step": step, "optimiser": plan.start.optimiser}
    origin.source_weights = tensor_digest(stored)
    taken = [origin.source_weights, step, origin.history, origin.begun]
    origin.source_digest = tensor_digest((optimiser or {}) | origin.clamp_tensors, taken)
    if plan.start.noise:
        origin.weights = origin.weights + _noise(plan, origin)
    return origin


def _noise(plan: Plan, origin: StartingState) -> Tensor:
    """Draw the noise of `start.noise`, as a flat buffer that is zero for the frozen weights."""
    rng = stream("model", plan.seed, _NOISE_STREAM)
    noise = torch.from_numpy(rng.standard_normal(len(origin.weights), dtype="float32"))
    weights = views(plan.spec, origin.weights)
    for name, part in views(plan.spec, noise).items():
        part *= plan.start.noise * float(weights[name].double().square().mean().sqrt())
    in_force = [
        plan.interventions[entry["index"]].model_copy(update={"freeze": entry["frozen"]})
        for entry in origin.begun
        if "end" not in entry
    ]
    return noise.masked_fill(combined_effects(plan.train, plan.spec, plan.data, in_force).frozen, 0)


def _begun_interventions(plan: Plan, parent: Run, step: int) -> list[dict[str, Any]]:
    """Return the parent's record of the interventions that the fork keeps, with their new indices.

    What began or ended at this very step is left undone. It happens again once the step is
    evaluated.
    """
    theirs = stored_interventions(parent)
    unmatched = dict(enumerate(plan.interventions))
    entries = []
    for entry in entries_before(parent.record.get("begun", []), step):
        equals = (i for i, change in unmatched.items() if change == theirs[entry["index"]])
        if (index := next(equals, None)) is not None:
            del unmatched[index]
            entries.append(entry | {"index": index})
    return entries


def _clamp_tensors(plan: Plan, parent: Run, step: int, begun: list[dict[str, Any]]) -> Weights:
    """Return the tensors that the fork's interventions need: means, removed layers and a donor."""
    tensors = tensors_of_clamps(parent.stored(step))
    donor = {name: tensor for name, tensor in tensors.items() if name.startswith(DONOR_PREFIX)}
    if plan.clamps_to_donor and not donor:
        raise UsageError(
            f"A fork has its clamp's donor from its parent, and {parent.name} has none."
        )
    held = {CLAMP_PREFIX + clamp for entry in begun for clamp in entry.get("clamps", ())}
    layers = (plan.interventions[entry["index"]].remove_layer for entry in begun)
    held |= {f"{REMOVED_PREFIX}{layer}" for layer in layers}
    means = {name: tensor for name, tensor in tensors.items() if name in held}
    return means | (donor if plan.clamps_to_donor else {})
