"""A table's text, rewritten as token ids. What has two readings is refused with its row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from interp.tasks import reading as readings
from interp.tasks.columns import Sheet
from interp.tasks.continuations import Speller, ending_of, needs_space
from interp.tasks.reading import Reading
from interp.text import lists
from interp.text.tables import Row
from interp.text.tokenizer import Tokenizer


class Tokenizing:
    """One table, as one model reads it."""

    def __init__(
        self, sheet: Sheet, tokenizer: Tokenizer, reading: Reading, note: Callable[[str], None]
    ) -> None:
        self._sheet, self._reading, self._note = sheet, reading, note
        self._speller = Speller(tokenizer)

    def rows(self, vocabulary: int, outputs: int) -> list[Row]:
        """The table's rows, with ids in place of all their text."""
        sheet, prompt = self._sheet, self._sheet.inputs[0]
        is_ids = readings.prompts_in_ids(sheet, self._reading, vocabulary, self._note)
        inputs = [
            {
                column: self._prompt(row, column)
                for column in sheet.inputs
                if not is_ids(row, column)
            }
            for row in sheet.rows
        ]
        # The answers of a classifier or a regression are no tokens.
        columns = sheet.answers if outputs >= vocabulary else []
        text_rows = [row for row in sheet.rows if columns and not is_ids(row, prompt)]
        in_ids = readings.answers_in_ids(sheet, self._reading, text_rows, outputs, self._note)
        rows = []
        for row, tokens in zip(sheet.rows, inputs, strict=True):
            cells = {column: str(ids) for column, ids in tokens.items()}
            for column in (column for column in columns if column not in in_ids):
                texts = readings.answer_texts(sheet, row, column, outputs)
                if not self._are_ids(texts, prompt_is_ids=prompt not in tokens):
                    ending = self._ending(row, tokens.get(prompt), vocabulary)
                    ids = [self._answer(row, column, ending, text) for text in texts]
                    cells[column] = str(ids[0]) if len(ids) == 1 else _as_set(ids)
            rows.append(replace(row, cells=row.cells | cells, written={}))
        return rows

    def _prompt(self, row: Row, column: str) -> list[int]:
        text = row.as_written(column)
        if not text or (row.may_be_padded(column) and not text.strip()):
            raise row.error(f"{column} is empty")
        if text != text.strip() and row.may_be_padded(column) and self._reading.prompts == "auto":
            end = "starts" if text[0].isspace() else "ends"
            raise row.error(
                f"{column} {end} with a space, which may be part of the prompt or only set the "
                "cells apart. Delete it, or keep it with quotes around the cell or --prompts text"
            )
        return self._speller.prompt(text, self._reading.first_token)

    def _are_ids(self, texts: list[str], prompt_is_ids: bool) -> bool:
        """Whether the cell is left as it is, for the reader of ids. A blank one is."""
        if prompt_is_ids and self._reading.answers == "auto":
            return all(lists.parts(text) and lists.is_list_of_ids(text) for text in texts)
        return all(map(readings.is_printed, texts))

    def _ending(self, row: Row, tokens: list[int] | None, vocabulary: int) -> str:
        """The end of the text that the row's answer follows."""
        prompt = self._sheet.inputs[0]
        if len(places := lists.values(row, "position")) > 1:
            raise row.error(
                f"position has {len(places)} numbers, and an answer in text is one token; for "
                "several answers, write them as token ids"
            )
        if tokens is not None and not places[0]:
            return ending_of(row.as_written(prompt))
        if tokens is None:
            if not lists.is_list_of_ids(row.get(prompt)):
                raise row.error(f"{prompt} is {row.get(prompt)[:40]!r}, which is not token ids")
            tokens = [one for one in lists.ids(row, prompt, vocabulary) if 0 <= one < vocabulary]
        place = row.integer("position", lists.lone(places[0])) if places[0] else -1
        # A position or a token that is out of range is refused when the ids are read.
        return ending_of("".join(self._speller.names(tokens[: place + 1 or None])) or "\n")

    def _answer(self, row: Row, column: str, ending: str, text: str) -> int:
        if not text:
            raise row.error(f"{column} has an empty member")
        how, speller, meant = self._reading.answers, self._speller, text
        if how == "spaced" and not (text[0].isspace() or ending[-1].isspace()):
            meant = f" {text}"
        elif how == "auto" and needs_space(ending, text):
            meant = f" {text}"
            is_either = self._writes_spaces and speller.token_after(ending, text) is not None
            if is_either or speller.may_continue(ending, text):
                raise row.error(
                    f"{column} {text[:40]!r} may go on from {ending.strip()[-40:]!r}, or follow a "
                    "space; say which with --answers as-written or --answers spaced"
                )
            self._note(
                "An answer that is a word gets a space before it; --answers as-written adds none."
            )
        if (token := speller.token_after(ending, meant)) is None:
            raise row.error(self._why_no_token(column, ending, text, meant))
        return token

    @cached_property
    def _writes_spaces(self) -> bool:
        """Where some answers come with a space, one that has none may be meant so."""
        cells = (row.as_written(one) for row in self._sheet.rows for one in self._sheet.answers)
        return any(cell.startswith(" ") and cell[1:2].isalnum() for cell in cells)

    def _why_no_token(self, column: str, ending: str, text: str, meant: str) -> str:
        names = self._speller.names(self._speller.after(ending, meant))
        listed = ", ".join(map(repr, names[:8]))
        problem = f"{column} {meant[:40]!r} is {len(names)} tokens ({listed}); it must be one"
        if len(names) < 2:
            problem = f"{column} {meant[:40]!r} is no token of this model"
        if meant != text and self._speller.token_after(ending, text) is not None:
            return f"{problem}. With no space it is, and --answers as-written adds none"
        if len(lists.parts(text)) > 1:
            return f"{problem}. A set of answers stands in braces, as in {{he, she}}"
        return (
            f"{problem}. If it is a token id, give --answers ids" if text.isdecimal() else problem
        )


def _as_set(ids: list[int]) -> str:
    return "{" + " ".join(map(str, ids)) + "}"
