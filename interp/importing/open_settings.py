"""The settings that a checkpoint leaves open. The data decides them, or the user is asked."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from interp.config import Settings
from interp.errors import UsageError, warn
from interp.importing.architecture import ASSUMED, TABLES, UNDECIDED, as_flags
from interp.importing.readings import LEARNED, Readings, compare_readings, only_value_that_fits
from interp.models.network import Network
from interp.tasks.data import Dataset

_VALUES: dict[str, list[Any]] = {
    "activation": ["relu", "gelu", "silu"],
    "norm": [None, "LNPre", "RMSPre"],
}
"""What an undecided setting may be. No data tells `gelu_new` from `gelu`."""


@dataclass
class Decisions:
    found: Settings = field(default_factory=dict)
    """The settings that the data decides."""
    ties: Settings = field(default_factory=dict)
    """For an assumed setting, another value that fits the data as well."""


def decide(network: Network, data: Dataset | None, basis: dict[str, str]) -> Decisions:
    """Let the data decide the settings that are assumed or undecided, or ask the user for them.

    `basis` says where each setting came from.
    """
    undecided = [key for key, source in basis.items() if source == UNDECIDED]
    if data is None:
        if undecided:
            raise _question(undecided, "Neither the checkpoint's config nor its tensors show")
        return Decisions()
    batch = data.splits[data.goal]
    assumed = [key for key, source in basis.items() if source.startswith(ASSUMED)]
    readings = compare_readings(network, batch, open_settings=[*assumed, *undecided])
    if readings.changes and readings.best.token_accuracy < LEARNED:
        # The fault may lie in a stated setting, which `doubt_stated_settings` then names.
        stated_too = _with_stated_settings(network, data, basis)
        if not undecided and stated_too.best.token_accuracy >= LEARNED:
            return Decisions()
    if readings.changes:
        _refuse_if_unclear(readings, undecided)
    found = dict(readings.changes)
    for key in undecided:
        if fitting := only_value_that_fits(network, batch, found, key, _VALUES[key]):
            found |= fitting
        else:
            lack = "Neither the checkpoint's config, its tensors nor the data show"
            raise _question([key], lack, doubt_of_accuracy(readings.best.accuracy, data))
    if readings.changes:
        warn(f"{_better(readings)} It is the one imported: {as_flags(found)}")
    return Decisions(found, {} if readings.changes else readings.ties)


def doubt_stated_settings(network: Network, data: Dataset, basis: dict[str, str]) -> bool:
    """Warn if the data speaks against the config or against --set, which are followed even so."""
    readings = _with_stated_settings(network, data, basis)
    if readings.changes:
        flags = as_flags(readings.changes)
        warn(f"{_better(readings)} To use it, import again with --overwrite {flags}")
    return bool(readings.changes)


def _with_stated_settings(network: Network, data: Dataset, basis: dict[str, str]) -> Readings:
    changeable = [key for key, source in basis.items() if source != TABLES]
    return compare_readings(network, data.splits[data.goal], open_settings=changeable)


def doubt_of_accuracy(accuracy: float, data: Dataset) -> str:
    """What to check if the accuracy is low, and otherwise nothing."""
    if data.is_regression or accuracy >= LEARNED:
        return ""
    advice = "If you expect more, check the assumptions and the data."
    if data.family == "group":
        advice += " A group's elements may be in another order: give task.table=FILE."
    return f"Accuracy is only {accuracy:.1%}. {advice}"


def _refuse_if_unclear(readings: Readings, undecided: list[str]) -> None:
    rivals = {key: value for key, value in readings.rivals.items() if key not in undecided}
    if rivals:
        key, value = next(iter(rivals.items()))
        doubt = f"The data can't tell its model.{key} from {value}."
    elif readings.best.token_accuracy < LEARNED:
        doubt = "That is too low to show that the reading is right."
    else:
        return
    raise UsageError(
        f"{_better(readings)} {doubt} Give these settings yourself, with these values or others: "
        + as_flags(readings.changes)
    )


def _better(readings: Readings) -> str:
    best, present = readings.best, readings.present
    return (
        f"Another reading does better: accuracy {best.accuracy:.1%} and loss {best.loss:.3g}, "
        f"against {present.accuracy:.1%} and {present.loss:.3g}."
    )


def _question(keys: list[str], lack: str, doubt: str = "") -> UsageError:
    values = {"activation": "relu, gelu, gelu_new or silu", "norm": "none, LNPre or RMSPre"}
    settings = " and ".join(f"model.{key}" for key in keys)
    flags = " and ".join(f"--set model.{key}=VALUE ({values[key]})" for key in keys)
    return UsageError(f"{lack} its {settings}. Give {flags}. {doubt}".strip())
