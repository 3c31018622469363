"""Fits the mixture of some algorithms' predictions that is nearest to a model's, in KL divergence.

The method is that of Park et al., arXiv:2412.01003. The rules for confidence, for algorithms that
can't be told apart, and for naming a leader are ours. docs/algorithms.md explains them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float

NoLeader = Literal["poor fit", "low confidence", "close"]

FEWEST_EXAMPLES = 8
"""The fewest examples that can be divided into a half to fit on and a half to score on."""
MOST_UNEXPLAINED = 0.5
"""A model whose `unexplained` share is above this follows none of the algorithms."""
LEAD = 0.1
"""How far the largest weight must be above the next, for its algorithm to lead."""
LEAST_CONFIDENCE = 0.1
"""Below this share of the best predictor's confidence, one-class algorithms get no weights."""
LEADING_CONFIDENCE = 0.5
"""A one-class algorithm can lead only with this share of the best predictor's confidence."""
_SAME = 0.02
"""Two predictions count as the same if their total variation distance is at most this."""
_CLEARLY_DIFFERENT = 0.1
_FEWEST_DISAGREEMENTS = 4
"""Two algorithms can be told apart if they differ on this many of the examples that are fitted."""
_FLAT = 0.002
"""A change of weights is invisible if it moves the mixture's probabilities by less than this."""
_LOOSEST_WEIGHT = 0.02
"""A weight is undefined if equally good mixtures differ in it by more than this."""
_FLOOR = 1e-6
"""Every algorithm is given this share of a uniform guess, so that no divergence is infinite."""
_TOLERANCE = 1e-5
"""The fit stops once no mixture can be nearer to the model by more than this, in nats."""


@dataclass(frozen=True)
class Predictions:
    """What a model and some algorithms predict for the same answers.

    The classes may be gathered into bins, as long as no algorithm prefers one class of a bin to
    another. A language model's vocabulary then shrinks to a few bins for each answer.
    """

    model: np.ndarray
    """The model's probabilities, as (answer, bin)."""
    algorithms: np.ndarray
    """The algorithms' probabilities, as (algorithm, answer, bin)."""
    guess: np.ndarray
    """The probabilities of a uniform guess among all classes, as (answer, bin)."""
    from_guess: np.ndarray
    """For each answer, the model's KL divergence from that guess, taken before any binning."""
    example: np.ndarray
    """For each answer, a number that identifies its example."""
    best_confidence: np.ndarray
    """For each answer, the confidence that the best possible predictor has in its top class. It is
    1 unless the answer is uncertain."""

    @classmethod
    def joined(cls, parts: Sequence[Predictions]) -> Predictions:
        """Concatenate the answers of several parts, which must have equally many bins."""
        return cls(
            np.concatenate([part.model for part in parts]),
            np.concatenate([part.algorithms for part in parts], axis=1),
            np.concatenate([part.guess for part in parts]),
            np.concatenate([part.from_guess for part in parts]),
            np.concatenate([part.example for part in parts]),
            np.concatenate([part.best_confidence for part in parts]),
        )

    def can_be_fitted(self) -> bool:
        """Whether there are enough examples, and the model's predictions are all numbers."""
        has_enough = len(np.unique(self.example)) >= FEWEST_EXAMPLES
        return has_enough and bool(np.isfinite(self.model).all())

    def select(self, answers: Bool[np.ndarray, " answer"]) -> Predictions:
        return Predictions(
            self.model[answers],
            self.algorithms[:, answers],
            self.guess[answers],
            self.from_guess[answers],
            self.example[answers],
            self.best_confidence[answers],
        )

    def divergence(self, other: Float[np.ndarray, "answer bin"]) -> Float[np.ndarray, " answer"]:
        """Return KL(model ‖ other) for each answer."""
        return np.asarray(self.from_guess - (self.model * self._log_ratio(other)).sum(1)).clip(0)

    def information(self) -> float:
        """Return the largest mean divergence from a uniform guess, of the model or an algorithm."""
        of_each = [(one * self._log_ratio(one)).sum(1).mean() for one in self.algorithms]
        return float(max(self.from_guess.mean(), *of_each))

    def _log_ratio(self, other: Float[np.ndarray, "answer bin"]) -> Float[np.ndarray, "answer bin"]:
        ratio = np.divide(other, self.guess, out=np.ones_like(other), where=self.guess > 0)
        return np.asarray(np.log((1 - _FLOOR) * ratio + _FLOOR))


