"""`interp llc`: the local learning coefficient (Lau et al., arXiv:2308.12108), sampled by SGLD."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
import torch
from jaxtyping import Float, Int
from pydantic import Field, model_validator
from torch import Tensor

from interp import limits
from interp.analysis.data import in_chunks
from interp.analysis.options import MostExamples, Seed, Split
from interp.analysis.own_data import OwnData
from interp.analysis.probe import Probe
from interp.analysis.subject import Subject
from interp.charts.views import View
from interp.errors import UsageError
from interp.kernel.compiler import NoKernel
from interp.models.network import Network
from interp.models.weights import components
from interp.models.weights.state_dict import flatten
from interp.probes.weights.gradients import parameters_in
from interp.probes.weights.sharpness import check_sampling, noise_like
from interp.results import Record, Result
from interp.tasks import scoring
from interp.tasks.data import Batch
from interp.text.column import Column
from interp.training.autograd_engines import TorchEngine
from interp.training.cpu_engine import CpuEngine, shape_mismatch, why_unsupported
from interp.training.engines import Engine

_DRIFT = 0.1
"""How far the second half of the draws may differ from the first, as a share of the estimate, if
that difference is statistically significant."""
_LARGE_DRIFT = 0.5
"""How far the two halves may differ if the difference is not significant."""
_LEARNED = 0.8
"""A model has learned something if its loss is under this share of the loss of guessing."""
_ROUNDING = 1e-4
"""If the loss never moves by this share of itself, the weights that move have no effect on it."""
_NOMINAL_LEVEL = 0.98
"""Estimates that pass the test of drift are slightly low, so 95% coverage needs a higher level."""
_PLOTTED = 50
_STEPS = "The number of steps, which is components times --chains times (--burn-in + --draws),"


@dataclass(frozen=True)
class LlcEstimate:
    """The local learning coefficient of one component."""

    component: str
    """The weights that were sampled: `all` of them, or one component such as a head. The other
    weights stay fixed."""
    llc: Annotated[float, Column(main=True)]
    """The local learning coefficient, a measure of the model's effective complexity. It is about
    half the number of directions in weight space along which the loss rises.

    It is nβ times the mean rise of the loss along the SGLD chains.
    """
    low: float
    """The lower end of the 95% interval over the sampling chains. It holds only for this step size,
    nbeta and localisation."""
    high: float
    """The upper end of the 95% interval over chains."""
    problem: str | None
    """Why `llc` is undefined. The sampling chains `diverged`, were still drifting (`unsettled`),
    found a loss `below` the checkpoint's, or `lost` what the model had learned."""
    loss: float
    """The loss of the checkpoint itself, before any sampling."""
    chains: list[list[float]]
    """The trace of each sampling chain, for the plot: how far the loss is above the checkpoint's,
    times nβ, at up to 50 points. A printed table leaves it out."""


