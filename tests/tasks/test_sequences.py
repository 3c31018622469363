"""Sequence tasks with several answers, fresh data, and pairs of their own."""

import functools
import importlib
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from planted import same_files, study_of

import interp
from interp.tasks.induction import Recall, Repeat
from interp.tasks.sequence.labels import token_rows
from interp.tasks.sorting import Sort

SMALL = {"task.held_out": 32, "train.batch": 16, "train.eval_every": 5, "train.save_every": 5}


def built(task):
    return task.build(np.random.default_rng(0))


def scored(batch):
    """Each input, with its answers by position."""
    for x, at, answers, counted in zip(
        batch.inputs.tolist(), batch.positions, batch.targets, batch.counted, strict=True
    ):
        yield x, dict(zip(at[counted].tolist(), answers[counted].tolist(), strict=True))


def test_recall_asks_for_a_keys_value_and_each_kind_of_pair_changes_its_own_part():
    data = built(Recall())
    for x, answers in scored(data.splits["test"]):
        assert answers == {8: dict(zip(x[:8:2], x[1::2], strict=True))[x[8]]}
    places = {"key": {0, 2, 4, 6}, "query": {8}, "value": {1, 3, 5, 7}}
    assert list(data.pairs) == list(places)
    for kind, pairs in data.pairs.items():
        assert set((pairs.clean != pairs.corrupt).nonzero()[:, 1].tolist()) == places[kind]
        assert pairs.wrong.tolist() == [Recall().label(tuple(x)) for x in pairs.corrupt.tolist()]


@pytest.mark.slow
@pytest.mark.parametrize("offsets", [1, 3, None])
def test_repeat_scores_every_repeated_token_and_holds_offsets_back(offsets):
    task = Repeat(offsets=offsets)
    data, found = built(task), {}
    batches = data.splits | {"fresh": task.fresh_batches(data)(np.random.default_rng(1), 500)}
    for name, batch in batches.items():
        for x, answers in scored(batch):
            assert answers == {i: x[x.index(t) + 1] for i, t in enumerate(x) if t in x[:i]}
            found.setdefault(name, set()).update(i - x.index(x[i]) for i in answers)
    assert found["train"] == found["consistent"] == found["fresh"]
    assert offsets in (None, len(found["train"])) and not found["adversarial"] & found["train"]


def test_a_list_is_written_out_after_the_input():
    for x, answers in scored(built(Sort()).splits["test"]):
        assert x[5] == 12 and x[6:] == sorted(x[:5])[:-1]
        assert answers == dict(enumerate(sorted(x[:5]), 5))


class Evens(interp.SequenceTask):
    length: int = 3
    values: int = 5

    def label(self, x):
        return [value for value in x if value % 2 == 0] or [1]


def test_lists_may_differ_in_length():
    data = built(Evens())
    for x, answers in scored(data.splits["train"]):
        assert list(answers.values()) == Evens().label(x[:3])
    pairs = data.pairs["rule"]
    assert (pairs.answer != pairs.wrong)[pairs.mask].all()


def test_fresh_data_is_all_that_is_not_held_out():
    task = Evens(examples="fresh")
    data = built(task)
    batch = task.fresh_batches(data)(np.random.default_rng(0), 20_000)
    pairs = data.pairs["rule"]
    held = [data.splits["test"].inputs, pairs.clean, pairs.corrupt]
    held = {x[:3] for inputs in held for x in token_rows(inputs)}
    drawn = Counter(tuple(x[:3]) for x in batch.inputs.tolist())
    assert not held & set(drawn) and len(held) + len(drawn) == 5**3
    assert max(drawn.values()) < 2 * min(drawn.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "more"),
    [
        ("recall", {"train.engine": "torch"}),
        ("sort", {}),
        ("max-parity", {"task.examples": "fresh", "intervention.project": "adversarial"}),
    ],
)
def test_fresh_data_resumes_to_the_bit(task, more):
    whole = interp.train("whole", task, SMALL | more, steps=15)
    interp.train("parts", task, SMALL | more, steps=5)
    assert same_files(whole, interp.train("parts", steps=15, resume=True))


@pytest.mark.slow
def test_engines_and_stacks_see_the_same_fresh_data():
    settings = SMALL | {"task.name": "repeat", "train.steps": 10}
    on_torch = settings | {"train.engine": "torch"}
    stacked = study_of(on_torch, stack=True, workers=2)[1]
    for name, own in {"quick": settings, "torch": on_torch}.items():
        losses = interp.train(name, settings=own, seed=1).metrics["iid_loss"]
        assert list(losses) == pytest.approx(list(stacked.metrics["iid_loss"]), rel=1e-4)


@pytest.mark.slow
def test_a_class_with_no_file_trains_alone_and_in_a_study():
    def defined(modulus):
        class Local(interp.SequenceTask):
            def label(self, x):
                return sum(x) % modulus

        return Local

    settings = SMALL | {"task.examples": 64, "train.steps": 5, "train.engine": "torch"}
    alone = interp.train("alone", defined(2), settings, seed=1)
    study = study_of(settings | {"task.name": defined(2)}, workers=2)
    assert study[1].digest() == alone.digest()
    with pytest.warns(interp.InterpWarning, match="outside the design"):
        assert study_of(settings | {"task.name": defined(3)}, workers=1)[1].spec.outputs == 3
    with pytest.raises(interp.UsageError, match="draws other data"):
        interp.train("alone", defined(3), steps=10, resume=True)
    assert interp.train("alone", defined(2), steps=10, resume=True).steps[-1] == 10


