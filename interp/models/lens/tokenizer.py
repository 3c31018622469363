"""Finding what a Hugging Face tokenizer adds to a text, and which parts it can't encode."""

from __future__ import annotations

from typing import Any


def plain_tokens(tokenizer: Any, text: str) -> list[int]:
    """Tokenize `text` without special tokens.

    Return an empty list if the tokenizer fails on an unknown word.
    """
    try:
        return list(tokenizer(text, add_special_tokens=False)["input_ids"])
    except Exception as error:
        # The tokenizers library raises a bare Exception where it lacks an unknown token.
        if "unk" not in str(error).lower():
            raise
        return []


def added_prefix(tokenizer: Any) -> list[int]:
    """Return the tokens, such as BOS, that the tokenizer puts before every text."""
    special = set(tokenizer.all_special_ids)
    for token in (token for token in range(len(tokenizer)) if token not in special):
        text = tokenizer.decode([token], skip_special_tokens=True)
        if own := plain_tokens(tokenizer, text):
            whole = list(tokenizer(text)["input_ids"])
            starts = [at for at in range(len(whole)) if whole[at : at + len(own)] == own]
            # If these tokens occur twice, the tokenizer added one of the two, so try another text.
            if len(starts) == 1:
                return whole[: starts[0]]
    return []


def unknown_part(tokenizer: Any, text: str) -> str | None:
    """Return the first part of `text` that the tokenizer drops or maps to its unknown token.

    Return None if it encodes all of the text.
    """
    tokens = plain_tokens(tokenizer, text)
    if not tokens:
        return next((word for word in text.split() if not plain_tokens(tokenizer, word)), None)
    spans = [(0, len(text))] * len(tokens)
    if getattr(tokenizer, "is_fast", False):
        encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        spans = encoded["offset_mapping"]
    unknown = _unknown_tokens(tokenizer)
    for token, (start, end) in zip(tokens, spans, strict=True):
        # A prompt may spell out the unknown token, which in GPT-2 also marks the end of a text.
        if token in unknown and unknown[token] not in text[start:end]:
            return text[start:end].strip() or text[start:end]
    # A tokenizer that has no unknown token may drop the letters that it doesn't know.
    read = {place for start, end in spans for place in range(start, end)}
    if all(place in read for place, letter in enumerate(text) if letter.isalnum()):
        return None
    spelled = tokenizer.decode(tokens).casefold()
    return next((one for one in text if one.isalnum() and one.casefold() not in spelled), None)


def _unknown_tokens(tokenizer: Any) -> dict[int, str]:
    """Return a map from the unknown token's id to its text.

    The token may be named only in the tokenizer's inner model.
    """
    inner = getattr(getattr(tokenizer, "backend_tokenizer", None), "model", None)
    names = filter(None, (tokenizer.unk_token, getattr(inner, "unk_token", None)))
    return {tokenizer.convert_tokens_to_ids(name): name for name in names}
