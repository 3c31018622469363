"""Which heads carry the rule, and which the shortcut. The definitions are ours."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any, Literal

from pydantic import Field

from interp.charts.views import View
from interp.models.components import head_name
from interp.models.network import Network
from interp.probes.base import Probe
from interp.probes.causal.ablation import Ablation
from interp.probes.causal.effects import DIRECTIONS, SMALLEST_GAP
from interp.probes.causal.patching import Patching
from interp.probes.selection import Heads, Layers
from interp.probes.subject import Subject
from interp.results import Record
from interp.tasks.data import Dataset

CARRIES = {"rule": ("robust", "mixed"), "shortcut": ("shortcut", "mixed")}


class Verdicts(Probe):
    """Call each head `robust`, `shortcut`, `mixed` (both) or `none`, with the evidence.

    Robust: ablating it lowers held-out accuracy by `min_drop`, and patching it on rule pairs has
    `min_effect` both ways. Shortcut: the patching test on shortcut pairs. A head that passes
    denoising alone has a backup: it is `none`, and `redundant`.
    """

    name = "heads"
    min_drop: float = Field(default=0.1, ge=0, le=1)
    min_effect: float = Field(default=0.2, ge=0)
    mode: Literal["resample", "mean", "zero"] = "resample"
    layer: Layers = None
    head: Heads = None
    data: Any = None
    """Your own examples, on which the shortcut is wrong."""
    pairs: Any = "rule"
    """Your own rule pairs."""
    shortcut_pairs: Any = None
    """Your own shortcut pairs."""
    smallest_gap: float = Field(default=SMALLEST_GAP, ge=0)
    seed: int = Field(default=0, ge=0)

    def measure(self, subject: Subject) -> list[Record]:
        where: dict[str, Any] = {"layer": self.layer, "head": self.head, "seed": self.seed}
        sources = {"rule": self.pairs, "shortcut": self.shortcut_pairs}
        if self.shortcut_pairs is None and subject.dataset and "shortcut" in subject.dataset.pairs:
            sources["shortcut"] = "shortcut"
        evidence: dict[tuple[int, int], Record] = defaultdict(dict)
        for kind, pairs in sources.items():
            probe = Patching(pairs=pairs, smallest_gap=self.smallest_gap, **where)
            for row in probe.rows(subject) if pairs is not None else ():
                own = evidence[row["layer"], row["head"]]
                own |= {f"{kind}_{row['direction']}": row["effect"], f"{kind}_gap": row["gap"]}
        batch = subject.held_out(self.data)
        ablation = Ablation(mode=self.mode, metric="accuracy", data=batch, **where)
        rows = [
            self._judge(
                row["layer"], row["head"], -row["change"], evidence[row["layer"], row["head"]]
            )
            for row in ablation.measure(subject)
        ]
        share = sum(row["verdict"] in CARRIES["rule"] for row in rows) / len(rows)
        if len(rows) < len(subject.chosen_heads()):
            subject.note("robust_share and first_robust_step count only the heads asked for.")
        if share and subject.run and set(subject.run.steps) - set(subject.series.get("steps", ())):
            subject.note("first_robust_step is the first among the steps asked for; @all has more.")
        return [row | {"robust_share": share} for row in rows]

    def _judge(self, layer: int, head: int, drop: float, found: Record) -> Record:
        keys = [f"{kind}_{part}" for kind in CARRIES for part in (*DIRECTIONS, "gap")]
        found = {key: found.get(key, math.nan) for key in keys}
        passes = {
            kind: [found[f"{kind}_{way}"] >= self.min_effect for way in DIRECTIONS]
            for kind in CARRIES
        }
        robust, shortcut = all(passes["rule"]) and drop >= self.min_drop, all(passes["shortcut"])
        verdict = ("none", "robust", "shortcut", "mixed")[int(robust) + 2 * int(shortcut)]
        redundant = verdict == "none" and [True, False] in passes.values()
        head_is = {"layer": layer, "head": head, "verdict": verdict, "redundant": redundant}
        return head_is | {"accuracy_drop": drop + 0.0} | found

    def over_series(self, rows: list[Record]) -> list[Record]:
        steps = [row["step"] for row in rows if row["robust_share"] and row["step"] is not None]
        first = min(steps, default=None)
        return [row | {"first_robust_step": first} for row in rows]

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        kinds = [k for k in CARRIES if any(math.isfinite(row[f"{k}_gap"]) for row in rows)]
        patched = (View(f"{k}_{way}", f"{k} pairs, {way}") for k in kinds for way in DIRECTIONS)
        return (*patched, View("accuracy_drop", "accuracy lost to ablation"))


def carriers(rows: list[Record], kind: str) -> list[str]:
    """The heads in `rows` that carry the `rule` or the `shortcut`."""
    return [head_name(row["layer"], row["head"]) for row in rows if row["verdict"] in CARRIES[kind]]


def find_heads(name: str, network: Network, data: Dataset) -> list[str]:
    """`shortcut-heads` or `robust-heads`, as an intervention asks for them during training."""
    rows = Verdicts().measure(Subject(network, own_data=data))
    return carriers(rows, "shortcut" if name == "shortcut-heads" else "rule")
