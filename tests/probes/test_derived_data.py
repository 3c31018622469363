"""An analysis that is given only examples, or only pairs, makes the other from them."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from planted import column, random_network, random_pairs

import interp
from interp.tasks.data import Batch, padded
from interp.tasks.pairing import paired

NETWORK = random_network()
PAIRS = random_pairs(NETWORK, 48)
EXAMPLES = Batch.of(torch.cat([PAIRS.clean, PAIRS.corrupt]), torch.cat([PAIRS.answer, PAIRS.wrong]))


@pytest.mark.parametrize("name", ["ablate", "attribute", "logit_lens", "fingerprint", "decode"])
def test_pairs_give_their_clean_side_as_examples(name):
    analyse = getattr(interp, name)
    derived, given = analyse(NETWORK, pairs=PAIRS), analyse(NETWORK, data={"pairs": PAIRS.sides[0]})
    assert derived.rows == given.rows
    assert any("clean inputs of the pairs" in note for note in derived.notes)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["patch", "path_patch", "circuit"])
def test_examples_are_paired(name):
    analyse = getattr(interp, name)
    derived, given = analyse(NETWORK, data=EXAMPLES), analyse(NETWORK, pairs=paired(EXAMPLES))
    assert column(derived, "gap") == column(given, "gap")
    assert any("pairs were made from 96 examples" in note for note in derived.notes)


def test_verdicts_take_either():
    both = interp.heads(NETWORK, pairs=PAIRS, data=PAIRS.sides[0])
    assert interp.heads(NETWORK, pairs=PAIRS).rows == both.rows
    both = interp.heads(NETWORK, pairs=paired(EXAMPLES), data=EXAMPLES)
    assert interp.heads(NETWORK, data=EXAMPLES).rows == both.rows


def test_verdicts_keep_to_what_a_run_has_of_its_own(run42):
    own = interp.heads(run42, layer=1)
    with_data = interp.heads(run42, layer=1, data=run42.data("adversarial")[:64])
    with_pairs = interp.heads(run42, layer=1, pairs=run42.pairs()[:64])
    assert column(with_data, "rule_gap") == column(own, "rule_gap")
    assert column(with_pairs, "accuracy_drop") == column(own, "accuracy_drop")


def test_a_partner_is_the_nearest_of_equal_length_with_another_answer():
    inputs = padded([[1, 1, 1], [1, 1, 2], [7, 7, 7], [7, 8, 7], [1, 1], [5, 5], [1, 1, 1, 1]])
    pairs = paired(Batch.of(inputs, torch.tensor([0, 1, 0, 1, 0, 1, 1])))

    def number(row):
        return inputs.tolist().index(row)

    sides = zip(pairs.clean.tolist(), pairs.corrupt.tolist(), strict=True)
    numbers = [(number(clean), number(corrupt)) for clean, corrupt in sides]
    assert sorted(map(sorted, numbers)) == [[0, 1], [2, 3], [4, 5]]
    assert pairs.answer.tolist() == [clean % 2 for clean, _ in numbers]
    assert pairs.wrong.tolist() == [corrupt % 2 for _, corrupt in numbers]


def test_examples_that_have_no_partners_ask_for_pairs():
    batch = Batch.of(torch.tensor([[1, 1], [1, 2]]), torch.tensor([0, 1]))
    for unpaired in (
        batch[:1],
        replace(batch, targets=torch.zeros_like(batch.targets)),
        replace(batch, wrong=torch.tensor([2, 2])),
        replace(batch, answer_set=torch.tensor([[0, 2], [1, 2]])),
    ):
        with pytest.raises(interp.NotApplicable, match="--pairs FILE"):
            interp.patch(NETWORK, data=unpaired)


def test_the_commands_take_either_file(cli, run42):
    Path("pairs.csv").write_text("clean,corrupted,correct,incorrect\n3 11 4 0 7,3 11 4 1 7,1,0\n")
    Path("data.csv").write_text("tokens,answer,wrong\n3 11 4 0 7,1,0\n3 11 4 1 7,0,1\n")
    gaps = [
        cli(f"patch --ckpt {run42.path} --head 1.0 {given} --json").rows[0]["gap"]
        for given in ("--pairs pairs.csv", "--data data.csv")
    ]
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-4)
    assert cli(f"logit-lens --ckpt {run42.path} --pairs pairs.csv --json").rows[0]["split"] == (
        "pairs.csv"
    )


def several_answers():
    rng = torch.Generator().manual_seed(0)
    inputs = PAIRS.clean
    positions = torch.tensor([0, 1, -1]).expand(len(inputs), 3)
    return Batch(inputs, torch.randint(2, positions.shape, generator=rng), positions)


@pytest.mark.parametrize("name", ["ablate", "attribute", "patch"])
def test_the_order_of_an_examples_answers_changes_nothing(name):
    batch = several_answers()
    order = torch.rand(len(batch), 3, generator=torch.Generator().manual_seed(1)).argsort(1)
    mixed = Batch(batch.inputs, batch.targets.gather(1, order), batch.positions.gather(1, order))
    figure = {"ablate": "ablated", "attribute": "total", "patch": "raw"}[name]
    first, second = (column(getattr(interp, name)(NETWORK, data=b), figure) for b in (batch, mixed))
    assert first == pytest.approx(second, abs=1e-5)


def test_derived_pairs_are_scored_only_where_their_answers_differ():
    pairs = paired(several_answers())
    assert pairs.mask.equal(pairs.answer != pairs.wrong) and pairs.mask.any(1).all()
