"""Settling the settings that a checkpoint leaves open, from the data or by asking the user."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from interp.config import Settings
from interp.errors import UsageError, warn
from interp.importing.architecture import ASSUMED, ROTARY_TABLES, UNDECIDED, as_flags
from interp.importing.setting_search import (
    LEARNED,
    SettingSearchResult,
    only_value_that_fits,
    search_settings,
)
from interp.models.network import Network
from interp.tasks.data import Dataset

_VALUES: dict[str, list[Any]] = {
    "activation": ["relu", "gelu", "silu"],
    "norm": [None, "LNPre", "RMSPre"],
}
"""The candidates for each undecided setting. No data can tell `gelu_new` from `gelu`."""


@dataclass
class InferredSettings:
    """What the data shows about the settings that a checkpoint leaves open."""

    found: Settings = field(default_factory=dict)
    """The settings that the data decides, with their values."""
    ties: Settings = field(default_factory=dict)
    """For each assumed setting that has one, another value that fits the data equally well."""


def decide(network: Network, data: Dataset | None, basis: dict[str, str]) -> InferredSettings:
    """Decide the assumed and undecided settings by which values fit the data best.

    `basis` says where each setting came from. If the data can't decide a setting that needs
    deciding, a `UsageError` asks the user for it.
    """
    undecided = [key for key, source in basis.items() if source == UNDECIDED]
    if data is None:
        if undecided:
            raise _question(undecided, "Neither the checkpoint's config nor its tensors show")
        return InferredSettings()
    batch = data.splits[data.goal]
    assumed = [key for key, source in basis.items() if source.startswith(ASSUMED)]
    readings = search_settings(network, batch, open_settings=[*assumed, *undecided])
    if readings.changes and readings.best.token_accuracy < LEARNED:
        # The poor fit may be due to a stated setting, which a later warning then names.
        stated_too = _with_stated_settings(network, data, basis)
        if not undecided and stated_too.best.token_accuracy >= LEARNED:
            return InferredSettings()
    if readings.changes:
        _refuse_if_unclear(readings, undecided)
    found = dict(readings.changes)
    for key in undecided:
        if fitting := only_value_that_fits(network, batch, found, key, _VALUES[key]):
            found |= fitting
        else:
            lack = "Neither the checkpoint's config, its tensors nor the data show"
            raise _question([key], lack, low_accuracy_advice(readings.best.accuracy, data))
    if readings.changes:
        warn(f"{_describe_improvement(readings)} It is the one imported: {as_flags(found)}")
    return InferredSettings(found, {} if readings.changes else readings.ties)


def warn_if_stated_settings_misfit(network: Network, data: Dataset, basis: dict[str, str]) -> bool:
    """Warn if other settings fit the data better than the config's or the user's, which are kept.

    Return whether there was a warning.
    """
    readings = _with_stated_settings(network, data, basis)
    if readings.changes:
        flags = as_flags(readings.changes)
        warn(f"{_describe_improvement(readings)} To use it, import again with --overwrite {flags}")
    return bool(readings.changes)


def _with_stated_settings(
    network: Network, data: Dataset, basis: dict[str, str]
) -> SettingSearchResult:
    """Search over the stated settings too, except those that the rotary tables fix."""
    changeable = [key for key, source in basis.items() if source != ROTARY_TABLES]
    return search_settings(network, data.splits[data.goal], open_settings=changeable)


def low_accuracy_advice(accuracy: float, data: Dataset) -> str:
    """Return advice on what to check if the accuracy is low, and otherwise an empty string."""
    if data.is_regression or accuracy >= LEARNED:
        return ""
    advice = "If you expect more, check the assumptions and the data."
    if data.family == "group":
        advice += " A group's elements may be in another order: give task.table=FILE."
    return f"Accuracy is only {accuracy:.1%}. {advice}"


def _refuse_if_unclear(readings: SettingSearchResult, undecided: list[str]) -> None:
    """Raise `UsageError` unless the best settings fit the data well and have no rival."""
    rivals = {key: value for key, value in readings.rivals.items() if key not in undecided}
    if rivals:
        key, value = next(iter(rivals.items()))
        doubt = f"The data can't tell its model.{key} from {value}."
    elif readings.best.token_accuracy < LEARNED:
        doubt = "That is too low to show that the reading is right."
    else:
        return
    raise UsageError(
        f"{_describe_improvement(readings)} {doubt} Give these settings yourself, with these "
        f"values or others: {as_flags(readings.changes)}"
    )


def _describe_improvement(readings: SettingSearchResult) -> str:
    """Return a sentence that compares the best fit with the current one."""
    best = readings.best
    present = readings.present
    return (
        f"Another reading does better: accuracy {best.accuracy:.1%} and loss {best.loss:.3g}, "
        f"against {present.accuracy:.1%} and {present.loss:.3g}."
    )


def _question(keys: list[str], lack: str, doubt: str = "") -> UsageError:
    """Return the error that asks the user for the settings `keys`."""
    values = {"activation": "relu, gelu, gelu_new or silu", "norm": "none, LNPre or RMSPre"}
    settings = " and ".join(f"model.{key}" for key in keys)
    flags = " and ".join(f"--set model.{key}=VALUE ({values[key]})" for key in keys)
    return UsageError(f"{lack} its {settings}. Give {flags}. {doubt}".strip())
