"""Finds the target's mean gradient along each step of training, by adaptive quadrature.

The gradient at one end of a step is not enough. A loss oscillates under Adam, and the errors of
single steps then add up to more than its whole change.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from interp.errors import NotApplicable
from interp.studies.influence.targets import Target
from interp.studies.influence.trajectory import Point

_TOLERANCE = 0.05
"""The share of the target's change that the errors of all the steps may add up to, if they are
independent. A step whose error is larger than its part of that is integrated more finely."""
_ROUNDING = 1e-6
_MOST_HALVINGS = 6
_MOST_POINTS_PER_STEP = 5
"""The most points inside a step, on average. It bounds the time if the target hardly changes."""


class Measured(NamedTuple):
    """The target and its gradient at one point."""

    point: Point
    value: float
    gradient: Tensor


def measured(target: Target, point: Point) -> Measured:
    """Measure the target and its gradient, and refuse if either is not finite."""
    value, gradient = target.value_and_gradient(point)
    if not math.isfinite(value + float(gradient.sum())):
        raise NotApplicable(f"In these steps, {target.name} or its gradient is not finite.")
    return Measured(point, value, gradient)


class StepIntegrator:
    """Integrates the gradient of a target that changes by `change` in so many `steps`."""

    def __init__(self, target: Target, change: float, steps: int) -> None:
        self._target = target
        self._tolerance = _TOLERANCE * abs(change) / math.sqrt(steps)
        self._points_left = 2 ** (_MOST_HALVINGS + 1)

    def mean_gradient(self, before: Measured, after: Measured) -> Tensor:
        """Return the target's mean gradient on the straight line that one step takes."""
        self._points_left += _MOST_POINTS_PER_STEP
        halvings = _MOST_HALVINGS if self._points_left > 0 else 1
        return self._integrate(before, after, self._tolerance, halvings)

    def _integrate(
        self, first: Measured, last: Measured, tolerance: float, halvings: int
    ) -> Tensor:
        """Try the trapezoid rule, then Simpson's, and then integrate each half of the line.

        The target's true change along the line is known, and shows the error of each estimate.
        """
        update = last.point.weights - first.point.weights
        rounding = _ROUNDING * max(abs(first.value), abs(last.value))

        def is_accurate(gradient: Tensor) -> bool:
            error = abs(float(gradient @ update) - (last.value - first.value))
            return error <= max(tolerance, rounding)

        trapezoid = (first.gradient + last.gradient) / 2
        if is_accurate(trapezoid):
            return trapezoid
        self._points_left -= 1
        halfway = replace(first.point, weights=first.point.weights + update / 2)
        middle = measured(self._target, halfway)
        simpson = (trapezoid + 2 * middle.gradient) / 3
        if halvings == 1 or is_accurate(simpson):
            return simpson
        earlier = self._integrate(first, middle, tolerance / 2, halvings - 1)
        later = self._integrate(middle, last, tolerance / 2, halvings - 1)
        return (earlier + later) / 2
