"""From a user's file to text, and to TOML."""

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

# UTF-16 needs its byte-order mark. Without one, short files of other encodings are taken for it.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_text(path: Path) -> str:
    """The file's text, in any common encoding, and `tidied`."""
    return tidied(decoded(path))


def tidied(text: str) -> str:
    """With every line ending as a newline, and one spelling for each accented letter."""
    text = text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text)


def decoded(path: Path) -> str:
    """The file's characters as they are, but for the marks at which a file starts and ends."""
    try:
        limits.check(f"The size of {path} in bytes", path.stat().st_size, limits.TEXT_BYTES)
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}.") from error
    # Tables are not prose. Scored as prose, a short UTF-8 file with "α" or "−1" passes for cp1252,
    # so the scoring is given one byte to look at and no limit. The whole file must still decode.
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
    # Files that were joined have a byte-order mark at the start of each.
    return re.sub(r"(?m)^\ufeff+", "", text).rstrip("\x1a")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path).replace("\xa0", " "), parse_float=toml_float)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from error
