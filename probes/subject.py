"""One model at one moment, with the data to measure it on."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from interp.errors import NotApplicable, UsageError, one_of, unknown
from interp.models.backends import Backend, FastBackend, LensBackend, Outline
from interp.models.devices import choose_device
from interp.models.lens import Lens, to_lens
from interp.models.network import Network
from interp.probes.selection import Head, Heads, Layers, chosen_heads, numbered
from interp.runs.run import Run
from interp.statistics.intervals import FEWEST_EXAMPLES, TOO_FEW
from interp.tasks.data import Batch, Dataset, Pairs
from interp.tasks.examples import Format, read_examples, read_pairs

T = TypeVar("T")


@dataclass(eq=False)
class Subject:
    """What a probe is given. Its source is a run, a `Network` or a TransformerLens model."""

    source: Any
    step: int | None = None
    backend_name: str = "auto"
    own_data: Dataset | None = None
    series: dict[Hashable, Any] = field(default_factory=dict)
    """Shared by all checkpoints of one run, for what is computed once. `steps` lists them."""
    notes: dict[str, None] = field(default_factory=dict)
    measured: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def run(self) -> Run | None:
        return self.source if isinstance(self.source, Run) else None

    @property
    def dataset(self) -> Dataset | None:
        return self.run.dataset if self.run else self.own_data

    @cached_property
    def backend(self) -> Backend:
        if self.run or isinstance(self.source, Network):
            network = self.run.network(self.step) if self.run else self.source
            device = choose_device() if self.run else network.device
            if self.backend_name == "lens":
                return LensBackend(to_lens(network.to(device)))
            return FastBackend(network.to(device))
        lens = LensBackend(self.source)
        return FastBackend(lens.network) if self.backend_name == "fast" else lens

    @property
    def outline(self) -> Outline:
        return self.backend.outline

    @property
    def network(self) -> Network:
        return self.backend.network

    @cached_property
    def model(self) -> Any:
        """The TransformerLens model; for an MLP, which has none, the `Network`."""
        if not (self.run or isinstance(self.source, Network)):
            return self.source
        network = self.run.network(self.step) if self.run else self.source
        return network if network.spec.kind == "mlp" else to_lens(network)

    def at(self, step: int) -> Subject:
        """The same run at another step."""
        return Subject(self.source, step, self.backend_name, None, self.series, self.notes)

    def note(self, sentence: str) -> None:
        self.notes[sentence] = None

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, remembered for the whole series."""
        if key not in self.series:
            self.series[key] = compute()
        value: T = self.series[key]
        return value

    def layers(self, layer: Layers = None) -> list[int]:
        return numbered("layer", layer, self.outline.layers)

    def heads(self, head: int | None = None) -> list[int]:
        if not self.outline.heads:
            raise NotApplicable("This model is an MLP: it has no attention heads to measure.")
        return numbered("head", head, self.outline.heads)

    def chosen_heads(self, layer: Layers = None, head: Heads = None) -> list[Head]:
        """Each (layer, head) that the options `layer` and `head` ask for, in order."""
        return chosen_heads(layer, head, self.outline.layers, len(self.heads()))

    def note_if_few(self, examples: int) -> None:
        """Say why a result on this many examples has no intervals, if it has none."""
        if examples < FEWEST_EXAMPLES:
            self.note(TOO_FEW)

    @property
    def format(self) -> Format:
        shape, data = self.outline, self.dataset
        sizes = (shape.vocabulary, shape.context, shape.outputs)
        if self.run or isinstance(self.source, Network):
            spec, encode = self.source.spec, None
        else:
            lens = Lens(self.source)
            has_tokenizer = getattr(self.source, "tokenizer", None) is not None
            spec, encode = lens.own_spec, lens.encode if has_tokenizer else None
        if spec is None:
            return Format(*sizes, encode=encode)
        return Format.of(spec, data.readout_token if data else None, encode)

    def splits(self, data: Any = None, split: str | None = None) -> dict[str, Batch]:
        """The user's `data` if given, else the run's; only `split`, if that is given."""
        if isinstance(data, Batch):
            found = {"data": data}
        elif isinstance(data, dict) and all(isinstance(b, Batch) for b in data.values()):
            found = data
        elif data is not None:
            found = self.once(("data", _key(data)), lambda: read_examples(data, self.format))
        elif self.dataset is not None:
            found = self.dataset.splits
        else:
            raise NotApplicable("This model has no data of its own; give some with --data FILE.")
        return found if split is None else {one_of("split", split, found): found[split]}

    def held_out(self, data: Any = None, split: str | None = None, typical: bool = False) -> Batch:
        """One split: by default that which tests the rule, or with `typical` an unbiased one."""
        found = self.splits(data, split)
        goal = self.dataset.goal if self.dataset else "adversarial"
        liked = [*(["iid"] if typical else []), goal, "test", "validation", *found]
        return next(found[name] for name in liked if name in found)

    def pairs(self, wanted: Any = "rule") -> dict[str, Pairs]:
        """The run's pairs of a kind, of several with commas, or `all`; else the user's own."""
        if isinstance(wanted, Pairs):
            if wanted.clean.shape != wanted.corrupt.shape:
                shapes = f"{tuple(wanted.clean.shape)} and {tuple(wanted.corrupt.shape)}"
                raise UsageError(f"Clean and corrupt inputs must be equally long, not {shapes}.")
            return {"pairs": wanted}
        own = self.dataset.pairs if self.dataset else {}
        if isinstance(wanted, str):
            kinds = list(own) if wanted == "all" else wanted.split(",")
            if own and set(kinds) <= set(own):
                return {kind: own[kind] for kind in kinds}
            if set(kinds) <= {"rule", "shortcut"}:
                lacking = next((f"{kind} " for kind in kinds if kind not in own), "")
                raise NotApplicable(
                    f"This model has no {lacking}pairs; give some with --pairs FILE."
                )
            if not Path(wanted).expanduser().exists() and not Path(wanted).suffix:
                raise unknown("kind of pairs, or file,", wanted, [*own, "all"])
        name = Path(wanted).name if isinstance(wanted, str | Path) else "pairs"
        return {name: self.once(("pairs", _key(wanted)), lambda: read_pairs(wanted, self.format))}


def _key(value: Any) -> Hashable:
    return str(value) if isinstance(value, str | Path) else id(value)
