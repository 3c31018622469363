"""Two PAC-Bayes bounds on the loss of a model under Gaussian weight noise."""

from __future__ import annotations

import itertools
import math
from statistics import fmean

import numpy as np
import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from interp.charts.views import View
from interp.errors import NotApplicable
from interp.models.network import Network
from interp.models.weights import flatten, views
from interp.probes.base import Probe
from interp.probes.subject import Subject
from interp.probes.weights.sharpness import mean_loss, noise_like, rise_under_noise, subsets
from interp.results import Record
from interp.runs.run import Run
from interp.tasks.data import Batch
from interp.tasks.scoring import correct, losses

SIGMAS = np.geomspace(1e-4, 1, 25)
"""Fixed before any data is seen: the certificate's union bound is over these."""
_BATCH = 32


def complexity(
    sigma: np.ndarray, squared_norm: float, examples: int, subgaussian: float, delta: float
) -> np.ndarray:
    """The last term of Lintilhac and Shaikh's bound (arXiv:2605.20988)."""
    information = squared_norm / (2 * sigma**2) + math.log(1 / delta)
    return np.asarray(2 * np.sqrt(subgaussian**2 / (2 * examples) * information))


def paper_bound(
    sharpness: float,
    squared_norm: float,
    examples: int,
    subgaussian: float = 0.01,
    delta: float = 0.05,
) -> tuple[float, float]:
    """The best σ and its bound, for a model that fits exactly and whose loss is quadratic."""
    sigmas = np.geomspace(1e-6, 10, 200_001)
    bounds = sigmas**2 * sharpness + complexity(sigmas, squared_norm, examples, subgaussian, delta)
    return float(sigmas[bounds.argmin()]), float(bounds.min())


def assumed_bound(
    network: Network,
    train: Batch,
    rng: np.random.Generator,
    subgaussian: float = 0.01,
    delta: float = 0.05,
) -> Record:
    """The paper's bound for a real model.

    σ²(G + P(σ)) is the rise of the loss under noise, so that is what is measured. Where the loss is
    quadratic it is half of σ² times the Hessian's trace.
    """
    flat = flatten(network.spec, network.weights)
    squared_norm, fitted = (
        float(flat.cpu().double().square().sum()),
        mean_loss(network, train, flat),
    )
    rest = complexity(SIGMAS, squared_norm, len(train), subgaussian, delta)
    best = (math.inf, math.nan)
    for sigma, term in zip(SIGMAS, rest, strict=True):
        samples = itertools.islice(subsets(train, 64, rng), 16)
        rise = max(fmean(rise_under_noise(network, few, sigma, rng) for few in samples), 0)
        if not rise < best[0]:
            break
        best = min(best, (rise + term, sigma))
    bound = {"paper_bound": fitted + best[0], "paper_sigma": best[1]}
    return {"train_loss": fitted, "squared_norm": squared_norm, "subgaussian": subgaussian} | bound


def kl_inverse(mean: float, budget: float) -> float:
    """The largest p with kl(mean ‖ p) at most `budget`, for Bernoulli distributions."""
    from scipy.optimize import brentq
    from scipy.special import rel_entr

    def excess(p: float) -> float:
        return float(rel_entr(mean, p) + rel_entr(1 - mean, 1 - p)) - budget

    top = 1 - 1e-12
    return 1.0 if mean >= top or excess(top) <= 0 else float(brentq(excess, mean, top))


def certificate(mean: float, draws: int, divergence: float, examples: int, delta: float) -> float:
    """PAC-Bayes-kl. Half of `delta` covers the Monte Carlo `mean`, half the sample at every σ."""
    empirical = kl_inverse(mean, math.log(2 / delta) / draws)
    confidence = math.log(2 * math.sqrt(examples) * len(SIGMAS) / (delta / 2))
    return kl_inverse(empirical, (divergence + confidence) / examples)


def bounded_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """In [0, 1]: the squared error cut off at 1, or whether the class is wrong."""
    if targets.is_floating_point():
        return losses(logits, targets).nan_to_num(1).clamp(max=1)
    return 1 - correct(logits, targets)


