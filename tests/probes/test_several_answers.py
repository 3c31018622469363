"""Examples with several scored positions, against the same answers taken one at a time."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from planted import column, random_batch, random_network

import interp
from interp import Batch, Dataset, Pairs
from interp.models.lens import to_lens

NETWORK = random_network()
INPUTS = random_batch(NETWORK.spec, 40).inputs
POSITIONS = torch.tensor([1, 2, 3, 4, 5]).expand(40, -1)
RIGHT = NETWORK(INPUTS, POSITIONS).argmax(-1)


@pytest.mark.slow
def test_four_wrong_of_five_is_not_accurate():
    targets = torch.cat([(RIGHT[:, :4] + 1) % 5, RIGHT[:, 4:]], dim=1)
    targets[:10] = RIGHT[:10]
    data, by_token = Batch(INPUTS, targets, POSITIONS), (10 + 30 / 5) / 40
    row = interp.ablate(NETWORK, data=data, metric="accuracy").rows[0]
    assert (row["baseline"], row["baseline_token_accuracy"]) == pytest.approx((0.25, by_token))
    tokens = interp.ablate(NETWORK, data=data, metric="token_accuracy").rows[0]
    assert (tokens["baseline"], tokens["ablated"]) == pytest.approx(
        (by_token, row["token_accuracy"])
    )
    last = interp.logit_lens(NETWORK, data=data).rows[-1]
    assert (last["accuracy"], last["token_accuracy"]) == pytest.approx((0.25, by_token))
    whole = interp.diff(random_network(1), NETWORK, data=data).rows[0]
    assert (whole["fixed"], whole["broken"]) == (10, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "backend"), [(NETWORK, "fast"), (to_lens(NETWORK), "lens")], ids=["fast", "lens"]
)
def test_figures_are_means_over_the_answers_that_count(model, backend):
    """What stands under the mask is nonsense, and must not be read."""
    mask = torch.arange(5) < torch.tensor([2, 5, 3])[:, None]
    junk = [tensor[:3].where(mask, -100) for tensor in (RIGHT, (RIGHT + 1) % 5, POSITIONS)]
    pairs = Pairs(INPUTS[:3], INPUTS[3:6], *junk, mask)

    def figures(pairs):
        data, patch = pairs.sides[0], partial(interp.patch, model, backend=backend)
        ablate = partial(interp.ablate, model, backend=backend)
        return np.array([
            *column(patch(pairs=pairs), "raw"),
            *column(patch(pairs=pairs, site="resid_post", by_position=True), "raw"),
            *column(interp.path_patch(model, pairs=pairs, receiver="1.0,logits"), "raw"),
            *column(ablate(data=data, mode="zero", metric="kl"), "ablated"),
            *column(interp.attribute(model, data=data), "direct"),
            *column(interp.logit_lens(model, data=data), "loss"),
        ])  # fmt: skip

    expected = 0
    for row, slot in mask.nonzero().tolist():
        one = Pairs(INPUTS[row, None], INPUTS[3 + row, None], *(t[row, slot, None] for t in junk))
        expected += figures(one) / int(mask[row].sum()) / 3
    assert figures(pairs) == pytest.approx(expected, abs=1e-4)


def test_resampling_and_fingerprints_count_every_position():
    def at(*positions):
        return Batch(
            INPUTS, RIGHT[:, [p - 1 for p in positions]], POSITIONS[:, [p - 1 for p in positions]]
        )

    for probe, options, name in [
        (interp.ablate, {"mode": "resample"}, "ablated"),
        (interp.ablate, {"mode": "mean"}, "ablated"),
        (interp.attribute, {}, "total"),
        (interp.fingerprint, {}, "mass"),
    ]:
        first, second, both = (
            probe(NETWORK, data=data, **options).table[name].dropna().to_numpy()
            for data in (at(2), at(5), at(2, 5))
        )
        assert both == pytest.approx((first + second) / 2, abs=1e-5)
        assert both != pytest.approx(second, abs=1e-3)


def test_a_linear_probe_reads_every_answer():
    """Each answer is the token under it, or at the last position a coin."""
    inputs = random_batch(NETWORK.spec, 400).inputs % 2
    positions = torch.tensor([1, 3, 5]).expand(400, -1)
    targets = inputs.gather(1, positions)
    readable = interp.decode(NETWORK, data=Batch(inputs, targets, positions)).rows[0]
    assert readable["score"] == readable["token_accuracy"] == 1 and readable["shuffled"] < 0.2
    targets[:, 2] = torch.randint(2, (400,), generator=torch.Generator().manual_seed(1))
    mixed = interp.decode(NETWORK, data=Batch(inputs, targets, positions)).rows[0]
    assert (mixed["score"], mixed["token_accuracy"]) == pytest.approx((1 / 2, 5 / 6), abs=0.07)


class HalfCopy(interp.Task):
    """The last answer is the token under it, and the first can't be learned."""

    def build(self, rng):
        def split(count):
            inputs = torch.randint(4, (count, 3), generator=torch.Generator().manual_seed(count))
            coins = torch.randint(4, (count,), generator=torch.Generator().manual_seed(7))
            positions = torch.tensor([0, 2]).expand(count, -1)
            return Batch(inputs, torch.stack([coins, inputs[:, 2]], 1), positions)

        return Dataset({"train": split(512), "test": split(400)}, 4, 4, "test")


