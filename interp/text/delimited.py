"""Reading and writing CSV, in the dialects that spreadsheets and data frames really save."""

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
"""Marks a cell as quoted while it passes through `csv.reader`.

No text file holds this character.
"""
_IN_QUOTES = r'"(?P<quoted>(?:[^"]++|"")*+)"'


@dataclass(frozen=True)
class CsvLine:
    """One line of a CSV file, split into cells."""

    number: int
    """The line number, counted from 1 as an editor shows it."""
    cells: list[str]
    quoted: tuple[int, ...] = ()
    """The indices of the cells that were in quotes."""
    written: Sequence[str] = ()
    """The cells exactly as written, whereas `cells` are normalised."""


class RepeatedColumnCell(str):
    """A cell whose heading appears twice in its table.

    That is an error only if the cell is read.
    """


@dataclass(frozen=True)
class TableRow:
    """One row of a user's table, with its cells by column and its source for error messages."""

    source: str
    number: int
    cells: dict[str, str]
    quoted: tuple[str, ...] = ()
    """The columns whose cells were in quotes."""
    notation: Notation = "unknown"
    written: dict[str, str] = field(default_factory=dict)
    """A file's cells exactly as written, except for padding spaces that the header has too."""

    def get(self, column: str) -> str:
        """Return a cell without outer spaces, or "" if it is missing.

        A repeated column is an error.
        """
        if isinstance(cell := self.cells.get(column, ""), RepeatedColumnCell):
            raise UsageError(f"In {self.source}, the column {column} appears twice; keep one.")
        return cell.strip()

    def peek(self, column: str) -> str:
        """Return a cell as `get` does, but allow a repeated column, since it may not be needed."""
        return self.cells.get(column, "").strip()

    def as_written(self, column: str) -> str:
        """Return a cell with its outer spaces and its exact characters."""
        self.get(column)
        return (self.written or self.cells).get(column, "")

    def may_be_padded(self, column: str) -> bool:
        """Return whether spaces around the cell may be the file's layout, and not its text."""
        return column in self.written and column not in self.quoted

    def error(self, problem: str) -> UsageError:
        """Return a `UsageError` that names this row and the `problem`."""
        return UsageError(f"{self.source}, row {self.number}: {problem}.")

    def real(self, column: str, text: str | None = None, notation: Notation | None = None) -> float:
        """Parse the number in `column`, or in `text` if that is given as a part of the cell."""
        text = self.get(column) if text is None else text
        notation = notation or self.notation
        if (value := numerals.number(text, notation)) is not None:
            return value
        if numerals.has_two_readings(text, notation):
            raise self.error(f"{column} is {text!r}, which {numerals.both_readings(text)}")
        raise self.error(f"{column} is {self.get(column)[:40]!r}, not a number")

    def integer(self, column: str, text: str | None = None) -> int:
        if not (value := self.real(column, text)).is_integer() or abs(value) >= 2**53:
            raise self.error(f"{column} is {self.get(column)[:40]!r}, not a whole number")
        return int(value)


def with_notation(rows: list[TableRow], columns: Sequence[str]) -> list[TableRow]:
    """Return the rows with the decimal mark that their numeric `columns` show, if they show one.

    That decides how an ambiguous number such as `1,000` is read.
    """
    notation = numerals.notation_of(row.peek(column) for row in rows for column in columns)
    return rows if notation == "unknown" else [replace(row, notation=notation) for row in rows]


def column_key(name: str) -> str:
    """Normalise a heading to lower case with underscores, so that `# Test Acc` is `test_acc`."""
    return re.sub(r"[\s_-]+", "_", name.strip().strip("#\"'").strip().lower())


