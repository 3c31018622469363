"""Checking the settings of a run's optimiser, and making its update rule."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from torch import Tensor

from interp.errors import UsageError, unknown
from interp.models.spec import ModelSpec
from interp.plugins import is_plugin
from interp.training.own_optimiser import OwnOptimiser, OwnRule, tried_rule
from interp.training.settings import Intervention, Training
from interp.training.update_rules import OPTIMISERS, Adam, OptimiserState, UpdateRule


def check_optimiser(train: Training, interventions: Sequence[Intervention]) -> None:
    """Refuse an unknown optimiser, and any setting that the chosen one would ignore."""
    built_in = OPTIMISERS.get(train.optimiser)
    if built_in is None and not is_plugin(train.optimiser):
        raise unknown("optimiser", train.optimiser, [*OPTIMISERS, "FILE.py:NAME"])
    name = train.optimiser.rpartition(":")[2]
    if train.momentum is not None and not (built_in and built_in.momentum is not None):
        takers = " and ".join(key for key, one in OPTIMISERS.items() if one.momentum is not None)
        advice = "Adam has train.betas" if built_in else "Set it in your function"
        raise UsageError(f"train.momentum is for {takers}, not for {name}. {advice}.")
    wants_amsgrad = train.amsgrad or any(change.amsgrad for change in interventions)
    if wants_amsgrad and not (built_in and built_in.rule is Adam):
        raise UsageError(f"AMSGrad is for adam and adamw, not for {name}; drop `amsgrad`.")


def with_own_optimiser(
    train: Training,
    own: OwnOptimiser,
    spec: ModelSpec,
    given: Collection[str],
    interventions: Sequence[Intervention],
) -> Training:
    """Try the user's optimiser, and return the settings with its own rate and weight decay.

    Those of the two that the user has `given` as `train.*` settings take precedence.
    """
    rule = tried_rule(own, spec)
    defaults = {"lr": rule.lr, "weight_decay": rule.weight_decay}
    changes = {key: value for key, value in defaults.items() if key not in given}
    train = train.model_copy(update=changes | {"optimiser": own.setting})
    decays = [train.weight_decay, *(change.weight_decay for change in interventions)]
    if any(decays) and not rule.takes_weight_decay:
        raise own.refusal("has no `weight_decay` in its groups, so that setting can't apply")
    return train


def make_rule(
    train: Training,
    own: OwnOptimiser | None,
    spec: ModelSpec,
    weights: Tensor,
    state: OptimiserState | None,
    seed: int,
) -> UpdateRule:
    """Make the rule that updates the flat `weights`. `state` is None for a new optimiser."""
    if own:
        return OwnRule(own, spec, weights, state or {}, seed)
    on_device = {name: tensor.to(weights.device) for name, tensor in (state or {}).items()}
    return OPTIMISERS[train.optimiser].rule(spec, weights, train, on_device)
