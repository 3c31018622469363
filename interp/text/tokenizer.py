"""What we ask of a model's tokenizer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from torch import Tensor


class Tokenizer(Protocol):
    def encode(self, text: str, starts: bool) -> list[int]:
        """The text's own tokens. If it `starts` a prompt, the model's usual prefix leads."""

    def names(self, tokens: Tensor) -> list[str]:
        """What each token adds to a text. One that starts a word has its space."""

    def unknown_part(self, text: str) -> str | None:
        """The first part of `text` that the tokenizer drops, or turns into its unknown token."""
