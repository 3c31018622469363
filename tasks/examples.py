"""A user's own examples and pairs, from CSV or a data frame."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from interp.errors import UsageError
from interp.tasks.data import Batch, Pairs, padded
from interp.text.tables import Row, column_key, number, read_rows, whole_number

Encode = Callable[[str, bool], list[int]]
"""Text to token ids; the flag says that it starts a prompt, and so may need a first token."""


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
            values = [number(part) for part in _parts(text)]
            if None in values or len(values) != self.context * self.vocabulary:
                raise row.error(f"{column} must hold {self.context} x {self.vocabulary} numbers")
            return values
        tokens = _ids(text)
        if tokens is None and self.encode is None:
            raise row.error(f"{column} is {text[:40]!r}; write token ids, with spaces between")
        if tokens is None and self.encode is not None:
            tokens = self.encode(text, True)
        return self.completed(tokens or [], row, column)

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

    def answer(self, row: Row, column: str, prompt: str) -> float:
        text = row.get(column)
        if self.outputs == 1:
            if (value := number(text)) is None:
                raise row.error(f"{column} is {text[:40]!r}, not a number")
            return value
        if self.encode is not None and text and (_ids(prompt) is None or _ids(text) is None):
            return _one_token(self.encode, row, column, prompt)
        index = {"false": 0, "true": 1}.get(text.lower())
        index = row.integer(column) if index is None else index
        if not 0 <= index < self.outputs:
            raise row.error(f"{column} is {index}; the model's classes are 0 to {self.outputs - 1}")
        return index

    def position(self, row: Row, sequence: list[Any]) -> int:
        length = self.context if self.vectors else len(sequence)
        place = row.integer("position") if row.get("position") else self.readout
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
    """`tokens,answer`, and perhaps `position`, `wrong` and `split`, as one batch per split."""
    splits: dict[str, list[Row]] = {}
    rows = _rows(source, ("tokens", "answer"))
    for column in ("wrong", "split"):
        blank = [row for row in rows if not row.get(column)]
        if 0 < len(blank) < len(rows):
            raise blank[0].error(f"{column} is empty, though other rows have it")
    for row in rows:
        splits.setdefault(row.get("split").lower() or "data", []).append(row)
    return {name: _batch(members, form) for name, members in splits.items()}


def _batch(rows: list[Row], form: Format) -> Batch:
    def answers(column: str) -> Tensor:
        return torch.tensor([form.answer(row, column, row.get("tokens")) for row in rows])

    sequences = [form.sequence(row, "tokens") for row in rows]
    positions = torch.tensor([[form.position(*both)] for both in zip(rows, sequences, strict=True)])
    wrong = answers("wrong") if rows[0].get("wrong") else None
    return Batch(form.stacked(sequences), answers("answer")[:, None], positions, wrong=wrong)


def read_pairs(source: Any, form: Format) -> Pairs:
    """`clean,corrupt,answer,wrong`, and perhaps `position`."""
    cleans, corrupts, answers, positions = [], [], [], []
    for row in _rows(source, ("clean", "corrupt", "answer", "wrong")):
        clean, corrupt = form.sequence(row, "clean"), form.sequence(row, "corrupt")
        if len(clean) != len(corrupt):
            lengths = f"clean has {len(clean)} tokens and corrupt has {len(corrupt)}"
            raise row.error(f"{lengths}; patching needs them equally long")
        cleans.append(clean)
        corrupts.append(corrupt)
        answers.append([form.answer(row, key, row.get("clean")) for key in ("answer", "wrong")])
        positions.append(form.position(row, clean))
    right, wrong = torch.tensor(answers).unbind(1)
    return Pairs(
        form.stacked(cleans), form.stacked(corrupts), right, wrong, torch.tensor(positions)
    )


def _rows(source: Any, needed: tuple[str, ...]) -> list[Row]:
    wanted = "the columns " + ", ".join(needed)
    if isinstance(source, str | Path):
        path = Path(source).expanduser()
        return read_rows(path, lambda keys: set(needed) <= set(keys), wanted)[1]
    records = source.to_dict("records") if hasattr(source, "to_dict") else source
    if not (isinstance(records, list | tuple) and records and isinstance(records[0], dict)):
        raise UsageError(f"Give a CSV file, a DataFrame or a list of dictionaries, with {wanted}.")
    cells = [{column_key(str(k)): _as_text(v) for k, v in record.items()} for record in records]
    if not set(needed) <= set(cells[0]):
        raise UsageError(f"The table needs {wanted}.")
    return [Row("The table", index, row) for index, row in enumerate(cells)]


def _as_text(value: Any) -> str:
    plain = value.tolist() if hasattr(value, "tolist") else value
    return "" if plain is None or plain != plain else str(plain)


def _parts(text: str) -> list[str]:
    return re.sub(r"^(tensor|array)|[\[\](),;]", " ", text).split()


def _ids(text: str) -> list[int] | None:
    parts = [whole_number(part) for part in _parts(text)]
    return None if None in parts else [part for part in parts if part is not None]


def _one_token(encode: Encode, row: Row, column: str, prompt: str) -> int:
    """A word that follows a word has a space before it, whether or not the CSV kept one."""
    word = row.get(column)
    spaced = row.cells[column].startswith(" ") or (word[0].isalnum() and prompt[-1] not in "\"'([")
    tokens = encode(f" {word}" if spaced else word, False)
    if len(tokens) != 1:
        raise row.error(f"{column} {word[:40]!r} is {len(tokens)} tokens; it must be one")
    return tokens[0]
