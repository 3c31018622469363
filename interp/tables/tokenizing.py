"""Replacing the text in a table by token ids. An ambiguous cell is an error that names its row."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property

from interp.tables.answer_sets import set_members
from interp.tables.columns import NoteCallback, ParsedTable
from interp.tables.continuations import PromptTokenizer, ending_of, needs_space
from interp.tables.reading import ReadingOptions, answers_in_ids, is_printed, prompts_in_ids
from interp.text import lists
from interp.text.delimited import TableRow
from interp.text.tokenizer import Tokenizer


@dataclass
class TableTokenizer:
    """Tokenizes the prompts and answers of one table for one model."""

    sheet: ParsedTable
    tokenizer: Tokenizer
    reading: ReadingOptions
    note: NoteCallback
    vocabulary: int
    outputs: int

    def __post_init__(self) -> None:
        self._text_tokenizer = PromptTokenizer(self.tokenizer)

    def rows(self) -> list[TableRow]:
        """Return the table's rows, with token ids in place of all their text."""
        sheet = self.sheet
        prompt = self.sheet.inputs[0]
        is_ids = prompts_in_ids(sheet, self.reading, self.vocabulary, self.note)
        inputs = [
            {name: self._prompt(row, name) for name in sheet.inputs if not is_ids(row, name)}
            for row in sheet.rows
        ]
        columns = self._text_columns([row for row in sheet.rows if not is_ids(row, prompt)])
        rows = []
        for row, tokens in zip(sheet.rows, inputs, strict=True):
            cells = {column: str(ids) for column, ids in tokens.items()}
            for column in columns:
                texts = self._texts(row, column)
                if not self._are_ids(texts, prompt_is_ids=prompt not in tokens):
                    ending = self._ending(row, tokens.get(prompt))
                    ids = [self._answer(row, column, ending, text) for text in texts]
                    cells[column] = "|".join(map(str, ids))
            rows.append(replace(row, cells=row.cells | cells, written={}))
        return rows

    def _text_columns(self, text_rows: list[TableRow]) -> list[str]:
        """Return the answer columns that may hold text."""
        # The answers of a classifier or a regression are not tokens.
        if self.reading.answers == "ids" or self.outputs < self.vocabulary:
            return []
        columns = [column for column in self.sheet.answers if not self.sheet.holds_ids(column)]
        if self.reading.answers != "auto":
            return columns
        texts = {c: [text for row in text_rows for text in self._texts(row, c)] for c in columns}
        in_ids = answers_in_ids(
            self.sheet, texts, text_rows, self._is_token, self.outputs, self.note
        )
        return [column for column in columns if column not in in_ids]

    def _is_token(self, text: str) -> bool:
        """Return whether `text` is a single token, with or without a space before it."""
        return any(
            self._text_tokenizer.token_after(".", one) is not None for one in (text, f" {text}")
        )

    def _texts(self, row: TableRow, column: str) -> list[str]:
        """Return the cell's one answer, or the members of its set. A blank cell gives none."""
        text = row.as_written(column)
        # No token is a word followed by a space, so trailing spaces can only be the file's layout.
        text = text.rstrip(" ") if row.may_be_padded(column) else text
        if not text:
            return []
        holds_sets = self.sheet.holds_sets(column)
        if self._is_token(text) and not (holds_sets and text.startswith("[")):
            return [text]  # Tokenizers for code have tokens that look like sets, such as `)|(`.
        return set_members(row, column, self.outputs, holds_sets) or [text]

    def _prompt(self, row: TableRow, column: str) -> list[int]:
        """Tokenize a prompt, refusing what the tokenizer can't encode and noting odd characters."""
        text = row.as_written(column)
        if not text or (row.may_be_padded(column) and not text.strip()):
            raise row.error(f"{column} is empty")
        if text != text.strip() and row.may_be_padded(column) and self.reading.prompts == "auto":
            end = "starts" if text[0].isspace() else "ends"
            raise row.error(
                f"{column} {end} with a space, which may be part of the prompt or only set the "
                "cells apart. Delete it, or keep it with quotes around the cell or --prompts text"
            )
        if (unknown := self.tokenizer.unknown_part(text)) is not None:
            raise row.error(
                f"{column} has {unknown[:40]!r}, which the model's tokenizer doesn't know. Correct "
                "it, or write the tokenizer's unknown token in its place if you mean that"
            )
        if text != text.strip(" "):
            self.note("A prompt starts or ends with a space, and the model reads that too.")
        if not (seen := text.replace("\n", "")).isprintable():
            unseen = next(character for character in seen if not character.isprintable())
            self.note(
                f"A prompt has the unseen character {unseen!r}, and the model reads that too."
            )
        if not unicodedata.is_normalized("NFC", text):
            self.note(
                "A prompt is not in Unicode's usual form, NFC, as when an accent is stored apart "
                "from its letter. It is read as it is, and may have other tokens than it seems to."
            )
        return self._text_tokenizer.prompt(text, self.reading.first_token)

    def _are_ids(self, texts: list[str], prompt_is_ids: bool) -> bool:
        """Return whether a cell's answers are already token ids. A blank cell counts as ids."""
        if prompt_is_ids and self.reading.answers == "auto":
            return all(lists.parts(text) and lists.is_list_of_ids(text) for text in texts)
        return all(map(is_printed, texts))

    def _ending(self, row: TableRow, tokens: list[int] | None) -> str:
        """Return the end of the text that the row's answer follows."""
        prompt = self.sheet.inputs[0]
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
            ids = lists.ids(row, prompt, self.vocabulary)
            tokens = [token for token in ids if 0 <= token < self.vocabulary]
        place = row.integer("position", lists.lone(places[0])) if places[0] else -1
        # A position or a token that is out of range is refused when the ids are read.
        return ending_of("".join(self._text_tokenizer.names(tokens[: place + 1 or None])) or "\n")

    def _answer(self, row: TableRow, column: str, ending: str, text: str) -> int:
        """Return the token of one answer, adding a space before it if the options call for one."""
        if not text:
            raise row.error(f"{column} has an empty member")
        how = self.reading.answers
        text_tokenizer = self._text_tokenizer
        meant = text
        if how == "spaced" and not (text[0].isspace() or ending[-1].isspace()):
            meant = f" {text}"
        elif how == "auto" and needs_space(ending, text):
            meant = f" {text}"
            joined = text_tokenizer.token_after(ending, text)
            is_either = joined not in (None, text_tokenizer.token_after(ending, meant))
            if is_either and (self._writes_spaces or text_tokenizer.may_continue(ending, text)):
                raise row.error(
                    f"{column} {text[:40]!r} may go on from {ending.strip()[-40:]!r}, or follow a "
                    "space; say which with --answers as-written or --answers spaced"
                )
            self.note(
                "An answer that is a word gets a space before it; --answers as-written adds none."
            )
        if (token := text_tokenizer.token_after(ending, meant)) is None:
            raise row.error(self._why_no_token(column, ending, text, meant))
        return token

    @cached_property
    def _writes_spaces(self) -> bool:
        """Whether some answers start with a space, so that a missing one may be deliberate."""
        cells = (self._texts(row, one) for row in self.sheet.rows for one in self.sheet.answers)
        return any(text[:1] == " " and text[1:2].isalnum() for texts in cells for text in texts)

    def _why_no_token(self, column: str, ending: str, text: str, meant: str) -> str:
        """Explain why an answer is not a single token, and suggest the likely remedy."""
        names = self._text_tokenizer.names(self._text_tokenizer.after(ending, meant))
        listed = ", ".join(map(repr, names[:8]))
        problem = f"{column} {meant[:40]!r} is {len(names)} tokens ({listed}); it must be one"
        if len(names) < 2:
            problem = f"{column} {meant[:40]!r} is no token of this model"
        if meant != text and self._text_tokenizer.token_after(ending, text) is not None:
            return f"{problem}. With no space it is, and --answers as-written adds none"
        if len(lists.parts(text)) > 1:
            return f"{problem}. A set of answers has bars between, as in he|she"
        return (
            f"{problem}. If it is a token id, give --answers ids" if text.isdecimal() else problem
        )