class LearningCoefficient(OwnData, Probe):
    """Estimate the local learning coefficient (LLC) of the model, or of its components.

    The LLC measures effective complexity. It is about half the number of directions in weight space
    along which the loss rises. It is estimated by SGLD sampling, and depends on the sampler's
    settings, so compare only estimates that were made with the same settings.
    """

    name = "llc"
    component: str = "all"
    """The weights to sample: all, the embeddings E, a head such as 0.1, or an MLP such as mlp0.
    Separate several with commas, or write `each` to get a row for every component."""
    split: Split = None
    """The one split of the data to measure on. The default is the training split."""
    examples: MostExamples = 256
    """The number of examples in the minibatch of each SGLD step."""
    step_size: float = Field(default=1e-5, gt=0)
    """The SGLD step size ε, which is also the variance of the noise that each step adds."""
    nbeta: float = Field(default=100, gt=0)
    """The inverse temperature nβ of the sampler. A higher value keeps the chains at a lower loss.
    """
    localisation: float = Field(default=3000, gt=0)
    """The strength γ with which the sampler is pulled back towards the checkpoint's weights."""
    chains: int = Field(default=4, ge=3, le=1000)
    """The number of independent SGLD chains. The confidence interval comes from their spread."""
    burn_in: int = Field(default=200, ge=0, le=10**6)
    """How many steps to discard at the start of each chain. A chain needs about 5 / (step size ×
    localisation) steps to settle."""
    draws: int = Field(default=200, ge=8, le=10**6)
    """The number of steps of each chain that are averaged, after the burn-in."""
    seed: Seed = 0

    @model_validator(mode="after")
    def _is_within_limits(self) -> Self:
        self._check_steps(components=self.component.count(",") + 1)
        return self

    def _check_steps(self, components: int) -> int:
        steps = components * self.chains * (self.burn_in + self.draws)
        limits.check(_STEPS, steps, limits.SAMPLING_STEPS)
        return steps

    def measure(self, subject: Subject) -> list[LlcEstimate]:
        if (pull := self.step_size * self.localisation) > 1:
            raise UsageError(
                f"--step-size times --localisation is {pull:g}. Above 1 the chains spread too far, "
                "and the estimate is too high; lower one of them."
            )
        splits = subject.splits(self, self.split)
        batch = splits["train" if "train" in splits else next(iter(splits))]
        if (
            "train" not in splits
            and self.split is None
            and self.data is None
            and self.pairs is None
        ):
            subject.note(
                f"The training split isn't known, so the split {next(iter(splits))} is used."
            )
        network = subject.network_for(batch)
        rows = []
        names = [name.strip() for name in self.component.split(",")]
        names = ["all", *components.parts(network.spec)] if names == ["each"] else names
        for name in names:
            components.rows_of(network.spec, name)
        check_sampling("The number of steps", self._check_steps(len(names)), self.examples, batch)
        start = network.flat_parameters()
        whole = _engine(network, batch)
        engine = (
            whole if network.parametrisation.is_default else _OwnParameterEngine(whole, network)
        )
        importance = torch.ones(len(batch)) if batch.weights is None else batch.weights.float()
        losses = importance * _losses(network, batch)

        def rise(rng: np.random.Generator) -> float:
            """Return a minibatch's loss minus its loss at the checkpoint, to cancel noise."""
            size = min(self.examples or len(batch), len(batch))
            chosen = torch.from_numpy(rng.choice(len(batch), size, replace=False))
            return engine.differentiate(chosen, importance) - float(losses[chosen].mean())

        for name in names:
            mask = parameters_in(network, name).to(network.device)
            moving = None if mask.all() else mask.nonzero()[:, 0]
            rises = self.sample(engine.weights, engine.gradient, start, rise, moving)
            rows.append(self.estimate(name, rises, float(losses.mean()), _guessing_loss(batch)))
        for problem in dict.fromkeys(row.problem for row in rows if row.problem):
            subject.note(_ADVICE[problem])
        return rows

    def sample(
        self,
        weights: Tensor,
        gradient: Tensor,
        start: Tensor,
        rise: Callable[[np.random.Generator], float],
        moving: Int[Tensor, " parameter"] | None = None,
    ) -> Float[np.ndarray, "chain step"]:
        """Run the chains from `start`, and return how far the loss has risen at each of their
        steps.

        `rise` must return that rise at the present `weights`, and write its gradient into
        `gradient`. Only the weights at the indices `moving` change, or all of them if that is None.
        """
        rises = np.full((self.chains, self.burn_in + self.draws), np.nan)
        part = slice(None) if moving is None else moving
        for chain, own in enumerate(rises):
            rng = np.random.default_rng([self.seed, chain])
            away = torch.zeros_like(start[part])
            weights.copy_(start)
            for step in range(len(own)):
                own[step] = rise(rng)
                if not math.isfinite(own[step]):
                    break
                away.mul_(1 - self.step_size * self.localisation / 2)
                away.add_(gradient[part], alpha=-self.step_size * self.nbeta / 2)
                away.add_(noise_like(away, rng), alpha=math.sqrt(self.step_size))
                weights[part] = start[part] + away
        return rises

    def estimate(
        self, component: str, rises: np.ndarray, loss: float, guessing: float = math.inf
    ) -> LlcEstimate:
        """Turn the chains' rises into a row. `guessing` is the loss of the best constant answer."""
        with np.errstate(all="ignore"):
            is_flat = np.abs(rises).max() < _ROUNDING * loss
            values = np.zeros_like(rises) if is_flat else self.nbeta * rises
            parts = np.array_split(values, min(_PLOTTED, values.shape[1]), axis=1)
            chains = np.transpose([part.mean(1) for part in parts]).tolist()
            kept = values[:, self.burn_in :]
            problem = _problem(kept)
        if (
            not problem
            and loss < _LEARNED * guessing
            and kept.mean() / self.nbeta > (guessing - loss) / 2
        ):
            problem = "lost"
        figures = (math.nan,) * 3 if problem else _with_interval(kept.mean(1))
        return LlcEstimate(component, *figures, problem, loss, chains)

    def figure(self, rows: list[Record]) -> Callable[[], Any]:
        return partial(_drawn, rows, self.burn_in + self.draws, self.burn_in)


_ADVICE = {
    "diverged": "Where a chain diverged, the estimate is undefined; lower --step-size.",
    "unsettled": "Where the chains are unsettled, the estimate is undefined; raise --burn-in, or "
    "--localisation.",
    "below": "Where a chain went below the checkpoint's loss, the estimate is undefined: the "
    "checkpoint is too far from a minimum. A lower --nbeta may help.",
    "lost": "Where the chains lose half of what the model had learned, they measure the distance "
    "to guessing, and the estimate is undefined; raise --nbeta or --localisation.",
}


