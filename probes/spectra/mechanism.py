"""Whether a Boolean model's first layer attends to a term's bits and counts them, as if built."""

from __future__ import annotations

from dataclasses import dataclass

from interp.errors import NotApplicable
from interp.models.sites import Site
from interp.probes.representations.linear import cross_validated
from interp.probes.spectra.walsh import MOST_LISTED, Oracle
from interp.tasks.boolean import term_name


@dataclass(frozen=True)
class TermMechanism:
    term: str
    degree: int
    head: int
    position: int
    """With `head`, what attends most to the term. They are chosen on half of the inputs."""
    overlap: float
    """On the other half: between that attention, and equal weight on the term's bits."""
    uniform: float
    count_r2: float
    """A linear probe for the count of the term's bits, on what attention writes there."""
    shuffled_r2: float


def mechanism(oracle: Oracle) -> list[TermMechanism]:
    if not oracle.subject.shape.heads:
        raise NotApplicable(
            "This model is an MLP: it has no attention to compare with the construction."
        )
    batch = oracle.data.splits[oracle.data.goal][:512]
    sites = [Site("pattern", 0), Site("attn", 0)]
    trace = oracle.subject.checkpoint.model.run(batch, keep=sites)
    pattern, written = (trace[site].cpu() for site in sites)
    halves = pattern[::2].mean(0), pattern[len(batch) > 1 :: 2].mean(0)
    rows = []
    for subset in [subset for subset in oracle.target if subset][:MOST_LISTED]:
        degree = len(subset)
        choosing, scoring = (
            half[..., list(subset)].clamp(max=1 / degree).sum(-1) for half in halves
        )
        head, position = divmod(int(choosing.argmax()), choosing.shape[1])
        count = batch.inputs[:, list(subset)].sum(1).double().numpy()
        read = cross_validated(written[:, position].numpy(), count, oracle.seed)
        attention = (head, position, float(scoring[head, position]), degree / batch.length)
        rows.append(TermMechanism(term_name(subset), degree, *attention, read.score, read.shuffled))
    return rows
