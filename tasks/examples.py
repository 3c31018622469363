"""A user's own examples and pairs, from CSV or a data frame."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Protocol

import torch
from torch import Tensor

from interp.errors import UsageError
from interp.tasks.answers import split_rows
from interp.tasks.data import Batch, Pairs, padded
from interp.text import lists
from interp.text.tables import Row, column_key, read_rows

Encode = Callable[[str, bool], list[int]]
"""Text to token ids; the flag says that it starts a prompt, and so may need a first token."""


class Frame(Protocol):
    """A pandas DataFrame, which is slow to import."""

    @property
    def columns(self) -> Any: ...

    def to_dict(self, *arguments: Any, **options: Any) -> Any: ...


Table = str | os.PathLike[str] | Frame | Sequence[Mapping[str, Any]]
"""A CSV file, a DataFrame, or a list of rows."""


@dataclass(frozen=True)
class Format:
    """What a model accepts, and so what a row must hold."""

    vocabulary: int
    context: int
    outputs: int
    vectors: bool = False
    encode: Encode | None = None
    readout_token: int | None = None
    """Appended to rows that leave it out."""
    pad_token: int | None = None
    readout: int | Literal["before-padding"] = -1

    @classmethod
    def of(cls, spec: Any, readout_token: int | None, encode: Encode | None = None) -> Format:
        """The format of a `ModelSpec`."""
        sizes = (spec.vocabulary, spec.context, spec.outputs, spec.input == "vectors")
        return cls(*sizes, encode, readout_token, spec.pad_token, spec.readout)

    def sequence(self, row: Row, column: str) -> list[Any]:
        text = row.get(column)
        if not text:
            raise row.error(f"{column} is empty")
        if self.vectors:
            if (values := lists.reals(row, column, self.context * self.vocabulary)) is None:
                raise row.error(f"{column} must hold {self.context} x {self.vocabulary} numbers")
            return values
        if lists.is_list_of_ids(text):
            return self.completed(lists.ids(row, column, self.vocabulary), row, column)
        if self.encode is None:
            raise row.error(f"{column} is {text[:40]!r}; write token ids, with spaces between")
        return self.completed(self.encode(text, True), row, column)

    def completed(self, tokens: list[int], row: Row, column: str) -> list[int]:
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

    def is_text(self, row: Row, column: str, prompt: str) -> bool:
        """Whether an answer is for the tokenizer to read."""
        if self.encode is None or self.outputs == 1 or not (text := row.get(column)):
            return False
        return not all(map(lists.is_list_of_ids, (prompt, text)))

    def answer(self, row: Row, column: str, prompt: str) -> float:
        text = row.get(column)
        if self.outputs == 1:
            return row.real(column, lists.lone(text))
        if self.encode is not None and self.is_text(row, column, prompt):
            return _one_token(self.encode, row, column, prompt)
        index = {"false": 0, "true": 1}.get(lists.lone(text).lower())
        index = row.integer(column, lists.lone(text)) if index is None else index
        if not 0 <= index < self.outputs:
            raise row.error(f"{column} is {index}; the model's classes are 0 to {self.outputs - 1}")
        return index

    def position(self, row: Row, sequence: list[Any]) -> int:
        length = self.context if self.vectors else len(sequence)
        stated = lists.lone(row.get("position"))
        place = row.integer("position", stated) if stated else self.readout
        if place == "before-padding":
            return max((i for i, t in enumerate(sequence) if t != self.pad_token), default=0)
        if not -length <= place < length:
            raise row.error(f"position {place} is outside its {length} tokens, counted from 0")
        return place % length

    def stacked(self, sequences: list[list[Any]]) -> Tensor:
        if self.vectors:
            return torch.tensor(sequences).view(-1, self.context, self.vocabulary)
        return padded(sequences)


def read_examples(source: Any, form: Format) -> dict[str, Batch]:
    """`tokens,answer`, and perhaps `position`, `wrong` and `split`, as one batch per split.

    `answer`, `position` and `wrong` may each hold several numbers.
    """
    splits: dict[str, list[list[Row]]] = {}
    rows = _rows(source, ("tokens", "answer"))
    for column in ("wrong", "split"):
        blank = [row for row in rows if not row.get(column)]
        if 0 < len(blank) < len(rows):
            raise blank[0].error(f"{column} is empty, though other rows have it")
    for copies in _one_per_answer(rows, "tokens", form):
        splits.setdefault(copies[0].get("split").lower() or "data", []).append(copies)
    return {name: _batch(members, "tokens", form) for name, members in splits.items()}


def read_pairs(source: Any, form: Format) -> Pairs:
    """`clean,corrupt,answer,wrong`, and perhaps `position`."""
    rows = _one_per_answer(_rows(source, ("clean", "corrupt", "answer", "wrong")), "clean", form)
    corrupts = []
    for row, *_ in rows:
        clean, corrupt = form.sequence(row, "clean"), form.sequence(row, "corrupt")
        if len(clean) != len(corrupt):
            lengths = f"clean has {len(clean)} tokens and corrupt has {len(corrupt)}"
            raise row.error(f"{lengths}; patching needs them equally long")
        corrupts.append(corrupt)
    batch, wrong = _batch(rows, "clean", form), _answers(rows, "wrong", "clean", form)
    right, wrong, positions = (t.squeeze(1) for t in (batch.targets, wrong, batch.positions))
    return Pairs(batch.inputs, form.stacked(corrupts), right, wrong, positions, batch.mask)


def _one_per_answer(rows: list[Row], prompt: str, form: Format) -> list[list[Row]]:
    def is_text(row: Row, column: str) -> bool:
        return form.is_text(row, column, row.get(prompt))

    return split_rows(rows, is_text, form.outputs == 1)


def _batch(rows: list[list[Row]], prompt: str, form: Format) -> Batch:
    sequences, positions = [], []
    for copies in rows:
        sequences.append(form.sequence(copies[0], prompt))
        positions.append(places := [form.position(copy, sequences[-1]) for copy in copies])
        if len(set(places)) < len(places):
            twice = max(places, key=places.count)
            raise copies[0].error(f"position {twice} is given twice; each answer needs its own")
    mask = _filled([[True] * len(copies) for copies in rows]).bool()
    return Batch(
        form.stacked(sequences),
        _answers(rows, "answer", prompt, form),
        _filled(positions),
        wrong=_answers(rows, "wrong", prompt, form).squeeze(1) if rows[0][0].get("wrong") else None,
        mask=None if mask.all() else mask,
    )


def _answers(rows: list[list[Row]], column: str, prompt: str, form: Format) -> Tensor:
    return _filled([[form.answer(r, column, r.get(prompt)) for r in copies] for copies in rows])


def _filled(rows: list[list[Any]]) -> Tensor:
    """With zeros after the values of a row that has fewer."""
    width = max(map(len, rows))
    return torch.tensor([[*row, *[0] * (width - len(row))] for row in rows])


def _rows(source: Any, needed: tuple[str, ...]) -> list[Row]:
    wanted = "the columns " + ", ".join(needed)
    if not isinstance(source, str | os.PathLike):
        return _with_clear_lists(_table_rows(source, needed, wanted))
    _, rows = read_rows(Path(source).expanduser(), lambda keys: set(needed) <= set(keys), wanted)
    return _with_clear_lists(rows)


def _table_rows(source: Any, needed: tuple[str, ...], wanted: str) -> list[Row]:
    is_frame = hasattr(source, "to_dict") and hasattr(source, "columns")
    records = source.to_dict("records") if is_frame else source
    is_table = isinstance(records, list | tuple) and all(isinstance(r, Mapping) for r in records)
    if not (is_table and records):
        raise UsageError(f"Give a CSV file, a DataFrame or a list of dictionaries, with {wanted}.")
    rows = []
    for index, record in enumerate(records):
        cells = {column_key(str(name)): lists.as_text(value) for name, value in record.items()}
        rows.append(Row("The table", index, cells))
        if len(cells) < len(source.columns if is_frame else record):
            raise rows[-1].error("two of its columns have the same name; keep one")
    if not set(needed) <= set(rows[0].cells):
        raise UsageError(f"The table needs {wanted}.")
    return rows


def _with_clear_lists(rows: list[Row]) -> list[Row]:
    """Where one input such as `3,11` shows that commas separate ids, `1,200` is two ids too."""

    def joined(row: Row) -> dict[str, str]:
        inputs = {column: row.get(column) for column in ("tokens", "clean", "corrupt")}
        return {k: text for k, text in inputs.items() if re.fullmatch(r"\d+(,\d+)+", text)}

    texts = (text for row in rows for text in joined(row).values())
    if all(re.fullmatch(r"\d{1,3}(,\d{3})+", text) for text in texts):
        return rows
    return [
        replace(row, cells=row.cells | {k: f"[{text}]" for k, text in joined(row).items()})
        for row in rows
    ]


def _one_token(encode: Encode, row: Row, column: str, prompt: str) -> int:
    """A word that follows a word has a space before it, whether or not the CSV kept one."""
    word = row.get(column)
    spaced = row.cells[column].startswith(" ") or (word[0].isalnum() and prompt[-1] not in "\"'([")
    tokens = encode(f" {word}" if spaced else word, False)
    if len(tokens) != 1:
        raise row.error(f"{column} {word[:40]!r} is {len(tokens)} tokens; it must be one")
    return tokens[0]
