"""Randomly drawn models and batches on which the engines are compared."""

import numpy as np
import pytest
import torch
from planted import random_batch

from interp.kernel.compiler import NoKernel
from interp.models.weights.state_dict import flatten, views
from interp.tasks.data import Batch
from interp.training.cpu_engine import CpuEngine


def cpu_engine(network, batch, threads=1, **options):
    weights = flatten(network.spec, network.weights)
    try:
        engine = CpuEngine(network.spec, weights, batch, threads, **options)
    except NoKernel as error:
        if "no C++ compiler" in str(error):
            pytest.skip(str(error))
        raise
    engine.clamps = network.clamps
    return engine


def drawn_widths(seed):
    """What the kernel is compiled for."""
    rng = np.random.default_rng(seed)
    sizes = {"heads": (1, 4), "d_model": (3, 70), "d_head": (1, 40), "vocabulary": (3, 30)}
    return {key: int(rng.integers(*span)) for key, span in sizes.items()} | {
        "d_mlp": int(rng.integers(1, 300)) * (seed % 7 != 1),
        "outputs": 1 if seed % 6 == 2 else int(rng.integers(2, 40)),
        "norm": ["LN", "RMS", None, "LNPre", "RMSPre"][seed % 5],
        "activation": ["gelu", "relu", "silu", "gelu_new"][(seed + seed // 4) % 4],
        "input": "vectors" if seed % 4 == 3 else "tokens",
        "init_scale": 0.1,
    }


def drawn_batch(spec, count, scored, is_ragged):
    """Ragged rows are shorter than the context, padded in two ways, and differ in their answers."""
    batch, rng = random_batch(spec, count), torch.Generator().manual_seed(count)
    inputs = batch.inputs[:, : spec.context - is_ragged].clone()
    length = inputs.shape[1]
    lengths = torch.full((count, 1), length)
    if spec.input == "tokens":
        # Half of them begin alike, and so share rows.
        inputs[::2, : length // 2] = inputs[0, : length // 2].clone()
    if is_ragged and spec.input == "tokens":
        lengths = torch.randint(1, length + 1, (count, 1), generator=rng)
        inputs[torch.arange(length) >= lengths] = -1
        inputs[:, 0] = inputs[:, 0].clamp(min=1)
    positions = torch.arange(length - scored, length).expand(count, -1)
    mask = None
    if is_ragged:
        positions = (torch.rand(count, scored, generator=rng) * lengths).long()
        mask = (torch.rand(count, scored, generator=rng) < 0.7) | (torch.arange(scored) == 0)
    targets = random_batch(spec, count * scored, seed=1).targets.view(count, scored)
    return Batch(inputs, targets, positions, mask=mask)


CASES = [
    # Layers, attention, context, examples, answers to each, and whether they are ragged.
    (1, "causal", 3, 610, 1, False),
    (2, "causal", 6, 167, 1, False),
    (3, "bidirectional", 1, 1, 1, False),
    (3, "causal", 8, 90, 3, True),
    (2, "bidirectional", 9, 50, 1, True),
    (1, "causal", 21, 70, 20, True),
    (2, "bidirectional", 37, 12, 2, True),
    (3, "causal", 18, 80, 18, False),
    (1, "causal", 9, 200, 9, False),
    (2, "causal", 128, 3, 128, False),
]


def assert_same_step(engine, reference, batch, step):
    assert engine.differentiate(*step) == pytest.approx(reference.differentiate(*step), rel=1e-4)
    gradients = (views(engine.spec, one.gradient).values() for one in (engine, reference))
    floor = 1e-3 * reference.gradient.norm()
    for found, expected in zip(*gradients, strict=True):
        assert (found - expected).norm() < 1e-4 * max(expected.norm(), floor)
    logits = (one.predict(batch)[batch.counted] for one in (engine, reference))
    assert torch.allclose(*logits, atol=1e-4, rtol=1e-4)