@pytest.mark.slow
def test_training_logs_exact_match_and_no_event_follows_from_the_last_answer():
    run = interp.train(
        "a", f"{__file__}:HalfCopy", {"model.d_model": 16, "train.lr": 0.01}, steps=100
    )
    last = run.history[-1]
    assert last["test_accuracy"] < 0.35 and run.events["onset"] is None
    assert last["test_token_accuracy"] == pytest.approx((1 + last["test_accuracy"]) / 2)
    row = interp.ablate(run, split="test", metric="accuracy").rows[0]
    assert row["baseline"] == pytest.approx(last["test_accuracy"])


def test_an_evaluation_holds_few_logits_at_once(monkeypatch):
    batch, sizes = Batch(INPUTS, RIGHT.roll(1, 0), POSITIONS), []
    data = Dataset({"test": batch}, 11, 5, "test")

    def predict(chunk):
        sizes.append(len(chunk))
        return NETWORK.predict(chunk.inputs, chunk.positions)

    whole = HalfCopy().metrics(data, batch, predict)
    monkeypatch.setattr("interp.tasks.base.LOGITS_AT_ONCE", 15 * 5 * 5)
    assert HalfCopy().metrics(data, batch, predict) == pytest.approx(whole)
    assert sizes == [40, 15, 15, 10]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"positions": POSITIONS[:, 0]}, "positions of shape"),
        ({"positions": POSITIONS + 1}, "position 6"),
        ({"targets": RIGHT[:, :1]}, "targets of shape"),
        ({"targets": RIGHT - 100}, "the answer"),
        ({"targets": RIGHT.float()}, "floats for answers"),
        ({"inputs": INPUTS + 1}, "token 11"),
        ({"inputs": INPUTS.repeat(1, 2)}, "the model takes 6"),
        ({"mask": POSITIONS > 9}, "leaves no answer"),
    ],
)
def test_a_batch_that_does_not_fit_is_refused(change, words):
    with pytest.raises(interp.UsageError, match=words):
        interp.ablate(NETWORK, data=replace(Batch(INPUTS, RIGHT, POSITIONS), **change))


def test_a_negative_position_counts_from_the_end():
    batches = (Batch(INPUTS, RIGHT, positions) for positions in (POSITIONS, POSITIONS - 6))
    first, second = (interp.fingerprint(NETWORK, data=batch).rows for batch in batches)
    assert first == second
