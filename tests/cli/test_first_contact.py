"""What a new user meets: the example, the help, tables, figures, reprs and errors."""

import os
import pydoc
import subprocess
import sys
import traceback
from pathlib import Path

import pandas as pd
import pytest
import typer
from hypothesis import given, strategies as st
from matplotlib.figure import Figure
from planted import TINY

import interp
from interp.analysis.questions import Question
from interp.charts.draw import draw
from interp.charts.views import View
from interp.cli.main import app
from interp.text.column import Column
from interp.text.docstrings import summary_of
from interp.text.table_drawing import format_table


def test_the_example_opens_anywhere_and_never_hides_the_users_own(cli):
    outcome = cli("patch --ckpt run42@2000 --layer 1")
    assert "Note: run42 is the example" in outcome.err and not os.listdir()
    heading, _, titles, _, first, *rest = outcome.out.splitlines()
    assert heading.startswith("step: 2000   site: z   pairs: rule")
    assert titles.split() == ["layer.head", "direction", "raw", "effect"]
    assert first.startswith("1.0         denoise") and "0.847 [0.8" in first
    assert any(line.startswith("effect: the share of the gap") for line in rest)
    cli("patch --ckpt run42 --root elsewhere").refuses("Unknown run")
    cli("train --name run42 --resume").refuses("no run run42")
    interp.train("run42", None, TINY, steps=1)
    assert interp.load("run42").steps == [0, 1]


def test_help_lists_every_command_whole_under_a_question(cli):
    group = typer.main.get_command(app)
    commands = group.commands
    said = " ".join(cli("--help").out.split())
    assert sorted(name for one in Question for name in group.answering(one)) == sorted(commands)
    assert all(f"{name} {summary_of(command.help)}" in said for name, command in commands.items())


def test_the_shell_completes_runs():
    Path("checkpoints/rule-first").mkdir(parents=True)
    asked = {
        "_INTERP_COMPLETE": "complete_bash",
        "COMP_WORDS": "interp patch --ckpt ru",
        "COMP_CWORD": "3",
    }
    done = subprocess.run(
        [sys.executable, "-m", "interp"], env=os.environ | asked, capture_output=True, text=True
    )
    assert done.stdout.split() == ["rule-first", "run42"]


@pytest.mark.slow
def test_a_long_table_shows_its_main_rows_and_how_to_get_the_rest(cli):
    line = "patch --ckpt run42 --site neurons --layer 1 --pairs rule"
    short, whole = (cli(f"{line} {more}").out for more in ("--csv all.csv", "--all"))
    assert short.count("\nmlp1.n") == 40 and "40 main rows of 256. --all" in short
    assert "mlp1.n2 " in short and whole.count("\nmlp1.n") == 256
    assert "gap_high" in Path("all.csv").read_text()


def test_a_long_series_loses_steps_and_keeps_its_heads():
    rows = [{"step": s, "head": str(h), "effect": h + s / 99} for s in range(20) for h in range(8)]
    text = format_table(rows, {"effect": Column(main=True)}, rest="")
    cells = [line.split() for line in text.splitlines()[2:-1]]
    assert [cell[:2] for cell in cells[::8]] == [[str(s), "0"] for s in (0, 5, 10, 15, 19)]
    assert "40 main rows of 160, from 5 of 20 steps" in text


CELLS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-9, 10**6),
    st.floats(-1e12, 1e12),
    st.text("ab ", max_size=150),
)


@pytest.mark.slow
@given(
    st.lists(st.lists(CELLS, min_size=24, max_size=24), min_size=1, max_size=4), st.integers(1, 24)
)
def test_any_table_fits_and_keeps_every_column(cells, count):
    rows = [{f"c{i}x": value for i, value in enumerate(row[:count])} for row in cells]
    text = format_table(rows)
    assert max(map(len, text.splitlines() or [""])) <= 100
    assert all(name in text for name in rows[0] if any(row[name] is not None for row in rows))


def test_a_figure_shows_itself_takes_axes_and_saves_as_the_command_does(run42):
    result = interp.patch(run42, layer=1)
    figure = result.plot("ours.pdf")
    figure.savefig("theirs.pdf")
    assert figure._repr_png_().startswith(b"\x89PNG")
    for name in ("ours.pdf", "theirs.pdf"):
        assert b"/Type3" not in Path(name).read_bytes()
    axes = (own := Figure()).subplots(1, 2)
    assert result.plot(ax=axes) is own and all(len(ax.patches) == 2 for ax in axes)
    with pytest.raises(interp.UsageError, match="has 2 panels"):
        result.plot(ax=axes[0])


def test_figures_name_their_scale_and_draw_no_mirror_image(run42):
    figure = interp.fingerprint(run42, step=[0, 2000], layer=0, permutations=20).plot()
    assert [ax.get_title("left") for ax in figure.axes] == ["value", "residue-0"] * 2
    assert {ax.get_xlabel() for ax in figure.axes} == {"step (square-root scale)"}


def test_upright_names_leave_a_panel_its_height_and_a_reference_is_named():
    def drawn(names):
        table = pd.DataFrame({"arm": names, "share": 0.5, "chance": 0.2})
        figure = draw(table, [View("share", "share", ("arm",), reference="chance")])
        figure.draw_without_rendering()
        return figure.axes[0]

    short, long = drawn(["a", "b"]), drawn(["freeze the shortcut heads", "remove the last layer"])
    assert long.bbox.height >= short.bbox.height
    assert [entry.get_text() for entry in long.get_legend().get_texts()] == ["chance"]


@pytest.mark.parametrize("steps", [[0], [0, 10]], ids=["bars", "lines"])
def test_panels_share_a_legend_only_if_they_have_the_same_reference(steps):
    table = pd.DataFrame({"step": steps, "mass": 0.5, "uniform": 0.2, "shuffled": 0.1})
    views = [View("mass", "mass", (), reference=r) for r in ("uniform", "shuffled", "shuffled")]
    legends = [ax.get_legend() for ax in draw(table, views).axes]
    entries = [legend and [text.get_text() for text in legend.get_texts()] for legend in legends]
    assert entries == [["uniform"], None, ["shuffled"]]


def test_reprs_help_and_tracebacks_are_short(run42):
    for value in (run42.dataset, run42.data("iid"), run42.pairs(), run42.network(), run42.load()):
        assert len(repr(value)) < 500 and "\n" not in repr(value)
    manual = pydoc.plain(pydoc.render_doc(interp.SequenceTask))
    assert len(manual.splitlines()) < 160 and "corruptions" in manual
    for mistake in (lambda: interp.patch(run42, layer=5), lambda: interp.train("a", "nope")):
        with pytest.raises(interp.UsageError) as caught:
            mistake()
        frames = traceback.extract_tb(caught.tb)
        assert len([frame for frame in frames if "jaxtyping" not in frame.filename]) <= 4
        assert len(caught.value._render_traceback_()) == 1
