"""`align`'s views of heads: their matches, the kinds of solution, and a study's cells."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from interp.analysis.rows import as_record
from interp.errors import NotApplicable
from interp.probes.circuits.alignment import Null
from interp.probes.seeds.cohort import Cohort
from interp.results import Record

_CLEAR, _APART = 0.5, 0.1
"""The silhouette from which groups count as kinds, and the least difference in likeness."""
_PERMUTATIONS = 1999
_NO_NULL = "Runs that began with the same weights are alike even untrained, so they have no null"


@dataclass(frozen=True)
class HeadPair:
    head_a: str
    head_b: str
    similarity: float
    """The mean of two cosines: of where they attend, and of which examples need them."""
    null: float
    """The 95th percentile of partners' similarity in untrained models with the same clamps. It is
    undefined for two runs that began with the same weights."""
    matched: bool | None
    """Whether the two heads are partners, and above the null. It is undefined where the null is."""
    partners: bool
    """Whether the best one-to-one pairing of the two runs' heads puts these two together."""


@dataclass(frozen=True)
class KindOfRun:
    run: str
    kind: int | None
    """With the view `kinds`: from 1, the most common. It is undefined for runs that are alike only
    among those that began with the same weights."""
    seeds: int | None
    """How many runs are of this kind."""
    typical: str
    """The one that is most like the others of its kind."""
    likeness: float
    """To that one: the partners' mean similarity, each by how much its heads matter."""
    null: float
    accuracy: float
    trained_on: int | None
    """Of the common inputs: the share that it gets right, and how many it trained on."""


@dataclass(frozen=True)
class CellPair:
    a: str
    b: str
    within: float
    between: float
    """With the view `cells`: the mean likeness of runs of one cell, and of one from each."""
    null: float
    p: float
    p_holm: float
    """By exchanging runs between the two cells, seed by seed; corrected for all pairs of cells."""


def head_pairs(cohort: Cohort) -> list[Record]:
    rows, names = [], cohort.portraits[0].names
    for first, second in cohort.pairs():
        has_null = not cohort.share_a_start(first, second)
        null = cohort.null_of_heads(first, second) if has_null else math.nan
        matching, about = cohort.matching(first, second), cohort.about(first, second)
        partners = {(m.head, m.other) for m in matching.partners}
        for (i, j), value in np.ndenumerate(matching.similarity):
            both = names[i], names[j]
            matched = both in partners and float(value) > null if has_null else None
            row = HeadPair(*both, float(value), null, matched, both in partners)
            rows.append(about | vars(row))
    if not cohort.are_independent:
        cohort.note(f"{_NO_NULL}. The column `partners` still pairs their heads.")
    if judged := [row["matched"] for row in rows if row["matched"] is not None]:
        share = sum(judged) * len(names) / len(judged)
        cohort.note(
            f"{share:.0%} of heads have a partner above the null, where chance gives at most 5%."
        )
    return rows


def kinds(cohort: Cohort) -> list[Record]:
    groups = _groups(cohort.likeness, cohort.null, cohort.levels_of_accuracy(), cohort.starts)
    inherited = [
        members
        for members in groups
        if cohort.have_one_start or (members[1:] and len(set(cohort.starts[members])) == 1)
    ]
    judged = [members for members in groups if members not in inherited]
    rows = []
    for kind, members in enumerate(judged + inherited, start=1):
        typical = cohort.typical(members)
        is_judged = kind <= len(judged)
        for index in members:
            row = KindOfRun(
                run=cohort.names[index],
                kind=kind if is_judged else None,
                seeds=len(members) if is_judged else None,
                typical=cohort.names[typical],
                likeness=cohort.likeness[index, typical],
                null=cohort.null.likeness if is_judged else math.nan,
                accuracy=cohort.accuracies[index],
                trained_on=cohort.trained_on[index],
            )
            rows.append({"step": cohort.entrants[index].step} | as_record(row))
    said = [_about_kinds(cohort, judged)] if judged else []
    if inherited:
        said.append(
            f"{_NO_NULL}. The kind of solution is therefore undefined for "
            f"{sum(map(len, inherited))} of {len(rows)} runs, which the column `typical` groups."
        )
    cohort.note(" ".join(said))
    return rows


