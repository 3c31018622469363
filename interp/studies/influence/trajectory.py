"""Replays a stretch of training, and yields its steps from the last to the first.

Momentum carries an example's gradient into later steps, so its score depends on what comes after
it. The steps are therefore needed in reverse order. A first replay writes the training state to
disk now and then. Each segment between two such states is then replayed again and held in memory,
so the memory doesn't grow with the number of steps.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from interp.errors import NotApplicable, UsageError
from interp.models.forward.editor import ClampLike
from interp.models.network import Network
from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import flatten, views
from interp.runs import layout
from interp.runs.run import Run
from interp.storage import read_tensors, write_tensors
from interp.tasks.data import Batch
from interp.training.origin import stored_interventions
from interp.training.plan import Plan
from interp.training.replay import Replay, TrainingState, replay_start, state_of
from interp.training.settings import Intervention
from interp.training.stepper import Stepper
from interp.training.update_rules import LinearRule, LinearStep

SPLITTABLE_OPTIMISERS = ("adamw", "adam", "sgd")
_SEGMENT_BYTES = 2**25
"""About how much memory the steps of one segment take, unless the model is large."""
_SEGMENT_STEPS = (8, 64)
"""The fewest and the most steps in a segment. Short ones cost disk space, and long ones memory."""
_MOST_STRAY = 0.01
"""How far a replay may be from a checkpoint, as a share of the distance that training has moved."""


@dataclass(frozen=True, eq=False)
class Point:
    """The model at one point of training, with its weights as one flat vector."""

    spec: ModelSpec
    weights: Tensor
    clamps: tuple[ClampLike, ...]

    @classmethod
    def of(cls, stepper: Stepper) -> Point:
        return cls(stepper.plan.spec, stepper.engine.weights.clone(), stepper.engine.clamps)

    def network(self, weights: Tensor) -> Network:
        """Return the model with these flat weights in the place of its own."""
        return Network(self.spec, views(self.spec, weights), self.clamps)


@dataclass(frozen=True, eq=False)
class ReplayedStep:
    """One optimiser step, with all that is needed to split it among its examples."""

    step: int
    before_interventions: Point | None
    """The model before an intervention began or ended at this step, or None if none did."""
    before: Point
    after: Point
    differentiated_at: Tensor
    """The weights at which the gradient was taken. Only SAM makes them differ from `before`."""
    examples: Batch
    indices: Tensor
    """The examples' indices in the training split. With fresh data they mean nothing."""
    shares: Tensor
    """The factor on each example's loss in the gradient that the update rule was given."""
    update: LinearStep
    frozen: Tensor | None


def interventions_between(run: Run, start: int, end: int) -> list[Intervention]:
    """Return the run's interventions that hold in any of the steps from `start` up to `end`."""
    changes = stored_interventions(run)
    return [
        changes[entry["index"]]
        for entry in run.record.get("begun", [])
        if entry["step"] < end and entry.get("end", end) > start
    ]


def check_splittable(run: Run, start: int, end: int) -> None:
    """Refuse a run whose steps from `start` to `end` are not sums over their examples."""
    optimiser = str(run.config["train"]["optimiser"])
    if optimiser not in SPLITTABLE_OPTIMISERS:
        reason = (
            "which orthogonalises the summed gradient, so that a step is no sum over its examples"
            if optimiser == "muon"
            else "whose steps interp can't write as a sum over their examples"
        )
        raise NotApplicable(
            f"{run.title} was trained with the optimiser {Path(optimiser).name}, {reason}. "
            f"`influence` takes runs of {', '.join(SPLITTABLE_OPTIMISERS)}. For any run, "
            "`interp branch --change drop=GROUP` measures the effect of examples by retraining."
        )
    if any(change.project for change in interventions_between(run, start, end)):
        raise NotApplicable(
            f"{run.title} has intervention.project in these steps, which mixes the gradients of "
            "two groups, so that a step is no sum over its examples. Choose steps outside it."
        )


