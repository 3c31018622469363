"""What `branch` was asked to do, and the training settings of each branch that follow from that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from interp.config import Config, Names, Settings, assignments, flattened, merged
from interp.digests import tensor_digest
from interp.errors import UsageError, one_of
from interp.runs.run import Run
from interp.studies.branches.parents import Parent
from interp.training.plan import Plan
from interp.training.settings import Intervention

VARIED = {
    "order": "the order of the batches",
    "noise": "noise on the weights",
    "weights": "the initial weights",
    "data": "the data",
    "nothing": "nothing",
}
"""What can differ among the branches of one parent, with the words for it."""
REDRAWN = {"weights": "model", "data": "task"}
"""The variations that start a new run at step 0, each with the section whose seed is redrawn."""
View = Literal["auto", "outcome", "parents", "decided", "siblings", "branches"]
USUAL_BRANCHES = 8
_USUAL_NOISE = 1e-3
_MOST_LISTED = 8
_SEEDS_PER_PARENT = 100_000
_STEPS_BETWEEN_SAVES = 1024
"""A killed branch resumes from its last save."""
_SET_ELSEWHERE = {
    "train.steps": "--steps",
    "train.stop_at": "--outcome",
    "intervention": "--change",
    "start.noise": "--noise",
    "start.fork": "--ckpt",
    "task.seed": "--vary",
    "model.seed": "--vary",
    "train.seed": "--vary",
}


def is_full_batch(plan: Plan) -> bool:
    """Whether every step takes all the training examples, so that batches have no order."""
    takes_all = (plan.train.batch or float("inf")) >= len(plan.data.splits["train"])
    return takes_all and not plan.data.facts.get("fresh")


def _is_one_for_each_branch(dropped: Any) -> bool:
    """Whether the change `drop` is a list of lists of indices, so that each branch has its own."""
    is_list = isinstance(dropped, list | tuple) and len(dropped) > 0
    return is_list and all(isinstance(one, list | tuple) for one in dropped)


def _dropped_text(dropped: Any) -> str:
    """Name a group, a file or some indices. A digest tells long lists of one length apart."""
    if _is_one_for_each_branch(dropped):
        return f"a set for each branch #{tensor_digest({}, list(map(str, dropped)))[:6]}"
    if isinstance(dropped, list | tuple) and len(dropped) > _MOST_LISTED:
        return f"{len(dropped):,} examples #{tensor_digest({}, list(map(str, dropped)))[:6]}"
    return Path(str(dropped)).name


class BranchRequest(Config):
    """The options of `branch` that decide what is trained. `interp.branch` documents them."""

    branches: int | None = Field(ge=1)
    steps: int | None = Field(ge=1)
    vary: Names
    noise: float | None = Field(gt=0)
    change: Settings
    window: int | None = Field(ge=1)
    view: View
    parents: int | None = Field(ge=1)
    settings: Settings

    @field_validator("vary")
    @classmethod
    def _are_known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not names:
            raise ValueError(f"Name one or more of {', '.join(VARIED)}")
        return tuple(one_of("--vary", name, VARIED) for name in dict.fromkeys(names))

    @field_validator("change", mode="before")
    @classmethod
    def _without_section(cls, given: Any) -> Any:
        if isinstance(given, str | list | tuple):
            given = assignments([given] if isinstance(given, str) else given)
        if not isinstance(given, Mapping):
            return given or {}
        return merged({k.removeprefix("intervention."): v for k, v in flattened(given).items()})

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.window and (not self.change or {"at", "until"} & set(self.change)):
            raise ValueError("--window needs --change, and goes with neither `at` nor `until`")
        if self.differs_by_branch and len(self.change["drop"]) != self.count:
            raise ValueError(f"With {self.count} branches, `drop` needs that many lists, or one")
        if self.noise and "noise" not in self.vary:
            raise ValueError("--noise goes with --vary noise")
        if "nothing" in self.vary and (len(self.vary) > 1 or self.count > 1):
            raise ValueError("With --vary nothing all branches would be the same, so there is one")
        if self.view == "siblings" and (self.count < 2 or set(self.vary) & set(REDRAWN)):
            raise ValueError(
                "--view siblings needs two branches or more that share their weights and data, as "
                "those of --vary order or noise do"
            )
        for key in flattened(merged(self.settings)):
            if option := _SET_ELSEWHERE.get(key) or _SET_ELSEWHERE.get(key.partition(".")[0]):
                raise ValueError(f"A branch's {key} is decided by {option}, and not by --set")
        return self

    @property
    def count(self) -> int:
        """The number of branches from each parent at each step."""
        return self.branches or (1 if "nothing" in self.vary else USUAL_BRANCHES)

    @property
    def differs_by_branch(self) -> bool:
        """Whether each branch drops examples of its own."""
        return _is_one_for_each_branch(self.change.get("drop"))

    @property
    def noise_size(self) -> float | None:
        return (self.noise or _USUAL_NOISE) if "noise" in self.vary else None

    @property
    def keeps_optimiser(self) -> bool:
        """Whether the branches go on with their parent's optimiser, and not with a new one."""
        return flattened(merged(self.settings)).get("start.optimiser") != "fresh"

    @property
    def saving(self) -> Settings:
        """The settings by which a branch keeps only its last checkpoint, unless told otherwise."""
        if "train.keep" in flattened(merged(self.settings)):
            return {"train.keep_optimiser": False}
        return {
            "train.keep_optimiser": False,
            "train.keep": 1,
            "train.save_every": _STEPS_BETWEEN_SAVES,
        }

    @property
    def change_text(self) -> str | None:
        """The change in words, as in `freeze=1.0 for 256 steps`."""
        shown = (
            f"{key}={_dropped_text(value) if key == 'drop' else value}"
            for key, value in flattened(self.change).items()
        )
        return ", ".join(shown) + f" for {self.window} steps" * bool(self.window) or None

    def intervention_from(self, step: int, branch: int = 0) -> Settings:
        """Return one branch's change, as the settings of an intervention that begins at `step`."""
        ends = {"until": step + self.window} if self.window else {}
        own = {"drop": self.change["drop"][branch]} if self.differs_by_branch else {}
        parsed = Intervention.parse({"at": step} | self.change | own | ends, "intervention")
        return parsed.model_dump(mode="json", exclude_defaults=True)

    def check_applies(self, parent: Run, plan: Plan, first_steps: Sequence[int]) -> None:
        """Refuse a variation that can't apply to this parent at the steps that were asked for."""
        if "order" in self.vary and is_full_batch(plan):
            raise UsageError(
                f"{parent.title} takes all its examples at every step, so it has no order of "
                "batches to vary. Give --vary noise, which adds a little noise to its weights."
            )
        for name in set(self.vary) & set(REDRAWN):
            covers_later_steps = bool(set(self.vary) - set(REDRAWN))
            if 0 not in first_steps or (any(first_steps) and not covers_later_steps):
                raise UsageError(f"--vary {name} starts training anew, so it works only at step 0.")
            if parent.lineage:
                raise UsageError(
                    f"{parent.title} started from another run, so --vary {name} can't redraw "
                    f"{VARIED[name]}."
                )

    def seeds_for(self, parent: Run) -> tuple[int, ...]:
        """Return the seeds of a parent's branches, which no parent with another seed shares."""
        seed = int(parent.record["seed"])
        if "nothing" in self.vary:
            return (seed,)
        first = (seed + 1) * _SEEDS_PER_PARENT % 2**62
        return tuple(range(first, first + self.count))

    def training(
        self, parent: Parent, start: Path | None, step: int, vary: str, stop: Settings, change: bool
    ) -> Settings:
        """Return the settings of the branches from one step.

        Args:
            parent: The run that is branched.
            start: The stored state of the parent at `step`, or None if `vary` starts a new run.
            step: The step at which the branches begin.
            vary: What differs among the branches.
            stop: The settings that say when they end.
            change: Whether they get the change, or are its control.
        """
        seeds = {f"{section}.seed": seed for section, seed in parent.run.seeds.items()}
        settings = merged({"task": {}}, self.saving, self.settings, stop)
        if change:
            settings["intervention"] = [self.intervention_from(step)]
        if start is None:
            redrawn = parent.settings_with(merged(settings, seeds))
            del redrawn[REDRAWN[vary]]["seed"]
            return redrawn
        own: Settings = {"start.fork": f"{start.resolve()}@{step}", "task.seed": seeds["task.seed"]}
        if vary == "noise":
            own |= {"start.noise": self.noise_size, "train.seed": seeds["train.seed"]}
        return merged(settings, own)
