"""`Subject`, through which a probe gets its data and runs one checkpoint's model."""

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
    describe_differences,
    pairs_from,
    pairs_from_examples,
    splits_from,
    splits_from_pairs,
    visible_pairs,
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
from interp.tables.examples import InputFormat
from interp.tables.reading import ReadingOptions
from interp.tasks.data import Batch, Dataset, Pairs

T = TypeVar("T")


@dataclass
class SubjectUsage:
    """What a probe did with its subject, which the loop over checkpoints reads afterwards."""

    notes: dict[str, None] = field(default_factory=dict)
    """The sentences to print under the table. They are dictionary keys, so that none repeats."""
    read_series: bool = False
    """Whether the probe used `Subject.series` or `Subject.asked`."""
    other_steps: set[int] = field(default_factory=set)
    """The steps that the probe asked `Subject.at` for."""


class Subject:
    """One checkpoint with its data, which is the argument of `Probe.measure`.

    `held_out`, `splits` and `pairs` return data. `read`, `logits` and `score` run the model on any
    number of examples, with any edits. The model is loaded only when it is first needed. `survey`
    makes the subjects, so a probe never has to.

    ```python
    def measure(self, subject):
        batch = subject.held_out()
        ablated = subject.score(batch, interp.Edit("mlp0", 0.0))
        return [subject.interval(subject.score(batch) - ablated, "effect")]
    ```
    """

    def __init__(
        self,
        series: Series,
        step: int | None = None,
        backend_name: Backend = "auto",
        asked: Sequence[int | None] = (),
        series_memo: Memo | None = None,
        usage: SubjectUsage | None = None,
    ) -> None:
        self.step = step
        """The checkpoint's training step, or None for a single model whose step is unknown."""
        self.backend_name = backend_name
        self.series_memo = series_memo or Memo()
        """Remembers results for all the checkpoints of the series. `once` uses it."""
        self.checkpoint_memo = Memo()
        """Remembers results for this checkpoint only."""
        self._series = series
        self._asked = asked
        self._usage = usage or SubjectUsage()

    @property
    def series(self) -> Series:
        """The series that the checkpoint belongs to.

        A probe that reads it is cached only if it defines `Probe.depends_on`.
        """
        self._usage.read_series = True
        return self._series

    @property
    def asked(self) -> Sequence[int | None]:
        """All the steps of the series that this analysis measures."""
        self._usage.read_series = True
        return self._asked

    @property
    def notes(self) -> dict[str, None]:
        """The sentences that `note` has been given so far, as the keys of a dictionary."""
        return self._usage.notes

    @cached_property
    def checkpoint(self) -> Checkpoint:
        """The loaded checkpoint. Its `model.run(batch, edits, keep)` does a single forward pass."""
        return self._series.load(self.step, self.backend_name)

    @property
    def dataset(self) -> Dataset | None:
        """The task's splits and pairs, or None if the series has no data of its own."""
        return self._series.dataset

    @property
    def shape(self) -> ModelShape:
        """The model's sizes, such as its numbers of layers and heads."""
        return self.checkpoint.model.shape

    @property
    def network(self) -> Network:
        """The model as a `Network`, which holds the weights for interp's own forward pass.

        To run the network on data, get it from `network_for` instead.
        """
        return _refuse_nan_weights(self.checkpoint.model.network())

    def network_for(self, *data: Batch | Pairs) -> Network:
        """Return the model as a `Network` that is known to be valid for these inputs.

        A model converted from TransformerLens is first checked to give the same logits as the
        original.
        """
        batches = [
            one for rows in data for one in (rows.sides if isinstance(rows, Pairs) else [rows])
        ]
        length = max(batch.length for batch in batches)
        return _refuse_nan_weights(self.checkpoint.model.network(length, batches))

    @cached_property
    def model(self) -> Any:
        """The checkpoint as a TransformerLens model. An MLP has none, and gives its `Network`."""
        return self._series.model(self.step) if self.shape.heads else self.network

    def read(self, batch: Batch, at: str | Site | Place, edits: Edits = ()) -> Tensor:
        """Return the activations at the place `at`, such as `mlp0` or `1.0`, after any `edits`.

        The tensor is on the CPU, with the axes (example, position, unit). For a head's activations,
        an axis of heads comes before `unit`. An attention pattern is (example, head, position,
        key).
        """
        place = at if isinstance(at, Place) else Place(at)
        return passes.read(self.checkpoint.model, batch, [place], edits)[0]

    def logits(self, batch: Batch, edits: Edits = ()) -> Float[Tensor, "example scored output"]:
        """Return the model's logits at each example's scored positions, after any `edits`."""
        return torch.cat([t.logits for _, t in passes.traces(self.checkpoint.model, batch, edits)])

    def score(
        self, batch: Batch, edits: Edits = (), metric: Any = "logit-diff"
    ) -> Float[Tensor, " example"]:
        """Return each example's value of `metric`, after any `edits`.

        The metrics are those that `ablate` takes, such as `logit-diff`, `prob`, `loss`, `accuracy`
        and `kl`.
        """
        scorer = scorer_for(metric, batch, self.note)
        return passes.scores(self.checkpoint.model, batch, edits, scorer)

    def interval(self, values: Any, name: str = "value", seed: int = 0) -> dict[str, float]:
        """Return the mean of `values` and its 95% confidence interval, as three columns of a row.

        `values` has one number for each example. The columns are `NAME`, `NAME_low` and
        `NAME_high`. Values that are all 0 or 1 get the interval of a proportion. In general the
        interval is a bootstrap over examples, which `seed` makes repeatable.
        """
        numbers = torch.as_tensor(values).detach().cpu().double().numpy()
        if numbers.ndim != 1 or not len(numbers):
            raise UsageError(f"An interval needs one number an example, not {numbers.shape}.")
        self.note_if_few(len(numbers))
        columns = (name, f"{name}_low", f"{name}_high")
        return dict(zip(columns, intervals.mean_with_interval(numbers, seed), strict=True))

    def at(self, step: int) -> Subject:
        """Return the subject for another step of the same series.

        Declare that step in `Probe.other_checkpoints`.
        """
        if step == self.step:
            return self
        self._usage.other_steps.add(self._series.one_step(step))
        shared = (self.backend_name, self._asked, self.series_memo, self._usage)
        return Subject(self._series, step, *shared)

    def note(self, sentence: str) -> None:
        """Add a sentence to the notes under the result's table.

        A repeated sentence appears once.
        """
        self.notes[sentence] = None

    def note_clamps(self) -> None:
        """Add a note that the model was run with its clamps from training, if it has any."""
        if clamps := self.checkpoint.model.clamps:
            names = ", ".join(map(str, clamps))
            self.note(f"Where training held an activation fixed ({names}), so does this analysis.")

    def note_if_few(self, examples: int) -> None:
        """Add a note that there are too few examples for confidence intervals, if that is so."""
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

        result, notes = self.series_memo.get(key, with_its_notes)
        self.notes.update(notes)
        return result

    def layers(self, layer: int | Sequence[int] | None = None) -> list[int]:
        """Return the layer numbers that `layer` selects, in order. The default is all layers."""
        return numbered("layer", layer, self.shape.layers)

    def heads(self, head: int | None = None) -> list[int]:
        """Return the head numbers within a layer: all of them, or only `head`.

        Raise `NotApplicable` for a model with no attention heads.
        """
        if not self.shape.heads:
            raise NotApplicable("This model is an MLP: it has no attention heads to measure.")
        return numbered("head", head, self.shape.heads)

    def chosen_heads(self, layer: Any = None, head: Any = None) -> list[Head]:
        """Return the sorted (layer, head) pairs that the options `layer` and `head` select."""
        return chosen_heads(layer, head, self.shape.layers, len(self.heads()))

    @property
    def format(self) -> InputFormat:
        """The form of input that the model takes, with its sizes and any tokenizer."""
        model = self.checkpoint.model
        data = self.dataset
        if model.spec:
            return InputFormat.of(model.spec, data.readout_token if data else None, model.tokenizer)
        sizes = self.shape.vocabulary, self.shape.context, self.shape.outputs
        return InputFormat(*sizes, tokenizer=model.tokenizer)

    def splits(
        self, data: OwnData | ExampleSource | None = None, split: str | None = None
    ) -> dict[str, Batch]:
        """Return the examples of every split by name, or of only `split` if that is given.

        By default the examples are the series' own. `data` may be a batch, a table or a file to use
        instead. It may also be the probe itself, if that is an `OwnData`. The examples then come
        from the probe's option `data`, or else are the clean inputs of its option `pairs`.
        """
        if not isinstance(data, OwnData):
            splits = self._read(splits_from, data, ReadingOptions())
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
        """Return the examples of one split, which is by default the one that tests the rule.

        `data` and `split` are as for `splits`. With `typical`, the `iid` split is preferred, which
        is an unbiased sample of the task's inputs. If the data has neither, the split is `test`,
        `validation`, or else the first.
        """
        splits = self.splits(data, split)
        goal = self.dataset.goal if self.dataset else "adversarial"
        preferred = [*(["iid"] if typical else []), goal, "test", "validation", *splits]
        return next(splits[name] for name in preferred if name in splits)

    def pairs(self, wanted: OwnData | PairSource = "rule") -> dict[str, Pairs]:
        """Return clean and corrupted inputs for activation patching, in a dictionary by kind.

        `wanted` may name the series' own kinds of pairs, as `rule`, `rule,shortcut` and `all` do.
        It may be the user's own `Pairs`, table or file. It may also be the probe itself, if that is
        an `OwnData`. If such a probe was given examples and no pairs, each example is paired with
        the nearest one that has another answer.

        Pairs whose difference a causal model can't see at a scored position are left out. A note
        says where the two inputs differ.
        """
        given = self._pairs(wanted)
        key = ("visible", self.shape.causal, *given, *given.values())
        found = self.once(key, partial(visible_pairs, given, self.shape, self.note))
        for kind, pairs in found.items():
            describe = partial(describe_differences, kind, pairs, self.dataset)
            self.note(self.once(("differ", pairs), describe))
        return found

    def _pairs(self, wanted: OwnData | PairSource) -> dict[str, Pairs]:
        if not isinstance(wanted, OwnData):
            return self._read(pairs_from, wanted, ReadingOptions())
        if not wanted.needs_pairs:
            pairs = "rule" if wanted.pairs is None else wanted.pairs
            return self._read(pairs_from, pairs, wanted.reading)
        batch = self.held_out(wanted)
        return self.once(("paired", batch), lambda: pairs_from_examples(batch, self.note))

    def _read(self, reader: Callable[..., T], source: Any, reading: ReadingOptions) -> T:
        """Read examples or pairs from `source` with `reader`, only once for the whole series."""

        def read() -> T:
            return reader(source, self.dataset, replace(self.format, reading=reading), self.note)

        return self.once((reader, source, *vars(reading).values()), read)

    @property
    def run(self) -> Series | None:
        """The series that the checkpoint belongs to, or None for a single model with no step."""
        return None if self.step is None else self.series


def _refuse_nan_weights(network: Network) -> Network:
    """Return the network, or raise `NotApplicable` if a weight is NaN.

    Otherwise the argmax of NaN logits would be taken for the model's answer.
    """
    for name, tensor in network.weights.items():
        if tensor.detach().sum().isnan():
            raise NotApplicable(
                f"The model's {name} holds values that are not numbers, as after training "
                "diverges. In a series, name the other steps."
            )
    return network