def likenesses(cohort: Cohort, by_kind: list[Record]) -> list[Record]:
    """Of every two runs, in the order of the rows of `kinds`, for their figure."""
    place = {name: index for index, name in enumerate(cohort.names)}
    return [
        {"a": a["run"], "b": b["run"], "kind": a["kind"], "null": a["null"]}
        | {"likeness": cohort.likeness[place[a["run"]], place[b["run"]]]}
        for a, b in itertools.product(by_kind, by_kind)
    ]


def _groups(
    likeness: np.ndarray,
    null: Null,
    levels: np.ndarray | None = None,
    starts: np.ndarray | None = None,
) -> list[list[int]]:
    """By average linkage. Groups that are no more alike than the null are always apart, and others
    only where the split is clear (Kaufman and Rousseeuw's silhouette). A group that chance could
    make among so many runs is none. Runs at different `levels` of accuracy are always apart.

    Only pairs of runs with different `starts` are evidence for a group. Without that evidence, the
    group falls apart into the runs of each start.
    """
    from scipy.cluster.hierarchy import cut_tree, linkage
    from scipy.spatial.distance import squareform
    from sklearn.metrics import silhouette_score

    distance, count = (1 - likeness).clip(0) * (1 - np.eye(len(likeness))), len(likeness)
    tree = linkage(squareform(distance, checks=False), "average")
    heights, fewest = tree[::-1, 2], 1 + int((tree[:, 2] >= 1 - null.likeness).sum())
    # `heights[k - 2]` joins two of k groups, and `heights[k - 1]` is the widest join within them.
    clear = [k for k in range(fewest + 1, count) if heights[k - 2] - heights[k - 1] >= _APART]
    cuts = {k: cut_tree(tree, k)[:, 0] for k in (fewest, *clear)}
    scores = {
        k: silhouette_score(distance, labels, metric="precomputed") if 1 < k < count else 0
        for k, labels in cuts.items()
    }
    best = max(scores, key=scores.__getitem__)
    labels = cuts[best if scores[best] >= _CLEAR else fewest]
    if levels is not None:
        labels = labels + count * levels
    starts = np.arange(count) if starts is None else starts
    groups = []
    for members in (np.flatnonzero(labels == k).tolist() for k in np.unique(labels)):
        own = np.unique(starts[members])
        if len(own) > 1 and null.is_beaten(_within(likeness, members, starts), len(own), count):
            groups.append(members)
        else:
            groups += [[index for index in members if starts[index] == start] for start in own]
    return sorted(groups, key=len, reverse=True)


def _within(likeness: np.ndarray, members: list[int], starts: np.ndarray) -> float:
    """The mean likeness of the pairs of `members` that have different starts."""
    are_apart = starts[members][:, None] != starts[members]
    return float(likeness[np.ix_(members, members)][are_apart].mean())


def _about_kinds(cohort: Cohort, groups: list[list[int]]) -> str:
    def described(members: list[int]) -> str:
        accuracies = sorted(cohort.accuracies[index] for index in members)
        ends = dict.fromkeys(f"{value:.0%}" for value in (accuracies[0], accuracies[-1]))
        likeness = _within(cohort.likeness, members, cohort.starts)
        return (
            f"{len(members)} runs like {cohort.names[cohort.typical(members)]}, with a mean "
            f"likeness of {likeness:.2f} and {' to '.join(ends)} "
            "of the common inputs right"
        )

    shared, null = [members for members in groups if members[1:]], cohort.null.likeness
    if not shared:
        return f"These runs are no more alike than untrained models are. The null is {null:.2f}."
    count = "is one kind" if len(shared) == 1 else f"are {len(shared)} kinds"
    words = f"There {count} of solution: {'; '.join(map(described, shared))}."
    if lone := len(groups) - len(shared):
        words += f" That leaves {lone} of {len(cohort.names)} runs, each in a group of its own."
    return f"{words} The null is {null:.2f}."


