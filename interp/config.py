"""Frozen, validated settings, and the dotted keys that name them."""

from __future__ import annotations

import tomllib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from interp.errors import UsageError, unknown

Settings = dict[str, Any]


class Config(BaseModel):
    """A group of settings. Unknown keys are refused, and the text `none` stands for None."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _read_none(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: None if _says_none(value) else value for key, value in given.items()}

    @classmethod
    def parse(cls, given: Any, section: str) -> Self:
        """Validate `given`, naming any bad key as `section.key`."""
        prefix = f"{section}." if section else ""
        if not isinstance(given, Mapping):
            raise UsageError(f"{section} is a group of settings: write {prefix}KEY=VALUE.")
        try:
            return cls.model_validate(dict(given))
        except ValidationError as error:
            first = error.errors()[0]
        key = f"{prefix}{first['loc'][0]}" if first["loc"] else section
        if first["type"] == "extra_forbidden":
            raise unknown("setting", key, [prefix + name for name in cls.model_fields])
        if first["type"] == "missing":
            raise UsageError(f"The setting {key} is needed.")
        reason = first["msg"].removeprefix("Value error, ").rstrip(".")
        if not first["loc"]:
            raise UsageError(f"{reason}.")
        raise UsageError(f"{key} can't be {first['input']}: {reason[0].lower()}{reason[1:]}.")


def _says_none(value: object) -> bool:
    return isinstance(value, str) and value.lower() in ("none", "null")


def listed(value: Any) -> Any:
    if value is None:
        return ()
    if isinstance(value, str):
        return value.strip("[]()").replace(",", " ").split()
    return value


Names = Annotated[tuple[str, ...], BeforeValidator(listed)]
"""A list of names, also written as one text with commas."""

NumberPair = Annotated[tuple[float, float], BeforeValidator(listed)]


def assignments(texts: Iterable[str]) -> Settings:
    """Read `KEY=VALUE` texts. Plain values stay text until their setting's type is known."""
    settings: Settings = {}
    for text in texts:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals and value):
            raise UsageError(f"Can't read the setting {text!r}; write it like task.ratio=0.9.")
        settings[key] = _structured(value) if value[0] in "[{\"'" else value
    return settings


def _structured(value: str) -> Any:
    try:
        return tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return value


def merged(*layers: Mapping[str, Any]) -> Settings:
    """One nested dictionary from nested or dotted ones. Later layers win."""
    result: Settings = {}
    for layer in layers:
        for dotted, value in layer.items():
            key, _, rest = dotted.partition(".")
            inner = {rest: value} if rest else value
            if isinstance(inner, Mapping):
                below = result.get(key)
                inner = merged(below if isinstance(below, dict) else {}, inner)
            result[key] = inner
    return result


def flattened(settings: Mapping[str, Any]) -> Settings:
    """The inverse of `merged`: every value under its dotted key."""
    flat: Settings = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flattened(value).items()}
        else:
            flat[key] = value
    return flat
