"""`interp.activations`: reads activations over examples, steps and runs, with labelled axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from interp import limits
from interp.analysis import passes
from interp.analysis.options import (
    Answers,
    AnyPlaces,
    Data,
    FirstToken,
    MostExamples,
    PairsAsData,
    Prompts,
    Split,
)
from interp.analysis.own_data import OwnData
from interp.analysis.probe import Probe
from interp.analysis.resources import resources
from interp.analysis.selection import made_unique, places_in
from interp.analysis.subject import Subject
from interp.analysis.survey import (
    CheckpointLoop,
    Measured,
    Progress,
    SeriesRequest,
)
from interp.errors import UsageError, hide_traceback
from interp.models.devices import outside_inference_mode
from interp.models.places import Place
from interp.models.shape import ModelShape
from interp.models.sites import KINDS, SCORED
from interp.positions import from_the_start, present
from interp.results import Record
from interp.runs.choice import chosen_checkpoints
from interp.runs.layout import Folder
from interp.runs.locate import Source, open_source
from interp.runs.series import Backend, Series, Steps
from interp.runs.study import Study
from interp.tasks.data import PADDING, Batch
from interp.text.delimited import TableRow
from interp.text.lists import as_text

if TYPE_CHECKING:
    import xarray as xr


class ReadActivations(OwnData, Probe):
    """Return a row for each place, with the parts of its labelled array at one checkpoint."""

    at: AnyPlaces
    tokens: Any
    split: Split
    examples: MostExamples
    _checkpoints: int = 1
    """The number of checkpoints that the whole call reads. It serves only to limit the call's size.
    """

    def measure(self, subject: Subject) -> list[Record]:
        model = subject.checkpoint.model
        batch = self.batch(subject)
        places = places_in(self.at, model.shape)
        if not places or any(place.has_own_value for place in places):
            raise UsageError("Name a place to read, such as resid1, and give it no value.")
        self.check_size(len(batch) * sum(x.numel() for x in passes.read(model, batch[:1], places)))
        rows = []
        for place, values in zip(places, passes.read(model, batch, places), strict=True):
            array = _labelled(values[None].detach(), place, batch, model.shape)
            if model.tokenizer and "token" in array.coords:
                tokens = torch.from_numpy(array["token"].values)
                names = [_names(model.tokenizer.names, row) for row in tokens]
                array = array.assign_coords(text=(("example", "position"), names))
            array = array if self.tokens is None else array.drop_vars("answer")
            rows.append(array.rename(place.label).to_dict(data="array"))
        return rows

    def check_size(self, values_of_a_checkpoint: int) -> None:
        """Refuse a call whose arrays, over all of its checkpoints, would be too large."""
        what = "The number of values at these places, over these examples and checkpoints,"
        limits.check(what, values_of_a_checkpoint * self._checkpoints, limits.DATA_NUMBERS)

    def batch(self, subject: Subject) -> Batch:
        """Return the inputs to read: the option `tokens` if it is given, and otherwise the data."""
        if self.tokens is None:
            return subject.held_out(self, self.split, typical=True)[: self.examples]
        if any(given is not None for given in (self.data, self.pairs, self.split)):
            raise UsageError("`tokens` takes the place of data, pairs and split; give only one.")
        given = self.tokens.tolist() if hasattr(self.tokens, "tolist") else self.tokens
        is_several = isinstance(given, list | tuple) and given and not isinstance(given[0], int)
        form = replace(subject.format, reading=self.reading)
        rows = [
            form.sequence(TableRow("The input", number, {"tokens": as_text(one)}), "tokens")
            for number, one in enumerate(given if is_several else [given], start=1)
        ]
        return Batch.of(form.stacked(rows), torch.zeros(len(rows)))[: self.examples]


@hide_traceback
@outside_inference_mode()
def activations(
    source: Source,
    at: str | Place | Sequence[str | Place],
    *,
    tokens: str | Sequence[Any] | Tensor | None = None,
    data: Data = None,
    pairs: PairsAsData = None,
    split: Split = None,
    examples: MostExamples = None,
    prompts: Prompts = "auto",
    answers: Answers = "auto",
    first_token: FirstToken = True,
    step: Steps = None,
    backend: Backend = "auto",
    root: Folder = None,
    progress: Progress | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    cache: bool | None = None,
) -> xr.DataArray | dict[str, xr.DataArray]:
    """Return the activation at a place as an xarray, or for several places a dictionary of those.

    The axes are `run` for a study, `step` for a series, `example`, `position`, `head` at a head's
    site, and then `unit`, `neuron`, `key` or `direction`. An axis with one entry is kept. Padding
    is NaN. Examples are labelled with the coordinates `token` and `answer`, and with the task's
    features.

    Args:
        source: A run or a study, or its name, perhaps with `@STEP`; a TransformerLens model; or
            `{step: model}`.
        at: A place such as `1.0.pattern`, `1.*` or `resid1@-1`, a TransformerLens hook name, or an
            `interp.Place`; or a list of those.
        tokens: An input to read instead of the data, as token ids or text; or a list of inputs.
        data: Your own examples, as for `ablate`; by default a held-out split.
        pairs: Pairs to use instead of examples. Only their clean inputs are read.
        split: The split of the data to read.
        examples: Read only this many examples, from the start of the data.
        prompts: Whether prompts such as '1 2 3' are text or token ids. With `auto`, an ambiguous
            prompt is an error.
        answers: Whether answers are text `as-written`, text that is `spaced` from the prompt, or
            `ids`.
        first_token: Whether to prepend the model's beginning-of-sequence token to a text that lacks
            it.
        step: The checkpoints to read, as for `survey`.
        backend: What runs the model: `auto`, `fast` or `lens`.
        root: The run folder; by default INTERP_ROOT, or ./checkpoints.
        progress: Called with the number of checkpoints done, and the total.
        workers: The most local processes to use, as for `survey`.
        cluster: The address of a Dask scheduler, to do the work there.
        cache: False neither reads nor writes the cache. Arrays over 16 MB are never cached.
    """
    given = locals()
    request = ReadActivations.parse(
        {name: given[name] for name in ReadActivations.model_fields}, ""
    )
    opened, step = open_source(source, step, root)
    chosen, notes = chosen_checkpoints(opened, step)
    request._checkpoints = sum(len(steps) for _, steps in chosen)
    found = []
    with resources(workers, cluster, cache) as shared:
        requests = [SeriesRequest(series, steps, [request]) for series, steps in chosen]
        for _, measured in CheckpointLoop(shared, backend, progress).by_series(requests):
            # Cached checkpoints have not been through the probe's own check.
            request.check_size(sum(row["data"].size for row in measured[0].rows[0]))
            places = range(len(measured[0].rows[0]))
            found.append([_over_steps(measured, place) for place in places])
            notes += [note for one in measured for note in one.notes[0]]
    arrays = {}
    for index, label in enumerate(made_unique([str(array.name) for array in found[0]])):
        array = found[0][index]
        if isinstance(opened, Study):
            array = _of_study([series for series, _ in chosen], [own[index] for own in found])
        arrays[label] = array.rename(label).assign_attrs(notes=list(dict.fromkeys(notes)))
    is_one = len(arrays) == 1 and isinstance(at, str | Place)
    return next(iter(arrays.values())) if is_one else arrays


def _over_steps(measured: list[Measured], place: int) -> xr.DataArray:
    """Join the arrays of the place number `place` along `step`. All steps have the same labels."""
    import xarray as xr

    steps = [one.step for one in measured]
    rows = [one.rows[0][place] for one in measured]
    array = xr.DataArray.from_dict(
        rows[0] | {"data": np.concatenate([row["data"] for row in rows])}
    )
    return array[0] if steps == [None] else array.assign_coords(step=steps)


def _names(names_of: Any, tokens: Tensor) -> list[str]:
    """Return each token's text, which is empty for padding."""
    names = iter(names_of(tokens[tokens != PADDING]))
    return ["" if token == PADDING else next(names) for token in tokens.tolist()]


