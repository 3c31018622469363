"""Refusing settings that can have no effect in a fork, because it starts too late for them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from interp.config import Settings
from interp.errors import UsageError
from interp.models.weights.state_dict import checked
from interp.runs import events
from interp.runs.run import Run
from interp.tasks.dependencies import is_of_optimiser
from interp.training.origin import stored_interventions
from interp.training.plan import Plan
from interp.training.settings import Intervention, Training
from interp.training.update_rules import OPTIMISERS


def check_fork(
    plan: Plan, parent: Run, step: int, history: events.History, given: Settings
) -> None:
    """Raise `UsageError` if a fork of `parent` at `step` has settings that can't take effect.

    `history` holds the rows of the parent's metrics that the fork inherits, and `given` the
    user's own settings, with dotted keys.
    """
    if plan.train.steps <= step:
        raise UsageError(f"The fork starts at step {step}, so --steps must be more than that.")
    if plan.start.optimiser == "kept" and plan.spec.shapes() != parent.spec.shapes():
        # If a weight has another shape, a new optimiser won't help, so that error comes first.
        checked(plan.spec, parent.weights(step), parent.name)
        raise UsageError(
            f"The fork's model lacks some weights of {parent.name}, so their optimiser doesn't "
            "fit it. Keep the model settings, or give start.optimiser=fresh."
        )
    needs_state = plan.start.optimiser == "kept" and step > 0 and "engine" in parent.record
    if needs_state and not has_parents_optimiser(plan, parent):
        raise UsageError(
            f"{parent.name} was trained with {_value(parent.config, 'train', 'optimiser')}, whose "
            "state doesn't fit another or an edited optimiser. Give start.optimiser=fresh."
        )
    _check_schedule(plan, parent, step, given)
    for key, reason in _ineffective_settings(plan, parent, step).items():
        section, _, name = key.partition(".")
        if _value(plan.config(), section, name) != _value(parent.config, section, name):
            raise UsageError(
                f"{key} can have no effect in a fork of {parent.name} at step {step}: {reason}."
            )
    _check_seed(plan, parent)
    passed = {
        e for e in events.EVENTS if events.first_occurrence(e, history, plan.data.goal) is not None
    }
    if plan.train.stop_at in passed:
        raise UsageError(
            f"{parent.name} reached {plan.train.stop_at} before step {step}, so a fork there with "
            "that train.stop_at would take no step."
        )
    inherited = stored_interventions(parent)
    for change in plan.interventions:
        if change not in inherited:
            _check_time(change, plan, step, passed)
        elif isinstance(change.drop, tuple) and not _has_parents_examples(plan, parent):
            raise UsageError(
                f"An intervention of {parent.name} drops training examples by index, and this fork "
                "has other examples. Give start.interventions=dropped."
            )


def _has_parents_examples(plan: Plan, parent: Run) -> bool:
    theirs = parent.dataset.splits.get("train") if parent.dataset else None
    return theirs is not None and theirs.inputs.equal(plan.data.splits["train"].inputs)


def has_parents_optimiser(plan: Plan, parent: Run) -> bool:
    """Whether the fork's optimiser can continue from the state of its parent's."""
    theirs = _value(parent.config, "train", "optimiser")
    if plan.own_optimiser:
        edited = filter(is_of_optimiser, plan.files.differing(parent.record["checksums"]))
        return theirs.endswith(f":{plan.own_optimiser.name}") and not any(edited)
    return theirs in OPTIMISERS and OPTIMISERS[theirs].rule is OPTIMISERS[plan.train.optimiser].rule


def _check_schedule(plan: Plan, parent: Run, step: int, given: Settings) -> None:
    """Make the user choose what a decaying schedule does in a fork that outlasts it."""
    train = plan.train
    if (end := train.decay_steps) is None:
        return
    is_longer = train.steps > max(end, _value(parent.config, "train", "steps"))
    if is_longer and "train.decay_steps" not in given:
        keep = f", or train.decay_steps={end} to keep the parent's rates, and zero after them"
        raise UsageError(
            f"The {train.schedule} schedule of {parent.name} reaches zero at step {end}, before "
            f"this fork ends. Give train.decay_steps={train.steps} to stretch it, which raises the "
            f"rate at once{keep if step < end else ''}."
        )
    if end <= step:
        raise UsageError(
            f"The {train.schedule} schedule reaches zero at step {end}, so a fork at step {step} "
            f"would never move. Give train.decay_steps={train.steps}, or train.schedule=constant."
        )


def _value(config: dict[str, Any], section: str, name: str) -> Any:
    """Return a setting from a run's config, or its default if the run predates that setting."""
    defaults = Training().model_dump(mode="json") if section == "train" else {}
    return (defaults | config.get(section, {})).get(name)