def lines(
    text: str, delimiter: str, source: object, whole: str = _NUMBER_LIST
) -> Iterator[CsvLine]:
    """Yield the lines of `text` that are not blank, split at `delimiter`.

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
                yield CsvLine(reader.line_num, cells, quoted, written)
    except csv.Error as error:
        raise UsageError(f"{source}, row {reader.line_num}: {error}.") from error


def read_rows(
    path: Path,
    is_header: Callable[[list[str]], bool],
    wanted: str,
    names: Callable[[list[str]], Iterable[str]] = lambda headings: map(column_key, headings),
) -> tuple[list[str], list[TableRow]]:
    """Read a CSV file with any common delimiter, and return its columns and rows.

    The header is the first line whose `column_key`s satisfy `is_header`, and lines above it are
    skipped as a title. `wanted` describes the header in the error if there is none. `names` turns
    the headings into column names.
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
    columns = list(names(headings))
    keys = [column_key(cell) for cell in headings]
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
        rows.append(TableRow(str(path), line.number, cells, quoted, written=written))
        if any(cell.strip() for cell in line.cells[width:]):
            problem = f"it has more cells than the header; quote any that contain {delimiter!r}"
            raise rows[-1].error(problem)
        limits.check(f"The number of rows in {path}", len(rows), limits.EXAMPLES)
    if not rows:
        raise UsageError(f"{path} has a header but no rows.")
    return [column for column in dict.fromkeys(columns) if column], rows


def with_repeats_marked(cells: Iterable[tuple[str, str]], repeated: Set[str]) -> dict[str, str]:
    """Return a row's cells by column, with those of the `repeated` columns marked as such.

    A repeated column gets the first of its cells that is not empty.
    """
    marked: dict[str, str] = {}
    for column, cell in cells:
        if not marked.get(column):
            marked[column] = RepeatedColumnCell(cell) if column in repeated else cell
    return marked


def _with_newlines(text: str) -> str:
    """Convert a file's line endings to newlines.

    If the file has one kind of line ending, those inside cells are converted too. If it has
    several, those in quotes are part of their cells and are kept.
    """
    if len(set(re.findall(r"\r\n?|\n", text))) < 2:
        return re.sub(r"\r\n?", "\n", text)
    inside = rf"[^{DELIMITERS}\r\n]"
    cell_or_ending = rf"(?<!{inside}) *+{_IN_QUOTES} *+(?!{inside})|\r\n?"
    return re.sub(cell_or_ending, lambda found: "\n" if found[0][0] == "\r" else found[0], text)


def _unpadded(cell: str, heading: str) -> str:
    """Strip a cell's spaces on each side on which its heading has spaces too."""
    cell = cell.lstrip() if heading[:1].isspace() else cell
    return cell.rstrip() if heading[-1:].isspace() else cell


def guarded(text: str) -> str:
    """Put an apostrophe before `text` if a spreadsheet would run it as a formula.

    Text that only looks guarded, such as `'=1`, gets one too, so that `unguarded` is an exact
    inverse.
    """
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(cell: str) -> str:
    """Remove the apostrophe that `guarded` added. Any other, as in `'tis`, stays."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def to_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Format rows as CSV in which a spreadsheet can't take any text for a formula.

    Text that looks like a number or a truth value is quoted, and real numbers never are.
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
    """Format rows of numbers as CSV, leaving a cell blank if it is missing or not finite.

    If any heading is guarded against formulas, all headings are quoted. That tells
    `numbers_from_csv` that a leading apostrophe is a guard, and not part of the name.
    """
    text = io.StringIO()
    headings = [guarded(column) for column in columns]
    needs_quotes = headings != list(columns) or any("\r" in heading for heading in headings)
    csv.writer(
        text, lineterminator="\n", quoting=csv.QUOTE_ALL if needs_quotes else csv.QUOTE_MINIMAL
    ).writerow(headings)
    table = csv.DictWriter(text, columns, lineterminator="\n")
    table.writerows({k: v for k, v in row.items() if math.isfinite(v)} for row in rows)
    return text.getvalue()


def numbers_from_csv(text: str) -> list[dict[str, float]]:
    """Parse the output of `numbers_to_csv`, leaving blank cells out of the rows.

    A damaged table raises `ValueError` or `csv.Error`.
    """
    if not text.endswith("\n"):
        raise ValueError("The table is cut off.")
    headings, *rows = csv.reader(io.StringIO(text, newline=""))
    columns = [unguarded(heading) for heading in headings] if text.startswith('"') else headings
    cells = (zip(columns, row, strict=True) for row in rows if row)
    return [{column: float(cell) for column, cell in row if cell} for row in cells]
