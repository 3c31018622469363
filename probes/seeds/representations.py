"""`align`'s views that need no matching of heads: whole layers, and a group's irreps."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from interp.analysis.rows import as_record
from interp.analysis.subject import Subject
from interp.analysis.untrained import untrained_models
from interp.errors import NotApplicable
from interp.models.model import Model
from interp.probes.representations.streams import scored_streams
from interp.probes.seeds.cohort import Cohort
from interp.probes.seeds.per_run import OnCommonInputs
from interp.probes.spectra.spectrum import Spectrum
from interp.results import Record
from interp.tasks.data import Batch

_UNTRAINED = 4


@dataclass(frozen=True)
class LayerPair:
    layer_a: str
    layer_b: str
    cka: float
    """With the view `layers`: the linear CKA of the two streams, at the scored positions."""
    untrained: float
    """That of `a`'s stream with `layer_b` of untrained models: what shared inputs give. It is
    undefined for two runs that began with the same weights."""


@dataclass(frozen=True)
class KeyIrrep:
    irrep: int | str
    dim: int
    key: int
    """With the view `irreps`: in how many of the `seeds` it is key."""
    seeds: int
    share: float
    low: float
    high: float
    chance: float
    """That share if each run chose as many irreps as it has, with none favoured."""
    p: float
    p_holm: float


def _streams(model: Model, batch: Batch) -> dict[str, Float[np.ndarray, "answer width"]]:
    """Centred and scaled, so that CKA is the squared norm of a product. Constants are left out."""
    found = {}
    for name, stream in scored_streams(model, batch).items():
        x = stream[batch.counted].double().numpy()
        if np.isfinite(x).all() and x.std(0).max() > 1e-6 * np.abs(x).max():
            left, sizes, _ = np.linalg.svd(x - x.mean(0), full_matrices=False)
            found[name] = (left * sizes / (sizes**4).sum() ** 0.25).astype(np.float32)
    return found


def _cka(first: np.ndarray, second: np.ndarray) -> float:
    """Kornblith et al., arXiv:1905.00414."""
    return min(1.0, float(np.square(first.T @ second, dtype=float).sum()))


class LayerStreams(OnCommonInputs):
    """Return one row, with a model's residual streams by layer, ready for CKA."""

    def measure(self, subject: Subject) -> list[Record]:
        return [_streams(subject.checkpoint.model, self.batch)]


class UntrainedStreams(OnCommonInputs):
    """Return such a row for each of several untrained models with a model's shape and clamps."""

    seed: int

    def measure(self, subject: Subject) -> list[Record]:
        models = untrained_models(subject.checkpoint.model, _UNTRAINED, self.seed)
        return [_streams(model, self.batch) for model in models]


def layers(cohort: Cohort) -> list[Record]:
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
    from interp.statistics.over_seeds import holm

    cohort.refuse_repeats()
    tables = set()
    for entrant in cohort.entrants:
        data = cohort.subject(entrant).dataset
        if data is None or "table" not in data.extras:
            raise NotApplicable(f"Irreps need runs of the group task, and {entrant.name} is none.")
        tables.add(hash(data.extras["table"].numpy().tobytes()))
    if len(tables) > 1:
        raise NotApplicable("These runs are of different groups; choose some with --cell.")
    keys, before = [], dict(cohort.notes)
    for rows in cohort.measure([Spectrum(view="irreps")] * len(cohort.entrants)):
        # The trivial irrep comes first, and can't be key.
        named = {(row["irrep"], row["dim"]): row["key"] for row in rows}
        named.pop(next(iter(named)))
        keys += [list(named.values())] if any(named.values()) else []
    cohort.notes = before
    cohort.note("Key irreps are those of each run's last checkpoint that generalises.")
    if not keys:
        raise NotApplicable("None of these runs has key irreps; they appear as a model groks.")
    if lacking := len(cohort.entrants) - len(keys):
        cohort.note(f"Left out for want of key irreps: {lacking} of {len(cohort.entrants)} runs.")
    chances, counts, seeds = np.mean(keys, axis=1), np.sum(keys, axis=0).tolist(), len(keys)
    law = np.ones(1)
    for chance in chances:
        law = np.convolve(law, [1 - chance, chance])
    p = [min(1.0, 2 * min(sum(law[: count + 1]), sum(law[count:]))) for count in counts]
    if not cohort.are_independent:
        p = [np.nan] * len(counts)
    return [
        {"step": cohort.step}
        | as_record(
            KeyIrrep(*irrep, count, seeds, *cohort.rate(count, seeds), chances.mean(), *tests)
        )
        for irrep, count, *tests in zip(named, counts, p, holm(p), strict=True)
    ]
