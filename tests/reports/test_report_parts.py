"""The parts of a report that can be checked without a browser."""

from functools import partial

import matplotlib
import pytest
from planted import TINY

import interp
from interp.charts import routes
from interp.charts.alignment import alignment_figure
from interp.charts.colours import colour
from interp.reports import heads, inputs, pictures
from interp.reports.data import ReportData
from interp.reports.page import Chapter, Section, as_code, draw_figures, render


def test_an_own_task_is_described_and_all_its_answers_are_shown():
    class Sorted(interp.SequenceTask):
        """Sort the numbers.

        This is too much detail.
        """

        def label(self, x):
            return sorted(x)

    run = interp.train("own", Sorted, TINY, steps=0)
    report = ReportData(run, run.steps, 6, Chapter("", ""))
    inputs.task(report)
    assert report.chapter.task == "Sort the numbers."
    (frame,) = inputs.attention_on_inputs(report, ["0.0"])[0]["frames"]
    batch = run.data(run.goal)[:1]
    said = run.network()(batch.inputs, batch.positions).argmax(-1)
    for key, tokens in (("said", said), ("answer", batch.targets)):
        assert frame[key] == ", ".join(map(str, tokens[0].tolist())) and tokens.numel() > 1


def test_backticks_in_a_users_text_survive_and_double_ones_mark_code():
    chapter = Chapter("", "", [f"{as_code('` <a> `b`')} and {as_code('c')}, ``d`` or a lone `."])
    page = render("report.html", chapters=[chapter], version="", has_explorer=0, has_seeds=0)
    assert "<code>` &lt;a&gt; `b`</code> and <code>c</code>, <code>d</code> or a lone `." in page


def test_a_setting_keeps_its_name_in_a_tables_heading():
    section = Section("")
    section.table("", [{"model.d_model": 8, "onset_step": 3}])
    assert section.blocks[0]["columns"] == ["model.d_model", "onset step"]


def test_a_verdict_gives_the_reason_that_the_effects_do_not_show():
    assert heads.verdict_of({"verdict": "none", "why_none": "not learned"}) == "none (not learned)"
    assert heads.verdict_of({"verdict": "none", "why_none": "small effect"}) == "none"


@pytest.mark.slow
def test_a_lone_circuit_has_no_section_on_how_it_changed(run42):
    page = interp.report(f"{run42.path}@0,last").path.read_text()
    assert "<h2>Circuits</h2>" in page and "<h2>How the circuits changed</h2>" not in page


@pytest.mark.slow
def test_the_explorer_calls_an_answer_by_the_tasks_name_for_it():
    class Named(interp.SequenceTask):
        def label(self, x):
            return x[0] % 2

        def class_names(self):
            return ["even", "odd"]

    page = interp.report(interp.train("named", Named, TINY, steps=0)).path.read_text()
    assert '"class": "even"' in page and '"class": 0' not in page


def test_edges_go_round_other_nodes_and_one_another():
    places = routes.places_of([["embed"], ["0.0", "0.1"], ["mlp0"], ["1.0", "1.1"], ["logits"]])
    edges = [("embed", "logits"), ("0.0", "1.1"), ("0.0", "1.1"), ("embed", "0.0")]
    bends = routes.bends(places, edges, 0.07)
    assert bends[1] != bends[2] and bends[3] == 0
    for ends, bend in zip(edges, bends, strict=True):
        x, y = routes.curve(*map(places.get, ends), bend)
        others = (place for name, place in places.items() if name not in ends)
        assert all(abs(x[y == level] - across).min(initial=1) >= 0.07 for across, level in others)


def test_a_long_series_is_thinned_around_its_turning_points(run42):
    report = ReportData(run42, run42.steps, 6, Chapter("", ""))
    assert len(report.steps) == 6 and {0, 256, 1056, 2000} <= set(report.steps)


@pytest.mark.slow
def test_a_long_series_stays_under_15_megabytes():
    settings = {"train.save_every": 2, "train.eval_every": 2, "train.eval_examples": 64}
    settings |= {"task.held_out": 64, "train.weight_decay": 0.4}
    run = interp.train("long", "max-parity", settings, steps=1000)
    assert len(run.steps) == 501
    assert interp.report(run).path.stat().st_size < 15e6


def test_figures_are_labelled_and_each_head_has_one_colour(run42):
    figure = interp.patch(run42, step=[1056, 2000], layer=1).plot()
    assert all(ax.get_xlabel() and ax.get_ylabel() for ax in figure.axes)
    assert [line.get_color() for line in figure.axes[0].lines] == [
        colour("1.0", 7),
        colour("1.1", 7),
    ]
    assert len({colour(f"{layer}.{head}", 0) for layer in range(3) for head in range(4)}) == 12


def test_a_name_on_a_button_is_the_step_that_the_summary_gives(run42):
    landmarks = ReportData(run42, run42.steps, 40, Chapter("", "")).landmarks
    assert landmarks[run42.events["onset"]] == "rule learned"
    assert landmarks[run42.events["generalisation"]] == "100% accuracy"
    assert landmarks[run42.events["saturation"]] == "shortcut learned"
    sparse = ReportData(run42, [0, 1024, 2000], 40, Chapter("", "")).landmarks
    assert "rule learned" not in sparse.values()


def test_backticks_become_code_and_markup_stays_text():
    chapter = Chapter("name", "", summary=["Run `a <b>` and <i>."])
    chapter.section("Empty").chart("Nothing to draw.", [], [])
    draw_figures([chapter])
    page = render("report.html", chapters=[chapter], has_explorer=False, has_seeds=False, version=1)
    assert "Run <code>a &lt;b&gt;</code> and &lt;i&gt;." in page and "Empty" not in page


LIKENESSES = [
    {"a": a, "b": b, "kind": 1, "null": 0.2, "likeness": 1 if a == b else 0.37}
    for a in "xy"
    for b in "xy"
]


def test_a_map_over_seeds_has_its_figures_in_its_cells():
    ax = alignment_figure("kinds", LIKENESSES).axes[0]
    assert [text.get_text() for text in ax.texts] == ["1.00", "0.37", "0.37", "1.00"]
    assert [text.get_color() for text in ax.texts[:2]] == ["black", "white"]


def test_a_worker_draws_a_figure_in_the_callers_style():
    drawing = partial(alignment_figure, "kinds", LIKENESSES)
    with matplotlib.rc_context({"figure.facecolor": "red"}):
        style = pictures._style()
        here = pictures._draw(drawing)
    assert pictures._draw_in_style(style, drawing) == here != pictures._draw(drawing)
