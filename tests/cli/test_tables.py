"""Printed tables take their captions and layout from the row type, and keep users' text as text."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from rich.cells import cell_len

import interp
from interp.analysis.rows import columns_of
from interp.text.column import Column
from interp.text.table_layout import format_table

OWN_PROBE = '''
from dataclasses import dataclass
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
    assert defined[0] == "effect" and {"at", "gap", "raw", "direction"} < set(defined)
    assert not {"layer", "head", "site", "low"} & set(defined)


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