def _ineffective_settings(plan: Plan, parent: Run, step: int) -> dict[str, str]:
    """Return the settings that can have no effect from `step` on, each with the reason."""
    drawn = "the weights are the parent's"
    idle = dict.fromkeys(("model.seed", "model.init", "model.init_scale"), drawn)
    if "init" not in parent.config["model"]:
        idle = {"model.seed": drawn}

    def longest(name: str) -> int:
        return int(max(getattr(plan.train, name), _value(parent.config, "train", name)))

    if longest("warmup") <= step + 1:
        idle["train.warmup"] = "the warm-up is over by then"
    if longest("prior_steps") <= step:
        over = "the steps that shape the prior are over by then"
        idle |= dict.fromkeys(("train.prior_steps", "train.prior_share"), over)
    if not plan.data.facts.get("fresh"):
        stored = "the task draws no fresh data"
        idle |= dict.fromkeys(("train.fresh_seed", "train.fresh_draws"), stored)
    inherited = stored_interventions(parent)
    begun = (entry for entry in parent.record.get("begun", []) if entry["step"] <= step)
    in_force = [one for entry in begun if (one := inherited[entry["index"]]) in plan.interventions]
    in_force = [change for change in in_force if change.until is None]
    if any(change.weight_decay is not None for change in in_force):
        idle["train.weight_decay"] = "an intervention has set it, so give intervention.weight_decay"
    if any(change.lr for change in in_force):
        idle["train.lr"] = "an intervention has set the rate, so give intervention.lr"
    if any(change.amsgrad for change in in_force):
        idle["train.amsgrad"] = "an intervention has turned AMSGrad on"
    return idle


def _check_seed(plan: Plan, parent: Run) -> None:
    """Refuse a new seed that can't change the order of a fork's batches, which is all it does."""
    # With `start.noise` the seed draws that noise, and so always has an effect.
    if plan.start.noise:
        return
    has_own_seed = plan.seed != parent.record.get("seed", 0)
    is_fresh = plan.data.facts.get("fresh")
    if has_own_seed and ("train" in plan.pinned or (is_fresh and plan.train.fresh_seed == "task")):
        key = "train.seed" if "train" in plan.pinned else "train.fresh_seed=task"
        raise UsageError(
            f"A fork's seed changes only the order of its batches, and {key} has fixed that. "
            "Give one of the two."
        )
    batch = plan.train.batch
    is_full_batch = batch is None or batch >= len(plan.data.splits["train"])
    has_own_order = has_own_seed or plan.seeds["train"] != parent.seeds["train"]
    if has_own_order and is_full_batch and not is_fresh:
        raise UsageError(
            f"A fork's seed changes only the order of its batches, and this fork takes all its "
            f"examples at every step. Keep the seed of {parent.name}, which is "
            f"{parent.record.get('seed', 0)}, or give a smaller train.batch."
        )


def _check_time(change: Intervention, plan: Plan, step: int, passed: Collection[str]) -> None:
    """Refuse an intervention that would begin before the fork starts, or after it ends."""
    if change.until in passed or (isinstance(change.until, int) and change.until <= step):
        raise UsageError(
            f"intervention.until={change.until} has passed by step {step}, where the fork starts. "
            "Steps count from the start of the parent's training."
        )
    if change.at in passed or (isinstance(change.at, int) and 0 < change.at < step):
        raise UsageError(
            f"intervention.at={change.at} lies before step {step}, where the fork starts. Fork "
            "earlier, or leave intervention.at out to begin at once."
        )
    if isinstance(change.at, int) and change.at >= plan.train.steps:
        raise UsageError(
            f"intervention.at={change.at} can have no effect, since the fork ends at step "
            f"{plan.train.steps}. Raise --steps."
        )
