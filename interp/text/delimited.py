"""CSV as spreadsheets and data frames really save it."""

from __future__ import annotations

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from interp import limits
from interp.errors import UsageError
from interp.text import numerals
from interp.text.decoding import decoded, tidied
from interp.text.numerals import Notation

DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_NUMBER_LIST = r"(?:tensor\(|array\()?[\[(]+-?[\d. ][-+\deE. ,;\t|]*[\])]+"
_FORMULA = re.compile(r"'*(\s*[-=+@＝＋－＠]| *[\t\r\n])")
_QUOTED = "\0"
"""Marks a quoted cell on its way through `csv.reader`. No text file holds this character."""
_IN_QUOTES = r'"(?P<quoted>(?:[^"]++|"")*+)"'


@dataclass(frozen=True)
class Line:
    number: int
    """Counted from 1, as an editor shows it."""
    cells: list[str]
    quoted: tuple[int, ...] = ()
    """The places of the cells that stood in quotes."""
    written: Sequence[str] = ()
    """The cells with no character changed."""


class Repeated(str):
    """A cell whose heading stands twice in its table. That is an error only if the cell is read."""


@dataclass(frozen=True)
class Row:
    source: str
    number: int
    cells: dict[str, str]
    quoted: tuple[str, ...] = ()
    """The columns whose cells stood in quotes."""
    notation: Notation = "unknown"
    written: dict[str, str] = field(default_factory=dict)
    """A file's cells with no character changed, but for the spaces that its header has too."""

    def get(self, column: str) -> str:
        if isinstance(cell := self.cells.get(column, ""), Repeated):
            raise UsageError(f"In {self.source}, the column {column} appears twice; keep one.")
        return cell.strip()

    def glance(self, column: str) -> str:
        """The cell of a column that may turn out not to be needed, even if it appears twice."""
        return self.cells.get(column, "").strip()

    def as_written(self, column: str) -> str:
        self.get(column)
        return (self.written or self.cells).get(column, "")

    def may_be_padded(self, column: str) -> bool:
        """Whether spaces around the cell may be the file's layout, and no part of its text."""
        return column in self.written and column not in self.quoted

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self.source}, row {self.number}: {problem}.")

    def real(self, column: str, text: str | None = None, notation: Notation | None = None) -> float:
        """The number in `column`, or in `text` where that is only a part of the cell."""
        text, notation = self.get(column) if text is None else text, notation or self.notation
        if (value := numerals.number(text, notation)) is not None:
            return value
        if numerals.has_two_readings(text, notation):
            raise self.error(f"{column} is {text!r}, which {numerals.both_readings(text)}")
        raise self.error(f"{column} is {self.get(column)[:40]!r}, not a number")

    def integer(self, column: str, text: str | None = None) -> int:
        if not (value := self.real(column, text)).is_integer() or abs(value) >= 2**53:
            raise self.error(f"{column} is {self.get(column)[:40]!r}, not a whole number")
        return int(value)


def with_notation(rows: list[Row], columns: Sequence[str]) -> list[Row]:
    """The rows, reading `1,000` as the other cells of these numeric `columns` say they must."""
    notation = numerals.notation_of(row.glance(column) for row in rows for column in columns)
    return rows if notation == "unknown" else [replace(row, notation=notation) for row in rows]


def column_key(name: str) -> str:
    """A heading without its letter case, outer spaces or comment mark."""
    return re.sub(r"[\s_-]+", "_", name.strip().strip("#\"'").strip().lower())


def lines(text: str, delimiter: str, source: object, whole: str = _NUMBER_LIST) -> Iterator[Line]:
    """The rows that hold anything.

    Spaces around a quoted cell are dropped. A cell that matches the pattern `whole`, by default a
    list such as `[1, 2]`, needs no quotes. Quotes that don't enclose a cell are part of it.
    """

    def requoted(cell: re.Match[str]) -> str:
        if cell["quoted"] is not None:
            return f'"{_QUOTED}{cell["quoted"]}"'
        return '"' + cell["bare"].replace('"', '""') + '"'

    csv.field_size_limit(max(csv.field_size_limit(), 2**24))
    content = f'{_IN_QUOTES}|(?P<bare>{whole}|"[^{delimiter}\n]*)'
    tidy = re.sub(rf"(?<![^{delimiter}\n]) *+(?:{content}) *+(?![^{delimiter}\n])", requoted, text)
    reader = csv.reader(io.StringIO(tidy), delimiter=delimiter)
    try:
        for marked in reader:
            written = [cell.replace(_QUOTED, "") for cell in marked]
            cells = [unguarded(tidied(cell)) for cell in written]
            if any(cell.strip() for cell in cells):
                quoted = tuple(i for i, cell in enumerate(marked) if cell.startswith(_QUOTED))
                yield Line(reader.line_num, cells, quoted, written)
    except csv.Error as error:
        raise UsageError(f"{source}, row {reader.line_num}: {error}.") from error


