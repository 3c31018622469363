"""Reads a CSV file that `summarise --per-seed` saved, even after a spreadsheet has rewritten it."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from interp.errors import UsageError
from interp.results import Record
from interp.text import numerals
from interp.text.delimited import TableRow, column_key, read_rows, with_notation
from interp.text.numerals import Notation

_NEEDED = ("seed", "status", "ever", "final")
_TEXT = ("error", "leader", "unmeasured", "unmeasured_times")
_TRUTHS = {"true": True, "false": False}
_BLANK = ("", "nan", "n/a")
_NOTATIONS: tuple[Notation, ...] = ("point", "comma")


def read_seed_table(path: Path) -> tuple[tuple[str, ...], list[Record]]:
    """Return the names of the grid's keys, and a row for each seed."""
    columns, lines = read_rows(
        path, lambda keys: set(_NEEDED) <= set(keys), "seed, status, ever and final", _names
    )
    keys = tuple(columns[: columns.index("seed")])
    rest = columns[columns.index("seed") :]
    if "status" in keys:
        raise UsageError(f"{path} must have the grid's keys first, then seed, then the rest.")
    rest = [column for column in rest if _is_read(lines, column)]
    lines = with_notation(lines, [column for column in rest if column not in _TEXT])
    table = {key: _labels(lines, key, keys) for key in keys}
    table |= {column: _figures(lines, column) for column in rest}
    rows = [dict(zip(table, values, strict=True)) for values in zip(*table.values(), strict=True)]
    seen = set()
    for line, row in zip(lines, rows, strict=True):
        if (identity := tuple(row[key] for key in (*keys, "seed"))) in seen:
            raise line.error(f"seed {row['seed']} appears twice in its cell")
        seen.add(identity)
    return keys, rows


def _is_read(lines: list[TableRow], column: str) -> bool:
    """Whether to read a column. One that the user added and that holds only words is skipped."""
    endings = ("budget", "_step", "loss", "accuracy")
    if column in (*_NEEDED, *_TEXT, "planned") or column.endswith(endings):
        return True
    cells = {line.peek(column).lower() for line in lines} - set(_BLANK)
    return not cells or any(
        cell in _TRUTHS or numerals.number(cell, notation) is not None
        for cell in cells
        for notation in _NOTATIONS
    )


def _names(headings: list[str]) -> list[str]:
    """Turn headings into column names.

    They keep their spelling, unless our own headings have been restyled, as in `Seed`. All are then
    normalised.
    """
    spelt = [re.sub(r"^Unnamed: \d+$", "", heading.strip()) for heading in headings]
    if not set(_NEEDED) <= set(spelt):
        return [column_key(name) for name in spelt]
    known = re.compile("|".join(("arm", "planned", r"[^.]*budget", r"[^.]*_step", *_TEXT)))
    return [column_key(name) if known.fullmatch(column_key(name)) else name for name in spelt]


def _is_marked_as_text(line: TableRow, column: str) -> bool:
    """Whether a cell was quoted to mark it as text. Quotes say nothing if numbers have them too."""
    return column in line.quoted and "seed" not in line.quoted


def _is_blank(line: TableRow, column: str) -> bool:
    return not line.peek(column) and not _is_marked_as_text(line, column)


def _text(line: TableRow, column: str) -> str:
    return line.cells[column] if column in line.quoted else line.get(column)


def _labels(lines: list[TableRow], key: str, keys: tuple[str, ...]) -> list[Any]:
    """Return each row's value in the column `key`, which is one of those that name the cells.

    The column may write one number in two ways, such as `0.1` and `0.10`. If the same seed occurs
    with both, they must be different cells, so the whole column is kept as text. Otherwise we
    can't tell whether they are one cell or two, and raise an error.
    """
    # A key that only other arms vary is blank in every row of an arm.
    arms = [line.get("arm") if "arm" in keys and key != "arm" else None for line in lines]
    varying = {arm for arm, line in zip(arms, lines, strict=True) if not _is_blank(line, key)}
    is_unset = [arm is not None and arm not in varying for arm in arms]
    labels = [
        None if unset else _label(line, key) for line, unset in zip(lines, is_unset, strict=True)
    ]
    spellings: dict[Any, dict[str, TableRow]] = defaultdict(dict)
    for line, label in zip(lines, labels, strict=True):
        spellings[label].setdefault(line.get(key).lower(), line)
    if not (clash := next((used for used in spellings.values() if len(used) > 1), None)):
        return labels
    others = [[line.get(k) for k in (*keys, "seed") if k != key] for line in lines]
    if len({(label, *rest) for label, rest in zip(labels, others, strict=True)}) < len(lines):
        return [
            None if unset else _text(line, key) for line, unset in zip(lines, is_unset, strict=True)
        ]
    first, second, *_ = clash.values()
    raise second.error(
        f"{key} is {second.get(key)!r}, and {first.get(key)!r} in row {first.number}; spell them "
        "alike if they are one cell, or put them in quotes if they are two"
    )


def _label(line: TableRow, key: str) -> Any:
    """Read one key's value in one row, as text, a truth value or a number."""
    text = line.get(key)
    if _is_blank(line, key):
        raise line.error(f"{key} is empty")
    # A number with a decimal comma must be quoted in CSV, so its quotes don't mark it as text.
    needs_quotes = "," in text and line.notation == "comma"
    is_text = _is_marked_as_text(line, key) and not needs_quotes
    if key == "arm" or is_text or re.fullmatch(r"0\d+", text):
        return _text(line, key)
    if text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    if numerals.number(text, "point") is None and numerals.number(text, "comma") is None:
        return _text(line, key)
    return _number(line, key, line.notation)


def _figures(lines: list[TableRow], column: str) -> list[Any]:
    """Read a column that is not a key. Steps may use another decimal mark than the rest of the
    file.
    """
    notation = lines[0].notation
    if column == "planned" or column.endswith(("budget", "_step")):
        notation = numerals.notation_of_counts((line.get(column) for line in lines), notation)
    return [_figure(line, column, notation) for line in lines]


def _figure(line: TableRow, column: str, notation: Notation) -> Any:
    text = line.get(column)
    if column in _TEXT:
        return _text(line, column) or None
    if column == "status":
        if text.lower() not in ("complete", "failed", "pending"):
            raise line.error(f"status is {text!r}; it must be complete, failed or pending")
        return text.lower()
    if column == "seed":
        return line.integer(column)
    if text.lower() in _TRUTHS or column in ("ever", "final"):
        truths = _TRUTHS | {"1": True, "0": False, "": None}
        if text.lower() not in truths:
            raise line.error(f"{column} is {text!r}; it must be true or false")
        return truths[text.lower()]
    return None if text.lower() in _BLANK else _number(line, column, notation)


def _number(line: TableRow, column: str, notation: Notation) -> float:
    """Read a number. It is an int if it is written with no decimal mark or exponent."""
    text = numerals.unspaced(line.get(column))
    value = line.real(column, text, notation)
    digits = re.sub(r"[^\deE]", "", text)
    if re.fullmatch(r"[-+]?\d+", text):
        return int(text)
    return int(value) if value.is_integer() and digits == str(abs(int(value))) else value