class Bound(Probe):
    """The paper's bound, with its assumed sub-Gaussian constant, and a certificate without one.

    Both are about the model under weight noise, on the training distribution. The `paper_*` columns
    are on the task's own loss; the certificate and the `bounded_*` columns are on a loss in [0, 1].
    A bound is `vacuous` unless it beats the best constant prediction.
    """

    name = "bound"
    delta: float = Field(default=0.05, gt=0, lt=1)
    subgaussian: float = Field(default=0.01, gt=0)
    draws: int = Field(default=2000, ge=1, le=10**6)
    seed: int = Field(default=0, ge=0)

    def measure(self, subject: Subject) -> list[Record]:
        run, data = subject.run, subject.dataset
        if run is None or data is None or "train" not in data.splits:
            raise NotApplicable("A bound needs a run whose training examples are known.")
        train, test = data.splits["train"], subject.held_out(typical=True)
        if train.groups is not None:
            subject.note(
                "The bounds hold on the training distribution, and the test split has another."
            )
        network, rng = subject.network, np.random.default_rng(self.seed)
        flat = flatten(network.spec, network.weights)
        row: Record = {"train_loss": None, "test_loss": mean_loss(network, test, flat)}
        row |= assumed_bound(network, train, rng, self.subgaussian, self.delta)
        own, bounded = _constant_losses(test, network.spec.outputs)
        row |= {"constant_loss": own, "paper_vacuous": not row["paper_bound"] < own}
        if row["paper_bound"] < row["test_loss"]:
            subject.note(
                "The paper's bound is under the test loss: its assumed constant is too small here."
            )
        if not _has_prior(run):
            subject.note(
                "The certificate is undefined: it needs first weights that never saw the data, "
                "which is known only of a run that interp trained from fresh ones."
            )
            return [row | {"certificate": None, "vacuous": None}]
        distance = float((flat.cpu() - flatten(run.spec, run.weights(0))).double().norm())
        row |= self._certificate(network, train, distance, rng)
        measured = _gibbs_loss(network, test, row["sigma"], min(self.draws, 200), rng)
        row |= {"bounded_test_loss": measured, "bounded_constant_loss": bounded}
        if row["certificate"] < measured:
            subject.note(
                "The certificate is under the loss on the test split. It covers the distribution "
                "that the training examples came from, they included, if they were independent."
            )
        return [row | {"vacuous": not row["certificate"] < bounded}]

    def _certificate(
        self, network: Network, train: Batch, distance: float, rng: np.random.Generator
    ) -> Record:
        def bound(sigma: float, draws: int) -> float:
            mean = _gibbs_loss(network, train, sigma, draws, rng)
            return certificate(
                mean, self.draws, distance**2 / (2 * sigma**2), len(train), self.delta
            )

        # A cheap trial picks σ, and fresh draws then certify it. Ties go to the largest σ.
        sigma = min(SIGMAS[::-1], key=lambda trial: bound(trial, min(self.draws, 16)))
        return {
            "sigma": sigma,
            "kl": distance**2 / (2 * sigma**2),
            "certificate": bound(sigma, self.draws),
        }

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        label = "the paper's bound (dashed: test loss)"
        paper = View("paper_bound", label, (), reference="test_loss", log=True)
        if rows[0]["certificate"] is None:
            return (paper,)
        label = "certificate (dashed: best constant)"
        return paper, View("certificate", label, (), reference="bounded_constant_loss")


def _has_prior(run: Run) -> bool:
    """Only weights that we drew or built are known to owe nothing to the training examples."""
    is_ours = "engine" in run.record or run.status == "constructed"
    return is_ours and run.steps[0] == 0 and not run.lineage


@torch.no_grad()
def _gibbs_loss(
    network: Network, batch: Batch, sigma: float, draws: int, rng: np.random.Generator
) -> float:
    """The mean of independent draws in [0, 1], each of fresh noise on a few random examples."""
    flat, total = flatten(network.spec, network.weights), 0.0
    for _ in range(draws):
        noisy = Network(network.spec, views(network.spec, flat + sigma * noise_like(flat, rng)))
        few = batch[torch.from_numpy(rng.integers(len(batch), size=_BATCH))]
        total += float(bounded_losses(noisy.predict(few.inputs, few.positions), few.targets).mean())
    return total / draws


def _constant_losses(batch: Batch, outputs: int) -> tuple[float, float]:
    """The best constant prediction's loss: the task's own, and the bounded one."""
    targets: Float[Tensor, " target"] = batch.targets.flatten()
    if not targets.is_floating_point():
        shares = torch.bincount(targets, minlength=outputs) / len(targets)
        return float(torch.special.entr(shares).sum()), 1 - float(shares.max())
    constants = torch.linspace(float(targets.min()), float(targets.max()), 401)
    bounded = min(
        float((targets - constant).square().clamp(max=1).mean()) for constant in constants
    )
    return float(targets.var(correction=0)), bounded
