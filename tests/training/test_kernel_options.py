"""The engines on every kind of block, with clamps, and with targets that are distributions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from engine_cases import CASES, assert_same_step, cpu_engine, drawn_batch, drawn_widths
from planted import random_batch, random_network

import interp
from interp.models.clamps import Clamp, mean_activation
from interp.models.lens import LensAdapter, to_lens
from interp.models.roles import ROLES
from interp.models.weights.state_dict import flatten
from interp.tasks.checks import checked_batch
from interp.training.autograd_engines import LensEngine, TorchEngine
from interp.training.coroutine import GradientRequest
from interp.training.cpu_clamps import why_unsupported_clamp
from interp.training.stack import StackScheduler

# Each seed compiles a kernel. These have every option between them, as a test below checks.
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3, 4))]


def drawn_blocks(seed):
    """The settings that the kernel is compiled for."""
    rng = np.random.default_rng([seed, 79])
    blocks = drawn_widths(seed) | {"gated": rng.random() < 0.6, "parallel": rng.random() < 0.5}
    if seed % 4 == 0:
        # With few tokens and wide heads, the first block looks up its scores and values.
        blocks |= {"d_head": 37, "d_model": 50, "vocabulary": 3}
    blocks["kv_heads"] = blocks["heads"] % 2 + 1
    blocks["heads"] = blocks["kv_heads"] * int(rng.integers(1, 4))
    if rng.random() < 0.75:
        pairs = int(rng.integers(1, 20))
        is_whole = rng.random() < 0.5
        blocks |= {
            "positions": "rotary",
            "d_head": 2 * (blocks["d_head"] // 2 + 1) if is_whole else 2 * pairs + 3,
            "rotary_dim": None if is_whole else 2 * pairs,
            "rotary_pairs": str(rng.choice(["halves", "adjacent"])),
            "rotary_base": float(rng.choice([20, 10_000])),
        }
    return blocks


def with_distributions(batch, outputs):
    """Some classes have no probability, and a masked answer's distribution is NaN."""
    rng = torch.Generator().manual_seed(0)
    mass = torch.rand(*batch.positions.shape, outputs, generator=rng)
    mass = mass.where(mass >= mass.median(-1, keepdim=True).values, 0)
    distribution = (mass / mass.sum(-1, keepdim=True)).where(batch.counted[..., None], torch.nan)
    return replace(batch, distribution=distribution)


def with_clamps(network, batch, texts):
    donor = random_network(99, **network.spec.model_dump(exclude_defaults=True))

    def completed(clamp):
        if clamp.value != "mean":
            return replace(clamp, donor=donor) if clamp.value == "donor" else clamp
        examples = (batch.inputs, batch.positions, batch.counted)
        return replace(clamp, mean=mean_activation(clamp.site, network, *examples))

    return replace(network, clamps=tuple(completed(Clamp.parse(text)) for text in texts))


def drawn_clamp(spec, rng):
    site = f"{rng.integers(spec.layers)}.{rng.choice([*map(str, range(spec.heads)), '*'])}"
    if rng.random() < 0.4:
        return f"{site}.pattern={rng.choice(ROLES)}"
    where = rng.choice(["", "", "@0", "@-1"])
    return f"{site}{rng.choice(['', '.pattern'])}{where}={rng.choice(['zero', 'mean', 'donor'])}"


def drawn_cases(seed):
    """Each shape of batch comes without clamps, and with some."""
    rng = np.random.default_rng(seed)
    blocks = drawn_blocks(seed)
    for layers, attention, context, count, scored, is_ragged in CASES:
        pad_token = 0 if is_ragged and blocks["input"] == "tokens" else None
        network = random_network(
            seed, layers=layers, attention=attention, context=context, pad_token=pad_token, **blocks
        )
        batch = drawn_batch(network.spec, count, scored, is_ragged)
        if network.spec.outputs > 1 and rng.random() < 0.5:
            batch = with_distributions(batch, network.spec.outputs)
        step = (torch.arange(count).flip(0), torch.linspace(0.5, 2, count))
        yield network, batch, step
        texts = [drawn_clamp(network.spec, rng) for _ in range(rng.integers(1, 4))]
        yield with_clamps(network, batch, texts), batch, step


def torch_engine(network, batch):
    engine = TorchEngine(network.spec, flatten(network.spec, network.weights), batch)
    engine.clamps = network.clamps
    return engine


def lens_engine(network, batch):
    engine = LensEngine(network.spec, flatten(network.spec, network.weights), batch)
    engine.lens = LensAdapter(to_lens(network))
    engine.lens.trainable()
    return engine


def test_the_drawn_blocks_have_every_option():
    specs = [random_network(**drawn_blocks(seed)).spec for seed in range(len(SEEDS))]
    rotary = [spec for spec in specs if spec.rotary_width]
    assert 0 < len(rotary) < len(specs)
    assert len({spec.rotary_pairs for spec in rotary}) == 2
    assert len({spec.rotary_dim is None for spec in rotary}) == 2
    assert len({(spec.gated, spec.parallel) for spec in specs if spec.d_mlp}) >= 3
    assert any(1 < spec.key_heads < spec.heads for spec in specs)
    assert any(spec.parallel and spec.d_mlp and spec.norm is None for spec in specs)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_every_engine_equals_transformer_lens_and_threads_change_no_bit(seed):
    for network, batch, step in drawn_cases(seed):
        reference = lens_engine(network, batch)
        alone, team = (cpu_engine(network, batch, threads) for threads in (1, 3))
        for engine in (torch_engine(network, batch), alone):
            assert_same_step(engine, reference, batch, step)
        assert team.differentiate(*step) == alone.differentiate(*step)
        assert team.gradient.equal(alone.gradient)


