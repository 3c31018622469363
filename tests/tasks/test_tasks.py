import gzip
import itertools
from pathlib import Path

import numpy as np
import pytest
import torch

import interp
from interp.tasks.data import Dataset
from interp.tasks.digits import read_images
from interp.tasks.subclasses import Equidistant, Equivariant, shift, subclass_sizes
from interp.training.plan import resolve_plan


def built(name, seed=0, **settings):
    return resolve_plan({"task": {"name": name, **settings}}, seed).data


def sequences(inputs):
    return [tuple(row) for row in inputs[:, :-1].tolist()]


@pytest.mark.parametrize(
    ("name", "modulus", "cue", "ratio"),
    [
        ("max-parity", 2, max, 0.9),
        ("first-parity", 2, lambda x: x[0], 0.5),
        ("max-mod3", 3, max, 0),
        ("first-mod3", 3, lambda x: x[0], 1),
    ],
)
def test_shortcut_splits_and_pairs(name, modulus, cue, ratio):
    data = built(name, ratio=ratio)
    rows = {split: sequences(batch.inputs) for split, batch in data.splits.items()}
    agreeing = {
        split: sum((sum(x) - cue(x)) % modulus == 0 for x in own) for split, own in rows.items()
    }
    assert [len(own) for own in rows.values()] == [4096, 512, 512, 512]
    assert len(set(itertools.chain(*rows.values()))) == 4096 + 3 * 512
    assert [agreeing[s] for s in ("train", "consistent", "adversarial")] == [
        round(4096 * ratio),
        512,
        0,
    ]
    for split, batch in data.splits.items():
        assert batch.answers.tolist() == [sum(x) % modulus for x in rows[split]]
    seen = {tuple(sorted(x)) for x in rows["train"]}
    assert data.splits["iid"].features["unseen"].tolist() == [
        tuple(sorted(x)) not in seen for x in rows["iid"]
    ]

    for kind, (moves, stays) in {"rule": (sum, cue), "shortcut": (cue, sum)}.items():
        pairs = data.pairs[kind]
        both = list(zip(sequences(pairs.clean), sequences(pairs.corrupt), strict=True))
        distance = 2 if kind == "shortcut" and name.startswith("first") else 1
        assert len(pairs) == 512
        assert ((pairs.clean != pairs.corrupt).sum(1) == distance).all()
        assert not set(itertools.chain(*both)) & set(rows["train"])
        assert all((stays(x) - stays(y)) % modulus == 0 for x, y in both)
        assert [[moves(x) % modulus for x in side] for side in zip(*both, strict=True)] == [
            pairs.answer.tolist(),
            pairs.wrong.tolist(),
        ]
        assert (pairs.answer != pairs.wrong).all()


def test_each_stream_can_be_pinned():
    plans = [resolve_plan({"task.seed": 7, "task.examples": 64}, seed) for seed in (0, 1)]
    assert torch.equal(*(plan.data.splits["train"].inputs for plan in plans))
    assert plans[0].rng("model").random() != plans[1].rng("model").random()
    assert not torch.equal(
        plans[0].data.splits["train"].inputs,
        built("max-parity", examples=64).splits["train"].inputs,
    )


def test_data_survives_the_disk():
    data = built("max-mod3", examples=50)
    data.save(Path("data"))
    again = Dataset.load(Path("data"))
    assert list(again.splits) == list(data.splits)
    torch.testing.assert_close(again.splits["iid"].features, data.splits["iid"].features)
    torch.testing.assert_close(vars(again.pairs["rule"]), vars(data.pairs["rule"]))
    torch.testing.assert_close(again.token_features, data.token_features, equal_nan=True)


OWN = """
import itertools, interp
class Mine(interp.SequenceTask):
    top: int = 5
    def inputs(self):
        return (x for n in (2, 3, 4) for x in itertools.product(range(self.top), repeat=n))
    def label(self, x):
        return x[0] > x[-1]
class Broken(interp.SequenceTask):
    def label(self, x):
        return 1 // 0
"""


def test_an_own_task_with_uneven_inputs_stands_alone_once_trained(cli):
    Path("tasks.py").write_text(OWN)
    assert cli("train --task tasks.py:Mine --set task.top=6 --steps 4 --name mine").status == 0
    assert interp.load("mine").spec.vocabulary == 7
    Path("tasks.py").write_text(OWN + "\nchanged = True")
    cli("train --name mine --resume --steps 8").refuses("has changed")
    cli("train --task tasks.py:Broken --name b").refuses("tasks.py, line 11", "ZeroDivisionError")
    cli("train --task tasks.py:Mien --name b").refuses("Mien", "Mine")
    Path("tasks.py").unlink()
    assert len(cli("patch --ckpt mine --json").rows) == 8


def test_the_papers_sample_sizes():
    assert subclass_sizes(2000, 0.2, 4, 4) == (84, 416)
    assert sorted(built("equidistant", fraction=0.2).facts["counts"]) == [84] * 4 + [416] * 4
    assert shift(np.array([5, 5, 0, 0])) == pytest.approx({"total_variation": 0.5, "kl": np.log(2)})
    assert shift(np.array([5, 5])) == {"total_variation": 0, "kl": 0}


def test_code_distances():
    codes = Equidistant().codes().ravel().tolist()
    assert {(a ^ b).bit_count() for a, b in itertools.combinations(codes, 2)} == {2}
    for centre, *neighbours in Equivariant().codes().tolist():
        assert [(centre ^ code).bit_count() for code in neighbours] == [1] * 9
    assert len(set(Equivariant().codes().ravel())) == 40


def test_block_statistics():
    test = built("equidistant", held_out=40_000).splits["test"]
    first, second = (test.inputs[test.features["subclass"] == i] for i in (0, 1))
    assert len(first) == len(second) == 5000
    assert (first.mean(0) - second.mean(0)).norm(dim=1).tolist() == pytest.approx(
        [1, 1] + [0] * 7, abs=0.03
    )
    deviations = torch.linalg.eigvalsh(first[:, 4].T.cov()).sqrt()
    assert 0.125 * 0.7 < deviations.min() < deviations.max() < 0.125 * 1.3


def test_mislabelling_touches_only_thinned_training_examples():
    for name, batch in built("equidistant", fraction=0.2, mislabel=True).splits.items():
        wrong = batch.answers != batch.features["subclass"] // 2
        assert torch.equal(wrong, (batch.groups == 1) & (name == "train"))


def test_digits_are_balanced_in_test_and_never_leak():
    data = built("digits", fraction=0.1)
    train, test = (
        {row.numpy().tobytes() for row in batch.inputs} for batch in data.splits.values()
    )
    assert not train & test
    assert len(data.splits["test"].features["subclass"].bincount().unique()) == 1
    assert (data.vocabulary, data.context, data.outputs) == (8, 8, 10)


def test_images_from_npz_and_mnist_files():
    images, labels = (
        np.random.default_rng(0).integers(256, size=(40, 4, 5), dtype=np.uint8),
        np.arange(40, dtype=np.uint8) % 2,
    )
    np.savez("own.npz", X=images, y=labels)
    Path("mnist").mkdir()
    for kind, array in (("images-idx3", images), ("labels-idx1", labels)):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        Path(f"mnist/train-{kind}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    for path in ("own.npz", "mnist"):
        assert np.allclose(read_images(Path(path))[0], images / images.max())
        assert built("digits", file=path).outputs == 2
    np.savez("pickled.npz", x=np.array([{}]), y=labels)
    with pytest.raises(interp.UsageError, match="plain arrays"):
        read_images(Path("pickled.npz"))