@dataclass(frozen=True)
class Mixture:
    """The fitted mixture. Algorithms are referred to by their indices, and NaN means undefined."""

    groups: list[list[int]]
    """The algorithms, with those that agree on the data in one group."""
    group_weights: list[float]
    divergences: list[float]
    """The model's divergence from each algorithm alone, on the answers that were not fitted."""
    residual: float
    """The model's divergence from the mixture, on the answers that were not fitted."""
    unexplained: float
    """The residual on a scale where 0 is a perfect fit and 1 is as bad as a uniform guess.

    It is taken on all answers and on those where the algorithms differ, and the larger is kept.
    """
    confidence: float
    """The share of a one-class algorithm's weight that goes to its class, and not to a guess."""
    is_unsure: list[bool]
    """For each group, whether it names one class and the confidence is too low for it to lead."""

    def group_of(self, algorithm: int) -> int:
        return next(index for index, group in enumerate(self.groups) if algorithm in group)

    def weight(self, algorithm: int) -> float:
        """Return an algorithm's own weight, which is undefined if another one agrees with it."""
        index = self.group_of(algorithm)
        return self.group_weights[index] if len(self.groups[index]) == 1 else math.nan

    @property
    def why_no_leader(self) -> NoLeader | None:
        """The first condition for a leader that fails, or None if an algorithm leads."""
        known = np.nan_to_num(self.group_weights)
        best = int(known.argmax())
        # All of the undefined weight might belong to one rival.
        undefined = 1 - known.sum()
        if self.unexplained > MOST_UNEXPLAINED:
            return "poor fit"
        if self.is_unsure[best] or (any(self.is_unsure) and undefined > known[best]):
            return "low confidence"
        return None if known[best] >= max(*np.delete(known, best), undefined, 0) + LEAD else "close"

    @property
    def leaders(self) -> list[int]:
        """The group of algorithms that the model follows most, which is empty if none leads."""
        best = int(np.nan_to_num(self.group_weights).argmax())
        return [] if self.why_no_leader else self.groups[best]


def fit_mixture(predictions: Predictions, seed: int = 0) -> Mixture:
    """Fit the mixture on a random half of the examples, and score it on the other half."""
    examples = np.random.default_rng(seed).permutation(np.unique(predictions.example))
    is_fitted = np.isin(predictions.example, examples[::2])
    fitted = predictions.select(is_fitted)
    scored = predictions.select(~is_fitted)

    groups = _agreeing_groups(fitted)
    gives_one_class = [bool((one.max(1) == 1).all()) for one in predictions.algorithms]
    is_certain = np.array([all(gives_one_class[index] for index in group) for group in groups])
    # A confidence below 1 is the same as giving some weight to a uniform guess. That can be fitted
    # only if the algorithms can't make up such a guess by themselves.
    fits_confidence = bool(is_certain.any()) and _is_independent_of_guess(fitted, groups)
    components = _components(fitted, groups, fits_confidence)
    weights = best_weights(fitted.model, components + _FLOOR * fitted.guess)
    mixed = np.einsum("c,cab->ab", weights, _components(scored, groups, fits_confidence))

    own = np.where(_is_determined(weights, components), weights, np.nan)[: len(groups)]
    confidence = math.nan
    best_confidence = float(fitted.best_confidence.mean())
    if fits_confidence:
        least = LEAST_CONFIDENCE * best_confidence
        own, confidence = _with_guess_shared_out(own, weights, is_certain, least)
    divergences = [
        _divergence_alone(fitted, scored, index, is_one_class)
        for index, is_one_class in enumerate(gives_one_class)
    ]
    residuals = scored.divergence(mixed)
    return Mixture(
        groups,
        own.tolist(),
        divergences,
        float(residuals.mean()),
        _unexplained(scored, residuals),
        confidence,
        (is_certain & (confidence < LEADING_CONFIDENCE * best_confidence)).tolist(),
    )


def best_weights(
    model: Float[np.ndarray, "answer bin"], components: Float[np.ndarray, "component answer bin"]
) -> Float[np.ndarray, " component"]:
    """Return the weights, not negative and summing to 1, that minimise KL(model ‖ mixture)."""
    from scipy.optimize import minimize  # SciPy is slow to import, and most commands fit nothing.

    is_used = (model > 0).ravel()
    masses = model.ravel()[is_used] / len(model)
    columns = np.ascontiguousarray(components.reshape(len(components), -1)[:, is_used])

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        # With the sum of the weights added, the minimum has a sum of 1 and needs no constraint.
        mixed = np.einsum("c,cn->n", weights, columns)
        gradient = 1 - np.einsum("cn,n->c", columns, masses / mixed)
        return float(weights.sum() - (masses * np.log(mixed)).sum()), gradient

    weights = np.full(len(components), 1 / len(components))
    for _ in range(20):
        # Steps of expectation-maximisation are slow but can't fail, and free a stalled L-BFGS.
        for _ in range(5):
            weights = weights * (1 - cost(weights)[1])
        bounds = [(1e-12, 1)] * len(weights)
        options = {"ftol": 1e-14, "gtol": _TOLERANCE / 10}
        weights = minimize(cost, weights, jac=True, bounds=bounds, options=options).x
        weights /= weights.sum()
        if cost(weights)[1].min() > -_TOLERANCE:
            break
    return np.where(weights < 1e-9, 0.0, weights)