@pytest.mark.slow
@pytest.mark.parametrize(
    "blocks",
    [
        {"positions": "rotary", "gated": True, "norm": "RMS", "activation": "silu"},
        {"positions": "rotary", "gated": True, "norm": "LN", "heads": 4, "kv_heads": 2},
        {"positions": "rotary", "norm": "LNPre", "activation": "gelu", "rotary_dim": 8},
        {"positions": "rotary", "norm": "LN", "d_mlp": 130},
        {"positions": "rotary", "norm": "RMSPre"},
        {"norm": "LN"},
    ],
)
def test_the_first_mlp_over_few_tokens_equals_transformer_lens(blocks):
    """Its inputs are then sums of rows that are computed once for a batch, in few_tokens.h."""
    blocks = {"vocabulary": 4, "heads": 2, "d_model": 77, "d_head": 38, "d_mlp": 45} | blocks
    ways = set()
    for layers, attention, context, count, scored, is_ragged in CASES[:2] + CASES[3:5] + CASES[7:8]:
        shape = {"layers": layers, "attention": attention, "context": context}
        pad_token = 0 if is_ragged else None
        network = random_network(1, init_scale=0.1, pad_token=pad_token, **shape, **blocks)
        batch = drawn_batch(network.spec, count, scored, is_ragged)
        network = with_clamps(network, batch, ["1.0=zero"] if layers == 3 else [])
        step = (torch.arange(count).flip(0), torch.linspace(0.5, 2, count))
        alone, team = (cpu_engine(network, batch, threads) for threads in (1, 3))
        assert_same_step(alone, lens_engine(network, batch), batch, step)
        assert team.differentiate(*step) == alone.differentiate(*step)
        assert team.gradient.equal(alone.gradient)
        # Version 2 never takes this path, so other last bits show that it was taken.
        earlier = cpu_engine(network, batch, version=2)
        earlier.differentiate(*step)
        ways |= set() if earlier.gradient.equal(alone.gradient) else {"training"}
        ways |= set() if earlier.predict(batch).equal(alone.predict(batch)) else {"prediction"}
    assert ways == ({"training", "prediction"} if "positions" in blocks else {"prediction"})


@pytest.mark.parametrize("text", ["0.1@scored=mean", "1.0@scored=donor", "0.0.pattern@scored=zero"])
def test_a_clamp_at_the_scored_position_equals_autograd(text):
    """TransformerLens can't hold these, so our own forward pass is the reference."""
    network = random_network(**drawn_blocks(0))
    batch = drawn_batch(network.spec, 60, 1, is_ragged=True)
    network = with_clamps(network, batch, [text])
    assert why_unsupported_clamp(network.spec, network.clamps[0], batch) is None
    step = (torch.arange(60), torch.ones(60))
    assert_same_step(cpu_engine(network, batch), torch_engine(network, batch), batch, step)


def test_one_engine_follows_clamps_that_begin_and_end():
    network = random_network(**drawn_blocks(0))
    batch, step = random_batch(network.spec, 200), (torch.arange(200), torch.ones(200))
    engine = cpu_engine(network, batch)
    before = engine.differentiate(*step)
    for texts in (["0.0.pattern=previous"], ["1.1=donor"], ["mlp0=zero"], ["0.1=mean"], []):
        clamped = with_clamps(network, batch, texts)
        engine.clamps = clamped.clamps
        assert_same_step(engine, torch_engine(clamped, batch), batch, step)
    assert engine.differentiate(*step) == before


@pytest.mark.parametrize("settings", [drawn_blocks(0), {"kind": "mlp", "layers": 3, "d_mlp": 37}])
def test_a_distribution_is_scored_by_cross_entropy(settings):
    network = random_network(**settings)
    outputs = network.spec.outputs
    hard = random_batch(network.spec, 40)
    certain = replace(hard, distribution=torch.eye(outputs)[hard.targets])
    soft = with_distributions(hard, outputs)
    step = (torch.arange(40), torch.ones(40))
    logits = network(hard.inputs, hard.positions)
    expected = torch.nn.functional.cross_entropy(logits[:, 0], soft.distribution[:, 0]).item()
    for make in (torch_engine, cpu_engine):
        assert_same_step(make(network, certain), torch_engine(network, hard), hard, step)
        assert_same_step(make(network, soft), torch_engine(network, soft), soft, step)
        assert make(network, soft).differentiate(*step) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match=f"{outputs} probabilities"):
        cpu_engine(network, replace(soft, distribution=soft.distribution[..., 1:]))


def test_a_stack_takes_distributions():
    networks = [random_network(seed) for seed in range(3)]
    batch = with_distributions(drawn_batch(networks[0].spec, 30, 2, is_ragged=True), 5)
    step = (torch.arange(30), torch.linspace(0.5, 2, 30))
    engines = [torch_engine(network, batch) for network in networks]
    losses = StackScheduler(3).serve({i: GradientRequest(engines[i], *step) for i in range(3)})
    for index, engine in enumerate(engines):
        stacked = engine.gradient.clone()
        assert losses[index] == pytest.approx(engine.differentiate(*step), rel=1e-5)
        assert (stacked - engine.gradient).norm() < 1e-5 * engine.gradient.norm()


@pytest.mark.parametrize("probabilities", [[1.5, -0.5], [0.5, 0.4], [1.0]])
def test_soft_labels_that_are_no_distribution_are_refused(probabilities):
    batch = interp.Batch.of(torch.zeros(1, 2, dtype=torch.long), torch.tensor([0]))
    with pytest.raises(interp.UsageError, match="has a distribution"):
        checked_batch(replace(batch, distribution=torch.tensor([[probabilities]])), "It", 2, 2, 2)
