"""Deciding which cells of a table are text and which are token ids."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from interp.tables.columns import NoteCallback, ParsedTable
from interp.text import lists
from interp.text.delimited import TableRow

PromptReading = Literal["auto", "text", "ids"]
AnswerReading = Literal["auto", "as-written", "spaced", "ids"]

_PRINTED_LIST = re.compile(r"(tensor\(|array\()?\[.*\d.*[\])]|\(\d+,.*\)", re.DOTALL)
_PRINTED_NUMBER = re.compile(r"(tensor|array|(np|numpy)\.\w+)\(\d.*\)")
_ID = re.compile(r"(0|[1-9][0-9]{0,8})(\.0+)?")
_UNUSUAL_IN_TEXT = 10_000
"""A number this large is taken for a token id.

Few prompts count so high, and most lists of a language model's ids do.
"""


@dataclass(frozen=True)
class ReadingOptions:
    """The options that say how a table is read. Most are for a model that has a tokenizer."""

    prompts: PromptReading = "auto"
    answers: AnswerReading = "auto"
    first_token: bool = True
    """Whether prompts get the model's usual prefix, such as a BOS token."""
    algorithms: tuple[str, ...] = ()
    """The columns of a table of examples that hold the answers of rival algorithms."""


def is_printed(text: str) -> bool:
    """Return whether `text` is token ids as Python prints them, such as `[1, 2]` or `tensor(3)`."""
    is_wrapped = _PRINTED_LIST.fullmatch(text) or _PRINTED_NUMBER.fullmatch(text)
    return bool(is_wrapped) and lists.is_list_of_ids(text)


def prompts_in_ids(
    sheet: ParsedTable, reading: ReadingOptions, vocabulary: int, note: NoteCallback
) -> Callable[[TableRow, str], bool]:
    """Return a function that says whether a row's input in some column is token ids.

    Bare numbers that could equally be text raise `UsageError`.
    """
    named = {column for column in sheet.inputs if sheet.holds_ids(column)}
    if reading.prompts != "auto":
        return lambda row, column: column in named or reading.prompts == "ids"
    cells = [(row, column) for row in sheet.rows for column in sheet.inputs if column not in named]
    unmarked = [(row, column) for row, column in cells if not is_printed(row.get(column))]
    if numbers := [(row, column) for row, column in unmarked if _is_numbers(row.get(column))]:
        items = (item for row, column in unmarked for item in lists.parts(row.get(column)))
        if not _look_like_ids(items, vocabulary):
            row, column = numbers[0]
            raise row.error(
                f"{column} is {row.get(column)[:40]!r}, which may be text or token ids; say which "
                "with --prompts text or --prompts ids, or write ids in square brackets"
            )
        note("The prompts are read as token ids; --prompts text reads them as text.")
    elif 0 < len(unmarked) < len(cells):
        note("The prompts in brackets are read as token ids; --prompts text reads them as text.")
    return lambda row, column: column in named or bool(numbers) or is_printed(row.get(column))


def _is_numbers(text: str) -> bool:
    """Return whether `text` is a bare list of numbers.

    `1, 2, 3,` is not, since it ends in a comma.
    """
    return text[:1].isdecimal() and text[-1].isdecimal() and lists.is_list_of_ids(text)


def _look_like_ids(items: Iterable[str], vocabulary: int) -> bool:
    numbers = [float(item) if _ID.fullmatch(item) else vocabulary for item in items]
    return _UNUSUAL_IN_TEXT <= max(numbers, default=0) < vocabulary


def answers_in_ids(
    sheet: ParsedTable,
    texts: Mapping[str, list[str]],
    text_rows: list[TableRow],
    is_token: Callable[[str], bool],
    outputs: int,
    note: NoteCallback,
) -> set[str]:
    """Return the answer columns that hold token ids.

    `texts` holds each column's answers in `text_rows`, the rows whose prompts are text. A column of
    bare numbers that could equally be text raises `UsageError`.
    """
    numeric: dict[str, list[str]] = {}
    for column, answers in texts.items():
        items = [item for text in answers if not is_printed(text) for item in text.split(" ")]
        if items and all(map(_ID.fullmatch, items)):
            numeric[column] = items
    if not numeric:
        return set()
    items = [item for items in numeric.values() for item in items]
    is_about_numbers = any(re.search(r"\d", row.get(sheet.inputs[0])) for row in text_rows)
    if _look_like_ids(items, outputs) and not is_about_numbers and not all(map(is_token, items)):
        note(f"The numbers under {' and '.join(numeric)} are read as token ids.")
        return set(numeric)
    row = text_rows[0]
    column = next(iter(numeric))
    raise row.error(
        f"{column} is {row.get(column)[:40]!r}, which may be text or a token id. Give --answers "
        "as-written if it goes on from the prompt with no space, --answers spaced if it follows "
        "a space, or --answers ids"
    )