def _distances(predictions: Predictions, one: int, other: int) -> Float[np.ndarray, " answer"]:
    """Return the total variation distance between two algorithms, at each answer."""
    difference = predictions.algorithms[one] - predictions.algorithms[other]
    return np.asarray(np.abs(difference).sum(1) / 2)


def _agreeing_groups(predictions: Predictions) -> list[list[int]]:
    """Group the algorithms that differ on too few examples to be told apart."""
    groups: list[list[int]] = []
    for algorithm in range(len(predictions.algorithms)):
        for group in groups:
            differs = _distances(predictions, algorithm, group[0]) > _SAME
            if len(np.unique(predictions.example[differs])) < _FEWEST_DISAGREEMENTS:
                group.append(algorithm)
                break
        else:
            groups.append([algorithm])
    return groups


def _components(
    predictions: Predictions, groups: list[list[int]], with_guess: bool
) -> Float[np.ndarray, "component answer bin"]:
    """Return each group's mean prediction, and last a uniform guess if that is asked for."""
    means = [predictions.algorithms[group].mean(0) for group in groups]
    return np.stack([*means, *[predictions.guess] * with_guess])


def _directions(components: Float[np.ndarray, "component answer bin"]) -> tuple[np.ndarray, int]:
    """Return orthogonal directions in the space of weights, as rows, and a count.

    The count says how many of the last directions leave the mixture's predictions unchanged.
    """
    flat = components.reshape(len(components), -1)
    squares, vectors = np.linalg.eigh(np.einsum("cn,dn->cd", flat, flat) / components.shape[1])
    return vectors.T[::-1], int((squares < _FLAT**2).sum())


def _is_independent_of_guess(predictions: Predictions, groups: list[list[int]]) -> bool:
    without, with_guess = (
        _directions(_components(predictions, groups, is_added))[1] for is_added in (False, True)
    )
    return without == with_guess


def _is_determined(
    weights: Float[np.ndarray, " component"], components: Float[np.ndarray, "component answer bin"]
) -> Bool[np.ndarray, " component"]:
    """Mark the weights that are the same in every mixture that predicts as this one does.

    Other mixtures do so if one algorithm is itself a mixture of others.
    """
    from scipy.optimize import linprog

    directions, invisible = _directions(components)
    if not invisible:
        return np.ones(len(weights), bool)
    visible = directions[:-invisible]

    def least(objective: np.ndarray) -> float:
        return float(linprog(objective, A_eq=visible, b_eq=visible @ weights, bounds=(0, 1)).fun)

    ranges = [-least(-unit) - least(unit) for unit in np.eye(len(weights))]
    return np.array(ranges) <= _LOOSEST_WEIGHT


def _with_guess_shared_out(
    own: np.ndarray, weights: np.ndarray, is_certain: np.ndarray, least: float
) -> tuple[np.ndarray, float]:
    """Divide the guess's weight, which is last, among the one-class algorithms in proportion.

    Return the groups' weights, and the confidence that those algorithms then have. Unless
    that is above `least`, their weights are undefined.
    """
    on_classes = weights[:-1][is_certain].sum()
    total = on_classes + weights[-1]
    if total <= _LOOSEST_WEIGHT:
        # They have next to no weight, so neither its division nor their confidence matters.
        return own + is_certain * weights[-1] / is_certain.sum(), math.nan
    confidence = float(on_classes / total)
    scale = 1 / confidence if confidence > least else math.nan
    return np.where(is_certain, own * scale, own), confidence


def _divergence_alone(
    fitted: Predictions, scored: Predictions, algorithm: int, is_one_class: bool
) -> float:
    """Return the model's divergence from one algorithm, at the confidence that fits it best."""
    predicted = scored.algorithms[algorithm]
    if is_one_class:
        on_its_class, by_chance = (
            (one * fitted.algorithms[algorithm]).sum(1).mean()
            for one in (fitted.model, fitted.guess)
        )
        confidence = max(0, (on_its_class - by_chance) / (1 - by_chance))
        predicted = confidence * predicted + (1 - confidence) * scored.guess
    return float(scored.divergence(predicted).mean())


def _unexplained(scored: Predictions, residuals: Float[np.ndarray, " answer"]) -> float:
    """Return `Mixture.unexplained`.

    Answers on which all algorithms agree are easy to explain, and would hide that the model follows
    none of them where they differ.
    """
    differs = np.zeros(len(residuals), bool)
    for one, other in itertools.combinations(range(len(scored.algorithms)), 2):
        differs |= _distances(scored, one, other) > _CLEARLY_DIFFERENT
    parts = [np.ones_like(differs), *[differs] * bool(differs.any())]
    return max(
        float(residuals[part].mean()) / max(scored.select(part).information(), _FLOOR)
        for part in parts
    )
