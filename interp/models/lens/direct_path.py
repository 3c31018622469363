"""Measuring the direct path from a layer's heads to the logits on a TransformerLens model.

Stored weights don't say how a norm uses them: Gemma's norm multiplies by one plus its weight, and
some models also normalise attention's output. So each map on the path is fitted to the model's own
activations, and is used only if the fit is exact.
"""

from __future__ import annotations

import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import NotApplicable
from interp.models.lens.checks import HookChecks
from interp.models.lens.passes import DiagnosticPasses
from interp.models.lens.taps import Tap
from interp.models.model import DirectPath

_SAMPLES = 16
_SPREAD = 30.0
"""The scale of the random activations, large enough to make a norm's epsilon negligible."""


def measured_direct_path(passes: DiagnosticPasses, checks: HookChecks, layer: int) -> DirectPath:
    """Return the linear maps from a layer's heads to the logits, measured from activations.

    If the model has no such path, raise `NotApplicable` with a clause that says why.
    """
    if not all(map(checks.adds_to_stream, range(layer, passes.layers))):
        raise NotApplicable(
            "this model's blocks don't simply add to the residual stream, so no direct path leads "
            "from a head to the logits"
        )
    if not checks.mixes_values(layer):
        raise NotApplicable("a head's output here is not simply its pattern times its values")
    writes = _head_output_directions(passes, checks, layer)
    before, after = _final_norm_samples(passes, checks)
    unembedding = passes.lens.model.unembed.W_U.detach().float()
    return DirectPath(
        _apply_fitted_norm(writes, before, after, passes).to(unembedding), unembedding
    )


def _head_output_directions(
    passes: DiagnosticPasses, checks: HookChecks, layer: int
) -> Float[Tensor, "head unit d_model"]:
    """Return the vector that each dimension of each head's output `z` adds to the stream."""
    z = checks.tap("z", layer)
    heads, width = passes.read([z])[0].shape[2:]
    units = heads * width
    values = torch.cat([torch.zeros(1, units), _SPREAD * torch.eye(units), _random(units)])
    tokens = passes.tokens[:1, :1].expand(len(values), 1)
    edit = {z: lambda old: values.to(old).view(old.shape)}
    (projected,) = passes.read([passes.output_of("attn", layer)], edit, tokens)
    (added,) = passes.read([checks.tap("attn", layer)], edit, tokens)
    projection = (projected[1 : units + 1, 0] - projected[0]).view(heads, width, -1) / _SPREAD
    return _apply_fitted_norm(projection, projected[-_SAMPLES:, 0], added[-_SAMPLES:, 0], passes)


def _final_norm_samples(passes: DiagnosticPasses, checks: HookChecks) -> tuple[Tensor, Tensor]:
    """Return random inputs to the final norm, and the norm's outputs for them."""
    streams = _random(passes.lens.config.d_model)
    tokens = passes.tokens[:1, :1].expand(_SAMPLES, 1)
    edit = {checks.tap("resid", passes.layers): lambda old: streams.to(old).view(old.shape)}
    read = passes.read([Tap("unembedding input", passes.layers)], edit, tokens)
    if not read:
        raise NotApplicable("this model doesn't show what its unembedding reads")
    return streams, read[0][:, 0]


def _apply_fitted_norm(
    directions: Tensor, before: Tensor, after: Tensor, passes: DiagnosticPasses
) -> Tensor:
    """Fit the norm or scaling that maps the rows of `before` to `after`; apply it to `directions`.

    A norm's division by each row's own size is left out, as is usual for a direct path.
    """
    before, after, directions = (one.cpu().float() for one in (before, after, directions))
    centred = before - before.mean(1, keepdim=True)
    forms = [(before, False), (_unit(before), False), (_unit(centred), True)]
    fits = []
    for scaled, centres in forms if before.shape == after.shape else ():
        # Taking out the mean over the rows removes any bias.
        x = scaled - scaled.mean(0)
        y = after - after.mean(0)
        gain = ((x * y).sum(0) / x.square().sum(0)).nan_to_num()
        if passes.are_equal((gain * x)[None], y[None], after[None]):
            fits.append((float((gain * x - y).norm()), centres, gain))
    if not fits:
        raise NotApplicable("more than norms lies between this model's heads and its unembedding")
    _, centres, gain = min(fits, key=lambda fit: fit[0])
    return gain * (directions - directions.mean(-1, keepdim=True) if centres else directions)


def _unit(rows: Tensor) -> Tensor:
    return torch.nn.functional.rms_norm(rows, rows.shape[1:])


def _random(width: int) -> Float[Tensor, "sample width"]:
    """Return random rows whose sizes and means vary, so that they tell the kinds of norm apart."""
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(_SAMPLES, width, generator=generator)
    sizes = torch.linspace(1, 3, _SAMPLES)[:, None]
    return _SPREAD * sizes * (rows + torch.randn(_SAMPLES, 1, generator=generator))
