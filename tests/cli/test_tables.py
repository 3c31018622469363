"""Printed tables take their captions and layout from the row type, and keep users' text as text."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import pytest
from planted import REPOSITORY
from printed import check_printed
from rich.cells import cell_len

import interp
from interp.analysis.rows import columns_of
from interp.probes.representations.linear import DecodedFeature
from interp.runs.catalogue import last_scores
from interp.text.column import Column
from interp.text.table_drawing import format_table

OWN_PROBE = '''
import shutil
from dataclasses import dataclass, replace
from typing import Annotated

import interp


@dataclass(frozen=True)
class Unit:
    unit: int
    size: Annotated[float, interp.Column(main=True)]
    """How large the unit is.

    A table leaves this paragraph out.
    """
    odd: Annotated[bool, interp.Column("Whether it is the odd one.", claim=True)]


class Units(interp.Probe):
    def measure(self, subject) -> list[Unit]:
        return [Unit(index, index / 100, index == 3) for index in range(100)]
'''


def test_a_users_row_type_gives_the_caption_and_chooses_the_main_rows(cli, run42):
    Path("own.py").write_text(OWN_PROBE)
    printed = cli(f"probe own.py:Units --ckpt {run42.path}").out
    shown = repr(interp.over_steps(run42, "own.py:Units", step="last"))
    for text in (printed, shown):
        assert text.splitlines()[-2:] == [
            "size: how large the unit is.",
            "odd: whether it is the odd one.",
        ]
        units = [int(line.split()[0]) for line in text.splitlines()[4:44]]
        assert units == [3, *range(61, 100)]


def test_the_caption_defines_what_is_shown_in_the_terminal_and_in_python(cli, run42):
    printed = cli(f"patch --ckpt {run42.path} --at 1.0").out
    result = interp.patch(run42, at="1.0")
    assert printed == f"{result!r}\n" == f"{interp.survey(run42, interp.Patching(at='1.0'))[0]!r}\n"
    defined = [line.partition(":")[0] for line in printed.split("\n\n")[2].splitlines()]
    defined = [name for name in defined if not name.startswith(" ")]
    assert defined == ["step", "at", "pairs", "gap", "disagree", "direction", "raw", "effect"]


@pytest.mark.slow
def test_the_tables_of_runs_and_studies_explain_their_columns(cli, shown_results):
    shutil.copytree(REPOSITORY / "tests" / "stored" / "format-1", "checkpoints")
    lines = [
        "runs",
        "settings",
        "study --list",
        "study study --dry-run",
        "summarise study --per-seed",
    ]
    for line in (*lines, "summarise study --measure integral --measure ever"):
        assert cli(f"{line} --json").rows
        check_printed(shown_results[-1])
    check_printed(last_scores(interp.load("boolean")))
    assert " 2/2" in cli("runs").out
    assert cli("summarise study").out == f"{interp.summarise('study')!r}\n"


def test_a_heads_name_is_printed_under_a_heading_that_the_table_lacks():
    result = interp.Result.of({}, [{"layer": i, "head": 0, "effect": i / 2} for i in (0, 1)])
    assert repr(result).split()[:2] == ["layer.head", "effect"] and "\n1.0 " in repr(result)
    assert list(result.table) == ["layer", "head", "effect"]


def test_a_long_table_of_heads_is_printed_largest_first_within_each_step():
    rows = [
        {"step": step, "layer": i // 12, "head": i % 12, "effect": (-1) ** i * i / 100}
        for step in (0, 9)
        for i in range(36)
    ]
    result = interp.Result.of({}, rows, columns={"effect": Column(main=True, sorts=True)})
    (table,) = result.layout().parts
    assert table[0].cells == ["0"] * 36 + ["9"] * 36
    assert table[1].cells[:2] == table[1].cells[36:38] == ["2.11", "2.10"]
    assert "sorted by the size of `effect`" in repr(result) and result.rows == rows
    assert replace(result, rows=rows[:8]).layout().parts[0][0].cells[0] == "0.0"


def test_a_note_brings_the_column_that_it_names_or_goes_with_it():
    rows = [{"size": 0.5, "null_size": None}]
    notes = ["`null_size` is undefined.", "A remark."]
    assert "null size\n" in format_table(rows, notes=notes)
    assert format_table(rows, shown=["size"], notes=notes).endswith("0.500\n\nA remark.")


def test_a_count_is_printed_with_its_denominator():
    columns = {"edges": Column(out_of="of"), "of": Column(implied_by="edges")}
    assert format_table([{"edges": 13, "of": 46}], columns).split() == ["edges", "-----", "13/46"]


def test_points_that_only_a_plot_needs_stay_out_of_csv():
    rows = [{"score": 0.5, "points": [[0.1, 0.9]]}]
    result = interp.Result.of({}, rows, columns=columns_of(DecodedFeature, rows))
    result.to_csv("rows.csv")
    assert Path("rows.csv").read_text() == "score\n0.5\n" and "points" in result.to_json()


def test_of_several_row_types_the_one_with_these_columns_describes_them():
    @dataclass
    class Large:
        share: float
        """Of the large."""
        large: int

    @dataclass
    class Small:
        share: Annotated[float, Column(spare=True)]
        """Of the small."""
        small: int

    columns = columns_of(list[Large | Small], [{"share": 0.5, "small": 1}])
    assert columns["share"] == Column("Of the small.", spare=True)


def test_a_spare_column_goes_only_from_a_table_that_is_too_wide():
    def rows(count):
        return [{f"column{index}": row + 0.5 for index in range(count)} for row in range(5)]

    spare = {"column0": Column(spare=True)}
    assert "Only --csv" not in format_table(rows(10), spare)
    assert format_table(rows(12), spare).endswith("Only --csv and --json have: column0.")


def test_a_blank_column_is_shown_only_if_its_row_type_asks():
    rows = [{"unit": 0, "size": 0.5, "rho": None}]
    assert "rho" not in format_table(rows)
    assert "rho" in format_table(rows, {"rho": Column(kept_if_blank=True)})


def test_figures_and_counts_stay_aligned_beside_their_intervals():
    rows = [
        {"ever": 0, "ever_low": 0.0, "ever_high": 0.32, "ever_rate": 0.0, "ever_of": 8},
        {"ever": 10, "ever_low": 0.69, "ever_high": 1.0, "ever_rate": 1.0, "ever_of": 10},
    ]
    lines = format_table(rows, shown=["ever", "ever_low", "ever_high"]).splitlines()
    assert lines[2:] == ["  0/8 [0%, 32%]", "10/10 [69%, 100%]"]


def test_text_is_never_markup_and_the_terminal_changes_nothing(monkeypatch):
    names = ["[bold]x[/bold]", "[/nothing]", ":smile:", "\x1b[31m", "日本語", "long words " * 20]
    rows = [{"name": name, "[red]size": index + 0.5} for index, name in enumerate(names)]
    text = format_table(rows)
    assert all(name in text for name in (*names[:3], r"\x1b[31m", "[red]size"))
    assert {cell_len(line) for line in text.splitlines() if line.endswith("500")} == {100}
    assert text.count("long") == 20
    for name, value in {"COLUMNS": "20", "FORCE_COLOR": "1", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    assert format_table(rows) == text and "\x1b" not in text
