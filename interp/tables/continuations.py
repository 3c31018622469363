"""Tokenizing a prompt, and the single answer token that follows it."""

from __future__ import annotations

import re
import unicodedata
from functools import cache

import torch

from interp.text.tokenizer import Tokenizer

_NEUTRAL_ENDINGS = ("\n", ".", "0", "a")
"""Texts after which an answer is tokenized if it would merge with the end of its own prompt."""
_OPEN_END = re.compile(r"""([\s(\[{“‘„]|(?<![^\s(\[{=])["'`]+)\Z""")
"""Matches a final space, opening bracket or opening quote.

A straight quote right after a word is taken to close a quotation.
"""


def ending_of(prompt: str) -> str:
    """Return a prompt's last word, with the space before it and any after it.

    Only that part affects how the next text is tokenized.
    """
    word = prompt.rsplit(maxsplit=1)[-1] if prompt.strip() else prompt
    return prompt[max(prompt.rindex(word) - 1, 0) :]


class PromptTokenizer:
    """Tokenizes prompts, and answers in the context of the prompt that they follow."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        # These are cached, since sets of answers put the same few texts after many prompts.
        self._encode = cache(lambda text: tokenizer.encode(text, False))
        self._name = cache(lambda token: tokenizer.names(torch.tensor([token]))[0])

    def names(self, tokens: list[int]) -> list[str]:
        return [self._name(token) for token in tokens]

    def prompt(self, text: str, first_token: bool) -> list[int]:
        """Tokenize a prompt.

        With `first_token`, the model's usual prefix, such as BOS, is added unless the text already
        starts with it.
        """
        own = self._tokenizer.encode(text, False)
        usual = self._tokenizer.encode(text, True) if first_token and own else own
        added = range(1, len(usual) - len(own) + 1)
        is_doubled = any(usual[: count + len(own)] == own[:count] + own for count in added)
        return own if is_doubled else usual

    def after(self, ending: str, text: str) -> list[int]:
        """Return the tokens that `text` has when it follows a prompt that ends with `ending`.

        On its own it may have different tokens: SentencePiece takes any text to start a word.
        """
        readings = []
        for before in (ending, *_NEUTRAL_ENDINGS):
            start = self._encode(before)
            whole = self._encode(before + text)
            if whole[: len(start)] == start and (rest := whole[len(start) :]):
                if len(rest) == 1 and self._spells(rest[0], text, exactly=before != ending):
                    return rest
                readings.append(rest)
        return readings[0] if readings else []

    def token_after(self, ending: str, text: str) -> int | None:
        """Return the token of `text` after `ending`, or None unless it is one known token."""
        tokens = self.after(ending, text)
        return tokens[0] if len(tokens) == 1 and self._spells(tokens[0], text) else None

    def _spells(self, token: int, text: str, exactly: bool = False) -> bool:
        """Return whether `token` decodes to `text`, ignoring case, and spaces too unless `exactly`.

        A tokenizer may itself drop capitals or spaces.
        """
        spellings = {
            unicodedata.normalize("NFKC", one if exactly else one.strip()).casefold()
            for one in (self._name(token), text)
        }
        return len(spellings) == 1

    def may_continue(self, ending: str, word: str) -> bool:
        """Return whether `word`, written with no space, may be meant to join the prompt's last
        word.

        A number may. So may a word that makes one token with the prompt's last, as "on" does after
        "up", or one that follows a rare word, which may be a fragment.
        """
        last, first = ending[-1], word[0]
        if not first.isalpha() or last.isdigit():
            return True
        if not last.isalpha():
            stands_alone = not any(character.isalnum() for character in ending) and " " in ending
            return not (stands_alone or last in ",;:!?)" or (last == "." and first.isupper()))
        if first.lower() == first.upper():
            return True  # A script without capitals may well have no spaces either.
        stem = " " + re.split(r"[\W\d_]", ending)[-1]
        pieces = len(self._encode(stem)) - len(self._encode(" a")) + 1
        makes_a_word = len(self._encode(stem + word)) <= len(self._encode(stem))
        return makes_a_word or (pieces > 1 and not first.isupper())


def needs_space(ending: str, text: str) -> bool:
    """Return whether `text` is a word or number that needs a space to part it from the prompt."""
    return text[0].isalnum() and not _OPEN_END.search(ending)
