"""Tasks with rival algorithms, splits and names of their own, or uncertain answers."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
import torch

import interp
from interp.errors import UsageError
from interp.runs import events
from interp.tasks.addition import Addition
from interp.tasks.base import evaluate
from interp.tasks.brackets import Brackets, depths
from interp.tasks.checks import check_dataset
from interp.tasks.markov import Markov
from interp.tasks.mess3 import Mess3
from interp.tasks.sequence.labels import token_rows


def built(task):
    data = task.build(np.random.default_rng(0))
    check_dataset(data)
    return data


def log_evidence(x, values, alpha):
    """The Dirichlet integral of a sequence's probability, in closed form."""
    counts = Counter(itertools.pairwise(x))
    total = 0
    for row in range(values):
        own = [counts[row, column] for column in range(values)]
        total += math.lgamma(values * alpha) - math.lgamma(values * alpha + sum(own))
        total += sum(math.lgamma(alpha + n) - math.lgamma(alpha) for n in own)
    return total


def next_token(probability, x, values):
    joint = np.array([probability((*x, token)) for token in range(values)])
    return joint / joint.sum()


def test_the_markov_predictors_equal_a_brute_force_posterior():
    endless = Markov(alpha=0.7)
    finite = Markov(chains=5)

    def under_known_chains(x):
        return sum(np.prod(chain[x[:-1], x[1:]]) for chain in finite.known_chains)

    for x in itertools.product(range(3), repeat=4):
        for end in range(1, 5):
            best = next_token(lambda y: math.exp(log_evidence(y, 3, 0.7)), x[:end], 3)
            assert endless.distribution(x)[end - 1] == pytest.approx(best, abs=1e-6)
            best = next_token(under_known_chains, x[:end], 3)
            assert finite.distribution(x)[end - 1] == pytest.approx(best, abs=1e-6)
    unigram = endless.algorithms((0, 0, 2))["unigram"][2]
    assert unigram == pytest.approx(np.array([2.7, 0.7, 1.7]) / 5.1)


def test_the_mess3_beliefs_equal_a_sum_over_all_paths_of_hidden_states():
    task = Mess3(move=0.1, emit=0.7)

    def joint(x):
        """The probability of the tokens together with each last state."""
        found = np.zeros(3)
        for path in itertools.product(range(3), repeat=len(x) + 1):
            moves = [0.8 if a == b else 0.1 for a, b in itertools.pairwise(path)]
            emitted = [
                0.7 if state == token else 0.15 for state, token in zip(path[1:], x, strict=True)
            ]
            found[path[-1]] += np.prod(moves) * np.prod(emitted) / 3
        return found

    for x in itertools.product(range(3), repeat=3):
        assert task.features(x)["belief"][2] == pytest.approx(joint(x) / joint(x).sum())
        assert task.distribution(x)[2] == pytest.approx(next_token(lambda y: joint(y).sum(), x, 3))


@pytest.mark.parametrize("task", [Markov(length=8), Markov(length=8, chains=3), Mess3(length=8)])
def test_sampled_sequences_follow_the_distribution_that_the_task_states(task):
    x = task.sample_batch(np.random.default_rng(0), 60_000)
    stated = task.distribution_batch(x)[:, :-1].reshape(-1, 3)
    happened = np.eye(3)[x[:, 1:].ravel()]
    for low in (0, 0.2, 0.4, 0.6):
        within = (stated >= low) & (stated < low + 0.2 + 0.3 * (low > 0.5))
        assert happened[within].mean() == pytest.approx(stated[within].mean(), abs=0.005)


@pytest.mark.slow
def test_brackets_train_only_where_the_rules_agree_and_hold_out_where_they_differ():
    task = Brackets(held_out=64)
    x = task.sample_batch(np.random.default_rng(0), 20_000)
    rows = [tuple(row[row >= 0].tolist()) for row in x]
    assert task.label_batch(x).tolist() == [task.label(row) for row in rows]
    assert all(len(set(task.algorithms(row).values())) == 1 for row in rows)
    assert {len(row) for row in rows} == set(range(8, 21, 2))
    shortest = Counter(row for row in rows if len(row) == 8 and task.label(row))
    assert len(shortest) == 14 and max(shortest.values()) < 1.6 * min(shortest.values())
    misordered = built(task).splits["misordered"]
    assert all(depths(row[:-1])[-1] == 0 for row in token_rows(misordered.inputs))
    assert misordered.algorithms["count"].all() and not misordered.algorithms["nested"].any()
    assert 0 < misordered.algorithms["first-symbol"].sum() < 64


def test_addition_adds_and_its_carries_are_variables():
    task = Addition()
    x = np.random.default_rng(0).integers(10, size=(200, 6))
    places = 10 ** np.arange(4)
    assert (task.label_batch(x) @ places == (x[:, :3] + x[:, 3:]) @ places[:3]).all()
    assert task.label_batch(x).tolist() == [task.label(tuple(row)) for row in x.tolist()]
    x = (5, 9, 1, 5, 0, 0)  # 195 + 5
    assert task.variables(x) == {"carry1": 1, "carry2": 1, "carry3": 0}
    assert task.answer_with(x, "carry1", 0) == [0, 9, 1, 0]
    assert list(task.algorithms(x).values()) == [[0, 9, 1, 0], [0, 0, 1, 0], [0, 0, 2, 0]]


class Coin(interp.DistributionTask):
    """The first token sets a coin's bias."""

    length: int = 6
    values: int = 4
    held_out: int = 64

    def distribution(self, x):
        return [(x[0] + 1) / 5, 1 - (x[0] + 1) / 5]


