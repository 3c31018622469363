"""Single inputs in a report: examples of its task and its pairs, and the attention on them."""

from __future__ import annotations

from collections.abc import Iterable

import torch

from interp.analysis.data import describe_differences
from interp.analysis.own_data import OwnData
from interp.analysis.subject import Subject
from interp.errors import NotApplicable
from interp.positions import present
from interp.reports import terms
from interp.reports.attention import AttentionPatterns, token_names
from interp.reports.data import ReportData
from interp.reports.page import as_code
from interp.results import Record
from interp.runs.series import Series
from interp.tasks.data import PADDING, Batch
from interp.tasks.registry import TASKS, load_task_class
from interp.text.docstrings import summary_of

_INPUTS = 3
_LONGEST = 40
_ATTENTION_NUMBERS = 300_000
"""The most attention weights that a page holds. Beyond it, only turning points get patterns."""
_SPLITS = {
    "consistent": "consistent: the shortcut is right",
    "adversarial": "adversarial: the shortcut is wrong",
    "iid": "iid: drawn at random",
}
_KINDS = {
    "rule": "The two inputs have different right answers, but the shortcut gives both the same "
    "answer. Only a model that knows the rule can tell them apart.",
    "shortcut": "The shortcut gives the two inputs different answers, but their right answer is "
    "the same. A model that uses the shortcut tells them apart.",
}
"""What the two kinds of pairs are, in a task that has a shortcut."""


def _examples(report: ReportData) -> dict[str, Batch]:
    """Choose a few held-out examples, from different splits if possible, each with a title."""
    if all(one is None for one in (report.data, report.pairs, report.series.dataset)):
        return {}
    splits = Subject(report.series, report.steps[-1]).splits(OwnData(**report.on_examples))
    held = {name: batch for name, batch in splits.items() if name != "train"} or splits
    chosen = [(name, row) for row in range(_INPUTS) for name in held if row < len(held[name])]
    return {
        _SPLITS.get(name, name)
        if len(held) >= _INPUTS
        else f"{_SPLITS.get(name, name)} {row + 1}": held[name][row : row + 1]
        for name, row in chosen[:_INPUTS]
    }


def description(series: Series) -> str:
    """Return the first paragraph of the docstring of the task that a series was trained on."""
    if (name := series.config.get("task", {}).get("name")) in TASKS:
        return summary_of(load_task_class(name)[0].__doc__)
    return str(series.record.get("task_description", ""))


def task(report: ReportData) -> None:
    """Give the chapter the task's description, and a few examples with their answers."""
    report.chapter.task = description(report.series)
    subject = Subject(report.series, report.steps[-1])
    for kind, example in _examples(report).items():
        if example.inputs.is_floating_point():
            return
        row = {"example": kind, "input": _written(report, subject, example.inputs)}
        is_uncertain = example.distribution is not None
        row["likeliest answer" if is_uncertain else "answer"] = _right_answers(subject, example)
        if "shortcut" in example.features and not example.has_several_answers:
            (row["the shortcut's answer"],) = _answers(subject, example.features["shortcut"])
        report.chapter.examples.append(row)


def _written(report: ReportData, subject: Subject, inputs: torch.Tensor) -> str:
    """Write a batch of one input as text. A long input loses its middle."""
    names = token_names(subject, inputs[present(inputs)])
    if len(names) > _LONGEST:
        names = [*names[: _LONGEST // 2], " … ", *names[-_LONGEST // 2 :]]
    return ("" if report.is_text else " ").join(names)


def about_pairs(report: ReportData, kinds: Iterable[str]) -> terms.Terms:
    """Define pairs and their gap. Each of the task's own `kinds` of pairs gets an example."""
    defined = {"pairs": terms.PAIRS}
    data = report.series.dataset
    own = data.pairs if data and report.pairs is None else {}
    subject = Subject(report.series, report.steps[-1])
    for kind in (kind for kind in kinds if kind in own):
        pairs = own[kind]
        said = [_KINDS[kind]] if kind in _KINDS and "shortcut" in own else []
        said.append(describe_differences(kind, pairs, data))
        if not pairs.clean.is_floating_point():
            clean = _written(report, subject, pairs.clean[:1])
            corrupt = _written(report, subject, pairs.corrupt[:1])
            said.append(f"One such pair is {as_code(clean)} and {as_code(corrupt)}.")
        defined[f"{kind} pairs"] = " ".join(said)
    may_have_sets = report.is_text or any(pairs.answer_set is not None for pairs in own.values())
    return defined | {"gap": terms.GAP + terms.GAP_OF_SETS * may_have_sets}


def _answers(subject: Subject, answers: torch.Tensor) -> list[str]:
    """Write answers as text: numbers for a regression, and otherwise token names or class ids."""
    if answers.is_floating_point():
        return [f"{value:.2f}" for value in answers.tolist()]
    if tokenizer := subject.checkpoint.model.tokenizer:
        return tokenizer.names(answers)
    data = subject.dataset
    return [(data and data.name_of("class", one)) or str(one) for one in answers.tolist()]


def _right_answers(subject: Subject, example: Batch) -> str:
    """Write one example's right answers, and say how many others its answer set allows."""
    named = ", ".join(_answers(subject, example.targets[example.counted]))
    others = 0 if example.answer_set is None else int((example.answer_set != PADDING).sum()) - 1
    return f"{named}, or any of {others} more" if others else named


class PatternsWithAnswers(AttentionPatterns):
    """Give the attention on one input, with the model's answers and the right ones."""

    def measure(self, subject: Subject) -> list[Record]:
        (row,) = super().measure(subject)
        if self.tokens is not None:
            return [row]
        example = subject.held_out(self)
        if example.distribution is not None:
            # An uncertain answer has a probability, and is neither right nor wrong.
            return [row]
        logits = subject.logits(example)[example.counted]
        said = logits[:, 0] if example.targets.is_floating_point() else logits.argmax(-1)
        row["said"] = ", ".join(_answers(subject, said))
        return [row | {"answer": _right_answers(subject, example)}]


def attention_on_inputs(report: ReportData, heads: list[str]) -> list[Record]:
    """Measure these heads' attention on the chapter's examples, at as many steps as will fit."""
    shape = report.series.shape
    examples = _examples(report)
    probes = {
        name: PatternsWithAnswers(data=example, head=heads) for name, example in examples.items()
    }
    lengths = [int(present(example.inputs).sum()) for example in examples.values()]
    if not examples:
        lengths = [min(shape.context, 16)]
        tokens = [index % shape.vocabulary for index in range(lengths[0])]
        probes = {
            "the first few tokens": PatternsWithAnswers(tokens=tokens, head=heads, **report.reading)
        }
    sizes = [len(heads) * length**2 for length in lengths]
    if sizes[0] > _ATTENTION_NUMBERS:
        raise NotApplicable(
            "The patterns are too large for a page; use interp.attention, one layer at a time."
        )
    count = len(sizes) if sum(sizes) <= _ATTENTION_NUMBERS / 2 else 1
    fits = sum(sizes[:count]) * len(report.steps) < _ATTENTION_NUMBERS
    steps = report.steps if fits else report.turning_points.values()
    results = report.measure(*list(probes.values())[:count], steps=steps)
    return [{"name": name, "frames": one.rows} for name, one in zip(probes, results, strict=False)]
