"""Tests whether a Boolean model's first layer works as the explicit construction does.

In the construction, a head attends evenly to the bits of one term, and so counts them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from interp.errors import NotApplicable
from interp.models.sites import Site
from interp.probes import definitions
from interp.probes.representations.linear import cross_validated
from interp.probes.spectra.walsh import MOST_LISTED, Oracle
from interp.tasks.boolean import term_name
from interp.text.column import Column


@dataclass(frozen=True)
class TermMechanism:
    """With the view `mechanism`, a row says whether the first layer attends to the bits of one
    parity in the target function, and counts them."""

    term: Annotated[str, Column(definitions.TERM)]
    degree: int
    """The number of bits in the parity."""
    head: int
    """The head of the first layer that attends most to the term's bits."""
    position: int
    """The token position from which that head attends most to the term's bits.

    The head and the position are chosen on half of the inputs.
    """
    overlap: Annotated[float, Column(main=True)]
    """How closely the head's attention matches equal attention to exactly the term's bits. 1 is a
    perfect match.

    It is measured on the half of the inputs that did not choose the head.
    """
    uniform: float
    """The `overlap` of a head that attends equally to all positions."""
    count_r2: float
    """The R² of a linear probe that predicts how many of the term's bits are 1, from the first
    attention layer's output at that position."""
    shuffled_r2: float
    """A control for `count_r2` that shows what chance gives. It is the R² of the same linear probe
    after the number of the term's bits that are 1 has been shuffled among the examples."""


def mechanism(oracle: Oracle) -> list[TermMechanism]:
    """Measure attention and counting for each of the target's terms."""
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
