"""Splits the change of a target over a stretch of training among the examples that were trained on.

A step changes the target by its update times the target's mean gradient along that update. The
update is a linear function of the gradients so far, if Adam's denominator is held at the value that
it had. So each batch has a direction in weight space, which sums the target's gradients over all
the steps that momentum carries the batch into. An example's score is the derivative of its own loss
in that direction, and one forward-mode pass gives this for a whole batch.

Adam's first step is not split. Its denominator is the size of that one batch's gradient, which is
near zero wherever the examples' gradients cancel. Their shares would then be arbitrarily large, and
would drown the scores from the whole rest of training.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp.analysis.data import in_chunks
from interp.analysis.survey import Progress
from interp.models.shape import ModelShape
from interp.studies.influence.grouping import Grouping
from interp.studies.influence.integration import StepIntegrator, measured
from interp.studies.influence.targets import Target
from interp.studies.influence.trajectory import ReplayedStep, Trajectory
from interp.tasks.data import Batch
from interp.tasks.scoring import loss


@dataclass(frozen=True)
class Attribution:
    """The parts of a target's change. Each part is signed so that a positive one helped."""

    start: int
    values: Float[Tensor, " point"]
    """The target itself at each step, from the first to the last."""
    sign: int
    by_example: Float[Tensor, " example"]
    """Each training example's score. It is empty if the examples have no index."""
    uses: Float[Tensor, " example"]
    """How many batches each training example was in."""
    by_step: Float[Tensor, "step group"]
    """The summed scores of each group's examples in each step's batch."""
    uses_by_group: Float[Tensor, " group"]
    decay_by_step: Float[Tensor, " step"]
    examples_by_weight: Float[Tensor, " parameter"]
    """For each weight, the change in the target that the examples caused by moving it."""
    decay_by_weight: Float[Tensor, " parameter"]
    """For each weight, the change in the target that weight decay caused by moving it."""
    earlier_by_weight: Float[Tensor, " parameter"]
    """For each weight, the change in the target from the momentum that the stretch began with."""
    first_step_by_weight: Float[Tensor, " parameter"]
    """For each weight, how much Adam's very first update changed the target by moving it. These are
    all zero if that update is not among the scored steps."""
    interventions: float
    """The jumps of the target where a clamp, or the removal of a layer, began or ended."""
    through: Bool[Tensor, " parameter"] | None
    """The weights through which the examples' scores were taken, or None for all of them."""

    @property
    def end(self) -> int:
        return self.start + len(self.by_step)

    @property
    def change(self) -> float:
        """The target's whole change, signed as the parts are."""
        return self.sign * float(self.values[-1] - self.values[0])

    @property
    def parts(self) -> dict[str, float]:
        """The parts by name. They sum to `change`, since the last is what the others leave."""
        parts = {"examples": float(self.by_step.sum())}
        if self.through is not None:
            parts["other_weights"] = float(self.examples_by_weight[~self.through].sum())
        parts["weight_decay"] = float(self.decay_by_step.sum())
        parts["earlier_steps"] = float(self.earlier_by_weight.sum())
        if self.first_step_by_weight.any():
            parts["first_step"] = float(self.first_step_by_weight.sum())
        if self.interventions:
            parts["interventions"] = self.interventions
        return parts | {"left_over": self.change - sum(parts.values())}