class Trajectory:
    """The steps of a run from `start` to `end`. Making one replays them, and checks the replay.

    Args:
        run: The run to replay.
        plan: The run's plan, which says where its task's files are now.
        start: The step at which the stretch begins.
        end: The step at which it ends. The last update is that of step `end - 1`.
        folder: An empty folder for the training states, which the caller removes afterwards.
    """

    first: Point
    last: Point
    first_moment: Tensor
    """The optimiser's running sum of gradients at `start`, which comes from earlier steps."""

    def __init__(self, run: Run, plan: Plan, start: int, end: int, folder: Path) -> None:
        self.run = run
        self.start = start
        self.end = end
        self.stray = 0.0
        """The replay's largest distance from a checkpoint, as a share of the distance moved."""
        self._replay = Replay(run, plan)
        self._folder = folder
        fewest, most = _SEGMENT_STEPS
        # A step holds the weights after it and Adam's rates, each as 4 bytes for every weight.
        length = min(max(_SEGMENT_BYTES // (8 * run.spec.parameters), fewest), most)
        self._segment_starts = range(start, end, length)
        self._replay_once()

    def backwards(self) -> Iterator[ReplayedStep]:
        """Yield the steps from the last to the first."""
        for start in reversed(self._segment_starts):
            stored, optimiser = (read_tensors(path)[0] for path in self._files_of(start))
            stepper = self._replay.stepper_from(start, TrainingState(stored, optimiser))
            steps: list[ReplayedStep] = []
            while stepper.step < min(start + self._segment_starts.step, self.end):
                so_far = steps[-1].after if steps else Point.of(stepper)
                steps.append(self._recorded_step(stepper, so_far))
            while steps:
                yield steps.pop()

    def _replay_once(self) -> None:
        """Replay the stretch, store the state before each segment, and check against the run."""
        replay = self._replay
        origin = replay_start(self.run, self.start + 1)
        stepper = replay.stepper_from(origin, replay.stored_state(origin, self.start))
        at_origin = stepper.engine.weights.to("cpu", copy=True)
        saved = set(self.run.steps)
        checked_until = replay.next_checked_step(self.end)
        while True:
            self._keep_what_is_needed(stepper)
            if stepper.step >= checked_until:
                return
            replay.take_step(stepper)
            if replay.is_on_course(stepper):
                continue
            # Only a checkpoint can tell rounding from a different course.
            later = [step for step in saved if step >= max(stepper.step, self.end)]
            if not later:
                raise self._cannot_replay(stepper.step)
            checked_until = min(later)
            if stepper.step in saved:
                stored = flatten(self.run.spec, self.run.weights(stepper.step))
                stray = (stepper.engine.weights.cpu() - stored).norm() / (stored - at_origin).norm()
                if not stray <= _MOST_STRAY:
                    raise self._cannot_replay(stepper.step)
                self.stray = max(self.stray, float(stray))

    def _keep_what_is_needed(self, stepper: Stepper) -> None:
        if stepper.step == self.start:
            self.first = Point.of(stepper)
            self.first_moment = _rule_of(stepper).moment.clone()
        if stepper.step == self.end:
            self.last = Point.of(stepper)
        if stepper.step in self._segment_starts:
            for path, tensors in zip(self._files_of(stepper.step), state_of(stepper), strict=True):
                write_tensors(path, tensors or {})

    def _files_of(self, step: int) -> tuple[Path, Path]:
        return self._folder / layout.checkpoint(step), self._folder / layout.optimiser(step)

    def _recorded_step(self, stepper: Stepper, so_far: Point) -> ReplayedStep:
        """Take the stepper's next step from the model `so_far`, and describe it."""
        has_changed = self._replay.prepare_step(stepper)
        before = Point.of(stepper) if has_changed else so_far
        differentiated_at = before.weights
        with closing(stepper.advance()) as requests:
            for request in requests:
                if stepper.plan.train.sam:
                    differentiated_at = stepper.engine.weights.clone()
                indices = request.chosen
                importance = request.importance
        settings = stepper.optimiser.last_settings
        assert settings is not None
        stepper.step += 1
        return ReplayedStep(
            step=settings.step,
            before_interventions=so_far if has_changed else None,
            before=before,
            after=Point.of(stepper),
            differentiated_at=differentiated_at,
            examples=stepper.examples[indices],
            indices=indices,
            shares=importance[indices] * (float(stepper.optimiser.last_clipping) / len(indices)),
            update=_rule_of(stepper).last_step(settings),
            frozen=settings.frozen,
        )

    def _cannot_replay(self, step: int) -> UsageError:
        run = self.run
        origin = replay_start(run, self.start + 1)
        message = (
            f"{run.title} can't be replayed here: a replay from step {origin:,} has left its "
            f"course by step {step:,}. Another kind of processor, another release or a stack of "
            "seeds rounds differently, and training amplifies that."
        )
        if origin in run.steps:
            fork = f"{run.path.resolve() if run.labels else run.name}@{origin}"
            message += (
                f" Train it again here with `interp train --name again --set start.fork={fork}`, "
                "and give --ckpt again@FROM,TO. That run takes its own course, so its events may "
                "come at other steps, and other heads may learn the task."
            )
        return UsageError(message)


def _rule_of(stepper: Stepper) -> LinearRule:
    rule = stepper.optimiser.rule
    assert isinstance(rule, LinearRule)
    return rule
