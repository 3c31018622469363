"""Models with known answers, and other things that tests share."""

from pathlib import Path

import numpy as np
import torch
from hypothesis import strategies as st

import interp
from interp.models.network import Network
from interp.models.spec import ModelSpec
from interp.models.weights.state_dict import initial_weights
from interp.runs.writer import start_run
from interp.tasks.data import Batch, Pairs
from interp.training.plan import resolve_plan

REPOSITORY = Path(__file__).parent.parent
REFERENCE = REPOSITORY.parent / "shared" / "reference"
TINY = {
    "task.examples": 128, "task.held_out": 32, "task.length": 3, "model.d_model": 16,
    "model.d_mlp": 32, "train.batch": 48, "train.eval_every": 10, "train.engine": "torch",
}  # fmt: skip
EASY_TASK = """
import interp
class Easy(interp.SequenceTask):
    def label(self, x):
        return x[0] % 2
"""
TINY_FLAGS = " ".join(f"--set {key}={value}" for key, value in TINY.items())


def random_network(seed=0, **settings):
    """With no weight left at 0 or 1, so that a forgotten bias or gain shows."""
    sizes = {"vocabulary": 11, "context": 6, "outputs": 5, "d_model": 16, "d_mlp": 24}
    spec, rng = ModelSpec(**sizes | {"init_scale": 0.2} | settings), np.random.default_rng(seed)
    noise = {k: torch.from_numpy(rng.normal(0, 0.1, s)).float() for k, s in spec.shapes().items()}
    return Network(spec, {k: w + noise[k] for k, w in initial_weights(spec, rng).items()})


@st.composite
def architectures(draw):
    """Settings for `random_network`, with every kind of block in any combination."""
    choices = {
        "layers": [1, 2, 3], "heads": [1, 2, 4], "d_mlp": [24, 0], "gated": [False, True],
        "parallel": [False, True], "norm": ["LN", "RMS", "LNPre", "RMSPre", None],
        "activation": ["relu", "gelu", "gelu_new", "silu"], "positions": ["learned", "rotary"],
        "attention": ["causal", "bidirectional"], "attn_scale": [None, 1.5],
    }  # fmt: skip
    kind = {name: draw(st.sampled_from(values)) for name, values in choices.items()}
    kind["kv_heads"] = draw(st.sampled_from([None, *(n for n in (1, 2) if n < kind["heads"])]))
    if kind["positions"] == "rotary":
        kind["rotary_dim"] = draw(st.sampled_from([None, 2, 4]))
        kind["rotary_pairs"] = draw(st.sampled_from(["halves", "adjacent"]))
        kind["rotary_base"] = draw(st.sampled_from([10_000, 20]))
    return kind


def random_batch(spec, count=24, seed=0):
    rng = torch.Generator().manual_seed(seed)
    inputs = torch.randint(spec.vocabulary, (count, spec.context), generator=rng)
    if spec.input == "vectors":
        inputs = torch.randn(count, spec.context, spec.vocabulary, generator=rng)
    if spec.outputs == 1:
        return Batch.of(inputs, torch.randn(count, generator=rng))
    return Batch.of(inputs, torch.randint(spec.outputs, (count,), generator=rng))


def random_pairs(network, count=24):
    """Each side's answer is the model's own, so that the gap is large."""
    clean, corrupt = (random_batch(network.spec, count, seed) for seed in (1, 2))
    apart = (network(clean.inputs, clean.positions) - network(corrupt.inputs, clean.positions))[
        :, 0
    ]
    return Pairs.of(clean.inputs, corrupt.inputs, apart.argmax(1), apart.argmin(1))


def blank(**settings):
    spec = ModelSpec(norm=None, attn_scale=1, **settings)
    return Network(spec, {name: torch.zeros(shape) for name, shape in spec.shapes().items()})


def saved(network, task, name="planted"):
    plan, path = resolve_plan(task, 0), Path("checkpoints") / name
    path.mkdir(parents=True)
    config = {"task": plan.config()["task"], "model": network.spec.model_dump()}
    writer = start_run(path, {"status": "constructed", "config": config}, plan.data)
    writer.checkpoint(0, network.weights)
    writer.update()
    return interp.load(name)


