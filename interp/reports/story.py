"""Tells in sentences how a run's training went, from its logged metrics alone."""

from __future__ import annotations

from collections.abc import Mapping

from interp.runs import events
from interp.runs.series import Series
from interp.runs.windows import Window


def story(run: Series) -> list[str]:
    """Say what the model learned and when, where it ended, and which interventions it had."""
    if events.score_name(run.history, run.goal) == "explained":
        said = _story_of_loss(run)
    else:
        said = _story_of_accuracy(run) if run.learns_a_rule else _progress(run)
    return [*said, *map(_about_window, run.windows())]


def _about_window(window: Window) -> str:
    """Say when an intervention held and what it did."""
    until = "on" if window.end is None else f"to step {window.end:,}"
    said = f"From step {window.start:,} {until}, an intervention was active: {window.description}."
    if window.clamps:
        said += " Checkpoints from those steps are analysed with the clamp still applied."
    return said


def is_fresh(run: Series) -> bool:
    """Whether the run drew fresh examples for each step, and so has no training set to memorise."""
    return bool(run.dataset and run.dataset.facts.get("fresh"))


def _progress(run: Series) -> list[str]:
    """Say where loss and accuracy began and ended, for a model not expected to learn a rule."""
    said = []
    split = run.goal if run.goal in events.splits(run.history) else "train"
    for column, form in ((f"{split}_loss", ".3g"), (f"{split}_accuracy", ".1%")):
        steps, values = events.curve(run.history, column)
        if len(steps) > 1:
            said.append(
                f"From step {steps[0]:,} to step {steps[-1]:,}, the {column.replace('_', ' ')} "
                f"went from {values[0]:{form}} to {values[-1]:{form}}."
            )
    return said


def _story_of_loss(run: Series) -> list[str]:
    """Say how near a model of uncertain answers came to the best possible predictor, and when."""
    last = run.history[-1]
    said = [
        f"At step {last['step']:,}, the {run.goal} loss is {last[f'{run.goal}_loss']:.3f} nats, "
        f"which is {last[f'{run.goal}_excess_loss']:.3f} above that of the best possible predictor."
    ]
    if (explained := last.get(f"{run.goal}_explained")) is not None:
        onset = run.events["onset"]
        when = "" if onset is None else f" It first passed 90% of the way at step {onset:,}."
        said.append(
            f"The loss has come {max(0, explained):.0%} of the way from that of a predictor that "
            f"ignores the tokens to that of the best possible one.{when}"
        )
    if run.status in ("unfinished", "diverged"):
        said.append(run.record.get("error", "The run's training is not finished."))
    return said


def _about_the_rule(run: Series, split: str) -> list[str]:
    """Say whether the model learned the rule and kept it.

    `split` is the held-out split's name followed by a space, or is empty.
    """
    goal = f"{run.goal}_accuracy"
    onset = run.events["onset"]
    scored = [row for row in run.history if goal in row]
    if onset is None:
        never = "The model never learned the rule"
        if passed := [row for row in scored if row[goal] >= events.ONSET]:
            return [f"{never}: {split}accuracy passed 90% {_why_not(passed[-1])}."]
        if len(run.history) > 1:
            return [f"{never}: {split}accuracy stayed under 90%."]
        return []
    after = {
        int(row["step"]): events.rule_accuracy(row, run.goal)
        for row in scored
        if row["step"] >= onset
    }
    under = [step for step, accuracy in after.items() if accuracy < events.ONSET]
    if max(after) in under:
        return [
            f"The model does not end with the rule: {split}accuracy passed 90% at step {onset:,}, "
            "but that did not last."
        ]
    said = []
    if onset:
        perfect = run.events["generalisation"]
        and_perfect = f" That accuracy reached 100% at step {perfect:,}." if perfect else ""
        said.append(
            f"The model learned the task's rule at step {onset:,}, when {split}accuracy passed "
            f"90%.{and_perfect}"
        )
    lowest = min(after, key=after.__getitem__)
    if after[lowest] < events.MOSTLY_RIGHT:
        regained = min(step for step in after if step > max(under))
        said.append(
            f"The model lost the rule for a time: accuracy fell to {after[lowest]:.0%} at step "
            f"{lowest:,}, and has stayed at 90% or more only since step {regained:,}."
        )
    return said


def _about_own_splits(run: Series, names: list[str], last: Mapping[str, float]) -> list[str]:
    """Say how the model does on a task's own splits, which may show that it lacks the rule."""
    onset = run.events["onset"]
    passed = "stayed under 90%" if onset is None else f"passed 90% at step {onset:,}"
    scores = ", ".join(f"{last[f'{name}_accuracy']:.0%} on {name}" for name in names)
    return [
        f"The {run.goal} accuracy {passed}. On the task's own splits, the model ends with {scores}."
    ]


def _why_not(row: Mapping[str, float]) -> str:
    """Say why an accuracy of 90% in this row of the metrics is no sign of the rule."""
    if row.get("consistent_accuracy", 1) < events.MOSTLY_RIGHT:
        return (
            "only while consistent accuracy was under 80%. A model can score like that by always "
            "contradicting the shortcut"
        )
    return (
        "only because most or all examples have one answer, and the model was not shown to get "
        "the other answers right"
    )


def _story_of_accuracy(run: Series) -> list[str]:
    """Tell a run's events in order: shortcut or memorisation, any plateau, the rule, the end."""
    first = run.events
    goal = f"{run.goal}_accuracy"
    if not (last := next((row for row in reversed(run.history) if goal in row), None)):
        return []
    said = []
    split = "" if run.goal in ("all", "data") else f"{run.goal} "
    if "adversarial_accuracy" in last and len(run.history) > 1:
        saturated = first["saturation"]
        said.append(
            "The model never relied on the shortcut alone."
            if saturated is None
            else f"The model learned the shortcut by step {saturated:,}. It was then right on "
            "examples where the shortcut works, and mostly wrong on the adversarial examples, "
            "where the shortcut fails."
        )
    elif first["memorisation"] and not is_fresh(run):
        said.append(f"The model had fitted its training set by step {first['memorisation']:,}.")
    if is_fresh(run) and (wait := events.plateau(run.history, run.goal)):
        said.append(
            f"From step {wait.start:,} to step {wait.end:,}, {split}"
            f"{wait.metric.replace('_', ' ')} stayed on a plateau near {wait.level:.0%}."
        )
    if own_splits := run.dataset.facts.get("own_splits") if run.dataset else None:
        said += _about_own_splits(run, own_splits, last)
    else:
        said += _about_the_rule(run, split)
    loss = last.get(f"checkpoint_{run.goal}_loss", last.get(f"{run.goal}_loss"))
    and_loss = "" if loss is None else f" and the loss is {loss:.3g}"
    said.append(f"At step {last['step']:,}, {split}accuracy is {last[goal]:.1%}{and_loss}.")
    if run.status in ("unfinished", "diverged"):
        said.append(run.record.get("error", "The run's training is not finished."))
    return said