def cells(cohort: Cohort) -> list[Record]:
    from interp.statistics.over_seeds import holm

    cohort.refuse_repeats()
    members: dict[str, list[int]] = {}
    studies = [entrant.series.title.partition("/")[0] for entrant in cohort.entrants]
    for index, entrant in enumerate(cohort.entrants):
        if not entrant.series.labels:
            raise NotApplicable(f"Cells are those of studies, and {entrant.name} is in none.")
        labels = ",".join(f"{k}={v}" for k, v in entrant.series.labels.items() if k != "seed")
        name = f"{studies[index]}/{labels}".rstrip("/") if len(set(studies)) > 1 else labels
        members.setdefault(name, []).append(index)
    if len(members) < 2:
        raise NotApplicable("These runs are all of one cell, so there are no cells to compare.")
    # One seed starts from the same weights in every cell, which would pass for a likeness of cells.
    seeds = np.array([entrant.series.labels.get("seed") for entrant in cohort.entrants])
    is_left_out = seeds[:, None] == seeds
    # A start that every run shares favours no cell, but one that only some share does.
    if not cohort.have_one_start:
        is_left_out |= cohort.starts[:, None] == cohort.starts
    likeness = np.where(is_left_out, np.nan, cohort.likeness)
    null = math.nan if cohort.have_one_start else cohort.null.likeness
    rng, both = np.random.default_rng(cohort.options.seed), [*itertools.combinations(members, 2)]
    found = [_contrast(likeness, members[a], members[b], rng, seeds) for a, b in both]
    corrected = holm([p for *_, p in found])
    if np.isnan(corrected).any():
        cohort.note(
            "Two cells have a test only if one of them has two seeds or more, with "
            "different starts."
        )
    return [
        {"step": cohort.step} | as_record(CellPair(a, b, within, between, null, p, p_holm))
        for (a, b), (within, between, p), p_holm in zip(both, found, corrected, strict=True)
    ]


def _exchanged(signs: np.ndarray, seeds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Random assignments of the runs to two cells, as rows of signs.

    The two runs of a seed that both cells have are not independent, so they stay in opposite cells.
    """
    _, seed_of_run, runs_of_seed = np.unique(seeds, return_inverse=True, return_counts=True)
    exchanged = signs * rng.choice([1, -1], (_PERMUTATIONS, len(runs_of_seed)))[:, seed_of_run]
    is_alone = runs_of_seed[seed_of_run] == 1
    exchanged[:, is_alone] = rng.permuted(np.tile(signs[is_alone], (_PERMUTATIONS, 1)), axis=1)
    return np.asarray(exchanged)


def _contrast(
    likeness: np.ndarray,
    first: list[int],
    second: list[int],
    rng: np.random.Generator,
    seeds: np.ndarray | None = None,
) -> tuple[float, float, float]:
    """The mean likeness within two cells and between them, and the p of their difference."""
    own = likeness[np.ix_(first + second, first + second)]
    values, counts = np.nan_to_num(own), np.isfinite(own).astype(float)
    signs = np.repeat([1.0, -1.0], [len(first), len(second)])
    own_seeds = np.arange(len(signs)) if seeds is None else seeds[first + second]
    signs = np.vstack([signs, _exchanged(signs, own_seeds, rng)])
    # With signs s, (1 + s sᵀ) / 2 marks the pairs within a cell, and (1 - s sᵀ) / 2 the others.
    total, count = (((signs @ matrix) * signs).sum(1) for matrix in (values, counts))
    with np.errstate(invalid="ignore", divide="ignore"):
        within = (values.sum() + total) / (counts.sum() + count)
        between = (values.sum() - total) / (counts.sum() - count)
    apart = within - between
    p = np.mean(~(apart < apart[0] - 1e-12)) if np.isfinite(apart[0]) else np.nan
    return float(within[0]), float(between[0]), float(p)
