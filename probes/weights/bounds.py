"""`interp bound`: two PAC-Bayes bounds on the loss of a model under Gaussian weight noise."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Annotated, Any

import numpy as np
import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from interp.analysis.options import Seed
from interp.analysis.probe import Probe
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.errors import NotApplicable
from interp.models.network import Network
from interp.probes.weights.pac_bayes import SIGMAS, certificate, complexity
from interp.probes.weights.sharpness import mean_loss, noise_like, rise_under_noise, subsets
from interp.results import Record
from interp.runs.prior import in_prior
from interp.runs.series import Series
from interp.tasks.data import Batch
from interp.tasks.scoring import accuracy, loss, over_scored
from interp.text.column import Column

_BATCH = 32


@dataclass(frozen=True)
class PaperBound:
    """Lintilhac and Shaikh's bound (arXiv:2605.20988), with what goes into it."""

    train_loss: float
    """The model's loss on the training examples."""
    squared_norm: float
    """The squared L2 norm of all the model's parameters."""
    subgaussian: float
    """The sub-Gaussian constant of the loss that `paper_bound` assumes, and does not check."""
    paper_bound: float
    """Lintilhac and Shaikh's PAC-Bayes upper bound on the test loss of the model with Gaussian
    noise on its weights."""
    paper_sigma: float
    """The standard deviation of weight noise that makes `paper_bound` smallest."""


@dataclass(frozen=True)
class LossBounds:
    """Both bounds for one checkpoint, beside the losses that they should be compared with."""

    paper: PaperBound
    test_loss: float
    """The model's loss on held-out examples."""
    constant_loss: float
    """The test loss of the best prediction that ignores the input."""
    paper_vacuous: bool
    """Whether `paper_bound` is uninformative, because it is no lower than `constant_loss`."""
    sigma: float | None = None
    """The standard deviation of the Gaussian weight noise for which `certificate` holds."""
    kl: float | None = None
    """The KL divergence between the distribution of the noisy weights and the PAC-Bayes prior."""
    certificate: Annotated[float | None, Column(main=True)] = None
    """A PAC-Bayes upper bound on the test error rate of the model with noise on its weights. It
    assumes no unknown constant.

    In a regression, it bounds the squared error, cut off at 1.
    """
    bounded_test_loss: float | None = None
    """The measured test error of the model with noise on its weights, to compare with
    `certificate`."""
    bounded_constant_loss: float | None = None
    """The test error of the best prediction that ignores the input, to compare with `certificate`.
    """
    vacuous: bool | None = None
    """Whether `certificate` is uninformative, because it is no lower than `bounded_constant_loss`.
    """
    prior_step: int | None = None
    """The training step whose weights are the centre of the PAC-Bayes prior. It is 0 unless
    train.prior_steps was set."""
    certified_examples: int | None = None
    """The number of training examples from which `certificate` is computed. They are those that the
    prior was never trained on."""


def assumed_bound(
    network: Network,
    train: Batch,
    rng: np.random.Generator,
    subgaussian: float = 0.01,
    delta: float = 0.05,
) -> PaperBound:
    """Compute Lintilhac and Shaikh's bound for a model, with an assumed sub-Gaussian constant.

    The paper's term σ²(G + P(σ)) is the rise of the loss under noise, so that rise is measured
    directly. Where the loss is quadratic, it is half of σ² times the Hessian's trace.
    """
    flat = network.flat_parameters()
    squared_norm = float(flat.cpu().double().square().sum())
    fitted = mean_loss(network, train, flat)
    rest = complexity(SIGMAS, squared_norm, len(train), subgaussian, delta)
    best = (math.inf, math.nan)
    for sigma, term in zip(SIGMAS, rest, strict=True):
        samples = itertools.islice(subsets(train, 64, rng), 16)
        rise = max(fmean(rise_under_noise(network, few, sigma, rng) for few in samples), 0)
        if not rise < best[0]:
            break
        best = min(best, (rise + term, sigma))
    return PaperBound(fitted, squared_norm, subgaussian, fitted + best[0], best[1])


def bounded_losses(logits: Tensor, batch: Batch) -> Float[Tensor, " example"]:
    """Return each example's loss in [0, 1]: the squared error cut off at 1, or 1 for a wrong
    answer.
    """
    if batch.targets.is_floating_point():
        return loss(logits, batch).nan_to_num(1).clamp(max=1)
    return 1 - accuracy(logits, batch)


