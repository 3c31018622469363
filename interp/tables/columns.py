"""Reading a user's table into rows, and recognising the usual names for its columns."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from interp.errors import UsageError
from interp.text import lists
from interp.text.delimited import TableRow, column_key, read_rows, with_repeats_marked


class Frame(Protocol):
    """The part of a pandas DataFrame that we use, declared here since pandas is slow to import."""

    @property
    def columns(self) -> Any: ...

    def to_dict(self, *arguments: Any, **options: Any) -> Any: ...


Table = str | os.PathLike[str] | Frame | Sequence[Mapping[str, Any]]
"""A CSV file, a DataFrame, or a list of rows."""

NoteCallback = Callable[[str], None]
"""A callback that is given each remark for the user on how a table was read."""

INPUTS = ("tokens", "clean", "corrupt")
ANSWERS = ("answer", "wrong")

_ID_ENDINGS = ("_idx", "_id", "_ids")
_LIKE_POSITION = ("positions", "pos")
_RIGHT_SETS = ("answers", "correct_answers")
_WRONG_SETS = ("wrong_answers", "incorrect_answers")


def _with_ids(*names: str) -> list[str]:
    return [name + ending for name in names for ending in ("", *_ID_ENDINGS)]


_PROMPTS = ["prompt", "text", "clean_prompt", "clean_text", "clean_ids", "input", "input_ids"]
_OTHER_NAMES = {
    "tokens": ["clean", "token_ids", *_PROMPTS],
    "clean": ["tokens", "token_ids", *_PROMPTS],
    "corrupt": [
        name + ending
        for name in ("corrupt", "corrupted", "counterfactual")
        for ending in ("", "_prompt", "_text", "_ids")
    ],
    "answer": [*_with_ids("answer", "correct"), "correct_answer", *_RIGHT_SETS],
    "wrong": [*_with_ids("wrong", "incorrect"), "wrong_answer", "incorrect_answer", *_WRONG_SETS],
}


@dataclass(frozen=True)
class ParsedTable:
    """A table's rows, with its columns renamed to our names."""

    rows: list[TableRow]
    headings: dict[str, str]
    """A map from our name for each column of inputs or answers to the user's heading."""

    @property
    def inputs(self) -> list[str]:
        return [column for column in INPUTS if column in self.headings]

    @property
    def answers(self) -> list[str]:
        return [column for column in ANSWERS if column in self.headings]

    def holds_ids(self, column: str) -> bool:
        """Return whether the column's heading, such as `correct_idx`, says that it holds ids."""
        return self.headings[column].endswith(_ID_ENDINGS)

    def holds_sets(self, column: str) -> bool:
        """Return whether the column's heading says that it holds sets, as `wrong_answers` does."""
        return self.headings[column] in (*_RIGHT_SETS, *_WRONG_SETS)


def read_table(source: Any, needed: tuple[str, ...], note: NoteCallback) -> ParsedTable:
    """Read a CSV file, DataFrame or list of rows that must have the `needed` columns.

    A column may have any of its usual names, such as `prompt` for `tokens`. `wrong` is read if
    present.
    """
    wanted = "the columns " + ", ".join(needed)

    def is_header(keys: Collection[str]) -> bool:
        return all(column in keys or _other_names(column, keys) for column in needed)

    if isinstance(source, str | os.PathLike):
        keys, rows = read_rows(Path(source).expanduser(), is_header, wanted)
    elif not is_header(keys := list((rows := _table_rows(source, wanted))[0].cells)):
        raise UsageError(f"The table needs {wanted}.")
    # If a table uses our names, its other columns are the user's own and are not read.
    has_our_names = set(needed) <= set(keys)
    headings: dict[str, str] = {}
    for column in dict.fromkeys([*needed, "wrong"]):
        others = _other_names(column, keys)
        if column in keys or has_our_names:
            headings |= {column: column} if column in keys else {}
            for name in others:
                note(f"The column {name} is not read; to use it as {column}, {_how(column, keys)}.")
        elif len(others) > 1:
            source_name = rows[0].source
            raise UsageError(f"{source_name} has both {others[0]} and {others[1]}; keep one.")
        elif others:
            headings[column] = others[0]
    for name in (name for name in _LIKE_POSITION if name in keys):
        note(f"The column {name} is not read; to use it as position, {_how('position', keys)}.")
    ours = {name: column for column, name in headings.items() if name != column}
    return ParsedTable([_renamed(row, ours) for row in rows] if ours else rows, headings)


def _other_names(column: str, keys: Collection[str]) -> list[str]:
    """Return the headings among `keys` that are other names for `column`."""
    # Without a column of wrong answers, `answers` often holds the right and the wrong one.
    left_out = {column} if any(name in keys for name in _WRONG_SETS) else {column, "answers"}
    return [name for name in _OTHER_NAMES[column] if name in keys and name not in left_out]


def _how(column: str, keys: Collection[str]) -> str:
    return f"drop the column {column}" if column in keys else "call it that"


def _renamed(row: TableRow, ours: dict[str, str]) -> TableRow:
    def under_our_names(cells: dict[str, str]) -> dict[str, str]:
        return {ours.get(name, name): cell for name, cell in cells.items()}

    cells = under_our_names(row.cells)
    written = under_our_names(row.written)
    quoted = tuple(ours.get(name, name) for name in row.quoted)
    return replace(row, cells=cells, written=written, quoted=quoted)


def _table_rows(source: Any, wanted: str) -> list[TableRow]:
    """Convert a DataFrame or a list of dictionaries to rows of text."""
    is_frame = hasattr(source, "to_dict") and hasattr(source, "columns")
    with warnings.catch_warnings():
        # pandas warns that it drops a repeated column. Reading such a column is refused below.
        warnings.filterwarnings("ignore", "DataFrame columns are not unique")
        records = source.to_dict("records") if is_frame else source
    is_table = isinstance(records, list | tuple) and all(isinstance(r, Mapping) for r in records)
    if not (is_table and records):
        raise UsageError(f"Give a CSV file, a DataFrame or a list of dictionaries, with {wanted}.")
    rows = []
    for index, record in enumerate(records):
        names = Counter(column_key(str(name)) for name in (source.columns if is_frame else record))
        repeated = {name for name, count in names.items() if count > 1}
        cells = ((column_key(str(name)), lists.as_text(value)) for name, value in record.items())
        rows.append(TableRow("The table", index, with_repeats_marked(cells, repeated)))
    return rows
