"""How sharp the loss is around a model's weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from interp.charts.views import View
from interp.models.network import Network
from interp.models.weights import flatten
from interp.probes.base import Probe
from interp.probes.gradients import loss_shares
from interp.probes.subject import Subject
from interp.results import Record
from interp.tasks.data import Batch


class Sharpness(Probe):
    """The Hessian's trace and top eigenvalue, the loss under weight noise, and the norm.

    The trace is Hutchinson's estimate, with its standard error over `draws` directions. By default
    the loss is the training loss.
    """

    name = "sharpness"
    data: Any = None
    split: str | None = None
    examples: int | None = Field(default=1024, ge=1)
    draws: int = Field(default=32, ge=2, le=100_000)
    sigma: float = Field(default=0.01, gt=0)
    """The standard deviation of the noise on every weight."""
    eigenvalue: bool = True
    """Whether to find it: that costs about as much as the trace."""
    seed: int = Field(default=0, ge=0)

    def measure(self, subject: Subject) -> list[Record]:
        splits = subject.splits(self.data, self.split)
        split = "train" if "train" in splits else next(iter(splits))
        network, batch = subject.network, splits[split][: self.examples]
        flat, rng = flatten(network.spec, network.weights), np.random.default_rng(self.seed)
        hessian = hessian_product(network, batch)
        signs = (rng.choice([-1.0, 1.0], len(flat)) for _ in range(self.draws))
        traces = np.array([direction @ hessian(direction) for direction in signs])
        noisy = noisy_losses(network, batch, self.sigma, self.draws, rng)
        top = _top_eigenvalue(hessian, len(flat), rng) if self.eigenvalue else None
        root = np.sqrt(self.draws)
        row: Record = {"split": split, "loss": mean_loss(network, batch, flat)}
        row |= {"trace": traces.mean(), "trace_error": traces.std(ddof=1) / root}
        row |= {"top_eigenvalue": top}
        row |= {"noisy_loss": noisy.mean(), "noisy_error": noisy.std(ddof=1) / root}
        return [row | {"norm": float(flat.double().norm())}]

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        labels = {"trace": "trace of the Hessian", "top_eigenvalue": "top eigenvalue"}
        labels |= {
            "noisy_loss": f"loss under noise of {self.sigma:g}",
            "norm": "norm of the weights",
        }
        shown = [key for key in labels if rows[0][key] is not None]
        return tuple(View(key, labels[key], ()) for key in shown)


@torch.no_grad()
def mean_loss(network: Network, batch: Batch, flat: Float[Tensor, " parameter"]) -> float:
    return sum(float(share) for share in loss_shares(network, batch, flat))


def noise_like(flat: Tensor, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rng.standard_normal(len(flat), dtype=np.float32)).to(flat)


def noisy_losses(
    network: Network, batch: Batch, sigma: float, draws: int, rng: np.random.Generator
) -> Float[np.ndarray, " draw"]:
    """Each draw averages a noise with its negative, which cancels the gradient's term."""
    flat = flatten(network.spec, network.weights)
    noises = (sigma * noise_like(flat, rng) for _ in range(draws))
    return np.array(
        [sum(mean_loss(network, batch, flat + s * e) for s in (1, -1)) / 2 for e in noises]
    )


def hessian_product(network: Network, batch: Batch) -> Callable[[np.ndarray], np.ndarray]:
    """v to H v, exactly, by differentiating twice."""
    flat = flatten(network.spec, network.weights).requires_grad_()

    @torch.enable_grad()
    def product(direction: np.ndarray) -> np.ndarray:
        along, total = torch.from_numpy(direction.ravel()).to(flat), torch.zeros_like(flat)
        for share in loss_shares(network, batch, flat):
            (gradient,) = torch.autograd.grad(share, flat, create_graph=True)
            total += torch.autograd.grad(gradient @ along, flat)[0]
        return total.double().cpu().numpy()

    return product


def _top_eigenvalue(
    hessian: Callable[[np.ndarray], np.ndarray], size: int, rng: np.random.Generator
) -> float:
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

    operator = LinearOperator((size, size), hessian, dtype=float)
    try:
        options = {"which": "LA", "tol": 1e-3, "ncv": min(size, 12), "maxiter": 50}
        return float(eigsh(operator, 1, v0=rng.normal(size=size), **options)[0][0])
    except ArpackError:
        return np.nan
