"""The views of `align` that compare heads: their matches, the kinds of solution, and cells."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from interp.analysis.rows import as_record
from interp.errors import NotApplicable
from interp.probes.circuits.alignment import UntrainedNull
from interp.probes.seeds.cohort import Cohort
from interp.results import Record
from interp.text.column import Column

_CLEAR = 0.5
"""The least silhouette score at which a split of the runs into groups counts as clear."""
_APART = 0.1
"""The least difference in likeness between joining two groups and joining runs within them."""
_PERMUTATIONS = 1999
_NO_NULL = "Runs that began with the same weights are alike even untrained, so they have no `null`"


@dataclass(frozen=True)
class HeadPair:
    """With the view `heads`, a row compares one head of run `a` with one head of run `b`."""

    head_a: str
    """The head in run `a`. For example, 1.0 is head 0 of layer 1."""
    head_b: str
    """The head in run `b` that it is compared with."""
    similarity: Annotated[float, Column(main=True, sorts=True)]
    """How alike the two heads are in their attention patterns and in the effects of ablating them,
    from -1 to 1.

    It is the mean of those two cosine similarities.
    """
    null: float
    """The 95th percentile of `similarity` between the paired heads of untrained models. A lower
    value could be chance.

    It is undefined for two runs that began with the same weights.
    """
    matched: Annotated[bool | None, Column(claim=True)]
    """Whether the two heads do the same job. They must be `partners`, and their `similarity` must
    exceed `null`.

    It is undefined where `null` is.
    """
    partners: bool
    """Whether the best one-to-one pairing of the two runs' heads puts these two together."""


@dataclass(frozen=True)
class KindOfRun:
    """With the view `kinds`, a row says which cluster of similar solutions one run belongs to."""

    run: str
    """The run's name."""
    kind: int | None
    """The cluster of similar solutions that the run belongs to. Clusters are numbered from 1, the
    largest first.

    It is undefined for runs that resemble only runs with the same initial weights.
    """
    seeds: Annotated[int | None, Column(out_of="runs")]
    """How many of the runs are in this cluster."""
    typical: str
    """The run that is most like the others in this run's cluster."""
    likeness: Annotated[float, Column(main=True)]
    """How similar this run's heads are to those of the `typical` run, once they are matched. 1 is
    identical.

    It is the mean similarity of the matched heads, weighted by how much each head matters.
    """
    null: float
    """The 95th percentile of `likeness` between untrained models. A lower value could be chance."""
    accuracy: float
    """The run's accuracy on the inputs that all the runs are compared on."""
    trained_on: Annotated[int | None, Column(out_of="inputs")]
    """How many of the inputs for the comparison were in this run's training data."""
    runs: Annotated[int, Column(implied_by="likeness")]
    """The number of runs that were compared."""
    inputs: Annotated[int, Column(implied_by="likeness")]
    """The number of inputs on which the runs were compared."""


@dataclass(frozen=True)
class CellPair:
    """With the view `cells`, a row asks whether two combinations of a study's settings lead to
    different solutions."""

    a: str
    """The settings of the first cell. A cell is a study's runs that differ only in their seed."""
    b: str
    """The settings of the second cell."""
    within: float
    """How similar the matched heads of two runs from the same cell are, on average. 1 is identical.
    """
    between: Annotated[float, Column(main=True)]
    """How similar the matched heads of two runs from different cells are, on average. If this is
    below `within`, the settings affect the solution."""
    null: float
    """The 95th percentile of the similarity between untrained models."""
    p: float
    """The p-value for the hypothesis that runs are no more similar within a cell than between the
    two cells, from a permutation test."""
    p_holm: float
    """The p-value after Holm's correction over all pairs of cells."""


def head_pairs(cohort: Cohort) -> list[Record]:
    """Return a row for every two heads of every two runs."""
    rows = []
    names = cohort.signatures[0].names
    for first, second in cohort.pairs():
        has_null = not cohort.share_a_start(first, second)
        null = cohort.null_of_heads(first, second) if has_null else math.nan
        matching = cohort.matching(first, second)
        about = cohort.about(first, second)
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
            f"{share:.0%} of heads have a partner that is more similar than `null`. By chance, at "
            "most 5% would."
        )
    return rows


def kinds(cohort: Cohort) -> list[Record]:
    """Cluster the runs by their likeness, and return a row for each run."""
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
                runs=len(cohort.members),
                inputs=len(cohort.batch),
            )
            rows.append({"step": cohort.members[index].step} | as_record(row))
    said = [_about_kinds(cohort, judged)] if judged else []
    if inherited:
        said.append(
            f"{_NO_NULL}. The kind of solution is therefore undefined for "
            f"{sum(map(len, inherited))} of {len(rows)} runs, which the column `typical` groups."
        )
    cohort.note(" ".join(said))
    return rows


