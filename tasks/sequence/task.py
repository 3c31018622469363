"""Tasks defined by a function from a short sequence of integers to one class, or to several."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from interp import limits
from interp.errors import UsageError
from interp.tasks.base import FreshBatches, Sizes, Task, running
from interp.tasks.data import Batch, Dataset, Pairs
from interp.tasks.scoring import correct
from interp.tasks.sequence import labels
from interp.tasks.sequence.drawing import (
    BYTES_PER_TOKEN,
    as_tokens,
    counted,
    distinct,
    lottery,
    repeats_matter,
    take,
    within_limits,
)
from interp.tasks.sequence.labels import Label, Row
from interp.tasks.sequence.mutation import Tokens, minimal_pairs
from interp.tasks.variables import Variable, sequence_variables

Examples = Annotated[int, Field(ge=1, le=limits.EXAMPLES)] | Literal["fresh"] | None
Answers = int | Sequence[int] | Mapping[int, int]
_GROUPS = ["consistent", "adversarial"]
_MOST_HELD_OUT_OF_FRESH = 0.2
"""Fresh training never draws a held-out input, so only this share of inputs may be held out."""
_REMEDY = (
    " Inputs are also made by changing tokens; if that one is not valid, write allows(self, x) to "
    "refuse it."
)


class _Example(NamedTuple):
    x: Tokens
    label: Label
    shortcut: Label | None

    @property
    def group(self) -> int:
        return int(self.label != self.shortcut)


class SequenceTask(Task):
    """Subclass this and write `label`. Every other method is optional."""

    length: int = Field(default=5, ge=1, lt=limits.CONTEXT)
    """Values in a sequence."""
    values: int = Field(default=12, ge=2, le=limits.EXAMPLES)
    """They run from 0 to this number minus one."""
    readout: bool = True
    """Whether one more token follows them, at which the model answers."""
    ratio: float = Field(default=0.9, ge=0, le=1)
    """Share of training examples on which the shortcut, if there is one, is right."""
    examples: Examples = None
    """Training examples; by default 4,096, or 30% of a smaller task. `fresh` draws new ones at
    every step."""
    held_out: int | None = Field(default=None, ge=1, le=limits.EXAMPLES)
    """Examples in each other split, and pairs of each kind; by default 512, or 7% of the task."""

    def label(self, x: Tokens) -> Answers:
        """The true class, counted from 0.

        A list of classes is written out after the input, one at a time. A dictionary gives the
        class at each of some positions of the input.
        """
        raise UsageError(f"{type(self).__name__} needs a method label(self, x).")

    def shortcut(self, x: Tokens) -> Answers | None:
        """What a simpler rule gives, in the form of the label."""
        return None

    def inputs(self) -> Iterable[Sequence[int]] | None:
        """All valid inputs, if they are not simply all sequences. They may differ in length."""
        return None

    def sample(self, rng: np.random.Generator) -> Sequence[int] | None:
        """One random input, in place of `inputs` where there are too many to list.

        Training follows this distribution, and held-out inputs are ones that it never has.
        """
        return None

    def allows(self, x: Tokens) -> bool:
        """Whether `x` is valid. Pairs are made by changing tokens, and must pass this."""
        return True

    def corruptions(
        self, x: Tokens, rng: np.random.Generator
    ) -> Mapping[str, Sequence[int] | None]:
        """For each kind of pairs, by its name, an input as long as `x` that has another answer."""
        return {}

    def features(self, x: Tokens) -> dict[str, float]:
        """Facts about an input, for linear probes. Integers count as classes."""
        return {}

    def variables(self, x: Tokens) -> dict[str, float]:
        """The steps of the rule whose subspaces can be fitted; by default the `features`."""
        return self.features(x)

    def answer_with(self, x: Tokens, variable: str, value: Any) -> Answers | None:
        """The label that `x` would have if that variable had this value; None if it has none."""
        return None

    def token_features(self, token: int) -> dict[str, float]:
        """Facts about a token, for fingerprints."""
        return {"value": token}

    def least_sizes(self) -> Sizes:
        methods = ("inputs", "sample", "build")
        if any(getattr(type(self), name) is not getattr(SequenceTask, name) for name in methods):
            return Sizes(examples=self._stored_examples(1))
        examples = self._stored_examples(self.values ** min(self.length, 64))
        return Sizes(self.values + self.readout, self.length + self.readout, 2, examples)

    def build(self, rng: np.random.Generator) -> Dataset:
        listed = self.inputs()
        pool = None if listed is None else self._pool(listed)
        size = len(pool) if pool else min(self.values ** min(self.length, 64), 10**9)
        examples = self._stored_examples(size)
        held_out = self.held_out or min(512, max(1, size * 7 // 100))
        if self.least_sizes().context > 1:
            limits.check_data("tokens", (examples + 3 * held_out) * self.length, BYTES_PER_TOKEN)
        drawn = within_limits(self._stream(pool, size, rng), examples + 3 * held_out)
        draws = Counter[Tokens]()
        stream = distinct(counted(drawn, draws), self._allows)
        rows = self._split(map(self._example, stream), examples, held_out, rng)
        may_hold_out: Callable[[Tokens], bool] = _any_input
        taken = ([one.x for one in split] for split in rows.values())
        if not pool and not self._draws_evenly() and any(repeats_matter(x, draws) for x in taken):
            if self.examples == "fresh":
                may_hold_out = lottery(_MOST_HELD_OUT_OF_FRESH, rng)
            rows = self._split_with_repeats(drawn, examples, held_out, may_hold_out, rng)

        alphabet = sorted({t for x in pool for t in x}) if pool else list(range(self.values))
        everyone = [one for split in rows.values() for one in split]
        top = max(alphabet[-1], *(max(one.x + labels.fed_back(one.label)) for one in everyone))
        top = max(top, self._token_classes() - 1)
        end = (top + 1,) if self.readout else ()
        trained = {one.x for one in rows["train"]}
        valid = set(pool).__contains__ if pool else lambda x: True
        pairs = self._pairs(
            [one.x for name, split in rows.items() if name != "train" for one in split],
            lambda x: x not in trained and valid(x) and self._allows(x) and may_hold_out(x),
            alphabet, top, held_out, rng,
        )  # fmt: skip
        seen = {tuple(sorted(x)) for x in trained}
        splits = {name: self._batch(split, end, seen) for name, split in rows.items()}
        answers = [b.targets for b in splits.values()] + [
            classes for p in pairs.values() for classes in (p.answer, p.wrong)
        ]
        has_shortcut = "adversarial" in splits
        ends_alike = end and not any(labels.fed_back(one.label)[1:] for one in everyone)
        return Dataset(
            splits=splits,
            pairs=pairs,
            vocabulary=top + 1 + len(end),
            outputs=max(2, self._token_classes(), *(1 + int(one.max()) for one in answers)),
            goal="adversarial" if has_shortcut else "test",
            groups=list(_GROUPS) if has_shortcut else [],
            readout_token=top + 1 if ends_alike else None,
            token_features=self._token_table(top + 1, len(end)),
            facts={"fresh": True} if self.examples == "fresh" else {},
        )

    def fresh_batches(self, data: Dataset) -> FreshBatches | None:
        if not data.facts.get("fresh"):
            return None
        held = [batch.inputs for name, batch in data.splits.items() if name != "train"]
        held += [side for pairs in data.pairs.values() for side in (pairs.clean, pairs.corrupt)]
        held_out = set[Tokens]().union(*map(labels.token_rows, held))
        listed, top = self.inputs(), data.vocabulary - 1 - self.readout
        pool, end = None if listed is None else self._pool(listed), (top + 1,) * self.readout

        def kind_of(one: _Example) -> str | None:
            self._check_tokens(one.x, one.label, top)
            # The sides of a shortcut pair go on with the shortcut's list.
            answers = [one.label, one.shortcut] if isinstance(one.shortcut, tuple) else [one.label]
            if any(labels.laid_out(one.x, answer, end).tokens in held_out for answer in answers):
                return None
            return _GROUPS[one.group] if data.groups else "train"

        def draw(rng: np.random.Generator, count: int) -> Batch:
            agreeing = int(rng.binomial(count, self.ratio))
            by_group = dict(zip(_GROUPS, (agreeing, count - agreeing), strict=True))
            stream = map(self._example, filter(self._allows, self._draws(pool, rng)))
            taken = take(stream, kind_of, by_group if data.groups else {"train": count})
            return _scored([one for group in taken.values() for one in group], end)

        return draw

    def variables_in(self, data: Dataset, batch: Batch) -> dict[str, Variable]:
        if type(self).answer_with is SequenceTask.answer_with:
            return {}

        def answer_with(x: Tokens, variable: str, value: Any) -> Label | None:
            with running(self):
                given = self._call("answer_with", x, variable, value)
                source = f"{type(self).__name__}.answer_with"
                return None if given is None else labels.checked_label(given, x, source)

        label, variables = partial(self._answer, "label"), partial(self._call, "variables")
        end = (data.vocabulary - 1,) * self.readout
        return sequence_variables(batch, end, label, variables, answer_with)

    def more_metrics(self, data: Dataset, batch: Batch, logits: Tensor) -> dict[str, float]:
        unseen = batch.features.get("unseen")
        if unseen is None or not unseen.any() or batch.has_several_answers:
            return {}
        return {"unseen_accuracy": float(correct(logits, batch.answers)[unseen].mean())}

    def _token_classes(self) -> int:
        """How many tokens are classes too. Fresh data may hold one that the splits lack."""
        return 0

    def _draws_evenly(self) -> bool:
        """Whether all inputs are equally likely, so that dropping repeats favours none."""
        return type(self).sample is SequenceTask.sample

    def _stored_examples(self, size: int) -> int:
        """Of a task with so many inputs. With fresh data, they serve only the `train_*` metrics."""
        if isinstance(self.examples, int):
            return self.examples
        return min(512 if self.examples else 4096, max(1, size * 30 // 100))

    def _answer(self, method: str, x: Tokens) -> Any:
        """The `Label` that `label` or `shortcut` gives; for a task with no shortcut, None."""
        given = self._call(method, x)
        if given is None and method == "shortcut":
            return None
        return labels.checked_label(given, x, f"{type(self).__name__}.{method}")

    def _call(self, method: str, x: Tokens, *rest: Any) -> Any:
        """If the user's method raises, the error shows its input."""
        try:
            return getattr(self, method)(x, *rest)
        except Exception as error:
            remedy = _REMEDY if method in ("label", "shortcut") else ""
            error.add_note(f"({type(self).__name__}.{method} was given {x}.{remedy})")
            raise

    def _allows(self, x: Tokens) -> bool:
        return bool(self._call("allows", x))

    def _example(self, x: Tokens) -> _Example:
        label, shortcut = self._answer("label", x), self._answer("shortcut", x)
        if shortcut is not None and type(shortcut) is not type(label):
            raise UsageError(
                f"For {x}, {type(self).__name__}.label gave {label} and shortcut gave {shortcut}. "
                "Both must be classes, or lists, or dictionaries, or they could never agree."
            )
        return _Example(x, label, shortcut)

    def _check_tokens(self, x: Tokens, label: Label, top: int) -> None:
        if (token := max(x + labels.fed_back(label))) > top:
            raise UsageError(
                f"{type(self).__name__} has the token {token} in {x} or its label, and the splits "
                f"had none over {top}. Set task.values to the number of tokens."
            )

    def _pool(self, listed: Iterable[Sequence[int]]) -> list[Tokens]:
        pool, tokens = [], 0
        for x in map(as_tokens, itertools.islice(listed, limits.EXAMPLES + 1)):
            pool.append(x)
            limits.check(
                "The number of tokens listed", tokens := tokens + len(x), limits.DATA_NUMBERS
            )
        if not 0 < len(pool) <= limits.EXAMPLES:
            raise UsageError(
                f"{type(self).__name__}.inputs must list from 1 to {limits.EXAMPLES:,} inputs; "
                "for more, write sample(self, rng) in its place."
            )
        return list(dict.fromkeys(pool))

    def _stream(
        self, pool: list[Tokens] | None, size: int, rng: np.random.Generator
    ) -> Iterator[Tokens]:
        """Inputs in random order."""
        if pool:
            yield from (pool[i] for i in rng.permutation(size))
        elif self.sample(rng) is not None:
            yield from (as_tokens(self.sample(rng)) for _ in itertools.count())
        elif size <= limits.EXAMPLES:
            powers = self.values ** np.arange(self.length)
            for numbers in np.array_split(rng.permutation(size), size // 4096 + 1):
                yield from map(tuple, (numbers[:, None] // powers % self.values).tolist())
        else:
            while True:
                yield from map(tuple, rng.integers(self.values, size=(4096, self.length)).tolist())

    def _draws(self, pool: list[Tokens] | None, rng: np.random.Generator) -> Iterator[Tokens]:
        """Inputs that are drawn independently, so that one may come again."""
        while pool:
            yield from (pool[i] for i in rng.integers(len(pool), size=64))
        while (x := self.sample(rng)) is not None:
            yield as_tokens(x)
        while True:
            yield from map(tuple, rng.integers(self.values, size=(64, self.length)).tolist())

    def _split(
        self, stream: Iterator[_Example], examples: int, held_out: int, rng: np.random.Generator
    ) -> dict[str, list[_Example]]:
        free = take(stream, lambda one: "held-out", {"held-out": held_out})["held-out"]
        if free[0].shortcut is None:
            return take(stream, lambda one: "train", {"train": examples}) | {"test": free}
        agreeing = round(self.ratio * examples)
        wanted = {"consistent": agreeing + held_out, "adversarial": examples - agreeing + held_out}
        drawn = take(stream, lambda one: _GROUPS[one.group], wanted)
        train = [one for rows in drawn.values() for one in rows[held_out:]]
        held = {name: rows[:held_out] for name, rows in drawn.items()}
        return {"train": [train[i] for i in rng.permutation(examples)], **held, "iid": free}

    def _split_with_repeats(
        self,
        drawn: Iterator[Tokens],
        examples: int,
        held_out: int,
        may_hold_out: Callable[[Tokens], bool],
        rng: np.random.Generator,
    ) -> dict[str, list[_Example]]:
        """The splits of a `sample` that often draws an input again.

        Training is drawn first and keeps its repeats, so that it follows `sample`. The held-out
        splits then take distinct inputs that training lacks.
        """
        allowed = map(self._example, filter(self._allows, drawn))
        has_shortcut = next(allowed).shortcut is not None
        agreeing = round(self.ratio * examples)
        by_group = dict(zip(_GROUPS, (agreeing, examples - agreeing), strict=True))
        taken = take(
            allowed,
            lambda one: _GROUPS[one.group] if has_shortcut else "train",
            by_group if has_shortcut else {"train": examples},
        )
        train = [one for rows in taken.values() for one in rows]
        train = [train[i] for i in rng.permutation(examples)]
        trained = {one.x for one in train}
        others = distinct(drawn, lambda x: x not in trained and self._allows(x) and may_hold_out(x))
        unseen = map(self._example, others)
        free = take(unseen, lambda one: "held-out", {"held-out": held_out})["held-out"]
        if not has_shortcut:
            return {"train": train, "test": free}
        held = take(unseen, lambda one: _GROUPS[one.group], dict.fromkeys(_GROUPS, held_out))
        return {"train": train, **held, "iid": free}

    def _pairs(
        self,
        cleans: list[Tokens],
        usable: Callable[[Tokens], bool],
        alphabet: list[int],
        top: int,
        count: int,
        rng: np.random.Generator,
    ) -> dict[str, Pairs]:
        """The task's named kinds, or else `rule` pairs; and `shortcut` pairs, if it has one."""
        has_shortcut = self._answer("shortcut", cleans[0]) is not None
        found = self._corrupted(cleans, usable, rng)
        named = list(found)
        label, shortcut = (partial(self._answer, method) for method in ("label", "shortcut"))

        def row(x: Tokens, kind: str) -> Row:
            answer = shortcut(x) if kind == "shortcut" and has_shortcut else label(x)
            self._check_tokens(x, answer, top)
            return labels.laid_out(x, answer, (top + 1,) * self.readout)

        def contrast(kind: str, x: Tokens, y: Tokens) -> tuple[Row, Row] | None:
            return labels.contrasted(row(x, kind), row(y, kind))

        search = (usable, alphabet, count, rng)
        if not set(named) - {"shortcut"}:
            scored = partial(contrast, "rule")
            found["rule"] = minimal_pairs(cleans, label, shortcut, *search, scored)
        if has_shortcut and "shortcut" not in named:
            scored = partial(contrast, "shortcut")
            found["shortcut"] = minimal_pairs(cleans, shortcut, label, *search, scored)

        pairs = {}
        for kind, inputs in found.items():
            contrasts = (contrast(kind, x, y) for x, y in inputs)
            if rows := list(itertools.islice(filter(None, contrasts), count)):
                pairs[kind] = labels.pairs_of(rows)
            elif kind in named:
                raise UsageError(
                    f"{type(self).__name__}.corruptions makes no {kind} pair. A corrupt input must "
                    "be valid, not trained on, as long as the clean one, and have another answer."
                )
        return pairs

    def _corrupted(
        self, cleans: list[Tokens], usable: Callable[[Tokens], bool], rng: np.random.Generator
    ) -> dict[str, list[tuple[Tokens, Tokens]]]:
        found: dict[str, list[tuple[Tokens, Tokens]]] = {}
        if type(self).corruptions is SequenceTask.corruptions:
            return found
        for x in (cleans[index] for index in rng.permutation(len(cleans))):
            made = self._call("corruptions", x, rng)
            if not (isinstance(made, Mapping) and all(map(_can_name_pairs, made))):
                raise UsageError(
                    f"{type(self).__name__}.corruptions gave {made!r}; it must give a dictionary "
                    "from names to inputs. A name has no comma, and isn't `all`."
                )
            for kind, other in made.items():
                own = found.setdefault(kind, [])
                own += [(x, y)] if other is not None and usable(y := as_tokens(other)) else []
        return found

    def _batch(self, rows: list[_Example], end: Tokens, seen: set[Tokens]) -> Batch:
        """With the features of its examples. Of several answers, they hold the last."""
        batch = _scored(rows, end)
        batch.features["label"] = batch.answers
        batch.features.update(_columns([self._call("features", one.x) for one in rows]))
        if self.examples != "fresh":
            batch.features["unseen"] = torch.tensor(
                [tuple(sorted(one.x)) not in seen for one in rows]
            )
        if batch.groups is not None:
            answers = (labels.checked_label(one.shortcut, one.x, "The shortcut") for one in rows)
            by_shortcut = [_Example(one.x, a, None) for one, a in zip(rows, answers, strict=True)]
            batch.features["shortcut"] = _scored(by_shortcut, end).answers
        return batch

    def _token_table(self, values: int, special: int) -> dict[str, Tensor]:
        columns = _columns([self.token_features(token) for token in range(values)])
        blank = torch.full((special,), torch.nan)
        return {name: torch.cat([column.float(), blank]) for name, column in columns.items()}


def _any_input(x: Tokens) -> bool:
    return True


def _columns(rows: list[dict[str, float]]) -> dict[str, Tensor]:
    return {name: torch.as_tensor(np.array([row[name] for row in rows])) for name in rows[0]}


def _scored(examples: list[_Example], end: Tokens) -> Batch:
    has_shortcut = examples[0].shortcut is not None
    groups = torch.tensor([one.group for one in examples]) if has_shortcut else None
    return labels.batch_of(
        [labels.laid_out(one.x, one.label, end) for one in examples], groups=groups
    )


def _can_name_pairs(name: Any) -> bool:
    return isinstance(name, str) and name not in ("", "all") and "," not in name