class Bound(Probe):
    """Compute two PAC-Bayes upper bounds on the test loss.

    One is Lintilhac and Shaikh's, which assumes a constant. The other, the certificate, assumes
    none. Both are bounds for the model with Gaussian noise on its weights, on new examples from the
    training distribution.
    """

    name = "bound"
    delta: float = Field(default=0.05, gt=0, lt=1)
    """The probability with which a bound is allowed to be wrong. 0.05 gives 95% confidence."""
    subgaussian: float = Field(default=0.01, gt=0)
    """The sub-Gaussian constant of the loss, which Lintilhac and Shaikh's bound has to assume."""
    draws: int = Field(default=2000, ge=1, le=10**6)
    """How many noisy copies of the model to sample for the certificate. More copies give a tighter
    bound."""
    seed: Seed = 0

    def measure(self, subject: Subject) -> list[LossBounds]:
        if subject.dataset is None or "train" not in subject.dataset.splits:
            raise NotApplicable("A bound needs a run whose training examples are known.")
        if subject.dataset.facts.get("fresh"):
            raise NotApplicable("A bound needs a fixed training set, and task.examples is fresh.")
        if subject.checkpoint.model.clamps:
            raise NotApplicable("A bound is on the weights alone, and this model has a clamp too.")
        train = subject.dataset.splits["train"]
        test = subject.held_out(typical=True)
        if train.answer_set is not None:
            raise NotApplicable("A bound needs one right class for each answer, not a set.")
        if train.groups is not None:
            subject.note(
                "The bounds hold on the training distribution, and the test split has another."
            )
        network = subject.network_for(train, test)
        rng = np.random.default_rng(self.seed)
        flat = network.flat_parameters()
        paper = assumed_bound(network, train, rng, self.subgaussian, self.delta)
        constant, bounded_constant = _constant_losses(test)
        row = LossBounds(
            paper, mean_loss(network, test, flat), constant, not paper.paper_bound < constant
        )
        if paper.paper_bound < row.test_loss:
            subject.note(
                "`paper_bound` is under the test loss, so its assumed constant is too small here."
            )
        if not subject.series.starts_untrained:
            subject.note(
                "The certificate is undefined. It needs initial weights that never saw the data, "
                "which is certain only for a run that interp trained from scratch."
            )
            return [row]
        prior_step, share = _learned_prior(subject.series)
        if (subject.step or 0) < prior_step:
            prior_step = 0
        unseen = train[~in_prior(len(train), share)] if prior_step else train
        prior = subject.at(prior_step).network.flat_parameters()
        distance = float((flat - prior).cpu().double().norm())
        sigma, certified = self._certificate(network, unseen, distance, rng)
        measured = _gibbs_loss(network, test, sigma, min(self.draws, 200), rng)
        if certified < measured:
            subject.note(
                "The certificate is under the loss on the test split. That can happen because it "
                "bounds the loss on the whole training distribution, which includes the examples "
                "trained on, and because it assumes that those were drawn independently."
            )
        row = replace(row, sigma=sigma, kl=distance**2 / (2 * sigma**2), certificate=certified)
        row = replace(row, bounded_test_loss=measured, bounded_constant_loss=bounded_constant)
        row = replace(row, prior_step=prior_step, certified_examples=len(unseen))
        return [replace(row, vacuous=not certified < bounded_constant)]

    def depends_on(self, series: Series, asked: Sequence[int | None]) -> Any:
        return series.starts_untrained and _learned_prior(series)

    def other_checkpoints(self, series: Series) -> list[tuple[Series, list[int]]]:
        if not series.starts_untrained:
            return []
        return [(series, [step for step in (0, _learned_prior(series)[0]) if step in series.steps])]

    def _certificate(
        self, network: Network, train: Batch, distance: float, rng: np.random.Generator
    ) -> tuple[float, float]:
        """Choose the size of the weight noise, and return it with the certificate for that size."""

        def bound(sigma: float, draws: int) -> float:
            mean = _gibbs_loss(network, train, sigma, draws, rng)
            return certificate(
                mean, self.draws, distance**2 / (2 * sigma**2), len(train), self.delta
            )

        # A cheap trial picks σ, and fresh draws then certify it. Ties go to the largest σ.
        sigma = min(SIGMAS[::-1], key=lambda trial: bound(trial, min(self.draws, 16)))
        return sigma, bound(sigma, self.draws)

    def views(self, rows: list[Record]) -> tuple[View, ...]:
        paper = View("paper_bound", "the paper's bound", (), reference="test_loss", log=True)
        if rows[0]["certificate"] is None:
            return (paper,)
        return paper, View("certificate", "certificate", (), reference="bounded_constant_loss")


def _learned_prior(series: Series) -> tuple[int, float]:
    """Return the step of the run's learned prior, and the share of examples that it trained on.

    The step is 0 if the run has no such checkpoint.
    """
    train = series.config.get("train", {})
    step = train.get("prior_steps", 0)
    return step if step in series.steps else 0, train.get("prior_share", 0)


@torch.no_grad()
def _gibbs_loss(
    network: Network, batch: Batch, sigma: float, draws: int, rng: np.random.Generator
) -> float:
    """Estimate the bounded loss under weight noise. Each draw has its own noise and examples."""
    flat = network.flat_parameters()
    total = 0.0
    for _ in range(draws):
        noisy = network.with_parameters(flat + sigma * noise_like(flat, rng))
        few = batch[torch.from_numpy(rng.integers(len(batch), size=_BATCH))]
        total += float(bounded_losses(noisy.predict(few.inputs, few.positions), few).mean())
    return total / draws


def _constant_losses(batch: Batch) -> tuple[float, float]:
    """Return the loss of the best constant prediction: the task's own loss, and the bounded one.

    If examples have several answers, one constant serves for all, and each example weighs the same.
    """
    targets = batch.usable_targets
    weights = batch.counted / batch.counted.sum(1, keepdim=True) / len(batch)
    if not targets.is_floating_point():
        shares = torch.bincount(targets.flatten(), weights.flatten().double())
        is_uniform = ((targets == batch.answers[:, None]) | ~batch.counted).all(1)
        most = torch.bincount(batch.answers[is_uniform], minlength=1).max()
        return float(torch.special.entr(shares).sum()), 1 - int(most) / len(batch)

    def errors(constant: Tensor) -> Float[Tensor, " example"]:
        return over_scored((targets - constant).square(), batch)

    answers = targets[batch.counted]
    constants = torch.linspace(float(answers.min()), float(answers.max()), 401)
    bounded = min(float(errors(constant).clamp(max=1).mean()) for constant in constants)
    return float(errors((targets * weights).sum()).mean()), bounded
