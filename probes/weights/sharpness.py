"""`interp sharpness`: measures the curvature of the loss around a model's weights."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from interp import limits
from interp.analysis.options import MostExamples, Seed, Split
from interp.analysis.own_data import OwnData
from interp.analysis.probe import Probe
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.models.network import Network
from interp.probes.weights.gradients import loss_shares
from interp.results import Record
from interp.tasks.data import Batch
from interp.text.column import Column

FEWEST_DRAWS = 16
"""With fewer draws than this, the trace is often over two standard errors from the truth."""


@dataclass(frozen=True)
class Curvature:
    """How sharp the loss is around one checkpoint."""

    split: str
    """The split of the data whose loss is measured."""
    loss: float
    """The loss of the checkpoint, with no noise on its weights."""
    trace: Annotated[float, Column(main=True)]
    """The trace of the Hessian of the loss, by Hutchinson's estimator. A larger trace means a
    sharper minimum."""
    trace_error: float
    """The standard error of `trace`."""
    top_eigenvalue: float | None
    """The largest eigenvalue of the Hessian of the loss, on the whole split."""
    noisy_loss: float
    """The mean loss when Gaussian noise with the standard deviation --sigma is added to every
    weight."""
    noisy_error: float
    """The standard error of `noisy_loss`."""
    norm: float
    """The L2 norm of all the model's parameters."""


class Sharpness(OwnData, Probe):
    """Measure how sharply the loss rises around the model's weights.

    By default the loss is the training loss. Each of the --draws has its own random direction and
    its own sample of examples, so the standard errors cover both kinds of sampling.
    """

    name = "sharpness"
    split: Split = None
    examples: MostExamples = 1024
    """How many examples to sample for each of the --draws."""
    draws: int = Field(default=32, ge=2, le=100_000)
    """The number of random directions from which the trace and the noisy loss are estimated."""
    sigma: float = Field(default=0.01, gt=0)
    """The standard deviation of the Gaussian noise that is added to every weight for `noisy_loss`.
    """
    eigenvalue: bool = True
    """Whether to compute the Hessian's largest eigenvalue, which takes about 20 passes over the
    whole split."""
    seed: Seed = 0

    def measure(self, subject: Subject) -> list[Curvature]:
        splits = subject.splits(self, self.split)
        split = "train" if "train" in splits else next(iter(splits))
        batch = splits[split]
        check_sampling("--draws", self.draws, self.examples, batch)
        network = subject.network_for(batch)
        flat = network.flat_parameters()
        rng = np.random.default_rng(self.seed)
        traces = []
        rises = []
        samples = subsets(batch, self.examples or len(batch), rng)
        for sample in itertools.islice(samples, self.draws):
            signs = rng.choice([-1.0, 1.0], len(flat))
            traces.append(signs @ hessian_product(network, sample)(signs))
            rises.append(rise_under_noise(network, sample, self.sigma, rng))
        top = None
        if self.eigenvalue:
            top = _top_eigenvalue(hessian_product(network, batch), len(flat), rng)
        if self.draws < FEWEST_DRAWS:
            subject.note(f"With under {FEWEST_DRAWS} draws, standard errors are themselves rough.")
        loss = mean_loss(network, batch, flat)
        trace = float(np.mean(traces))
        noisy_loss = loss + float(np.mean(rises))
        norm = float(flat.cpu().double().norm())
        return [Curvature(split, loss, trace, _error(traces), top, noisy_loss, _error(rises), norm)]

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        labels = {"trace": "trace of the Hessian", "top_eigenvalue": "top eigenvalue"}
        labels |= {
            "noisy_loss": f"loss under noise of {self.sigma:g}",
            "norm": "norm of the weights",
        }
        shown = [key for key in labels if rows[0][key] is not None]
        return tuple(View(key, labels[key], ()) for key in shown)


def check_sampling(what: str, draws: int, examples: int | None, batch: Batch) -> None:
    """Refuse a number of draws times examples that would take too long. `what` names the draws."""
    size = min(examples or len(batch), len(batch))
    limits.check(f"{what} times --examples", draws * size, limits.SAMPLED_EXAMPLES)


@torch.no_grad()
def mean_loss(network: Network, batch: Batch, flat: Float[Tensor, " parameter"]) -> float:
    """Return the batch's mean loss with the network's parameters set to `flat`."""
    return sum(float(share) for share in loss_shares(network, batch, flat))


def noise_like(flat: Tensor, rng: np.random.Generator) -> Tensor:
    """Draw standard normal noise with the shape, type and device of `flat`."""
    return torch.from_numpy(rng.standard_normal(len(flat), dtype=np.float32)).to(flat)


def subsets(batch: Batch, size: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Yield random minibatches of about `size` for ever, each example once in each epoch."""
    while True:
        order = torch.from_numpy(rng.permutation(len(batch)))
        parts = math.ceil(len(batch) / size)
        yield from (batch[order[part::parts]] for part in range(parts))


def rise_under_noise(
    network: Network, batch: Batch, sigma: float, rng: np.random.Generator
) -> float:
    """Return how far one draw of weight noise raises the loss.

    The draw is averaged with its negative, which cancels the first-order term.
    """
    flat = network.flat_parameters()
    noise = sigma * noise_like(flat, rng)
    above, below, here = (mean_loss(network, batch, flat + sign * noise) for sign in (1, -1, 0))
    return (above + below) / 2 - here


def _error(draws: list[float]) -> float:
    return float(np.std(draws, ddof=1) / math.sqrt(len(draws)))


def hessian_product(network: Network, batch: Batch) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that multiplies a vector by the loss's exact Hessian."""
    flat = network.flat_parameters().requires_grad_()

    @torch.enable_grad()
    def product(direction: np.ndarray) -> np.ndarray:
        along = torch.from_numpy(direction.ravel()).to(flat)
        total = torch.zeros_like(flat)
        for share in loss_shares(network, batch, flat):
            (gradient,) = torch.autograd.grad(share, flat, create_graph=True)
            total += torch.autograd.grad(gradient @ along, flat)[0]
        return total.cpu().double().numpy()

    return product


def _top_eigenvalue(
    hessian: Callable[[np.ndarray], np.ndarray], size: int, rng: np.random.Generator
) -> float:
    """Find the largest eigenvalue by Lanczos iteration, or return NaN if that doesn't converge."""
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

    operator = LinearOperator((size, size), hessian, dtype=float)
    try:
        options = {"which": "LA", "tol": 1e-3, "ncv": min(size, 12), "maxiter": 50}
        return float(eigsh(operator, 1, v0=rng.normal(size=size), **options)[0][0])
    except ArpackError:
        return np.nan
