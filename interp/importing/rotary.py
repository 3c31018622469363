"""Inferring the rotary settings from a `HookedTransformer`'s stored sines and cosines."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from interp.config import Settings
from interp.errors import UsageError
from interp.models.spec import ModelSpec
from interp.models.weights.layouts import rotary_tables
from interp.models.weights.state_dict import Weights, precision

_SIN, _COS = ".rotary_sin", ".rotary_cos"


def rotary_settings(tensors: Weights) -> Settings:
    """Return the `model.*` settings that the rotary tables imply, or nothing if there are none."""
    tables = next(iter(_tables(tensors).values()), None)
    if tables is None:
        return {}
    length, width = tables.shape[1:]
    settings: Settings = {"positions": "rotary", "rotary_dim": width}
    # A single pair is rotated by the position itself, whatever the base and the pairing.
    if width == 2 or length == 1:
        return settings
    is_adjacent = torch.equal(tables[..., 0::2], tables[..., 1::2])
    for base in _likely_bases(tables[..., ::2] if is_adjacent else tables[..., : width // 2]):
        if _agree(tables, rotary_tables(length, width, base, is_adjacent)):
            pairs = "adjacent" if is_adjacent else "halves"
            return settings | {"rotary_base": base, "rotary_pairs": pairs}
    raise UsageError(
        "The checkpoint has scaled rotary positions (linear, NTK or YaRN), which a run can't hold: "
        "no rotary base gives its rotary_sin and rotary_cos."
    )


def check_rotary_tables(spec: ModelSpec, tensors: Weights, source: object) -> None:
    """Raise `UsageError` unless `spec` reproduces the stored tables that the model used."""
    for layer, tables in _tables(tensors).items():
        if tables.shape[2] == spec.rotary_width:
            is_adjacent = spec.rotary_pairs == "adjacent"
            ours = rotary_tables(tables.shape[1], spec.rotary_width, spec.rotary_base, is_adjacent)
            if _agree(tables, ours):
                continue
        shown = rotary_settings({layer + _SIN: tables[0], layer + _COS: tables[1]})
        listed = " ".join(f"--set model.{key}={value}" for key, value in shown.items())
        raise UsageError(
            f"{layer}{_SIN} in {source} shows other positions than the config, the settings or "
            f"another layer. A run has one kind, and these tables need {listed}"
        )


def _tables(tensors: Weights) -> dict[str, Tensor]:
    """Return each attention layer's sines and cosines, as (2, position, dimension)."""
    tables = {}
    for layer in (name.removesuffix(_SIN) for name in tensors if name.endswith(_SIN)):
        sin, cos = tensors[layer + _SIN], tensors.get(layer + _COS, torch.empty(0))
        if sin.shape != cos.shape or sin.ndim != 2 or sin.shape[1] % 2 or not sin.numel():
            raise UsageError(
                f"{layer}{_SIN} and {layer}{_COS} must both be (position, dimension), with an "
                f"even number of dimensions, not {tuple(sin.shape)} and {tuple(cos.shape)}."
            )
        tables[layer] = torch.stack([sin, cos]).float()
    return tables


def _likely_bases(tables: Tensor) -> list[float]:
    """Estimate the rotary base from tables with one column per pair, and return the candidates.

    The roundest come first, since half precision hides most digits.
    """
    angles = torch.atan2(*tables.double()).nan_to_num()
    (length, pairs) = tables.shape[1:]
    # The last position gives a pair's frequency most precisely. Its number of whole turns is
    # predicted from the next slower pair.
    speed = float(angles[1, -1])
    estimates = []
    for pair in range(pairs - 1, 0, -1):
        expected = speed * (length - 1)
        angle = expected + math.remainder(angles[-1, pair] - expected, math.tau)
        speed = angle / (length - 1)
        if not 1e30 ** (-pair / pairs) < speed < math.pi:
            speed = 0.0
            continue
        estimates.append(speed ** (-pairs / pair))
        speed **= (pair - 1) / pair
    spread = [1 + step / 2000 for step in sorted(range(-40, 41), key=abs)]
    nearby = [*estimates[::-1], *(base * share for base in estimates[:1] for share in spread)]
    rounded = (float(f"{base:.{digits}g}") for digits in range(1, 9) for base in nearby)
    return list(dict.fromkeys(rounded))


def _agree(tables: Tensor, ours: Tensor) -> bool:
    """Return whether the tables are equal, up to the rounding of their narrowest precision."""
    kind = precision(tables)
    # An angle is computed in float32, so its error grows with the position.
    drift = 5e-7 * torch.arange(1, tables.shape[1] + 1)[:, None]
    return bool(((tables - ours).abs() <= torch.finfo(kind).eps * ours.abs() + drift).all())
