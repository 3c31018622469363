"""`intervention.project`: a group's gradient, less its conflict with the others'."""

import pytest
import torch
from planted import TINY

import interp
from interp.models.weights import components
from interp.probes.weights.gradients import mean_gradient
from interp.storage import read_tensors
from interp.training.optimiser import without_conflict


def test_the_conflict_goes_and_the_norm_stays():
    other, against, along = torch.tensor([[2.0, 0, 0], [-3, 0, 4], [3, 0, 4]])
    assert without_conflict(against, other).tolist() == pytest.approx([0, 0, 5])
    assert without_conflict(along, other) is along
    assert without_conflict(against, 0 * other) is against


def test_a_gradient_that_is_all_conflict_leaves_nothing():
    other = torch.randn(1000, generator=torch.Generator().manual_seed(0))
    assert not without_conflict(-0.3 * other, other).any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("group", "engine", "frozen"), [("adversarial", "torch", []), ("consistent", "cpu", ["U"])]
)
def test_a_step_follows_the_projected_sum(group, engine, frozen):
    """With no averaging, Adam's first moment is the last gradient."""
    settings = TINY | {"train.batch": None, "train.betas": (0, 0.9), "train.engine": engine}
    settings |= {"train.lr": 0.01, "train.save_every": 1}

    def gradients(run, step):
        train, free = run.data("train"), ~components.mask(run.spec, frozen)
        inside = train.groups == run.dataset.groups.index(group)
        return [
            mean_gradient(run.network(step), train[rows]) * rows.float().mean() * free
            for rows in (inside, ~inside)
        ]

    # Which steps have a conflict depends on the processor's rounding.
    plain = interp.train("plain", None, settings, steps=40)
    step = min(range(1, 41), key=lambda step: torch.cosine_similarity(*gradients(plain, step), 0))
    change = {"at": step, "project": group, "freeze": frozen}
    run = interp.train("a", None, settings | {"intervention": change}, steps=step + 1)
    own, other = gradients(run, step)
    assert torch.cosine_similarity(own, other, 0) < -0.1
    followed = read_tensors(run.path / "state.safetensors")[0]["mean"] - other
    assert torch.cosine_similarity(followed, other, 0).abs() < 1e-3
    assert followed.norm().item() == pytest.approx(own.norm().item(), rel=1e-3)
    assert torch.cosine_similarity(followed, without_conflict(own, other), 0) > 0.9999


def test_an_unknown_group_is_refused(cli):
    cli("train --name a --set intervention.project=minority").refuses("minority", "adversarial")
