"""The interface that we need from a model's tokenizer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from torch import Tensor


class Tokenizer(Protocol):
    def encode(self, text: str, starts: bool) -> list[int]:
        """Tokenize `text`. If it `starts` a prompt, add the model's usual prefix, such as BOS."""

    def names(self, tokens: Tensor) -> list[str]:
        """Return the text of each token. One that starts a word includes its leading space."""

    def unknown_part(self, text: str) -> str | None:
        """Return the first part of `text` that is dropped or becomes the unknown token, or None."""
