"""What a report says of the curves of training, on curves that are planted."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.patches import Rectangle

import interp
from interp.charts.draw import draw
from interp.charts.views import Span, View
from interp.reports.story import _story_of_accuracy
from interp.runs import events


def history_of(**columns):
    rows = zip(*columns.values(), strict=True)
    return [{"step": 10 * i} | dict(zip(columns, row, strict=True)) for i, row in enumerate(rows)]


@pytest.fixture
def told(run42):
    def story(**columns):
        series = interp.InMemory(run42.network(0), run42.dataset)
        series.history = history_of(**columns)
        return " ".join(_story_of_accuracy(series))

    return story


def test_the_rule_has_arrived_only_if_it_is_there_at_the_end(told):
    kept = told(adversarial_accuracy=[0.5, 0.92, 0.88, 1.0])
    assert "learned the task's rule at step 10" in kept and "lost" not in kept
    lost = told(adversarial_accuracy=[0.5, 0.92, 1.0, 0.1])
    assert "learned the task" not in lost and "passed 90% at step 10, but that did not last" in lost
    regained = told(adversarial_accuracy=[0.5, 0.92, 0.2, 0.85, 0.95])
    assert "fell to 20% at step 20" in regained and "since step 40" in regained


def test_giving_the_commonest_answer_is_not_the_rule(told):
    story = told(
        adversarial_accuracy=[0.0, 1.0],
        consistent_accuracy=[0.1, 0.9],
        consistent_balanced_accuracy=[0.5, 0.5],
    )
    assert "never learned the rule" in story and "all examples have one answer" in story
    lopsided = history_of(test_accuracy=[0.95, 0.95, 0.99], test_balanced_accuracy=[0.5, 0.6, 0.93])
    assert events.first_occurrence("onset", lopsided, "test") == 20


def test_a_plateau_needs_a_steady_loss_too():
    def plateau(losses):
        return events.plateau(history_of(test_accuracy=[0.25] * 20, test_loss=losses), "test")

    assert plateau(np.linspace(1.4, 1.38, 20))[:3] == (0, 190, 0.25)
    assert plateau(np.geomspace(1.4, 0.8, 20)) is None
    assert plateau([3, 2, *[1.4] * 15, 1.2, 1.0, 0.8])[:2] == (20, 160)


def test_a_constant_answer_earns_no_integral_and_hides_no_drawdown():
    accuracy = [0.94, 1, 0.94]
    lopsided = history_of(test_accuracy=accuracy, test_balanced_accuracy=[0.5, 1, 0.5])
    assert events.integral(lopsided, "test") == 0.75 and events.drawdown(lopsided, "test", 0) == 0.5
    balanced = history_of(test_accuracy=accuracy)
    assert events.integral(balanced, "test") == pytest.approx(0.97)
    assert events.drawdown(balanced, "test", 0) == pytest.approx(0.06)


def test_an_interventions_steps_are_shaded_and_named_once():
    rows = [{"step": step, "value": 0.5} for step in (0, 100)]
    spans = [Span("freeze E", 10, 30), Span("freeze E", 50, 90)]
    (ax,) = draw(pd.DataFrame(rows), [View("value", "value", ())], spans=spans).axes
    shaded = [patch for patch in ax.patches if isinstance(patch, Rectangle)]
    assert ax.get_legend_handles_labels()[1] == ["freeze E"]
    assert [(one.get_x(), one.get_width()) for one in shaded] == [(10, 20), (50, 40)]
