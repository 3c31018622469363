"""One checkpoint as a probe meets it: the model, the data, and a place for notes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import torch
from jaxtyping import Float
from torch import Tensor

from interp.analysis import passes
from interp.analysis.data import (
    ExampleSource,
    PairSource,
    pairs_from,
    pairs_from_examples,
    splits_from,
    splits_from_pairs,
    visible_pairs,
    where_they_differ,
)
from interp.analysis.memo import Memo
from interp.analysis.metrics import scorer_for
from interp.analysis.own_data import OwnData
from interp.analysis.passes import Edits
from interp.analysis.selection import Head, chosen_heads, numbered
from interp.errors import NotApplicable, UsageError, one_of
from interp.models.network import Network
from interp.models.places import Place
from interp.models.shape import ModelShape
from interp.models.sites import Site
from interp.runs.series import Backend, Checkpoint, Series
from interp.statistics import intervals
from interp.statistics.intervals import FEWEST_EXAMPLES, TOO_FEW
from interp.tables.examples import Format
from interp.tables.reading import Reading
from interp.tasks.data import Batch, Dataset, Pairs

T = TypeVar("T")


@dataclass
class Usage:
    """What a probe leaves on its subject, besides the rows that it returns."""

    notes: dict[str, None] = field(default_factory=dict)
    """The sentences to print under the table, as the keys of a dictionary, so each counts once."""
    read_series: bool = False
    """Whether the probe looked at more than its own checkpoint and the data."""


class Subject:
    """One checkpoint with its data, as `Probe.measure` is given it.

    `held_out`, `splits` and `pairs` give data. `read`, `logits` and `score` run the model on it,
    with any edits.
    """

    def __init__(
        self,
        series: Series,
        step: int | None = None,
        backend_name: Backend = "auto",
        asked: Sequence[int | None] = (),
        of_series: Memo | None = None,
        usage: Usage | None = None,
    ) -> None:
        self.step = step
        self.backend_name = backend_name
        self.of_series = of_series or Memo()
        self.of_checkpoint = Memo()
        self._series = series
        self._asked = asked
        self._usage = usage or Usage()

    @property
    def series(self) -> Series:
        """The series that the checkpoint belongs to. Declare its use in `Probe.depends_on`."""
        self._usage.read_series = True
        return self._series

    @property
    def asked(self) -> Sequence[int | None]:
        """All the steps of the series that are being measured."""
        self._usage.read_series = True
        return self._asked

    @property
    def notes(self) -> dict[str, None]:
        """The sentences that `note` has been given so far, as the keys of a dictionary."""
        return self._usage.notes

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return self._series.load(self.step, self.backend_name)

    @property
    def dataset(self) -> Dataset | None:
        return self._series.dataset

    @property
    def shape(self) -> ModelShape:
        return self.checkpoint.model.shape

    @property
    def network(self) -> Network:
        """The model as our own forward pass. To run it on data, take it from `network_for`."""
        return _of_numbers(self.checkpoint.model.network())

    def network_for(self, *data: Batch | Pairs) -> Network:
        """If it is converted from TransformerLens, it is first checked for these inputs."""
        batches = [
            one for rows in data for one in (rows.sides if isinstance(rows, Pairs) else [rows])
        ]
        length = max(batch.length for batch in batches)
        return _of_numbers(self.checkpoint.model.network(length, batches))

    @cached_property
    def model(self) -> Any:
        """The TransformerLens model; for an MLP, which has none, the `Network`."""
        return self._series.model(self.step) if self.shape.heads else self.network

    def read(self, batch: Batch, at: str | Site | Place, edits: Edits = ()) -> Tensor:
        """What is at a place, for every example, after any `edits`."""
        place = at if isinstance(at, Place) else Place(at)
        return passes.read(self.checkpoint.model, batch, [place], edits)[0]

    def logits(self, batch: Batch, edits: Edits = ()) -> Float[Tensor, "example scored output"]:
        """The model's, at each example's scored positions, after any `edits`."""
        return torch.cat([t.logits for _, t in passes.traces(self.checkpoint.model, batch, edits)])

    def score(
        self, batch: Batch, edits: Edits = (), metric: Any = "logit-diff"
    ) -> Float[Tensor, " example"]:
        """Each example's metric, after any `edits`. It takes the metrics that `ablate` does."""
        scorer = scorer_for(metric, batch, self.note)
        return passes.scores(self.checkpoint.model, batch, edits, scorer)

    def interval(self, values: Any, name: str = "value", seed: int = 0) -> dict[str, float]:
        """The mean of one number an example, with its 95% interval, as a row's three columns.

        They are `name`, `name_low` and `name_high`. Zeros and ones are taken for a share.
        """
        numbers = torch.as_tensor(values).detach().cpu().double().numpy()
        if numbers.ndim != 1 or not len(numbers):
            raise UsageError(f"An interval needs one number an example, not {numbers.shape}.")
        self.note_if_few(len(numbers))
        columns = (name, f"{name}_low", f"{name}_high")
        return dict(zip(columns, intervals.of_any(numbers, seed), strict=True))

    def at(self, step: int) -> Subject:
        """Return the subject for another step. Declare that step in `Probe.other_checkpoints`."""
        shared = (self.backend_name, self._asked, self.of_series, self._usage)
        other = Subject(self.series, step, *shared)
        return self if step == self.step else other

    def note(self, sentence: str) -> None:
        """Say something under the result's table, once."""
        self.notes[sentence] = None

    def note_clamps(self) -> None:
        """Say that the model was run with its clamps, if it has any."""
        if clamps := self.checkpoint.model.clamps:
            names = ", ".join(map(str, clamps))
            self.note(f"At the steps where training held {names}, every pass keeps that clamp.")

    def note_if_few(self, examples: int) -> None:
        """Say why a result on this many examples has no intervals, if it has none."""
        if examples < FEWEST_EXAMPLES:
            self.note(TOO_FEW)

    def once(self, key: Any, compute: Callable[[], T]) -> T:
        """Return `compute()`, which is called once for the whole series and remembered by `key`.

        The notes that it makes are repeated at every checkpoint that asks for it.
        """

        def with_its_notes() -> tuple[T, dict[str, None]]:
            earlier = self.notes
            self._usage.notes = {}
            try:
                return compute(), self.notes
            finally:
                earlier.update(self.notes)
                self._usage.notes = earlier

        result, notes = self.of_series.get(key, with_its_notes)
        self.notes.update(notes)
        return result

    def layers(self, layer: int | Sequence[int] | None = None) -> list[int]:
        return numbered("layer", layer, self.shape.layers)

    def heads(self, head: int | None = None) -> list[int]:
        if not self.shape.heads:
            raise NotApplicable("This model is an MLP: it has no attention heads to measure.")
        return numbered("head", head, self.shape.heads)

    def chosen_heads(self, layer: Any = None, head: Any = None) -> list[Head]:
        """Each (layer, head) that the options `layer` and `head` ask for, in order."""
        return chosen_heads(layer, head, self.shape.layers, len(self.heads()))

    @property
    def format(self) -> Format:
        model, data = self.checkpoint.model, self.dataset
        if model.spec:
            return Format.of(model.spec, data.readout_token if data else None, model.tokenizer)
        sizes = self.shape.vocabulary, self.shape.context, self.shape.outputs
        return Format(*sizes, tokenizer=model.tokenizer)

    def splits(
        self, data: OwnData | ExampleSource | None = None, split: str | None = None
    ) -> dict[str, Batch]:
        """The user's `data` if given, else the series'; only `split`, if that is given.

        Of an `OwnData`, that is its examples, or else the clean side of its pairs.
        """
        if not isinstance(data, OwnData):
            splits = self._read(splits_from, data, Reading())
        elif data.data is None and data.pairs is not None:
            splits = splits_from_pairs(self.pairs(data), self.note)
        else:
            splits = self._read(splits_from, data.data, data.reading)
        return splits if split is None else {one_of("split", split, splits): splits[split]}

    def held_out(
        self,
        data: OwnData | ExampleSource | None = None,
        split: str | None = None,
        typical: bool = False,
    ) -> Batch:
        """One split: by default that which tests the rule, or with `typical` an unbiased one."""
        splits = self.splits(data, split)
        goal = self.dataset.goal if self.dataset else "adversarial"
        liked = [*(["iid"] if typical else []), goal, "test", "validation", *splits]
        return next(splits[name] for name in liked if name in splits)

    def pairs(self, wanted: OwnData | PairSource = "rule") -> dict[str, Pairs]:
        """The series' pairs of a kind, of several with commas, or `all`; else the user's own.

        An `OwnData` that has examples, and leaves its pairs at the default, gets pairs of those.
        """
        given = self._pairs(wanted)
        key = ("visible", self.shape.causal, *given, *given.values())
        found = self.once(key, partial(visible_pairs, given, self.shape, self.note))
        for kind, pairs in found.items():
            self.note(self.once(("differ", pairs), partial(where_they_differ, kind, pairs)))
        return found

    def _pairs(self, wanted: OwnData | PairSource) -> dict[str, Pairs]:
        if not isinstance(wanted, OwnData):
            return self._read(pairs_from, wanted, Reading())
        if not wanted.needs_pairs:
            pairs = "rule" if wanted.pairs is None else wanted.pairs
            return self._read(pairs_from, pairs, wanted.reading)
        batch = self.held_out(wanted)
        return self.once(("paired", batch), lambda: pairs_from_examples(batch, self.note))

    def _read(self, reader: Callable[..., T], source: Any, reading: Reading) -> T:
        def read() -> T:
            return reader(source, self.dataset, replace(self.format, reading=reading), self.note)

        return self.once((reader, source, *vars(reading).values()), read)

    @property
    def run(self) -> Series | None:
        """The series, unless it is a lone model."""
        return None if self.step is None else self.series


def _of_numbers(network: Network) -> Network:
    """The network, unless a weight is NaN. The top class of NaN logits would pass for an answer."""
    for name, tensor in network.weights.items():
        if tensor.detach().sum().isnan():
            raise NotApplicable(
                f"The model's {name} holds values that are not numbers, as after training "
                "diverges. In a series, name the other steps."
            )
    return network
