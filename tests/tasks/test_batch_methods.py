"""A task's batch methods give what its methods of one input give, in stored and in fresh data."""

import shutil
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from planted import same_files

import interp
from interp.tasks.induction import Recall, Repeat
from interp.tasks.registry import make_task
from interp.tasks.sequence import arrays, bulk_dataset
from interp.tasks.sequence.labels import checked_label, laid_out, token_rows
from interp.tasks.shortcut import FirstMod3, MaxParity
from interp.tasks.sorting import Sort
from interp.training.examples import training_examples
from interp.training.forks import plan_new
from interp.training.resume import plan_resume

STORED = Path(__file__).parent.parent / "stored" / "release-8a5a0b4"
FRESH = {"task.examples": "fresh", "task.held_out": 8, "train.batch": 8}
RELEASED = {
    "max-parity": (898398445, "26eb9e50dc9f0ac9"),
    "recall": (1770817293, "ab1db63579cd214d"),
    "repeat": (1761088938, "00fe955230b39aa1"),
    "sort": (111212873, "d89d2aa62b422355"),
}
"""What release 8a5a0b4 drew: the checksum of step 7's fresh inputs, and fixed data's digest."""


class Ragged(interp.SequenceTask):
    """Inputs and lists that differ in length, with a shortcut that is a list."""

    length: int = 4
    values: int = 3

    def sample(self, rng):
        return rng.integers(self.values, size=rng.integers(3, 5))

    def sample_batch(self, rng, count):
        x = rng.integers(self.values, size=(count, 4))
        x[rng.random(count) < 0.5, 3] = -1
        return x

    def label(self, x):
        return x[: 1 + x[0]]

    def label_batch(self, x):
        return np.where(np.arange(4) <= x[:, :1], x, -1)

    def shortcut(self, x):
        return x[:1]

    def shortcut_batch(self, x):
        return x[:, :1]


