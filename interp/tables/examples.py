"""Reading a user's own examples and pairs from a CSV file or a DataFrame."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from interp.errors import UsageError
from interp.tables.algorithm_columns import algorithm_answers, stacked
from interp.tables.answer_sets import set_members
from interp.tables.answers import split_rows
from interp.tables.columns import INPUTS, NoteCallback, ParsedTable, Table as Table, read_table
from interp.tables.reading import ReadingOptions
from interp.tables.tokenizing import TableTokenizer
from interp.tasks.data import PADDING, Batch, Pairs, padded
from interp.text import lists
from interp.text.delimited import TableRow
from interp.text.tokenizer import Tokenizer


def _ignore_note(sentence: str) -> None:
    """Discard a note, for a caller that shows none."""


@dataclass(frozen=True)
class InputFormat:
    """The sizes and conventions of a model's inputs and answers, against which rows are parsed."""

    vocabulary: int
    context: int
    outputs: int
    vectors: bool = False
    tokenizer: Tokenizer | None = None
    readout_token: int | None = None
    """A token that is appended to any input that lacks it, such as the `=` of `a b =`."""
    pad_token: int | None = None
    readout: int | Literal["before-padding"] = -1
    reading: ReadingOptions = ReadingOptions()

    @classmethod
    def of(
        cls, spec: Any, readout_token: int | None, tokenizer: Tokenizer | None = None
    ) -> InputFormat:
        """Return the format that a `ModelSpec` accepts."""
        sizes = (spec.vocabulary, spec.context, spec.outputs, spec.input == "vectors")
        return cls(*sizes, tokenizer, readout_token, spec.pad_token, spec.readout)

    def tokenized(self, sheet: ParsedTable, note: NoteCallback = _ignore_note) -> ParsedTable:
        """Return the table with its text replaced by token ids."""
        if self.tokenizer is not None and not self.vectors:
            sizes = self.vocabulary, self.outputs
            tokenizing = TableTokenizer(sheet, self.tokenizer, self.reading, note, *sizes)
            sheet = replace(sheet, rows=tokenizing.rows())
        elif not {self.reading.prompts, self.reading.answers} <= {"auto", "ids"}:
            raise UsageError("This model has no tokenizer, so its prompts and answers are no text.")
        return replace(sheet, rows=_with_clear_lists(sheet.rows))

    def sequence(self, row: TableRow, column: str) -> list[Any]:
        """Parse one input, written as text or as numbers, without the context of a table."""
        return self.numbers(self.tokenized(ParsedTable([row], {column: column})).rows[0], column)

    def numbers(self, row: TableRow, column: str) -> list[Any]:
        """Parse an input cell as token ids, or for a model of vectors as a flat list of floats."""
        text = row.get(column)
        if not text:
            raise row.error(f"{column} is empty")
        if self.vectors:
            if (values := lists.reals(row, column, self.context * self.vocabulary)) is None:
                raise row.error(f"{column} must hold {self.context} x {self.vocabulary} numbers")
            return values
        if lists.is_list_of_ids(text):
            return self.completed(lists.ids(row, column, self.vocabulary), row, column)
        raise row.error(
            f"{column} is {text[:40]!r}; write token ids, with spaces between, since the model has "
            "no tokenizer"
        )

    def completed(self, tokens: list[int], row: TableRow, column: str) -> list[int]:
        """Check an input's tokens and length, and append the read-out token if it is missing."""
        if bad := [token for token in tokens if not 0 <= token < self.vocabulary]:
            raise row.error(f"token {bad[0]} is outside the model's 0 to {self.vocabulary - 1}")
        end = self.readout_token
        if end is not None and end not in tokens and len(tokens) < self.context:
            tokens = [*tokens, end]
        if not 0 < len(tokens) <= self.context:
            raise row.error(
                f"{column} has {len(tokens)} tokens; the model takes 1 to {self.context}"
            )
        return tokens

    def answer(self, row: TableRow, column: str) -> float:
        """Parse an answer cell as a class, or for a regression as a real number."""
        text = row.get(column)
        if self.outputs == 1:
            return row.real(column, lists.lone(text))
        index = {"false": 0, "true": 1}.get(lists.lone(text).lower())
        index = row.integer(column, lists.lone(text)) if index is None else index
        if not 0 <= index < self.outputs:
            raise row.error(f"{column} is {index}; the model's classes are 0 to {self.outputs - 1}")
        return index

    def position(self, row: TableRow, sequence: list[Any]) -> int:
        """Return the row's scored position, counted from the start. The default is `readout`."""
        length = self.context if self.vectors else len(sequence)
        stated = lists.lone(row.get("position"))
        place = row.integer("position", stated) if stated else self.readout
        if place == "before-padding":
            return max((i for i, t in enumerate(sequence) if t != self.pad_token), default=0)
        if not -length <= place < length:
            raise row.error(f"position {place} is outside its {length} tokens, counted from 0")
        return place % length

    def stacked(self, sequences: list[list[Any]]) -> Tensor:
        """Stack parsed inputs into one tensor, padding shorter ones."""
        if self.vectors:
            return torch.tensor(sequences).view(-1, self.context, self.vocabulary)
        return padded(sequences)