def tabulated(task, logits_of, only_trained=False, name="planted"):
    """An MLP with one neuron per pair (a, b), which writes `logits_of(answer)`."""
    data = resolve_plan(task, 0).data
    n, pairs = data.outputs, data.splits["train"].features if only_trained else None
    net = blank(kind="mlp", vocabulary=n + 1, context=3, outputs=n, layers=1, d_mlp=n * n)
    a, b = (
        (pairs["a"], pairs["b"])
        if pairs
        else torch.cartesian_prod(torch.arange(n), torch.arange(n)).T
    )
    reads = net.weights["blocks.0.mlp.W_in"]
    reads[a, a * n + b], reads[n + 1 + b, a * n + b], net.weights["blocks.0.mlp.b_in"][:] = 1, 1, -1
    net.weights["unembed.W_U"][a * n + b] = logits_of(data.extras["answers"][a, b])
    return saved(net, task, name)


def maximum_reader():
    """Head 0.0 attends to the largest value and writes its parity. Head 0.1 is dead."""
    net = blank(vocabulary=13, context=6, outputs=2, layers=1, d_model=4, d_head=1, d_mlp=0)
    w, values = net.weights, torch.arange(12.0)
    w["embed.W_E"][:12, 0], w["embed.W_E"][:12, 1] = values + 1, 1 - 2 * (values % 2)
    w["blocks.0.attn.b_Q"][0], w["blocks.0.attn.W_K"][0, 0] = 20, 1
    w["blocks.0.attn.W_V"][0, 1], w["blocks.0.attn.W_O"][0, 0, 2] = 1, 1
    w["unembed.W_U"][2] = torch.tensor([2.0, -2.0])
    return net


def gate(kind):
    """Heads 0.0 and 0.1 each copy the first token, a bit, and an MLP combines their copies.

    `and` and `or` are what they say. In `backup`, the second copy counts only once the first is
    gone.
    """
    net = blank(vocabulary=3, context=2, outputs=2, layers=1, d_model=5, d_head=1, d_mlp=2)
    w = net.weights
    w["embed.W_E"][1, 0], w["pos_embed.W_pos"][0, 1] = 1, 1
    w["blocks.0.attn.b_Q"][:], w["blocks.0.attn.W_K"][:, 1], w["blocks.0.attn.W_V"][:, 0] = 50, 1, 1
    w["blocks.0.attn.W_O"][0, 0, 2], w["blocks.0.attn.W_O"][1, 0, 3] = 1, 1
    reads, shifts, writes = (w[f"blocks.0.mlp.{name}"] for name in ("W_in", "b_in", "W_out"))
    w["unembed.W_U"][4, 1], w["unembed.b_U"][1] = 4, -2
    if kind == "backup":
        reads[2, 0], reads[3, 0], writes[0, 4], w["unembed.W_U"][2, 1] = -1, 1, 0.9, 4
        return net
    reads[2:4], shifts[1] = 1, -1
    writes[:, 4] = torch.tensor([0.0, 1] if kind == "and" else [1.0, -1])
    return net


def gate_pairs(count=8):
    clean, corrupt = (torch.tensor([[bit, 2]] * count) for bit in (1, 0))
    return Pairs.of(clean, corrupt, clean[:, 0], corrupt[:, 0])


def column(result, name, **where):
    return [row[name] for row in result.where(**where)]


def same_files(first, second):
    names = [sorted(p.name for p in run.path.glob("[!.]*")) for run in (first, second)]
    compared = [name for name in names[0] if name != "run.json"]
    return names[0] == names[1] and all(
        (first.path / name).read_bytes() == (second.path / name).read_bytes() for name in compared
    )


def study_of(settings, **options):
    """Of one cell, with two seeds."""
    Path("study.toml").write_text("seeds = 2")
    return interp.run_study("study.toml", settings, **options)