class Evens(interp.SequenceTask):
    """A dictionary with a varying number of answers."""

    length: int = 3
    values: int = 5

    def label(self, x):
        return {at: token // 2 for at, token in enumerate(x) if token % 2 == 0 or at == 1}

    def label_batch(self, x):
        return np.where((x % 2 == 0) | (np.arange(3) == 1), x // 2, -1)


def built(task, seed=0):
    return task.build(np.random.default_rng(seed))


def inputs_at(plan, step):
    examples, chosen = training_examples(plan, {})(step)
    return examples.inputs[chosen]


def checksum(inputs):
    return zlib.crc32(inputs.numpy().tobytes())


def examples_in(batch):
    """Each row's tokens, its answers by position, and its group."""
    groups = [None] * len(batch) if batch.groups is None else batch.groups.tolist()
    columns = (batch.inputs, batch.positions, batch.targets, batch.counted)
    for group, x, *scored in zip(groups, *(one.tolist() for one in columns), strict=True):
        answers = tuple((at, one) for at, one, counts in zip(*scored, strict=True) if counts)
        yield tuple(token for token in x if token >= 0), answers, group


@pytest.mark.parametrize(
    "task",
    [
        MaxParity(length=3, values=5, ratio=0.7, examples="fresh", held_out=4),
        FirstMod3(length=3, values=5, readout=False, examples="fresh", held_out=4),
        Recall(length=2, keys=4, values=4, held_out=8),
        Recall(length=3, keys=3, values=4, held_out=8, readout=True),
        Sort(length=3, values=5, held_out=8),
        Ragged(examples="fresh", held_out=2, ratio=0.5),
        Evens(examples="fresh", held_out=8),
    ],
    ids=lambda task: type(task).__name__,
)
def test_both_ways_draw_the_same_examples_equally_often_and_none_that_is_held_out(task):
    data = built(task)
    rng = np.random.default_rng(1)
    single = Counter(examples_in(task.fresh_batches(data)(rng, 8000)))
    bulk = Counter(examples_in(task._fresh_in_bulk(data)(rng, 8000)))
    assert bulk.keys() == single.keys()
    chi_square = np.mean([(bulk[x] - single[x]) ** 2 / (bulk[x] + single[x]) for x in bulk])
    assert chi_square < 1 + 4 * np.sqrt(2 / len(bulk))
    held = [data.splits[data.goal].inputs, *(one.corrupt for one in data.pairs.values())]
    assert not {x for x, *_ in bulk} & {x for inputs in held for x in token_rows(inputs)}


@pytest.mark.parametrize(
    "settings", [{}, {"offsets": 2}, {"length": 6, "stretch": 2, "values": 300}]
)
def test_repeat_draws_and_labels_a_batch_as_it_does_one_input(settings):
    task = Repeat(held_out=8, ratio=0.8, **settings)
    rng = np.random.default_rng(0)
    for x, answers, group in examples_in(task._fresh_in_bulk(built(task))(rng, 500)):
        assert task.allows(x) and dict(answers) == task.label(x)
        assert group == (task.label(x) != task.shortcut(x))

    def places(inputs):
        return Counter(
            (min(task.label(x)), task.variables(x)["offset"]) for x in map(tuple, inputs)
        )

    single = places(task.sample(rng) for _ in range(4000))
    bulk = places(task.sample_batch(rng, 4000).tolist())
    chi_square = np.mean(
        [(bulk[k] - single[k]) ** 2 / (bulk[k] + single[k]) for k in bulk | single]
    )
    assert chi_square < 1 + 4 * np.sqrt(2 / len(bulk))


def test_rows_are_found_in_a_set_however_they_are_padded():
    rng = np.random.default_rng(0)
    members, rows = rng.integers(3, size=(20, 4)), rng.integers(3, size=(500, 6))
    rows[:400, 4:] = -1
    expected = [tuple(x[x >= 0]) in set(map(tuple, members)) for x in rows]
    assert any(expected) and arrays.RowSet([members]).holds(rows).tolist() == expected


def test_a_batch_is_laid_out_as_each_of_its_inputs_is():
    task = Ragged()
    x = task.sample_batch(np.random.default_rng(0), 50)
    batch = arrays.batch_of(x, task.label_batch(x), tuple, (9,))
    for row, (tokens, answers, _) in zip(x, examples_in(batch), strict=True):
        own = tuple(row[row >= 0].tolist())
        assert laid_out(own, checked_label(task.label(own), own, ""), (9,)) == (
            tokens,
            dict(answers),
        )


class Sum(interp.SequenceTask):
    def label(self, x):
        return sum(x) % 3

    def label_batch(self, x):
        return x.sum(1) % 3

    def features(self, x):
        return {"half": x[0] / 2}


class Rare(Sum):
    """Most inputs have no partner at any distance."""

    def label(self, x):
        return int(sum(x) < 3)

    def label_batch(self, x):
        return x.sum(1) < 3


@pytest.mark.parametrize(
    "task",
    [
        MaxParity(),
        MaxParity(length=8, values=3, ratio=0.5, examples="fresh", held_out=300),
        FirstMod3(length=3, values=7, readout=False, ratio=0.5),
        Sum(length=1, values=200),
        Rare(length=6, values=5, examples=100, held_out=280),
    ],
    ids=lambda task: type(task).__name__,
)
def test_data_built_in_bulk_is_the_data_built_one_input_at_a_time(task, monkeypatch):
    generators = [np.random.default_rng(3), np.random.default_rng(3)]
    in_bulk = task.build(generators[0])
    monkeypatch.setattr(bulk_dataset, "applies_to", lambda *_: False)
    assert in_bulk.digest() == task.build(generators[1]).digest()
    assert generators[0].random() == generators[1].random()


def changed(base, **methods):
    return type("Mine", (base,), {"__module__": __name__, **methods})


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (changed(Sum, label_batch=lambda _, x: x.sum(1) % 2), "label_batch gave . and label gave"),
        (changed(Sum, label_batch=lambda _, x: x % 3), "one class for each"),
        (changed(Sum, label_batch=lambda _, x: x.sum(1) / 2), "whole numbers"),
        (changed(Sum, label_batch=lambda _, x: -x.sum(1) - 1), "from 0"),
        (changed(Sum, label_batch=lambda _, x: x.fill(0)), "read-only"),
        (changed(Sum, features_batch=lambda _, x: {"half": x[:, 0]}), "features gave"),
        (changed(Sum, shortcut=Sum.label, label_batch=Sum.label_batch), "needs a shortcut_batch"),
        (changed(Sum, sample_batch=Ragged.sample_batch), "needs sample or inputs"),
        (changed(Ragged, sample_batch=lambda *_: [[0, 1, 2]]), "a row of tokens for each"),
        (changed(Ragged, sample_batch=lambda *_: [[0, 1], [2]]), "fill the shorter ones"),
        (changed(Ragged, sample_batch=lambda _, r, n: [[0, -1, 2, 2]] * n), "only fills the end"),
        (changed(Ragged, sample_batch=lambda _, r, n: [[0, 7, 2, 2]] * n), "the token 7"),
        (changed(Ragged, sample_batch=lambda _, r, n: [[0, 0, 0, 0]] * n), "drew no"),
        (
            changed(Ragged, allows=lambda _, x: x[1:] != (2, 2), sample_batch=Ragged.sample_batch),
            "`allows` refuses",
        ),
    ],
)
def test_a_wrong_batch_method_is_refused(kind, message):
    with pytest.raises(interp.UsageError, match=message):
        interp.train("wrong", kind, FRESH | {"task.held_out": 2, "task.ratio": 0.5}, steps=1)


