"""What probes are asked about, and under which modes of PyTorch."""

import pytest
import torch
from planted import random_batch, random_network, random_pairs

import interp
from interp.models.lens import to_lens
from interp.models.network import Network
from interp.tasks.data import Batch, Pairs


def measured(rows):
    return sorted({f"{row['layer']}.{row['head']}" for row in rows})


@pytest.mark.slow
@pytest.mark.parametrize("command", ["ablate --split iid", "patch", "fingerprint", "heads"])
@pytest.mark.parametrize(
    ("options", "heads"),
    [
        ("--head 1.0", ["1.0"]),
        ("--head 1", ["0.1", "1.1"]),
        ("--head 1.0 --head 0.1", ["0.1", "1.0"]),
        ("--layer 0 --layer 1 --head 0", ["0.0", "1.0"]),
    ],
)
def test_heads_by_name_and_by_number(families, cli, command, options, heads):
    line = f"{command} --ckpt {families['shortcut'].path} --json"
    rows, every = cli(f"{line} {options}").rows, cli(line).rows
    assert measured(rows) == heads
    figure = {"ablate": "ablated", "patch": "raw", "fingerprint": "rho"}.get(
        command.split()[0], "accuracy_drop"
    )
    expected = [row[figure] for row in every if measured([row])[0] in heads]
    assert [row[figure] for row in rows] == pytest.approx(expected, abs=1e-5)


def test_heads_that_cannot_be_meant(run42, cli):
    for options, words in {
        "--head 1.10": "0.0 to 1.1",
        "--head 1.0 --layer 0": "leaves out",
        "--head 1,0": "repeat --head",
        "--site q --site k": "--site takes one value",
    }.items():
        cli(f"patch --ckpt {run42.path} {options}").refuses(words)
    with pytest.raises(interp.UsageError, match='as text, "1.0"'):
        interp.patch(run42, head=1.0)


def test_mean_ablation_takes_the_mean_at_the_readouts():
    network = random_network(layers=1)
    batch = random_batch(network.spec)
    batch.positions[:] = torch.arange(24)[:, None] % 6
    model, site = to_lens(network), "blocks.0.attn.hook_z"
    mean = model.run_with_cache(batch.inputs)[1][site][range(24), batch.readout, 0].mean(0)

    def put(z, hook):
        z[:, :, 0] = mean

    logits = model.run_with_hooks(batch.inputs, fwd_hooks=[(site, put)])[range(24), batch.readout]
    (row,) = interp.ablate(network, data=batch, mode="mean", metric="loss", head=0).rows
    expected = torch.nn.functional.cross_entropy(logits, batch.answers).item()
    assert row["ablated"] == pytest.approx(expected, abs=1e-5)


def test_each_kind_of_undefined_effect_gets_its_own_reason(run42):
    pairs = run42.pairs()
    swapped = Pairs.of(pairs.clean, pairs.corrupt, pairs.wrong, pairs.answer)
    where, why = interp.patch(run42, pairs=swapped).notes
    assert where.startswith("The two inputs of the pairs differ in") and "prefers `wrong`" in why
    assert "nothing to explain" in interp.patch(run42, step=0).notes[-1]


def test_missing_pairs_are_called_by_their_kind(families):
    with pytest.raises(interp.NotApplicable, match="has no pairs"):
        interp.patch(random_network(), pairs="all")
    with pytest.raises(interp.NotApplicable, match="has no shortcut pairs"):
        interp.patch(families["boolean"], pairs="rule,shortcut")


@pytest.mark.slow
def test_everything_made_under_inference_mode_still_gets_gradients(families):
    def tables():
        run = interp.load(families["shortcut"].path)
        network = random_network()
        own = {"pairs": random_pairs(network), "controls": 1, "search": "gradients"}
        return [
            interp.conflict(run).rows,
            interp.sharpness(run.network(), data=run.data("iid"), draws=2).rows,
            interp.circuit(network, smallest_gap=0, **own).rows,
            interp.circuit(to_lens(network), smallest_gap=0, **own).rows,
        ]

    with torch.inference_mode():
        under = tables()
    assert under == tables()


class NoDoubles(torch.Tensor):
    """Stands for a tensor on Apple's MPS: all that is computed from it stays there until `cpu`."""

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), options=None):
        result = super().__torch_function__(function, types, arguments, options)
        with torch._C.DisableTorchFunctionSubclass():
            if function is torch.Tensor.cpu:
                return result.as_subclass(torch.Tensor)
            assert not isinstance(result, cls) or result.dtype != torch.float64, function
        return result


@pytest.mark.slow
def test_no_double_is_put_on_the_device(families, monkeypatch):
    def moved(network, device):
        return Network(
            network.spec, {k: w.as_subclass(NoDoubles) for k, w in network.weights.items()}
        )

    doubles = {"sum": torch.ones(2, dtype=torch.float64)}
    batch = Batch.of(torch.ones(2, 1, 1).double(), torch.ones(2).double(), features=doubles)
    there = batch.to(torch.device("meta"))
    assert {t.dtype for t in (there.inputs, there.targets, there.features["sum"])} == {
        torch.float32
    }

    monkeypatch.setattr(Network, "to", moved)
    run, group = families["shortcut"], families["group"]
    assert type(moved(run.network(), None).weights["embed.W_E"] * 2) is NoDoubles
    for probe in (
        "ablate",
        "patch",
        "fingerprint",
        "conflict",
        "attribute",
        "logit_lens",
        "decode",
    ):
        assert getattr(interp, probe)(run).rows
    assert interp.ablate(run, mode="mean", metric="kl").rows and interp.attention(run).frames
    assert interp.sharpness(run, draws=2, examples=4).rows and interp.bound(run, draws=1).rows
    assert interp.diff(f"{run.path}@first", run).rows
    for view in ("irreps", "knockout", "progress", "neurons"):
        assert interp.spectrum(group, view=view).rows


@pytest.mark.filterwarnings("ignore:DataFrame columns are not unique")
def test_a_repeated_column_of_a_table_is_refused_only_if_it_is_read():
    import pandas as pd

    def ablated(*names):
        table = pd.DataFrame([["1 2 3", 1, 0, {"any": object()}]], columns=names)
        return interp.ablate(random_network(), data=table, mode="zero")

    assert ablated("tokens", "answer", "remark", "remark").rows
    with pytest.raises(interp.UsageError, match="answer appears twice"):
        ablated("tokens", "answer", "answer", "remark")