def attribute(
    trajectory: Trajectory,
    target: Target,
    grouping: Grouping,
    examples: int,
    through: Tensor | None = None,
    progress: Progress | None = None,
) -> Attribution:
    """Split the target's change over the trajectory.

    Args:
        trajectory: The steps of training.
        target: The figure whose change is split.
        grouping: The groups by which each step's scores are summed.
        examples: The size of the training split, or 0 if the steps' examples have no index in it.
        through: A mask of the weights. The examples' scores count only what passes through these.
        progress: Called with the number of steps done and the total.
    """
    steps = trajectory.end - trajectory.start
    groups = len(grouping.names)
    after = measured(target, trajectory.last)
    change = after.value - measured(target, trajectory.first).value
    integrator = StepIntegrator(target, change, steps)

    values = torch.full((steps + 1,), after.value, dtype=torch.float64)
    by_example = values.new_zeros(examples)
    uses = values.new_zeros(examples)
    by_step = values.new_zeros(steps, groups)
    uses_by_group = values.new_zeros(groups)
    decay_by_step = values.new_zeros(steps)
    moved_by_weight = values.new_zeros(len(after.gradient))
    decay_by_weight = torch.zeros_like(moved_by_weight)
    first_step_by_weight = torch.zeros_like(moved_by_weight)
    interventions = 0.0
    # This is how much the target gains from a unit of the optimiser's moment, over all later steps.
    gain_from_moment = torch.zeros_like(after.gradient)

    for done, step in enumerate(trajectory.backwards(), start=1):
        index = step.step - trajectory.start
        before = measured(target, step.before)
        slope = target.sign * integrator.mean_gradient(before, after)
        if step.frozen is not None:
            slope = slope.masked_fill(step.frozen, 0)
        update = step.update
        if update.follows_signs:
            shrunk = (1 - update.shrink) * step.before.weights
            first_step_by_weight += (slope * (step.after.weights - shrunk)).cpu()
        else:
            gain_from_moment = gain_from_moment - update.rate * slope
        gain_from_gradient = update.intake * gain_from_moment
        gain_from_moment = update.momentum * gain_from_moment

        decay = (update.l2 * gain_from_gradient - update.shrink * slope) * step.before.weights
        decay_by_weight += decay.cpu()
        decay_by_step[index] = decay.cpu().double().sum()
        moved_by_weight += (slope * (step.after.weights - step.before.weights)).cpu()

        direction = gain_from_gradient
        if through is not None:
            direction = direction * through.to(direction.device)
        scores = step.shares * _loss_derivatives(step, direction)
        members = grouping.of(step.examples)
        by_step[index].index_add_(0, members, scores)
        uses_by_group += members.bincount(minlength=groups)
        if examples:
            by_example.index_add_(0, step.indices, scores)
            uses.index_add_(0, step.indices, torch.ones_like(scores))

        after = before
        if step.before_interventions is not None:
            after = measured(target, step.before_interventions)
            interventions += target.sign * (before.value - after.value)
        values[index] = after.value
        if progress:
            progress(done, steps)

    earlier_by_weight = (gain_from_moment * trajectory.first_moment).cpu().double()
    not_from_examples = decay_by_weight + earlier_by_weight + first_step_by_weight
    return Attribution(
        start=trajectory.start,
        values=values,
        sign=target.sign,
        by_example=by_example,
        uses=uses,
        by_step=by_step,
        uses_by_group=uses_by_group,
        decay_by_step=decay_by_step,
        examples_by_weight=moved_by_weight - not_from_examples,
        decay_by_weight=decay_by_weight,
        earlier_by_weight=earlier_by_weight,
        first_step_by_weight=first_step_by_weight,
        interventions=interventions,
        through=through,
    )


def _loss_derivatives(step: ReplayedStep, direction: Tensor) -> Float[Tensor, " example"]:
    """Return the derivative of each example's loss along a `direction` in the weights.

    Forward-mode differentiation gives these without computing the gradient of any example.
    """

    def derivatives(chunk: Batch) -> Tensor:
        def losses(weights: Tensor) -> Tensor:
            return loss(step.before.network(weights)(chunk.inputs, chunk.positions), chunk)

        return torch.func.jvp(losses, (step.differentiated_at,), (direction,))[1].cpu()

    chunks = in_chunks(step.examples.to(direction.device), ModelShape.of(step.before.spec))
    return torch.cat([derivatives(chunk) for chunk in chunks]).double()
