"""Says in sentences what a table of `branch` shows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from interp.results import Record
from interp.statistics.decided_share import FEWEST_PARENTS
from interp.studies.branches.request import REDRAWN, VARIED
from interp.studies.branches.tables import grouped

_SIGNIFICANT = 0.05
_MOSTLY = 0.5
_SIBLINGS_AGREE = 0.9
"""The share of the pairs of siblings that must agree, for their outcome to count as settled."""
_CIRCUITS_AGREE = 0.8
"""How far from the floor to the ceiling their overlap must be, for the circuit to count so too."""
_MOST_SENTENCES = 12


def about_gaps(rows: Sequence[Record]) -> list[str]:
    """Say how many branches failed, lack the outcome or are unfinished, given their own rows."""
    fates = {
        "failed": "diverged or met an error in the task, and count as never reaching it",
        "undefined": "don't have it, and are left out",
        "pending": "are not finished, and are left out",
    }
    has_change = any(row["changed"] for row in rows)
    kinds = {True: "changed branches", False: "controls" if has_change else "branches"}
    totals = Counter((row["outcome"], row["changed"]) for row in rows)
    counts = Counter(
        (r["outcome"], r["changed"], r["status"]) for r in rows if r["status"] in fates
    )
    return [
        f"For {outcome}, {count} of the {totals[outcome, changed]} {kinds[changed]} "
        f"{fates[status]}."
        for (outcome, changed, status), count in counts.items()
    ][:_MOST_SENTENCES]


def about_chances(rows: list[Record], keys: Sequence[str]) -> list[str]:
    """Say from which step on all of a lone parent's branches have the same yes or no."""

    def sentences(own: list[Record]) -> Iterator[str]:
        if own[0]["statistic"] != "share" or min(row["branches"] for row in own) < 2:
            return
        outcome = own[0]["outcome"]
        last = own[-1]["value"]
        if not (first := _from_which(own, lambda row: row["value"] == last in (0, 1))):
            yield f"The branches from {_when(own[-1])} still differ in {outcome}."
        elif first["already"]:
            yield f"By {_when(first)} the parent's own {outcome} was known."
        elif last or "=" not in outcome:
            which = "all" if last else "none"
            later = " and from every later step" * (first is not own[-1])
            yield (
                f"From {_when(first)}{later}, {which} of the {first['branches']} branches reach "
                f"{outcome}."
            )

    return _for_each_line(rows, keys, sentences)


def about_change(rows: list[Record], keys: Sequence[str], change: str) -> list[str]:
    """Say from which steps the change alters the outcome."""

    def verb(row: Record) -> str:
        """Name the change's direction, unless the mean and the median difference disagree."""
        both = (row["difference"] or 0, row.get("mean_difference", row["difference"]) or 0)
        return "raises" if min(both) > 0 else "lowers" if max(both) < 0 else "alters"

    def sentences(own: list[Record]) -> Iterator[str]:
        outcome = own[0]["outcome"]
        tested = [row for row in own if row["p"] is not None]
        shown = [row for row in tested if row["p_holm"] < _SIGNIFICANT]
        for alike in grouped(shown, verb):
            steps = _listed([_when(row) for row in alike])
            yield f"The change {change} {verb(alike[0])} {outcome} if it begins at {steps}."
        if not tested:
            yield f"No branch with the change {change} could be compared in {outcome}."
        elif not shown:
            yield f"The change {change} is not shown to alter {outcome}, from any of these steps."

    said = _for_each_line(rows, keys, sentences)
    what = "parents" if "parents" in rows[0] else "branches"
    sizes = [row[what] - row["already"] for row in rows if row["p"] is not None]
    if sizes and len(sizes) * 2.0 ** (1 - max(sizes)) >= _SIGNIFICANT:
        said.append(f"With only {max(sizes)} {what}, no change could have been shown. Use more.")
    return said


