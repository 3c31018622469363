"""The direct path from a layer's heads to the logits, measured on a TransformerLens model.

Stored weights don't say what a norm does with them: Gemma's multiplies by one plus its weight, and
some models normalise attention's output too. So each map on the path is fitted to the model's own
activations, and is used only if the fit is exact.
"""

from __future__ import annotations

import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import NotApplicable
from interp.models.lens.checks import PlaceChecks
from interp.models.lens.taps import Tap
from interp.models.lens.trials import Trials
from interp.models.model import DirectPath

_SAMPLES = 16
_SPREAD = 30.0
"""Of the random activations. It is large enough that a norm's epsilon doesn't count."""


def measured_direct_path(trials: Trials, checks: PlaceChecks, layer: int) -> DirectPath:
    """It raises `NotApplicable`, with a clause that says why, if the model has no such path."""
    if not all(map(checks.adds_to_stream, range(layer, trials.layers))):
        raise NotApplicable(
            "this model's blocks don't simply add to the residual stream, so no direct path leads "
            "from a head to the logits"
        )
    if not checks.mixes_values(layer):
        raise NotApplicable("a head's output here is not simply its pattern times its values")
    writes = _written(trials, checks, layer)
    before, after = _around_the_last_norm(trials, checks)
    unembedding = trials.lens.model.unembed.W_U.detach().float()
    return DirectPath(_through(writes, before, after, trials).to(unembedding), unembedding)


def _written(trials: Trials, checks: PlaceChecks, layer: int) -> Float[Tensor, "head unit d_model"]:
    """The vector that each dimension of each head's output `z` adds to the residual stream."""
    z = checks.tap("z", layer)
    heads, width = trials.read([z])[0].shape[2:]
    units = heads * width
    values = torch.cat([torch.zeros(1, units), _SPREAD * torch.eye(units), _random(units)])
    tokens = trials.tokens[:1, :1].expand(len(values), 1)
    edit = {z: lambda old: values.to(old).view(old.shape)}
    (projected,) = trials.read([trials.output_of("attn", layer)], edit, tokens)
    (added,) = trials.read([checks.tap("attn", layer)], edit, tokens)
    projection = (projected[1 : units + 1, 0] - projected[0]).view(heads, width, -1) / _SPREAD
    return _through(projection, projected[-_SAMPLES:, 0], added[-_SAMPLES:, 0], trials)


def _around_the_last_norm(trials: Trials, checks: PlaceChecks) -> tuple[Tensor, Tensor]:
    """Random final streams, and what the unembedding reads of each."""
    streams = _random(trials.lens.config.d_model)
    tokens = trials.tokens[:1, :1].expand(_SAMPLES, 1)
    edit = {checks.tap("resid", trials.layers): lambda old: streams.to(old).view(old.shape)}
    read = trials.read([Tap("unembedding input", trials.layers)], edit, tokens)
    if not read:
        raise NotApplicable("this model doesn't show what its unembedding reads")
    return streams, read[0][:, 0]


def _through(directions: Tensor, before: Tensor, after: Tensor, trials: Trials) -> Tensor:
    """The `directions`, after the norm or scale that turns the rows of `before` into `after`.

    A norm's division by each row's own size is left out, as is usual for a direct path.
    """
    before, after, directions = (one.cpu().float() for one in (before, after, directions))
    centred = before - before.mean(1, keepdim=True)
    forms = [(before, False), (_unit(before), False), (_unit(centred), True)]
    fits = []
    for scaled, centres in forms if before.shape == after.shape else ():
        # Taking out the mean over the rows removes any bias.
        x, y = scaled - scaled.mean(0), after - after.mean(0)
        gain = ((x * y).sum(0) / x.square().sum(0)).nan_to_num()
        if trials.are_equal((gain * x)[None], y[None], after[None]):
            fits.append((float((gain * x - y).norm()), centres, gain))
    if not fits:
        raise NotApplicable("more than norms lies between this model's heads and its unembedding")
    _, centres, gain = min(fits, key=lambda fit: fit[0])
    return gain * (directions - directions.mean(-1, keepdim=True) if centres else directions)


def _unit(rows: Tensor) -> Tensor:
    return torch.nn.functional.rms_norm(rows, rows.shape[1:])


def _random(width: int) -> Float[Tensor, "sample width"]:
    """Rows with various sizes and means, which tell the kinds of norm apart."""
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(_SAMPLES, width, generator=generator)
    sizes = torch.linspace(1, 3, _SAMPLES)[:, None]
    return _SPREAD * sizes * (rows + torch.randn(_SAMPLES, 1, generator=generator))
