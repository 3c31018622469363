"""A plain training loop over a `HookedTransformer` of TransformerLens 3, as a baseline."""

from __future__ import annotations

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import cross_entropy

from interp.models.lens import to_lens
from interp.runs.run import Run
from interp.tasks.data import Batch


def train(like: Run, steps: int, folder: Path) -> None:
    """Train with the model, data, optimiser and evaluations of the run `like`, and save once."""
    settings = like.config["train"]
    data = like.dataset
    assert data is not None
    model = to_lens(like.network(0))
    examples = data.splits["train"]
    decay = {key: settings[key] for key in ("lr", "betas", "weight_decay")}
    optimiser = torch.optim.AdamW(model.parameters(), fused=True, **decay)
    scored = data.splits | {"train": examples[: settings["eval_examples"]]}

    def answered(batch: Batch, rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        """Return the logits and targets at the scored positions, which in these tasks come last."""
        targets = batch.targets[rows]
        return model(batch.inputs[rows])[:, -targets.shape[1] :].flatten(0, 1), targets.flatten()

    for step in range(1, steps + 1):
        rows = torch.randperm(len(examples))[: settings["batch"]]
        optimiser.zero_grad()
        cross_entropy(*answered(examples, rows)).backward()
        optimiser.step()
        if step % settings["eval_every"] == 0:
            with torch.no_grad():
                for batch in scored.values():
                    logits, targets = answered(batch, slice(None))
                    cross_entropy(logits, targets).item()
                    (logits.argmax(-1) == targets).float().mean().item()
    weights = {name: weight.detach().contiguous() for name, weight in model.named_parameters()}
    save_file(weights, folder / "weights")
