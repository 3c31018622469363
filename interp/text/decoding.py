"""Reading a user's text or TOML file, in any common encoding."""

from __future__ import annotations

import math
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

import charset_normalizer

from interp import limits
from interp.config import toml_float
from interp.errors import UsageError

# UTF-16 needs its byte-order mark, or short files in other encodings would be mistaken for it.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_text(path: Path) -> str:
    """Return a file's text, with line endings and accented letters normalised."""
    return tidied(decoded(path))


def tidied(text: str) -> str:
    """Convert all line endings to newlines, drop byte-order marks, and normalise to NFC."""
    text = text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text)


def decoded(path: Path) -> str:
    """Return a file's text unchanged, except for byte-order marks and a final DOS end-of-file mark.

    The encoding may be UTF-8, UTF-16, UTF-32 or cp1252.
    """
    try:
        limits.check(f"The size of {path} in bytes", path.stat().st_size, limits.TEXT_BYTES)
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}.") from error
    # The library scores text as prose, so a short UTF-8 table with "α" or "−1" would pass for
    # cp1252. We turn the scoring off by giving it one byte and no threshold. The whole file must
    # still decode.
    match = charset_normalizer.from_bytes(
        data,
        cp_isolation=_ENCODINGS,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    if match is None or "\0" in (text := str(match)):
        raise UsageError(
            f"{path} is not a text file, or is UTF-16 with no byte-order mark; save it as plain "
            "text, in UTF-8."
        )
    # Concatenated files have a byte-order mark at the start of each.
    return re.sub(r"(?m)^\ufeff+", "", text).rstrip("\x1a")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path).replace("\xa0", " "), parse_float=toml_float)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from error