def test_a_subclass_with_another_label_does_not_use_the_batch_methods_that_it_inherits():
    task = changed(MaxParity, label=lambda _, x: x[1] % 2)(examples="fresh", held_out=8)
    data = built(task)
    assert task._fresh_in_bulk(data) is None
    assert data.splits["train"].answers.equal(data.splits["train"].inputs[:, 1] % 2)


@pytest.mark.slow
def test_dropping_a_group_leaves_the_rest_of_each_batch_and_draws_again_for_an_empty_one():
    plan = plan_new(FRESH | {"train.batch": 2, "task.ratio": 0.5}, 0, Path())
    whole, without = training_examples(plan, {}), training_examples(plan, {}, groups=[1])
    sizes = Counter()
    for step in range(40):
        every, kept = (batch[chosen] for batch, chosen in (whole(step), without(step)))
        expected = every.inputs[every.groups == 0]
        sizes[len(expected)] += 1
        assert len(kept) and not kept.groups.any()
        assert kept.inputs.equal(expected) or not len(expected)
        alone, chosen = training_examples(plan, {}, groups=[1])(step)
        assert alone.inputs[chosen].equal(kept.inputs)
    assert sizes.keys() == {0, 1, 2}


def test_a_run_resumes_to_the_bit_within_a_block_and_across_blocks():
    # A block holds three of these batches.
    settings = FRESH | {"train.batch": 2048, "train.save_every": 2, "train.eval_every": 2}
    settings |= {"model.layers": 1, "model.d_model": 4}
    whole = interp.train("whole", "recall", settings, steps=8)
    interp.train("parts", "recall", settings, steps=4)
    assert same_files(whole, interp.train("parts", steps=8, resume=True))
    plan = plan_resume(whole, {}, None)
    assert len({checksum(inputs_at(plan, step)) for step in range(8)}) == 8


@pytest.mark.parametrize("name", RELEASED)
def test_fixed_data_and_single_draws_are_those_of_release_8a5a0b4(name):
    settings = FRESH | {"task.name": name, "train.fresh_draws": "single"}
    fixed = make_task({"name": name, "examples": 256, "held_out": 32})[1]
    drawn = inputs_at(plan_new(settings, 0, Path()), 7)
    assert (checksum(drawn), built(fixed).digest()) == RELEASED[name]


def test_a_stored_study_its_runs_and_their_forks_go_on_with_the_data_that_they_had():
    shutil.copytree(STORED, "checkpoints")
    (run,) = interp.load_study("fresh").runs
    fork = plan_new({"start.fork": f"{run.path}@5"}, None, Path())
    for plan in (plan_resume(run, {}, None), fork):
        assert checksum(inputs_at(plan, 7)) == RELEASED["recall"][0]

    study = interp.run_study("checkpoints/fresh.toml", {"seeds": 2}, workers=1)
    assert study.runs[0].path == run.path
    assert [one.config["train"]["fresh_draws"] for one in study.runs] == ["single"] * 2
    with pytest.warns(interp.InterpWarning, match="outside the design"):
        anew = interp.run_study("checkpoints/fresh.toml", {"train.fresh_draws": "auto"}, workers=1)
    assert anew.runs[0].config["train"]["fresh_draws"] == "auto"
    assert not torch.equal(inputs_at(plan_resume(anew.runs[0], {}, None), 7), inputs_at(fork, 7))


def test_a_trial_with_single_draws_leaves_a_new_study_as_it_was():
    Path("s.toml").write_text('seeds = 1\ntask = {name = "recall", held_out = 16}\ntrain.steps = 1')
    first = interp.run_study("s.toml", workers=1)[0].path
    with pytest.warns(interp.InterpWarning, match="outside the design"):
        interp.run_study("s.toml", {"train.fresh_draws": "single"}, workers=1)
        assert interp.run_study("s.toml", workers=1)[0].path == first
