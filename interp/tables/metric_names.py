"""Parsing the name of a logged metric, such as `val_acc`, into its kind and its split.

Only whole words count, so `grad_accum` is no accuracy.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

MetricKind = Literal["accuracy", "loss"]

_KINDS: dict[str, MetricKind] = {
    "acc": "accuracy", "accs": "accuracy", "accuracy": "accuracy", "accuracies": "accuracy",
    "loss": "loss", "losses": "loss",
}  # fmt: skip
_SPLITS = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "val": "validation", "valid": "validation", "validation": "validation", "eval": "eval",
}  # fmt: skip
HELD_OUT = ("test", "validation", "eval")
"""The held-out splits, in order of preference."""
_ABOUT_A_CURVE = ("min", "max", "step", "std", "sd", "se", "sem", "var", "scale", "weight")


@dataclass(frozen=True)
class MetricName:
    """What a metric's name says about it."""

    name: str
    kind: MetricKind | None = None
    split: str | None = None
    """The split that it is measured on: `train`, one of `HELD_OUT`, or None."""
    qualifier: str = ""
    """The rest of its name, which pairs `big_train_acc` with `big_test_acc`."""
    is_curve: bool = False
    """Whether it is an accuracy or a loss itself, and not a statistic of one such as `loss_std`."""


def split_named(word: str) -> str | None:
    """Return the split that a word names, such as `validation` for `val`, or None."""
    return _SPLITS.get(word.strip().lower())


def parse_metric_name(name: str) -> MetricName:
    """Parse a metric's name, such as `big_train_acc`, `val/loss` or `testAccuracy`."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    kinds = [i for i, word in enumerate(words) if word in _KINDS]
    splits = [i for i, word in enumerate(words) if word in _SPLITS]
    # In `test_frac_0.7_train_acc`, the split is the one nearest to the metric's own word.
    kind = kinds[-1] if kinds else len(words)
    split = min(splits, key=lambda i: (abs(i - kind), i), default=None)
    section = 0 if split_named(name.partition("/")[0]) else None
    rest = [w for i, w in enumerate(words) if i not in (kind, split, section) and w != "epoch"]
    return MetricName(
        name,
        _KINDS[words[kind]] if kinds else None,
        None if split is None else _SPLITS[words[split]],
        "-".join(rest),
        bool(kinds) and words[-1] not in _ABOUT_A_CURVE,
    )
