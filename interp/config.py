"""Frozen, validated groups of settings, and the dotted keys such as `train.lr` that name them."""

from __future__ import annotations

import re
import tomllib
import warnings
from collections.abc import Callable, Iterable, Mapping
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from interp.errors import InterpWarning, UsageError, unknown

Settings = dict[str, Any]
_POINT_OR_THOUSANDS = re.compile(r"\+?[1-9]\d{0,2}\.000")


class UnclearFloat(float):
    """A float that was written like `2.000`. As a count, it may mean two or two thousand."""


def toml_float(text: str) -> float:
    """Parse a TOML float, marking one like `2.000` as an `UnclearFloat`."""
    return UnclearFloat(text) if _POINT_OR_THOUSANDS.fullmatch(text) else float(text)


def refuse_unclear_count(key: str, value: object) -> None:
    """Raise `UsageError` if the whole-number setting `key` was written like `2.000`."""
    text = f"{value:.3f}" if isinstance(value, UnclearFloat) else value
    if isinstance(text, str) and _POINT_OR_THOUSANDS.fullmatch(text):
        raise UsageError(
            f"{key} is {text}, which may be {text[:-4]} or {text[:-4]}000; "
            "write it as one of those."
        )


def _number_types(annotation: Any) -> set[type]:
    """Return which of int and float a setting with this annotation accepts."""
    inner = (kind for argument in get_args(annotation) for kind in _number_types(argument))
    return {annotation} if annotation in (int, float) else set(inner)


if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)


class _OwnMembers(ModelMetaclass):
    """A metaclass that hides pydantic's members from `dir`."""

    def __dir__(cls) -> list[str]:
        """List only the class's own members, which pydantic's hundred would bury in `help`."""
        return [name for name in super().__dir__() if name not in _PYDANTICS and name[0] != "_"]


_PYDANTICS = frozenset(dir(BaseModel))


class Config(BaseModel, metaclass=_OwnMembers):
    """A group of settings, which refuses unknown keys.

    The text `none` stands for None, except in a setting that takes text and can't be None.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _read_none(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        fields = cls.model_fields
        nones = [key for key, value in given.items() if key in fields and _says_none(value)]
        return given | {k: None for k in nones if not _keeps_none_as_text(fields[k].annotation)}

    @classmethod
    def parse(cls, given: Any, section: str) -> Self:
        """Validate the mapping `given`.

        A bad key or value is a `UsageError` that names `section.key`.
        """
        prefix = f"{section}." if section else ""
        if not isinstance(given, Mapping):
            raise UsageError(f"{section} is a group of settings: write {prefix}KEY=VALUE.")
        for key, value in given.items():
            if key in cls.model_fields and _number_types(cls.model_fields[key].annotation) == {int}:
                for item in value if isinstance(value, list) else [value]:
                    refuse_unclear_count(prefix + key, item)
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


def _keeps_none_as_text(annotation: Any) -> bool:
    """Whether a setting of this type keeps `none` as text: it allows strings, and not None."""
    kinds = _alternatives(annotation)
    takes_text = any(isinstance(kind, type) and issubclass(kind, str) for kind in kinds)
    return takes_text and NoneType not in kinds


def _alternatives(annotation: Any) -> list[Any]:
    """Return the types of the values that an annotation allows, with any unions taken apart."""
    if get_origin(annotation) is Literal:
        return list(map(type, get_args(annotation)))
    if get_origin(annotation) in (Union, UnionType, Annotated):
        return [kind for one in get_args(annotation) for kind in _alternatives(one)]
    return [annotation]


def _says_none(value: object) -> bool:
    return isinstance(value, str) and value.lower() in ("none", "null")


def why_commas_are_unclear(
    text: str, could_be: Callable[[int], bool] = lambda number: False
) -> str | None:
    """Explain why the commas in a list may be thousands separators, or return None if they can't.

    Nobody writes an item as `000`, so `1,000` is always unclear. `100,200` is unclear only if
    `could_be(100200)`, which says whether that would be a valid value.
    """
    grouped = r"[1-9]\d{0,2}(?:,\d{3})+"
    for piece in re.findall(rf"(?<![\w.]){grouped}(?!\d)", text):
        joined = int(piece.replace(",", "")[:20])
        stands_alone = re.search(rf"(?<![\d,]){piece}(?!,?\d)", text)
        if ",0" in piece or (stands_alone and could_be(joined)):
            items = ", ".join(str(int(item)) for item in piece.split(","))
            return f"{piece!r} may be one number or a list; write either {joined} or '{items}'"
    return None


def refuse_unclear_commas(
    text: str, could_be: Callable[[int], bool] = lambda number: False
) -> None:
    """Raise `UsageError` if `why_commas_are_unclear`. Call this before splitting at commas."""
    if reason := why_commas_are_unclear(text, could_be):
        raise UsageError(f"{reason}.")


def listed(value: Any) -> Any:
    """Split a text such as `a,b` or `[a b]` into a list. None is empty, and other values pass."""
    if value is None:
        return ()
    if isinstance(value, str):
        if reason := why_commas_are_unclear(value):
            raise ValueError(reason)
        return value.strip("[]()").replace(",", " ").split()
    return value


Names = Annotated[tuple[str, ...], BeforeValidator(listed)]
"""A setting that holds a list of names, which may also be written as one text with commas."""

NumberPair = Annotated[tuple[float, float], BeforeValidator(listed)]


def assignments(texts: Iterable[str]) -> Settings:
    """Parse `KEY=VALUE` texts into settings. Plain values stay text until their type is known."""
    settings: Settings = {}
    for text in texts:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals and value):
            raise UsageError(f"Can't read the setting {text!r}; write it like task.ratio=0.9.")
        parsed = _structured(value) if value[0] in "[{\"'" else value
        if settings.get(key, parsed) != parsed:
            message = f"{key} is set to both {settings[key]} and {parsed}, and the last one counts."
            warnings.warn(message, InterpWarning, stacklevel=2)
        settings[key] = parsed
    return settings


def _structured(value: str) -> Any:
    try:
        return tomllib.loads(f"value = {value}", parse_float=toml_float)["value"]
    except tomllib.TOMLDecodeError:
        return value


def merged(*layers: Mapping[str, Any]) -> Settings:
    """Merge nested or dotted dictionaries into one nested dictionary.

    Later layers win. For example, `{"train.lr": 1}` and `{"train": {"steps": 2}}` give
    `{"train": {"lr": 1, "steps": 2}}`.
    """
    result: Settings = {}
    for layer in layers:
        for dotted, value in layer.items():
            key, _, rest = dotted.partition(".")
            inner = {rest: value} if rest else value
            if isinstance(inner, Mapping):
                below = result.get(key)
                if isinstance(below, str) and not _says_none(below):
                    raise UsageError(f"{key} is a group of settings: write {key}.KEY=VALUE.")
                inner = merged(below if isinstance(below, dict) else {}, inner)
            result[key] = inner
    return result


def flattened(settings: Mapping[str, Any]) -> Settings:
    """Return nested settings as one flat dictionary with dotted keys. `merged` undoes this."""
    flat: Settings = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flattened(value).items()}
        else:
            flat[key] = value
    return flat