def read_examples(
    source: Any, form: InputFormat, note: NoteCallback = _ignore_note
) -> dict[str, Batch]:
    """Read a table of examples, and return one batch for each split.

    The columns are `tokens` and `answer`, and optionally `position`, `wrong` and `split`. `answer`,
    `position` and `wrong` may each hold several numbers. With no `split`, the batch is called
    `data`.
    """
    as_written = read_table(source, ("tokens", "answer"), note)
    sheet = form.tokenized(as_written, note)
    for column in ("wrong", "split"):
        blank = [row for row in sheet.rows if not row.get(column)]
        if 0 < len(blank) < len(sheet.rows):
            raise blank[0].error(f"{column} is empty, though other rows have it")
    examples = _one_per_answer(sheet, form)
    members: dict[str, list[int]] = {}
    for index, copies in enumerate(examples):
        members.setdefault(copies[0].get("split").lower() or "data", []).append(index)
    splits = {
        name: _batch(sheet, [examples[i] for i in own], form) for name, own in members.items()
    }
    for algorithm in form.reading.algorithms:
        answers = algorithm_answers(as_written, algorithm, list(map(len, examples)), form)
        is_soft = any(isinstance(one, Tensor) for one in answers)
        for name, batch in splits.items():
            own = [answers[index] for index in members[name]]
            scored = batch.positions.shape[1]
            batch.algorithms[algorithm] = stacked(own, is_soft, scored, form.outputs)
    return splits


def read_pairs(source: Any, form: InputFormat, note: NoteCallback = _ignore_note) -> Pairs:
    """Read a table of pairs: `clean`, `corrupt`, `answer`, `wrong` and optionally `position`."""
    sheet = form.tokenized(read_table(source, ("clean", "corrupt", "answer", "wrong"), note), note)
    rows = _one_per_answer(sheet, form)
    corrupts = []
    for row, *_ in rows:
        clean = form.numbers(row, "clean")
        corrupt = form.numbers(row, "corrupt")
        if len(clean) != len(corrupt):
            lengths = f"clean has {len(clean)} tokens and corrupt has {len(corrupt)}"
            raise row.error(f"{lengths}; patching needs them equally long")
        corrupts.append(corrupt)
    batch = _batch(sheet, rows, form)
    if batch.wrong is None:
        raise rows[0][0].error("wrong is empty")
    answers = batch.targets.squeeze(1), batch.wrong, batch.positions.squeeze(1)
    sets = batch.answer_set, batch.wrong_set
    return Pairs(batch.inputs, form.stacked(corrupts), *answers, batch.mask, *sets)


def _members(sheet: ParsedTable, row: TableRow, column: str, form: InputFormat) -> list[str] | None:
    if form.outputs == 1 or column not in sheet.answers:
        return None
    return set_members(row, column, form.outputs, sheet.holds_sets(column))


