"""Building the splits and pairs of the simplest sequence tasks with array operations.

This gives the very data that `dataset.py` draws one input at a time, and uses the generator in the
same way. It applies to a task with batch methods, whose inputs are all sequences of one length and
whose label is one class.
"""

from __future__ import annotations

import numpy as np

from interp import limits
from interp.tasks.data import Batch, Pairs
from interp.tasks.sequence import arrays, mutation
from interp.tasks.sequence.batch_calls import BatchCalls, LabelledInputs, has_batch_methods
from interp.tasks.sequence.calls import CheckedCalls

_NEED_SINGLE_INPUTS = ("inputs", "sample", "allows", "corruptions", "algorithms", "held_out_inputs")
_FIRST_TRIES = 8
"""Most inputs find their partner within this many changes, so the others are labelled only then."""


def applies_to(calls: CheckedCalls, size: int) -> bool:
    """Return whether this module can build the data of a task that has `size` inputs."""
    task = calls.task
    is_plain = not any(map(task._overrides, _NEED_SINGLE_INPUTS))
    if not (has_batch_methods(task) and is_plain and size <= limits.EXAMPLES):
        return False
    x = (0,) * task.length
    features = calls.call("features", x).values()
    return isinstance(calls.label(x), int) and all(map(np.isscalar, features))


def draw_in_bulk(
    calls: BatchCalls, size: int, held_out: int, end: mutation.Tokens, rng: np.random.Generator
) -> tuple[dict[str, Batch], dict[str, Pairs]] | None:
    """Return the task's splits and pairs, or None if it has too few examples for them."""
    if (rows := _splits(calls, size, held_out, rng)) is None:
        return None
    is_trained = np.zeros(size, bool)
    is_trained[_numbers(calls, rows["train"].x)] = True
    cleans = np.concatenate([one.x for name, one in rows.items() if name != "train"])
    pairs = {}
    for kind in ("rule", "shortcut") if "adversarial" in rows else ("rule",):
        clean, corrupt = _minimal_pairs(calls, kind, cleans, is_trained, held_out, rng)
        if len(clean):
            one, other = (
                arrays.batch_of(x, _answers(calls.labelled(x), kind), int, end)
                for x in (clean, corrupt)
            )
            answers = one.targets[:, 0], other.targets[:, 0]
            pairs[kind] = Pairs(one.inputs, other.inputs, *answers, one.positions[:, 0])

    is_seen = np.zeros(size, bool)
    is_seen[_numbers(calls, np.sort(rows["train"].x))] = True
    return {name: _split(calls, one, end, is_seen) for name, one in rows.items()}, pairs


def _numbers(calls: BatchCalls, x: np.ndarray) -> np.ndarray:
    """Return each input's index among all inputs. Its tokens are the digits, the lowest first."""
    return np.asarray(np.einsum("ep,p->e", x, calls.task.values ** np.arange(calls.task.length)))


def _splits(
    calls: BatchCalls, size: int, held_out: int, rng: np.random.Generator
) -> dict[str, LabelledInputs] | None:
    """Do what `splits.split_distinct` does, on as much of the shuffled inputs as it would read."""
    task = calls.task
    examples = task._stored_examples(size)
    agreeing = round(task.ratio * examples)
    wanted = (agreeing + held_out, examples - agreeing + held_out)
    order = rng.permutation(size)
    read = 2 * (examples + held_out)
    while True:
        digits = np.unravel_index(order[:read], (task.values,) * task.length, order="F")
        drawn = calls.labelled(np.stack(digits).T)
        free = drawn.select(slice(held_out))
        if drawn.shortcut is None:
            train = drawn.select(slice(held_out, held_out + examples))
            return {"train": train, "test": free} if len(train.x) == examples else None
        is_adversarial = drawn.is_adversarial()[held_out:]
        consistent = held_out + np.flatnonzero(~is_adversarial)[: wanted[0]]
        adversarial = held_out + np.flatnonzero(is_adversarial)[: wanted[1]]
        if (len(consistent), len(adversarial)) == wanted:
            break
        if read >= size:
            return None
        read *= 2
    trained = np.concatenate([consistent[held_out:], adversarial[held_out:]])
    return {
        "train": drawn.select(trained[rng.permutation(examples)]),
        "consistent": drawn.select(consistent[:held_out]),
        "adversarial": drawn.select(adversarial[:held_out]),
        "iid": free,
    }


