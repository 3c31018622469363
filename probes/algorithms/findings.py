"""Says in sentences what a table of `interp algorithms` shows."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator

from interp.results import Record
from interp.runs.leaders import leader_spans
from interp.statistics.leader_names import NO_LEADER
from interp.statistics.mixture import MOST_UNEXPLAINED

_LARGE_CHANGE = 0.25
"""The fall in an algorithm's weight from which a sentence says that it needs the ablated place."""
_MOST_SENTENCES = 12
_NEGLIGIBLE = 0.01
"""A residual, in nats, that is too small to remark on."""
_REASONS = {
    "poor fit": "no mixture of them fits the model well",
    "low confidence": "the model mostly guesses",
    "close": "no weight is clearly the largest",
}


def cell_keys(rows: list[Record]) -> list[str]:
    """Return the columns that name a study's cells, which stand before `seed` or `step`."""
    labels = itertools.takewhile(lambda column: column != "step", rows[0])
    return [column for column in labels if column != "seed"]


def about_mixtures(rows: list[Record]) -> list[str]:
    """Say which algorithm led when, or what ablation changed, and why any weight is undefined."""
    if not rows:
        return []
    if "at" in rows[0]:
        said = [] if "seed" in rows[0] else list(about_ablations(rows))
    else:
        said = list(_about_seeds(rows) if "seed" in rows[0] else about_leaders(rows))
    if len(said) > _MOST_SENTENCES:
        left_out = f"{len(said) - _MOST_SENTENCES} more such sentences are left out."
        said = [*said[: _MOST_SENTENCES - 1], said[-1], left_out]
    return said + list(_about_undefined_weights(rows))


def about_leaders(rows: list[Record]) -> Iterator[str]:
    """Tell, for one series, which algorithm led over which steps."""
    at_step = {row["step"]: row for row in rows}
    stretches = leader_spans({step: row["leader"] for step, row in at_step.items()})
    for leader, first, last in stretches:
        row = at_step[last]
        if first != last:
            when = f"From step {first:,} to step {last:,}, "
        else:
            when = "In this model, " if first is None else f"At step {first:,}, "
        if leader != NO_LEADER:
            own = next(r for r in rows if r["step"] == last and _is_leading(r))
            weight = own["weight"] if own["weight"] is not None else own["joint_weight"]
            reaching = "ending with" if first != last else "with"
            yield f"{when}{leader} leads, {reaching} a weight of {weight:.2f}."
        else:
            within = (one for s, one in at_step.items() if s is None or first <= s <= last)
            reasons = dict.fromkeys(_REASONS[one["why_none"]] for one in within)
            yield f"{when}no algorithm leads, because {' or '.join(reasons)}."
    excess = row.get("excess_loss")
    if excess is not None and row["residual"] > 2 * excess + _NEGLIGIBLE:
        yield (
            "At the last step, the model is far nearer to the best possible predictor than to any "
            "mixture of these algorithms, so its own algorithm is missing from them."
        )


def _is_leading(row: Record) -> bool:
    """Whether the row's algorithm is the leader, or one of several that lead because they agree."""
    names = row["leader"].split(" or ") if row.get("agrees_with") else [row["leader"]]
    return row["algorithm"] in names


def _about_seeds(rows: list[Record]) -> Iterator[str]:
    """Count, for each cell of a study, the seeds that end with each leader."""
    keys = cell_keys(rows)
    cells: dict[str, dict[int, str]] = {}
    for row in rows:
        cell = ", ".join(f"{key} {row[key]}" for key in keys if row[key] is not None)
        cells.setdefault(cell, {})[row["seed"]] = row["leader"]
    for cell, leaders in cells.items():
        counts = Counter(leaders.values()).most_common()
        listed = ", ".join(f"{name} in {count}/{len(leaders)}" for name, count in counts)
        where = f"With {cell}, at" if cell else "At"
        yield f"{where} each seed's last step measured, the leader is {listed} seeds."


def about_ablations(rows: list[Record]) -> Iterator[str]:
    """Say, for the last step of one series, which ablations take weight from which algorithm."""
    step = rows[-1]["step"]
    when = "" if step is None else f"At step {step:,}, "
    places: dict[str, list[Record]] = {}
    for row in (row for row in rows if row["step"] == step):
        places.setdefault(row["at"], []).append(row)
    sentences = [*filter(None, (_about_ablation(at, own) for at, own in places.items()))]
    for sentence in sentences or [f"no ablation lowers a weight by {_LARGE_CHANGE} or more."]:
        yield when + sentence if when else sentence[0].upper() + sentence[1:]


def _about_ablation(at: str, rows: list[Record]) -> str | None:
    changed = sorted((row for row in rows if row["change"] is not None), key=lambda r: r["change"])
    is_unexplained = rows[0]["unexplained"] > MOST_UNEXPLAINED
    if changed and changed[0]["change"] <= -_LARGE_CHANGE:
        loser, gainer = changed[0], changed[-1]
        before = loser["weight"] - loser["change"]
        said = (
            f"ablating {at} takes {loser['algorithm']} from {before:z.2f} to {loser['weight']:.2f}"
        )
        if is_unexplained:
            return f"{said}, and no mixture of the algorithms then fits well."
        if gainer["change"] <= 0:
            return f"{said}."
        return f"{said}, and {gainer['algorithm']} gains the most, to {gainer['weight']:.2f}."
    if _is_guessing(rows[0]):
        return f"with {at} ablated, the model does little more than guess."
    return f"with {at} ablated, no mixture of the algorithms fits well." * is_unexplained


def _is_guessing(row: Record) -> bool:
    return row.get("why_none") == "low confidence"


def _about_undefined_weights(rows: list[Record]) -> Iterator[str]:
    groups: dict[tuple[str, ...], None] = {}
    for row in (row for row in rows if row.get("agrees_with")):
        groups[tuple(sorted([row["algorithm"], *row["agrees_with"].split(", ")]))] = None
    for names in groups:
        yield (
            f"The algorithms {', '.join(names[:-1])} and {names[-1]} agree on this data, so they "
            "have only a joint weight. To tell them apart, measure on inputs where they differ."
        )
    undefined = [row for row in rows if row["weight"] is None and not row.get("agrees_with")]
    if any(row.get("confidence") is not None for row in undefined):
        yield "Where the model is close to guessing, algorithms that name one class get no weight."
    if names_left := list(
        dict.fromkeys(r["algorithm"] for r in undefined if r.get("confidence") is None)
    ):
        yield (
            f"Some weights of {', '.join(names_left)} are undefined, because different mixtures of "
            "the algorithms predict the same on this data."
        )
