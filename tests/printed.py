"""What must hold of every table that a built-in command prints."""

import re

from interp.text.cells import intervals_among
from interp.text.table_drawing import as_text

WHY_NOT = {"verdict": ("why_none", "reason"), "leader": ("why_none",), "used": ("why_not_used",)}
"""The verdicts that have several conditions, each with the columns that say which failed."""


def check_printed(result):
    layout = result.layout("")
    shown = {one.name: one for one in layout.columns}
    assert [line.partition(": ")[0] for line in layout.caption] == [
        one.title for one in shown.values()
    ]
    assert max(map(len, as_text(layout).splitlines())) <= 100
    hidden = {name.replace("_", " ") for name in result.rows[0] if name not in shown}
    for note in layout.notes:
        assert not hidden & set(re.findall(r"`([^`]+)`", note)), note
        assert not [name for name in result.rows[0] if "_" in name and f" {name} " in f" {note}"]
    for name, one in shown.items():
        if name in result.rows[0]:
            _check_cells(one, [row[name] for row in result.rows])
    for name, (low, _) in intervals_among(list(result.rows[0])).items():
        assert (
            low not in result.columns
            or f"`{name}`" in result.columns[low].meaning
            or ("`" not in result.columns[low].meaning)
        )
    if "probe" in result.method:
        _check_reasons(result.rows)
    latex = result.to_latex()
    assert latex.isascii() and latex.count(r"\begin{") == latex.count(r"\end{") > 0


def _check_cells(column, values):
    """Each cell is one of the values that the column of that name holds in `.table`."""
    numbers = [one for one in values if type(one) in (int, float)]
    for cell in map(str.strip, column.cells):
        if cell.startswith("n/a"):
            assert None in values, column.name
        elif cell in ("yes", "no") or column.is_text:
            assert cell in [
                {True: "yes", False: "no"}[v] if type(v) is bool else str(v) for v in values
            ]
        else:
            figure = re.split("[ /]", cell)[0].replace(",", "")
            assert "." not in figure or float in map(type, values), column.name
            decimals = len(figure.partition(".")[2])
            slack = 0.06 * abs(float(figure)) if "e" in figure else 0.51 * 10**-decimals
            assert min(abs(float(figure) - one) for one in numbers) <= slack, column.name


def _check_reasons(rows):
    for row in rows:
        for verdict, reasons in WHY_NOT.items():
            is_no = row.get(verdict) is False or row.get(verdict) == "none"
            if is_no and "budget" not in row:
                assert any(row.get(reason) for reason in reasons), verdict