class FastCoin(Coin):
    def distribution_batch(self, x):
        return np.stack([(x[:, 0] + 1) / 5, 1 - (x[:, 0] + 1) / 5], 1)


def test_the_best_predictor_has_no_excess_loss_and_a_blind_one_explains_nothing():
    task = Coin(targets="distribution")
    data = built(task)
    best = evaluate(task, data, lambda batch: batch.distribution.log(), 100)
    assert (best["test_excess_loss"], best["test_explained"]) == pytest.approx((0, 1), abs=1e-5)
    assert not any("accuracy" in column for column in best)
    true = data.splits["test"].distribution
    blind = evaluate(task, data, lambda b: true.mean(0).log().expand(len(b), 1, 2), 100)
    assert blind["test_explained"] == pytest.approx(0, abs=1e-5)
    assert blind["test_loss"] - best["test_loss"] == pytest.approx(blind["test_excess_loss"], 1e-4)
    history = [{"step": 0} | blind, {"step": 10} | best]
    assert events.splits(history) == ["train", "test"]
    reached = {event: events.first_occurrence(event, history, "test") for event in events.EVENTS}
    assert {event for event, step in reached.items() if step == 10} == {"onset", "generalisation"}


@pytest.mark.parametrize("kind", [Coin, FastCoin])
def test_fresh_answers_are_drawn_from_the_distribution_and_never_for_held_out_inputs(kind):
    data = built(kind())
    assert (kind()._fresh_in_bulk(data) is None) == (kind is Coin)

    def drawn(task):
        draw = task._fresh_in_bulk(data) or task.fresh_batches(data)
        return draw(np.random.default_rng(1), 4000)

    batch = drawn(kind())
    assert batch.distribution is None and (batch.positions == 6).all()
    assert not token_rows(batch.inputs) & token_rows(data.splits["test"].inputs)
    for token in range(4):
        heads = (batch.targets[batch.inputs[:, 0] == token] == 0).double().mean()
        assert heads == pytest.approx((token + 1) / 5, abs=0.05)
    soft = drawn(kind(targets="distribution"))
    assert torch.allclose(soft.distribution[:, 0, 0], (soft.inputs[:, 0] + 1) / 5)


@pytest.mark.parametrize(
    ("methods", "words"),
    [
        ({"distribution": lambda self, x: [0.5, 0.6]}, "must sum to 1"),
        ({"distribution": lambda self, x: [1.5, -0.5]}, "not be negative"),
        ({"distribution": lambda self, x: [np.nan, 1]}, "must sum to 1"),
        ({"distribution": lambda self, x: 0.5}, "probabilities"),
        ({"distribution": lambda self, x: [1, 0] if x[0] else [1, 0, 0]}, "one for every class"),
        ({"label": lambda self, x: 1}, "can't have a method label"),
        ({"algorithms": lambda self, x: {"a": 0.7}}, "The algorithm a gave 0.7"),
        ({"algorithms": lambda self, x: {"a": [0.2, 0.3, 0.5]}}, "one for every class"),
        ({"algorithms": lambda self, x: {"a": {0: 1}}}, "must be a class"),
        ({"algorithms": lambda self, x: {str(x[0]): 1}}, "the same algorithms"),
        ({"algorithms": lambda self, x: [1]}, "must give a dictionary"),
        ({"held_out_inputs": lambda self, rng: {"test": (1,) * 6}}, "isn't train, test"),
        ({"held_out_inputs": lambda self, rng: {"odd": None}}, "no input for odd"),
        ({"features": lambda self, x: {"v": [0.0] * (1 + x[0])}}, "in one form"),
        ({"token_names": lambda self: 3}, "must give a list"),
    ],
)
def test_a_malformed_method_is_refused_by_name(methods, words):
    with pytest.raises(UsageError, match=words):
        built(type("Odd", (Coin,), methods)(held_out=16, examples=16))


def test_a_batch_method_that_disagrees_is_refused():
    class Wrong(Coin):
        def distribution_batch(self, x):
            return np.full((len(x), 2), 0.5)

    with pytest.raises(UsageError, match="don't agree"):
        Wrong()._fresh_in_bulk(built(Wrong()))(np.random.default_rng(0), 8)


class Copy(interp.SequenceTask):
    length: int = 4
    values: int = 6
    held_out: int = 32

    def label(self, x):
        return list(x[:2])

    def algorithms(self, x):
        return {"zeta": self.label(x), "short": [x[1]], "alpha": [[1 / 6] * 6, x[0]]}

    def held_out_inputs(self, rng):
        return {"constant": [rng.integers(6)] * 4}


def test_algorithms_and_own_splits_are_stored_in_order_and_stay_out_of_training(tmp_path):
    built(Copy()).save(tmp_path / "data")
    data = interp.Dataset.load(tmp_path / "data")
    assert data.digest() == built(Copy()).digest()
    test = data.splits["test"]
    assert list(test.algorithms) == ["zeta", "short", "alpha"]
    assert test.algorithms["zeta"].equal(test.targets)
    assert (test.algorithms["short"][:, 1] == -1).all()
    assert test.algorithms["alpha"][:, 1].argmax(1).equal(test.inputs[:, 0])
    constant = token_rows(data.splits["constant"].inputs)
    assert 0 < len(constant) <= 6 and not constant & token_rows(data.splits["train"].inputs)
    fresh = Copy(examples="fresh")
    data = built(fresh)
    drawn = fresh.fresh_batches(data)(np.random.default_rng(0), 3000)
    assert not token_rows(drawn.inputs) & token_rows(data.splits["constant"].inputs)
