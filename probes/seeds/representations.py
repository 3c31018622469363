"""The views of `align` that need no matching of heads: whole layers, and a group's irreps."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from jaxtyping import Float

from interp.analysis.rows import as_record
from interp.analysis.subject import Subject
from interp.analysis.untrained import untrained_models
from interp.errors import NotApplicable
from interp.models.model import Model
from interp.probes import definitions
from interp.probes.representations.streams import scored_streams
from interp.probes.seeds.cohort import Cohort
from interp.probes.seeds.per_run import OnCommonInputs
from interp.probes.spectra.spectrum import Spectrum
from interp.results import Record
from interp.tasks.data import Batch
from interp.text.column import Column

_UNTRAINED = 4


@dataclass(frozen=True)
class LayerPair:
    """With the view `layers`, a row compares one layer of run `a` with one layer of run `b`."""

    layer_a: str
    """Where the residual stream of run `a` is read: after the embedding (`embed`), or after a block
    (`L0` for the first)."""
    layer_b: str
    """Where the residual stream of run `b` is read."""
    cka: Annotated[float, Column(main=True)]
    """How similar the two residual streams are, from 0 to 1, by linear centred kernel alignment
    (CKA).

    The streams are read at the positions where answers are predicted.
    """
    untrained: float
    """A control: the `cka` with untrained models in place of run `b`. This much comes from merely
    having the same inputs.

    It is undefined for two runs that began with the same weights.
    """


@dataclass(frozen=True)
class KeyIrrep:
    """With the view `irreps`, a row says how many runs use one irreducible representation (irrep)
    of the group."""

    irrep: Annotated[int | str, Column(definitions.IRREP)]
    dim: int
    """The dimension of the irreducible representation."""
    key: Annotated[int, Column(main=True, out_of="seeds")]
    """How many of the runs use this irrep in their solution."""
    seeds: int
    """The number of runs whose solution uses any irrep."""
    share: float
    """The share of the runs that use this irrep, among those that use any."""
    low: float
    """The lower end of the 95% interval of `share`."""
    high: float
    """The upper end of the 95% interval of `share`."""
    chance: float
    """The `share` to expect if each run picked its irreps at random."""
    p: float
    """The two-sided p-value for the hypothesis that runs pick this irrep only as often as chance
    would."""
    p_holm: float
    """The p-value after Holm's correction over all irreps."""


def _streams(model: Model, batch: Batch) -> dict[str, Float[np.ndarray, "answer width"]]:
    """Return each layer's stream, centred and scaled so that CKA is the squared norm of a product.

    A layer that is the same on all inputs is left out.
    """
    found = {}
    for name, stream in scored_streams(model, batch).items():
        x = stream[batch.counted].double().numpy()
        if np.isfinite(x).all() and x.std(0).max() > 1e-6 * np.abs(x).max():
            left, sizes, _ = np.linalg.svd(x - x.mean(0), full_matrices=False)
            found[name] = (left * sizes / (sizes**4).sum() ** 0.25).astype(np.float32)
    return found


def _cka(first: np.ndarray, second: np.ndarray) -> float:
    """Return the linear CKA (Kornblith et al., arXiv:1905.00414) of two results of `_streams`."""
    return min(1.0, float(np.square(first.T @ second, dtype=float).sum()))


class LayerStreams(OnCommonInputs):
    """Return one row, with a model's residual streams by layer, ready for CKA."""

    def measure(self, subject: Subject) -> list[Record]:
        return [_streams(subject.checkpoint.model, self.batch)]


class UntrainedStreams(OnCommonInputs):
    """Return a row of residual streams for each of several untrained models like the subject's."""

    seed: int

    def measure(self, subject: Subject) -> list[Record]:
        models = untrained_models(subject.checkpoint.model, _UNTRAINED, self.seed)
        return [_streams(model, self.batch) for model in models]


def layers(cohort: Cohort) -> list[Record]:
    """Return a row for every two layers of every two runs."""
    each = cohort.describe(LayerStreams(batch=cohort.batch))
    untrained_of_runs = cohort.of_untrained(
        UntrainedStreams(batch=cohort.batch, seed=cohort.options.seed)
    )
    starts = cohort.untrained_kinds
    fresh = dict(zip(starts, untrained_of_runs, strict=True))
    rows = []

    @functools.cache
    def baseline(run: int, ours: str, start: str, theirs: str) -> float:
        values = [_cka(each[run][ours], one[theirs]) for one in fresh[start] if theirs in one]
        return float(np.mean(values)) if values else np.nan

    for first, second in cohort.pairs():
        for ours, theirs in itertools.product(each[first], each[second]):
            cka = _cka(each[first][ours], each[second][theirs])
            has_null = not cohort.share_a_start(first, second)
            untrained = baseline(first, ours, starts[second], theirs) if has_null else np.nan
            row = LayerPair(ours, theirs, cka, untrained)
            rows.append(cohort.about(first, second) | as_record(row))
    if not rows:
        raise NotApplicable("CKA is undefined: no two runs have layers that vary on these inputs.")
    return rows


def irreps(cohort: Cohort) -> list[Record]:
    """Return a row for each irrep, with the number of runs in which it is key."""
    from interp.statistics.over_seeds import holm

    cohort.refuse_repeats()
    tables = set()
    for run in cohort.members:
        data = cohort.subject(run).dataset
        if data is None or "table" not in data.extras:
            raise NotApplicable(f"Irreps need runs of the group task, and {run.name} is none.")
        tables.add(hash(data.extras["table"].numpy().tobytes()))
    if len(tables) > 1:
        raise NotApplicable("These runs are of different groups; choose some with --cell.")
    keys = []
    before = dict(cohort.notes)
    for rows in cohort.measure([Spectrum(view="irreps")] * len(cohort.members)):
        # The trivial irrep comes first, and can't be key.
        named = {(row["irrep"], row["dim"]): row["key"] for row in rows}
        named.pop(next(iter(named)))
        keys += [list(named.values())] if any(named.values()) else []
    cohort.notes = before
    cohort.note("Key irreps are those of each run's last checkpoint that generalises.")
    if not keys:
        raise NotApplicable("None of these runs has key irreps; they appear as a model groks.")
    if lacking := len(cohort.members) - len(keys):
        cohort.note(
            f"{lacking} of {len(cohort.members)} runs have no key irreps, and are left out."
        )
    chances = np.mean(keys, axis=1)
    counts = np.sum(keys, axis=0).tolist()
    seeds = len(keys)
    distribution = np.ones(1)
    for chance in chances:
        distribution = np.convolve(distribution, [1 - chance, chance])
    p = [
        min(1.0, 2 * min(sum(distribution[: count + 1]), sum(distribution[count:])))
        for count in counts
    ]
    if not cohort.are_independent:
        p = [np.nan] * len(counts)
    return [
        {"step": cohort.step}
        | as_record(
            KeyIrrep(*irrep, count, seeds, *cohort.rate(count, seeds), chances.mean(), *tests)
        )
        for irrep, count, *tests in zip(named, counts, p, holm(p), strict=True)
    ]
