"""CSV as spreadsheets and data frames really save it."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from interp import limits
from interp.errors import UsageError
from interp.text.decoding import read_text

DELIMITERS = ",;\t|"
_TITLE_LINES = 50


@dataclass(frozen=True)
class Line:
    number: int
    """Counted from 1, as an editor shows it."""
    cells: list[str]


@dataclass(frozen=True)
class Row:
    source: str
    number: int
    cells: dict[str, str]

    def get(self, column: str) -> str:
        return self.cells.get(column, "").strip()

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self.source}, row {self.number}: {problem}.")

    def integer(self, column: str) -> int:
        if (value := whole_number(self.get(column))) is None:
            raise self.error(f"{column} is {self.get(column)[:40]!r}, not a whole number")
        return value


def column_key(name: str) -> str:
    """A heading without its letter case, outer spaces or comment mark."""
    return re.sub(r"[\s_-]+", "_", name.strip().strip("#\"'").strip().lower())


def number(text: str) -> float | None:
    """The finite number in `text`, with a point or a comma for decimals."""
    plain = text.strip().replace("\u2212", "-").replace(",", ".")
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", plain):
        return None
    return float(plain) if math.isfinite(float(plain)) else None


def whole_number(text: str) -> int | None:
    value = number(text)
    # "1,000" is one or a thousand, by country.
    if value is None or not value.is_integer() or re.fullmatch(r"\d+,\d{3}", text.strip()):
        return None
    return int(value) if abs(value) < 2**53 else None


def ungrouped(text: str) -> str:
    """A count without the commas, points or spaces that a spreadsheet puts between thousands."""
    is_grouped = re.fullmatch(r"[1-9]\d{0,2}([.,\s]\d{3})+", text)
    return re.sub(r"\D", "", text) if is_grouped else text


def lines(text: str, delimiter: str, source: object) -> Iterator[Line]:
    """The rows that hold anything. An unquoted list such as `[1, 2]` stays one cell."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**24))
    # A space before an opening quote would make the quote part of the cell.
    tidy = re.sub(rf'(^|[{delimiter}]) +"(?=[^"\n]*" *([{delimiter}]|$))', r'\1"', text, flags=re.M)
    reader = csv.reader(io.StringIO(tidy), delimiter=delimiter)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield Line(reader.line_num, _rejoined(cells))
    except csv.Error as error:
        raise UsageError(f"{source}, row {reader.line_num}: {error}.") from error


def _rejoined(cells: list[str]) -> list[str]:
    joined: list[str] = []
    inside = False
    for cell in cells:
        if inside:
            joined[-1] += "," + cell
        else:
            joined.append(cell)
        inside = bool(inside or re.fullmatch(r"\s*(tensor\(|array\()?[\[(][-\d\s.]+", cell))
        inside = inside and not re.search(r"[\])]", cell)
    return joined


def read_rows(
    path: Path, is_header: Callable[[list[str]], bool], wanted: str
) -> tuple[list[str], list[Row]]:
    """The headings and the rows below them. Lines above the header are a title."""
    text = read_text(path)
    top = "\n".join(text.split("\n", _TITLE_LINES)[:_TITLE_LINES])
    found = [
        (line.number, -len(line.cells), delimiter, line.cells)
        for delimiter in DELIMITERS
        for line in lines(top, delimiter, path)
        if is_header([column_key(cell) for cell in line.cells])
    ]
    if not found:
        raise UsageError(f"{path} needs a header row with {wanted}.")
    start, _, delimiter, headings = min(found)
    keys = [column_key(cell) for cell in headings]
    if twice := [key for key in keys if key and keys.count(key) > 1]:
        raise UsageError(f"{path}, row {start}: the column {twice[0]} appears twice; keep one.")
    width = max(i for i, key in enumerate(keys) if key) + 1
    rows = []
    for line in lines(text, delimiter, path):
        if line.number <= start or [column_key(cell) for cell in line.cells] == keys:
            continue
        rows.append(Row(str(path), line.number, dict(zip(keys, line.cells, strict=False))))
        if any(cell.strip() for cell in line.cells[width:]):
            problem = f"it has more cells than the header; quote any that contain {delimiter!r}"
            raise rows[-1].error(problem)
        limits.check(f"The number of rows in {path}", len(rows), limits.EXAMPLES)
    if not rows:
        raise UsageError(f"{path} has a header but no rows.")
    return [key for key in keys if key], rows


def read_grid(path: Path) -> list[Line]:
    """A table that may have no header, split at whichever delimiter gives the most cells."""
    text = read_text(path)
    sample = text.strip().rpartition("\n")[2]
    delimiter = max(DELIMITERS, key=sample.count)
    if delimiter not in sample:
        text, delimiter = re.sub(r"(?<=\S) +(?=\S)", ",", text), ","
    text = re.sub(r"[\[\]]", "", text)
    return list(lines(text, delimiter, path))


def to_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """CSV in which no text can be taken for a spreadsheet formula."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _inert(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r"))
    return f"'{value}" if is_formula else value