def about_decided(rows: list[Record], keys: Sequence[str]) -> list[str]:
    """Say when the outcome was settled, and how much depends on what is redrawn at step 0."""

    def sentences(own: list[Record]) -> Iterator[str]:
        outcome = own[0]["outcome"]
        for row in (row for row in own if row["decided"] is None):
            is_few = row["parents"] < FEWEST_PARENTS
            why = f"under {FEWEST_PARENTS} parents have it" if is_few else "it never varies"
            yield f"At {_when(row)} the decided share of {outcome} is undefined, since {why}."
        if own[0]["vary"] in REDRAWN or not (own := [r for r in own if r["decided"] is not None]):
            return
        if not (first := _from_which(own, lambda row: row["decided"] > _MOSTLY)):
            last = own[-1]
            if last["high"] < _MOSTLY:
                yield f"At {_when(last)}, {outcome} was still mostly open: {_share(last)}."
            else:
                yield (
                    f"These parents can't tell whether {outcome} was mostly settled by "
                    f"{_when(last)}: {_share(last)}."
                )
            return
        words = "was mostly settled" if first["low"] > _MOSTLY else "seems mostly settled"
        said = f"By {_when(first)}, {outcome} {words}: {_share(first)}."
        if first["already"]:
            said += f" By then {first['already']} of the {first['parents']} parents had reached it."
        yield said

    said = _for_each_line(rows, keys, sentences)
    at_start = [row for row in rows if row["step"] == 0 and row["decided"] is not None]
    if any(row["vary"] in REDRAWN for row in at_start):
        said += _for_each_line(at_start, keys, _about_redrawing, ("outcome",))
    return said


def _about_redrawing(rows: list[Record]) -> Iterator[str]:
    parts = [
        f"{1 - max(row['decided'], 0):.0%} [{1 - row['high']:.0%}, {1 - row['low']:.0%}] with "
        + VARIED[row["vary"].partition(" ")[0]]
        for row in rows
    ]
    yield (
        f"Redrawing one thing alone at step 0 produces this share of the variance of "
        f"{rows[0]['outcome']} between seeds: {_listed(parts)}. Such shares can add up to over "
        "100%, where the things interact."
    )


def about_siblings(rows: list[Record], keys: Sequence[str]) -> list[str]:
    """Say whether the siblings' circuits were settled before their outcome, or after it."""

    def has_one_circuit(row: Record) -> bool:
        reach = row["ceiling"] - row["floor"]
        return bool(reach > 0 and row["overlap"] - row["floor"] >= _CIRCUITS_AGREE * reach)

    def sentences(own: list[Record]) -> Iterator[str]:
        own = [row for row in own if None not in (row["overlap"], row["agreement"])]
        if not own:
            return
        behaviour = _from_which(own, lambda row: row["agreement"] >= _SIBLINGS_AGREE)
        circuit = _from_which(own, has_one_circuit)
        times = [
            f"from {_when(one)}" if one else "from none of these steps"
            for one in (behaviour, circuit)
        ]
        kind = own[0]["pairs"]
        said = f"Siblings agree on the outcome {times[0]}, and on the {kind} circuit {times[1]}."
        places = [own.index(one) if one else len(own) for one in (behaviour, circuit)]
        if places[0] != places[1]:
            order = "after" if places[0] < places[1] else "before"
            said += f" So that circuit is settled {order} the behaviour."
        yield said

    return _for_each_line(rows, keys, sentences, ("pairs", "vary"))


def _for_each_line(
    rows: list[Record],
    keys: Sequence[str],
    sentences: Callable[[list[Record]], Iterator[str]],
    apart: Sequence[str] = ("outcome", "vary"),
) -> list[str]:
    """Gather the `sentences` about each set of rows that differ only in their step."""
    labels = [key for key in (*keys, "changed", *apart) if rows and key in rows[0]]
    named = [k for k in labels if k not in ("outcome", "pairs") and len({r[k] for r in rows}) > 1]
    said = []
    for own in grouped(rows, lambda row: tuple(row[key] for key in labels)):
        own.sort(key=lambda row: row["step"])
        where = ", ".join(f"{key}={own[0][key]}" for key in named)
        said += [f"With {where}: {one}" if where else one for one in sentences(own)]
    return said[:_MOST_SENTENCES]


def _from_which(rows: list[Record], holds: Callable[[Record], bool]) -> Record | None:
    """Return the first row from which a condition holds in all the later ones too."""
    return next((row for i, row in enumerate(rows) if all(map(holds, rows[i:]))), None)


def _when(row: Record) -> str:
    return row.get("event") or f"step {row['step']:,}"


def _share(row: Record) -> str:
    return f"the decided share is {row['decided']:.2f} [{row['low']:.2f}, {row['high']:.2f}]"


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))
