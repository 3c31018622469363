"""The user's own `torch.optim.Optimizer`, named as `train.optimiser=FILE.py:NAME`."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interp.digests import tensor_digest
from interp.errors import CodeFailed, UsageError, is_out_of_memory, with_notes
from interp.models.devices import outside_inference_mode
from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import flatten, initial_weights, views
from interp.plugins import Plugin, split_plugin
from interp.training.nested_state import as_tensors, from_tensors
from interp.training.update_rules import OptimiserState, StepSettings

_TRIAL_STEPS = 7
"""A trial takes this many steps before it stores the optimiser's state, and as many after."""


class OwnOptimiser:
    """The user's function from a list of (name, parameter) pairs to a PyTorch optimiser."""

    def __init__(self, setting: str) -> None:
        file, self.name = split_plugin(setting)
        self.plugin = Plugin(file)
        self.function = self.plugin.member(self.name)
        if not callable(self.function):
            raise self.refusal("is not a function of the model's named parameters")

    @property
    def setting(self) -> str:
        """The value of `train.optimiser`, with an absolute path."""
        return f"{self.plugin.path}:{self.name}"

    def refusal(self, problem: str) -> UsageError:
        return UsageError(f"The optimiser {self.name} {problem}.")


class OwnRule:
    """An `UpdateRule` that steps the user's optimiser.

    The learning rate of each step is that of the first parameter group, and the other groups keep
    their ratio to it. The weight decay is that of the group with the most, in the same way.
    """

    def __init__(
        self, own: OwnOptimiser, spec: ModelSpec, weights: Tensor, state: OptimiserState, seed: int
    ) -> None:
        self._own = own
        self._spec = spec
        self._seed = seed
        self._views = views(spec, weights)
        self._parameters = {name: torch.nn.Parameter(view) for name, view in self._views.items()}
        self._gpus = [weights.device] if weights.is_cuda else []
        with own.plugin.running(), torch.random.fork_rng(self._gpus):
            self._seed_generators(0)
            self.optimiser = own.function(list(self._parameters.items()))
        if not isinstance(self.optimiser, torch.optim.Optimizer):
            kind = type(self.optimiser).__name__
            raise own.refusal(f"must return one torch.optim.Optimizer, not a {kind}")
        groups = self.optimiser.param_groups
        self._rates: list[Any] = [group.get("lr") for group in groups]
        if not all(isinstance(rate, Real) for rate in self._rates) or not self._rates[0] > 0:
            raise own.refusal(
                "needs a number as each group's `lr`, and a positive one in the first"
            )
        self._decays = [group.get("weight_decay") for group in groups]
        self.lr = float(self._rates[0])
        self.weight_decay = float(max(decay or 0 for decay in self._decays))
        self.takes_weight_decay = any(decay is not None for decay in self._decays)
        if state:
            with own.plugin.running():
                self.optimiser.load_state_dict(from_tensors(state))

    @property
    def state(self) -> OptimiserState:
        with self._own.plugin.running():
            nested = self.optimiser.state_dict()
        try:
            return as_tensors(nested)
        except TypeError as error:
            raise self._own.refusal(
                f"keeps {error} in its state, which can't be stored without pickling. Keep only "
                "tensors, numbers, text, and lists or dictionaries of those"
            ) from None

    def step(self, gradient: Tensor, now: StepSettings) -> None:
        # The optimiser may keep the gradient, so it gets a copy, as it would from `backward`.
        free = gradient.clone() if now.frozen is None else gradient.masked_fill(now.frozen, 0)
        frozen = {} if now.frozen is None else views(self._spec, now.frozen)
        for name, own_gradient in views(self._spec, free).items():
            parameter = self._parameters[name]
            is_fixed = not parameter.requires_grad or (name in frozen and frozen[name].all())
            parameter.grad = None if is_fixed else own_gradient
        groups = self.optimiser.param_groups
        for group, rate, decay in zip(groups, self._rates, self._decays, strict=True):
            group["lr"] = now.lr * (rate / self.lr)
            if decay is not None:
                share = decay / self.weight_decay if self.weight_decay else 1
                group["weight_decay"] = now.weight_decay * share
        rates = [group["lr"] for group in groups]
        # An optimiser that adds noise then draws the same noise after a resume, or in a fork.
        with self._own.plugin.running(), torch.random.fork_rng(self._gpus):
            self._seed_generators(now.step + 1)
            self.optimiser.step()
        if rates != [group["lr"] for group in groups]:
            raise self._own.refusal(
                "changes the `lr` of its groups, which interp sets at each step. Keep any factor "
                "of your own under another key"
            )
        for name, parameter in self._parameters.items():
            if parameter.data_ptr() != self._views[name].data_ptr():  # It assigned to `.data`.
                parameter.data = self._views[name].copy_(parameter.data)

    def _seed_generators(self, draw: int) -> None:
        seed = int(np.random.SeedSequence([self._seed, draw]).generate_state(1, np.uint64)[0])
        torch.default_generator.manual_seed(seed)
        for device in self._gpus:
            torch.cuda.default_generators[device.index].manual_seed(seed)


@outside_inference_mode()
def tried_rule(own: OwnOptimiser, spec: ModelSpec) -> OwnRule:
    """Try the optimiser on random gradients, and refuse it unless it resumes to the same bits."""
    try:
        return _tried_rule(own, spec)
    except Exception as error:
        if is_out_of_memory(error) or type(error) is UsageError:
            raise
        reason = str(error) if isinstance(error, CodeFailed) else with_notes(error)
        raise own.refusal(f"failed in a trial step. {reason.rstrip('.')}") from error


def _tried_rule(own: OwnOptimiser, spec: ModelSpec) -> OwnRule:
    weights = flatten(spec, initial_weights(spec, np.random.default_rng(0)))
    rule = OwnRule(own, spec, weights, {}, seed=0)

    def train(one: OwnRule, steps: range) -> None:
        for step in steps:
            gradient = torch.randn(len(weights), generator=torch.Generator().manual_seed(step))
            one.step(gradient / 100, StepSettings(step, rule.lr, rule.weight_decay, None))

    before = weights.clone()
    train(rule, range(_TRIAL_STEPS))
    if weights.equal(before):
        raise own.refusal("changes none of the model's weights. Give it the parameters themselves")
    resumed_weights = weights.clone()
    resumed = OwnRule(own, spec, resumed_weights, rule.state, seed=0)
    has_attributes = _numbers_in(rule.optimiser) == _numbers_in(resumed.optimiser)
    for one in (rule, resumed):
        train(one, range(_TRIAL_STEPS, 2 * _TRIAL_STEPS))
    if not has_attributes or tensor_digest({"": weights}) != tensor_digest({"": resumed_weights}):
        raise own.refusal(
            "doesn't go on alike from its `state_dict`, so a resume or a fork would not be exact. "
            "Keep all that it remembers in `self.state` or `self.param_groups`, and draw any noise "
            "with torch.randn_like"
        )
    return rule


def _numbers_in(optimiser: torch.optim.Optimizer) -> dict[str, Any]:
    """An optimiser's own counters. One may matter too seldom to show within a short trial."""
    return {key: value for key, value in vars(optimiser).items() if type(value) in (int, float)}