def read_rows(
    path: Path,
    is_header: Callable[[list[str]], bool],
    wanted: str,
    names: Callable[[list[str]], Iterable[str]] = lambda headings: map(column_key, headings),
) -> tuple[list[str], list[Row]]:
    """The columns and the rows below them. Lines above the header are a title.

    `is_header` is given a line's `column_key`s, and `names` turns the headings into columns.
    """
    text = _with_newlines(decoded(path))
    top = "\n".join(text.split("\n", _TITLE_LINES)[:_TITLE_LINES])
    headers = [
        (line.number, -len(line.cells), delimiter, line.cells)
        for delimiter in DELIMITERS
        for line in lines(top, delimiter, path)
        if is_header([column_key(cell) for cell in line.cells])
    ]
    if not headers:
        raise UsageError(f"{path} needs a header row with {wanted}.")
    start, _, delimiter, headings = min(headers)
    columns, keys = list(names(headings)), [column_key(cell) for cell in headings]
    repeated = {column for column, count in Counter(columns).items() if column and count > 1}
    width = max(i for i, key in enumerate(keys) if key) + 1
    rows = []
    for line in lines(text, delimiter, path):
        if line.number <= start or [column_key(cell) for cell in line.cells] == keys:
            continue
        quoted = tuple(columns[i] for i in line.quoted if i < width)
        cells = with_repeats_marked(zip(columns, line.cells, strict=False), repeated)
        written = {
            column: cell if column in quoted else _unpadded(cell, heading)
            for column, cell, heading in zip(columns, line.written, headings, strict=False)
        }
        rows.append(Row(str(path), line.number, cells, quoted, written=written))
        if any(cell.strip() for cell in line.cells[width:]):
            problem = f"it has more cells than the header; quote any that contain {delimiter!r}"
            raise rows[-1].error(problem)
        limits.check(f"The number of rows in {path}", len(rows), limits.EXAMPLES)
    if not rows:
        raise UsageError(f"{path} has a header but no rows.")
    return [column for column in dict.fromkeys(columns) if column], rows


def with_repeats_marked(cells: Iterable[tuple[str, str]], repeated: Set[str]) -> dict[str, str]:
    """A row's cells by column. A `repeated` column has the first of its cells that is filled."""
    marked: dict[str, str] = {}
    for column, cell in cells:
        if not marked.get(column):
            marked[column] = Repeated(cell) if column in repeated else cell
    return marked


def _with_newlines(text: str) -> str:
    """A file with one kind of line ending means a newline by it, also in a cell.

    Where it has several kinds, those in quotes are part of their cells.
    """
    if len(set(re.findall(r"\r\n?|\n", text))) < 2:
        return re.sub(r"\r\n?", "\n", text)
    inside = rf"[^{DELIMITERS}\r\n]"
    cell_or_ending = rf"(?<!{inside}) *+{_IN_QUOTES} *+(?!{inside})|\r\n?"
    return re.sub(cell_or_ending, lambda found: "\n" if found[0][0] == "\r" else found[0], text)


def _unpadded(cell: str, heading: str) -> str:
    cell = cell.lstrip() if heading[:1].isspace() else cell
    return cell.rstrip() if heading[-1:].isspace() else cell


def guarded(text: str) -> str:
    """`text`, behind an apostrophe if a spreadsheet would run it as a formula.

    Text that only looks guarded, such as `'=1`, gets one too, so that `unguarded` is exact.
    """
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(cell: str) -> str:
    """The inverse of `guarded`. Any other apostrophe, as in `'tis`, stays."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def to_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """CSV in which no text can be taken for a formula.

    Text that could be taken for a number or a truth value stands in quotes, as numbers never do.
    """
    columns = list(dict.fromkeys(column for row in rows for column in row))
    table: list[Sequence[Any]] = [
        columns,
        *([row.get(column) for column in columns] for row in rows),
    ]
    # A lone blank cell needs quotes, or its row would be an empty line.
    return "".join((",".join(map(_cell, line)) or '""' * len(line)) + "\n" for line in table)


def _cell(value: Any) -> str:
    if value is None or isinstance(value, int | float):
        return "" if value is None else str(value)
    text = guarded(str(value))
    is_other_type = text.lower() in ("", "true", "false") or numerals.number(text) is not None
    if is_other_type or str(value) != str(value).strip() or re.search(r'[,"\r\n]|^[\[(]', text):
        return '"' + text.replace('"', '""') + '"'
    return text


def numbers_to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, float]]) -> str:
    """A table of numbers for `numbers_from_csv`. What is missing or not finite is blank.

    If any heading is guarded, all are quoted, the first too. That tells the reader that an
    apostrophe is a guard, which it is not in a table saved without guards.
    """
    text, headings = io.StringIO(), [guarded(column) for column in columns]
    needs_quotes = headings != list(columns) or any("\r" in heading for heading in headings)
    csv.writer(
        text, lineterminator="\n", quoting=csv.QUOTE_ALL if needs_quotes else csv.QUOTE_MINIMAL
    ).writerow(headings)
    table = csv.DictWriter(text, columns, lineterminator="\n")
    table.writerows({k: v for k, v in row.items() if math.isfinite(v)} for row in rows)
    return text.getvalue()


def numbers_from_csv(text: str) -> list[dict[str, float]]:
    """The rows, without their blank cells. A damaged table raises `ValueError` or `csv.Error`."""
    if not text.endswith("\n"):
        raise ValueError("The table is cut off.")
    headings, *rows = csv.reader(io.StringIO(text, newline=""))
    columns = [unguarded(heading) for heading in headings] if text.startswith('"') else headings
    cells = (zip(columns, row, strict=True) for row in rows if row)
    return [{column: float(cell) for column, cell in row if cell} for row in cells]