def _problem(kept: Float[np.ndarray, "chain draw"]) -> str | None:
    """Name what is wrong with the draws after the burn-in, or return None if nothing is."""
    if not np.isfinite(kept**2).all():
        return "diverged"
    early, late = (half.mean(1) for half in np.array_split(kept, 2, axis=1))
    if min(early.min(), late.min()) < 0:
        return "below"
    drift, margin = _over_chains(late - early, 0.95)
    allowed = _LARGE_DRIFT if abs(drift) <= margin else _DRIFT
    return "unsettled" if abs(drift) > allowed * kept.mean() else None


def _with_interval(means: Float[np.ndarray, " chain"]) -> tuple[float, float, float]:
    """Return the mean of the chains' means, none of which is negative, and its 95% interval.

    Where few directions raise the loss, a chain's mean is skewed like a χ² variable, and Student's
    interval covers only 88% of the time. So the interval is taken on the log scale.
    """
    mean, margin = _over_chains(means, _NOMINAL_LEVEL)
    factor = math.exp(margin / mean) if mean else 1.0
    return mean, mean / factor, mean * factor


def _over_chains(values: Float[np.ndarray, " chain"], level: float) -> tuple[float, float]:
    """Return the mean, and half the width of its Student's t interval at this confidence level."""
    from scipy.stats import t

    error = values.std(ddof=1) / math.sqrt(len(values))
    return float(values.mean()), float(t.ppf((1 + level) / 2, len(values) - 1) * error)


class _OwnParameterEngine:
    """Adapts a training engine to a model that ties some weights, or lacks some.

    Its `weights` and `gradient` cover only the parameters that the model really has.
    """

    def __init__(self, engine: Engine, network: Network) -> None:
        self._engine = engine
        self._network = network
        self.weights = network.flat_parameters()
        self.gradient = torch.zeros_like(self.weights)

    def differentiate(self, chosen: Tensor, importance: Tensor) -> float:
        network = self._network.with_parameters(self.weights)
        self._engine.weights.copy_(flatten(network.spec, network.weights))
        loss = self._engine.differentiate(chosen, importance)
        self.gradient.copy_(network.parametrisation.summed(network.spec, self._engine.gradient))
        return loss


def _engine(network: Network, batch: Batch) -> Engine:
    """Choose a training engine, which computes a loss and its gradient faster than autograd."""
    spec = network.spec
    threads = torch.get_num_threads()
    weights = flatten(spec, network.weights).clone()
    is_plain = not (network.clamps or batch.has_sets or shape_mismatch(spec, batch))
    if weights.is_cpu and is_plain and not why_unsupported(spec, [batch]):
        with suppress(NoKernel):
            return CpuEngine(spec, weights, batch, threads)
    engine = TorchEngine(spec, weights, batch, threads)
    engine.clamps = network.clamps
    return engine


def _guessing_loss(batch: Batch) -> float:
    """Return the loss of the best constant prediction: the answers' entropy, or their variance."""
    answers = batch.targets[batch.counted]
    if answers.is_floating_point():
        return float(answers.var(correction=0))
    shares = answers.unique(return_counts=True)[1] / len(answers)
    return float(-(shares * shares.log()).sum())


def _losses(network: Network, batch: Batch) -> Float[Tensor, " example"]:
    chunks = in_chunks(batch, network.shape)
    return torch.cat(
        [scoring.loss(network.predict(x.inputs, x.positions), x) for x in chunks]
    ).float()


def _drawn(rows: list[Record], length: int, burn_in: int) -> Any:
    """Plot the estimates, and the chains of the last checkpoint."""
    from interp.charts.draw import draw

    keys = [key for key in list(rows[0])[: list(rows[0]).index("step")] if key != "seed"]
    last = [
        row
        for row in rows
        if all(row[k] == rows[-1][k] for k in (*keys, "step"))
        and row.get("seed") == rows[-1].get("seed")
    ]
    points = [
        {key: row[key] for key in keys}
        | {
            "of": row["component"],
            "chain": chain,
            "draw": (index + 0.5) * length / len(own) - burn_in,
            "rise": value,
        }
        for row in last
        for chain, own in enumerate(row["chains"])
        for index, value in enumerate(own)
    ]
    at = "" if rows[-1]["step"] is None else f" at step {rows[-1]['step']:,}"
    views = [
        View("llc", "local learning coefficient", ("component",), interval=("low", "high")),
        View("rise", f"nβ × rise of the loss{at}", ("chain",), ("of",), x="draw"),
    ]
    return draw(Result.of({}, [*rows, *points]).table, views, keys)