FRAGILE = """
import interp
class Lookup(interp.SequenceTask):
    def sample(self, rng):
        x = rng.permutation(12)[:4].tolist()
        return [*x, x[rng.integers(4)]]
    def label(self, x):
        return x[:4].index(x[4])
"""


def test_a_label_that_raises_shows_its_input_and_the_remedy(cli):
    Path("mine.py").write_text(FRAGILE)
    cli("train --task mine.py:Lookup --name run").refuses("ValueError", "was given (", "allows")
    exec(FRAGILE, names := {"__name__": "__main__"})
    with pytest.raises(interp.UsageError, match=r"Lookup.label was given \(\d+, .*allows"):
        interp.train("run", names["Lookup"])


@pytest.mark.parametrize("label", [[], [1, -1], [0.5], "12", {5: 1}, {-1: 0, 4: 1}, torch.ones(2)])
def test_a_label_of_no_known_form_is_refused(label):
    class Odd(interp.SequenceTask):
        def label(self, x):
            return label

    with pytest.raises(interp.UsageError, match="Odd.label gave"):
        built(Odd())


@pytest.mark.parametrize(
    ("corrupt", "words"),
    [
        (lambda x: {"same": x}, "no same pair"),
        (lambda x: {"longer": (*x, 0)}, "no longer pair"),
        (lambda x: x, "must give a dictionary"),
        (lambda x: {"a,b": x}, "no comma"),
        (lambda x: {"new": (98, *x[1:])}, "the token 98"),
    ],
)
def test_corruptions_that_make_no_pairs_are_refused(corrupt, words):
    class Corrupted(Evens):
        def corruptions(self, x, rng):
            return corrupt(x)

    with pytest.raises(interp.UsageError, match=words):
        built(Corrupted())


@pytest.mark.parametrize(("task", "tokens"), [(Recall, 3016), (Repeat, 3000), (Sort, 3000)])
def test_every_token_is_a_class_though_the_splits_lack_some(task, tokens):
    data = built(task(values=3000, held_out=4, examples=4))
    assert data.outputs == tokens <= data.vocabulary


class Pair(interp.SequenceTask):
    def label(self, x):
        return [x[0], x[0]]

    def shortcut(self, x):
        return [x[1], x[1]]


def test_fresh_data_holds_no_side_of_a_shortcut_pair_of_lists():
    task = Pair(length=4, values=5, examples="fresh", held_out=10, ratio=0.2)
    data = built(task)
    drawn = task.fresh_batches(data)(np.random.default_rng(0), 4000).inputs
    assert not token_rows(drawn[:, :4]) & token_rows(data.pairs["shortcut"].corrupt[:, :4])


def test_two_classes_of_one_name_are_not_taken_for_one():
    def picking(position):
        class Pick(interp.SequenceTask):
            def label(self, x):
                return x[position]

        return {"task": {"name": Pick}}

    with pytest.raises(interp.UsageError, match="Two task classes are called Pick"):
        interp.run_study("imbalance", {"arms": {"first": picking(0), "last": picking(-1)}})


@pytest.mark.parametrize("method", ["corruptions", "allows", "features", "shortcut"])
def test_any_method_that_raises_shows_its_input(method):
    broken = type("Broken", (Evens,), {method: lambda self, x, *rest: x[99]})
    with pytest.raises(interp.UsageError, match=rf"Broken.{method} was given \(\d+, "):
        interp.train("run", broken, {"task.examples": 8, "task.held_out": 4}, steps=1)


@pytest.mark.parametrize("answer", [0, {-1: 0}])
def test_a_shortcut_in_another_form_than_the_label_is_refused(answer):
    class Mixed(Pair):
        def shortcut(self, x):
            return answer

    with pytest.raises(interp.UsageError, match="could never agree"):
        built(Mixed())


def test_pairs_are_found_though_most_changes_alter_the_length_of_a_list():
    class Distinct(interp.SequenceTask):
        def label(self, x):
            return sorted(set(x))

    assert len(built(Distinct(values=7, held_out=64, examples=64)).pairs["rule"]) > 56


@pytest.mark.slow
def test_workers_get_a_class_as_it_is_here_and_not_as_its_file_has_it(monkeypatch):
    Path("moduli.py").write_text(
        "import interp\nK = 2\nclass Sum(interp.SequenceTask):\n"
        "    def label(self, x): return sum(x) % K\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    moduli = importlib.import_module("moduli")
    monkeypatch.setattr(moduli, "K", 3)
    study = study_of(SMALL | {"task.name": moduli.Sum, "train.steps": 1}, workers=2)
    assert [run.spec.outputs for run in study] == [3, 3]


@pytest.mark.slow
def test_a_class_that_workers_cant_load_is_not_taken_for_a_lack_of_memory(monkeypatch):
    total = functools.cache(lambda x: sum(x))
    total.__module__, total.__qualname__ = "__main__", "total"
    monkeypatch.setattr(sys.modules["__main__"], "total", total, raising=False)

    class Cached(interp.SequenceTask):
        def label(self, x):
            return total(x) % 2

    settings = SMALL | {"task.name": Cached, "train.steps": 1}
    with pytest.warns(interp.InterpWarning, match=r"Cached could not be sent.*'total'.*workers=1"):
        study_of(settings, workers=2)
    assert [run.status for run in study_of(settings, workers=1)] == ["complete"] * 2