def _split(
    calls: BatchCalls, examples: LabelledInputs, end: mutation.Tokens, is_seen: np.ndarray
) -> Batch:
    """Return a split with the features that `dataset._batch_with_features` gives it."""
    groups = None if examples.shortcut is None else examples.is_adversarial()
    batch = arrays.batch_of(examples.x, examples.label, int, end, groups)
    features = {"label": examples.label.copy()} | calls.features(examples.x)
    if calls.task.examples != "fresh":
        features["unseen"] = ~is_seen[_numbers(calls, np.sort(examples.x))]
    if examples.shortcut is not None:
        features["shortcut"] = examples.shortcut
    batch.features.update({name: arrays.as_tensor(column) for name, column in features.items()})
    return batch


def _answers(examples: LabelledInputs, kind: str) -> np.ndarray:
    """Return the answers in which the two sides of this kind of pair differ."""
    return examples.label if kind == "rule" or examples.shortcut is None else examples.shortcut


def _minimal_pairs(
    calls: BatchCalls,
    kind: str,
    cleans: np.ndarray,
    is_trained: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the clean and corrupt inputs of the pairs that `mutation.minimal_pairs` finds."""
    clean = corrupt = cleans[:0]
    for distance in range(1, mutation.FARTHEST + 1):
        order = rng.permutation(len(cleans))
        tried = 0
        # An input gives at most one pair, so this draws changes for no input past the last needed.
        while len(clean) < count and tried < len(order):
            if not len(clean) and tried == mutation.GIVE_UP_AFTER:
                break
            most = count - len(clean) if len(clean) else min(count, mutation.GIVE_UP_AFTER - tried)
            inputs = cleans[order[tried : tried + min(most, 1024)]]
            tried += len(inputs)
            has_partner, partners = _partners(calls, kind, inputs, is_trained, distance, rng)
            clean = np.concatenate([clean, inputs[has_partner]])
            corrupt = np.concatenate([corrupt, partners[has_partner]])
        if len(clean):
            break
    return clean, corrupt


def _partners(
    calls: BatchCalls,
    kind: str,
    inputs: np.ndarray,
    is_trained: np.ndarray,
    distance: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Change `distance` tokens of each input at random, and keep the first change that fits.

    Return a mask of the inputs for which one fits, and those changed inputs.
    """
    task = calls.task
    bounds = np.array([task.length, task.values])[:, None]
    changes = rng.integers(bounds, size=(len(inputs), 2, mutation.TRIES * distance))
    changes = changes.reshape(len(inputs), 2, mutation.TRIES, distance)
    before = calls.labelled(inputs)
    has_partner = np.zeros(len(inputs), bool)
    partners = inputs.copy()
    for tries in (slice(_FIRST_TRIES), slice(_FIRST_TRIES, None)):
        if not len(left := np.flatnonzero(~has_partner)):
            break
        places, letters = changes[left, :, tries].swapaxes(0, 1).reshape(2, -1, distance)
        each = len(places) // len(left)
        mutants = inputs[left].T.repeat(each, 1).T
        for change in range(distance):
            mutants[np.arange(len(mutants)), places[:, change]] = letters[:, change]
        after = calls.labelled(mutants)
        fits = ~is_trained[_numbers(calls, mutants)]
        fits &= (after.label != before.label[left].repeat(each)) == (kind == "rule")
        if before.shortcut is not None:
            fits &= (after.shortcut != before.shortcut[left].repeat(each)) == (kind == "shortcut")
        fits = fits.reshape(len(left), each)
        has_partner[left] = fits.any(1)
        partners[left] = mutants[np.arange(len(left)) * each + fits.argmax(1)]
    return has_partner, partners