def likenesses(cohort: Cohort, by_kind: list[Record]) -> list[Record]:
    """Return the likeness of every two runs, in the order of the rows of `kinds`, to draw."""
    place = {name: index for index, name in enumerate(cohort.names)}
    return [
        {"a": a["run"], "b": b["run"], "kind": a["kind"], "null": a["null"]}
        | {"likeness": cohort.likeness[place[a["run"]], place[b["run"]]]}
        for a, b in itertools.product(by_kind, by_kind)
    ]


def _groups(
    likeness: np.ndarray,
    null: UntrainedNull,
    levels: np.ndarray | None = None,
    starts: np.ndarray | None = None,
) -> list[list[int]]:
    """Cluster runs by average linkage, and return each group's indices, the largest group first.

    Groups that are no more alike than the null always stay apart. Others are split only where the
    split is clear, by Kaufman and Rousseeuw's silhouette. Runs at different `levels` of accuracy
    are never in one group.

    A group is kept only if it is more alike than chance could make one among this many runs. Only
    pairs of runs with different `starts` count as evidence. Without that evidence, the group falls
    apart into the runs of each start.
    """
    from scipy.cluster.hierarchy import cut_tree, linkage
    from scipy.spatial.distance import squareform
    from sklearn.metrics import silhouette_score

    distance = (1 - likeness).clip(0) * (1 - np.eye(len(likeness)))
    count = len(likeness)
    tree = linkage(squareform(distance, checks=False), "average")
    heights = tree[::-1, 2]
    fewest = 1 + int((tree[:, 2] >= 1 - null.likeness).sum())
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
    """Return the mean likeness of the pairs of `members` that have different starts."""
    are_apart = starts[members][:, None] != starts[members]
    return float(likeness[np.ix_(members, members)][are_apart].mean())


def _about_kinds(cohort: Cohort, groups: list[list[int]]) -> str:
    """Describe the kinds of solution in a note."""

    def described(members: list[int]) -> str:
        accuracies = sorted(cohort.accuracies[index] for index in members)
        ends = dict.fromkeys(f"{value:.0%}" for value in (accuracies[0], accuracies[-1]))
        likeness = _within(cohort.likeness, members, cohort.starts)
        return (
            f"{len(members)} runs, of which {cohort.names[cohort.typical(members)]} is the most "
            f"typical, with a mean likeness of {likeness:.2f} and an accuracy of "
            f"{' to '.join(ends)}"
        )

    shared = [members for members in groups if members[1:]]
    null = f"Two untrained models rarely have a likeness above {cohort.null.likeness:.2f}."
    if not shared:
        return f"These runs are no more alike than untrained models are. {null}"
    count = "is one kind" if len(shared) == 1 else f"are {len(shared)} kinds"
    words = f"There {count} of solution: {'; '.join(map(described, shared))}."
    if lone := len(groups) - len(shared):
        words += f" For {lone} of the {len(cohort.names)} runs, no other run is alike."
    return f"{words} {null}"


def cells(cohort: Cohort) -> list[Record]:
    """Test every two cells for whether runs are more alike within a cell than between them."""
    from interp.statistics.over_seeds import holm

    cohort.refuse_repeats()
    members: dict[str, list[int]] = {}
    studies = [run.series.title.partition("/")[0] for run in cohort.members]
    for index, run in enumerate(cohort.members):
        if not run.series.labels:
            raise NotApplicable(f"Cells are those of studies, and {run.name} is in none.")
        labels = ",".join(f"{k}={v}" for k, v in run.series.labels.items() if k != "seed")
        name = f"{studies[index]}/{labels}".rstrip("/") if len(set(studies)) > 1 else labels
        members.setdefault(name, []).append(index)
    if len(members) < 2:
        raise NotApplicable("These runs are all of one cell, so there are no cells to compare.")
    # A seed starts from the same weights in every cell, which would make the cells look alike.
    seeds = np.array([run.series.labels.get("seed") for run in cohort.members])
    is_left_out = seeds[:, None] == seeds
    # A start that every run shares favours no cell, but one that only some share does.
    if not cohort.have_one_start:
        is_left_out |= cohort.starts[:, None] == cohort.starts
    likeness = np.where(is_left_out, np.nan, cohort.likeness)
    null = math.nan if cohort.have_one_start else cohort.null.likeness
    rng = np.random.default_rng(cohort.options.seed)
    both = [*itertools.combinations(members, 2)]
    found = [_contrast(likeness, members[a], members[b], rng, seeds) for a, b in both]
    corrected = holm([p for *_, p in found])
    if np.isnan(corrected).any():
        cohort.note(
            "`p` is undefined unless one of the two cells has at least two runs with different "
            "initial weights."
        )
    return [
        {"step": cohort.step} | as_record(CellPair(a, b, within, between, null, p, p_holm))
        for (a, b), (within, between, p), p_holm in zip(both, found, corrected, strict=True)
    ]


def _exchanged(signs: np.ndarray, seeds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw random assignments of the runs to two cells, as rows of signs.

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
    """Return the mean likeness within two cells, that between them, and a permutation p-value."""
    own = likeness[np.ix_(first + second, first + second)]
    values = np.nan_to_num(own)
    counts = np.isfinite(own).astype(float)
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
