"""What a logged metric's name says about it. Only whole words count: `grad_accum` says nothing."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

Kind = Literal["accuracy", "loss"]

_KINDS: dict[str, Kind] = {
    "acc": "accuracy", "accs": "accuracy", "accuracy": "accuracy", "accuracies": "accuracy",
    "loss": "loss", "losses": "loss",
}  # fmt: skip
_SPLITS = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "val": "validation", "valid": "validation", "validation": "validation", "eval": "eval",
}  # fmt: skip
HELD_OUT = ("test", "validation", "eval")
"""In order of preference."""
_ABOUT_A_CURVE = ("min", "max", "step", "std", "sd", "se", "sem", "var", "scale", "weight")


@dataclass(frozen=True)
class Metric:
    name: str
    kind: Kind | None = None
    split: str | None = None
    """`train`, or one of `HELD_OUT`."""
    qualifier: str = ""
    """The rest of its name, which pairs `big_train_acc` with `big_test_acc`."""
    is_curve: bool = False
    """Whether it may be judged without being asked for by name, as `loss_std` may not."""


def split_named(word: str) -> str | None:
    return _SPLITS.get(word.strip().lower())


def metric_named(name: str) -> Metric:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    kinds = [i for i, word in enumerate(words) if word in _KINDS]
    splits = [i for i, word in enumerate(words) if word in _SPLITS]
    # In `test_frac_0.7_train_acc`, the split is the one nearest to the metric's own word.
    kind = kinds[-1] if kinds else len(words)
    split = min(splits, key=lambda i: (abs(i - kind), i), default=None)
    section = 0 if split_named(name.partition("/")[0]) else None
    rest = [w for i, w in enumerate(words) if i not in (kind, split, section) and w != "epoch"]
    return Metric(
        name,
        _KINDS[words[kind]] if kinds else None,
        None if split is None else _SPLITS[words[split]],
        "-".join(rest),
        bool(kinds) and words[-1] not in _ABOUT_A_CURVE,
    )
