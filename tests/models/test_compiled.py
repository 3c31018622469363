"""The parts of a pass that C++ computes, against PyTorch's."""

from dataclasses import replace

import pytest
import torch
from planted import random_batch, random_network

from interp import Edit
from interp.kernel import compiler
from interp.kernel.compiler import has_compiler
from interp.models.forward import compiled
from interp.models.forward.compiled import CompiledParts
from interp.models.model import FastModel

pytestmark = pytest.mark.skipif(not has_compiler(), reason="there is no C++ compiler")
KINDS = [
    {"layers": 3, "pad_token": 0},
    {"d_model": 23, "d_head": 7, "heads": 3, "norm": "RMS", "activation": "gelu_new"},
    pytest.param({"d_mlp": 0, "norm": None, "attention": "bidirectional"}, marks=pytest.mark.slow),
    pytest.param(
        {"norm": "LNPre", "activation": "silu", "attn_scale": 1.5}, marks=pytest.mark.slow
    ),
]


def padded_batch(spec):
    """With two answers each, and rows of several lengths."""
    batch, rng = random_batch(spec, 301), torch.manual_seed(0)
    lengths = torch.randint(2, spec.context + 1, (301, 1), generator=rng)
    inputs = batch.inputs.where(torch.arange(spec.context) < lengths, -1)
    inputs[:, 0] = inputs[:, 0].clamp(min=1)
    positions = torch.cat([lengths - 1, lengths // 2], 1)
    return replace(batch, inputs=inputs, positions=positions, targets=batch.targets.repeat(1, 2))


def under_edits(network, batch):
    model = FastModel(network)
    trace = model.run(batch, keep=["0.0"])
    edits = [[Edit("0.0", trace["0.0"].roll(1, 0))], [Edit("0.1", 0.0)], [Edit("resid1@0", 0.5)]]
    return torch.stack([trace.logits, *model.run_each(batch, edits)])


@pytest.mark.parametrize("kind", KINDS)
def test_it_gives_pytorchs_logits(kind, monkeypatch):
    network, called, call = random_network(context=9, **kind), set(), compiled._call
    batch = padded_batch(network.spec)
    monkeypatch.setattr(
        compiled, "_call", lambda f, *rest: (called.add(f.__name__), call(f, *rest))
    )
    found = under_edits(network, batch)
    assert called == {"attend_from", *["write_stream"] * bool(network.spec.d_mlp)}
    monkeypatch.setattr(CompiledParts, "of", lambda parts, inputs: None)
    torch.testing.assert_close(found, under_edits(network, batch), atol=2e-5, rtol=1e-4)


def test_an_edit_that_changes_nothing_leaves_the_logits():
    """To rounding: it computes fewer rows, and a tile's last few are summed in another order."""
    model = FastModel(random_network(context=9))
    batch = padded_batch(model.spec)
    trace = model.run(batch, keep=["0.0"])
    edited = model.run(batch, [Edit("0.0", trace["0.0"].clone())])
    torch.testing.assert_close(edited.logits, trace.logits, atol=1e-6, rtol=1e-6)


def test_gradients_still_flow_through_edits():
    model, value = FastModel(random_network(context=9, **KINDS[0])), torch.tensor(0.3)
    model.run(
        padded_batch(model.spec), [Edit("0.0", value.requires_grad_())]
    ).logits.sum().backward()
    assert value.grad != 0


def test_it_stands_aside_for_what_it_does_not_compute(monkeypatch):
    inputs, plain = torch.zeros(512, 6).long(), random_network()
    assert CompiledParts.of(plain, inputs) and not CompiledParts.of(plain, inputs[:8])
    for kind in ({"gated": True}, {"parallel": True}, {"kv_heads": 1}, {"positions": "rotary"}):
        assert not CompiledParts.of(random_network(**kind), inputs)
    doubles = replace(plain, weights={name: w.double() for name, w in plain.weights.items()})
    assert not CompiledParts.of(doubles, inputs)
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert not CompiledParts.of(random_network(d_mlp=25), inputs)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 3],
        lambda content: content.replace(b"right", b"wrong"),
    ],
    ids=["cut off", "altered"],
)
def test_a_damaged_kernel_is_compiled_again(damage, tmp_path, monkeypatch):
    (tmp_path / "word.cpp").write_text(
        'extern "C" char first() { return *(volatile char*)"right"; }'
    )
    monkeypatch.setattr(compiler, "SOURCES", tmp_path)
    monkeypatch.setattr(compiler, "_machine_and_sources", list)
    monkeypatch.setenv("INTERP_CACHE", "whole")
    compiler.load_kernel("word.cpp", {})
    # A library that is loaded stays so under its name, so the damage is done to a copy.
    (kept,) = (tmp_path / "whole").glob("kernels/*")
    (copy := tmp_path / "damaged" / "kernels" / kept.name).parent.mkdir(parents=True)
    copy.write_bytes(damage(kept.read_bytes()))
    monkeypatch.setenv("INTERP_CACHE", "damaged")
    assert compiler.load_kernel("word.cpp", {}).first() % 256 == ord("r")
    monkeypatch.setattr(compiler, "_compile", pytest.fail)
    assert compiler.load_kernel("word.cpp", {})
