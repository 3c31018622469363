"""Writes nested settings as TOML, which Python's standard library can only read."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any


def to_toml(table: Mapping[str, Any]) -> str:
    """Return the text of a TOML file. TOML has no null, so None is written as "none"."""
    return "\n".join(_lines(table, ())).lstrip("\n") + "\n"


def _lines(table: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[str]:
    # An arm's order matters and so does a grid's, so only whole levels of tables get headers.
    has_only_tables = all(isinstance(value, Mapping) for value in table.values())
    sections = [
        k for k, v in table.items() if isinstance(v, Mapping) and (has_only_tables or not path)
    ]
    if path and not (sections and has_only_tables):
        yield f"\n[{'.'.join(map(_key, path))}]"
    yield from (f"{_key(k)} = {_value(v)}" for k, v in table.items() if k not in sections)
    for key in sections:
        yield from _lines(table[key], (*path, key))


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_key(k)} = {_value(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, float):
        return repr(value)
    return json.dumps("none" if value is None else value, ensure_ascii=False).replace(
        "\x7f", r"\u007f"
    )