def _one_per_answer(sheet: ParsedTable, form: InputFormat) -> list[list[TableRow]]:
    def is_set(row: TableRow, column: str) -> bool:
        return _members(sheet, row, column, form) is not None

    return split_rows(sheet.rows, is_set, form.outputs == 1)


def _batch(sheet: ParsedTable, rows: list[list[TableRow]], form: InputFormat) -> Batch:
    """Build a batch from examples, each of which is a list of one row per answer."""
    sequences = []
    positions = []
    for copies in rows:
        sequences.append(form.numbers(copies[0], sheet.inputs[0]))
        positions.append(places := [form.position(copy, sequences[-1]) for copy in copies])
        if len(set(places)) < len(places):
            twice = max(places, key=places.count)
            raise copies[0].error(f"position {twice} is given twice; each answer needs its own")
    mask = _zero_padded([[True] * len(copies) for copies in rows]).bool()
    targets, answer_set = _answers(sheet, rows, "answer", form)
    batch = Batch(
        form.stacked(sequences),
        targets,
        _zero_padded(positions),
        mask=None if mask.all() else mask,
        answer_set=answer_set,
    )
    if not rows[0][0].get("wrong"):
        return batch
    wrong, wrong_set = _answers(sheet, rows, "wrong", form)
    if answer_set is not None or wrong_set is not None:
        right = targets if answer_set is None else answer_set
        _refuse_overlap(rows, right, wrong if wrong_set is None else wrong_set)
    return replace(batch, wrong=wrong.squeeze(1), wrong_set=wrong_set)


def _refuse_overlap(rows: list[list[TableRow]], right: Tensor, wrong: Tensor) -> None:
    for (row,), ours, others in zip(rows, right.tolist(), wrong.tolist(), strict=True):
        if both := set(ours) & set(others) - {PADDING}:
            raise row.error(f"answer and wrong both hold the token or class {min(both)}")


def _answers(
    sheet: ParsedTable, rows: list[list[TableRow]], column: str, form: InputFormat
) -> tuple[Tensor, Tensor | None]:
    """Return the first class of each answer, and the whole sets if any answer has several."""
    classes = [[_classes(sheet, row, column, form) for row in copies] for copies in rows]
    firsts = _zero_padded([[members[0] for members in answers] for answers in classes])
    if all(len(members) == 1 for answers in classes for members in answers):
        return firsts, None
    if several := [copies[0] for copies in rows if len(copies) > 1]:
        raise several[0].error("it has several positions, and a table with sets is scored at one")
    return firsts, padded([members for (members,) in classes])


def _classes(sheet: ParsedTable, row: TableRow, column: str, form: InputFormat) -> list[Any]:
    if (members := _members(sheet, row, column, form)) is None:
        return [form.answer(row, column)]
    copies = (replace(row, cells={column: member}) for member in members)
    return sorted({form.answer(copy, column) for copy in copies})


def _zero_padded(rows: list[list[Any]]) -> Tensor:
    """Stack rows of different lengths into a tensor, padding the shorter ones with zeros."""
    width = max(map(len, rows))
    return torch.tensor([[*row, *[0] * (width - len(row))] for row in rows])


def _with_clear_lists(rows: list[TableRow]) -> list[TableRow]:
    """Put brackets around inputs such as `1,200`, if the table shows that commas separate ids.

    One input such as `3,11`, which can't be a single number, shows that.
    """

    def joined(row: TableRow) -> dict[str, str]:
        inputs = {column: row.get(column) for column in INPUTS}
        return {k: text for k, text in inputs.items() if re.fullmatch(r"\d+(,\d+)+", text)}

    texts = (text for row in rows for text in joined(row).values())
    if all(re.fullmatch(r"\d{1,3}(,\d{3})+", text) for text in texts):
        return rows
    return [
        replace(row, cells=row.cells | {k: f"[{text}]" for k, text in joined(row).items()})
        for row in rows
    ]