def _labelled(values: Tensor, place: Place, batch: Batch, shape: ModelShape) -> xr.DataArray:
    """Wrap a place's values in an xarray with named axes and coordinates, and NaN at padding."""
    import xarray as xr

    site = place.site
    has_keys = KINDS[place.site.kind].width == "context"
    last = {"neurons": "neuron"}.get(site.kind, "key" if has_keys else "unit")
    last = last if place.basis is None else "direction"
    middle = ("head", "position") if has_keys else ("position", "head")[: 1 + site.has_heads]
    array = xr.DataArray(values.numpy(), dims=("step", "example", *middle, last))
    labels: dict[str, Any] = {axis: np.arange(size) for axis, size in array.sizes.items()}  # type: ignore[misc]
    labels |= {"head": list(site.heads)} if site.heads else {}
    labels |= {last: list(site.units)} if site.units and place.basis is None else {}
    del labels["step"]
    taken = (*array.dims, "token", "text", "run", "seed")
    for name, fact in {"answer": batch.answers, **batch.features}.items():
        if fact.shape == (len(batch),) and name not in taken:
            labels[name] = ("example", fact.numpy())
    if not shape.heads:
        return array.assign_coords(labels)
    positions, is_real = _positions(site.positions, batch)
    labels |= {"position": list(site.positions)} if isinstance(site.positions, tuple) else {}
    if not batch.inputs.is_floating_point():
        tokens = batch.inputs.gather(1, positions).where(is_real, PADDING)
        labels["token"] = (("example", "position"), tokens.numpy())
    counts = xr.DataArray(is_real.numpy(), dims=("example", "position"))
    if has_keys:
        counts = counts & xr.DataArray(present(batch.inputs).numpy(), dims=("example", "key"))
    return (array if counts.all() else array.where(counts)).assign_coords(labels)


def _positions(asked: Any, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the position in its input of each entry along `position`, and whether a token is
    there.
    """
    if asked == SCORED:
        return batch.positions.where(batch.counted, 0), batch.counted
    wanted = torch.tensor(asked or range(batch.length)).expand(len(batch), -1)
    positions = from_the_start(wanted, batch.inputs)
    return positions, present(batch.inputs).gather(1, positions)


def _of_study(runs: list[Series], arrays: list[xr.DataArray]) -> xr.DataArray:
    """Join the runs' arrays along `run`. Where runs differ in steps or sizes, the gaps are NaN."""
    import xarray as xr

    joined = xr.concat(arrays, "run", coords="different", compat="equals", join="outer")
    labels = {key: ("run", [run.labels.get(key) for run in runs]) for key in runs[0].labels}
    return joined.assign_coords(labels | {"run": [run.title for run in runs]})
